//! One round of an actor: a series of reads, in the order that its rule asks for.
//!
//! Stewards and controllers remember nothing between rounds, so a round that is still open while
//! another one runs is also a second steward, a second controller, or a stale cache.

use membership::Source;

use crate::world::call::Decision;
use crate::world::etcd::{Id, List, Role};
use crate::world::restore::Ready;
use crate::world::versions::Minor;
use crate::world::{
    At, Data, Life, Object, PODS, Process, RosterState, Set, StatefulSet, World, pods,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Actor {
    Launcher(At),
    /// `impatient`: it takes the learner for stalled.
    Steward {
        at: At,
        impatient: bool,
    },
    Size,
    DeadMember,
    Rollout,
    Restore,
    Hibernation,
    /// The controller, as it gives the StatefulSet's template the spec's version.
    Template,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// A launcher's own volume and roster.
    Mounts,
    Reports,
    List,
    Views,
    /// The spec and the StatefulSet.
    Workload,
    Roster,
    /// Pods, claims and nodes.
    Objects,
}

impl Actor {
    fn reads(self) -> &'static [Read] {
        use Read::*;
        match self {
            Actor::Launcher(_) => &[Mounts, Reports, List, Views],
            Actor::Steward { .. } => &[List, Reports],
            Actor::Size => &[Workload, Roster, Reports, List],
            Actor::DeadMember => &[Roster, Objects, Reports, List],
            Actor::Rollout | Actor::Hibernation | Actor::Template => &[Objects, Reports, List],
            Actor::Restore => &[Roster, Reports],
        }
    }

    pub fn pod(self) -> Option<At> {
        match self {
            Actor::Launcher(at) | Actor::Steward { at, .. } => Some(at),
            Actor::Size
            | Actor::DeadMember
            | Actor::Rollout
            | Actor::Restore
            | Actor::Hibernation
            | Actor::Template => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Stopped,
    Starting,
    Learner { current: bool },
    Voter { leading: bool, quorum: bool },
    Stopping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Report {
    pub data: Option<Data>,
    pub phase: Phase,
    pub mounted: Option<RosterState>,
    pub ready: Option<Ready>,
    pub binary: Minor,
    /// If etcd answers: the version of its data, and whether a downgrade is enabled.
    pub stored: Option<(Minor, bool)>,
    /// Like `view`, it is filled in only for the restore rule.
    pub log: u8,
    pub view: List,
}

/// The result of asking a pod for its report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Answer {
    pub report: Option<Report>,
    /// For the judge alone: the member that really ran there, within the asker's reach.
    pub alive: Option<Id>,
}

/// What the Kubernetes API shows of one ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Listing {
    Placed {
        claim: u8,
        down: bool,
    },
    Pod {
        uid: u8,
        outdated: bool,
        terminating: bool,
        ready: bool,
        has_run: bool,
        failing: bool,
        /// For the judge alone.
        data: Option<Data>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moving {
    pub size: u8,
    pub outdated: Set,
    pub unready: Set,
    pub roster: Option<RosterState>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seen {
    pub reads: u8,
    /// The first two reads change places, as they can when each comes from a cache.
    pub swapped: bool,
    pub data: Option<Data>,
    pub ready: Option<Ready>,
    pub request: Option<(u8, Source)>,
    pub wanted: u8,
    pub version: Minor,
    /// By what the controller last saw each voter run.
    pub has_older_voter: bool,
    pub deleted_claims: Set,
    /// Read only once the storage class has been changed.
    pub moving: Option<Moving>,
    pub workload: Object<StatefulSet>,
    pub roster: Object<RosterState>,
    pub claims: u8,
    pub recorded: Option<u8>,
    pub listings: [Option<Listing>; PODS],
    pub answers: [Option<Answer>; PODS],
    pub list: Option<(u8, List)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(
    clippy::large_enum_variant,
    reason = "a state is copied millions of times; a box would allocate"
)]
pub enum Round {
    Reading(Actor, Seen),
    /// The call is on its way.
    Calling(Decision),
}

impl Seen {
    pub fn next(&self, actor: Actor) -> Option<Read> {
        let index = match self.reads {
            0 | 1 if self.swapped => 1 - self.reads,
            reads => reads,
        };
        actor.reads().get(usize::from(index)).copied()
    }

    pub fn answer(&self, at: At) -> Option<Answer> {
        self.answers[usize::from(at)]
    }

    pub fn report(&self, at: At) -> Option<Report> {
        self.answer(at)?.report
    }

    /// Makes the next read. A list comes from `source`, and times out without one.
    pub fn read(&mut self, world: &World, actor: Actor, source: Option<u8>) {
        let Some(read) = self.next(actor) else { return };
        self.reads += 1;
        if world.has_moved && matches!(read, Read::Workload | Read::Objects) {
            let is_unready = |at| actor == Actor::DeadMember && world.host(at).doomed;
            self.moving = Some(Moving {
                size: world.wanted,
                outdated: world.outdated_claims(),
                unready: Set::of(is_unready),
                roster: world.roster.value,
            });
        }
        match read {
            Read::Mounts => {
                let host = world.host(actor.pod().expect("only launchers have mounts"));
                self.data = host.data;
                self.roster.value = host.mounted;
                self.ready = host.ready;
                // Only an empty pod and a restore's seed have a use for reports.
                self.reads += u8::from(host.data.is_some() && host.ready.is_none());
            }
            Read::Reports => {
                for at in pods().filter(|at| actor != Actor::Launcher(*at)) {
                    self.answers[usize::from(at)].get_or_insert_with(|| world.ask(actor, at));
                }
            }
            Read::List => {
                self.list = source.map(|cluster| (cluster, world.cluster(cluster).list));
                let mut voters = world.cluster(world.latest()).list.voters().iter();
                self.has_older_voter = self.version == Minor::Older
                    && voters.any(|at| world.host(at).ran == Minor::Older);
            }
            // The last read is made together with the decision.
            Read::Views => {}
            Read::Workload => {
                self.wanted = world.wanted;
                self.version = world.wanted_version;
                self.workload = world.workload;
            }
            Read::Roster => {
                self.roster = world.roster;
                if actor == Actor::Restore {
                    self.request = world.request;
                    self.workload.value = world.workload.value;
                }
                if actor == Actor::Size {
                    let last = pods().rfind(|at| world.host(*at).claimed);
                    self.claims = last.map_or(0, |at| at + 1);
                    self.recorded = world.recorded;
                    self.deleted_claims = world.deleted_claims();
                }
            }
            Read::Objects => {
                if actor != Actor::DeadMember {
                    self.wanted = world.wanted;
                    self.version = world.wanted_version;
                    self.deleted_claims = world.deleted_claims();
                    self.recorded = world.pin();
                }
                self.listings = std::array::from_fn(|at| world.listing(actor, at as At));
            }
        }
    }
}

impl World {
    pub fn is_outdated(&self, at: At) -> bool {
        let host = self.host(at);
        host.life != Life::Absent
            && (host.template, host.binary) != (self.template, self.template_version)
    }

    fn side(&self, actor: Actor) -> bool {
        actor.pod().is_some_and(|at| self.host(at).cut)
    }

    /// The clusters from which the actor could get a linearizable list.
    pub fn sources(&self, actor: Actor) -> impl Iterator<Item = u8> {
        (0..=self.founded).filter(move |cluster| match actor {
            Actor::Steward { at, .. } => self.serving(at) == Some(*cluster),
            Actor::Launcher(_)
            | Actor::Size
            | Actor::DeadMember
            | Actor::Rollout
            | Actor::Restore
            | Actor::Hibernation
            | Actor::Template => {
                self.cluster(*cluster).quorum == Some(self.side(actor))
                    && pods().any(|at| self.serving(at) == Some(*cluster))
            }
        })
    }

    pub fn ask(&self, actor: Actor, at: At) -> Answer {
        let host = self.host(at);
        let reached = host.cut == self.side(actor);
        Answer {
            report: (reached && host.answers()).then(|| Report {
                data: host.data,
                phase: self.phase(at),
                mounted: host.mounted,
                ready: host.ready,
                binary: host.binary,
                stored: (self.running(at))
                    .map(|id| (host.stored, self.cluster(id.cluster).downgrading)),
                log: if actor == Actor::Restore { host.log } else { 0 },
                view: if actor == Actor::Restore {
                    host.view
                } else {
                    List::default()
                },
            }),
            alive: self.running(at).filter(|_| reached),
        }
    }

    fn phase(&self, at: At) -> Phase {
        let host = self.host(at);
        if host.life == Life::Terminating {
            return Phase::Stopping;
        }
        let Some(id) = self.running(at) else {
            return match host.etcd {
                Process::Joining { .. } => Phase::Starting,
                Process::Stopped | Process::Running => Phase::Stopped,
            };
        };
        let current = self.in_touch(at).is_some();
        match host.view.role(at, id.serial) {
            None | Some(Role::Vacant) => Phase::Starting,
            Some(Role::Learner) => Phase::Learner { current },
            Some(Role::Voter) => Phase::Voter {
                leading: self.cluster(id.cluster).leader == Some(at),
                quorum: current,
            },
        }
    }

    fn listing(&self, actor: Actor, at: At) -> Option<Listing> {
        let host = self.host(at);
        if actor == Actor::DeadMember {
            return host.claimed.then_some(Listing::Placed {
                claim: host.claim,
                down: host.cut || host.life == Life::Off,
            });
        }
        (host.life != Life::Absent).then(|| Listing::Pod {
            uid: host.uid,
            outdated: self.is_outdated(at),
            terminating: host.doomed,
            ready: self.serving(at).is_some(),
            has_run: host.life != Life::Stuck,
            failing: self.is_too_new(at),
            data: host.data,
        })
    }
}

impl Round {
    /// The launcher whose start decision this is. Each has one going at a time.
    pub fn launcher(&self) -> Option<At> {
        match self {
            Round::Reading(Actor::Launcher(at), _) => Some(*at),
            Round::Reading(..) => None,
            Round::Calling(decision) => decision.call.launcher(),
        }
    }

    /// Its process has died, or the API would refuse whatever it went on to write.
    pub fn is_over(&self, world: &World) -> bool {
        let is_down = |at| world.host(at).life != Life::Up;
        match self {
            Round::Reading(Actor::Size, seen) => {
                seen.reads >= 2
                    && seen.roster.version != world.roster.version
                    && seen.workload.version != world.workload.version
            }
            Round::Reading(actor, _) => actor.pod().is_some_and(is_down),
            Round::Calling(Decision { call, .. }) => {
                world.is_void(*call) || call.launcher().is_some_and(is_down)
            }
        }
    }
}
