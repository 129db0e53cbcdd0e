//! Limits how many reconciliations run at once. After a restart, or when many clusters are applied together, all are due at the
//! same moment. Let in at once, they would fill our memory, and flood the API server until every
//! call timed out.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

const PERMITS: usize = 8;
/// A reconciliation whose pods take longer trades its permit for a spare one, so that clusters that do not
/// answer hold up no others for long.
const HOLD_FOR_PODS: Duration = Duration::from_millis(200);
/// On a busy node all pods are slow, and each reconciliation holds its cluster's objects unpacked.
const SPARE_PERMITS: usize = 32;
/// A busy API server should slow all reconciliations down, but one namespace's hung webhook not stop them.
const LONGEST_HOLD: Duration = Duration::from_secs(3);

/// Edits have permits of their own, and so never queue behind polls.
pub struct Limiter {
    edits: Arc<Semaphore>,
    routine: Arc<Semaphore>,
    spare: Arc<Semaphore>,
}

pub struct Permit {
    held: Mutex<Option<OwnedSemaphorePermit>>,
    spare: Arc<Semaphore>,
}

impl Default for Limiter {
    fn default() -> Self {
        Limiter {
            edits: Semaphore::new(PERMITS).into(),
            routine: Semaphore::new(PERMITS).into(),
            spare: Semaphore::new(SPARE_PERMITS).into(),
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
        Permit {
            held: Mutex::new(permit.ok()),
            spare: self.spare.clone(),
        }
    }
}

impl Permit {
    /// The reconciliation is boxed, so that a task at rest does not keep the room for one.
    pub async fn run<P: Future>(&self, pass: impl FnOnce() -> P) -> P::Output {
        let overdue = sleep(LONGEST_HOLD).map(|()| None);
        let outcome = self.trade(overdue, Box::pin(pass())).await;
        self.hold(None);
        outcome
    }

    pub async fn await_pods<A: Future>(&self, answers: A) -> A::Output {
        let spare = sleep(HOLD_FOR_PODS).then(|()| self.spare.clone().acquire_owned());
        self.trade(spare.map(Result::ok), answers).await
    }

    /// Goes on with `other` in place of the permit, if that comes before the work is done.
    async fn trade<W: Future>(
        &self,
        other: impl Future<Output = Option<OwnedSemaphorePermit>>,
        work: W,
    ) -> W::Output {
        let mut work = pin!(work);
        tokio::select! {
            biased;
            outcome = &mut work => return outcome,
            other = other => self.hold(other),
        }
        work.await
    }

    /// One that has let go of its permit takes no other.
    fn hold(&self, other: Option<OwnedSemaphorePermit>) {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        *held = held.take().and(other);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::future::pending;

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
    async fn only_so_many_passes_wait_for_pods_at_once() {
        let (limiter, changed, begun) = (Limiter::default(), Notify::new(), Cell::new(0));
        let passes = (0..1000).map(async |_| {
            let permit = limiter.acquire(&changed, || false).await;
            begun.update(|it| it + 1);
            permit.await_pods(pending::<()>()).await;
        });
        let _ = tokio::time::timeout(HOLD_FOR_PODS * 8, join_all(passes)).await;
        assert!((PERMITS + 1..=PERMITS + SPARE_PERMITS).contains(&begun.get()));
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
