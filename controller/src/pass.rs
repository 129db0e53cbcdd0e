//! What the passes over clusters, backups and restores do alike.

use kube::core::DeserializeGuard;
use kube::core::object::HasStatus;
use transport::log::Repeats;

use crate::kubernetes::cache::Kind;
use crate::kubernetes::calls::{Calls, Error};
use crate::kubernetes::store::Store;
use crate::kubernetes::stored::Stored;
use crate::metrics;
use crate::names::{Names, OUTCOME};
use crate::reconcile::Context;

impl Context {
    pub fn calls<'a>(&'a self, names: &'a Names) -> Calls<'a> {
        Calls {
            client: &self.client,
            names,
        }
    }

    /// Counts a failed call, and logs it unless it has just been `said`.
    pub fn call_failed(&self, kind: metrics::Kind, said: &mut Repeats, cause: &str) {
        self.metrics.error(kind);
        if said.admit(cause) {
            tracing::warn!(%cause, "a call failed; retrying");
        }
    }
}

/// Writes the status of a backup or a restore, if it has changed. The annotation [`OUTCOME`] goes
/// first, since nothing looks again at a restore whose status says that it is over.
///
/// Leaves in `object` what the API server now holds, also after a failure.
pub async fn write_course<K: Kind + HasStatus<Status: PartialEq>>(
    calls: Calls<'_>,
    store: &Store<DeserializeGuard<K>>,
    object: &mut K,
    status: K::Status,
    outcome: Option<String>,
) -> Result<(), Error>
where
    DeserializeGuard<K>: Stored,
{
    if let Some(outcome) = outcome {
        *object = calls.annotate(store, object, OUTCOME, &outcome).await?;
    }
    if object.status() != Some(&status) {
        let mut updated = object.clone();
        *updated.status_mut() = Some(status);
        *object = calls.write_status(store, &updated).await?;
    }
    Ok(())
}
