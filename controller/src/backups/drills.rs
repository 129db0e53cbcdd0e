//! Runs a schedule's drills, one Job at a time. A Job is deleted once status tells how it ended.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::backup::{job, owner};
use super::timetable::Timetable;
use super::{failed, progress};
use crate::jobs::{self, Purpose};
use crate::runtime::{Outcome, Scope, brief};
use api::{EtcdBackupSchedule, EtcdBackupScheduleStatus as Status, EtcdCluster, time};

/// What the error of a cron line starts with. It passes with the next edit, and not the next drill.
const INVALID: &str = "verify.";

/// The name follows from the drill before, so that making one twice fails.
fn job_name(schedule: &EtcdBackupSchedule, status: Option<&Status>) -> String {
    let identity = json!([schedule.uid(), status.map(|it| &it.last_drill_time)]);
    jobs::name(
        &format!("{}-drill", schedule.name_any()),
        &identity.to_string(),
    )
}

pub async fn keep(
    scope: Scope<'_>,
    cluster: Option<&EtcdCluster>,
    schedule: &EtcdBackupSchedule,
    status: &mut Status,
    out: &mut Outcome,
) {
    let (spec, name) = (&schedule.spec, job_name(schedule, schedule.status.as_ref()));
    let mut current = None;
    for job in jobs::live(scope.cache, scope.names, Purpose::Drill) {
        let mut owners = job.owner_references().iter();
        if job.name_any() == name && spec.verify.is_some() {
            current = Some(job);
        } else if owners.all(|it| Some(&it.uid) == schedule.metadata.uid.as_ref()) {
            let (name, uid) = (job.name_any(), job.uid().unwrap_or_default());
            out.check(scope.calls.delete::<Job>(&name, &uid, false).await);
        }
    }
    if spec.verify.is_none() {
        (status.last_drill_time, status.drill_failure) = (None, None);
    } else if let Some(job) = current {
        let begun = job.creation_timestamp().map_or(scope.now, |it| it.0);
        conclude(status, jobs::outcome(scope, &job).await, begun, scope.now);
    } else if status.last_drill_time.is_none() {
        // Earlier backups have no digest to compare with.
        status.last_drill_time = Some(time(scope.now));
    } else if let Ok(cluster) = progress::source(&scope.names.cluster, cluster) {
        status.drill_failure.take_if(|it| it.starts_with(INVALID));
        let started = match is_due(schedule, status, scope.now) {
            Ok(true) => start(scope, cluster, schedule, &name, out).await,
            other => other.map(drop),
        };
        status.drill_failure = started.err().or(status.drill_failure.take());
    }
}

fn is_due(schedule: &EtcdBackupSchedule, status: &Status, now: Timestamp) -> Result<bool, String> {
    let (spec, last) = (&schedule.spec, &status.last_drill_time);
    let Some(line) = spec.verify.as_ref().and_then(|it| it.schedule.as_ref()) else {
        return Ok(status.last_success_time > *last);
    };
    let timetable = Timetable::new(line, spec.time_zone.as_deref());
    let timetable = timetable.map_err(|cause| format!("{INVALID}{cause}"))?;
    let has_backup = status.last_success_time.is_some() || status.recoverable.is_some();
    let is_time = last
        .as_ref()
        .is_some_and(|it| timetable.due(it.0, now).is_some());
    Ok(has_backup && is_time && !spec.suspend)
}

async fn start(
    scope: Scope<'_>,
    cluster: &EtcdCluster,
    schedule: &EtcdBackupSchedule,
    name: &str,
    out: &mut Outcome,
) -> Result<(), String> {
    let cannot = |cause| format!("a drill cannot start: {cause}");
    let pod = (&schedule.spec.store, schedule.spec.pod_template.as_ref());
    let job = job(scope, cluster, name, Purpose::Drill, pod, Vec::new());
    let mut job = job.map_err(|note| cannot(note.message))?;
    job["metadata"]["ownerReferences"] = json!([owner(schedule)]);
    let made = match jobs::obstacle(scope.calls, &job).await {
        Ok(Some(obstacle)) => return Err(cannot(obstacle.message)),
        Ok(None) => scope.calls.create(&scope.cache.jobs, job).await.map(drop),
        Err(error) => Err(error),
    };
    let refusal = made.err().and_then(|error| failed(error, out));
    refusal.map_or(Ok(()), |note| Err(cannot(note.message)))
}

fn conclude(status: &mut Status, outcome: jobs::Outcome, begun: Timestamp, now: Timestamp) {
    let failure = match outcome {
        jobs::Outcome::Running(_) => return,
        jobs::Outcome::Stuck(cause) => {
            status.drill_failure = Some(brief(&format!("a drill cannot start: {cause}")));
            return;
        }
        jobs::Outcome::Failed(cause) => Some(brief(&format!("the last drill failed: {cause}"))),
        jobs::Outcome::Succeeded(result) => {
            let result: Value = serde_json::from_str(&result).unwrap_or_default();
            status.last_verified_url = result["url"].as_str().map(str::to_owned);
            status.last_verified_time = Some(time(now));
            None
        }
    };
    // The next Job's name must differ.
    let later = (status.last_drill_time.as_ref()).map(|it| it.0 + super::POLL);
    status.last_drill_time = Some(time(later.map_or(begun, |it| it.max(begun))));
    status.drill_failure = failure;
}
