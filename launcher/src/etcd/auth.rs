//! The calls that turn etcd's authentication on and off, and that keep its users.

use std::time::Duration;

use anyhow::Result;
use etcd_client::{
    AuthClient, Channel, Client, Permission, PermissionType, RoleRevokePermissionOptions,
    UserAddOptions,
};
use membership::users::{Access, Change};

use super::api::within;
use super::error::Kind;
use super::proto;

/// Passwords are hashed slowly on purpose.
const DEADLINE: Duration = Duration::from_secs(10);

pub struct Auth {
    client: AuthClient,
    channel: Channel,
}

/// How root is to log in once auth is on.
pub enum Root<'a> {
    AsItIs,
    Password(&'a str),
    PasswordHash(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Login {
    Works,
    WrongPassword,
    /// Root was made with `--no-password`, and cannot be made anew while auth is on.
    NoPasswordUser,
}

impl Auth {
    pub async fn new(channel: Channel) -> Result<Auth> {
        let client = Client::from_channel(channel.clone(), None).await?;
        let client = client.auth_client();
        Ok(Auth { client, channel })
    }

    pub async fn answers(&self) -> bool {
        within(DEADLINE, proto::auth_enabled(self.channel.clone()))
            .await
            .is_ok()
    }

    /// Once this returns, the member has applied every earlier change.
    pub async fn revision(&self) -> Result<u64> {
        let state = within(DEADLINE, proto::auth_state(self.channel.clone()));
        Ok(state.await?.revision)
    }

    /// `random` is the first password of a new user.
    pub async fn change(&mut self, change: &Change, random: &str) -> Result<()> {
        let client = &mut self.client;
        let call = async {
            match change.clone() {
                Change::AddRole(name) => client.role_add(name).await.map(drop),
                Change::DeleteRole(name) => client.role_delete(name).await.map(drop),
                Change::Grant(name, (key, end), access) => {
                    let kind = match access {
                        Access::Read => PermissionType::Read,
                        Access::Write => PermissionType::Write,
                        Access::ReadWrite => PermissionType::Readwrite,
                    };
                    let permission = Permission::new(kind, key).with_range_end(end);
                    (client.role_grant_permission(name, permission).await).map(drop)
                }
                Change::Revoke(name, (key, end)) => {
                    let range = RoleRevokePermissionOptions::new().with_range_end(end);
                    (client.role_revoke_permission(name, key, Some(range)).await).map(drop)
                }
                Change::AddUser {
                    name,
                    takes_password: true,
                } => client.user_add(name, random, None).await.map(drop),
                Change::AddUser { name, .. } => {
                    let options = UserAddOptions::new().with_no_pwd();
                    client.user_add(name, "", Some(options)).await.map(drop)
                }
                Change::DeleteUser(name) => client.user_delete(name).await.map(drop),
                Change::SetPasswordHash { name, hash } => {
                    Ok(
                        proto::set_password_hash(self.channel.clone(), &name, hash.as_bytes())
                            .await?,
                    )
                }
                Change::GrantRole { name, role } => {
                    client.user_grant_role(name, role).await.map(drop)
                }
                Change::RevokeRole { name, role } => {
                    client.user_revoke_role(name, role).await.map(drop)
                }
            }
        };
        within(DEADLINE, call).await
    }

    /// Auth must be off.
    pub async fn enable(&mut self, root: Root<'_>) -> Result<()> {
        let client = &mut self.client;
        if !matches!(root, Root::AsItIs) {
            // One that was made with `--no-password` would ignore a change of password.
            Kind::NoSuchUser.ignore(within(DEADLINE, client.user_delete("root")).await)?;
        }
        match root {
            Root::AsItIs => {}
            Root::Password(password) => {
                within(DEADLINE, client.user_add("root", password, None)).await?;
            }
            Root::PasswordHash(hash) => {
                within(DEADLINE, client.user_add("root", "replaced at once", None)).await?;
                let channel = self.channel.clone();
                within(DEADLINE, proto::set_password_hash(channel, "root", hash)).await?;
            }
        }
        Kind::RoleExists.ignore(within(DEADLINE, client.role_add("root")).await)?;
        within(DEADLINE, client.user_grant_role("root", "root")).await?;
        within(DEADLINE, client.auth_enable()).await.map(drop)
    }

    pub async fn disable(&mut self) -> Result<()> {
        within(DEADLINE, self.client.auth_disable()).await.map(drop)
    }

    pub async fn try_login(&self, password: &str) -> Result<Login> {
        match within(
            DEADLINE,
            proto::authenticate(self.channel.clone(), "root", password),
        )
        .await
        {
            Ok(_) => Ok(Login::Works),
            Err(error) if Kind::of(&error) == Some(Kind::NoPasswordUser) => {
                Ok(Login::NoPasswordUser)
            }
            Err(error) if Kind::of(&error) == Some(Kind::WrongPassword) => Ok(Login::WrongPassword),
            Err(error) => Err(error),
        }
    }

    pub async fn set_password(&mut self, password: &str) -> Result<()> {
        let call = self.client.user_change_password("root", password);
        within(DEADLINE, call).await.map(drop)
    }
}
