//! The controller's rule for replacing outdated pods: one at a time, unhealthy ones first, the
//! leader last.

use std::collections::BTreeMap;

use crate::stopping::{self, Hold, Stop};
use crate::{Guard, MemberList, Ordinal, Pod, Pods, Rules};

/// What the Kubernetes API says of a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PodFacts {
    pub outdated: bool,
    pub terminating: bool,
    /// The kubelet's verdict. With it, a controller that cannot reach the pods does not take
    /// them for unhealthy.
    pub ready: bool,
    /// Its etcd container has run at some time.
    pub has_run: bool,
    /// Its etcd or its container keeps exiting.
    pub failing: bool,
    /// Its node is down or gone, so it can neither terminate nor come up.
    pub stranded: bool,
    /// It has started so lately that a DNS cache may still have another address for its name.
    pub is_new_to_dns: bool,
    /// Its kubelet has yet to mount a new CA bundle or token key, which will make it outdated.
    pub awaits_trust: bool,
}

/// The fields are in the order in which they must be read.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub size: u8,
    pub ephemeral: bool,
    /// The StatefulSet controller has seen the wanted template. A pod that is deleted any sooner
    /// comes back as outdated as it was.
    pub has_template: bool,
    /// The pods whose claim is being deleted, or is gone while they run.
    pub deleted_claims: &'a [Ordinal],
    /// The pods that exist.
    pub facts: &'a BTreeMap<Ordinal, PodFacts>,
    pub pods: &'a Pods,
    /// A linearizable list of the pinned cluster.
    pub list: Option<&'a MemberList>,
    /// A downgrade is wanted, and some member's data is not rewritten for it yet.
    pub prepares_downgrade: bool,
}

/// Either step must carry the observed pod's UID as a precondition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Delete a pod that serves nobody.
    Delete(Ordinal),
    /// Send a healthy pod through the Eviction API, so that it is counted with drains.
    Evict(Ordinal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Wait {
    #[error("every pod is up to date")]
    Settled,
    #[error("waiting for pod {0} to terminate")]
    Terminating(Ordinal),
    #[error("no further pod is replaced until pod {0} is healthy")]
    Unhealthy(Ordinal),
    #[error("no pod is replaced while the cluster has no quorum")]
    NoQuorum,
    #[error("no healthy pod is replaced until the members match clusterSize")]
    Resizing,
    #[error("not replacing pod {pod}, whose data would go with it: {hold}")]
    CostsData { pod: Ordinal, hold: Hold },
    #[error(
        "waiting for dnsCacheTime to pass, so that clients that dial the members by name keep one"
    )]
    Dns,
    #[error("waiting for the kubelet of pod {0} to mount the new certificates")]
    Trust(Ordinal),
    #[error("waiting for the StatefulSet to take the new pod template")]
    Template,
    #[error("waiting for pod {0}, which holds a restore's new data")]
    Prepared(Ordinal),
    #[error("no healthy pod is replaced until every member is prepared for the downgrade")]
    Downgrade,
}

impl<'a> Observation<'a> {
    fn storage(&self) -> stopping::Observation<'a> {
        stopping::Observation {
            ephemeral: self.ephemeral,
            deleted_claims: self.deleted_claims,
            pods: self.pods,
            list: self.list,
        }
    }
}

impl Rules {
    pub fn rollout(self, seen: &Observation<'_>) -> Result<Step, Wait> {
        let step = self.next_pod(seen)?;
        let (Step::Delete(pod) | Step::Evict(pod)) = step;
        if !seen.has_template {
            Err(Wait::Template)
        } else if seen.pods.get(&pod).is_some_and(|it| it.prepared.is_some()) {
            Err(Wait::Prepared(pod))
        } else if seen.prepares_downgrade && step == Step::Evict(pod) {
            Err(Wait::Downgrade)
        } else {
            Ok(step)
        }
    }

    fn next_pod(self, seen: &Observation<'_>) -> Result<Step, Wait> {
        // A surplus pod is about to go, unless it is down and a quorum needs it.
        let outdated = seen.facts.iter().rev().filter(|(pod, facts)| {
            facts.outdated && (pod.0 < seen.size || (seen.list.is_none() && !facts.ready))
        });
        if outdated.clone().next().is_none() {
            return Err(Wait::Settled);
        }
        let mut kept = seen.facts.iter().filter(|(pod, _)| pod.0 < seen.size);
        if let Some((&pod, _)) = kept.find(|(_, facts)| facts.terminating && !facts.stranded)
            && !self.waives(Guard::RestartAwaitsTermination)
        {
            return Err(Wait::Terminating(pod));
        }
        let mut idle = outdated.clone().filter(|(pod, facts)| {
            !facts.terminating
                && !facts.stranded
                && self.passes(Guard::RestartOutOfTurnOnlyIdle, is_idle(seen, **pod, facts))
        });
        if let Some((&pod, _)) = idle.find(|(pod, facts)| self.may_delete(seen, **pod, facts)) {
            return Ok(Step::Delete(pod));
        }

        let list = seen.list.ok_or(Wait::NoQuorum)?;
        let stays = Ordinal::below(seen.size);
        let at_size = list.members.len() == usize::from(seen.size)
            && stays.clone().all(|pod| list.has_voter_at(pod));
        if !self.passes(Guard::RestartAwaitsResize, at_size) {
            return Err(Wait::Resizing);
        }
        let is_well = |pod: &Ordinal| {
            seen.facts.get(pod).is_some_and(|facts| facts.ready)
                && list
                    .at(*pod)
                    .is_some_and(|member| list.is_healthy(member, seen.pods))
        };
        // With every voter healthy, three or more keep a quorum. One or two cannot, and on
        // persistent volumes they restart all the same.
        if let Some(pod) = stays.clone().find(|pod| !is_well(pod))
            && !self.waives(Guard::RestartKeepsQuorum)
        {
            return Err(Wait::Unhealthy(pod));
        }
        // Or the quickest kubelet would decide which pod goes first.
        let is_behind = |it: &PodFacts| it.awaits_trust && !it.outdated;
        if let Some(pod) = (stays.clone()).find(|pod| seen.facts.get(pod).is_some_and(is_behind)) {
            return Err(Wait::Trust(pod));
        }
        let pod = outdated
            .map(|(pod, _)| *pod)
            .min_by_key(|pod| turn(*pod, seen.pods))
            .ok_or(Wait::Settled)?;
        self.may_stop(Stop::Pod(pod), &seen.storage())
            .map_err(|hold| Wait::CostsData { pod, hold })?;
        let mut others = stays.filter(|other| *other != pod).peekable();
        let is_new = |other| seen.facts.get(&other).is_some_and(|it| it.is_new_to_dns);
        if others.peek().is_some() && others.all(is_new) {
            return Err(Wait::Dns);
        }
        Ok(Step::Evict(pod))
    }

    fn may_delete(self, seen: &Observation<'_>, pod: Ordinal, facts: &PodFacts) -> bool {
        let data_is_safe = self.may_stop(Stop::Pod(pod), &seen.storage()).is_ok();
        if !facts.has_run {
            // Its ephemeral storage is empty, but its claim may hold what an earlier pod wrote.
            return seen.ephemeral || data_is_safe;
        }
        // A bad change stops at its first pod, but cannot harm one that is failing already.
        let last_came_up = facts.failing
            || (seen.facts.iter()).all(|(other, facts)| {
                let came_up = seen.pods.contains_key(other) && !facts.failing;
                facts.outdated || facts.stranded || other.0 >= seen.size || came_up
            });
        last_came_up && data_is_safe
    }
}

/// Healthy pods are replaced in the order of this.
pub fn turn(pod: Ordinal, pods: &Pods) -> impl Ord + use<> {
    (
        pods.get(&pod).is_some_and(Pod::leads),
        std::cmp::Reverse(pod),
    )
}

/// Neither the kubelet nor the pod itself says that it serves.
fn is_idle(seen: &Observation<'_>, pod: Ordinal, facts: &PodFacts) -> bool {
    !facts.ready && !seen.pods.get(&pod).is_some_and(Pod::serves)
}
