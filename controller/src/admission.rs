//! Paces the passes, each of which takes memory: after a restart, or when a node fails, every
//! cluster is due at the same moment.

use std::time::Duration;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

const SEATS: usize = 8;
/// A pass that takes longer is waiting for somebody. It goes on without its seat, so that clusters
/// that do not answer hold up no others for long. Such passes are bounded only by their deadlines.
const LONGEST_STAY: Duration = Duration::from_millis(100);

/// Edits have seats of their own, and so never queue behind polls.
pub struct Admission {
    edits: Semaphore,
    routine: Semaphore,
}

pub struct Seat<'a> {
    _permit: Option<SemaphorePermit<'a>>,
}

impl Default for Admission {
    fn default() -> Self {
        Admission {
            edits: Semaphore::new(SEATS),
            routine: Semaphore::new(SEATS),
        }
    }
}

impl Admission {
    /// `is_edited` is asked again whenever `bell` rings. The pass must read the cache only after
    /// this, which takes the news with it.
    pub async fn seat(&self, bell: &Notify, mut is_edited: impl FnMut() -> bool) -> Seat<'_> {
        let edit = async {
            while !is_edited() {
                bell.notified().await;
            }
            self.edits.acquire().await
        };
        tokio::select! {
            biased;
            permit = edit => Seat { _permit: permit.ok() },
            permit = self.routine.acquire() => Seat { _permit: permit.ok() },
        }
    }
}

impl Seat<'_> {
    /// The pass is boxed, so that a task at rest does not keep the room for one.
    pub async fn run<P: Future>(self, pass: impl FnOnce() -> P) -> P::Output {
        let mut pass = Box::pin(pass());
        if let Ok(outcome) = tokio::time::timeout(LONGEST_STAY, &mut pass).await {
            return outcome;
        }
        drop(self);
        pass.await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::pending;
    use std::pin::pin;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    async fn all_routine_seats<'a>(admission: &'a Admission, bell: &Notify) -> Vec<Seat<'a>> {
        join_all((0..SEATS).map(|_| admission.seat(bell, || false))).await
    }

    #[tokio::test]
    async fn a_cluster_that_is_edited_while_it_queues_goes_ahead() {
        let (admission, bell, edited) = (Admission::default(), Notify::new(), Cell::new(false));
        let _taken = all_routine_seats(&admission, &bell).await;
        let mut waiting = pin!(admission.seat(&bell, || edited.get()));
        bell.notify_one();
        assert!(waiting.as_mut().now_or_never().is_none());
        edited.set(true);
        bell.notify_one();
        assert!(waiting.now_or_never().is_some());
    }

    #[tokio::test]
    async fn passes_that_never_end_give_up_their_seats() {
        let (admission, bell) = (Admission::default(), Notify::new());
        let taken = all_routine_seats(&admission, &bell).await;
        let stuck = join_all(taken.into_iter().map(|seat| seat.run(pending::<()>)));
        let next = async {
            tokio::select! {
                _ = stuck => false,
                _ = admission.seat(&bell, || false) => true,
            }
        };
        assert_eq!(
            tokio::time::timeout(Duration::from_secs(60), next).await,
            Ok(true)
        );
    }
}
