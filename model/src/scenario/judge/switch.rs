//! The invariants at the write by which a restore replaces the pin.

use membership::Source;

use super::Invariant;
use crate::world::etcd::Role;
use crate::world::restore::{Asker, Task};
use crate::world::round::{Phase, Report, Seen};
use crate::world::{RosterState, Set, World, pods};

/// The order of a roster that replaces the pin of the one before.
fn switch(before: Option<RosterState>, after: RosterState) -> Option<Task> {
    (after.task).filter(|task| task.switched && before.is_some_and(|it| it.pin != after.pin))
}

/// Judges a switch by what was true while its round was reading.
pub fn decision(seen: &Seen, state: RosterState) -> Option<Invariant> {
    let task = switch(seen.roster.value, state).filter(|it| it.source == Source::Survivor)?;
    let (old, copy) = (seen.roster.value?.pin?, seen.report(task.seed)?.ready?);
    let reports = pods().filter_map(|at| seen.report(at));
    let mut held = reports.filter(|it| {
        it.data
            .is_some_and(|data| data.id.cluster == old && data.damage.is_none())
    });
    if held
        .clone()
        .any(|it| matches!(it.phase, Phase::Voter { quorum: true, .. }))
    {
        return Some(Invariant::QuorumKept);
    }
    let is_voter = |it: &Report| !matches!(it.phase, Phase::Learner { .. } | Phase::Starting);
    held.any(|it| is_voter(&it) && it.log > copy.log)
        .then_some(Invariant::DataKept)
}

/// Judges a switch by what is true as it lands.
pub fn landing(world: &World, state: RosterState) -> Option<Invariant> {
    let task = switch(world.roster.value, state)?;
    let is_allowed = match (task.asker, world.pin()) {
        (Asker::User(named), Some(old)) => named == old,
        (Asker::Automatic, Some(old)) => !world.has_intact_quorum(old, Set::NONE),
        (Asker::Bootstrap, None) => !world.holds_our_data(),
        (Asker::User(_) | Asker::Automatic, None) | (Asker::Bootstrap, Some(_)) => false,
    };
    if !is_allowed {
        return Some(Invariant::OneCluster);
    }
    // Unasked, not even a silent voter's later writes may be given up.
    let old = world.pin().filter(|_| task.asker == Asker::Automatic)?;
    let copy = world.host(task.seed).ready?;
    let is_later = |at| {
        let host = world.host(at);
        let data = host
            .data
            .filter(|it| it.id.cluster == old && it.damage.is_none());
        data.is_some_and(|data| host.view.role(at, data.id.serial) == Some(Role::Voter))
            && host.log > copy.log
    };
    pods().any(is_later).then_some(Invariant::DataKept)
}
