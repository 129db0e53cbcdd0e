//! The EtcdCluster loop: observe, take each step, and write status from what the steps found.

mod dead_members;
mod hibernation;
mod objects;
mod owners;
mod pace;
pub mod plan;
mod refresh;
mod rollout;
mod size;
mod spare;
mod storage;
mod template;

use std::time::{Duration, Instant};

use api::{DeletionPolicy, EtcdCluster, EtcdClusterStatus, Reason};
use membership::SEED;
use transport::log::Repeats;

use crate::observed::{Observed, View, Watches};
use crate::runtime::concurrency::Permit;
use crate::runtime::metrics::Kind;
use crate::runtime::{Note, Outcome, Scope};
use crate::status::{self, Findings};
use crate::{backups, restores, roster, tls};

/// What is carried from one reconciliation to the next. Losing it only delays a step.
#[derive(Default)]
pub struct Memory {
    pub watches: Watches,
    pace: pace::Pace,
    failures: Repeats,
    deleted_pod: Option<String>,
    /// The policy that every object was last found to follow.
    applied_policy: Option<DeletionPolicy>,
    files: refresh::Memory,
    dead_members: dead_members::Memory,
    growth: storage::Memory,
    restores: restores::Memory,
}

/// Returns how long to wait before the next time, unless a watch shows a change sooner.
pub async fn reconcile(
    scope: Scope<'_>,
    permit: &Permit,
    resource: &EtcdCluster,
    memory: &mut Memory,
) -> Duration {
    let cluster = &mut Observed::new(scope.names, resource, View::of(scope.cache, scope.names));
    let out = &mut Outcome::default();
    cluster.deleted_pod = memory.deleted_pod.take();
    let mut wait = pace::MOVING;
    if storage::put_back(scope, cluster, &mut memory.growth, out).await {
        let mut found = steps(scope, permit, cluster, memory, out).await;
        if found.restore.is_none() {
            restores::hold(scope, cluster, out).await;
        }
        cluster.read_causes(scope).await;
        found.problems.clone_from(&out.problems);
        // After a conflict some write is outstanding, so this generation is not Ready yet.
        found.size.take_if(|_| out.conflict);
        let status = write_status(scope, cluster, &found, &memory.pace, out).await;
        wait = next_time(scope, permit, cluster, (&status, &found), memory, out).await;
    }
    memory.deleted_pod = cluster.deleted_pod.take();
    scope.log_failures(Kind::Cluster, out, &mut memory.failures);
    wait
}

async fn steps(
    scope: Scope<'_>,
    permit: &Permit,
    cluster: &mut Observed<'_>,
    memory: &mut Memory,
    out: &mut Outcome,
) -> Findings {
    let (spec, launcher_image) = (cluster.spec, &scope.context.launcher_image);
    let mut found = Findings {
        launcher_image: spec
            .launcher_image
            .is_none()
            .then(|| launcher_image.clone()),
        policy_pending: !owners::apply_policy(scope, cluster, &mut memory.applied_policy, out)
            .await,
        nodes: scope.context.nodes.all(),
        ..Findings::default()
    };
    if let Some(object) = cluster.view.leftover(cluster.uid(), scope.now) {
        let message = format!("waiting for the earlier {object} to be deleted");
        found.blocked = Some(Note::new(Reason::AwaitingDeletion, message));
        return found;
    }
    if !spec.paused {
        if cluster.view.stateful_set.is_none()
            && !objects::names_are_free(scope, cluster, out).await
        {
            return found;
        }
        // Before the reports, which can be slow just when the pods need a new address most.
        objects::services(scope, cluster, out).await;
        roster::publish_addresses(scope, cluster, out).await;
        found.files_behind = refresh::pods(scope, cluster, &mut memory.files, out).await;
    }
    cluster.reports = permit.await_pods(cluster.fetch_reports()).await;
    let certificates = objects::certificates(scope, cluster, tls::Writes::All, out).await;
    let pods_may_start = certificates.as_ref().is_some_and(|it| it.pods_may_start);
    if let Some(certificates) = certificates {
        (found.tls, memory.files.tls) = (Some(certificates.status), Some(certificates.wanted));
    }
    if spec.paused {
        stand_by(scope, cluster, memory);
        return found;
    }

    let backup =
        |version| backups::upgrade::wait(scope.cache, scope.names, cluster.resource, version);
    let choice = template::choose(scope, cluster, backup, out).await;
    (found.upgrade, found.downgrade) = (choice.upgrade, choice.downgrade);
    let Some(wanted_pods) = &choice.wanted_pods else {
        return found;
    };
    cluster.view.follow_status(scope.cache, scope.names);
    // A cluster that may not hibernate yet is run on, so that its members can be replaced.
    let sleeps = spec.hibernate && hibernation::hibernate(scope, cluster, wanted_pods, out).await;
    if sleeps {
        stand_by(scope, cluster, memory);
    } else {
        let may_start = pods_may_start || cluster.view.stateful_set.is_some();
        if may_start && hibernation::wake(scope, cluster, wanted_pods, out).await {
            found.size = size::resize(scope, cluster, wanted_pods, out).await;
        }
        if !spec.hibernate {
            found.restore = restores::step(scope, cluster, &mut memory.restores, out).await;
        }
        let nodes = found.nodes.as_deref();
        found.dead_members =
            dead_members::replace(scope, cluster, nodes, &mut memory.dead_members, out).await;
        found.files_behind = refresh::pods(scope, cluster, &mut memory.files, out).await;
    }
    objects::budget(scope, cluster, out).await;
    objects::mark_claims(scope, cluster, out).await;
    if !sleeps {
        let input = rollout::Input {
            wanted_pods,
            tls: memory.files.tls.as_ref().filter(|_| found.tls.is_some()),
            outages: &found.dead_members.outages,
            size: found.size,
            prepares_downgrade: found.downgrade.is_some(),
        };
        found.rollout = rollout::roll_out(scope, cluster, input, out).await;
    }
    if !spec.hibernate {
        found.growth = storage::grow(scope, cluster, found.size, &mut memory.growth, out).await;
        spare::tend(scope, cluster, found.size, out).await;
    }
    found
}

/// Gives up the cluster's slots, and forgets a quorum that nobody is watching.
fn stand_by(scope: Scope<'_>, cluster: &Observed<'_>, memory: &mut Memory) {
    scope.context.release(cluster.uid());
    memory.dead_members.forget_quorum();
}

/// Also publishes the events.
async fn write_status(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    findings: &Findings,
    pace: &pace::Pace,
    out: &mut Outcome,
) -> EtcdClusterStatus {
    let status = status::describe(&status::Seen {
        cluster,
        findings,
        now: scope.now,
    });
    // After a conflict the next reconciliation follows at once, and knows better. Status waits for
    // only one.
    if status != *cluster.before && (!out.conflict || pace.lost_the_last_race()) {
        let events = status::changes(cluster.before, &status);
        let updated = EtcdCluster {
            status: Some(status.clone()),
            ..cluster.resource.clone()
        };
        let written = scope.calls.write_status(&scope.cache.clusters, &updated);
        if out.check(written.await).is_some() {
            out.events.extend(events);
        }
    }
    for event in std::mem::take(&mut out.events) {
        scope.publish(cluster.resource, event, out).await;
    }
    status
}

/// The time until the next reconciliation. A cluster at rest is watched meanwhile.
async fn next_time(
    scope: Scope<'_>,
    permit: &Permit,
    cluster: &Observed<'_>,
    (status, findings): (&EtcdClusterStatus, &Findings),
    Memory { pace, watches, .. }: &mut Memory,
    out: &Outcome,
) -> Duration {
    let mut stage = stage(cluster, status, findings.files_behind);
    // A problem may end with nothing that a watch shows, such as a database that shrinks.
    if stage != pace::Stage::AtRest || status.is("Degraded") || !out.problems.is_empty() {
        *watches = Watches::default();
    } else if (permit.await_pods(watches.renew(&cluster.reports, &scope.context.sockets))).await {
        // Our own writes wake nobody, and may have made another step due.
        if !out.wrote && !out.conflict {
            stage = pace::Stage::Watched;
        }
    }
    let transitions = (cluster.before.conditions.iter()).map(|it| it.last_transition_time.0);
    let age = (transitions.max()).and_then(|it| scope.now.duration_since(it).try_into().ok());
    pace.recall(age.and_then(|age| Instant::now().checked_sub(age)));
    pace.fleet = scope.context.caches.cluster_count();
    let moved = out.wrote || status != cluster.before;
    let wait = pace.next(Instant::now(), stage, moved, out.conflict);
    wait.min(out.requeue.unwrap_or(wait))
}

fn stage(cluster: &Observed<'_>, status: &EtcdClusterStatus, files_behind: bool) -> pace::Stage {
    let order = cluster.view.roster().and_then(|it| it.restore.as_ref());
    if (status.is("Ready") && !files_behind) || cluster.spec.paused || cluster.is_hibernated() {
        pace::Stage::AtRest
    } else if order.is_some_and(|it| it.switched)
        || (status.cluster_id.is_none() && cluster.reports.pods.contains_key(&SEED))
    {
        pace::Stage::Seeding
    } else {
        pace::Stage::Changing
    }
}
