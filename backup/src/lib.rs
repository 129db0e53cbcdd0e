//! Backups of etcd: their format, the stores that hold them, and building etcd's data from one.
//!
//! A snapshot streams through in both directions and is checked on the way. The format is
//! described in `docs/backup-format.md`.

mod catalog;
mod changes;
mod digest;
mod download;
mod format;
mod rebuild;
mod retention;
mod snapshot;
mod store;
mod upload;

pub use catalog::{Backup, list};
pub use changes::segment::{Change, KeyValue, Position, Segment};
pub use changes::{Moment, SegmentName, Sink, Timeline, Wanted, compact};
pub use digest::Digest;
pub use download::Download;
pub use format::{AuthState, Metadata};
pub use rebuild::{Invocation, Rebuild, check_versions};
pub use retention::{Pruned, Retention, Tiers, delete_cluster, mark_verified, prune};
pub use snapshot::{
    Facts, Inspector, Revision, clear_alarms, database_length, inspect_database, read_bucket,
    read_revisions,
};
pub use store::{Store, StoreOptions, parse_duration};
pub use upload::{BadSource, Origin, Upload};
