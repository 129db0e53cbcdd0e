//! A world in which the real [`membership::Rules`] run against faults.
//!
//! [`Scenario`] is a stateright model of one bounded part of that world, and checks invariants 1
//! to 4. [`simulate`] walks a far larger part at random, and checks invariant 5 as well.
//! `docs/design.md` states the invariants and the bounds.

mod goals;
mod scenario;
mod simulation;
mod world;

pub mod moving;
pub mod scenarios;

pub use scenario::{Counterexample, Outcome, Scenario};
pub use simulation::{Ending, Failure, simulate};
pub use world::Invariant;
