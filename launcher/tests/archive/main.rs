//! The backup commands, run as a user would: against real etcd and real stores, all on loopback.

mod access;
mod bad_input;
mod choices;
mod continuous;
mod faults;
mod fixtures;
mod harness;
mod looking;
mod padding;
mod snapshots;
mod stores;
