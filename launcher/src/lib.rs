//! The entrypoint of an etcd pod. It observes, asks `membership` what to do, and does it.
//!
//! Six tasks share one `Local`: the supervisor runs etcd, the steward changes membership while this
//! etcd leads, `discovery` follows the peers' addresses, `raft_log` bounds the log, `clients::stalls`
//! disconnects clients that are not served, and the servers answer probes and requests for the report.
//! Each publishes its own state there.

pub mod archive;
pub mod cli;
pub mod netconf;
pub mod volume;

mod clients;
mod comparison;
mod defragment;
mod discovery;
mod etcd;
mod etcdctl;
mod found;
mod gate;
mod handover;
mod install;
mod local;
mod metrics;
mod move_in;
mod names;
mod options;
mod pace;
mod page_cache;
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
mod sockets;
mod steward;
mod supervisor;
mod sync;
mod usage;
mod users_file;
mod watch;

pub use etcdctl::run as etcdctl;
pub use found::run as found;
pub use install::install;
pub use restore::deliver::run as deliver;
pub use restore::moving::run as move_data;
pub use run::run;
pub use usage::run as usage;
