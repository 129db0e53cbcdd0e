//! A fenced move, in a small world of its own: the source, one seed, the EtcdRestore and the roster,
//! a controller whose writes can be delayed, and the pods of the Jobs.

use std::collections::BTreeMap;

use membership::alarms::Alarm;
use membership::fence::{Ending, Fenced, Observation, SourceState, Switch};
use membership::restore::{self, Change, Request, Step};
use membership::{ClusterId, Etcd, Pod, Prepared, Roster, Rules, SEED, Source, Volume};
use stateright::{Checker, HasDiscoveries, Model, Property};

const REQUEST: &str = "move";
const OLD: ClusterId = ClusterId(1);
const PODS: usize = 2;
const ATTEMPTS: u8 = 3;
const FAULTS: u8 = 3;

pub const ONE_WRITABLE_SIDE: &str = "never two writable sides";
pub const NO_LOST_WRITE: &str = "no acknowledged write is lost";
pub const NOT_LEFT_FENCED: &str = "a move that is called off leaves no fence";
const MOVES: &str = "it moves after every fault";
const IS_LIFTED: &str = "a fence is lifted";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Work {
    #[default]
    Absent,
    Looking,
    /// It has seen the order, and no data.
    Raising,
    Sending(Fenced),
    /// It awaits the seed's answer.
    Sent(Fenced),
    Checking(Fenced),
    Vouching(Fenced),
}

/// A write that the controller has decided on, with the version that it expects to replace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Write {
    /// The EtcdRestore first, and then the roster.
    Announce {
        version: u8,
        roster: Roster,
    },
    Roster(Roster, Change),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    /// By attempt.
    fences: u8,
    revision: i64,
    is_open: bool,
    switch: Switch,
    version: u8,
    ending: Option<Ending>,
    is_lifting: bool,
    roster: Roster,
    /// With its order.
    prepared: Option<(String, Fenced)>,
    is_vouched: bool,
    pods: [Work; PODS],
    write: Option<Write>,
    attempts: u8,
    faults: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    ClientWrites,
    ControllerReads,
    ControllerWrites,
    EndFences,
    LiftJobRuns,
    StartPod(usize),
    RunPod(usize),
    VouchLapses,
    /// It fails or is deleted, which comes to the same.
    CallOff,
    // The faults.
    KillPod(usize),
    UploadFails(usize),
    KillController,
    SeedLosesData,
    DisarmByHand,
    /// As on etcd 3.5, when a NOSPACE alarm comes and goes.
    WriteGetsThrough,
}

impl State {
    fn is_switched(&self) -> bool {
        self.roster.cluster_id != Some(OLD)
    }

    fn order(&self) -> Option<&membership::Restore> {
        self.roster.restore.as_ref().filter(|it| !it.switched)
    }

    fn alarms(&self) -> Vec<Alarm> {
        let standing = (0..ATTEMPTS).filter(|it| self.fences >> it & 1 == 1);
        standing
            .map(|it| Alarm::fence(REQUEST, it.into()))
            .collect()
    }

    /// From a Job's last look at the source on, nothing can tell a breach from one after the switch.
    fn is_past_looking(&self) -> bool {
        let is_switching = matches!(
            self.write,
            Some(Write::Announce { .. } | Write::Roster(_, Change::Switched))
        );
        let is_vouching = self.pods.iter().any(|it| matches!(it, Work::Vouching(_)));
        self.is_vouched || is_vouching || is_switching || self.is_switched()
    }

    fn lift(&mut self, fenced: Fenced) {
        self.fences &= !(1 << (fenced.fence.0 & 7));
    }
}

struct Move(Rules);

impl Move {
    fn decide(&self, state: &State) -> Option<Write> {
        let request = state.is_open.then(|| Request {
            uid: REQUEST.into(),
            replaces: Some(OLD),
            source: Source::Move,
            member: None,
        });
        let seed = Pod {
            volume: Volume::Empty,
            etcd: Etcd::Stopped,
            roster: None,
            prepared: state.prepared.clone().map(|(order, _)| Prepared {
                order,
                cluster: ClusterId(2),
                origin: None,
            }),
        };
        let seen = restore::Observation {
            roster: &state.roster,
            request: request.as_ref(),
            automatic: None,
            replicas: 1,
            pods: &[(SEED, seed)].into(),
            local_state: &BTreeMap::new(),
            outdated: &[],
            served: 0,
            auth: false,
            seed_is_gone: false,
            is_vouched: state.is_vouched,
        };
        let mut step = self.0.restore(&seen);
        let switches = matches!(
            &step,
            Ok(Step::WriteRoster {
                change: Change::Switched,
                ..
            })
        );
        if state.switch == Switch::Begun && !switches {
            step = self.0.restore(&restore::Observation {
                request: None,
                ..seen
            });
        }
        match step.ok()? {
            Step::WriteRoster {
                roster,
                change: Change::Switched,
            } => Some(Write::Announce {
                version: state.version,
                roster,
            }),
            Step::WriteRoster { roster, change } => Some(Write::Roster(roster, change)),
            Step::Refuse(_) => None,
        }
    }

    fn run(&self, state: &mut State, pod: usize) -> Option<()> {
        state.pods[pod] = match state.pods[pod] {
            Work::Absent => return None,
            Work::Looking => match (state.order(), &state.prepared) {
                (None, _) => Work::Absent,
                (Some(_), Some((_, fenced))) => Work::Checking(*fenced),
                (Some(_), None) => Work::Raising,
            },
            Work::Raising if state.attempts == ATTEMPTS => Work::Absent,
            Work::Raising => {
                let fence = Alarm::fence(REQUEST, state.attempts.into()).member;
                state.fences |= 1 << state.attempts;
                state.attempts += 1;
                Work::Sending(Fenced {
                    fence,
                    revision: state.revision,
                    auth_revision: None,
                })
            }
            Work::Sending(fenced) => {
                let order = state.order().map(|it| it.id.clone());
                if let Some(order) = order.filter(|_| state.prepared.is_none()) {
                    state.prepared = Some((order, fenced));
                }
                Work::Sent(fenced)
            }
            Work::Sent(_) => Work::Looking,
            Work::Checking(fenced) => {
                let now = SourceState {
                    alarms: &state.alarms(),
                    revision: state.revision,
                    auth_revision: None,
                };
                (self.0.vouch(REQUEST, fenced, &now))
                    .map_or(Work::Absent, |()| Work::Vouching(fenced))
            }
            Work::Vouching(fenced) => {
                state.is_vouched =
                    (state.prepared.as_ref()).is_some_and(|it| it.1.fence == fenced.fence);
                Work::Looking
            }
        };
        Some(())
    }

    fn apply(&self, state: &mut State, action: Action) -> Option<()> {
        match action {
            Action::ClientWrites => {
                (state.fences == 0 && state.revision < 3 && !state.is_switched()).then_some(())?;
                state.revision += 1;
            }
            Action::ControllerReads => {
                (state.write.is_none() && !state.is_switched()).then_some(())?;
                state.write = Some(self.decide(state).filter(|_| state.roster.generation < 5)?);
            }
            Action::ControllerWrites => match state.write.take()? {
                Write::Announce { version, roster } if version == state.version => {
                    state.switch = Switch::Begun;
                    state.write = Some(Write::Roster(roster, Change::Switched));
                }
                Write::Announce { .. } => {}
                Write::Roster(roster, change) => {
                    state.roster = roster;
                    if change == Change::Switched {
                        state.switch = Switch::Done;
                    } else {
                        (state.switch, state.prepared) = (Switch::NotBegun, None);
                        state.is_vouched = false;
                    }
                }
            },
            Action::EndFences => {
                let seen = Observation {
                    is_open: state.is_open,
                    switch: state.switch,
                    is_ordered: state.roster.restore.is_some(),
                    has_pod: state.pods != [Work::Absent; PODS],
                };
                state.ending = Some(
                    self.0
                        .fence_ending(seen)
                        .filter(|_| state.ending.is_none())?,
                );
                state.is_lifting = state.ending == Some(Ending::Lift);
            }
            Action::LiftJobRuns => {
                std::mem::take(&mut state.is_lifting).then_some(())?;
                state.fences = 0;
            }
            Action::StartPod(pod) => {
                (state.is_open && state.pods[pod] == Work::Absent).then_some(state.order()?)?;
                state.pods[pod] = Work::Looking;
            }
            Action::RunPod(pod) => self.run(state, pod)?,
            Action::VouchLapses => std::mem::take(&mut state.is_vouched).then_some(())?,
            Action::CallOff => {
                std::mem::take(&mut state.is_open).then_some(())?;
                state.version += 1;
            }
            fault => {
                state.faults = Some(state.faults + 1).filter(|it| *it <= FAULTS)?;
                self.strike(state, fault)?;
            }
        }
        Some(())
    }

    fn strike(&self, state: &mut State, fault: Action) -> Option<()> {
        match fault {
            Action::KillPod(pod) => {
                (std::mem::take(&mut state.pods[pod]) != Work::Absent).then_some(())?;
            }
            Action::UploadFails(pod) => {
                let (fenced, has_sent_all) = match std::mem::take(&mut state.pods[pod]) {
                    Work::Sending(fenced) => (fenced, false),
                    Work::Sent(fenced) => (fenced, true),
                    _ => return None,
                };
                if self.0.lifts_own_fence(has_sent_all) {
                    state.lift(fenced);
                }
            }
            Action::KillController => drop(state.write.take()?),
            _ if state.is_past_looking() => return None,
            Action::SeedLosesData => drop(state.prepared.take()?),
            Action::DisarmByHand => (std::mem::take(&mut state.fences) != 0).then_some(())?,
            Action::WriteGetsThrough if state.fences != 0 => state.revision += 1,
            _ => return None,
        }
        Some(())
    }
}

impl Model for Move {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let roster = format!("{{size: 1, generation: 1, clusterId: \"{OLD}\"}}");
        vec![State {
            fences: 0,
            revision: 1,
            is_open: true,
            switch: Switch::NotBegun,
            version: 0,
            ending: None,
            is_lifting: false,
            roster: Roster::parse(roster.as_bytes()).expect("a roster"),
            prepared: None,
            is_vouched: false,
            pods: Default::default(),
            write: None,
            attempts: 0,
            faults: 0,
        }]
    }

    fn actions(&self, _: &State, actions: &mut Vec<Action>) {
        use Action::*;
        actions.extend([
            ClientWrites,
            ControllerReads,
            ControllerWrites,
            EndFences,
            LiftJobRuns,
        ]);
        actions.extend([VouchLapses, CallOff, KillController, SeedLosesData]);
        actions.extend([DisarmByHand, WriteGetsThrough]);
        actions.extend(
            (0..PODS).flat_map(|it| [StartPod(it), RunPod(it), KillPod(it), UploadFails(it)]),
        );
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        self.apply(&mut next, action).map(|()| next)
    }

    fn properties(&self) -> Vec<Property<Move>> {
        vec![
            Property::always(ONE_WRITABLE_SIDE, |_, it: &State| {
                !it.is_switched() || it.fences != 0
            }),
            Property::always(NO_LOST_WRITE, |_, it: &State| {
                !it.is_switched()
                    || it
                        .prepared
                        .as_ref()
                        .is_some_and(|data| data.1.revision == it.revision)
            }),
            Property::always(NOT_LEFT_FENCED, |_, it: &State| {
                let is_settled = !it.is_open && it.ending.is_some() && !it.is_lifting;
                !is_settled || it.is_switched() || it.fences == 0
            }),
            Property::sometimes(MOVES, |_, it: &State| {
                it.is_switched() && it.faults == FAULTS
            }),
            Property::sometimes(IS_LIFTED, |_, it: &State| {
                it.ending == Some(Ending::Lift) && !it.is_lifting && it.attempts > 0
            }),
        ]
    }
}

/// The number of states, and each property that is broken, with the actions that break it.
pub fn check(rules: Rules) -> (usize, BTreeMap<&'static str, Vec<Action>>) {
    let checker = Move(rules).checker().finish_when(HasDiscoveries::All);
    let checker = checker.spawn_bfs().join();
    let mut broken: BTreeMap<_, _> = (checker
        .discoveries()
        .into_iter()
        .map(|(name, path)| (name, path.into_actions())))
    .collect();
    for goal in [MOVES, IS_LIFTED] {
        if broken.remove(goal).is_none() {
            broken.insert(goal, Vec::new());
        }
    }
    (checker.unique_state_count(), broken)
}
