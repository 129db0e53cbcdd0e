//! What a reconciliation is given to work with.

use std::sync::Arc;

use api::Reason;
use api::names::{Names, OUTCOME};
use jiff::Timestamp;
use kube::Client;
use kube::core::DeserializeGuard;
use kube::core::object::HasStatus;
use tokio::sync::Semaphore;
use transport::log::Repeats;

use super::cache::{Cache, Caches, Kind};
use super::calls::{Calls, Error};
use super::causes::Causes;
use super::concurrency::Limiter;
use super::metrics::{self, Metrics};
use super::nodes::Nodes;
use super::store::Store;
use super::stored::Stored;
use super::{Event, Outcome, Slots};

/// What all clusters share.
pub struct Context {
    pub client: Client,
    pub launcher_image: String,
    pub domain: String,
    pub allows_external_ips: bool,
    pub nodes: Nodes,
    pub causes: Causes,
    pub caches: Caches,
    pub metrics: Metrics,
    pub limiter: Limiter,
    pub dead_members: Slots,
    pub rollouts: Slots,
    /// The sockets that watches of launchers may take.
    pub sockets: Arc<Semaphore>,
}

impl Context {
    /// Frees the slots that a cluster holds.
    pub fn release(&self, uid: &str) {
        self.dead_members.release(uid);
        self.rollouts.release(uid);
    }
}

/// The way to the objects of one cluster, for one reconciliation.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub context: &'a Context,
    pub cache: &'a Cache,
    pub names: &'a Names,
    pub calls: Calls<'a>,
    pub now: Timestamp,
}

impl<'a> Scope<'a> {
    pub fn new(context: &'a Context, cache: &'a Cache, names: &'a Names) -> Scope<'a> {
        let (client, now) = (&context.client, Timestamp::now());
        let calls = Calls { client, names };
        Scope {
            context,
            cache,
            names,
            calls,
            now,
        }
    }

    pub async fn publish<K: Kind>(self, about: &K, event: Event, out: &mut Outcome) {
        let name = about.meta().name.as_deref();
        tracing::info!(kind = %K::kind(&()), name, reason = %event.reason, "{}", event.message);
        out.check(self.calls.publish(&event.about(about, self.now)).await);
    }

    /// Counts the failed calls, and logs those that have not just been `logged`.
    pub fn log_failures(self, kind: metrics::Kind, out: &Outcome, logged: &mut Repeats) {
        for failure in (out.problems.iter()).filter(|it| it.reason == Reason::RequestFailed) {
            self.context.metrics.error(kind);
            if logged.admit(&failure.message) {
                tracing::warn!(cause = failure.message, "a call failed; retrying");
            }
        }
    }

    /// Writes the status of a backup or a restore, if it has changed. The annotation [`OUTCOME`] goes
    /// first, since nothing looks again at a restore whose status says that it is over.
    ///
    /// Leaves in `object` what the API server now holds, also after a failure.
    pub async fn write_progress<K: Kind + HasStatus<Status: PartialEq>>(
        self,
        store: &Store<DeserializeGuard<K>>,
        object: &mut K,
        status: K::Status,
        outcome: Option<String>,
    ) -> Result<(), Error>
    where
        DeserializeGuard<K>: Stored,
    {
        if let Some(outcome) = outcome {
            *object = self
                .calls
                .annotate(store, object, OUTCOME, &outcome)
                .await?;
        }
        if object.status() != Some(&status) {
            let mut updated = object.clone();
            *updated.status_mut() = Some(status);
            *object = self.calls.write_status(store, &updated).await?;
        }
        Ok(())
    }
}
