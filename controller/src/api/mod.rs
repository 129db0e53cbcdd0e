//! Our four resources: their types, and the definitions generated from them.

mod backup;
mod cluster;
pub(crate) mod conditions;
pub mod crd;
mod duration;
pub(crate) mod free_form;
mod phase;
mod quantity;
mod restore;
mod rules;
mod schedule;
mod spec;
mod status;
mod store;
mod version_rules;

pub use backup::*;
pub(crate) use conditions::time;
pub use duration::Span;
pub use phase::Phase;
pub use quantity::Quantity;
pub use restore::*;
pub use schedule::*;
pub use spec::*;
pub use status::*;
pub use store::{Addressing, Store};
