//! Takes the backups of one cluster, and keeps its schedules.
//!
//! `course` and `plan` decide, for a backup and for a schedule; `backup` and `schedule` act.

mod backup;
mod course;
mod cron;
mod plan;
mod readers;
mod reason;
mod runs;
mod schedule;
#[cfg(test)]
mod tests;
mod timetable;
pub mod upgrade;

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use transport::log::Repeats;

use self::reason::{Note, Reason};
use crate::api::EtcdCluster;
use crate::kubernetes::cache::{Cache, Kind};
use crate::kubernetes::calls::{Calls, Error};
use crate::metrics;
use crate::names::Names;
use crate::reconcile::Context;
use crate::status::Happening;

/// No watch reports the controller's own writes, such as a cluster's status, nor the time passing.
const POLL: Duration = Duration::from_secs(1);

/// What is carried from one pass to the next. Losing it only delays a step.
#[derive(Default)]
pub struct Memory {
    /// By the schedule's UID.
    checks: HashMap<String, schedule::Check>,
    failures: Repeats,
}

struct Pass<'a> {
    context: &'a Context,
    cache: &'a Cache,
    calls: Calls<'a>,
    names: &'a Names,
    cluster: Option<&'a EtcdCluster>,
    memory: &'a mut Memory,
    now: Timestamp,
    /// The longest wait before the next pass.
    due: Duration,
}

/// One pass over all backups and schedules that name a cluster, which need not exist. Returns how
/// long to wait before the next, unless a watch has news sooner.
pub async fn reconcile(
    context: &Context,
    cache: &Cache,
    names: &Names,
    memory: &mut Memory,
) -> Duration {
    let (namespace, name) = (&names.namespace, &names.cluster);
    let cluster = cache.clusters.get(namespace, name);
    let mut pass = Pass {
        context,
        cache,
        calls: context.calls(names),
        names,
        cluster: (cluster.as_ref().and_then(|it| it.0.as_ref().ok()))
            .filter(|it| it.metadata.deletion_timestamp.is_none()),
        memory,
        now: Timestamp::now(),
        due: Duration::MAX,
    };
    let mut backups = cache.backups.naming(namespace, name);
    for backup in &mut backups {
        pass.advance(backup).await;
    }
    pass.sweep_jobs(&backups).await;
    pass.keep_schedules(&backups).await;
    pass.due
}

impl Pass<'_> {
    fn again_in(&mut self, wait: Duration) {
        self.due = self.due.min(wait);
    }

    /// A lost race gives no note: the next pass knows better.
    fn failed(&mut self, error: Error) -> Option<Note> {
        if let Error::Stale(_) = error {
            self.again_in(POLL);
            return None;
        }
        let cause = error.to_string();
        self.context
            .call_failed(metrics::Kind::Backups, &mut self.memory.failures, &cause);
        self.again_in(5 * POLL);
        Some(Note::new(Reason::RequestFailed, cause))
    }

    fn note<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.failed(error)).ok()
    }

    async fn announce<K: Kind>(&mut self, about: &K, happening: Happening) {
        let name = about.meta().name.as_deref();
        tracing::info!(kind = %K::kind(&()), name, reason = %happening.reason, "{}", happening.message);
        let published = self.calls.publish(&happening.event(about, self.now)).await;
        self.note(published);
    }
}

fn since(moment: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(moment).try_into().unwrap_or_default()
}

/// Asking the API server again adds a tenth to the time that has been waited.
fn patient(waited: Duration) -> Duration {
    (waited / 10).clamp(POLL, 60 * POLL)
}
