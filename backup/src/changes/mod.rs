//! Continuous backup. A cluster's past is a *base*, which is any backup, and the changes after it,
//! which are stored in *segments*.

mod fold;
mod moment;
mod name;
mod objects;
pub mod segment;
#[cfg(test)]
mod tests;
mod timeline;

pub use fold::{Sink, compact};
pub(crate) use moment::describe;
pub use moment::{Moment, Wanted};
pub use name::SegmentName;
pub use timeline::Timeline;

/// The directory beside the backups.
pub(crate) const CHANGES: &str = "changes";
