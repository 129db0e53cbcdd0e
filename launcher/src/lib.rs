//! The entrypoint of an etcd pod. It observes, asks `membership` what to do, and does it.
//!
//! Five loops share one [`node::Node`]: the supervisor runs etcd, the steward changes membership
//! while this etcd leads, the address keeper follows the peers, the log keeper bounds the raft log,
//! and the servers answer probes and requests for the report.

pub mod archive;
pub mod cli;
pub mod netconf;
pub mod volume;

mod comparison;
mod defragment;
mod etcd;
mod found;
mod install;
mod metrics;
mod move_in;
mod names;
mod node;
mod observe;
mod pace;
mod peers;
mod raft_log;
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

pub use found::run as found;
pub use install::install;
pub use restore::deliver::run as deliver;
pub use run::run;
