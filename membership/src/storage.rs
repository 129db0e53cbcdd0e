//! The controller's rules for moving members to other volumes.
//!
//! Under a StatefulSet's names, a pod gets a new claim only once its old one is gone. So the cluster
//! first grows by a *spare* member. Each outdated claim is then given up as a dead member's is, while
//! all other pods are healthy voters, and the spare leaves last.

use crate::{Guard, MAX_SIZE, MemberList, Ordinal, Pods, Roster, Rules};

#[derive(Clone, Copy, Debug, Default)]
pub struct Observation<'a> {
    /// The spec's `clusterSize`.
    pub size: u8,
    /// The pods whose volume is not what the spec asks for.
    pub outdated: &'a [Ordinal],
    /// A new claim would be what the spec asks for, and the data would fit into it.
    pub has_template: bool,
    /// The pod at `size` was added as the spare.
    pub has_spare: bool,
    /// The pods that are not Ready, are being deleted, or whose claim is.
    pub unready: &'a [Ordinal],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Wait {
    #[error("waiting for the StatefulSet to take the new storage")]
    Template,
    #[error("no volume is replaced during a restore")]
    Restoring,
    #[error("no volume is replaced until the spare member has joined, and surplus ones have left")]
    Resizing,
    #[error("no volume is replaced until pod {0} is a healthy voter")]
    Unhealthy(Ordinal),
}

impl Observation<'_> {
    /// The size that the roster is to have.
    pub fn size_with_spare(&self, roster: Option<&Roster>, list: Option<&MemberList>) -> u8 {
        let Some(roster) = roster.filter(|it| it.cluster_id.is_some()) else {
            return self.size;
        };
        let has_outdated = self.outdated.iter().any(|pod| pod.0 < self.size);
        let needs_spare = if self.has_spare && roster.size > self.size {
            let is_whole =
                |it: &MemberList| Ordinal::below(self.size).all(|at| it.has_voter_at(at));
            has_outdated || !list.is_some_and(is_whole)
        } else {
            has_outdated && self.has_template && roster.restore.is_none()
        };
        (self.size + u8::from(needs_spare)).min(MAX_SIZE)
    }

    /// The outdated pods below `end` in the order of their turns: the spare, the followers, the leader.
    pub fn turns(&self, end: u8, pods: &Pods) -> Vec<Ordinal> {
        let mut turns = Vec::from_iter(Ordinal::below(end));
        turns.retain(|pod| self.outdated.contains(pod));
        turns.sort_by_key(|pod| (pod.0 < self.size, crate::rollout::turn(*pod, pods)));
        turns
    }
}

impl Rules {
    /// Whether this pod's volume can be given up now.
    pub(crate) fn may_move(
        self,
        pod: Ordinal,
        seen: &Observation<'_>,
        (roster, list, pods): (&Roster, &MemberList, &Pods),
    ) -> Result<(), Wait> {
        if !seen.has_template {
            return Err(Wait::Template);
        }
        if roster.restore.is_some() {
            return Err(Wait::Restoring);
        }
        let has_spare =
            roster.size == (seen.size + 1).min(MAX_SIZE) && list.pods_needed() <= roster.size;
        if !self.passes(Guard::MoveAwaitsSpare, has_spare) {
            return Err(Wait::Resizing);
        }
        let is_well = |other: &Ordinal| {
            !seen.unready.contains(other)
                && list.healthy_voters(pods).any(|it| it.pod == Some(*other))
        };
        match Ordinal::below(roster.size).find(|other| *other != pod && !is_well(other)) {
            Some(other) if !self.waives(Guard::MoveAwaitsOthers) => Err(Wait::Unhealthy(other)),
            Some(_) | None => Ok(()),
        }
    }
}
