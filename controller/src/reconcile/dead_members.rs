//! Finds the pods whose node is dead, and carries out the rule that replaces those, and the members
//! on outdated volumes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use membership::dead_member::{Change, Observation, Placement, Step, Wait};
use membership::{Ordinal, Roster, Rules};

use crate::observed::Observed;
use crate::placement::{self, Others, Outage};
use crate::runtime::{Event, Outcome, Scope, with_cause};
use crate::status::DeadMembers;
use crate::{pods, roster};

#[derive(Default)]
pub struct Memory {
    quorum: QuorumClock,
    /// When each pod's node was first seen to be gone.
    gone_since: BTreeMap<Ordinal, Timestamp>,
}

impl Memory {
    /// For a time in which nobody watches it.
    pub fn forget_quorum(&mut self) {
        self.quorum = QuorumClock::default();
    }
}

/// How long the cluster has had a quorum.
#[derive(Default)]
struct QuorumClock {
    since: Option<Instant>,
    missed: bool,
}

impl QuorumClock {
    /// One miss may be an election; two in a row are an outage.
    fn tick(&mut self, quorum: bool, now: Instant) -> Duration {
        if quorum {
            self.since.get_or_insert(now);
        } else if self.missed {
            self.since = None;
        }
        self.missed = !quorum;
        self.since.map_or(Duration::ZERO, |since| now - since)
    }
}

pub async fn replace(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    nodes: Option<&[Arc<Node>]>,
    memory: &mut Memory,
    out: &mut Outcome,
) -> DeadMembers {
    let mut found = DeadMembers::default();
    let Some(roster) = cluster.view.roster() else {
        return found;
    };
    let quorum = (roster.cluster_id).is_some_and(|pin| cluster.reports.has_quorum(pin));
    let quorum_for = memory.quorum.tick(quorum, Instant::now());
    let claims = claims(cluster, roster);
    if let Some(nodes) = nodes {
        for &pod in claims.keys() {
            let outage = outage(scope, cluster, pod, nodes, out).await;
            found.outages.extend(outage.map(|outage| (pod, outage)));
        }
    }
    let outages = &found.outages;
    (memory.gone_since).retain(|pod, _| outages.get(pod).is_some_and(|it| it.since.is_none()));
    let room = nodes.zip(cluster.view.template().and_then(|it| it.spec.as_ref()));
    let lack_of_room = |pod| {
        let (nodes, spec) = room?;
        placement::lack_of_room(nodes, spec, &others(cluster, pod, roster.size, outages))
    };
    let placements = claims.into_iter().map(|(pod, claim)| {
        let since = outages.get(&pod).map(|outage| {
            (outage.since).unwrap_or_else(|| *memory.gone_since.entry(pod).or_insert(scope.now))
        });
        let down_for = since.map(|it| scope.now.duration_since(it).try_into().unwrap_or_default());
        let movable = since.and(room).is_some() && lack_of_room(pod).is_none();
        (
            pod,
            Placement {
                claim,
                down_for,
                movable,
            },
        )
    });

    let (slots, under_way) = (&scope.context.dead_members, !roster.dead_members.is_empty());
    let has_slot =
        (under_way || !outages.is_empty()) && slots.take(cluster.uid(), under_way, Instant::now());
    let step = cluster.with_storage(|storage| {
        Rules::STRICT.dead_member(&Observation {
            roster,
            timeout: cluster.spec.dead_member_timeout.duration(),
            placements: &placements.collect(),
            storage,
            pods: &cluster.reports.pods,
            list: cluster.reports.list.as_ref(),
            quorum_for,
            has_slot,
        })
    });
    if !under_way && step.is_err() {
        slots.release(cluster.uid());
    }
    found.wait = Some(match step {
        Err(Wait::Settled) => return found,
        Err(wait @ Wait::Nowhere(pod)) => {
            with_cause(&wait.to_string(), lack_of_room(pod).as_deref())
        }
        Err(wait) => {
            if let Wait::Timeout { left, .. } = wait {
                out.requeue_within(left);
            }
            wait.to_string()
        }
        Ok(Step::WriteRoster {
            roster,
            pod,
            change,
        }) => {
            let moves = cluster.members_to_move().is_some() && !found.outages.contains_key(&pod);
            let event = event(change, &scope.names.pod(pod), moves);
            if roster::write(scope, cluster, &roster, out).await {
                out.announce(event.clone());
            }
            event.message
        }
        Ok(Step::Delete { pod, claim }) => {
            delete_claim_and_pod(scope, cluster, pod, &claim, out).await;
            let pod = scope.names.pod(pod);
            format!("waiting for the volume and the pod of {pod} to be deleted")
        }
    });
    found
}

/// The UID of what holds each member's data: its claim or, with ephemeral storage, its pod.
fn claims(cluster: &Observed<'_>, roster: &Roster) -> BTreeMap<Ordinal, String> {
    let uid = |pod| match cluster.spec.storage.ephemeral {
        true => cluster.view.pods.get(&pod)?.uid(),
        false => cluster.view.claims.get(&pod)?.uid(),
    };
    let pods = Ordinal::below(roster.size).chain(roster.dead_members.iter().map(|it| it.pod));
    pods.filter_map(|pod| Some((pod, uid(pod)?))).collect()
}

fn others<'a>(
    cluster: &'a Observed<'_>,
    moving: Ordinal,
    size: u8,
    outages: &BTreeMap<Ordinal, Outage>,
) -> Others<'a> {
    let mut others = Others {
        cluster_size: size.into(),
        ..Others::default()
    };
    for pod in Ordinal::below(size).filter(|pod| *pod != moving) {
        match cluster.view.pods.get(&pod).and_then(|pod| pods::node(pod)) {
            Some(node) => others.nodes.push(node),
            None if outages.contains_key(&pod) => {}
            None => others.unplaced += 1,
        }
    }
    others
}

/// A pod without a node is tied to one all the same if its volume is.
async fn outage(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    pod: Ordinal,
    nodes: &[Arc<Node>],
    out: &mut Outcome,
) -> Option<Outage> {
    if let Some(node) = cluster.view.pods.get(&pod).and_then(|pod| pods::node(pod)) {
        return placement::of_node(node, nodes);
    }
    let claim = cluster.view.claims.get(&pod)?.spec.as_ref()?;
    let volume = out.check(scope.calls.volume(claim.volume_name.as_ref()?).await)??;
    placement::of_volume(&volume.spec?.node_affinity?.required?, nodes)
}

/// The claim goes first, so that the pod's successor cannot take it up. A pod that does not answer is
/// forced, because its kubelet may never confirm.
async fn delete_claim_and_pod(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    ordinal: Ordinal,
    uid: &str,
    out: &mut Outcome,
) {
    let (view, claim) = (&cluster.view, scope.names.claim(ordinal));
    if (view.claims.get(&ordinal)).is_some_and(|it| it.metadata.deletion_timestamp.is_none()) {
        let deleted = (scope.calls).delete::<PersistentVolumeClaim>(&claim, uid, false);
        if !out.check_write(deleted.await) {
            return;
        }
    }
    let force = !cluster.reports.pods.contains_key(&ordinal);
    let is_due = |pod: &Pod| pods::node(pod).is_some() && (force || !pods::is_terminating(pod));
    if let Some(pod) = (view.pods.get(&ordinal)).filter(|it| is_due(it)) {
        let (name, uid) = (pod.name_any(), pod.uid().unwrap_or_default());
        out.check_write(scope.calls.delete::<Pod>(&name, &uid, force).await);
    }
}

/// `moves`: the cause is its volume, and not its node.
fn event(change: Change, pod: &str, moves: bool) -> Event {
    match change {
        Change::Ordered if moves => Event::normal(
            "MovingVolume",
            format!("moving {pod} to a new volume, as storage asks"),
        ),
        Change::MarkedOut if moves => Event::normal(
            "ClaimRemoved",
            format!(
                "the member of {pod} has left, and all others are healthy voters; deleting its claim and its pod"
            ),
        ),
        Change::Ordered => Event::warning(
            "Evicting",
            format!("evicting {pod}, whose node has been down for deadMemberTimeout"),
        ),
        Change::Withdrawn => Event::normal(
            "EvictionWithdrawn",
            format!("{pod} is no longer to be evicted"),
        ),
        Change::MarkedOut => Event::warning(
            "Evicted",
            format!("the member of {pod} is out; deleting its volume and its pod"),
        ),
        Change::Finished => Event::normal(
            "EvictionFinished",
            format!("{pod} may now join as a new member"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_election_does_not_restart_the_quorum_clock_but_an_outage_does() {
        let (mut clock, start) = (QuorumClock::default(), Instant::now());
        let looks = [true, false, true, false, false, true, true]
            .into_iter()
            .zip(0..);
        let seen: Vec<_> = looks
            .map(|(quorum, at)| {
                clock
                    .tick(quorum, start + Duration::from_secs(at))
                    .as_secs()
            })
            .collect();
        assert_eq!(seen, [0, 1, 2, 3, 0, 0, 1]);
    }
}
