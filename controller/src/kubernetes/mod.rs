//! All traffic with the Kubernetes API: watches into a cache, and guarded writes.

pub mod cache;
pub mod calls;
pub mod nodes;
pub mod patch;
pub mod store;
pub mod stored;

mod watch;
