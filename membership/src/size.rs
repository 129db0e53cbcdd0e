//! The controller's size rule: the next write to the StatefulSet's replicas or to the roster.
//!
//! Each write must carry the observed object's resource version as a precondition. Growing writes
//! the StatefulSet first, with the coming roster's tag, which makes a late shrink fail. Shrinking
//! writes the roster first, and lowers replicas only after the members have left.

use crate::stopping::{self, Stop};
use crate::{
    Automatic, ClusterId, Guard, MAX_SIZE, MemberList, Ordinal, Pods, Roster, Rules, Seed, Version,
};

/// What the rule reads from and writes to the StatefulSet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workload {
    pub replicas: u8,
    /// The generation of the roster that the last growth was for.
    pub tag: u64,
}

/// The fields are in the order in which they must be read.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    /// The spec's `clusterSize`.
    pub wanted: u8,
    /// What the roster's `auth` should be.
    pub auth: Option<bool>,
    /// What the roster's `etcdVersion` should be.
    pub etcd_version: Option<Version>,
    pub upkeep: Automatic,
    /// What the roster's `volumeBytes` should be.
    pub volume_bytes: Option<u64>,
    pub workload: Option<Workload>,
    pub roster: Option<&'a Roster>,
    /// One more than the highest ordinal that has a claim, or 0.
    pub claims: u8,
    /// The pods whose claim is being deleted, or is gone while they run.
    pub deleted_claims: &'a [Ordinal],
    /// The cluster ID in status, or else the one that all marked claims agree on.
    pub known_id: Option<ClusterId>,
    /// The replaced clusters that status or the claims name.
    pub known_replaced: &'a [ClusterId],
    /// A new cluster is to start from a backup.
    pub from_backup: bool,
    pub pods: &'a Pods,
    /// A linearizable list, read after the reports.
    pub list: Option<&'a MemberList>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Create the StatefulSet, or set its replicas and tag.
    WriteWorkload(Workload),
    /// Create or replace the roster.
    WriteRoster(Roster),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Wait {
    /// Nothing is left to write. Members may still be joining.
    #[error("the roster and the replicas match the spec")]
    Settled,
    #[error("keeping the surplus pods until the cluster has a quorum")]
    NoQuorum,
    #[error("waiting for a majority of the voters' pods to mount the new roster")]
    RosterNotMounted,
    #[error("waiting for the surplus members to leave")]
    MembersLeaving,
    #[error("not shrinking: too many of the pods that would stay are on deleted claims")]
    ClaimsDeleted,
}

impl Rules {
    pub fn size(self, seen: &Observation<'_>) -> Result<Step, Wait> {
        match self.held_size(seen) {
            Some(wanted) => {
                (self.resize(&Observation { wanted, ..*seen })).map_err(|_| Wait::ClaimsDeleted)
            }
            None => self.resize(seen),
        }
    }

    /// The size to keep while a shrink is held. One that has begun is called off.
    fn held_size(self, seen: &Observation<'_>) -> Option<u8> {
        let written = seen.roster.map_or(0, |roster| roster.size);
        let present = written.max(seen.workload?.replicas).min(MAX_SIZE);
        let storage = stopping::Observation {
            ephemeral: false,
            deleted_claims: seen.deleted_claims,
            pods: seen.pods,
            list: seen.list,
        };
        let stop = Stop::Surplus { size: seen.wanted };
        (present > seen.wanted && self.may_stop(stop, &storage).is_err()).then_some(present)
    }

    fn resize(self, seen: &Observation<'_>) -> Result<Step, Wait> {
        let claims = if self.waives(Guard::ReplicasCoverClaims) {
            0
        } else {
            seen.claims
        };
        let generation = seen.roster.map_or(0, |roster| roster.generation);
        let Some(workload) = seen.workload else {
            return Ok(match seen.roster {
                None => Step::WriteRoster(wanted_roster(self, seen, claims, 1)),
                Some(roster) => Step::WriteWorkload(Workload {
                    replicas: seen.wanted.max(roster.witnesses()).max(claims),
                    tag: generation,
                }),
            });
        };

        let size = seen.roster.map_or(0, |roster| roster.size);
        let needs_tag =
            seen.wanted > size && !self.passes(Guard::TagBeforeGrowing, workload.tag > generation);
        if needs_tag || (seen.wanted > size && workload.replicas < seen.wanted) {
            return Ok(Step::WriteWorkload(Workload {
                replicas: workload.replicas.max(seen.wanted),
                tag: workload.tag.max(generation + 1),
            }));
        }

        // A tag ahead of the roster is a growth that may yet be completed by a late write. Writing
        // the roster, even unchanged, makes that write fail.
        let caught_up = self.passes(Guard::ShrinkRespectsTag, workload.tag <= generation);
        let held = claims.max(workload.replicas);
        match seen.roster {
            Some(roster) if caught_up && *roster == wanted_roster(self, seen, held, generation) => {
                self.replicas(seen, roster, workload, claims)
            }
            Some(_) | None => {
                let next = workload.tag.max(generation + 1);
                Ok(Step::WriteRoster(wanted_roster(self, seen, held, next)))
            }
        }
    }

    /// Moves the replicas to what a roster that matches the spec needs.
    fn replicas(
        self,
        seen: &Observation<'_>,
        roster: &Roster,
        workload: Workload,
        claims: u8,
    ) -> Result<Step, Wait> {
        let write = |replicas| {
            Ok(Step::WriteWorkload(Workload {
                replicas,
                ..workload
            }))
        };
        let list = seen.list.filter(|list| !roster.excludes(list.cluster));
        let members = list.filter(|_| !self.waives(Guard::ReplicasCoverMembers));
        let needed = roster
            .witnesses()
            .max(members.map_or(0, MemberList::pods_needed));
        if workload.replicas < needed {
            // Someone else scaled the StatefulSet down, and any claim may hold a member.
            return write(if list.is_some() {
                needed
            } else {
                needed.max(claims)
            });
        }
        if workload.replicas == needed {
            return Err(if needed > roster.witnesses() {
                Wait::MembersLeaving
            } else {
                Wait::Settled
            });
        }
        if roster.awaits_pin() {
            // Nobody joins before the pin, so the surplus pods of a new cluster hold nothing. Over
            // earlier claims they may be members, and a list may be of any cluster among those.
            let is_new = roster.seed.is_some_and(|seed| seed.pods == 0);
            if !self.passes(Guard::ShrinkAwaitsPin, is_new) {
                return Err(Wait::NoQuorum);
            }
        } else {
            let list = list.ok_or(Wait::NoQuorum)?;
            if !self.passes(
                Guard::ShrinkAwaitsRoster,
                list.agreed_roster(seen.pods)
                    .is_some_and(|agreed| agreed.matches(roster)),
            ) {
                return Err(Wait::RosterNotMounted);
            }
        }
        write(needed)
    }
}

/// `held`: how many pods may hold data from before a roster that has yet to be written.
fn wanted_roster(rules: Rules, seen: &Observation<'_>, held: u8, generation: u64) -> Roster {
    let cluster_id = (seen.roster.and_then(|roster| roster.cluster_id))
        .or(seen.known_id)
        .or_else(|| running_cluster(rules, seen));
    let earlier = seen.roster.and_then(|roster| roster.seed);
    let seed = Seed {
        pods: earlier.map_or(held, |seed| seed.pods),
        from_backup: seen.from_backup,
    };
    let replaced = seen
        .roster
        .map_or(seen.known_replaced, |roster| &roster.replaced);
    Roster {
        generation,
        cluster_id,
        seed: cluster_id.is_none().then_some(seed),
        dead_members: seen
            .roster
            .map(|roster| roster.dead_members.clone())
            .unwrap_or_default(),
        replaced: replaced.to_vec(),
        restore: seen.roster.and_then(|roster| roster.restore.clone()),
        auth: seen.auth,
        etcd_version: seen.etcd_version,
        upkeep: seen.upkeep,
        volume_bytes: seen.volume_bytes,
        ..Roster::of_size(seen.wanted)
    }
}

/// The cluster to pin: one that has a quorum, and that no pod's data contradicts. A single member
/// is a quorum wherever its volume came from, so it also needs every pod that could contradict it
/// to have answered.
fn running_cluster(rules: Rules, seen: &Observation<'_>) -> Option<ClusterId> {
    let (list, roster) = (seen.list?, seen.roster?);
    let mut held = seen.pods.values().filter_map(|pod| pod.volume.cluster());
    let earlier_claims = roster.seed.map_or(0, |seed| seed.pods);
    let heard = list.voters().count() > 1
        || Ordinal::below(earlier_claims).all(|pod| seen.pods.contains_key(&pod));
    let uncontested = held.all(|cluster| cluster == list.cluster);
    (rules.passes(Guard::PinAwaitsClaims, heard)
        && rules.passes(Guard::PinOnlyUncontested, uncontested))
    .then_some(list.cluster)
}
