//! The comparison of hashes and the alarms that follow from it, on members 1 to 3, of which 1 leads.

use membership::alarms::{Alarm, AlarmKind, Call, Observation, next};
use membership::hashes::{Comparison, Hash};
use membership::{ClusterId, Member, MemberId, MemberList};

fn list() -> MemberList {
    let members = (1..=3).map(|id| Member {
        id: MemberId(id),
        pod: None,
        learner: false,
        started: true,
        peer_urls: Vec::new(),
    });
    MemberList {
        cluster: ClusterId(1),
        members: members.collect(),
    }
}

/// Each hash is its value and its compaction.
fn compare(hashes: &[(u32, i64)]) -> Comparison {
    let hashes = hashes.iter().map(|&(value, compacted)| Hash {
        compacted,
        revision: 9,
        value,
    });
    Comparison::of(&(1..).map(MemberId).zip(hashes).collect(), &list())
}

fn corrupt(member: u64) -> Alarm {
    Alarm {
        member: MemberId(member),
        kind: AlarmKind::Corrupt,
    }
}

fn no_space(member: u64) -> Alarm {
    Alarm {
        kind: AlarmKind::NoSpace,
        ..corrupt(member)
    }
}

fn calls(alarms: &[Alarm], hashes: &[(u32, i64)], change: fn(&mut Observation)) -> Vec<Call> {
    let (list, comparison) = (list(), compare(hashes));
    let mut seen = Observation {
        me: MemberId(1),
        alarms,
        list: &list,
        comparison: Some(&comparison),
        disks_are_short: false,
        has_3_5: false,
    };
    change(&mut seen);
    next(&seen)
}

#[test]
fn only_hashes_of_the_same_history_compare() {
    assert_eq!(compare(&[(9, 1), (7, 1), (7, 1)]).corrupt(), [MemberId(1)]);
    assert_eq!(compare(&[(7, 2), (9, 1), (7, 2)]).corrupt(), []);
    assert_eq!(compare(&[(7, 2), (9, 1)]), Comparison::Inconclusive);
    assert_eq!(compare(&[(7, 1), (9, 1)]), Comparison::Split);
}

#[test]
fn misplaced_blame_moves_to_the_corrupt_leader_before_it_is_lifted() {
    let hashes = [(9, 1), (7, 1), (7, 1)];
    for wrong in [corrupt(2), corrupt(0)] {
        assert_eq!(calls(&[wrong], &hashes, |_| {}), [Call::Raise(corrupt(1))]);
        assert_eq!(
            calls(&[wrong, corrupt(1)], &hashes, |_| {}),
            [Call::Disarm(wrong)]
        );
    }
}

#[test]
fn without_a_majority_writes_stop_until_every_voter_is_compared() {
    assert_eq!(
        calls(&[], &[(7, 1), (9, 1)], |_| {}),
        [Call::Raise(corrupt(0))]
    );
    assert_eq!(calls(&[corrupt(0)], &[(7, 1); 2], |_| {}), []);
    assert_eq!(
        calls(&[corrupt(0)], &[(7, 1); 3], |_| {}),
        [Call::Disarm(corrupt(0))]
    );
}

#[test]
fn on_3_5_clearing_one_kind_of_alarm_leaves_the_other_in_force() {
    let old: fn(&mut Observation) = |seen| seen.has_3_5 = true;
    assert_eq!(calls(&[no_space(8), corrupt(3)], &[], old), []);
    assert_eq!(
        calls(&[no_space(2), corrupt(8)], &[], old),
        [
            Call::Disarm(no_space(2)),
            Call::Disarm(corrupt(8)),
            Call::Raise(no_space(1))
        ]
    );
}

#[test]
fn short_disks_stop_writes() {
    let short: fn(&mut Observation) = |seen| seen.disks_are_short = true;
    assert_eq!(calls(&[], &[], short), [Call::Raise(no_space(1))]);
    assert_eq!(calls(&[no_space(8)], &[], short), []);
    assert_eq!(
        calls(&[no_space(8)], &[], |_| {}),
        [Call::Disarm(no_space(8))]
    );
}
