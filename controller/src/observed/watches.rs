//! Keeps a watch on each launcher of a cluster at rest. A watch carries nothing: its end only causes a
//! poll.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use membership::Ordinal;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

use super::reports::{DEADLINE, Reports};

/// A proxy that cuts every watch short must not make us spin.
const SHORTEST: Duration = Duration::from_secs(2);
/// A launcher ends a watch after an hour. Left to that, all would end together, as they began.
const RENEWED_AFTER: Duration = Duration::from_secs(1800);
const LONGEST_DIGEST: usize = 64;

#[derive(Default)]
pub struct Watches(BTreeMap<Ordinal, Watch>);

struct Watch {
    digest: String,
    begun: Instant,
    connection: transport::Watch,
    _socket: OwnedSemaphorePermit,
}

impl Watches {
    /// Returns whether any change of these reports will end a watch. Each takes one of `sockets`.
    pub async fn renew(&mut self, reports: &Reports, sockets: &Arc<Semaphore>) -> bool {
        let digest = |pod: &Ordinal| {
            (reports.details.get(pod)?.digest.as_ref()).filter(|it| it.len() <= LONGEST_DIGEST)
        };
        self.0.retain(|pod, it| {
            let has_ended = it.connection.ended().now_or_never().is_some();
            digest(pod) == Some(&it.digest) && !has_ended && it.begun.elapsed() < RENEWED_AFTER
        });
        let missing = (reports.targets.iter()).filter(|(pod, _)| !self.0.contains_key(pod));
        let opened = join_all(missing.map(|(pod, target)| async move {
            let (digest, socket) = (digest(pod)?, sockets.clone().try_acquire_owned().ok()?);
            let query = format!("digest={digest}");
            let watch = Watch {
                connection: transport::watch(target, &query, DEADLINE).await.ok()?,
                digest: digest.clone(),
                begun: Instant::now(),
                _socket: socket,
            };
            Some((*pod, watch))
        }));
        self.0.extend(opened.await.into_iter().flatten());
        reports.errors.is_empty() && self.0.len() == reports.targets.len()
    }

    /// Returns once one has ended, and never if there is none.
    pub async fn news(&mut self) {
        let mut ends = FuturesUnordered::from_iter(self.0.iter().map(|(pod, watch)| async move {
            watch.connection.ended().await;
            sleep_until(watch.begun + SHORTEST).await;
            *pod
        }));
        let ended = ends.next().await;
        drop(ends);
        match ended {
            Some(pod) => drop(self.0.remove(&pod)),
            None => std::future::pending().await,
        }
    }
}
