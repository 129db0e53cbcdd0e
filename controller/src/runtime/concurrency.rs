//! Limits how many reconciliations run at once. After a restart, or when many clusters are applied together, all are due at the
//! same moment. Let in at once, they would fill our memory, and flood the API server until every
//! call timed out.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

const PERMITS: usize = 8;
/// A reconciliation whose pods take longer goes on without its permit, so that clusters that do not answer hold
/// up no others for long.
const HOLD_FOR_PODS: Duration = Duration::from_millis(200);
/// A busy API server should slow all reconciliations down, but one namespace's hung webhook not stop them.
const LONGEST_HOLD: Duration = Duration::from_secs(3);

/// Edits have permits of their own, and so never queue behind polls.
pub struct Limiter {
    edits: Arc<Semaphore>,
    routine: Arc<Semaphore>,
}

pub struct Permit(Mutex<Option<OwnedSemaphorePermit>>);

impl Default for Limiter {
    fn default() -> Self {
        Limiter {
            edits: Semaphore::new(PERMITS).into(),
            routine: Semaphore::new(PERMITS).into(),
        }
    }
}

impl Limiter {
    /// `is_edited` is asked again whenever `changed` is notified. The reconciliation must read the cache only after
    /// this, which uses up the notification.
    pub async fn acquire(&self, changed: &Notify, mut is_edited: impl FnMut() -> bool) -> Permit {
        let edit = async {
            while !is_edited() {
                changed.notified().await;
            }
            self.edits.clone().acquire_owned().await
        };
        let permit = tokio::select! {
            biased;
            permit = edit => permit,
            permit = self.routine.clone().acquire_owned() => permit,
        };
        Permit(Mutex::new(permit.ok()))
    }
}

impl Permit {
    /// The reconciliation is boxed, so that a task at rest does not keep the room for one.
    pub async fn run<P: Future>(&self, pass: impl FnOnce() -> P) -> P::Output {
        let outcome = self.keep_for(LONGEST_HOLD, Box::pin(pass())).await;
        self.release();
        outcome
    }

    pub async fn await_pods<A: Future>(&self, answers: A) -> A::Output {
        self.keep_for(HOLD_FOR_PODS, answers).await
    }

    async fn keep_for<W: Future>(&self, longest: Duration, work: W) -> W::Output {
        let mut work = pin!(work);
        if let Ok(outcome) = tokio::time::timeout(longest, &mut work).await {
            return outcome;
        }
        self.release();
        work.await
    }

    fn release(&self) {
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

    async fn all_routine_permits(limiter: &Limiter, changed: &Notify) -> Vec<Permit> {
        join_all((0..PERMITS).map(|_| limiter.acquire(changed, || false))).await
    }

    #[tokio::test]
    async fn a_cluster_that_is_edited_while_it_queues_goes_ahead() {
        let (limiter, changed, edited) = (Limiter::default(), Notify::new(), Cell::new(false));
        let _taken = all_routine_permits(&limiter, &changed).await;
        let mut waiting = pin!(limiter.acquire(&changed, || edited.get()));
        changed.notify_one();
        assert!(waiting.as_mut().now_or_never().is_none());
        edited.set(true);
        changed.notify_one();
        assert!(waiting.now_or_never().is_some());
    }

    /// Returns once a reconciliation has been let in beside reconciliations that never end.
    async fn queue_behind_stuck_passes(on_pods: bool) {
        let (limiter, changed) = (Limiter::default(), Notify::new());
        let taken = all_routine_permits(&limiter, &changed).await;
        let stuck = taken.iter().map(|permit| {
            permit.run(async move || match on_pods {
                true => permit.await_pods(pending::<()>()).await,
                false => pending().await,
            })
        });
        tokio::select! {
            _ = join_all(stuck) => unreachable!(),
            _ = limiter.acquire(&changed, || false) => {}
        }
    }

    #[tokio::test]
    async fn stuck_passes_give_up_their_permits_and_those_with_silent_pods_first() {
        let order = RefCell::new(Vec::new());
        let queue = async |on_pods| {
            queue_behind_stuck_passes(on_pods).await;
            order.borrow_mut().push(on_pods);
        };
        let both = join_all([queue(false), queue(true)]);
        tokio::time::timeout(LONGEST_HOLD * 20, both).await.unwrap();
        assert_eq!(order.take(), [true, false]);
    }
}
