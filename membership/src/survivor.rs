//! Whose data a cluster that has lost its quorum is recovered from, and whether unasked.

use std::collections::BTreeMap;

use crate::{ClusterId, Damage, Guard, Member, MemberList, Ordinal, Pods, Rules, Volume, quorum};

/// How far a member's log goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LogEnd {
    pub commit: u64,
    pub last: u64,
    /// The term of the last entry. A launcher that does not report it recovers only up to `commit`.
    pub term: Option<u64>,
}

/// What a pod without a quorum says of its member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LocalState {
    pub log: Option<LogEnd>,
    /// The member list as its own etcd has it.
    pub view: Option<MemberList>,
    /// The last linearizable list that the controller saw had this member as a voter.
    pub was_voter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Wait {
    #[error("no pod reports a voter's intact data")]
    NoSurvivor,
    #[error("pod {0} does not report intact data of this cluster")]
    NotIntact(Ordinal),
    #[error("waiting for pod {0} to read its log")]
    NoLog(Ordinal),
    #[error("pod {0} has the latest log; waiting for its etcd to start")]
    NoView(Ordinal),
    #[error("pod {0} is silent, and silence never counts as loss")]
    Silent(Ordinal),
    #[error("too few voters report their data as lost to rule out that the quorum returns")]
    MayReturn,
    #[error("pod {0} has the latest log, but may have left the cluster long ago")]
    MaybeRemoved(Ordinal),
}

/// The pods of one cluster that has no quorum.
#[derive(Clone, Copy)]
pub(crate) struct WithoutQuorum<'a> {
    pub rules: Rules,
    pub cluster: ClusterId,
    pub replicas: u8,
    pub pods: &'a Pods,
    pub local_state: &'a BTreeMap<Ordinal, LocalState>,
}

impl WithoutQuorum<'_> {
    pub fn is_intact(&self, pod: Ordinal) -> bool {
        let volume = self.pods.get(&pod).map(|report| report.volume);
        matches!(volume, Some(Volume::Member(held)) if held.cluster == self.cluster)
    }

    fn view(&self, pod: Ordinal) -> Option<&MemberList> {
        let view = self.local_state.get(&pod)?.view.as_ref();
        view.filter(|view| view.cluster == self.cluster)
    }

    /// A learner may hold next to nothing, and so may a member that was removed long ago.
    fn is_no_voter(&self, pod: Ordinal) -> bool {
        let held = self.pods.get(&pod).and_then(|it| it.volume.identity());
        (self.view(pod).zip(held))
            .is_some_and(|(view, held)| view.get(held.member).is_none_or(|me| me.learner))
    }

    /// The pod with the latest log among those that answer. `chosen` wins a tie.
    pub fn latest(&self, chosen: Option<Ordinal>) -> Result<Ordinal, Wait> {
        let mut logs = Vec::new();
        let intact = self.pods.keys().filter(|pod| self.is_intact(**pod));
        for &pod in intact.filter(|pod| !self.is_no_voter(**pod)) {
            let log = self
                .local_state
                .get(&pod)
                .and_then(|local_state| local_state.log);
            logs.push((pod, log.ok_or(Wait::NoLog(pod))?));
        }
        // As in an election, since a voter need not know of every commit that its log holds.
        let have_terms = logs.iter().all(|(_, log)| log.term.is_some());
        let ranked = logs.into_iter().map(|(pod, log)| {
            let end = (
                log.term.filter(|_| have_terms).unwrap_or(log.commit),
                log.last,
            );
            let end = (!self.rules.waives(Guard::SurvivorHasLatestLog)).then_some(end);
            (end, Some(pod) == chosen, std::cmp::Reverse(pod))
        });
        let (_, is_chosen, std::cmp::Reverse(pod)) = ranked.max().ok_or(Wait::NoSurvivor)?;
        // The chosen one has stopped its etcd, and so has no view any more.
        if is_chosen || self.view(pod).is_some() {
            Ok(pod)
        } else {
            Err(Wait::NoView(pod))
        }
    }

    /// A silent pod may hold a later log, or a later member list under which it has a quorum.
    pub fn check_all_heard(&self) -> Result<(), Wait> {
        match Ordinal::below(self.replicas).find(|pod| !self.pods.contains_key(pod)) {
            Some(pod) if !self.rules.waives(Guard::AutomaticHearsEveryPod) => {
                Err(Wait::Silent(pod))
            }
            Some(_) | None => Ok(()),
        }
    }

    /// Whether so many of the voters that `survivor` knows have lost their data that the rest can
    /// never be a quorum.
    pub fn check_beyond_repair(&self, survivor: Ordinal) -> Result<(), Wait> {
        let view = self.view(survivor).ok_or(Wait::NoView(survivor))?;
        // A claim left by a shrink has a member list of its own time.
        if !self
            .local_state
            .get(&survivor)
            .is_some_and(|it| it.was_voter)
        {
            return Err(Wait::MaybeRemoved(survivor));
        }
        let left = view.voters().filter(|voter| !self.is_lost(view, voter));
        let is_hopeless = left.count() < quorum(view.voters().count());
        (self.rules)
            .passes(Guard::AutomaticNeedsLostMajority, is_hopeless)
            .then_some(())
            .ok_or(Wait::MayReturn)
    }

    fn is_lost(&self, view: &MemberList, voter: &Member) -> bool {
        let Some(report) = voter.pod.and_then(|pod| self.pods.get(&pod)) else {
            return false;
        };
        match report.volume {
            Volume::Empty => report.is_empty(),
            // Either side of an inconsistency may be the wrong one, and a later etcd reads newer data.
            Volume::Damaged { identity, damage } => {
                !matches!(damage, Damage::Inconsistent | Damage::TooNew)
                    && identity.is_none_or(|held| held == view.identity(voter))
            }
            Volume::Member(_) | Volume::Unusable | Volume::Unknown => false,
        }
    }
}
