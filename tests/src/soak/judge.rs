//! Judges a history: calls are linearizable, watches are complete, and no write is lost.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation};

use super::history::{Answer, Call, Event, Held, History, Request, Value};

const SEARCH_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    NotLinearizable {
        key: String,
    },
    /// The search ran out of time, which is no pass.
    Undecided {
        key: String,
    },
    WatchSkips {
        expected: i64,
        got: i64,
    },
    WatchesDiffer,
    /// The event repeats a write, or matches none that can have happened.
    StrayEvent {
        revision: i64,
    },
    /// An acknowledged write is not in the events, at the revision that it was given.
    WriteWithoutEvent {
        revision: i64,
    },
    /// A voter ended with something else than the events add up to.
    WrongEnd {
        pod: usize,
    },
    /// A history without reads, writes, swaps, watches or an end shows nothing.
    Vacuous,
}

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the history is rejected: {self:?}")
    }
}

impl std::error::Error for Violation {}

pub fn judge(history: &History) -> Result<(), Violation> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for call in &history.calls {
        keys.entry(call.key.as_str()).or_default().push(call);
    }
    for (key, calls) in keys {
        check_key(key, &calls)?;
    }
    let events = check_watches(history)?;
    check_writes(&history.calls, events)?;
    check_ends(&history.ends, events)?;

    let did = |wanted: fn(&Call) -> bool| history.calls.iter().any(wanted);
    let read = did(|it| matches!((it.request, it.answer), (Request::Get, Answer::Found(1..))));
    let swapped = did(|it| {
        matches!(
            (it.request, it.answer),
            (Request::Swap { .. }, Answer::Written { .. })
        )
    });
    (read && swapped && !history.ends.is_empty())
        .then_some(())
        .ok_or(Violation::Vacuous)
}

#[derive(Clone, Debug)]
struct Register;

impl Model for Register {
    type State = Value;
    type Op = (Request, Answer);
    type Metadata = ();

    fn init() -> Value {
        0
    }

    fn step(&held: &Value, op: &(Request, Answer)) -> (bool, Value) {
        match *op {
            (Request::Get, answer) => (answer == Answer::Found(held), held),
            (Request::Put(value), _) => (true, value),
            (Request::Swap { from, .. }, Answer::Found(found)) => {
                (found == held && from != held, held)
            }
            (Request::Swap { from, to }, _) => (from == held, to),
        }
    }
}

/// A call with an unknown outcome has no end. If its value was read, it took effect. If not, no
/// answer depends on it and it is left out, since each one that stays can double the search.
fn check_key(key: &str, calls: &[&Call]) -> Result<(), Violation> {
    let was_read = |value| calls.iter().any(|call| call.answer == Answer::Found(value));
    let operations = calls.iter().filter_map(|call| {
        let return_time = match call.answer {
            Answer::Unknown => was_read(call.request.writes()?).then_some(i64::MAX)?,
            Answer::Found(_) | Answer::Written { .. } => call.answered,
        };
        Some(Operation::<Register> {
            client_id: None,
            call_time: call.sent,
            return_time,
            op: (call.request, call.answer),
            metadata: None,
        })
    });
    let key = key.to_owned();
    match porcupine_rs::check_operations_timeout(&Vec::from_iter(operations), SEARCH_LIMIT) {
        CheckResult::Ok => Ok(()),
        CheckResult::Illegal => Err(Violation::NotLinearizable { key }),
        CheckResult::Unknown => Err(Violation::Undecided { key }),
    }
}

/// Every watch has the same revisions, once and in order. Returns the events that they agree on.
fn check_watches(history: &History) -> Result<&[Event], Violation> {
    for events in &history.watches {
        let mut expected = history.first_revision;
        for event in events {
            if event.revision < expected || (event.revision > expected && !history.others_write) {
                return Err(Violation::WatchSkips {
                    expected,
                    got: event.revision,
                });
            }
            expected = event.revision + 1;
        }
    }
    let first = history.watches.first().ok_or(Violation::Vacuous)?;
    let agree = history.watches.iter().all(|events| events == first);
    agree
        .then_some(first.as_slice())
        .ok_or(Violation::WatchesDiffer)
}

fn check_writes(calls: &[Call], events: &[Event]) -> Result<(), Violation> {
    let revisions: HashMap<_, _> = events
        .iter()
        .map(|it| ((&it.key, it.value), it.revision))
        .collect();
    let mut possible = HashSet::new();
    for call in calls {
        let Some(value) = call.request.writes() else {
            continue;
        };
        let write = (&call.key, value);
        match call.answer {
            Answer::Written { revision } if revisions.get(&write) != Some(&revision) => {
                return Err(Violation::WriteWithoutEvent { revision });
            }
            Answer::Written { .. } | Answer::Unknown => drop(possible.insert(write)),
            Answer::Found(_) => {}
        }
    }
    match events
        .iter()
        .find(|it| !possible.remove(&(&it.key, it.value)))
    {
        Some(event) => Err(Violation::StrayEvent {
            revision: event.revision,
        }),
        None => Ok(()),
    }
}

fn check_ends(ends: &[Vec<Held>], events: &[Event]) -> Result<(), Violation> {
    let mut keys = BTreeMap::new();
    for Event { key, value, .. } in events {
        let writes = keys.get(key).map_or(0, |held: &Held| held.writes) + 1;
        keys.insert(
            key,
            Held {
                key: key.clone(),
                value: *value,
                writes,
            },
        );
    }
    match ends.iter().position(|end| !end.iter().eq(keys.values())) {
        Some(pod) => Err(Violation::WrongEnd { pod }),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests;
