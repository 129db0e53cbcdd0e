//! A segment's content, beneath compression and encryption: a run of changes with nothing missing.

use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::bytes::{Buf, Bytes};

const SIGNATURE: &[u8] = b"etcdsegm";
const FORMAT: u8 = 1;
/// A segment is ended once it has this many bytes.
const FULL: usize = 2 << 20;
/// No more is read. It leaves room for a value six times the largest that etcd recommends.
pub const LARGEST: usize = 64 << 20;
/// More than a full segment can have, as each change takes at least 16 bytes.
const MOST_CHANGES: usize = FULL / 16 + 1;

/// The place just before one change. A revision can have any number of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub revision: i64,
    pub index: u32,
}

impl Position {
    pub fn after(revision: i64) -> Position {
        Position {
            revision: revision.saturating_add(1),
            index: 0,
        }
    }

    /// The last revision that lies wholly before it.
    pub fn complete(self) -> i64 {
        self.revision.saturating_sub(1)
    }

    /// Moves past a change of this revision, and returns where that is. `None` if it leaves one out.
    fn pass(&mut self, revision: i64) -> Option<Position> {
        let mut at = *self;
        if at.index > 0 && revision != at.revision {
            at = Position::after(at.revision);
        }
        let index = at
            .index
            .checked_add(1)
            .filter(|_| revision == at.revision)?;
        *self = Position { revision, index };
        Some(at)
    }
}

/// etcd's `mvccpb.KeyValue`.
#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Change {
    #[prost(message, required, tag = "1")]
    pub kv: KeyValue,
    #[prost(bool, tag = "2")]
    pub deleted: bool,
    /// In microseconds since 1970.
    #[prost(sfixed64, required, tag = "3")]
    pub received: i64,
    /// It was made while the recorder was not watching, and so perhaps long before it was received.
    #[prost(bool, tag = "4")]
    pub late: bool,
    /// The seconds that the key's lease was granted for. Zero if it had ended before we could ask.
    #[prost(int64, tag = "5")]
    pub ttl: i64,
}

/// One that is being filled.
pub struct Segment {
    pub start: Position,
    pub end: Position,
    changes: Vec<u8>,
}

impl Segment {
    pub fn at(start: Position) -> Segment {
        Segment {
            start,
            end: start,
            changes: Vec::new(),
        }
    }

    pub fn push(&mut self, change: &Change) -> Result<()> {
        let revision = change.kv.mod_revision;
        ensure!(
            change.encoded_len() < LARGEST - 2 * FULL,
            "a value of revision {revision} is too large to record"
        );
        let due = self.end.revision;
        (self.end.pass(revision))
            .with_context(|| format!("revision {revision} came in place of {due}"))?;
        Ok(change.encode_length_delimited(&mut self.changes)?)
    }

    /// Notes that the last change was the last of its revision.
    pub fn end_revision(&mut self) {
        if self.end.index > 0 {
            self.end = Position::after(self.end.revision);
        }
    }

    pub fn is_full(&self) -> bool {
        self.changes.len() >= FULL
    }

    /// The name is part of it, so that one segment cannot pass for another.
    pub fn encode(&self, name: &str) -> Vec<u8> {
        let start = [FORMAT, name.len() as u8];
        let mut plain = [SIGNATURE, &start, name.as_bytes(), &self.changes].concat();
        plain.extend(crc32c::crc32c(&plain).to_le_bytes());
        plain
    }

    pub fn decode(
        plain: Bytes,
        name: &str,
        (start, end): (Position, Position),
    ) -> Result<Vec<(Position, Change)>> {
        ensure!(
            plain.len() <= LARGEST,
            "it holds more than {} MiB",
            LARGEST >> 20
        );
        let (content, sum) = plain.split_last_chunk().context("it is truncated")?;
        let versioned = content
            .strip_prefix(SIGNATURE)
            .and_then(<[u8]>::split_first);
        let (format, named) = versioned.context("it is no segment")?;
        ensure!(
            crc32c::crc32c(content) == u32::from_le_bytes(*sum),
            "it does not match its checksum"
        );
        ensure!(
            *format == FORMAT,
            "it is in segment format {format}, which needs a newer etcd-launcher"
        );
        let rest = (named.strip_prefix(&[name.len() as u8]))
            .and_then(|rest| rest.strip_prefix(name.as_bytes()))
            .context("it was written under another name")?;
        let (mut rest, mut at, mut changes) = (plain.slice_ref(rest), start, Vec::new());
        while rest.has_remaining() {
            ensure!(
                changes.len() < MOST_CHANGES,
                "it holds more than {MOST_CHANGES} changes"
            );
            let change = Change::decode_length_delimited(&mut rest)?;
            let position = at.pass(change.kv.mod_revision);
            changes.push((position.context("its revisions are out of order")?, change));
        }
        ensure!(
            at == end || (at.index > 0 && Position::after(at.revision) == end),
            "it does not end where its name says"
        );
        Ok(changes)
    }
}
