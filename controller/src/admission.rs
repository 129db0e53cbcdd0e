//! Paces the passes. After a restart, or when many clusters are applied together, all are due at the
//! same moment. Let in at once, they would fill our memory, and flood the API server until every
//! call timed out.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

const SEATS: usize = 8;
/// A pass whose pods take longer goes on without its seat, so that clusters that do not answer hold
/// up no others for long.
const STAY_FOR_PODS: Duration = Duration::from_millis(200);
/// A busy API server should slow all passes down, but one namespace's hung webhook not stop them.
const LONGEST_STAY: Duration = Duration::from_secs(3);

/// Edits have seats of their own, and so never queue behind polls.
pub struct Admission {
    edits: Arc<Semaphore>,
    routine: Arc<Semaphore>,
}

pub struct Seat(Mutex<Option<OwnedSemaphorePermit>>);

impl Default for Admission {
    fn default() -> Self {
        Admission {
            edits: Semaphore::new(SEATS).into(),
            routine: Semaphore::new(SEATS).into(),
        }
    }
}

impl Admission {
    /// `is_edited` is asked again whenever `bell` rings. The pass must read the cache only after
    /// this, which takes the news with it.
    pub async fn seat(&self, bell: &Notify, mut is_edited: impl FnMut() -> bool) -> Seat {
        let edit = async {
            while !is_edited() {
                bell.notified().await;
            }
            self.edits.clone().acquire_owned().await
        };
        let permit = tokio::select! {
            biased;
            permit = edit => permit,
            permit = self.routine.clone().acquire_owned() => permit,
        };
        Seat(Mutex::new(permit.ok()))
    }
}

impl Seat {
    /// The pass is boxed, so that a task at rest does not keep the room for one.
    pub async fn run<P: Future>(&self, pass: impl FnOnce() -> P) -> P::Output {
        let outcome = self.keep_for(LONGEST_STAY, Box::pin(pass())).await;
        self.leave();
        outcome
    }

    pub async fn await_pods<A: Future>(&self, answers: A) -> A::Output {
        self.keep_for(STAY_FOR_PODS, answers).await
    }

    async fn keep_for<W: Future>(&self, stay: Duration, work: W) -> W::Output {
        let mut work = pin!(work);
        if let Ok(outcome) = tokio::time::timeout(stay, &mut work).await {
            return outcome;
        }
        self.leave();
        work.await
    }

    fn leave(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::future::pending;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    async fn all_routine_seats(admission: &Admission, bell: &Notify) -> Vec<Seat> {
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

    /// Returns once a pass has been let in beside passes that never end.
    async fn queue_behind_stuck_passes(on_pods: bool) {
        let (admission, bell) = (Admission::default(), Notify::new());
        let taken = all_routine_seats(&admission, &bell).await;
        let stuck = taken.iter().map(|seat| {
            seat.run(async move || match on_pods {
                true => seat.await_pods(pending::<()>()).await,
                false => pending().await,
            })
        });
        tokio::select! {
            _ = join_all(stuck) => unreachable!(),
            _ = admission.seat(&bell, || false) => {}
        }
    }

    #[tokio::test]
    async fn stuck_passes_give_up_their_seats_and_those_with_silent_pods_first() {
        let order = RefCell::new(Vec::new());
        let queue = async |on_pods| {
            queue_behind_stuck_passes(on_pods).await;
            order.borrow_mut().push(on_pods);
        };
        let both = join_all([queue(false), queue(true)]);
        tokio::time::timeout(LONGEST_STAY * 20, both).await.unwrap();
        assert_eq!(order.take(), [true, false]);
    }
}
