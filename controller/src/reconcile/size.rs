//! Carries out the size rule, by writing the StatefulSet and the roster.

use api::Reason;
use membership::size::{Observation, Step, Wait, Workload};
use membership::{Automatic, Pods, Rules};

use super::objects;
use crate::observed::Observed;
use crate::render::{self, WantedPods};
use crate::roster;
use crate::runtime::{Event, Outcome, Scope};

/// More than any change needs: replicas, roster, and the same again after a flip.
const MOST_STEPS: usize = 6;

/// Returns what the rule waits for, unless it has just acted.
pub async fn resize(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    wanted_pods: &WantedPods,
    out: &mut Outcome,
) -> Option<Wait> {
    let (spec, mut wrote, mut waits, nobody) = (cluster.spec, false, None, Pods::new());
    for _ in 0..MOST_STEPS {
        let old_size = cluster.view.roster().map(|roster| roster.size);
        // A provided certificate that is at fault may lack the new pods' names. They could then never
        // report, and would hold up the very change of certificate that repairs it.
        let largest = old_size.filter(|_| out.has(Reason::InvalidSecret));
        let step = Rules::STRICT.size(&Observation {
            wanted: cluster.wanted_size().min(largest.unwrap_or(u8::MAX)),
            auth: spec.auth.as_ref().and_then(|auth| auth.enabled),
            etcd_version: wanted_pods.version,
            upkeep: Automatic {
                defragment: spec.upkeep.defragment,
                clear_no_space: spec.upkeep.clear_no_space,
            },
            volume_bytes: cluster.volume_bytes(),
            workload: cluster.view.workload(),
            roster: cluster.view.roster(),
            claims: cluster.view.claimed(),
            deleted_claims: &cluster.deleted_claims(),
            known_id: cluster.known_id(),
            known_replaced: &cluster.known_replaced(),
            from_backup: spec.bootstrap.is_some(),
            // The rule needs reports that are newer than the objects. After a write of ours
            // they are not, so it gets none.
            pods: if wrote {
                &nobody
            } else {
                &cluster.reports.pods
            },
            list: cluster.reports.list.as_ref().filter(|_| !wrote),
        });
        let done = match step {
            Ok(Step::WriteWorkload(workload)) => {
                objects::claims_are_free(scope, cluster, workload.replicas, out).await
                    && write_workload(scope, cluster, wanted_pods, workload, out).await
            }
            Ok(Step::WriteRoster(new)) => {
                let done = roster::write(scope, cluster, &new, out).await;
                if done && old_size != Some(new.size) && cluster.members_to_move().is_none() {
                    announce(old_size, new.size, out);
                }
                done
            }
            Err(wait) => {
                waits = (!wrote).then_some(wait);
                false
            }
        };
        if !done {
            break;
        }
        (wrote, out.wrote) = (true, true);
    }
    if let Some(workload) = cluster.view.workload().filter(|_| !out.conflict) {
        write_workload(scope, cluster, wanted_pods, workload, out).await;
    }
    waits
}

pub async fn write_workload(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    wanted_pods: &WantedPods,
    workload: Workload,
    out: &mut Outcome,
) -> bool {
    let (live, owner) = (cluster.view.stateful_set.as_ref(), cluster.owner());
    let desired = render::stateful_set(
        scope.names,
        cluster.spec,
        wanted_pods,
        workload,
        live.is_none(),
    );
    let written = scope
        .calls
        .ensure(&scope.cache.stateful_sets, live, desired, owner.as_ref());
    let written = out.check(written.await);
    written
        .map(|set| cluster.view.stateful_set = Some(set))
        .is_some()
}

fn announce(old: Option<u8>, new: u8, out: &mut Outcome) {
    if let Some(old) = old {
        let message = format!("going from {old} to {new} members");
        out.announce(Event::normal("Resizing", message));
    }
    if new.is_multiple_of(2) {
        let message = format!(
            "clusterSize {new} is even: it survives no more failures than {}, and has one more member that can fail",
            new - 1
        );
        out.announce(Event::warning("EvenSize", message));
    }
}
