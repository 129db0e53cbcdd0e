//! Turns auth on in the new cluster's data, and gives it the users of today, so that no client is
//! ever served without auth or as a user that has been deleted.

use anyhow::Result;
use membership::Restore;

use crate::etcd::auth::{Auth, Root};
use crate::etcd::flags;
use crate::etcd::isolated::{Isolated, QUICK_ELECTION};
use crate::local::{Local, random_token};
use crate::volume::Disk;

pub async fn turn_on(local: &Local, order: &Restore, prepared: &Disk) -> Result<()> {
    let roster = local.roster();
    let (wish, pin) = roster.map_or((None, None), |it| (it.auth, it.cluster_id));
    // The order goes by status, which may not know yet that auth was turned on by hand.
    let old = (pin.is_some() && local.volume().0.cluster() == pin).then_some(&local.disk);
    let was_on = || order.auth || old.is_some_and(|disk| disk.has_auth_on().unwrap_or(false));
    let (is_on, root) = (prepared.has_auth_on()?, prepared.root_user()?);
    if !wish.unwrap_or_else(|| is_on || was_on()) {
        return Ok(());
    }
    let needs_a_password = wish.is_some() && root.as_ref().is_none_or(|it| it.takes_no_password());
    let mut changes = Vec::new();
    if let Some(users) = local.users() {
        changes = users.plan(&prepared.users_and_roles()?).changes;
    }
    let needs_enabling = !is_on || needs_a_password;
    if !needs_enabling && changes.is_empty() {
        return Ok(());
    }
    let password = match wish {
        Some(_) => local.secrets.root_password()?,
        None => random_token()?,
    };
    let old_root = old.and_then(|disk| disk.root_user().ok().flatten());
    let old_hash = (old_root.map(|it| it.password_hash)).filter(|hash| !hash.is_empty());
    let root = match (wish, root, &old_hash) {
        (None, Some(_), _) => Root::AsItIs,
        (None, None, Some(hash)) => Root::PasswordHash(hash),
        (None, None, None) | (Some(_), ..) => Root::Password(&password),
    };

    let token = (local.options.auth.as_ref()).map(|it| flags::auth_token(it, &[]));
    let mut flags = Vec::from(QUICK_ELECTION);
    flags.extend(token.as_deref());
    let etcd = Isolated::start(&local.options.etcd, &prepared.data(), &flags)?;
    let channel = etcd.channel(local.secrets.snapshot()?.token_key)?;
    let mut auth = Auth::new(channel).await?;
    etcd.wait_until("start on the new data", || auth.answers())
        .await?;
    if needs_enabling {
        if is_on {
            auth.disable().await?;
        }
        auth.enable(root).await?;
    }
    for change in &changes {
        auth.change(change, &random_token()?).await?;
    }
    etcd.stop().await;
    tracing::info!("set auth up in the new cluster's data");
    Ok(())
}
