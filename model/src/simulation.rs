//! Invariant 5, which a search for bad states cannot show: a seeded storm of faults, after which
//! the cluster must fall silent, and once everything is repaired, meet its spec.

use std::fmt;

use fastrand::Rng;
use membership::Rules;

use crate::scenario::action::Action;
use crate::scenario::event::Event;
use crate::scenario::fault::{Fault, Kind};
use crate::scenario::{Scenario, Slow};
use crate::scenarios::BASE;
use crate::world::etcd::FOREIGN;
use crate::world::round::Actor;
use crate::world::{Invariant, Life, Set, Template, World, pods};

const STORM_ACTIONS: usize = 300;
/// Several times what the longest recovery takes.
const CALM_ACTIONS: usize = 500;

const DELAYS: (u8, &[Kind]) = (
    12,
    &[Kind::StaleRoster, Kind::Lag, Kind::StaleReport, Kind::Stall],
);
const OUTAGES: (u8, &[Kind]) = (
    8,
    &[
        Kind::Crash,
        Kind::Cut,
        Kind::PowerOff,
        Kind::Drain,
        Kind::Election,
    ],
);
const LOSSES: (u8, &[Kind]) = (
    4,
    &[
        Kind::Wipe,
        Kind::Damage,
        Kind::Corruption,
        Kind::ForeignVolume,
    ],
);

const MANAGED: Scenario = Scenario {
    name: "under a controller",
    sizes: &[3, 1, 2, 4, 5],
    running: false,
    replaces_dead: true,
    budgets: &[
        DELAYS,
        OUTAGES,
        LOSSES,
        (
            8,
            &[Kind::Resize, Kind::Edit, Kind::Recreate, Kind::Deletion],
        ),
    ],
    slow: &[
        Slow::Launcher,
        Slow::Steward,
        Slow::Size,
        Slow::DeadMember,
        Slow::Rollout,
    ],
    open_rounds: 4,
    ..BASE
};

const EPHEMERAL: Scenario = Scenario {
    name: "on ephemeral storage",
    sizes: &[3, 4, 5],
    ephemeral: true,
    budgets: &[DELAYS, OUTAGES, LOSSES, (8, &[Kind::Resize, Kind::Edit])],
    ..MANAGED
};

const CHANGING_VERSION: Scenario = Scenario {
    name: "while the version changes",
    sizes: &[3, 4, 5],
    running: true,
    versioned: true,
    budgets: &[
        DELAYS,
        OUTAGES,
        (2, &[Kind::Wipe, Kind::Damage]),
        (6, &[Kind::Resize, Kind::Version]),
    ],
    ..MANAGED
};

const EPHEMERAL_CHANGING_VERSION: Scenario = Scenario {
    name: "while the version changes on ephemeral storage",
    ephemeral: true,
    ..CHANGING_VERSION
};

const STANDALONE: Scenario = Scenario {
    name: "without a controller",
    standalone: true,
    replaces_dead: false,
    budgets: &[DELAYS, OUTAGES, LOSSES, (4, &[Kind::Resize])],
    ..MANAGED
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The spec was met, after this many faults.
    Converged { faults: usize },
    /// The storm left no quorum of volumes, so only silence was asked for.
    BeyondRepair,
}

#[derive(Clone, Copy, Debug)]
enum Flaw {
    Broke(Invariant),
    NeverSilent,
    ShortOfSpec,
}

#[derive(Debug)]
pub struct Failure {
    seed: u64,
    setting: &'static str,
    flaw: Flaw,
    actions: Vec<Action>,
    world: World,
}

impl Failure {
    pub fn summary(&self) -> String {
        let what = match self.flaw {
            Flaw::Broke(invariant) => format!("{invariant:?} is broken"),
            Flaw::NeverSilent => "the writes do not stop".into(),
            Flaw::ShortOfSpec => "it stops short of the spec".into(),
        };
        format!("seed {}, {}: {what}", self.seed, self.setting)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.actions.iter()).try_for_each(|action| writeln!(f, "  {action:?}"))?;
        write!(f, "{:?}\n{}", self.world, self.summary())
    }
}

pub fn simulate(rules: Rules, seed: u64) -> Result<Ending, Box<Failure>> {
    let settings = [
        MANAGED,
        MANAGED,
        MANAGED,
        MANAGED,
        EPHEMERAL,
        STANDALONE,
        CHANGING_VERSION,
        EPHEMERAL_CHANGING_VERSION,
    ];
    let scenario = settings[seed as usize % settings.len()].under(rules);
    let mut run = Run {
        world: scenario.first_world(),
        scenario,
        rng: Rng::with_seed(seed),
        actions: Vec::new(),
    };
    run.all().map_err(|flaw| {
        Box::new(Failure {
            seed,
            setting: scenario.name,
            flaw,
            actions: run.actions,
            world: run.world,
        })
    })
}

struct Run {
    scenario: Scenario,
    world: World,
    rng: Rng,
    actions: Vec<Action>,
}

impl Run {
    fn all(&mut self) -> Result<Ending, Flaw> {
        for _ in 0..self.rng.usize(STORM_ACTIONS / 4..STORM_ACTIONS) {
            self.storm()?;
        }
        let faults = self
            .world
            .spent
            .iter()
            .map(|spent| usize::from(*spent))
            .sum();
        self.scenario.budgets = &[];
        self.scenario.slow = &[];
        while !self.world.rounds.is_empty() {
            let mut choices = Vec::new();
            self.scenario.slow_rounds(&self.world, &mut choices);
            self.take_any(&choices)?;
        }
        // A drain that has begun is still part of the storm.
        for at in pods() {
            if self.world.host(at).doomed && self.world.host(at).life == Life::Up {
                self.take(Action::Event(Event::Signal(at)))?;
            }
        }
        let was_intact = self.is_intact(Set::NONE);
        // Without a pin a foreign member runs, and its list holds up every join.
        if self.scenario.standalone {
            self.remove_foreign_volumes()?;
        }

        // What is down stays down for now: waiting for it must not keep anyone writing.
        self.calm()?;
        // A foreign volume and a broken template are the user's to mend, as status tells them.
        self.remove_foreign_volumes()?;
        let mut repairs: Vec<_> = Scenario::repairs(&self.world).collect();
        if self.world.template == Template::Broken {
            repairs.push(Action::Fault(Fault::Edit(Template::First)));
        }
        repairs
            .into_iter()
            .try_for_each(|repair| self.take(repair))?;
        self.calm()?;

        if self.world.meets_spec(self.scenario.standalone) {
            Ok(Ending::Converged { faults })
        } else if was_intact {
            Err(Flaw::ShortOfSpec)
        } else {
            Ok(Ending::BeyondRepair)
        }
    }

    fn remove_foreign_volumes(&mut self) -> Result<(), Flaw> {
        let foreign = Set::of(|at| {
            self.world
                .host(at)
                .data
                .is_some_and(|data| data.id.cluster == FOREIGN)
        });
        foreign
            .iter()
            .try_for_each(|at| self.take(Action::Fault(Fault::Wipe(at))))
    }

    fn storm(&mut self) -> Result<(), Flaw> {
        let (scenario, world) = (&self.scenario, &self.world);
        let mut choices = Vec::new();
        match self.rng.u8(..100) {
            0..8 => {
                let mut faults = Vec::new();
                scenario.faults(world, |fault| faults.push(fault));
                faults.retain(|fault| self.is_survivable(*fault));
                // By kind first, or the kinds with many variants would crowd out the rest.
                let mut kinds: Vec<_> = faults.iter().map(|fault| fault.kind() as u8).collect();
                kinds.sort_unstable();
                kinds.dedup();
                let kind = self.rng.choice(kinds);
                faults.retain(|fault| Some(fault.kind() as u8) == kind);
                choices.extend(faults.into_iter().map(Action::Fault));
            }
            8..12 => choices.extend(Scenario::repairs(world)),
            12..45 => {
                scenario.slow_rounds(world, &mut choices);
                if self.rng.u8(..4) > 0 {
                    choices.retain(|action| {
                        !matches!(action, Action::Abandon(_) | Action::Ask { .. })
                    });
                }
            }
            _ => {
                scenario.progress(world, &mut choices);
                if self.rng.u8(..4) > 0 {
                    choices.retain(|action| !matches!(action, Action::Step(_, _, behind) if *behind != Set::NONE));
                }
            }
        }
        self.take_any(&choices)
    }

    /// A run that destroys its quorum early on would show nothing about recovery.
    fn is_survivable(&self, fault: Fault) -> bool {
        let spares = |lost| self.world.founded > 0 && self.is_intact(Set::of(|at| at == lost));
        match fault {
            Fault::Wipe(at)
            | Fault::DeleteClaim(at)
            | Fault::Damage(at, _)
            | Fault::Corrupt(at)
            | Fault::Prune(at)
            | Fault::ForeignVolume { at, .. } => spares(at),
            Fault::Drain(at) if self.scenario.ephemeral => spares(at),
            // See `scenarios::ROSTER_DELETED_DURING_A_REPLACEMENT`.
            Fault::DeleteRoster => {
                (self.world.roster.value).is_none_or(|state| state.dead_member.is_none())
            }
            Fault::Crash(_)
            | Fault::Cut(_)
            | Fault::PowerOff(_)
            | Fault::Drain(_)
            | Fault::Elect(_)
            | Fault::Resize(_)
            | Fault::Edit(_)
            | Fault::Recreate { .. }
            | Fault::DeleteWorkload
            | Fault::Scale(_)
            | Fault::Write
            | Fault::Version(_)
            | Fault::Hibernate
            | Fault::Class
            | Fault::Ask(_) => true,
        }
    }

    fn is_intact(&self, lost: Set) -> bool {
        let world = &self.world;
        let is_going = |at| self.scenario.ephemeral && world.host(at).doomed;
        world.founded == 0
            || world.has_intact_quorum(world.latest(), Set::of(|at| lost.has(at) || is_going(at)))
    }

    /// Runs until nobody has anything left to do.
    fn calm(&mut self) -> Result<(), Flaw> {
        for _ in 0..CALM_ACTIONS {
            let mut choices = Vec::new();
            self.scenario.progress(&self.world, &mut choices);
            if choices.is_empty() {
                // With nothing else left to happen, a learner that is still there has stalled.
                for at in self
                    .world
                    .clusters
                    .iter()
                    .filter_map(|cluster| cluster.leader)
                {
                    let actor = Actor::Steward {
                        at,
                        impatient: true,
                    };
                    self.scenario.whole_rounds(&self.world, actor, |decision| {
                        choices.push(Action::Step(actor, decision, Set::NONE));
                    });
                }
            }
            if choices.is_empty() {
                return Ok(());
            }
            self.take_any(&choices)?;
        }
        Err(Flaw::NeverSilent)
    }

    fn take_any(&mut self, choices: &[Action]) -> Result<(), Flaw> {
        self.rng
            .choice(choices)
            .map_or(Ok(()), |action| self.take(*action))
    }

    fn take(&mut self, action: Action) -> Result<(), Flaw> {
        self.actions.push(action);
        self.scenario.apply(&mut self.world, action);
        self.world
            .broken
            .map_or(Ok(()), |invariant| Err(Flaw::Broke(invariant)))
    }
}
