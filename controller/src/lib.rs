//! Turns each `EtcdCluster` into a StatefulSet of launchers, and says in its status how it fares.
//!
//! The controller never talks to etcd. It renders objects, writes the roster and reads reports;
//! every step that touches membership is decided by the `membership` crate.
//!
//! `reconcile` is the EtcdCluster loop. The other modules stand beside it, and only `tasks` imports it.

pub mod manifests;
pub mod run;

mod backups;
mod config;
mod jobs;
mod observed;
mod placement;
mod pods;
mod reconcile;
mod render;
mod restores;
mod roster;
mod runtime;
mod startup;
mod status;
mod tasks;
mod tls;
mod users;
mod versions;
