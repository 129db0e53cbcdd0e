//! Stops all pods and brings them back. The roster stays as it is, and so do the members.

use membership::Rules;
use membership::size::Workload;
use membership::stopping::{Observation, Stop};

use super::{objects, rollout, size};
use crate::observed::Observed;
use crate::render::WantedPods;
use crate::runtime::{Event, Outcome, Scope};

/// False if the pods must go on running, because the data depends on them.
pub fn may_begin(cluster: &Observed<'_>, out: &mut Outcome) -> bool {
    let seen = Observation {
        ephemeral: cluster.spec.storage.ephemeral,
        deleted_claims: &cluster.deleted_claims(),
        pods: &cluster.reports.pods,
        list: cluster.reports.list.as_ref(),
    };
    // Once the replicas are 0, it is too late to keep the pods.
    if cluster.view.replicas() > 0 && Rules::STRICT.may_stop(Stop::All, &seen).is_err() {
        rollout::name_deleted_claims(cluster, Some("hibernation"), out);
        return false;
    }
    true
}

/// Returns false if it may not begin.
pub async fn hibernate(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    wanted_pods: &WantedPods,
    out: &mut Outcome,
) -> bool {
    if !may_begin(cluster, out) {
        return false;
    }
    let Some(Workload { replicas, tag }) = cluster.view.workload() else {
        return true;
    };
    let stopped = Workload { replicas: 0, tag };
    if size::write_workload(scope, cluster, wanted_pods, stopped, out).await && replicas > 0 {
        let message = "stopping all pods; the members and their data stay";
        out.announce(Event::normal("Hibernating", message.into()));
    }
    true
}

/// Any claim may hold a voter, whatever the size has become meanwhile. Returns false if the
/// cluster is still asleep.
pub async fn wake(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    wanted_pods: &WantedPods,
    out: &mut Outcome,
) -> bool {
    let Some(Workload { replicas: 0, tag }) = cluster.view.workload() else {
        return true;
    };
    let listed = cluster.view.roster().map_or(1, |roster| roster.witnesses());
    let replicas = listed.max(cluster.view.claimed());
    let woken = objects::claims_are_free(scope, cluster, replicas, out).await
        && size::write_workload(scope, cluster, wanted_pods, Workload { replicas, tag }, out).await;
    if woken {
        out.announce(Event::normal("Waking", format!("starting {replicas} pods")));
    }
    woken
}
