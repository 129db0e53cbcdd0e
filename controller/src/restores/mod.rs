//! Carries out the restore rule: for an EtcdRestore, a bootstrap, or an automatic recovery.

mod delivery;
mod fence;
mod plan;
mod record;
mod summary;
mod switch;
mod update;

use std::time::{Duration, Instant};

use api::{EtcdRestore, LastRestore, Phase, RestoreReason as Reason};
use kube::ResourceExt;
use membership::restore::{Change, Refusal, Step, Wait};
use membership::{Restore, Roster};

pub use fence::settle as settle_fences;
pub use record::{fail_orphans, hold};

use crate::observed::Observed;
use crate::roster;
use crate::runtime::{Event, Note, Outcome, Scope};
use crate::status::Restoring;
use plan::Queue;
use switch::Switch;
use update::Update;

/// A pod that restarts is back sooner, and keeps the data that it has prepared.
const SEED_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Memory {
    seed_silent_since: Option<Instant>,
}

/// Why a restore cannot go on.
type Failure = (Reason, String);

/// `None` while there is no roster.
pub async fn step(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    memory: &mut Memory,
    out: &mut Outcome,
) -> Option<Restoring> {
    let (roster, mut found) = (&cluster.view.roster()?.clone(), Restoring::default());
    let Some(open) = record::open_under(scope, roster, out).await else {
        return Some(found);
    };
    // Another move would be refused for the fence of one that is over.
    let is_lifting =
        (fence::standing(scope).iter()).any(|it| open.iter().all(|open| open.uid() != it.uid()));
    let (open, held): (Vec<_>, Vec<_>) = (open.into_iter())
        .partition(|it| !is_lifting || it.spec.source.etcd.is_none() || fence::may_stand(it));
    for restore in &held {
        let update = Update::pending(
            Reason::Queued,
            "waiting until an earlier move's fence is lifted",
        );
        record::tell(scope, restore, update, out).await;
    }
    let (queue, order) = (Queue::of(&open, roster), roster.restore.as_ref());
    let is_silent = order.is_some_and(|order| !cluster.reports.pods.contains_key(&order.seed));
    let since = is_silent.then(|| memory.seed_silent_since.unwrap_or_else(Instant::now));
    memory.seed_silent_since = since;
    found.last =
        (order.filter(|it| it.switched)).map(|it| last_restore(scope, cluster, roster, it));

    let seed_is_gone = since.is_some_and(|since| since.elapsed() > SEED_PATIENCE);
    match queue.decide(cluster, roster, seed_is_gone) {
        Err(Wait::Settled) => {}
        Err(wait) if order.is_none() && queue.request(cluster, roster).is_none() => {
            found.no_recovery = Some(wait.to_string());
        }
        Err(wait) => found.wait = explain(scope, cluster, roster, wait, &queue, out).await,
        Ok(Step::Refuse(refusal)) => {
            let reason = match refusal {
                Refusal::Stale(_) => Reason::StaleReplaces,
                Refusal::HasQuorum => Reason::HasQuorum,
            };
            fail(scope, queue.asking, (reason, refusal.to_string()), out).await;
        }
        Ok(Step::WriteRoster {
            roster: new,
            change,
        }) => {
            let order = new.restore.as_ref().or(order)?;
            found.wait = match change {
                Change::Withdrawn => None,
                Change::Ordered => Some(Wait::Preparing(order.seed).to_string()),
                Change::Switched | Change::Finished | Change::SeedLost => {
                    Some(Wait::Starting(order.seed).to_string())
                }
            };
            if let Some(event) =
                before_change(scope, cluster, (roster, &new), change, queue.ordered, out).await
                && roster::write(scope, cluster, &new, out).await
            {
                // A deleted one that has a fence to lift must know as well.
                let mut deleted = fence::standing(scope).into_iter();
                let deleted = deleted.find(|it| it.uid().as_ref() == Some(&order.request));
                let ordered = queue.ordered.or(deleted.as_ref());
                if let Some(restore) = ordered.filter(|_| change == Change::Withdrawn) {
                    switch::note(scope, restore, None, out).await;
                }
                if change == Change::Switched {
                    found.last = Some(last_restore(scope, cluster, &new, order));
                    // It is the replaced cluster's.
                    cluster.reports.list = None;
                }
                out.announce(event);
            }
        }
    }
    delivery::delete_spent_jobs(scope, cluster, out).await;
    for restore in queue.waiting {
        let update = match roster.cluster_id {
            Some(_) => Update::pending(
                Reason::Queued,
                "waiting for another restore of this cluster",
            ),
            None => Update::pending(Reason::Waiting, Wait::NotPinned),
        };
        record::tell(scope, restore, update, out).await;
    }
    Some(found)
}

/// `order` has switched.
fn last_restore(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    roster: &Roster,
    order: &Restore,
) -> LastRestore {
    let pin = roster.cluster_id.map(|id| id.to_string());
    let told = (cluster.last_restore()).filter(|told| Some(&told.cluster_id) == pin.as_ref());
    let whole_log = (cluster.reports.details.get(&order.seed)).is_none_or(|it| it.restores_fully);
    (told.cloned())
        .unwrap_or_else(|| summary::last_restore(scope.names, roster, order, whole_log, scope.now))
}

/// Records what must be known before the roster changes, and returns the change's event. `None` if
/// the change has to wait. `restore` is the one that the old order is for.
async fn before_change(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    (old, new): (&Roster, &Roster),
    change: Change,
    restore: Option<&EtcdRestore>,
    out: &mut Outcome,
) -> Option<Event> {
    let order = new.restore.as_ref().or(old.restore.as_ref())?;
    let (pod, last) = (scope.names.pod(order.seed), |roster, order| {
        last_restore(scope, cluster, roster, order)
    });
    // The order is the only record of a restore until both statuses tell of it.
    let ended = || Some(last(old, order)).filter(|it| cluster.last_restore() == Some(it));
    let (event, update) = match change {
        Change::Ordered => {
            let origin = summary::origin(order, &pod);
            let message = format!("{pod} is preparing a new cluster from {origin}");
            let earlier = (old.restore.as_ref())
                .map(|it| Update::superseded(Switch::Done(last(old, it).cluster_id)));
            (Event::normal("PreparingRestore", message), earlier)
        }
        Change::Withdrawn => {
            let message = format!("{pod} no longer prepares a restore; nothing was replaced");
            (Event::normal("RestoreWithdrawn", message), None)
        }
        Change::Switched => {
            if let Some(restore) = restore {
                let made = new.cluster_id.map(|id| id.to_string());
                switch::note(scope, restore, made, out)
                    .await
                    .then_some(())?;
            }
            (
                Event::warning("ClusterReplaced", last(new, order).message),
                None,
            )
        }
        Change::Finished => {
            let LastRestore {
                cluster_id,
                message,
                ..
            } = ended()?;
            let event = Event::normal("Restored", format!("cluster {cluster_id} has a quorum"));
            (
                event,
                Some(Update::new(Phase::Succeeded, Reason::Restored, message)),
            )
        }
        Change::SeedLost => {
            let message = format!(
                "{pod} has lost the new cluster's data; apply another EtcdRestore, with replaces: \"{}\"",
                ended()?.cluster_id
            );
            let update = Update::new(Phase::Failed, Reason::SeedLost, &message);
            (Event::warning("SeedLost", message), Some(update))
        }
    };
    if let (Some(restore), Some(update)) = (restore, update) {
        record::tell(scope, restore, update.under(scope.names, old), out)
            .await
            .then_some(())?;
    }
    Some(event)
}

/// Tells the restore that `wait` is about, and returns the same message for the cluster's status.
async fn explain(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    roster: &Roster,
    wait: Wait,
    queue: &Queue<'_>,
    out: &mut Outcome,
) -> Option<String> {
    let restore = if let Wait::Starting(_) = wait {
        queue.ordered
    } else {
        queue.asking
    };
    let progress = match (wait, &roster.restore) {
        (Wait::Starting(seed), Some(_)) => {
            let details = cluster.reports.details.get(&seed);
            Ok((Reason::Starting, details.and_then(|it| it.waiting.clone())))
        }
        (Wait::Preparing(_), Some(order)) => {
            delivery::prepare(scope, cluster, order, restore, out).await
        }
        (Wait::Survivor(cause), None) if plan::is_hopeless(cluster, cause) && restore.is_some() => {
            let advice = "name another pod in source.member, or restore a backup";
            Err((Reason::NoSurvivor, format!("{cause}; {advice}")))
        }
        _ => Ok((Reason::Waiting, None)),
    };
    let (reason, detail) = match progress {
        Ok(progress) => progress,
        Err(failure) => {
            fail(scope, restore, failure, out).await;
            return None;
        }
    };
    let message = detail.map_or(wait.to_string(), |detail| format!("{wait}: {detail}"));
    let is_held = matches!(reason, Reason::Waiting | Reason::PodWaiting);
    if is_held && restore.is_some_and(|it| fence::cannot_wait(it, scope.now)) {
        fail(scope, restore, (Reason::DeliveryFailed, message), out).await;
        return None;
    }
    if let Some(restore) = restore {
        let update = match reason {
            Reason::Waiting => Update::pending(reason, &message),
            _ => Update::new(Phase::Running, reason, &message).under(scope.names, roster),
        };
        record::tell(scope, restore, update, out).await;
    }
    Some(message)
}

/// Ends an EtcdRestore. A bootstrap or an automatic recovery is tried again instead.
async fn fail(
    scope: Scope<'_>,
    restore: Option<&EtcdRestore>,
    (reason, cause): Failure,
    out: &mut Outcome,
) {
    let Some(restore) = restore else {
        return out.problems.push(Note {
            reason: api::Reason::RestoreFailed,
            message: update::bounded(format!("{cause}; it is tried again")),
        });
    };
    let update = Update::failed(Switch::of(restore), reason, cause);
    let message = format!("EtcdRestore {}: {}", restore.name_any(), update.message);
    if record::tell(scope, restore, update, out).await {
        out.announce(Event::warning("RestoreFailed", message));
        // Its order is to be withdrawn, and another restore may be queued.
        out.requeue_within(Duration::ZERO);
    }
}
