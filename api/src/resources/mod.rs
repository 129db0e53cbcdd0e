//! Our resources: their types, and the definitions generated from them.

mod backup;
mod cluster;
pub mod conditions;
pub mod crd;
pub mod duration;
pub mod free_form;
pub mod names;
mod phase;
mod quantity;
mod reasons;
#[cfg(test)]
mod reference;
mod restore;
mod rules;
mod schedule;
mod spec;
mod status;
mod store;
mod user;
mod version_rules;

pub use backup::*;
pub use conditions::time;
pub use duration::Span;
pub use phase::Phase;
pub use quantity::Quantity;
pub use reasons::{BackupReason, Outlook, Reason, RestoreReason, UserReason};
pub use restore::*;
pub use schedule::*;
pub use spec::*;
pub use status::*;
pub use store::{Addressing, Store};
pub use user::*;
