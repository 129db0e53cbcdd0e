//! Finds the pods whose node is dead, and carries out the eviction rule.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use membership::eviction::{Change, Observation, Placement, Step, Wait};
use membership::{Ordinal, Roster, Rules};

use super::Pass;
use crate::placement::{self, Others, Outage};
use crate::pods;
use crate::status::Happening;

/// How long the cluster has had a quorum.
#[derive(Default)]
pub struct QuorumClock {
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

impl Pass<'_> {
    pub(super) async fn evict_the_dead(&mut self) {
        let Some(roster) = self.view.roster() else {
            return;
        };
        let quorum = roster
            .cluster_id
            .is_some_and(|pin| self.reports.has_quorum(pin));
        let quorum_for = self.memory.quorum.tick(quorum, Instant::now());
        let placements = self.placements(&roster).await;

        let (slots, uid) = (
            &self.context.evictions,
            self.cluster.uid().unwrap_or_default(),
        );
        let under_way = !roster.evictions.is_empty();
        let has_slot = (under_way || !self.findings.outages.is_empty())
            && slots.take(&uid, under_way, Instant::now());
        let step = Rules::STRICT.eviction(&Observation {
            roster: &roster,
            timeout: self.cluster.spec.dead_member_timeout.duration(),
            placements: &placements,
            pods: &self.reports.pods,
            list: self.reports.list.as_ref(),
            quorum_for,
            has_slot,
        });
        if !under_way && step.is_err() {
            slots.release(&uid);
        }
        match step {
            Err(Wait::Settled) => {}
            Err(wait) => {
                if let Wait::Timeout { left, .. } = wait {
                    self.due = self.due.min(left);
                }
                self.findings.eviction = Some(wait.to_string());
            }
            Ok(Step::WriteRoster {
                roster,
                pod,
                change,
            }) => {
                let happening = happening(change, &self.names.pod(pod));
                self.findings.eviction = Some(happening.message.clone());
                if self.write_roster(&roster).await {
                    self.announce(happening);
                }
            }
            Ok(Step::Delete { pod, claim }) => {
                self.findings.eviction = Some(format!(
                    "waiting for the volume and the pod of {} to be deleted",
                    self.names.pod(pod)
                ));
                self.delete_remains(pod, &claim).await;
            }
        }
    }

    async fn placements(&mut self, roster: &Roster) -> BTreeMap<Ordinal, Placement> {
        let nodes = self.context.nodes.all();
        self.findings.nodes_unknown = nodes.is_none();
        let mut placements = BTreeMap::new();
        let gone_before = std::mem::take(&mut self.memory.gone_since);
        let evicted = roster
            .evictions
            .iter()
            .map(|eviction| eviction.pod)
            .filter(|pod| pod.0 >= roster.size);
        for pod in Ordinal::below(roster.size).chain(evicted) {
            let claim = if self.cluster.spec.storage.ephemeral {
                self.view.pods.get(&pod).and_then(|pod| pod.uid())
            } else {
                self.view.claims.get(&pod).and_then(|claim| claim.uid())
            };
            let Some(claim) = claim else { continue };
            let mut placement = Placement {
                claim,
                down_for: None,
                movable: false,
            };
            if let Some(nodes) = &nodes
                && let Some(outage) = self.outage(pod, nodes).await
            {
                let since = outage.since.unwrap_or_else(|| {
                    *self
                        .memory
                        .gone_since
                        .entry(pod)
                        .or_insert(gone_before.get(&pod).copied().unwrap_or(self.now))
                });
                placement.down_for = Some(
                    self.now
                        .duration_since(since)
                        .try_into()
                        .unwrap_or_default(),
                );
                self.findings.outages.insert(pod, outage);
            }
            placements.insert(pod, placement);
        }
        let template = self.view.template().and_then(|it| it.spec.as_ref());
        if let Some((nodes, spec)) = nodes.zip(template) {
            for (pod, placement) in placements.iter_mut().filter(|it| it.1.down_for.is_some()) {
                placement.movable = placement::has_room(&nodes, spec, &self.others(*pod, roster));
            }
        }
        placements
    }

    fn others(&self, moving: Ordinal, roster: &Roster) -> Others<'_> {
        let mut others = Others {
            cluster_size: roster.size.into(),
            ..Others::default()
        };
        for pod in Ordinal::below(roster.size).filter(|pod| *pod != moving) {
            match self.view.pods.get(&pod).and_then(|pod| pods::node(pod)) {
                Some(node) => others.nodes.push(node),
                None if self.findings.outages.contains_key(&pod) => {}
                None => others.unplaced += 1,
            }
        }
        others
    }

    /// A pod without a node is tied to one all the same if its volume is.
    async fn outage(&mut self, pod: Ordinal, nodes: &[Arc<Node>]) -> Option<Outage> {
        if let Some(node) = self.view.pods.get(&pod).and_then(|pod| pods::node(pod)) {
            return placement::of_node(node, nodes);
        }
        let name = self
            .view
            .claims
            .get(&pod)?
            .spec
            .as_ref()?
            .volume_name
            .as_ref()?;
        let volume = self.calls.volume(name).await;
        placement::of_volume(&self.note(volume)??.spec?.node_affinity?.required?, nodes)
    }

    /// The claim goes first, so that the pod's successor cannot take it up. The pod is forced,
    /// because its kubelet will never confirm.
    async fn delete_remains(&mut self, ordinal: Ordinal, uid: &str) {
        if self
            .view
            .claims
            .get(&ordinal)
            .is_some_and(|claim| claim.metadata.deletion_timestamp.is_none())
        {
            let deleted = self
                .calls
                .delete::<PersistentVolumeClaim>(&self.names.claim(ordinal), uid, false)
                .await;
            if self.note(deleted).is_none() {
                return;
            }
            self.acted = true;
        }
        if let Some(pod) = self
            .view
            .pods
            .get(&ordinal)
            .filter(|pod| pods::node(pod).is_some())
        {
            let deleted = self
                .calls
                .delete::<Pod>(&pod.name_any(), &pod.uid().unwrap_or_default(), true)
                .await;
            self.acted |= self.note(deleted).is_some();
        }
    }
}

fn happening(change: Change, pod: &str) -> Happening {
    match change {
        Change::Ordered => Happening::warning(
            "Evicting",
            format!("evicting {pod}, whose node has been down for deadMemberTimeout"),
        ),
        Change::Withdrawn => Happening::normal(
            "EvictionWithdrawn",
            format!("{pod} is no longer to be evicted"),
        ),
        Change::MarkedOut => Happening::warning(
            "Evicted",
            format!("the member of {pod} is out; deleting its volume and its pod"),
        ),
        Change::Finished => Happening::normal(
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
