//! What a client of the controller needs: the four resources, the reasons in their status, the names
//! of a cluster's objects and labels, and the receipt of a backup.

mod receipt;
#[cfg(feature = "resources")]
mod resources;

pub use receipt::Receipt;
#[cfg(feature = "resources")]
pub use resources::*;
