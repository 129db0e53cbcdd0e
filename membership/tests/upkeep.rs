//! The steward's maintenance, on three members of which the first leads.

use std::collections::BTreeMap;

use membership::upkeep::{Observation, Step, Wait, next};
use membership::{
    Automatic, ClusterId, Etcd, Member, MemberId, MemberList, Ordinal, Pod, Pods, Store, Volume,
};

const MB: u64 = 1 << 20;

struct Cluster {
    list: MemberList,
    pods: Pods,
    stores: BTreeMap<Ordinal, Store>,
    automatic: Automatic,
    no_space: bool,
    corrupt: bool,
    compacted: Option<i64>,
}

/// Each member's size and use in MiB, under a quota of 1000.
fn cluster(databases: &[(u64, u64)]) -> Cluster {
    let pods = Ordinal::below(databases.len() as u8);
    let members = pods.clone().map(|pod| Member {
        id: MemberId(pod.0.into()),
        pod: Some(pod),
        learner: false,
        started: true,
        peer_urls: Vec::new(),
    });
    let list = MemberList {
        cluster: ClusterId(1),
        members: members.collect(),
    };
    let report = |member: &Member| Pod {
        volume: Volume::Member(list.identity(member)),
        etcd: Etcd::Voter {
            leading: member.id.0 == 0,
            quorum: true,
        },
        roster: None,
        prepared: None,
    };
    let store = |&(size, in_use): &(u64, u64)| Store {
        size: size * MB,
        in_use: in_use * MB,
        quota: 1000 * MB,
        disk_free: 5000 * MB,
        ..Store::default()
    };
    Cluster {
        pods: pods.clone().zip(list.members.iter().map(report)).collect(),
        stores: pods.zip(databases.iter().map(store)).collect(),
        automatic: Automatic::default(),
        no_space: false,
        corrupt: false,
        compacted: None,
        list,
    }
}

impl Cluster {
    fn next(&self) -> Result<Step, Wait> {
        let Cluster {
            list,
            pods,
            stores,
            automatic,
            no_space,
            corrupt,
            compacted,
        } = self;
        next(&Observation {
            me: MemberId(0),
            list,
            pods,
            stores,
            automatic: *automatic,
            no_space: *no_space,
            corrupt: *corrupt,
            compacted: *compacted,
        })
    }

    fn store(&mut self, pod: u8) -> &mut Store {
        self.stores.get_mut(&Ordinal(pod)).unwrap()
    }
}

#[test]
fn a_little_waste_is_left_alone() {
    assert_eq!(
        cluster(&[(90, 1), (500, 300), (700, 400)]).next(),
        Err(Wait::Settled)
    );
}

#[test]
fn followers_go_first_and_the_leader_hands_over_before_its_turn() {
    assert_eq!(
        cluster(&[(500, 10), (10, 10), (500, 10)]).next(),
        Ok(Step::Defragment(Ordinal(2)))
    );
    assert_eq!(
        cluster(&[(500, 10), (10, 10), (10, 10)]).next(),
        Ok(Step::HandOver { to: MemberId(1) })
    );
}

#[test]
fn nobody_is_defragmented_while_another_member_is_out() {
    let mut busy = cluster(&[(500, 10); 3]);
    busy.store(1).defragmenting = true;
    assert_eq!(busy.next(), Err(Wait::Busy));
    let mut down = cluster(&[(500, 10); 3]);
    down.pods.remove(&Ordinal(2));
    assert_eq!(down.next(), Err(Wait::Busy));
}

#[test]
fn a_member_short_of_disk_is_skipped_and_then_reported() {
    let mut short = cluster(&[(10, 10), (700, 300), (700, 300)]);
    short.store(1).disk_free = 300 * MB;
    assert_eq!(short.next(), Ok(Step::Defragment(Ordinal(2))));
    short.store(2).size = 300 * MB;
    assert!(matches!(
        short.next(),
        Err(Wait::NoRoom {
            pod: Ordinal(1),
            ..
        })
    ));
}

#[test]
fn a_lone_member_pauses_only_to_keep_taking_writes() {
    assert_eq!(cluster(&[(700, 10)]).next(), Err(Wait::Settled));
    assert_eq!(cluster(&[(950, 900)]).next(), Err(Wait::Settled));
    for database in [(900, 10), (999, 900)] {
        assert_eq!(
            cluster(&[database]).next(),
            Ok(Step::Defragment(Ordinal(0)))
        );
    }
}

#[test]
fn history_is_kept_where_a_defragmentation_is_enough() {
    let mut full = cluster(&[(1000, 500)]);
    full.no_space = true;
    assert_eq!(full.next(), Ok(Step::Defragment(Ordinal(0))));
    full.store(0).size = 500 * MB;
    assert_eq!(full.next(), Ok(Step::ClearNoSpace));
    full.corrupt = true;
    assert_eq!(full.next(), Err(Wait::Busy));
}

#[test]
fn writes_stay_refused_while_the_disks_of_a_majority_are_short() {
    let mut short = cluster(&[(100, 100); 3]);
    (short.no_space, short.compacted) = (true, Some(7));
    for pod in [1, 2] {
        (short.store(pod).disk_is_short, short.store(pod).disk_free) = (true, 70 * MB);
    }
    assert_eq!(short.next(), Err(Wait::DisksShort));
    short.store(1).disk_is_short = false;
    assert_eq!(short.next(), Ok(Step::ClearNoSpace));
}

#[test]
fn live_keys_that_fill_the_quota_are_tried_once_and_cleared_when_it_rises() {
    let mut full = cluster(&[(1000, 990); 3]);
    full.no_space = true;
    assert_eq!(full.next(), Ok(Step::Compact));
    full.compacted = Some(7);
    assert_eq!(full.next(), Ok(Step::Defragment(Ordinal(1))));
    (0..3).for_each(|pod| full.store(pod).defragmented_after = Some(7));
    assert_eq!(full.next(), Err(Wait::QuotaTooSmall { quota: 1000 * MB }));
    (0..3).for_each(|pod| full.store(pod).quota = 2000 * MB);
    assert_eq!(full.next(), Ok(Step::ClearNoSpace));
}

#[test]
fn both_kinds_can_be_turned_off() {
    let mut off = cluster(&[(1000, 10); 3]);
    off.automatic = Automatic {
        defragment: false,
        clear_no_space: false,
    };
    assert_eq!(off.next(), Err(Wait::Settled));
    off.no_space = true;
    assert_eq!(off.next(), Err(Wait::TurnedOff));
}
