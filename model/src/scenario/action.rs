//! Everything that can happen next, and how it changes the world.

use crate::scenario::event::Event;
use crate::scenario::fault::{Fault, Kind};
use crate::scenario::{Scenario, judge};
use crate::world::call::{Call, Decision};
use crate::world::round::{Actor, Answer, Read, Round, Seen};
use crate::world::{At, Life, Process, Set, World, pods};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// A whole round with nothing in between. The set is slow to learn of its effect.
    Step(Actor, Decision, Set),
    /// The first read of a round that the world then moves on around.
    Begin(Actor),
    /// The next read of the open round with this index, and the cluster that gives it a list.
    Read(usize, Option<u8>),
    /// One report, fetched ahead of the others or lost.
    Ask {
        round: usize,
        at: At,
        lost: bool,
    },
    Land(usize, Decision, Set),
    /// The actor dies, or its call is lost.
    Abandon(usize),
    Event(Event),
    /// A node gets its power back, and a partition ends.
    Heal(At),
    Fault(Fault),
}

impl Scenario {
    /// What happens while nothing goes wrong and nobody is slow.
    pub(crate) fn progress(&self, world: &World, actions: &mut Vec<Action>) {
        world.events(|event| actions.push(Action::Event(event)));
        for actor in self.actors(world) {
            self.whole_rounds(world, actor, |decision| {
                self.laggards(world, decision.call, |behind| {
                    actions.push(Action::Step(actor, decision, behind));
                });
            });
        }
    }

    pub(crate) fn whole_rounds(
        &self,
        world: &World,
        actor: Actor,
        mut found: impl FnMut(Decision),
    ) {
        let mut run = |source| {
            let mut seen = Seen::default();
            while seen.next(actor).is_some() {
                seen.read(world, actor, source);
            }
            let decision = self.decide(world, actor, &seen);
            decision
                .filter(|decision| world.accepts(decision.call))
                .into_iter()
                .for_each(&mut found);
        };
        // A launcher whose etcd serves has no use for a list.
        let is_content = matches!(actor, Actor::Launcher(at) if world.serving(at).is_some() && world.task_of(at).is_none());
        let mut sources = world.sources(actor).filter(|_| !is_content);
        run(sources.next());
        sources.for_each(|source| run(Some(source)));
    }

    pub(crate) fn slow_rounds(&self, world: &World, actions: &mut Vec<Action>) {
        if world.rounds.len() < self.open_rounds {
            let slow = self.actors(world).filter(|actor| self.is_slow(*actor));
            let busy = |actor: &Actor| !matches!(actor, Actor::Launcher(at) if world.serving(*at).is_some());
            actions.extend(slow.filter(busy).map(Action::Begin));
        }
        for (index, round) in world.rounds.iter().enumerate() {
            actions.push(Action::Abandon(index));
            match *round {
                Round::Calling(decision) if world.accepts(decision.call) => {
                    self.laggards(world, decision.call, |behind| {
                        actions.push(Action::Land(index, decision, behind));
                    });
                }
                Round::Calling(_) => {}
                Round::Reading(actor, seen) => {
                    actions.push(Action::Read(index, None));
                    let next = seen.next(actor);
                    if next == Some(Read::List) {
                        actions.extend(
                            world
                                .sources(actor)
                                .map(|source| Action::Read(index, Some(source))),
                        );
                    }
                    if next == Some(Read::Reports) && self.left(world, Kind::StaleReport) > 0 {
                        let unasked = pods().filter(|at| {
                            seen.answer(*at).is_none()
                                && world.host(*at).answers()
                                && actor != Actor::Launcher(*at)
                        });
                        for at in unasked {
                            actions.extend([false, true].map(|lost| Action::Ask {
                                round: index,
                                at,
                                lost,
                            }));
                        }
                    }
                }
            }
        }
    }

    fn actors(&self, world: &World) -> impl Iterator<Item = Actor> {
        let launchers = pods().filter(|at| {
            let host = world.host(*at);
            host.life == Life::Up
                && !matches!(host.etcd, Process::Joining { .. })
                && world
                    .rounds
                    .iter()
                    .all(|round| round.launcher() != Some(*at))
        });
        let may_stall = self.left(world, Kind::Stall) > 0;
        let stewards = world.clusters.iter().flat_map(move |cluster| {
            let moods = [
                Some(false),
                (may_stall && cluster.list.learner().is_some()).then_some(true),
            ];
            moods.into_iter().filter_map(|impatient| {
                Some(Actor::Steward {
                    at: cluster.leader?,
                    impatient: impatient?,
                })
            })
        });
        // The pass that rolls pods out has first written any template that it may.
        let may_roll = world.template_version >= world.wanted_version;
        let controllers = [
            Some(Actor::Size),
            self.replaces_dead.then_some(Actor::DeadMember),
            (may_roll && pods().any(|at| world.is_outdated(at))).then_some(Actor::Rollout),
            world.hibernate.then_some(Actor::Hibernation),
            self.versioned.then_some(Actor::Template),
            self.restores.then_some(Actor::Restore),
        ];
        let controllers = controllers.map(|actor| actor.filter(|_| !world.asleep));
        (launchers.map(Actor::Launcher))
            .chain(stewards)
            .chain(controllers.into_iter().flatten())
    }

    /// Each set of pods that the budgets allow to be slow to learn of this call.
    fn laggards(&self, world: &World, call: Call, mut found: impl FnMut(Set)) {
        let most = delay_of(call).map_or(0, |kind| self.left(world, kind));
        if most == 0 {
            return found(Set::NONE);
        }
        let able = Set::of(|at| {
            let host = world.host(at);
            match call.reconfigures() {
                Some(cluster) => {
                    !host.lagging
                        && host.data.is_some_and(|data| data.id.cluster == cluster)
                        && world.cluster(cluster).leader != Some(at)
                }
                None => host.mounted.is_some() && host.mounted == world.roster.value,
            }
        });
        let subsets = (0..=able.0).filter(|bits| bits & !able.0 == 0).map(Set);
        subsets.filter(|set| set.count() <= most).for_each(found);
    }

    pub(crate) fn apply(&self, world: &mut World, action: Action) {
        match action {
            Action::Step(actor, decision, behind) => {
                self.pay_for_impatience(world, actor);
                self.land(world, decision, behind);
            }
            Action::Begin(actor) => {
                self.pay_for_impatience(world, actor);
                let source = world.sources(actor).next();
                let seen = Seen {
                    swapped: self.roster_first && actor == Actor::Size,
                    ..Seen::default()
                };
                self.read(world, actor, seen, source);
            }
            Action::Read(index, source) => {
                if let Round::Reading(actor, seen) = world.rounds.remove(index) {
                    self.read(world, actor, seen, source);
                }
            }
            Action::Ask { round, at, lost } => {
                self.spend(world, Kind::StaleReport, 1);
                if let Round::Reading(actor, mut seen) = world.rounds[round] {
                    let answer = world.ask(actor, at);
                    let report = answer.report.filter(|_| !lost);
                    seen.answers[usize::from(at)] = Some(Answer { report, ..answer });
                    world.rounds[round] = Round::Reading(actor, seen);
                }
            }
            Action::Land(index, decision, behind) => {
                world.rounds.remove(index);
                self.land(world, decision, behind);
            }
            Action::Abandon(index) => drop(world.rounds.remove(index)),
            Action::Event(event) => self.happen(world, event),
            Action::Heal(at) => {
                world.host_mut(at).cut = false;
                if world.host(at).life == Life::Off {
                    self.boot(world, at);
                }
            }
            Action::Fault(fault) => {
                self.spend(world, fault.kind(), 1);
                self.strike(world, fault);
            }
        }
        world.replicate();
        let mut rounds = std::mem::take(&mut world.rounds);
        rounds.retain(|round| !round.is_over(world));
        rounds.sort_unstable();
        world.rounds = rounds;
        world.broken = world.broken.or_else(|| judge::state(world));
    }

    fn pay_for_impatience(&self, world: &mut World, actor: Actor) {
        if let Actor::Steward {
            impatient: true, ..
        } = actor
        {
            self.spend(world, Kind::Stall, 1);
        }
    }

    fn read(&self, world: &mut World, actor: Actor, mut seen: Seen, source: Option<u8>) {
        seen.read(world, actor, source);
        let round = match seen.next(actor) {
            Some(_) => Some(Round::Reading(actor, seen)),
            None => self.decide(world, actor, &seen).map(Round::Calling),
        };
        world.rounds.extend(round);
    }

    fn land(&self, world: &mut World, decision: Decision, behind: Set) {
        if let Some(kind) = delay_of(decision.call) {
            self.spend(world, kind, behind.count());
        }
        self.judge_and_land(world, decision, behind);
    }

    pub(crate) fn judge_and_land(&self, world: &mut World, decision: Decision, behind: Set) {
        let Decision { call, breaks } = decision;
        world.broken = breaks.or_else(|| judge::landing(world, call));
        world.land(call, behind, self.ephemeral);
    }
}

fn delay_of(call: Call) -> Option<Kind> {
    if let Call::WriteRoster(..) = call {
        return Some(Kind::StaleRoster);
    }
    call.reconfigures().map(|_| Kind::Lag)
}
