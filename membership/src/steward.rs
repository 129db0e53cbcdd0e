//! The steward's next change to the member list.
//!
//! It takes the first step that is allowed. One that is not allowed never blocks a later one; if
//! none is allowed, the first refusal is the reason to wait.

use std::fmt;

use crate::downgrade::{Downgrade, Versions};
use crate::hashes::Comparison;
use crate::rules::first_allowed;
use crate::{
    ClusterId, Damage, Etcd, Guard, Member, MemberId, MemberList, Ordinal, Pod, Pods, Roster,
    Rules, Shortfall, Volume,
};

/// How far behind the leader's commit index a learner counts as caught up. Under load it is never
/// level, since the two are read at different moments.
pub const CAUGHT_UP_WITHIN: u64 = 1000;

/// The fields are in the order in which they must be read.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    /// The leader, beside which this steward runs.
    pub me: MemberId,
    pub commit: u64,
    /// A linearizable list.
    pub list: &'a MemberList,
    /// Read after the list, so that "empty" cannot describe a time before a member joined.
    pub pods: &'a Pods,
    /// The learner that has made no progress for too long.
    pub stalled: Option<MemberId>,
    /// Pods whose last join failed a short while ago.
    pub resting: &'a [Ordinal],
    /// The voters' hashes. They take long to measure, so the rule asks with [`Wait::Uncompared`].
    pub comparison: Option<&'a Comparison>,
    /// A CORRUPT alarm stands.
    pub is_alarmed: bool,
    pub versions: &'a Versions,
}

impl Observation<'_> {
    /// A member that has loaded a snapshot takes its applied index to be the old one until the next
    /// entry comes (etcd 3.5 to 3.7). Far enough behind, it refuses to publish its own name as one
    /// of "too many requests", and serves nobody. In an idle cluster that lasts for ever. A hung
    /// etcd looks the same from outside, and the entries do no harm.
    pub fn needs_an_entry(&self) -> bool {
        let hosts = self
            .list
            .members
            .iter()
            .filter_map(|it| self.pods.get(&it.pod?));
        let mut applied = hosts.filter_map(|host| match host.etcd {
            Etcd::Starting => Some(0),
            Etcd::Learner { applied } => Some(applied),
            Etcd::Stopped | Etcd::Voter { .. } | Etcd::Stopping | Etcd::Unknown => None,
        });
        applied.any(|applied| !self.is_caught_up(applied))
    }

    fn is_caught_up(&self, applied: u64) -> bool {
        applied.saturating_add(CAUGHT_UP_WITHIN) >= self.commit
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Remove {
        member: MemberId,
        why: Removal,
    },
    Promote(MemberId),
    Add(Ordinal),
    /// The leader is to leave, so it first passes leadership, and with it the stewardship, on.
    HandOver {
        to: MemberId,
    },
    Downgrade(Downgrade),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Removal {
    Emptied,
    Damaged(Damage),
    Dead,
    Surplus,
    Stalled,
    /// A learner whose etcd cannot join before a downgrade.
    TooOld,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Wait {
    #[error("the members match the roster")]
    Settled,
    #[error("waiting for a majority of the voters' pods to mount the same roster")]
    NoAgreedRoster,
    #[error("waiting for the controller to pin the cluster ID")]
    NotPinned,
    #[error("the roster is for cluster {0}, not this one")]
    ForeignRoster(ClusterId),
    #[error("not removing member {member}: {shortfall}")]
    RemovalCostsQuorum {
        member: MemberId,
        shortfall: Shortfall,
    },
    #[error("not bringing in pod {pod}: {shortfall}")]
    JoinCostsQuorum { pod: Ordinal, shortfall: Shortfall },
    #[error("comparing the voters' hashes")]
    Uncompared,
    #[error(
        "the members' data differs, and no majority of the voters agrees on it; bring the others \
         back, or compare the keys and remove the wrong member with `etcdctl member remove`, after \
         any member that is gone for good"
    )]
    NoMajorityHash,
    #[error("waiting for a majority of the voters, the leader among them, to give the same hash")]
    Inconclusive,
    #[error("waiting for the members whose data differs from the majority's to be removed")]
    CorruptVoters,
    #[error("pod {0} has an older etcd than the cluster's data; it joins after a downgrade")]
    TooOld(Ordinal),
    #[error("waiting for a healthy voter to hand leadership to")]
    NoSuccessor,
    #[error("waiting for the learner in pod {0} to start and catch up")]
    CatchingUp(Ordinal),
    #[error("waiting for pod {0} to report an empty volume")]
    NotEmpty(Ordinal),
    #[error("pod {0} failed to join; it is tried again after a pause")]
    Resting(Ordinal),
    #[error("waiting for the evicted pod {0} to be replaced")]
    Dead(Ordinal),
    #[error(
        "member {0} belongs to no pod of this cluster; remove it with etcdctl if it is not wanted"
    )]
    UnknownMember(MemberId),
}

impl Rules {
    pub fn steward(self, seen: &Observation<'_>) -> Result<Step, Wait> {
        let roster = self.roster_in_force(seen)?;
        let round = Round {
            rules: self,
            seen,
            roster,
        };
        let list = seen.list;
        let (mut is_uncompared, is_split) = (false, seen.comparison == Some(&Comparison::Split));
        let candidates = (list.members.iter().filter_map(|it| round.clear_out(it)))
            .chain(list.learners().map(|learner| round.settle(learner)))
            .chain(Ordinal::below(roster.size).filter_map(|pod| round.add(pod)))
            .chain(round.shrink())
            .chain(round.follow_version())
            .chain(is_split.then_some(Err(Wait::NoMajorityHash)))
            .chain(round.unknown())
            .inspect(|verdict| is_uncompared |= *verdict == Err(Wait::Uncompared));
        match first_allowed(candidates).unwrap_or(Err(Wait::Settled)) {
            Err(_) if is_uncompared => Err(Wait::Uncompared),
            verdict => verdict,
        }
    }

    fn roster_in_force<'a>(self, seen: &Observation<'a>) -> Result<&'a Roster, Wait> {
        let roster = if self.waives(Guard::MajorityRoster) {
            let own = seen
                .list
                .get(seen.me)
                .and_then(|me| seen.pods.get(&me.pod?));
            own.and_then(|pod| pod.roster.as_ref())
        } else {
            seen.list.agreed_roster(seen.pods)
        };
        let roster = roster.ok_or(Wait::NoAgreedRoster)?;
        if !self.passes(Guard::StewardAwaitsPin, !roster.awaits_pin()) {
            return Err(Wait::NotPinned);
        }
        let is_ours =
            |pinned| self.passes(Guard::StewardOnlyPinnedCluster, pinned == seen.list.cluster);
        match roster.cluster_id {
            Some(pinned) if !is_ours(pinned) => Err(Wait::ForeignRoster(pinned)),
            Some(_) | None => Ok(roster),
        }
    }
}

/// Who should lead when `leader` stops or leaves: the healthy voter in the lowest pod, which is
/// the last to go in a shrink.
pub fn successor(leader: MemberId, list: &MemberList, pods: &Pods) -> Option<MemberId> {
    let others = list
        .healthy_voters(pods)
        .filter(|member| member.id != leader);
    others
        .min_by_key(|member| member.pod)
        .map(|member| member.id)
}

struct Round<'a> {
    rules: Rules,
    seen: &'a Observation<'a>,
    roster: &'a Roster,
}

type Verdict = Result<Step, Wait>;

impl Round<'_> {
    /// Removes a member that is corrupt, lost, dead, or both unhealthy and surplus.
    fn clear_out(&self, member: &Member) -> Option<Verdict> {
        let Observation { list, pods, .. } = self.seen;
        let pod = member.pod?;
        let is_dead = self
            .roster
            .dead_members
            .iter()
            .any(|order| order.member == Some(member.id));
        let inconsistent = Removal::Damaged(Damage::Inconsistent);
        let why = if (self.seen.comparison).is_some_and(|it| it.corrupt().contains(&member.id)) {
            inconsistent
        } else if let Some(why) = self.loss(member, pod) {
            if why == inconsistent
                && !member.learner
                && !self.rules.waives(Guard::BlameNeedsMajority)
                && let Err(wait) = self.check_blame(member)?
            {
                return Some(Err(wait));
            }
            why
        } else if is_dead {
            Removal::Dead
        } else if pod.0 >= self.roster.size && !list.is_healthy(member, pods) {
            Removal::Surplus
        } else {
            return None;
        };
        let verdict = self.remove(member, why);
        let may_hold_data = !member.learner && matches!(why, Removal::Dead | Removal::Surplus);
        Some(match verdict {
            Ok(step) if may_hold_data => self.check_no_difference().map(|()| step),
            verdict => verdict,
        })
    }

    /// A voter that is only down may yet return, and show which of the others is right.
    fn check_no_difference(&self) -> Result<(), Wait> {
        match self.check_hashes() {
            Err(Wait::Inconclusive) if !self.seen.is_alarmed => Ok(()),
            verdict => verdict,
        }
    }

    /// For a voter that etcd blames and that the comparison does not. Unset if its hash clears it.
    /// One whose etcd is down may have differed only from a corrupt peer, so those go first.
    fn check_blame(&self, member: &Member) -> Option<Result<(), Wait>> {
        Some(match self.seen.comparison {
            None => Err(Wait::Uncompared),
            Some(it) if it.sound().contains(&member.id) => return None,
            Some(it) if !it.corrupt().is_empty() => Err(Wait::CorruptVoters),
            Some(it) if it.sound().contains(&self.seen.me) => Ok(()),
            Some(_) => Err(Wait::NoMajorityHash),
        })
    }

    /// A new member is a copy of the leader, and one that leaves takes its copy away. Either could
    /// make a majority of the corrupt.
    fn check_hashes(&self) -> Result<(), Wait> {
        if self.seen.list.voters().count() == 1 || self.rules.waives(Guard::ResizeAwaitsHashes) {
            return Ok(());
        }
        match self.seen.comparison.ok_or(Wait::Uncompared)? {
            Comparison::Split => Err(Wait::NoMajorityHash),
            it if it.shows_a_difference() => Err(Wait::CorruptVoters),
            it if it.sound().contains(&self.seen.me) => Ok(()),
            Comparison::Majority { .. } | Comparison::Inconclusive => Err(Wait::Inconclusive),
        }
    }

    fn is_too_old(&self, pod: Ordinal) -> bool {
        self.seen.versions.is_too_old(pod) && !self.rules.waives(Guard::JoinAwaitsDowngrade)
    }

    fn follow_version(&self) -> Option<Verdict> {
        let is_joining = self.seen.list.learners().any(Member::is_vacant)
            && !self.rules.waives(Guard::JoinCancelsDowngrade);
        let call = self.seen.versions.next(self.roster, is_joining)?;
        Some(Ok(Step::Downgrade(call)))
    }

    fn loss(&self, member: &Member, pod: Ordinal) -> Option<Removal> {
        match self.seen.pods.get(&pod)?.volume {
            Volume::Empty => (!member.is_vacant()).then_some(Removal::Emptied),
            Volume::Damaged { identity, damage } => identity
                .map_or(!member.is_vacant(), |held| {
                    held == self.seen.list.identity(member)
                })
                .then_some(Removal::Damaged(damage)),
            Volume::Member(_) | Volume::Unusable | Volume::Unknown => None,
        }
    }

    /// Promotes a learner, or gives up on it.
    fn settle(&self, learner: &Member) -> Verdict {
        let Observation {
            list,
            pods,
            stalled,
            ..
        } = *self.seen;
        let is_stalled = stalled == Some(learner.id);
        let Some(pod) = learner.pod else {
            return if is_stalled && !learner.started {
                self.remove(learner, Removal::Stalled)
            } else {
                Err(Wait::UnknownMember(learner.id))
            };
        };
        if !self.wants(pod) {
            return self.remove(learner, Removal::Surplus);
        }
        // While it is listed and silent, etcd does not lower the cluster's version.
        if learner.is_vacant() && self.is_too_old(pod) {
            return self.remove(learner, Removal::TooOld);
        }
        // etcd itself promotes a dead learner, and can lose its quorum by that.
        let caught_up = learner.started
            && list.host(learner, pods).is_some_and(|host| {
                matches!(host.etcd, Etcd::Learner { applied }
                    if self.seen.is_caught_up(applied))
            });
        if self.rules.passes(Guard::PromoteOnlyLive, caught_up) {
            self.check_join(pod).map(|()| Step::Promote(learner.id))
        } else if is_stalled {
            self.remove(learner, Removal::Stalled)
        } else {
            Err(Wait::CatchingUp(pod))
        }
    }

    fn add(&self, pod: Ordinal) -> Option<Verdict> {
        let Observation {
            list,
            pods,
            resting,
            ..
        } = self.seen;
        if list.at(pod).is_some() || list.learners().next().is_some() {
            return None;
        }
        let empty = pods.get(&pod).is_some_and(Pod::is_empty);
        Some(if !self.wants(pod) {
            Err(Wait::Dead(pod))
        } else if !self.rules.passes(Guard::AddOnlyEmpty, empty) {
            Err(Wait::NotEmpty(pod))
        } else if resting.contains(&pod) {
            Err(Wait::Resting(pod))
        } else if self.is_too_old(pod) {
            Err(Wait::TooOld(pod))
        } else {
            self.check_join(pod).map(|()| Step::Add(pod))
        })
    }

    /// Removes the highest surplus voter, once those that stay are all voters.
    fn shrink(&self) -> Option<Verdict> {
        let (list, size) = (self.seen.list, self.roster.size);
        let surplus = list
            .voters()
            .filter(|member| member.pod >= Some(Ordinal(size)));
        let highest = surplus.max_by_key(|member| member.pod)?;
        Ordinal::below(size)
            .all(|pod| list.has_voter_at(pod))
            .then(|| {
                let step = self.remove(highest, Removal::Surplus)?;
                self.check_hashes().map(|()| step)
            })
    }

    fn unknown(&self) -> Option<Verdict> {
        let unknown = self
            .seen
            .list
            .voters()
            .find(|member| member.pod.is_none())?;
        Some(Err(Wait::UnknownMember(unknown.id)))
    }

    fn wants(&self, pod: Ordinal) -> bool {
        pod.0 < self.roster.size
            && self
                .rules
                .passes(Guard::DeadMemberStaysOut, self.roster.wants(pod))
    }

    /// What both an add and a promotion must pass.
    fn check_join(&self, pod: Ordinal) -> Result<(), Wait> {
        self.check_quorum_with(pod)?;
        self.check_hashes()
    }

    fn check_quorum_with(&self, pod: Ordinal) -> Result<(), Wait> {
        if self.rules.waives(Guard::JoinKeepsQuorum) {
            return Ok(());
        }
        let Observation { list, pods, .. } = self.seen;
        Shortfall::check(
            list.healthy_voters(pods).count() + 1,
            list.voters().count() + 1,
        )
        .map_err(|shortfall| Wait::JoinCostsQuorum { pod, shortfall })
    }

    fn remove(&self, member: &Member, why: Removal) -> Verdict {
        let Observation { me, list, pods, .. } = *self.seen;
        if let Err(shortfall) = list.check_removal(member, pods)
            && !self.rules.waives(Guard::RemovalKeepsQuorum)
        {
            return Err(Wait::RemovalCostsQuorum {
                member: member.id,
                shortfall,
            });
        }
        if member.id == me {
            let mut sound = pods.clone();
            let corrupt = self.seen.comparison.map_or(&[][..], Comparison::corrupt);
            sound.retain(|pod, _| list.at(*pod).is_none_or(|it| !corrupt.contains(&it.id)));
            return successor(me, list, &sound)
                .map(|to| Step::HandOver { to })
                .ok_or(Wait::NoSuccessor);
        }
        Ok(Step::Remove {
            member: member.id,
            why,
        })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Remove { member, why } => write!(f, "remove member {member}: {why}"),
            Step::Promote(member) => write!(f, "promote learner {member}"),
            Step::Add(pod) => write!(f, "add pod {pod} as a learner"),
            Step::HandOver { to } => write!(f, "hand leadership to member {to}"),
            Step::Downgrade(call) => call.fmt(f),
        }
    }
}

impl fmt::Display for Removal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Removal::Emptied => f.write_str("its volume is empty"),
            Removal::Damaged(damage) => damage.fmt(f),
            Removal::Dead => f.write_str("the roster evicts it"),
            Removal::Surplus => f.write_str("the roster has no place for it"),
            Removal::Stalled => f.write_str("it has stopped making progress"),
            Removal::TooOld => f.write_str("its etcd is older than the cluster's data"),
        }
    }
}
