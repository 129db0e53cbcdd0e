//! What the clients asked and were told. No value is written twice, so a value names its write.

use std::fmt;

use serde::Serialize;

/// 0 stands for a key that does not exist.
pub type Value = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Request {
    Get,
    Put(Value),
    Swap { from: Value, to: Value },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Answer {
    /// What a get read, or what a swap found in place of the value that it expected.
    Found(Value),
    Written {
        revision: i64,
    },
    /// It failed or timed out, so it may take effect at any later time, or never.
    Unknown,
}

/// Times are in microseconds from the start of the run.
#[derive(Clone, Debug, Serialize)]
pub struct Call {
    pub key: String,
    pub request: Request,
    pub answer: Answer,
    pub sent: i64,
    pub answered: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Event {
    pub revision: i64,
    pub key: String,
    pub value: Value,
}

/// A key at the end of the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Held {
    pub key: String,
    pub value: Value,
    /// etcd's count of the writes to it, which misses a lost one even if it was overwritten.
    pub writes: i64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct History {
    /// The revision of the first write. Unless others write too, each later one has one event.
    pub first_revision: i64,
    pub others_write: bool,
    pub calls: Vec<Call>,
    /// What each watcher received, across its reconnections.
    pub watches: Vec<Vec<Event>>,
    /// What each voter held in the end, by key.
    pub ends: Vec<Vec<Held>>,
}

impl Request {
    pub fn writes(self) -> Option<Value> {
        match self {
            Request::Get => None,
            Request::Put(value) | Request::Swap { to: value, .. } => Some(value),
        }
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut read, mut written, mut unknown) = (0, 0, 0);
        for call in &self.calls {
            match call.answer {
                Answer::Found(_) => read += 1,
                Answer::Written { .. } => written += 1,
                Answer::Unknown => unknown += 1,
            }
        }
        let events: usize = self.watches.iter().map(Vec::len).sum();
        write!(
            f,
            "{read} reads, {written} writes, {unknown} unknown outcomes, {events} watch events"
        )
    }
}
