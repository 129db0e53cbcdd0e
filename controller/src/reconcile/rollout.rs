//! Carries out the rollout rule.

use std::collections::BTreeMap;
use std::time::Instant;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use membership::rollout::{Observation, PodFacts, Step, Wait};
use membership::{Etcd, Fault, Ordinal, Rules, size};

use super::Pass;
use crate::kubernetes::calls::Error;
use crate::pods;
use crate::render::Blueprint;
use crate::status::{Happening, Reason};

impl Pass<'_> {
    pub(super) async fn roll_out(&mut self, blueprint: &Blueprint) {
        let facts: BTreeMap<_, _> = self
            .view
            .pods
            .iter()
            .map(|(ordinal, pod)| (*ordinal, self.facts(blueprint, *ordinal, pod)))
            .collect();
        let step = Rules::STRICT.rollout(&Observation {
            size: self.wanted_size(),
            ephemeral: self.cluster.spec.storage.ephemeral,
            deleted_claims: &self.deleted_claims(),
            facts: &facts,
            pods: &self.reports.pods,
            list: self.reports.list.as_ref(),
        });
        let held = match step {
            Err(Wait::CostsData { .. }) => Some("the rollout"),
            _ if self.findings.size == Some(size::Wait::ClaimsDeleted) => Some("the shrink"),
            Ok(_) | Err(_) => None,
        };
        self.name_deleted_claims(held);
        let (slots, uid) = (
            &self.context.rollouts,
            self.cluster.uid().unwrap_or_default(),
        );
        let wait = match step {
            Err(Wait::Settled) => {
                // A replaced pod is absent for a moment, and its turn lasts until it is back.
                let is_back = |pod| facts.get(&pod).is_some_and(|facts| facts.ready);
                if Ordinal::below(self.wanted_size()).all(is_back) {
                    slots.release(&uid);
                }
                return;
            }
            Err(wait) => wait.to_string(),
            Ok(_) if !self.would_recreate_as(blueprint) => {
                "waiting for the StatefulSet to take the new pod template".into()
            }
            Ok(Step::Delete(pod) | Step::Evict(pod))
                if self
                    .reports
                    .pods
                    .get(&pod)
                    .is_some_and(|it| it.prepared.is_some()) =>
            {
                format!("waiting for pod {pod}, which holds a restore's new data")
            }
            Ok(Step::Evict(_)) if self.findings.downgrade.is_some() => {
                return;
            }
            // A pod that serves nobody needs no turn.
            Ok(Step::Evict(_)) if !slots.take(&uid, false, Instant::now()) => {
                "waiting for a turn: other clusters are rolling out (--concurrent-rollouts)".into()
            }
            Ok(step) => self.replace(step).await,
        };
        let done = facts.values().filter(|facts| !facts.outdated).count();
        self.findings.rollout = Some(format!(
            "{done} of {} pods are up to date; {wait}",
            self.view.replicas()
        ));
    }

    /// The pods whose claim is being deleted, or is gone while they run.
    pub(super) fn deleted_claims(&self) -> Vec<Ordinal> {
        let pods =
            (self.view.pods.iter()).filter(|(ordinal, pod)| match self.view.claims.get(ordinal) {
                Some(claim) => claim.metadata.deletion_timestamp.is_some(),
                None => !self.cluster.spec.storage.ephemeral && pods::has_run(pod),
            });
        pods.map(|(ordinal, _)| *ordinal).collect()
    }

    /// Tells status of the deleted claims that the user has yet to deal with, and of what is `held`
    /// for them. A pod that is on its way out, by an eviction or by hand, needs no advice.
    pub(super) fn name_deleted_claims(&mut self, held: Option<&str>) {
        let evictions = self.view.roster().map_or(Vec::new(), |it| it.evictions);
        let mut deleted = self.deleted_claims();
        deleted.retain(|ordinal| {
            !evictions.iter().any(|it| it.pod == *ordinal)
                && !self
                    .view
                    .pods
                    .get(ordinal)
                    .is_some_and(|it| self.is_leaving(it))
        });
        let is_said = (self.findings.problems.iter()).any(|it| it.reason == Reason::ClaimDeleted);
        let (Some(first), false) = (deleted.first(), is_said) else {
            return;
        };
        let claims: Vec<_> = deleted.iter().map(|pod| self.names.claim(*pod)).collect();
        let held = held.map_or(String::new(), |it| {
            format!("{it} is held, since a quorum of the data depends on them; ")
        });
        let grow = if self.view.replicas() < 3 {
            "raise clusterSize to 3, then "
        } else {
            ""
        };
        let message = format!(
            "these claims are deleted, and the data of each goes when its pod stops: {}; {held}\
             {grow}replace those members one at a time, beginning with `kubectl etcd replace {}`",
            claims.join(", "),
            self.names.pod(*first)
        );
        self.problem(Reason::ClaimDeleted, message);
    }

    /// The cache may not show yet that we have replaced it.
    pub(super) fn is_leaving(&self, pod: &Pod) -> bool {
        pods::is_terminating(pod)
            || (self.memory.replaced.is_some() && self.memory.replaced == pod.uid())
    }

    fn facts(&self, blueprint: &Blueprint, ordinal: Ordinal, pod: &Pod) -> PodFacts {
        let old_trust = self
            .memory
            .tls
            .as_ref()
            .zip(self.reports.tls(ordinal))
            .is_some_and(|(wanted, seen)| wanted.needs_restart(seen));
        let leaving = self.is_leaving(pod);
        let said = (self.reports.pods.get(&ordinal)).zip(self.reports.details.get(&ordinal));
        let failing = match said {
            Some((report, details)) => {
                details.restarts > 0 && matches!(report.etcd, Etcd::Stopped | Etcd::Starting)
            }
            None => pods::has_run(pod) && !pods::is_running(pod),
        };
        // The current launcher can bring back a volume that etcd's log has filled.
        let is_full = said.is_some_and(|(report, details)| {
            details.fault == Some(Fault::DiskFull) && (failing || report.etcd == Etcd::Stopped)
        });
        let needs_launcher = is_full && blueprint.has_another_launcher(pod);
        PodFacts {
            failing: failing || needs_launcher,
            stranded: self.findings.outages.contains_key(&ordinal),
            outdated: blueprint.outdates(pod) || old_trust || needs_launcher,
            terminating: leaving,
            ready: !leaving && pods::is_ready(pod),
            has_run: pods::has_run(pod) || self.reports.pods.contains_key(&ordinal),
        }
    }

    /// A pod that is deleted any sooner comes back as outdated as it was.
    fn would_recreate_as(&self, blueprint: &Blueprint) -> bool {
        let observed = self.view.stateful_set.as_ref().is_some_and(|set| {
            set.status.as_ref().and_then(|s| s.observed_generation) == set.metadata.generation
        });
        observed && self.has_template_of(blueprint)
    }

    /// Returns what is now awaited.
    async fn replace(&mut self, step: Step) -> String {
        let (Step::Delete(ordinal) | Step::Evict(ordinal)) = step;
        let name = self.names.pod(ordinal);
        let uid = self
            .view
            .pods
            .get(&ordinal)
            .and_then(|pod| pod.uid())
            .unwrap_or_default();
        let outcome = match step {
            Step::Delete(_) => self.calls.delete::<Pod>(&name, &uid, false).await,
            Step::Evict(_) => self.calls.evict(&name, &uid).await,
        };
        if let Err(refusal @ Error::Throttled { .. }) = &outcome {
            return refusal.to_string();
        }
        if self.note(outcome).is_some() {
            self.memory.replaced = Some(uid);
            self.context
                .rollouts
                .renew(&self.cluster.uid().unwrap_or_default(), Instant::now());
            self.announce(Happening::normal(
                "ReplacingPod",
                format!("replacing the outdated pod {name}"),
            ));
        }
        Wait::Terminating(ordinal).to_string()
    }
}
