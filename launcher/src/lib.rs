//! The entrypoint of an etcd pod. It observes, asks `membership` what to do, and does it.
//!
//! Four loops share one [`node::Node`]: the supervisor runs etcd, the steward changes membership
//! while this etcd leads, the address keeper follows the peers, and the servers answer probes and
//! requests for the report.

pub mod archive;
pub mod cli;
pub mod netconf;
pub mod volume;

mod defragment;
mod etcd;
mod install;
mod metrics;
mod move_in;
mod names;
mod node;
mod observe;
mod pace;
mod peers;
mod readiness;
mod restore;
mod roster_file;
mod routes;
mod run;
mod runtime;
mod secrets;
mod shutdown;
mod steward;
mod supervisor;

pub use install::install;
pub use restore::deliver::run as deliver;
pub use run::run;
