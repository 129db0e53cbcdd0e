//! Whose data is corrupt, judged by a majority of the voters' hashes.
//!
//! etcd's own checks only show that two members differ. The one at start stops whoever starts, and
//! the periodic one blames whoever differs from the leader.

use std::collections::BTreeMap;

use crate::{MemberId, MemberList, quorum};

/// What one member answers to HashKV.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hash {
    /// Two hashes compare only if they cover the same history, from `compacted` to `revision`.
    pub compacted: i64,
    pub revision: i64,
    pub value: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// A majority of the voters hash alike. A voter in neither list gave no hash that compares.
    Majority {
        sound: Vec<MemberId>,
        corrupt: Vec<MemberId>,
    },
    /// Some differ, and no majority agrees.
    Split,
    /// Too few gave a hash that compares, and those agree.
    Inconclusive,
}

impl Comparison {
    pub fn of(hashes: &BTreeMap<MemberId, Hash>, list: &MemberList) -> Comparison {
        let given = (list.voters()).filter_map(|voter| Some((voter.id, *hashes.get(&voter.id)?)));
        let alike = |hash: Hash| given.clone().filter(move |(_, other)| *other == hash);
        let unlike = |hash: Hash| {
            given.clone().filter(move |(_, other)| {
                (other.compacted, other.revision) == (hash.compacted, hash.revision)
                    && other.value != hash.value
            })
        };
        let mut candidates = given.clone().map(|(_, hash)| hash);
        let needed = quorum(list.voters().count());
        match candidates.clone().find(|it| alike(*it).count() >= needed) {
            Some(right) => Comparison::Majority {
                sound: alike(right).map(|(member, _)| member).collect(),
                corrupt: unlike(right).map(|(member, _)| member).collect(),
            },
            None if candidates.any(|it| unlike(it).next().is_some()) => Comparison::Split,
            None => Comparison::Inconclusive,
        }
    }

    pub fn sound(&self) -> &[MemberId] {
        match self {
            Comparison::Majority { sound, .. } => sound,
            Comparison::Split | Comparison::Inconclusive => &[],
        }
    }

    pub fn corrupt(&self) -> &[MemberId] {
        match self {
            Comparison::Majority { corrupt, .. } => corrupt,
            Comparison::Split | Comparison::Inconclusive => &[],
        }
    }

    pub fn shows_a_difference(&self) -> bool {
        *self == Comparison::Split || !self.corrupt().is_empty()
    }
}

/// The revision of the last compaction, if a CORRUPT alarm stands although the `current` hashes agree.
///
/// A compaction hashes what it deletes too, and etcd keeps those hashes. It raises its alarm again
/// each minute for as long as they differ, even if the wrong value is gone by now.
pub fn compaction_to_compare(
    current: &BTreeMap<MemberId, Hash>,
    list: &MemberList,
    is_alarmed: bool,
) -> Option<i64> {
    let agree = !Comparison::of(current, list).shows_a_difference();
    let compacted = current.values().map(|it| it.compacted).max();
    compacted.filter(|it| is_alarmed && agree && *it > 0)
}
