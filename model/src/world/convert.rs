//! Between the world's small numbers and the types that the rules take.

use membership::{
    ClusterId, Damage, DeadMember, Details, Etcd, Identity, Member, MemberId, MemberList, Ordinal,
    Pod, Prepared, Restore, Roster, Seed, Volume, steward::CAUGHT_UP_WITHIN,
};

use crate::world::etcd::{Id, List, Role};
use crate::world::restore::{Asker, Ready, Task};
use crate::world::round::{Phase, Report};
use crate::world::versions::Minor;
use crate::world::{At, Data, Order, RosterState, Set, pods};

/// The leader's commit index. A learner has applied all of it or nothing.
pub const COMMIT: u64 = 2 * CAUGHT_UP_WITHIN;

pub fn member_id(at: At, serial: u8) -> MemberId {
    MemberId(u64::from(at) << 8 | u64::from(serial))
}

pub fn pod_and_serial(member: MemberId) -> (At, u8) {
    ((member.0 >> 8) as u8, member.0 as u8)
}

pub fn cluster_id(cluster: u8) -> ClusterId {
    ClusterId(cluster.into())
}

pub fn id(identity: Identity) -> Id {
    Id {
        cluster: identity.cluster.0 as u8,
        serial: pod_and_serial(identity.member).1,
    }
}

pub fn volume(at: At, data: Option<Data>) -> Volume {
    let Some(data) = data else {
        return Volume::Empty;
    };
    let identity = Identity {
        cluster: cluster_id(data.id.cluster),
        member: member_id(at, data.id.serial),
    };
    match data.damage {
        None => Volume::Member(identity),
        Some(damage) => Volume::Damaged {
            identity: (damage != Damage::Wal).then_some(identity),
            damage,
        },
    }
}

pub fn member_list((cluster, list): (u8, List)) -> MemberList {
    let members = pods().filter_map(|at| {
        list.at(at).map(|entry| Member {
            id: member_id(at, entry.serial),
            pod: Some(Ordinal(at)),
            learner: entry.role != Role::Voter,
            started: entry.role != Role::Vacant,
            peer_urls: Vec::new(),
        })
    });
    MemberList {
        cluster: cluster_id(cluster),
        members: members.collect(),
    }
}

pub fn pod(at: At, report: Report) -> Pod {
    Pod {
        volume: volume(at, report.data),
        etcd: match report.phase {
            Phase::Stopped => Etcd::Stopped,
            Phase::Starting => Etcd::Starting,
            Phase::Learner { current } => Etcd::Learner {
                applied: if current { COMMIT } else { 0 },
            },
            Phase::Voter { leading, quorum } => Etcd::Voter { leading, quorum },
            Phase::Stopping => Etcd::Stopping,
        },
        roster: report.mounted.map(roster),
        prepared: report.ready.map(prepared),
    }
}

pub fn details(report: Report) -> Details {
    let is_downgrading = report.stored.is_some_and(|(_, flag)| flag);
    Details {
        etcd_version: Some(report.binary.version()),
        storage_version: report.stored.map(|(minor, _)| minor.version()),
        downgrade_target: is_downgrading.then(|| Minor::Older.version()),
        ..Details::default()
    }
}

pub fn ordinals(set: Set) -> Vec<Ordinal> {
    set.iter().map(Ordinal).collect()
}

pub fn prepared(ready: Ready) -> Prepared {
    Prepared {
        order: ready.task.to_string(),
        cluster: cluster_id(ready.id.cluster),
        origin: None,
    }
}

pub fn roster(state: RosterState) -> Roster {
    let dead_member = state.dead_member.map(|order| DeadMember {
        pod: Ordinal(order.at),
        member: order.serial.map(|serial| member_id(order.at, serial)),
        claim: order.claim.to_string(),
        out: order.out,
    });
    Roster {
        generation: state.generation.into(),
        cluster_id: state.pin.map(cluster_id),
        seed: state.seed.map(|pods| Seed {
            pods,
            from_backup: state.from_backup,
        }),
        replaced: (0..8)
            .filter(|it| state.has_replaced(*it))
            .map(cluster_id)
            .collect(),
        restore: state.task.map(|task| Restore {
            id: task.id.to_string(),
            request: task.asker.uid(),
            source: task.source,
            seed: Ordinal(task.seed),
            served: 0,
            auth: false,
            switched: task.switched,
            origin: None,
        }),
        dead_members: dead_member.into_iter().collect(),
        etcd_version: Some(state.version.version()),
        ..Roster::of_size(state.size)
    }
}

pub fn state(roster: &Roster) -> RosterState {
    assert!(roster.dead_members.len() <= 1, "evictions go one at a time");
    RosterState {
        generation: roster.generation as u8,
        size: roster.size,
        version: if roster.etcd_version == Some(Minor::Older.version()) {
            Minor::Older
        } else {
            Minor::Newer
        },
        pin: roster.cluster_id.map(|id| id.0 as u8),
        seed: roster.seed.map(|seed| seed.pods),
        from_backup: roster.awaits_backup(),
        replaced: roster.replaced.iter().fold(0, |bits, id| bits | 1 << id.0),
        task: roster.restore.as_ref().map(|order| Task {
            id: (order.id.rsplit('-').next().and_then(|it| it.parse().ok()))
                .expect("an order's ID ends in its generation"),
            asker: Asker::of(&order.request),
            source: order.source,
            seed: order.seed.0,
            switched: order.switched,
        }),
        dead_member: roster.dead_members.first().map(|dead_member| Order {
            at: dead_member.pod.0,
            serial: dead_member.member.map(|member| pod_and_serial(member).1),
            claim: claim(&dead_member.claim),
            out: dead_member.out,
        }),
    }
}

pub fn claim(uid: &str) -> u8 {
    uid.parse().expect("the rules copy a claim's UID")
}
