//! A short fault run. `make soak` is the long one.

use e2e::soak::{self, Schedule};

#[test]
fn alone_one_fault_of_each_kind_leaves_a_linearizable_history() {
    e2e::exclusive(async |test| soak::run(test, &Schedule::one_of_each(1), false, 1).await);
}

#[test]
#[ignore = "long: make test-long"]
fn alone_corruption_a_move_an_upgrade_and_a_restore_leave_a_linearizable_history() {
    e2e::exclusive(async |test| soak::run(test, &Schedule::one_of_each_other(1), true, 1).await);
}
