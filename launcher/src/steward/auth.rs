//! Turns etcd's authentication on or off as the roster says, and keeps root's password.

use anyhow::{Context, Result};

use crate::etcd::auth::{Auth, Login, Root};
use crate::local::{Local, Run};

const NO_PASSWORD_USER: &str = "root was made with --no-password, so the password in the Secret does not work, and \
    etcd lets root be made anew only while auth is off; set auth.enabled to false and then to true again";

#[derive(Default)]
pub struct Keeper {
    /// The password that root was last seen to have.
    in_effect: Option<String>,
}

impl Keeper {
    /// Returns what the user must do, if the roster's wish cannot be met.
    pub async fn follow(
        &mut self,
        local: &Local,
        run: &Run,
        wanted: Option<bool>,
    ) -> Result<Option<&'static str>> {
        let Some(wanted) = wanted else {
            return Ok(None);
        };
        let enabled = local
            .auth_enabled()
            .context("etcd does not say whether auth is on")?;
        let mut auth = Auth::new(run.api.channel()).await?;
        if wanted {
            let password = local.secrets.root_password()?;
            return (self.enable(auth, password, enabled).await).context("setting up auth");
        }
        if enabled {
            auth.disable().await.context("turning auth off")?;
            tracing::info!("turned auth off");
        }
        Ok(None)
    }

    async fn enable(
        &mut self,
        mut auth: Auth,
        password: String,
        enabled: bool,
    ) -> Result<Option<&'static str>> {
        if !enabled {
            auth.enable(Root::Password(&password)).await?;
            tracing::info!("turned auth on");
        } else if self.in_effect.as_ref() != Some(&password) {
            // Setting a password, even the same one, invalidates every client's token.
            match auth.try_login(&password).await? {
                Login::Works => {}
                Login::NoPasswordUser => return Ok(Some(NO_PASSWORD_USER)),
                Login::WrongPassword => {
                    auth.set_password(&password).await?;
                    tracing::info!("set root's password");
                }
            }
        }
        self.in_effect = Some(password);
        Ok(None)
    }
}
