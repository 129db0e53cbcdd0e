//! The one rule for stopping pods: we stop none that a quorum of the data depends on.
//!
//! A pod's data goes with it if its storage is ephemeral, and also if its claim is deleted:
//! Kubernetes keeps such a claim only until the pod has stopped.

use crate::{Guard, MemberList, Ordinal, Pods, Rules, Shortfall, Volume};

/// The fields are in the order in which they must be read.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub ephemeral: bool,
    /// The pods whose claim is being deleted, or is gone while they run.
    pub deleted_claims: &'a [Ordinal],
    pub pods: &'a Pods,
    /// A linearizable list of the pinned cluster.
    pub list: Option<&'a MemberList>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stop {
    /// A rollout replaces this pod.
    Pod(Ordinal),
    /// The cluster hibernates.
    All,
    /// The cluster shrinks to this size.
    Surplus { size: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Hold {
    #[error("without a quorum, there is no telling whether the other pods hold the data")]
    NoQuorum,
    #[error("{0}")]
    TooFew(Shortfall),
}

impl Observation<'_> {
    pub fn loses_data(&self, pod: Ordinal) -> bool {
        self.ephemeral || self.deleted_claims.contains(&pod)
    }
}

impl Rules {
    pub fn may_stop(self, stop: Stop, seen: &Observation<'_>) -> Result<(), Hold> {
        let (guard, verdict) = match stop {
            Stop::Pod(pod) => (Guard::RestartKeepsData, self.check_pod(pod, seen)),
            Stop::All => (Guard::HibernationKeepsData, check_all(seen)),
            Stop::Surplus { size } => (Guard::ShrinkKeepsData, check_shrink(size, seen)),
        };
        if self.waives(guard) { Ok(()) } else { verdict }
    }

    /// The other healthy voters must be a quorum, as for any volume that is to be replaced. They
    /// count whatever their own storage, since their pods go on running.
    fn check_pod(self, pod: Ordinal, seen: &Observation<'_>) -> Result<(), Hold> {
        if !seen.loses_data(pod) {
            return Ok(());
        }
        let Some(list) = seen.list else {
            let is_empty = (seen.pods.get(&pod)).is_some_and(|it| it.volume == Volume::Empty);
            return is_empty.then_some(()).ok_or(Hold::NoQuorum);
        };
        let Some(member) = list.at(pod) else {
            return Ok(());
        };
        // A pod serves on for a moment after its deletion, long enough to be promoted.
        let joining = member.learner && !self.waives(Guard::RestartCountsLearner);
        let voters = list.voters().count() + usize::from(joining);
        Shortfall::check(list.healthy_besides(member, seen.pods), voters).map_err(Hold::TooFew)
    }
}

/// A voter counts only if its pod reports its data: a claim that was just replaced is empty.
fn check_all(seen: &Observation<'_>) -> Result<(), Hold> {
    if !seen.ephemeral && seen.deleted_claims.is_empty() {
        return Ok(());
    }
    let list = seen.list.ok_or(Hold::NoQuorum)?;
    let is_lost = |pod: Option<Ordinal>| pod.is_some_and(|pod| seen.loses_data(pod));
    let kept = (list.voters()).filter(|it| !is_lost(it.pod) && list.host(it, seen.pods).is_some());
    // A learner may be promoted before the pods have stopped.
    let joining = list.learners().filter(|it| is_lost(it.pod));
    Shortfall::check(kept.count(), list.voters().count() + joining.count()).map_err(Hold::TooFew)
}

/// No healthy voter leaves before the pods that stay are all voters, so only their claims matter.
/// With ephemeral storage, the pods that leave hold nothing more lasting than those that stay.
fn check_shrink(size: u8, seen: &Observation<'_>) -> Result<(), Hold> {
    let kept = Ordinal::below(size).filter(|pod| !seen.deleted_claims.contains(pod));
    Shortfall::check(kept.count(), size.into()).map_err(Hold::TooFew)
}

/// The rule for a user's replacement of one pod's volume: the other voters that are `serving`, and
/// that nobody is deleting the claim of, must be a quorum. Returns those, whether they are or not.
///
/// If the pod's own claim is being deleted, the others count whatever becomes of theirs: one of them
/// has to be the first. Its member counts among the `voters`, since its removal needs their quorum.
pub fn keepers<P: Copy>(
    pod: P,
    serving: &[P],
    voters: usize,
    claim_is_deleted: impl Fn(P) -> bool,
) -> Result<Vec<P>, Vec<P>> {
    let mut keepers = serving.to_vec();
    keepers.retain(|other| !claim_is_deleted(*other) || claim_is_deleted(pod));
    match Shortfall::check(keepers.len(), voters) {
        Ok(()) => Ok(keepers),
        Err(_) => Err(keepers),
    }
}

/// The rule for drains: how many pods the disruption budget keeps.
///
/// One of `members` may be disrupted at a time. That costs a cluster of size 1 or 2 its quorum for
/// a moment, but the alternative is a drain that never ends. A larger cluster that is down to two
/// members is in the middle of a replacement, and can spare neither. Nor can one whose data would go
/// with a deleted claim.
pub fn least_available(members: usize, size: u8, has_deleted_claim: bool) -> usize {
    if (members == 2 && size > 2) || (members <= 2 && has_deleted_claim) {
        members
    } else {
        members.saturating_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_in_the_middle_of_a_replacement_spares_nobody() {
        assert_eq!(least_available(3, 3, false), 2);
        assert_eq!(least_available(2, 3, false), 2);
        assert_eq!(
            [least_available(2, 2, false), least_available(1, 1, false)],
            [1, 0]
        );
        assert_eq!(
            [1, 2, 3].map(|size| least_available(size.into(), size, true)),
            [1, 2, 2]
        );
    }
}
