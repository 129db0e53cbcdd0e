//! The judge accepts a sound history, and rejects each way of spoiling it.

use super::Answer::{Found, Unknown, Written};
use super::Request::{Get, Put, Swap};
use super::*;

const KEY: &str = "k";

/// Adds a call that starts after all others have ended.
fn then(history: &mut History, request: Request, answer: Answer) {
    let sent = 10 * history.calls.len() as i64;
    history.calls.push(Call {
        key: KEY.into(),
        request,
        answer,
        sent,
        answered: sent + 5,
    });
}

/// The values 1, 2 and 3 are written at revisions 11, 12 and 13. The last of these writes timed
/// out and landed late; the write of 9 timed out and never did.
fn sound() -> History {
    let events = (1..=3).map(|value| Event {
        revision: 10 + value as i64,
        key: KEY.into(),
        value,
    });
    let mut history = History {
        first_revision: 11,
        others_write: false,
        calls: Vec::new(),
        watches: vec![events.collect(); 2],
        ends: vec![
            vec![Held {
                key: KEY.into(),
                value: 3,
                writes: 3
            }];
            3
        ],
    };
    for (request, answer) in [
        (Get, Found(0)),
        (Put(1), Written { revision: 11 }),
        (Swap { from: 1, to: 2 }, Written { revision: 12 }),
        (Swap { from: 1, to: 8 }, Found(2)),
        (Put(9), Unknown),
        (Put(3), Unknown),
        (Get, Unknown),
        (Get, Found(2)),
        (Get, Found(3)),
    ] {
        then(&mut history, request, answer);
    }
    history
}

fn spoiled(spoil: impl FnOnce(&mut History)) -> Violation {
    let mut history = sound();
    spoil(&mut history);
    judge(&history).unwrap_err()
}

fn not_linearizable() -> Violation {
    Violation::NotLinearizable { key: KEY.into() }
}

#[test]
fn a_write_that_timed_out_may_land_late_or_never() {
    assert_eq!(judge(&sound()), Ok(()));
}

#[test]
fn a_read_may_miss_a_write_that_it_overlaps() {
    let mut history = sound();
    history.calls[7].answer = Found(1);
    history.calls[7].sent = history.calls[2].sent + 1;
    assert_eq!(judge(&history), Ok(()));
}

#[test]
fn a_stale_or_invented_read_is_rejected() {
    assert_eq!(
        spoiled(|it| it.calls[7].answer = Found(1)),
        not_linearizable()
    );
    for value in [0, 2, 8, 77] {
        assert_eq!(
            spoiled(|it| then(it, Get, Found(value))),
            not_linearizable()
        );
    }
}

#[test]
fn a_swap_with_the_wrong_outcome_is_rejected() {
    assert_eq!(
        spoiled(|it| then(it, Swap { from: 1, to: 4 }, Written { revision: 14 })),
        not_linearizable()
    );
    assert_eq!(
        spoiled(|it| then(it, Swap { from: 3, to: 4 }, Found(3))),
        not_linearizable()
    );
}

#[test]
fn a_lost_write_is_rejected_even_if_nobody_read_it() {
    let lost = spoiled(|it| then(it, Put(4), Written { revision: 14 }));
    assert_eq!(lost, Violation::WriteWithoutEvent { revision: 14 });
    assert_eq!(
        spoiled(|it| it.ends[1][0].writes = 2),
        Violation::WrongEnd { pod: 1 }
    );
    assert_eq!(
        spoiled(|it| it.ends[2].clear()),
        Violation::WrongEnd { pod: 2 }
    );
}

#[test]
fn beside_other_writers_a_missed_or_repeated_event_is_rejected_too() {
    let shared = |spoil: fn(&mut Vec<Event>)| {
        spoiled(|it| {
            it.others_write = true;
            it.watches.iter_mut().for_each(spoil);
        })
    };
    let (missed, repeated) = (
        shared(|it| drop(it.remove(1))),
        shared(|it| it.extend_from_within(2..)),
    );
    assert!(matches!(
        missed,
        Violation::WriteWithoutEvent { .. } | Violation::WrongEnd { .. }
    ));
    assert!(matches!(repeated, Violation::WatchSkips { .. }));
}

#[test]
fn a_missed_reordered_or_repeated_event_is_rejected() {
    let skips = |expected, got| Violation::WatchSkips { expected, got };
    assert_eq!(spoiled(|it| drop(it.watches[1].remove(0))), skips(11, 12));
    assert_eq!(spoiled(|it| drop(it.watches[1].remove(1))), skips(12, 13));
    assert_eq!(spoiled(|it| it.watches[0].swap(1, 2)), skips(12, 13));
    assert_eq!(
        spoiled(|it| it.watches[0].extend_from_within(2..)),
        skips(14, 13)
    );
    assert_eq!(
        spoiled(|it| it.watches[1].truncate(2)),
        Violation::WatchesDiffer
    );
}

#[test]
fn an_event_of_a_refused_swap_is_rejected() {
    let stray = spoiled(|it| it.watches.iter_mut().for_each(|events| events[2].value = 8));
    assert_eq!(stray, Violation::StrayEvent { revision: 13 });
}

#[test]
fn an_empty_history_is_no_pass() {
    let history = History {
        watches: vec![Vec::new()],
        ends: vec![Vec::new()],
        ..History::default()
    };
    assert_eq!(judge(&history), Err(Violation::Vacuous));
}
