//! Takes the backups of one cluster, and keeps its schedules.
//!
//! `progress` and `plan` decide, for a backup and for a schedule; `backup` and `schedule` act.
//! `recorder` and `drills` add their findings to a schedule's status before its plan is made.

mod backup;
mod cron;
mod drills;
mod plan;
mod progress;
mod readers;
mod reason;
mod recorder;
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
use crate::runtime::calls::Error;
use crate::runtime::metrics::Kind;
use crate::runtime::{Outcome, Scope};

/// No watch reports the controller's own writes, such as a cluster's status, nor the time passing.
const POLL: Duration = Duration::from_secs(1);

/// What is carried from one reconciliation to the next. Losing it only delays a step.
#[derive(Default)]
pub struct Memory {
    /// By UID.
    schedules: HashMap<String, schedule::Memory>,
    failures: Repeats,
}

/// Reconciles all backups and schedules that name a cluster, which need not exist. Returns how long
/// to wait before the next time, unless a watch shows a change sooner.
pub async fn reconcile(scope: Scope<'_>, memory: &mut Memory) -> Duration {
    let (namespace, name, out) = (
        &scope.names.namespace,
        &scope.names.cluster,
        &mut Outcome::default(),
    );
    let cluster = scope.cache.clusters.get(namespace, name);
    let cluster = (cluster.as_ref().and_then(|it| it.0.as_ref().ok()))
        .filter(|it| it.metadata.deletion_timestamp.is_none());
    let mut backups = scope.cache.backups.naming(namespace, name);
    for backup in &mut backups {
        backup::advance(scope, cluster, backup, out).await;
    }
    backup::sweep_jobs(scope, &backups, out).await;
    let schedules = scope.cache.schedules.naming(namespace, name);
    (memory.schedules).retain(|uid, _| {
        schedules
            .iter()
            .any(|it| it.metadata.uid.as_ref() == Some(uid))
    });
    for schedule in &schedules {
        let uid = schedule.metadata.uid.clone().unwrap_or_default();
        let memory = memory.schedules.entry(uid).or_default();
        schedule::keep(scope, cluster, schedule, &backups, memory, out).await;
    }
    scope.log_failures(Kind::Backups, out, &mut memory.failures);
    if out.conflict || !out.problems.is_empty() {
        out.requeue_within(if out.conflict { POLL } else { 5 * POLL });
    }
    out.requeue.unwrap_or(Duration::MAX)
}

/// A lost race gives no note: the next reconciliation knows better.
fn failed(error: Error, out: &mut Outcome) -> Option<Note> {
    let note = Note::new(Reason::RequestFailed, error.to_string());
    let is_race = matches!(error, Error::Stale(_));
    out.check::<()>(Err(error));
    (!is_race).then_some(note)
}

fn since(moment: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(moment).try_into().unwrap_or_default()
}

/// Asking the API server again adds a tenth to the time that has been waited.
fn patient(waited: Duration) -> Duration {
    (waited / 10).clamp(POLL, 60 * POLL)
}
