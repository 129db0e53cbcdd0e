//! The rules of etcd membership: an observation goes in, and one step or a typed reason to wait
//! comes out. Nothing here does I/O or reads a clock, so the model check calls the same code as
//! the launcher and the controller.
//!
//! | Actor | Rule |
//! |---|---|
//! | every launcher | [`start`], [`probes`], [`clients`] |
//! | the launcher beside the leader | [`steward`], [`alarms`], [`upkeep`], [`users`] |
//! | the controller | [`size`], [`dead_member`], [`storage`], [`rollout`], [`stopping`], [`restore`] |
//! | the controller, and the Jobs of a move | [`fence`] |

mod details;
mod flags;
mod format;
mod hints;
mod ids;
mod members;
mod pod;
mod report;
mod revision;
mod roster;
mod rules;
mod store;
mod version;

pub mod alarms;
pub mod clients;
pub mod dead_member;
pub mod downgrade;
pub mod fence;
pub mod hashes;
pub mod probes;
pub mod restore;
pub mod rollout;
pub mod size;
pub mod start;
pub mod steward;
pub mod stopping;
pub mod storage;
pub mod survivor;
pub mod upkeep;
pub mod users;

pub use details::{Details, Fault, NoSpace, TlsDigests};
pub use flags::OWNED_FLAGS;
pub use format::FormatError;
pub use hints::Hints;
pub use ids::{ClusterId, Identity, MemberId, Ordinal};
pub use members::{Member, MemberList, Shortfall, quorum};
pub use pod::{Damage, Etcd, Pod, Pods, Prepared, Volume};
pub use report::Report;
pub use revision::first_revision;
pub use roster::{Automatic, DeadMember, MAX_SIZE, Restore, Roster, SEED, Seed, Source};
pub use rules::{Guard, Rules};
pub use store::Store;
pub use version::{Version, VersionError};
