//! Gives etcd the users in the mounted list.
//!
//! They are read from the database, since each question to etcd about one would write a raft entry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use membership::users::{Change, Stored, Users};
use membership::{Details, Ordinal};

use crate::etcd::auth::Auth;
use crate::local::{Local, Run, random_token};
use crate::options::ClientCertificates;

/// After this long the steward looks at the members again.
const LONGEST_TURN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Keeper {
    /// The list that etcd last matched, and at which revision of its users.
    matched: Option<(Arc<Users>, u64)>,
    /// Changes have been made since then.
    has_voided_tokens: bool,
    /// Some have taken rights away, and etcd checks those of a watch only when it is made.
    has_revoked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Done,
    Left,
    Failed,
}

impl Keeper {
    /// A failure goes into the report, and holds no upkeep back.
    pub async fn follow(
        &mut self,
        local: &Local,
        run: &Run,
        pods: &BTreeMap<Ordinal, Details>,
    ) -> Work {
        let newest = pods
            .values()
            .filter_map(|it| it.users.as_ref()?.mounted)
            .max();
        let Some(wanted) = local.users().filter(|it| Some(it.generation) >= newest) else {
            return Work::Done;
        };
        let outcome = self.apply(local, run, wanted, pods).await;
        let failure = outcome.as_ref().err().map(|cause| format!("{cause:#}"));
        local.stewardship.send_modify(|it| {
            if failure.is_some() && failure != it.users.failure {
                tracing::warn!(cause = failure, "cannot change etcd's users");
            }
            it.users.failure = failure;
        });
        outcome.unwrap_or(Work::Failed)
    }

    async fn apply(
        &mut self,
        local: &Local,
        run: &Run,
        wanted: Arc<Users>,
        pods: &BTreeMap<Ordinal, Details>,
    ) -> Result<Work> {
        let state = (wanted.clone(), local.disk.auth_revision()?);
        if self.matched.as_ref() == Some(&state) {
            return Ok(Work::Done);
        }
        let stored = local.disk.users_and_roles()?;
        let plan = wanted.plan(&stored);
        if plan.changes.is_empty() && !self.has_voided_tokens {
            local.stewardship.send_modify(|it| {
                (it.users.applied, it.users.taken) = (Some(wanted.generation), plan.taken);
            });
            self.matched = Some(state);
            return Ok(Work::Done);
        }
        // The file is behind etcd for up to 100 ms, and is read without a lock.
        let mut auth = Auth::new(run.api.channel()).await?;
        if auth.revision().await? != state.1 || local.disk.users_and_roles()? != stored {
            return Ok(Work::Left);
        }
        self.has_voided_tokens = !plan.changes.is_empty();
        self.has_revoked |= (plan.changes.iter()).any(|it| {
            matches!(
                it,
                Change::DeleteUser(_) | Change::Revoke(..) | Change::RevokeRole { .. }
            )
        });
        if plan.changes.is_empty()
            && (std::mem::take(&mut self.has_revoked) || uses_tokens(local, &stored))
            && local.auth_enabled() == Some(true)
        {
            let others = pods.keys().filter(|pod| **pod != local.names.me);
            let theirs = others.map(|pod| local.peers.ask_to_reconnect(*pod));
            tokio::join!(
                futures::future::join_all(theirs),
                crate::clients::reconnect(local)
            );
        }
        let (start, mut count) = (Instant::now(), 0);
        for change in plan
            .changes
            .iter()
            .take_while(|_| start.elapsed() < LONGEST_TURN)
        {
            auth.change(change, &random_token()?).await?;
            count += 1;
        }
        if count > 0 {
            tracing::info!(changes = count, "changed etcd's users");
        }
        Ok(Work::Left)
    }
}

fn uses_tokens(local: &Local, stored: &Stored) -> bool {
    local.options.client_tls.is_none()
        || local.options.client_certificates == ClientCertificates::NotRequired
        || stored.has_passwords_besides_roots()
}
