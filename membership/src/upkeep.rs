//! Automatic maintenance, for when the members match the roster: defragmenting, and clearing NOSPACE.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Automatic, MemberId, MemberList, Ordinal, Pods, Store, quorum, steward};

/// The largest quota that upstream recommends.
pub const LARGEST_QUOTA: u64 = 8 << 30;
const SMALLEST_QUOTA: u64 = 32 << 20;
/// Five log segments of 64 MB that etcd keeps, the one in use, and one preallocated.
pub const LOG_BYTES: u64 = 448_000_000;

/// A quota that leaves room for the second copy of the database that a defragmentation or an
/// incoming snapshot makes. Then the alarm comes before the disk is full.
pub fn fitting_quota(volume_bytes: u64) -> u64 {
    (volume_bytes.saturating_sub(LOG_BYTES) / 5 * 2).clamp(SMALLEST_QUOTA, LARGEST_QUOTA)
}

/// Whether the members whose disks are about to fill would take the quorum with them.
pub fn disks_are_short(list: &MemberList, stores: &BTreeMap<Ordinal, Store>) -> bool {
    let is_short = |pod| stores.get(&pod).is_some_and(|store| store.disk_is_short);
    let others = list
        .voters()
        .filter(|voter| !voter.pod.is_some_and(is_short));
    others.count() < quorum(list.voters().count())
}

#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    /// The leader.
    pub me: MemberId,
    pub automatic: Automatic,
    pub list: &'a MemberList,
    pub pods: &'a Pods,
    pub stores: &'a BTreeMap<Ordinal, Store>,
    pub no_space: bool,
    /// A CORRUPT alarm stands. On etcd 3.5, clearing NOSPACE would lift its protection.
    pub corrupt: bool,
    /// The revision that this steward has compacted to under the present alarm.
    pub compacted: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Drop all history before the current revision.
    Compact,
    Defragment(Ordinal),
    /// Only the leader is left to defragment, and a leader's pause would be everyone's.
    HandOver {
        to: MemberId,
    },
    ClearNoSpace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Wait {
    #[error("no upkeep is due")]
    Settled,
    #[error("upkeep waits until every member is healthy and in service")]
    Busy,
    #[error(
        "not defragmenting pod {pod}: that takes {} MiB of free disk, which it lacks; grow the volume",
        needed >> 20
    )]
    NoRoom { pod: Ordinal, needed: u64 },
    #[error(
        "the live data is too large for the quota of {} MiB; raise quota-backend-bytes, or delete keys",
        quota >> 20
    )]
    QuotaTooSmall { quota: u64 },
    #[error("not defragmenting pod {0} while a client, such as a backup, reads a snapshot from it")]
    Snapshot(Ordinal),
    #[error("writes are refused, because the members' disks are nearly full; grow the volumes")]
    DisksShort,
    #[error("clearing NOSPACE is turned off; compact, defragment and disarm with etcdctl")]
    TurnedOff,
}

impl Wait {
    /// It may last until the user acts.
    pub fn needs_user(self) -> bool {
        match self {
            Wait::Settled | Wait::Busy => false,
            Wait::NoRoom { .. }
            | Wait::QuotaTooSmall { .. }
            | Wait::Snapshot(_)
            | Wait::DisksShort
            | Wait::TurnedOff => true,
        }
    }
}

pub fn next(seen: &Observation<'_>) -> Result<Step, Wait> {
    let Observation {
        automatic,
        list,
        pods,
        no_space,
        ..
    } = *seen;
    if seen.corrupt {
        return Err(Wait::Busy);
    }
    if no_space && !automatic.clear_no_space {
        return Err(Wait::TurnedOff);
    }
    if !no_space && !automatic.defragment {
        return Err(Wait::Settled);
    }
    let in_service = list.members.iter().map(|member| {
        let pod = member.pod.filter(|_| list.is_healthy(member, pods))?;
        Some((
            pod,
            *seen.stores.get(&pod).filter(|store| !store.defragmenting)?,
        ))
    });
    let stores: BTreeMap<Ordinal, Store> = in_service.collect::<Option<_>>().ok_or(Wait::Busy)?;

    if !no_space {
        // A lone member has nobody to serve in its place, so it pauses only to keep taking writes.
        let due = |store: &Store| store.wastes_quota() || (stores.len() > 1 && store.wastes_disk());
        return defragment(seen, &stores, due).unwrap_or(Err(Wait::Settled));
    }
    let disks_are_short = disks_are_short(list, &stores);
    let is_full = |store: &Store| !store.fits() || (disks_are_short && store.disk_is_short);
    let Some(full) = stores.values().find(|store| is_full(store)) else {
        return Ok(Step::ClearNoSpace);
    };
    if seen.compacted.is_none() {
        // History goes only if the space that is free already is not enough.
        let due = |store: &Store| !store.fits() && store.in_use <= store.quota / 10 * 8;
        return match defragment(seen, &stores, due) {
            Some(Ok(step)) => Ok(step),
            Some(Err(_)) | None => Ok(Step::Compact),
        };
    }
    // `in_use` lags until the next write, and the alarm allows none. So each is simply tried.
    let due = |store: &Store| is_full(store) && store.defragmented_after < seen.compacted;
    match defragment(seen, &stores, due) {
        Some(Err(_)) | None if disks_are_short => Err(Wait::DisksShort),
        Some(verdict) => verdict,
        None => Err(Wait::QuotaTooSmall { quota: full.quota }),
    }
}

fn defragment(
    seen: &Observation<'_>,
    stores: &BTreeMap<Ordinal, Store>,
    is_due: impl Fn(&Store) -> bool,
) -> Option<Result<Step, Wait>> {
    let leader = seen.list.get(seen.me).and_then(|member| member.pod);
    let due = stores.iter().filter(|(_, store)| is_due(store));
    let lacks_room = |store: &Store| store.disk_free < store.disk_needed();
    let (&pod, store) =
        due.min_by_key(|(pod, store)| (lacks_room(store), Some(**pod) == leader))?;
    Some(if lacks_room(store) {
        Err(Wait::NoRoom {
            pod,
            needed: store.disk_needed(),
        })
    } else if Some(pod) == leader
        && let Some(to) = steward::successor(seen.me, seen.list, seen.pods)
    {
        Ok(Step::HandOver { to })
    } else {
        Ok(Step::Defragment(pod))
    })
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Compact => f.write_str("compact all history"),
            Step::Defragment(pod) => write!(f, "defragment pod {pod}"),
            Step::HandOver { to } => {
                write!(f, "hand leadership to member {to}, to be defragmented")
            }
            Step::ClearNoSpace => f.write_str("clear the NOSPACE alarm"),
        }
    }
}
