//! A short fault run. `make soak` is the long one.

use e2e::soak::{self, Schedule};

#[test]
fn alone_one_fault_of_each_kind_leaves_a_linearizable_history() {
    e2e::exclusive(async |test| soak::run(test, &Schedule::one_of_each(1), false).await);
}
