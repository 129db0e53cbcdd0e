//! The invariants, judged on what is true in the world. Nothing here calls `membership`.

mod copies;
mod switch;

use crate::Scenario;
use crate::world::call::Call;
use crate::world::etcd::{Entry, FOREIGN, Id, List, Role};
use crate::world::round::{Listing, Phase, Seen};
use crate::world::{At, Invariant, Set, Template, World, pods};

/// Judges a call by what was true while its round was reading.
pub fn decision(scenario: &Scenario, world: &World, seen: &Seen, call: Call) -> Option<Invariant> {
    let is_leaving = |at: At| {
        matches!(
            seen.listings[usize::from(at)],
            Some(Listing::Pod {
                terminating: true,
                ..
            })
        )
    };
    let alive = |at, id| {
        !is_leaving(at)
            && seen
                .answer(at)
                .is_some_and(|answer| answer.alive == Some(id))
    };
    let has_quorum = |cluster, list: List, except: Option<At>| {
        list.majority(|at, serial| Some(at) != except && alive(at, Id { cluster, serial }))
    };
    let costs_quorum = |at, entry| {
        seen.list.is_some_and(|(cluster, list)| {
            has_quorum(cluster, list, None) && !has_quorum(cluster, list.with(at, entry), None)
        })
    };
    let excluded = |cluster| {
        seen.roster
            .value
            .and_then(|state| state.pin)
            .is_some_and(|pin| pin != cluster)
    };
    match call {
        Call::Promote((at, Id { serial, .. })) => {
            let role = Role::Voter;
            let entry = Some(Entry { serial, role });
            (costs_quorum(at, entry).then_some(Invariant::QuorumKept))
                .or(copies::tips_the_balance(seen, at, entry).then_some(Invariant::DataKept))
        }
        Call::Remove((at, _), _) if costs_quorum(at, None) => Some(Invariant::QuorumKept),
        Call::Remove((at, id), is_blamed) => (copies::tips_the_balance(seen, at, None)
            || (is_blamed && copies::blames_a_sound_copy(seen, at, id)))
        .then_some(Invariant::DataKept),
        Call::Hibernate => {
            copies::depends_on_deleted_claims(world, seen).then_some(Invariant::DataKept)
        }
        Call::SetAside(_) => {
            let vouched =
                seen.list.map(|(cluster, _)| cluster) == seen.data.map(|data| data.id.cluster);
            // The user has given a replaced cluster's data up.
            let is_replaced = seen
                .data
                .is_some_and(|data| world.is_replaced(data.id.cluster));
            (!vouched && !is_replaced).then_some(Invariant::DataKept)
        }
        Call::Keep(_) => {
            let vouched = seen.list.is_some_and(|(cluster, _)| !excluded(cluster));
            (!vouched).then_some(Invariant::DataKept)
        }
        Call::Adopt(_) => {
            let answers = pods().filter_map(|at| seen.answer(at));
            let mut alive = answers
                .filter(|it| it.report.is_some())
                .filter_map(|it| it.alive);
            alive
                .any(|id| world.is_replaced(id.cluster))
                .then_some(Invariant::OneCluster)
        }
        Call::Found(_) if scenario.from_backup && !scenario.running => Some(Invariant::DataKept),
        Call::WriteRoster(state, _) => switch::decision(seen, state)
            .or(copies::moves_without_a_successor(seen, state).then_some(Invariant::DataKept)),
        Call::Run(_) => seen
            .data
            .is_some_and(|data| excluded(data.id.cluster))
            .then_some(Invariant::PinHolds),
        Call::Join(_, id, _) => excluded(id.cluster).then_some(Invariant::PinHolds),
        Call::DeletePod(at, _) => {
            let Some(Listing::Pod { ready, data, .. }) = seen.listings[usize::from(at)] else {
                return None;
            };
            let report = seen.report(at);
            let id = report.map_or(data, |report| report.data)?.id;
            let now = world.cluster(id.cluster).list;
            let list = seen.list.map_or(now, |(_, list)| list);
            let loses_data = scenario.ephemeral || seen.deleted_claims.has(at);
            // A learner's pod outlives its deletion long enough to be promoted.
            let list = match seen.list.and(list.role(at, id.serial)) {
                Some(_) if loses_data => list.with(
                    at,
                    Some(Entry {
                        serial: id.serial,
                        role: Role::Voter,
                    }),
                ),
                Some(_) | None => list,
            };
            if list.role(at, id.serial) != Some(Role::Voter)
                || has_quorum(id.cluster, list, Some(at))
            {
                return None;
            }
            let serves = report
                .is_some_and(|report| matches!(report.phase, Phase::Voter { quorum: true, .. }));
            if loses_data {
                Some(Invariant::DataKept)
            } else {
                let is_exempt = list.voters().count() <= 2;
                ((ready || serves) && !is_exempt && has_quorum(id.cluster, list, None))
                    .then_some(Invariant::QuorumKept)
            }
        }
        Call::Halt(_)
        | Call::Found(_)
        | Call::Prepare(_)
        | Call::Discard(_)
        | Call::EndRequest(_)
        | Call::Add(..)
        | Call::HandOver(_)
        | Call::WriteWorkload(..)
        | Call::Downgrade(..)
        | Call::WriteTemplate(_)
        | Call::DeleteClaim(..) => None,
    }
}

/// Judges a call by what is true as it lands.
pub fn landing(world: &World, call: Call) -> Option<Invariant> {
    let holds_voter = |at| {
        let data = world.host(at).data;
        let data = data.filter(|data| !world.is_replaced(data.id.cluster));
        data.is_some_and(|data| world.role(at, data.id) == Some(Role::Voter))
    };
    let is_pinned = |at| {
        world
            .host(at)
            .ready
            .is_some_and(|it| Some(it.id.cluster) == world.pin())
    };
    if let Call::WriteRoster(state, _) = call
        && let Some(broken) = switch::landing(world, state)
    {
        return Some(broken);
    }
    // A steward with an old roster may still tinker with it.
    if call.reconfigures().is_some_and(|it| world.is_replaced(it)) {
        return None;
    }
    let (broken, invariant) = match call {
        Call::Found(_) => (world.holds_our_data(), Invariant::OneCluster),
        Call::SetAside(at) | Call::Keep(at) | Call::Adopt(at) => {
            (holds_voter(at), Invariant::DataKept)
        }
        Call::Discard(at) => (is_pinned(at), Invariant::DataKept),
        Call::DeleteClaim(at, _) => {
            // Nobody can know that a dead node's claim holds another cluster's data.
            let is_ours = world
                .host(at)
                .data
                .is_some_and(|data| data.id.cluster != FOREIGN);
            (
                (is_ours && holds_voter(at)) || is_pinned(at),
                Invariant::DataKept,
            )
        }
        Call::WriteWorkload(set, _) => {
            let voters = world.cluster(world.latest()).list.voters();
            let mut dropped = set.replicas..world.replicas();
            (dropped.any(|at| voters.has(at)), Invariant::QuorumKept)
        }
        Call::Remove((at, id), _) => (
            copies::leaves_it_to_deleted_claims(world, at, id),
            Invariant::DataKept,
        ),
        Call::Promote((at, _)) => (at >= world.granted, Invariant::QuorumKept),
        Call::WriteRoster(state, _) => (
            state.pin == Some(FOREIGN) && world.holds_our_data(),
            Invariant::PinHolds,
        ),
        Call::Add(_, cluster) => (
            world.pin().is_some_and(|pin| pin != cluster),
            Invariant::PinHolds,
        ),
        Call::Run(_)
        | Call::Halt(_)
        | Call::Join(..)
        | Call::Prepare(_)
        | Call::EndRequest(_)
        | Call::Downgrade(..)
        | Call::WriteTemplate(_)
        | Call::Hibernate
        | Call::HandOver(_)
        | Call::DeletePod(..) => return None,
    };
    broken.then_some(invariant)
}

/// Judges the state that an action has led to.
pub fn state(world: &World) -> Option<Invariant> {
    let votes_as_another = |at| {
        world.host(at).data.is_some_and(|data| data.heir)
            && world
                .running(at)
                .is_some_and(|id| world.role(at, id) == Some(Role::Voter))
    };
    pods()
        .any(votes_as_another)
        .then_some(Invariant::OwnIdentity)
}

/// Nobody has anything left to do, though nothing stands in the way.
pub fn is_dead_end(scenario: &Scenario, world: &World) -> bool {
    if !world.rounds.is_empty() || world.asleep || world.meets_spec(scenario.standalone) {
        return false;
    }
    let cluster = world.latest();
    // Status then tells the user to grow the cluster, or to replace members.
    let is_held = world.deleted_claims() != Set::NONE
        && (world.wanted < 3 || world.replicas() > world.wanted);
    let can_converge = Scenario::repairs(world).next().is_none()
        && !is_held
        && world.may_prepare()
        && world.template != Template::Broken
        && world.held().all(|data| data.id.cluster != FOREIGN)
        && world.pin().is_none_or(|pin| pin == cluster)
        && (world.founded == 0 || world.has_intact_quorum(cluster, Set::NONE));
    // A dead member's replacement has to end even if its node never returns.
    let can_replace = world
        .roster
        .value
        .is_some_and(|state| state.dead_member.is_some())
        && world.cluster(cluster).quorum == Some(false)
        && !world.has_corruption();
    // An order must end, and so must a lost quorum if a recovery may start unasked.
    let is_survivor = |at| {
        let data = world
            .host(at)
            .data
            .filter(|it| it.id.cluster == cluster && it.damage.is_none());
        data.is_some_and(|data| world.role(at, data.id) == Some(Role::Voter))
    };
    let can_restore = Scenario::repairs(world).next().is_none()
        && world.may_prepare()
        && (world.roster.value.is_some_and(|state| state.task.is_some())
            || world
                .request
                .is_some_and(|(_, source)| source == membership::Source::Backup)
            || ((scenario.automatic || world.request.is_some())
                && (0..world.wanted).any(is_survivor)));
    (can_converge || can_replace || can_restore) && {
        let mut actions = Vec::new();
        scenario.progress(world, &mut actions);
        actions.is_empty()
    }
}
