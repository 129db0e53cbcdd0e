//! What a launcher does with its volume: run it, found, join, restore, set it aside, or wait.

use crate::{
    ClusterId, Damage, Etcd, Guard, Identity, Member, MemberList, Ordinal, Pod, Pods, Prepared,
    Roster, Rules, SEED, Source, Volume,
};

/// The fields are in the order in which they must be read.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub me: Ordinal,
    pub volume: Volume,
    /// By the volume's own member list, its member belongs to another StatefulSet.
    pub is_copy: bool,
    pub prepared: Option<&'a Prepared>,
    pub roster: Option<&'a Roster>,
    /// The clusters that any pod's roster has called replaced. Ours may be older than theirs.
    pub replaced: &'a [ClusterId],
    /// The other pods' reports.
    pub peers: &'a Pods,
    /// A linearizable list. Read after the volume, it lacks the volume's member only if that
    /// member was removed.
    pub list: Option<&'a MemberList>,
    /// The local, possibly stale, lists of the members that answer. A joining etcd takes its ID
    /// from the first of these that it reaches.
    pub views: &'a [MemberList],
    /// The leader's launcher has said that it knows this pod's name by this very launcher. A pod
    /// that was force-deleted can live on beside its replacement, and only one of them may join.
    pub recognized: bool,
    /// A user has just told this launcher to found a cluster.
    pub told_to_found: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Run etcd on the data that the volume holds.
    Run,
    /// Start a new cluster of one, under a token never used before.
    Found,
    /// Start etcd as this learner.
    Join(Identity),
    /// Stop etcd and move the data out of the way.
    SetAside,
    /// Stop etcd, and move a replaced cluster's data to where it stays until the user releases it.
    Keep,
    /// Stop etcd, and prepare a new cluster's data from its database and its whole log.
    Recover,
    /// Keep what the volume holds, and put the prepared data in its place.
    Adopt,
    /// Delete prepared data whose order is gone.
    Discard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Wait {
    #[error("the volume cannot be used")]
    Unusable,
    #[error("the roster cannot be read")]
    NoRoster,
    #[error(
        "the volume holds data of cluster {found}, not of {expected}; it is left untouched, so \
         mount the right volume, or find out whose data that is"
    )]
    ForeignData {
        found: ClusterId,
        expected: ClusterId,
    },
    #[error(
        "the volume holds the member of pod {0}; it is left untouched, so mount the right volume \
         or delete this claim"
    )]
    Misplaced(Ordinal),
    #[error(
        "the volume is a copy of another cluster's, and is not started, since its etcd would talk \
         to the original; a recovery makes it a cluster of its own"
    )]
    Copied,
    #[error("{0}; it rejoins as a new member once the steward has removed the old one")]
    DamagedAndListed(Damage),
    #[error("{0}; nothing is moved until the other members have a quorum")]
    DamagedWithoutQuorum(Damage),
    #[error("the volume is empty; it joins once the cluster's other members have a quorum")]
    NoQuorum,
    #[error("the volume is empty; waiting for pod {SEED} to found the cluster")]
    NotSeed,
    #[error("not founding a cluster until pod {0} has reported that it is empty")]
    Silent(Ordinal),
    #[error("not founding a cluster, because pod {0} holds data or knows of a cluster")]
    Occupied(Ordinal),
    #[error(
        "the volume is empty, and no cluster is founded unasked; if this one is new, or is to start \
         again without keys, run `etcd-launcher found` in this pod"
    )]
    NotToldToFound,
    #[error("the pods that answer belong to cluster {found}, not to {expected}")]
    ForeignPeers {
        found: ClusterId,
        expected: ClusterId,
    },
    #[error("this pod is evicted, or at or above the roster's size")]
    NotWanted,
    #[error("the volume is empty; waiting for the steward to add this pod as a learner")]
    NotAdded,
    #[error("the volume is empty; waiting for the steward to remove this pod's former member")]
    StillListed,
    #[error("waiting for every member to learn of this pod's learner")]
    StaleView,
    #[error(
        "waiting for the steward to recognize this pod; an earlier pod of this name may still run"
    )]
    Unrecognized,
    #[error("the volume is empty; waiting for the backup that the cluster starts from")]
    AwaitsBackup,
    #[error(
        "its data is copied for a recovery; etcd stays stopped, so that the copy misses nothing"
    )]
    CopiedForRecovery,
    #[error("not starting the restored cluster until pod {0} has stopped the old one")]
    OldMemberRuns(Ordinal),
    #[error("cluster {0} is replaced; its data is set aside once the new cluster has a quorum")]
    Replaced(ClusterId),
}

/// What the launcher does with etcd while it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meanwhile {
    Stop,
    /// Neither stop it nor start it.
    Leave,
    /// Start it again from time to time, in case it was wrong about the damage. Damage that the
    /// volume itself shows is not doubted.
    Retry,
}

impl Wait {
    pub fn meanwhile(self) -> Meanwhile {
        match self {
            Wait::ForeignData { .. }
            | Wait::Misplaced(_)
            | Wait::CopiedForRecovery
            | Wait::OldMemberRuns(_)
            | Wait::Replaced(_) => Meanwhile::Stop,
            Wait::DamagedAndListed(damage) | Wait::DamagedWithoutQuorum(damage) => match damage {
                Damage::WrongIdentity => Meanwhile::Stop,
                // Under a new leader it would rejoin, having forgotten its votes.
                Damage::RolledBack => Meanwhile::Leave,
                Damage::Wal
                | Damage::Database
                | Damage::Inconsistent
                | Damage::TooNew
                | Damage::Other => Meanwhile::Retry,
            },
            // A member that still serves from a failing volume is better than none.
            Wait::Unusable => Meanwhile::Leave,
            // etcd does not run: the volume is empty, or is a copy.
            Wait::Copied
            | Wait::NoRoster
            | Wait::NoQuorum
            | Wait::NotSeed
            | Wait::Silent(_)
            | Wait::Occupied(_)
            | Wait::NotToldToFound
            | Wait::ForeignPeers { .. }
            | Wait::NotWanted
            | Wait::NotAdded
            | Wait::StillListed
            | Wait::StaleView
            | Wait::Unrecognized
            | Wait::AwaitsBackup => Meanwhile::Leave,
        }
    }
}

impl Observation<'_> {
    fn is_replaced(&self, cluster: ClusterId) -> bool {
        let in_roster = self.roster.iter().flat_map(|roster| &roster.replaced);
        in_roster.chain(self.replaced).any(|it| *it == cluster)
    }
}

impl Rules {
    pub fn start(self, seen: &Observation<'_>) -> Result<Step, Wait> {
        // What is left of a replaced cluster may have a quorum, and vouches for nothing.
        let list = seen.list.filter(|list| !seen.is_replaced(list.cluster));
        let seen = &Observation { list, ..*seen };
        if let Some(verdict) = self
            .with_prepared(seen)
            .or_else(|| self.under_restore(seen))
        {
            return verdict;
        }
        if let (Some(found), Some(expected)) = (
            seen.volume.cluster(),
            seen.roster.and_then(|roster| roster.cluster_id),
        ) && !self.passes(Guard::RunOnlyPinnedCluster, found == expected)
        {
            return Err(Wait::ForeignData { found, expected });
        }
        match seen.volume {
            Volume::Unusable | Volume::Unknown => Err(Wait::Unusable),
            Volume::Member(_) | Volume::Damaged { .. } if self.is_abandoned(seen) => {
                Ok(Step::SetAside)
            }
            Volume::Member(_) | Volume::Damaged { .. } if seen.is_copy => Err(Wait::Copied),
            Volume::Member(held) => {
                let list = seen.list.filter(|list| list.cluster == held.cluster);
                match list.and_then(|list| list.get(held.member)?.pod) {
                    Some(owner) if owner != seen.me => Err(Wait::Misplaced(owner)),
                    Some(_) | None => Ok(Step::Run),
                }
            }
            Volume::Damaged { damage, .. } => Err(match seen.list {
                Some(_) => Wait::DamagedAndListed(damage),
                None => Wait::DamagedWithoutQuorum(damage),
            }),
            Volume::Empty => {
                let roster = seen.roster.ok_or(Wait::NoRoster)?;
                match seen.list {
                    Some(list) => self.join(seen, roster, list),
                    None => self.found(seen, roster),
                }
            }
        }
    }

    fn with_prepared(self, seen: &Observation<'_>) -> Option<Result<Step, Wait>> {
        let (prepared, roster) = (seen.prepared?, seen.roster?);
        if !self.passes(
            Guard::AdoptOnlyPinned,
            roster.cluster_id == Some(prepared.cluster),
        ) {
            return match roster
                .order_for(seen.me)
                .filter(|it| it.id == prepared.order)
            {
                None => Some(Ok(Step::Discard)),
                Some(order) => {
                    let is_free = order.source != Source::Survivor;
                    (!self.passes(Guard::SurvivorStaysDown, is_free))
                        .then_some(Err(Wait::CopiedForRecovery))
                }
            };
        }
        let is_foreign = |held| roster.excludes(held) && !seen.is_replaced(held);
        if !seen.volume.is_usable() || seen.volume.cluster().is_some_and(is_foreign) {
            return None;
        }
        // Clients would reach both clusters through one Service. Silent pods are not waited for.
        let runs_old = |peer: &Pod| {
            peer.etcd != Etcd::Stopped
                && peer
                    .volume
                    .cluster()
                    .is_some_and(|held| seen.is_replaced(held))
        };
        Some(match seen.peers.iter().find(|(_, peer)| runs_old(peer)) {
            Some((&pod, _)) if !self.waives(Guard::AdoptAwaitsStop) => {
                Err(Wait::OldMemberRuns(pod))
            }
            Some(_) | None => Ok(Step::Adopt),
        })
    }

    fn under_restore(self, seen: &Observation<'_>) -> Option<Result<Step, Wait>> {
        let held = seen.volume.cluster()?;
        let pin = seen.roster.and_then(|roster| roster.cluster_id);
        if seen.is_replaced(held) {
            let has_quorum = seen.list.is_some_and(|list| Some(list.cluster) == pin);
            let keeps = self.passes(Guard::KeepAwaitsQuorum, has_quorum);
            return Some(keeps.then_some(Step::Keep).ok_or(Wait::Replaced(held)));
        }
        let is_due = seen.roster?.order_for(seen.me)?.source == Source::Survivor
            && seen.prepared.is_none()
            && matches!(seen.volume, Volume::Member(_))
            && Some(held) == pin
            && seen.list.is_none();
        is_due.then_some(Ok(Step::Recover))
    }

    /// A quorum of the data's own cluster has gone on without it.
    fn is_abandoned(self, seen: &Observation<'_>) -> bool {
        let Some(list) = seen.list else { return false };
        let (own_cluster, unlisted) = match seen.volume.identity() {
            Some(held) => (
                held.cluster == list.cluster,
                list.get(held.member).is_none(),
            ),
            // With the log unreadable, the pin stands in for the cluster ID and the pod for the
            // member ID.
            None => (
                seen.roster.is_some_and(|roster| {
                    !roster.excludes(list.cluster)
                        && self.passes(Guard::SetAsideAwaitsPin, !roster.awaits_pin())
                }),
                list.at(seen.me).is_none_or(Member::is_vacant),
            ),
        };
        self.passes(Guard::SetAsideOnlyOwnCluster, own_cluster)
            && self.passes(Guard::SetAsideOnlyIfUnlisted, unlisted)
    }

    fn knows_pin(self, roster: &Roster) -> bool {
        !self.passes(Guard::FoundOnlyUnpinned, roster.cluster_id.is_none())
    }

    /// The pod is empty and knows of no cluster.
    pub(crate) fn is_blank(self, pod: &Pod) -> bool {
        self.passes(Guard::FoundOnlyIfAllEmpty, pod.is_empty())
            && !pod.roster.as_ref().is_some_and(|it| self.knows_pin(it))
    }

    fn found(self, seen: &Observation<'_>, roster: &Roster) -> Result<Step, Wait> {
        if self.knows_pin(roster) {
            return Err(Wait::NoQuorum);
        }
        if !self.passes(Guard::FoundOnlyWithoutBackup, !roster.awaits_backup()) {
            return Err(Wait::AwaitsBackup);
        }
        if !self.passes(Guard::OnlySeedFounds, seen.me == SEED) {
            let exists = seen.peers.values().any(|peer| peer.volume != Volume::Empty);
            return Err(if exists {
                Wait::NoQuorum
            } else {
                Wait::NotSeed
            });
        }
        if let Some((&pod, _)) = seen.peers.iter().find(|(_, peer)| !self.is_blank(peer)) {
            return Err(Wait::Occupied(pod));
        }
        // Lost volumes look just like new ones, and without a controller nothing pins the cluster.
        if !self.passes(
            Guard::FoundOnlyOnOrder,
            roster.seed.is_some() || seen.told_to_found,
        ) {
            return Err(Wait::NotToldToFound);
        }
        // A peer's roster may be newer and larger than ours.
        let rosters = seen.peers.values().filter_map(|peer| peer.roster.as_ref());
        let witnesses = rosters
            .map(Roster::witnesses)
            .fold(roster.witnesses(), u8::max);
        let silent =
            Ordinal::below(witnesses).find(|pod| *pod != seen.me && !seen.peers.contains_key(pod));
        match silent {
            Some(pod) if !self.waives(Guard::FoundOnlyIfAllEmpty) => Err(Wait::Silent(pod)),
            Some(_) | None => Ok(Step::Found),
        }
    }

    fn join(
        self,
        seen: &Observation<'_>,
        roster: &Roster,
        list: &MemberList,
    ) -> Result<Step, Wait> {
        if let Some(expected) = roster.cluster_id
            && !self.passes(Guard::JoinOnlyPinnedCluster, expected == list.cluster)
        {
            return Err(Wait::ForeignPeers {
                found: list.cluster,
                expected,
            });
        }
        let Some(slot) = list.at(seen.me) else {
            return Err(if roster.wants(seen.me) {
                Wait::NotAdded
            } else {
                Wait::NotWanted
            });
        };
        if !self.passes(Guard::JoinOnlyVacantLearner, slot.is_vacant()) {
            return Err(Wait::StillListed);
        }
        let agrees = |view: &MemberList| {
            view.cluster == list.cluster && view.at(seen.me).is_some_and(|same| same.id == slot.id)
        };
        if !self.passes(Guard::JoinOnlyIfPeersAgree, seen.views.iter().all(agrees)) {
            return Err(Wait::StaleView);
        }
        if !seen.recognized {
            return Err(Wait::Unrecognized);
        }
        Ok(Step::Join(list.identity(slot)))
    }
}

/// Whether the set-aside copy must go to make room. It stays unless the disk is short of space
/// and a linearizable list has just shown that a quorum holds the data.
pub fn releases_copy(free_bytes: u64, copy_bytes: u64, held_bytes: u64, has_quorum: bool) -> bool {
    // Two preallocated log segments of 64 MB, and as much again to work in.
    const HEADROOM: u64 = 256 << 20;
    // A member that is joining will grow to about the size of the copy.
    let needed = copy_bytes
        .saturating_sub(held_bytes)
        .saturating_add(HEADROOM);
    has_quorum && free_bytes < needed
}
