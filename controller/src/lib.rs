//! Turns each `EtcdCluster` into a StatefulSet of launchers, and says in its status how it fares.
//!
//! The controller never talks to etcd. It renders objects, writes the roster and reads reports;
//! every step that touches membership is decided by the `membership` crate.

pub mod api;
pub mod manifests;
pub mod names;
pub mod run;

mod admission;
mod backups;
mod config;
mod jobs;
mod kubernetes;
mod lease;
mod metrics;
mod pass;
mod placement;
mod pods;
mod reasons;
mod reconcile;
#[cfg(test)]
mod reference;
mod render;
mod reports;
mod startup;
mod status;
mod tasks;
mod tls;
mod versions;
mod view;
