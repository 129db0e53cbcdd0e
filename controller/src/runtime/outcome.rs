//! What the steps of one reconciliation report besides their results. A step adds to it and goes
//! on, so that a refused Service, say, stops no repair.

use std::time::Duration;

use api::Reason;

use super::Event;
use super::calls::Error;

/// A reason with its message. It never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub reason: Reason,
    pub message: String,
}

impl Note {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Note {
        Note {
            reason,
            message: brief(message.as_ref()),
        }
    }
}

/// Text from pods and servers is of any length, and status must stay small.
pub fn brief(text: &str) -> String {
    const MOST_BYTES: usize = 1000;
    let text = text.trim();
    match text.get(..text.floor_char_boundary(MOST_BYTES)) {
        Some(start) if start.len() < text.len() => format!("{start}..."),
        Some(_) | None => text.into(),
    }
}

/// Joins a message and what lies behind it, if that is known.
pub fn with_cause(message: &str, cause: Option<&str>) -> String {
    match cause {
        Some(cause) => format!("{message}; {cause}"),
        None => message.into(),
    }
}

#[derive(Default)]
pub struct Outcome {
    pub problems: Vec<Note>,
    pub events: Vec<Event>,
    /// Something was written, so more will soon change.
    pub wrote: bool,
    /// A write lost a race, so the findings are incomplete.
    pub conflict: bool,
    /// The longest wait before the next reconciliation.
    pub requeue: Option<Duration>,
}

impl Outcome {
    /// Records a call's failure.
    pub fn check<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(Error::Stale(_)) => self.conflict = true,
            Err(error @ Error::Foreign { .. }) => {
                self.problem(Reason::NameTaken, error.to_string())
            }
            Err(
                error @ (Error::Failed { .. } | Error::Throttled { .. } | Error::Rejected { .. }),
            ) => self.problem(Reason::RequestFailed, error.to_string()),
        }
        None
    }

    /// Records a write, and returns whether it succeeded.
    pub fn check_write<T>(&mut self, result: Result<T, Error>) -> bool {
        let done = self.check(result).is_some();
        self.wrote |= done;
        done
    }

    pub fn problem(&mut self, reason: Reason, message: String) {
        self.problems.push(Note::new(reason, message));
    }

    pub fn has(&self, reason: Reason) -> bool {
        self.problems.iter().any(|it| it.reason == reason)
    }

    pub fn announce(&mut self, event: Event) {
        self.wrote = true;
        self.events.push(event);
    }

    pub fn requeue_within(&mut self, wait: Duration) {
        self.requeue = Some(self.requeue.map_or(wait, |it| it.min(wait)));
    }
}
