//! The harness of the end-to-end tests, the demo and the benchmarks. It runs inside
//! `tests/lab/lab run`, and knows the product only by its public contract.
//!
//! ```ignore
//! #[test]
//! fn a_deleted_pod_returns() {
//!     e2e::shared(async |test| {
//!         let demo = test.ready_cluster(json!({"clusterSize": 3})).await?;
//!         let writer = demo.writer().await?;
//!         demo.delete_pod(1).await?;
//!         demo.ready().await?;
//!         demo.verify(writer).await
//!     });
//! }
//! ```
//!
//! A test that fails prints the status, events and logs of its namespace. With `E2E_KEEP=1` the
//! namespace also stays.

mod cluster;
mod diagnose;
mod etcd;
mod faults;
pub mod figures;
pub mod go_client;
mod history;
pub mod lab;
mod outside;
pub mod plain;
mod planned;
mod pods;
mod process;
mod resources;
pub mod soak;
mod standalone;
pub mod status;
pub mod store;
mod test;
mod turn;
mod undo;
mod verify;
mod volumes;
mod wait;
mod watch;
mod writer;

pub use cluster::Cluster;
pub use etcd::{Member, call, connect};
pub use faults::Block;
pub use process::{Frozen, Process, Signal};
pub use resources::resources;
pub use status::Status;
pub use test::{Test, exclusive, shared, shared_waiting};
pub use turn::Access;
pub use wait::{PATIENCE, holds, wait, wait_closely, wait_within};
pub use writer::{Record, Writer};

/// What nearly every test needs.
pub mod prelude {
    pub use std::time::{Duration, Instant};

    pub use anyhow::{Context, Result, bail, ensure};
    pub use serde_json::{Value, json};

    pub use crate::{Block, Cluster, Signal, Test, call, holds, lab, wait, wait_within};
}
