//! Several calls at once, since each may take until its deadline.

use std::thread;

/// Does the same for each item, all at once.
pub fn each<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|it| scope.spawn(|| work(it))).collect();
        threads.into_iter().map(join).collect()
    })
}

pub fn both<A: Send, B>(this: impl FnOnce() -> A + Send, that: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let this = scope.spawn(this);
        let that = that();
        (join(this), that)
    })
}

fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
