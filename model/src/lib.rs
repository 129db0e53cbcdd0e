//! A world in which the real [`membership::Rules`] run against faults.
//!
//! [`Scenario`] is a stateright model of one bounded part of that world, and checks invariants 1
//! to 4. [`simulate`] walks a far larger part at random, and checks invariant 5 as well.
//! `docs/design.md` states the invariants and the bounds.

mod action;
mod call;
mod convert;
mod corruption;
mod decide;
mod etcd;
mod event;
mod fault;
mod goals;
mod judge;
mod restore;
mod round;
mod scenario;
mod simulation;
mod versions;
mod world;

pub mod scenarios;

pub use judge::Invariant;
pub use scenario::{Counterexample, Outcome, Scenario};
pub use simulation::{Ending, Failure, simulate};
