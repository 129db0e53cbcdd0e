//! Keeps the status of EtcdRestores, also of those that the restore rule never gets to see.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use membership::Roster;
use transport::log::Repeats;

use super::switch::Switch;
use super::update::Update;
use crate::observed::Observed;
use crate::runtime::calls::Error;
use crate::runtime::metrics::Kind;
use crate::runtime::{Outcome, Scope};
use api::names::OUTCOME;
use api::{EtcdRestore, EtcdRestoreStatus, Phase, RestoreReason as Reason, SourceType};

/// Each kind has a watch of its own, and objects that are applied together come in any order.
const GRACE: SignedDuration = SignedDuration::from_secs(5);

pub fn is_young(restore: &EtcdRestore, now: Timestamp) -> bool {
    (restore.creation_timestamp()).is_some_and(|made| now.duration_since(made.0) < GRACE)
}

async fn write(
    scope: Scope<'_>,
    restore: &EtcdRestore,
    status: EtcdRestoreStatus,
) -> Result<(), Error> {
    let outcome = (status.phase.is_over() && !restore.annotations().contains_key(OUTCOME))
        .then(|| serde_json::json!(status).to_string());
    let restore = &mut restore.clone();
    scope
        .write_progress(&scope.cache.restores, restore, status, outcome)
        .await
}

/// The restores of a cluster that are not over. One that has lost its status gets it back.
async fn open(scope: Scope<'_>) -> Result<Vec<EtcdRestore>, Error> {
    let mut open = Vec::new();
    for restore in scope
        .cache
        .restores
        .naming(&scope.names.namespace, &scope.names.cluster)
    {
        if restore.phase().is_over() {
            continue;
        }
        let member = restore.spec.source.member.as_ref();
        let ended = match (restore.annotations().get(OUTCOME), member) {
            (Some(outcome), _) => serde_json::from_str(outcome).unwrap_or_else(|_| {
                let message = format!("it is over, but its annotation {OUTCOME} cannot be read");
                Update::new(Phase::Failed, Reason::OutcomeUnknown, message).status(&restore)
            }),
            (None, Some(name)) if scope.names.ordinal_of_pod(name).is_none() => {
                let message = format!("source.member {name} is no pod of this cluster");
                Update::new(Phase::Failed, Reason::NoSurvivor, message).status(&restore)
            }
            (None, _) => {
                open.push(restore);
                continue;
            }
        };
        write(scope, &restore, ended).await?;
    }
    Ok(open)
}

/// The oldest first. `None` if it is not known which are open.
pub async fn open_under(
    scope: Scope<'_>,
    roster: &Roster,
    out: &mut Outcome,
) -> Option<Vec<EtcdRestore>> {
    let found = open(scope).await;
    let ordered = roster.restore.as_ref().map(|order| &order.request);
    let mut open = Vec::new();
    for restore in out.check(found)? {
        let switch = Switch::of(&restore).confirmed_by(roster);
        if switch == Switch::NotBegun || restore.uid().as_ref() == ordered {
            open.push(restore);
            continue;
        }
        // It has switched or may have, and the roster was lost since.
        let update = Update::superseded(switch);
        tell(scope, &restore, update, out).await.then_some(())?;
    }
    Some(open)
}

pub async fn tell(
    scope: Scope<'_>,
    restore: &EtcdRestore,
    update: Update,
    out: &mut Outcome,
) -> bool {
    let written = write(scope, restore, update.status(restore)).await;
    out.check(written).is_some()
}

/// Says why the open restores wait, when a reconciliation has not got as far as the restore rule.
pub async fn hold(scope: Scope<'_>, cluster: &Observed<'_>, out: &mut Outcome) {
    let state = match cluster.spec {
        spec if spec.paused => "is paused",
        spec if spec.hibernate => "is hibernated",
        _ => "has no pods; see its status",
    };
    let message = format!("EtcdCluster {} {state}", scope.names.cluster);
    let order = cluster
        .view
        .roster()
        .and_then(|roster| roster.restore.as_ref());
    let switched = order.filter(|it| it.switched).map(|it| it.request.clone());
    let found = open(scope).await;
    for restore in out.check(found).unwrap_or_default() {
        let is_told = (restore.status.as_ref()).is_some_and(|it| it.cluster_id.is_some());
        if is_told || restore.uid() == switched {
            continue;
        }
        let is_recovery = restore.spec.source.kind == SourceType::Survivor;
        // The first member to wake would look like the only survivor.
        let update = if is_recovery && cluster.spec.hibernate {
            let advice = "wake it first, and recover only if it gets no quorum";
            Update::failed(
                Switch::of(&restore),
                Reason::Hibernated,
                format!("{message}; {advice}"),
            )
        } else if super::fence::may_stand(&restore) {
            // The source's clients must not wait for that.
            Update::failed(Switch::of(&restore), Reason::DeliveryFailed, &message)
        } else {
            Update::pending(Reason::Waiting, format!("waiting, because {message}"))
        };
        tell(scope, &restore, update, out).await;
    }
}

/// Fails the restores of a cluster that does not exist. Left open, one would strike whenever the
/// cluster was made again over its claims. Returns how long to wait before the next look.
pub async fn fail_orphans(scope: Scope<'_>) -> Duration {
    let out = &mut Outcome::default();
    let open = out.check(open(scope).await).unwrap_or_default();
    for restore in open.iter().filter(|it| !is_young(it, scope.now)) {
        let cause = format!(
            "there is no EtcdCluster {} in this namespace",
            scope.names.cluster
        );
        let update = Update::failed(Switch::of(restore), Reason::ClusterNotFound, cause);
        tell(scope, restore, update, out).await;
    }
    scope.log_failures(Kind::Cluster, out, &mut Repeats::new());
    if !out.problems.is_empty() {
        Duration::from_secs(30)
    } else if out.conflict || !open.is_empty() {
        Duration::from_secs(1)
    } else {
        Duration::MAX
    }
}
