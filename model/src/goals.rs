//! States that scenarios must reach. A check that never got there would have shown little.

use membership::Damage;

use crate::scenario::{Goal, Scenario};
use crate::world::call::Call;
use crate::world::etcd::{FOREIGN, Role};
use crate::world::round::{Actor, Round};
use crate::world::versions::Minor;
use crate::world::{Life, Set, Template, World, pods};

impl World {
    /// The voters are the wanted pods, each of them serves, and nothing is left over.
    pub fn meets_spec(&self, standalone: bool) -> bool {
        let cluster = self.latest();
        let list = self.cluster(cluster).list;
        let is_right = |at| {
            let host = self.host(at);
            if at < self.wanted {
                self.serving(at) == Some(cluster)
                    && host.template == self.template
                    && host.class == self.class
                    && host.binary == self.wanted_version
                    && host.mounted == self.roster.value
            } else {
                list.at(at).is_none() && (standalone || host.life == Life::Absent)
            }
        };
        pods().all(is_right)
            && self.cluster(cluster).version == self.wanted_version
            && !self.cluster(cluster).downgrading
            && !self.differs(cluster, |_| true)
            && self.roster.value.is_some_and(|state| {
                state.size == self.wanted
                    && state.dead_member.is_none()
                    && state.task.is_none()
                    && (standalone || state.pin == Some(cluster))
            })
    }

    fn calls(&self) -> impl Iterator<Item = Call> {
        self.rounds.iter().filter_map(|round| match round {
            Round::Calling(decision) => Some(decision.call),
            Round::Reading(..) => None,
        })
    }
}

fn is_spent(scenario: &Scenario, world: &World) -> bool {
    (scenario.budgets.iter().zip(world.spent)).all(|((most, _), spent)| spent == *most)
}

pub const RECOVERED: Goal = (
    "the spec is met after every fault has struck",
    |scenario, world| is_spent(scenario, world) && world.meets_spec(scenario.standalone),
);

pub const REFOUNDED: Goal = ("a seed that lost its data founds again", |_, world| {
    world.founded == 2
});

pub const DATA_LOST: Goal = ("a pinned cluster has no data left", |_, world| {
    world.pin().is_some() && !world.holds_our_data()
});

pub const QUORUM_LOST: Goal = ("the cluster has no quorum", |_, world| {
    world.founded > 0 && world.cluster(world.latest()).quorum.is_none()
});

pub const REPLACED: Goal = ("a pod is a voter under a second ID", |_, world| {
    let mut entries = world.cluster(world.latest()).list.0.into_iter().flatten();
    entries.any(|entry| entry.serial > 1 && entry.role == Role::Voter)
});

pub const FIVE_VOTERS: Goal = ("there are five voters", |_, world| {
    world.cluster(world.latest()).list.voters().count() == 5
});

pub const STRAYED: Goal = ("a joiner takes an unexpected ID", |_, world| {
    world
        .held()
        .any(|data| data.damage == Some(Damage::WrongIdentity))
});

pub const TWO_STEWARDS: Goal = ("a former leader's steward is still at work", |_, world| {
    let leader = world.cluster(world.latest()).leader;
    world.rounds.iter().any(|round| {
        matches!(round, Round::Reading(Actor::Steward { at, .. }, _) if leader.is_some_and(|now| now != *at))
    })
});

pub const LATE_SHRINK: Goal = (
    "a shrink is on its way after the spec has grown",
    |_, world| {
        world
            .calls()
            .any(|call| matches!(call, Call::WriteWorkload(set, _) if set.replicas < world.wanted))
    },
);

pub const TWO_WRITES: Goal = ("two different calls are on their way", |_, world| {
    let mut calls = world.calls();
    calls
        .next()
        .is_some_and(|first| calls.any(|other| other != first))
});

pub const LATE_DELETE: Goal = (
    "a claim's deletion is on its way after its node is back",
    |_, world| {
        let is_back = |at| world.host(at).life == Life::Up && !world.host(at).cut;
        (world.calls()).any(|call| matches!(call, Call::DeleteClaim(at, _) if is_back(at)))
    },
);

pub const DEAD_MEMBER_OUT: Goal = ("a pod serves from a new claim", |_, world| {
    pods().any(|at| world.host(at).claim > 0 && world.serving(at).is_some())
});

pub const FOREIGN_BESIDE_OURS: Goal = (
    "a foreign volume sits beside a working cluster",
    |_, world| {
        world.held().any(|data| data.id.cluster == FOREIGN)
            && world.cluster(world.latest()).quorum.is_some()
    },
);

pub const ROLLED_OUT: Goal = ("every pod runs the second template", |_, world| {
    world.template == Template::Second && world.meets_spec(false)
});

pub const STUCK_POD: Goal = ("a pod is made from the broken template", |_, world| {
    world.hosts.iter().any(|host| host.life == Life::Stuck)
});

pub const RESTORED: Goal = ("a restored cluster meets the spec", |_, world| {
    world.roster.value.is_some_and(|state| state.replaced != 0) && world.meets_spec(false)
});

pub const SECOND_ATTEMPT: Goal = ("data is prepared a second time", |_, world| {
    world.founded > 2
});

pub const OLD_QUORUM_BESIDE_NEW: Goal = (
    "a replaced cluster runs on behind a partition",
    |_, world| {
        let has_quorum = |cluster| world.cluster(cluster).quorum.is_some();
        world.is_replaced(1) && has_quorum(1) && has_quorum(world.latest())
    },
);

pub const CORRUPT_LEADER_REPLACED: Goal = (
    "the first leader is replaced, and no corrupt copy is left",
    |_, world| world.host(0).serials > 1 && !world.has_corruption() && world.meets_spec(false),
);

pub const CORRUPTION_COPIED: Goal = ("a joiner has copied a corrupt leader", |_, world| {
    world.held().filter(|data| data.corrupt).count() > 1
});

pub const SOUND_COPY_BLAMED: Goal = ("etcd keeps a sound member from starting", |_, world| {
    (world.held()).any(|data| !data.corrupt && data.damage == Some(Damage::Inconsistent))
});

pub const DOWNGRADED: Goal = (
    "the cluster meets its spec on the older etcd",
    |_, world| world.wanted_version == Minor::Older && world.meets_spec(false),
);

pub const UPGRADED: Goal = (
    "the cluster meets its spec on the newer etcd",
    |_, world| world.wanted_version == Minor::Newer && world.meets_spec(false),
);

pub const JOIN_DURING_A_DOWNGRADE: Goal = (
    "a learner is added while a downgrade is enabled",
    |_, world| {
        let cluster = world.cluster(world.latest());
        cluster.downgrading && cluster.list.learner().is_some()
    },
);

pub const TOO_NEW: Goal = ("an older etcd finds newer data", |_, world| {
    world.held().any(|data| data.damage == Some(Damage::TooNew))
});

pub const CLAIMS_REPLACED: Goal = (
    "the spec is met, and no deleted claim is left",
    |_, world| world.deleted_claims() == Set::NONE && world.meets_spec(false),
);

pub const HIBERNATED: Goal = ("no pod is left, and a quorum of volumes is", |_, world| {
    world.hosts.iter().all(|host| host.life == Life::Absent)
        && world.has_intact_quorum(world.latest(), Set::NONE)
});

pub const MOVED: Goal = ("every member is on the other storage class", |_, world| {
    world.class && world.meets_spec(false)
});

pub const MOVED_BACK: Goal = (
    "a member has moved, and is back on the first storage class",
    |_, world| !world.class && world.host(0).claim > 1 && world.meets_spec(false),
);
