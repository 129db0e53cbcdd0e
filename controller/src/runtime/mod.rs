//! What every loop runs on: the watches and their cache, guarded calls to the API server, the Lease,
//! limits on concurrency, events and metrics.

pub mod cache;
pub mod calls;
pub mod causes;
pub mod concurrency;
pub mod lease;
pub mod metrics;
pub mod nodes;
mod object_metrics;
pub mod patch;
pub mod store;
pub mod stored;

mod event;
mod outcome;
mod scope;
mod slots;
mod watch;

pub use event::Event;
pub use outcome::{Note, Outcome, brief, with_cause};
pub use scope::{Context, Scope};
pub use slots::Slots;
