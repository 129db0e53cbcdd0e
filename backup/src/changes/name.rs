//! A segment's name, which says all that a plan needs.

use std::fmt;

use jiff::Timestamp;

use super::segment::Position;
use crate::format::{TIME, parse_time};

const SUFFIX: &str = ".segment";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    pub start: Position,
    pub end: Position,
    /// All its changes had been received by then.
    pub time: Timestamp,
    /// The recorder had just seen that it lacked no change.
    pub is_current: bool,
    pub(super) key: u32,
    pub(super) chance: u32,
}

impl SegmentName {
    /// It only says that nothing has changed.
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    pub fn is_for(&self, store: &crate::Store) -> bool {
        self.key == store.key_id()
    }

    /// None for any file that is not ours.
    pub(super) fn parse(file: &str) -> Option<SegmentName> {
        let mut fields = file.strip_suffix(SUFFIX)?.split('-');
        let position = |text: &str| {
            let (revision, index) = text.split_once('.')?;
            Some(Position {
                revision: revision.parse().ok()?,
                index: index.parse().ok()?,
            })
        };
        let name = SegmentName {
            end: position(fields.next()?)?,
            start: position(fields.next()?)?,
            time: parse_time(fields.next()?)?,
            is_current: fields.next()? == "current",
            key: u32::from_str_radix(fields.next()?, 16).ok()?,
            chance: u32::from_str_radix(fields.next()?, 16).ok()?,
        };
        (name.start <= name.end && name.to_string() == file).then_some(name)
    }

    /// It sorts before the names of those that reach this position.
    pub(super) fn before(end: Position) -> String {
        format!("{:019}", end.revision)
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SegmentName {
            start,
            end,
            key,
            chance,
            ..
        } = self;
        let (revision, time) = (SegmentName::before(*end), self.time.strftime(TIME));
        let state = if self.is_current { "current" } else { "behind" };
        write!(
            f,
            "{revision}.{}-{}.{}",
            end.index, start.revision, start.index
        )?;
        write!(f, "-{time}-{state}-{key:08x}-{chance:08x}{SUFFIX}")
    }
}
