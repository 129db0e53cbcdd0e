//! What a client of the controller needs: the four resources, the reasons in their status, the names
//! of a cluster's objects and labels, and the receipt of a backup.

mod receipt;
#[cfg(feature = "resources")]
mod resources;
mod typed_duration;

pub use receipt::Receipt;
#[cfg(feature = "resources")]
pub use resources::*;
pub use typed_duration::parse_duration;
