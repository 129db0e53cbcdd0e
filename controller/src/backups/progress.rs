//! The status of one backup, as a pure function of the last one and of what is seen.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{Note, Reason, since};
use crate::jobs::Outcome;
use crate::runtime::Event;
use api::names::OUTCOME;
use api::{EtcdBackup, EtcdBackupStatus, EtcdCluster, Phase, Receipt, time};

/// How long a backup waits to start, unless its timeout is shorter.
const PATIENCE: Duration = Duration::from_secs(600);
/// The Job of a controller that has just handed over may not be in our cache yet.
const CACHE_LAG: Duration = Duration::from_secs(15);

pub enum JobState {
    /// There is no Job yet, because of this.
    Held(Note),
    /// There will never be one.
    Refused(Note),
    Job {
        name: String,
        made: Timestamp,
        outcome: Outcome,
        /// Since when no command has been running.
        waiting_since: Option<Timestamp>,
    },
    /// There was one.
    JobGone,
}

/// The annotation [`OUTCOME`]. With the name in it, a copy of the resource is a new backup.
#[derive(Serialize, Deserialize)]
struct Record {
    name: String,
    #[serde(flatten)]
    status: EtcdBackupStatus,
}

pub fn record(backup: &EtcdBackup, status: &EtcdBackupStatus) -> String {
    let (name, status) = (backup.name_any(), status.clone());
    let mut record = serde_json::json!(Record { name, status });
    if let Some(fields) = record.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    record.to_string()
}

pub fn recorded(backup: &EtcdBackup) -> Option<EtcdBackupStatus> {
    let record: Record = serde_json::from_str(backup.annotations().get(OUTCOME)?).ok()?;
    (record.name == backup.name_any() && record.status.phase.is_over()).then_some(record.status)
}

/// The event for a backup whose outcome is recorded.
pub fn ending(backup: &EtcdBackup) -> Option<Event> {
    let status = recorded(backup)?;
    let cause = status.cause()?;
    let kind = if status.phase == Phase::Failed {
        Event::warning
    } else {
        Event::normal
    };
    Some(kind(&cause.reason, cause.message.clone()))
}

/// The cluster, if a backup of it could succeed now. A paused one serves as well as any.
pub fn source<'a>(name: &str, cluster: Option<&'a EtcdCluster>) -> Result<&'a EtcdCluster, Note> {
    let Some(cluster) = cluster else {
        let message = format!("there is no EtcdCluster {name} in this namespace");
        return Err(Note::new(Reason::ClusterNotFound, message));
    };
    if cluster.spec.hibernate && !cluster.spec.paused {
        let message = format!("cluster {name} is hibernated, so no member can give a snapshot");
        return Err(Note::new(Reason::Hibernated, message));
    }
    let status = cluster.status.as_ref();
    // Unknown says only that the controller gets no reports, and a Job may well get through.
    let cause = match status.and_then(|it| it.condition("Available")) {
        Some(available) if available.status == "False" => available.reason.as_str(),
        _ if status.is_none_or(|it| it.endpoints.is_empty()) => "Starting",
        _ => return Ok(cluster),
    };
    let message = format!(
        "cluster {name} is not Available ({cause}), and only a quorum can vouch that a snapshot is current"
    );
    Err(Note::new(Reason::ClusterUnavailable, message))
}

/// Since when the controller has known of the backup; its creation may be long before that.
pub fn first_seen(before: &EtcdBackupStatus, now: Timestamp) -> Timestamp {
    before.cause().map_or(now, |it| it.last_transition_time.0)
}

pub fn next(
    before: &EtcdBackupStatus,
    state: JobState,
    timeout: Duration,
    now: Timestamp,
) -> EtcdBackupStatus {
    let mut status = before.clone();
    let patience = PATIENCE.min(timeout);
    let wait = |start, phase, note: Note| {
        if since(start, now) <= patience {
            return (phase, note);
        }
        let patience = SignedDuration::try_from(patience).unwrap_or_default();
        let message = format!("{}; gave up after {patience:#}", note.message);
        (Phase::Failed, Note { message, ..note })
    };
    let (phase, note) = match state {
        JobState::Held(note) => wait(first_seen(before, now), Phase::Pending, note),
        JobState::Refused(note) => (Phase::Failed, note),
        JobState::JobGone
            if (before.start_time.as_ref()).is_some_and(|it| since(it.0, now) < CACHE_LAG) =>
        {
            return status;
        }
        JobState::JobGone => (
            Phase::Failed,
            Note::new(Reason::JobDeleted, "its Job was deleted before it ended"),
        ),
        JobState::Job {
            name,
            made,
            outcome,
            waiting_since,
        } => {
            status.start_time = Some(time(made));
            match (outcome, waiting_since) {
                (Outcome::Succeeded(result), _) => accept(&mut status, &result),
                (Outcome::Failed(cause), _) => {
                    (Phase::Failed, Note::new(Reason::BackupFailed, cause))
                }
                (Outcome::Running(Some(cause)), start) => wait(
                    start.unwrap_or(now),
                    before.phase,
                    Note::new(Reason::Starting, cause),
                ),
                (Outcome::Stuck(cause), start) => wait(
                    start.unwrap_or(now),
                    before.phase,
                    Note::new(Reason::PodWaiting, cause),
                ),
                (Outcome::Running(None), Some(_)) => (
                    before.phase,
                    Note::new(Reason::Starting, format!("Job {name} is starting")),
                ),
                (Outcome::Running(None), None) => (
                    Phase::Running,
                    Note::new(Reason::Running, format!("Job {name} is taking the backup")),
                ),
            }
        }
    };
    status.phase = phase;
    status.completion_time = phase.is_over().then(|| time(now));
    let reason = (note.reason.word(), note.reason.outlook());
    status.conditions = phase.conditions(&before.conditions, reason, &note.message, now);
    status
}

fn accept(status: &mut EtcdBackupStatus, result: &str) -> (Phase, Note) {
    let receipt: Receipt = match serde_json::from_str(result) {
        Ok(receipt) => receipt,
        Err(error) => {
            let message = format!("the command's result cannot be read ({error}): {result}");
            return (Phase::Failed, Note::new(Reason::BackupFailed, message));
        }
    };
    let message = format!("revision {} is in {}", receipt.revision, receipt.url);
    *status = EtcdBackupStatus {
        url: Some(receipt.url),
        revision: Some(receipt.revision),
        size_bytes: Some(receipt.size_bytes),
        sha256: Some(receipt.sha256),
        cluster_id: Some(receipt.cluster_id),
        etcd_version: Some(receipt.etcd_version),
        pruned: Some(receipt.pruned).filter(|count| *count > 0),
        oldest_kept: receipt.oldest_kept,
        prune_error: receipt.prune_error,
        not_freed: receipt.not_freed,
        ..status.clone()
    };
    (Phase::Succeeded, Note::new(Reason::Succeeded, message))
}
