//! A bounded part of the world, as a stateright model.

pub mod action;
mod decide;
pub mod event;
pub mod fault;
mod judge;

use std::fmt;

use membership::Rules;
use stateright::{Checker, HasDiscoveries, Model, Property};

use crate::scenario::action::Action;
use crate::scenario::fault::{Fault, Kind};
use crate::world::round::Actor;
use crate::world::versions::Minor;
use crate::world::{Invariant, Life, World, pods};

/// Far above any scenario's size. It ends a check of rules that never stop making new states.
const MOST_TRANSITIONS: usize = 200_000_000;

/// Whose rounds may be left open while the world moves on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slow {
    Launcher,
    Steward,
    Size,
    DeadMember,
    Rollout,
    Restore,
}

/// A state that a scenario must reach, to show that its faults bite.
pub(crate) type Goal = (&'static str, fn(&Scenario, &World) -> bool);

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub(crate) rules: Rules,
    /// The first size, then any others that the user may ask for.
    pub(crate) sizes: &'static [u8],
    /// It begins with a cluster at its first size, not with nothing.
    pub(crate) running: bool,
    /// These strike first, at no cost.
    pub(crate) prelude: &'static [Fault],
    pub(crate) standalone: bool,
    pub(crate) ephemeral: bool,
    pub(crate) replaces_dead: bool,
    /// The steward reads the members' versions.
    pub(crate) versioned: bool,
    pub(crate) first_version: Minor,
    /// A member that fails etcd's check at start stays down, and gives no hash.
    pub(crate) last_release: bool,
    /// The restore rule runs.
    pub(crate) restores: bool,
    pub(crate) automatic: bool,
    /// The spec has a `bootstrap`, though not until a running cluster has started.
    pub(crate) from_backup: bool,
    /// Up to four budgets: so many faults, each of any of these kinds.
    pub(crate) budgets: &'static [(u8, &'static [Kind])],
    pub(crate) slow: &'static [Slow],
    /// A slow size round has a roster that is older than its StatefulSet, not the other way round.
    pub(crate) roster_first: bool,
    /// How many rounds may be open at once, besides one that runs without a break.
    pub(crate) open_rounds: usize,
    pub(crate) goals: &'static [Goal],
}

#[derive(Debug)]
pub struct Outcome {
    pub states: usize,
    pub counterexample: Option<Counterexample>,
    /// The states that it should have reached and did not.
    pub unseen: Vec<&'static str>,
}

#[derive(Debug)]
pub struct Counterexample {
    pub invariant: Invariant,
    pub(crate) actions: Vec<Action>,
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?} is broken by:", self.invariant)?;
        self.actions
            .iter()
            .try_for_each(|action| writeln!(f, "  {action:?}"))
    }
}

impl Scenario {
    pub fn under(self, rules: Rules) -> Scenario {
        Scenario { rules, ..self }
    }

    /// Visits every state, breadth first, or stops at a counterexample.
    pub fn check(self) -> Outcome {
        let checker = (self.checker().threads(1))
            .finish_when(HasDiscoveries::AnyFailures)
            .target_state_count(MOST_TRANSITIONS)
            .spawn_bfs()
            .join();
        assert!(
            checker.state_count() < MOST_TRANSITIONS,
            "{} has no end",
            self.name
        );
        let mut found = checker.discoveries();
        let names = self.goals.iter().map(|(name, _)| *name);
        let unseen = names.filter(|name| found.remove(name).is_none()).collect();
        let counterexamples = found.into_values().map(|path| Counterexample {
            invariant: path.last_state().broken.unwrap_or(Invariant::NoDeadEnd),
            actions: path.into_actions(),
        });
        Outcome {
            states: checker.unique_state_count(),
            counterexample: counterexamples.min_by_key(|found| found.invariant),
            unseen,
        }
    }

    pub(crate) fn first_world(&self) -> World {
        let mut world = World {
            wanted: self.sizes[0],
            wanted_version: self.first_version,
            template_version: self.first_version,
            told_to_found: self.standalone,
            last_release: self.last_release,
            counts_logs: self.restores,
            ..World::default()
        };
        let calm = Scenario {
            rules: Rules::STRICT,
            budgets: &[],
            from_backup: false,
            ..*self
        };
        let mut actions = Vec::new();
        if self.running {
            calm.progress(&world, &mut actions);
        }
        while let Some(&action) = actions.first() {
            calm.apply(&mut world, action);
            actions.clear();
            calm.progress(&world, &mut actions);
        }
        for fault in self.prelude {
            calm.apply(&mut world, Action::Fault(*fault));
        }
        world
    }

    pub(crate) fn is_slow(&self, actor: Actor) -> bool {
        self.slow.contains(&match actor {
            Actor::Launcher(_) => Slow::Launcher,
            Actor::Steward { .. } => Slow::Steward,
            Actor::Size => Slow::Size,
            Actor::DeadMember => Slow::DeadMember,
            Actor::Rollout => Slow::Rollout,
            Actor::Restore => Slow::Restore,
            Actor::Hibernation | Actor::Template => return false,
        })
    }

    fn budget(&self, kind: Kind) -> Option<usize> {
        self.budgets
            .iter()
            .position(|(_, kinds)| kinds.contains(&kind))
    }

    pub(crate) fn left(&self, world: &World, kind: Kind) -> u8 {
        self.budget(kind).map_or(0, |index| {
            self.budgets[index].0.saturating_sub(world.spent[index])
        })
    }

    /// One bit for each kind of fault that has some budget left.
    pub(crate) fn affordable(&self, world: &World) -> u32 {
        let open = self
            .budgets
            .iter()
            .zip(world.spent)
            .filter(|((most, _), spent)| spent < most);
        open.flat_map(|((_, kinds), _)| *kinds)
            .fold(0, |bits, kind| bits | 1 << *kind as u32)
    }

    pub(crate) fn spend(&self, world: &mut World, kind: Kind, count: u8) {
        if let Some(index) = self.budget(kind) {
            world.spent[index] += count;
        }
    }

    pub(crate) fn repairs(world: &World) -> impl Iterator<Item = Action> {
        let hurt = pods().filter(|at| world.host(*at).cut || world.host(*at).life == Life::Off);
        hurt.map(Action::Heal)
    }
}

impl Model for Scenario {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        vec![self.first_world()]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        if world.broken.is_none() {
            self.progress(world, actions);
            self.slow_rounds(world, actions);
            actions.extend(Scenario::repairs(world));
            self.faults(world, |fault| actions.push(Action::Fault(fault)));
        }
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = world.clone();
        self.apply(&mut next, action);
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::<Self>::always("1: one cluster", |_, world| {
                world.broken != Some(Invariant::OneCluster)
            }),
            Property::<Self>::always("2: own identity", |_, world| {
                world.broken != Some(Invariant::OwnIdentity)
            }),
            Property::<Self>::always("3: quorum kept", |_, world| {
                world.broken != Some(Invariant::QuorumKept)
            }),
            Property::<Self>::always("4: data kept", |_, world| {
                world.broken != Some(Invariant::DataKept)
            }),
            Property::<Self>::always("5: no dead end", |scenario, world| {
                !judge::is_dead_end(scenario, world)
            }),
            Property::<Self>::always("the pin holds", |_, world| {
                world.broken != Some(Invariant::PinHolds)
            }),
        ];
        let goals = self.goals.iter();
        properties.extend(goals.map(|(name, holds)| Property::sometimes(name, *holds)));
        properties
    }
}
