//! What a client of the controller needs: the resources, the reasons in their status, the names of a
//! cluster's objects and labels, the pods that work on its backups, and what those report.

pub mod plan;
#[cfg(feature = "resources")]
pub mod pods;
mod receipt;
mod recording;
#[cfg(feature = "resources")]
mod resources;
mod typed_duration;
mod typed_time;
pub mod usage;

pub use receipt::{Receipt, SourceFacts};
pub use recording::{Point, Recording, Window};
#[cfg(feature = "resources")]
pub use resources::*;
pub use typed_duration::parse_duration;
pub use typed_time::{parse_time, time_zone};
