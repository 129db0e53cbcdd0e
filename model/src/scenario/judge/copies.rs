//! Invariant 4 where some copies of the data are corrupt, on deleted claims or being moved.

use crate::world::etcd::{Entry, Id, List, Role};
use crate::world::round::{Listing, Phase, Seen};
use crate::world::{At, RosterState, Set, World};

/// The voters that gave a hash, or would have, and whose data is corrupt or is not.
fn copies(seen: &Seen, list: List, corrupt: bool) -> Set {
    Set::of(|at| {
        let report = seen.report(at);
        let runs = report
            .is_some_and(|it| matches!(it.phase, Phase::Voter { .. } | Phase::Learner { .. }));
        report.and_then(|it| it.data).is_some_and(|data| {
            runs && data.corrupt == corrupt && list.role(at, data.id.serial) == Some(Role::Voter)
        })
    })
}

/// With this entry changed, corrupt copies outnumber sound ones, which they did not before.
pub fn tips_the_balance(seen: &Seen, at: At, entry: Option<Entry>) -> bool {
    let are_more = |list| copies(seen, list, true).count() > copies(seen, list, false).count();
    (seen.list).is_some_and(|(_, list)| !are_more(list) && are_more(list.with(at, entry)))
}

/// A sound voter is removed as inconsistent. That is excused if the corrupt are a majority, or if
/// it gives no hash and the voters that do are a majority and all sound.
pub fn blames_a_sound_copy(seen: &Seen, at: At, id: Id) -> bool {
    let Some((_, list)) = seen.list else {
        return false;
    };
    let data = seen.report(at).and_then(|it| it.data);
    let (sound, corrupt) = (copies(seen, list, false), copies(seen, list, true));
    let is_majority = |set: Set| list.majority(|at, _| set.has(at));
    data.is_some_and(|it| it.id == id && !it.corrupt)
        && list.role(at, id.serial) == Some(Role::Voter)
        && !is_majority(corrupt)
        && (sound.has(at) || corrupt != Set::NONE || !is_majority(sound))
}

/// The claims that the round saw as deleted would take the quorum along.
pub fn depends_on_deleted_claims(world: &World, seen: &Seen) -> bool {
    seen.deleted_claims != Set::NONE
        && !world.has_intact_quorum(world.latest(), seen.deleted_claims)
}

/// A surplus voter with intact data leaves, and most of those that stay are on claims that were
/// deleted before the roster was written.
pub fn leaves_it_to_deleted_claims(world: &World, leaving: At, id: Id) -> bool {
    let Some(state) = world.roster.value else {
        return false;
    };
    let was_deleted =
        |at: &At| (world.host(*at).claim_deleted).is_some_and(|it| it < state.generation);
    leaving >= state.size
        && world.role(leaving, id) == Some(Role::Voter)
        && world.serving(leaving).is_some()
        && (0..state.size).filter(was_deleted).count() * 2 >= state.size.into()
}

/// The volume of a pod whose node is up is given up for good, and fewer other voters are alive than
/// the spec asks for.
pub fn moves_without_a_successor(seen: &Seen, after: RosterState) -> bool {
    let before = seen.roster.value.and_then(|it| it.dead_member);
    let given_up = (after.dead_member).filter(|it| it.out && before.is_some_and(|it| !it.out));
    let (Some(order), Some(moving), Some((cluster, list))) = (given_up, seen.moving, seen.list)
    else {
        return false;
    };
    let is_up = matches!(
        seen.listings[usize::from(order.at)],
        Some(Listing::Placed { down: false, .. })
    );
    let others = Set::of(|at| {
        let alive = seen.answer(at).and_then(|it| it.alive);
        at != order.at
            && alive.is_some_and(|id| {
                id.cluster == cluster && list.role(at, id.serial) == Some(Role::Voter)
            })
    });
    is_up && others.count() < moving.size
}
