//! Moves one backup on: makes its Job, records how that ended, and deletes it.

use k8s_openapi::api::batch::v1::Job;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::progress::{self, JobState};
use super::readers::Readers;
use super::{Note, POLL, Reason, failed, patient, runs, since};
use crate::jobs::{self, JobTemplate, Purpose};
use crate::runtime::calls::Error;
use crate::runtime::{Outcome, Scope};
use api::names::OUTCOME;
use api::{EtcdBackup, EtcdBackupSchedule, EtcdBackupStatus, EtcdCluster, Store};

fn job_name(backup: &EtcdBackup) -> String {
    jobs::name(&backup.name_any(), &backup.uid().unwrap_or_default())
}

/// Leaves in `backup` what the API server now holds.
pub async fn advance(
    scope: Scope<'_>,
    cluster: Option<&EtcdCluster>,
    backup: &mut EtcdBackup,
    out: &mut Outcome,
) {
    if backup.phase().is_over() && backup.annotations().contains_key(OUTCOME) {
        return;
    }
    let before = backup.status.clone().unwrap_or_default();
    let recorded = progress::recorded(backup);
    let status = match &recorded {
        Some(status) => status.clone(),
        None if before.phase.is_over() => before.clone(),
        None => {
            let Some(state) = look(scope, cluster, backup, &before, out).await else {
                return;
            };
            progress::next(&before, state, backup.spec.store.timeout(), scope.now)
        }
    };
    let record =
        (status.phase.is_over() && recorded.is_none()).then(|| progress::record(backup, &status));
    let written = scope
        .write_progress(&scope.cache.backups, backup, status, record)
        .await;
    out.check(written);
    // The event goes with the annotation, which is written only once.
    if recorded.is_none()
        && !before.phase.is_over()
        && let Some(event) = progress::ending(backup)
    {
        scope.publish(backup, event, out).await;
    }
}

/// Makes the Job if its time has come. `None` after a lost race.
async fn look(
    scope: Scope<'_>,
    cluster: Option<&EtcdCluster>,
    backup: &EtcdBackup,
    before: &EtcdBackupStatus,
    out: &mut Outcome,
) -> Option<JobState> {
    out.requeue_within(
        patient(since(progress::first_seen(before, scope.now), scope.now)).min(10 * POLL),
    );
    let name = job_name(backup);
    let job = match scope.cache.jobs.get(&scope.names.namespace, &name) {
        Some(job) => job,
        None if before.start_time.is_some() => return Some(JobState::JobGone),
        None => {
            let created = match prepare(scope, cluster, backup, &name).await {
                Ok(Ok(job)) => scope.calls.create(&scope.cache.jobs, job).await,
                Ok(Err(state)) => return Some(state),
                Err(error) => Err(error),
            };
            match created {
                Ok(job) => job,
                Err(error) => return failed(error, out).map(JobState::Held),
            }
        }
    };
    Some(JobState::Job {
        name,
        made: job.creation_timestamp().map_or(scope.now, |it| it.0),
        outcome: jobs::outcome(scope, &job).await,
        waiting_since: jobs::waiting_since(scope.cache, &job),
    })
}

/// The Job, or why there cannot be one.
async fn prepare(
    scope: Scope<'_>,
    cluster: Option<&EtcdCluster>,
    backup: &EtcdBackup,
    name: &str,
) -> Result<Result<Value, JobState>, Error> {
    let cluster = match progress::source(&scope.names.cluster, cluster) {
        Ok(cluster) => cluster,
        Err(note) => return Ok(Err(JobState::Held(note))),
    };
    let (spec, flags) = (&backup.spec, retention(scope, backup));
    let pod = (&spec.store, spec.pod_template.as_ref());
    let mut job = match job(scope, cluster, name, Purpose::Backup, pod, flags) {
        Ok(job) => job,
        Err(note) => return Ok(Err(JobState::Refused(note))),
    };
    job["metadata"]["ownerReferences"] = json!([owner(backup)]);
    Ok(match jobs::obstacle(scope.calls, &job).await? {
        Some(obstacle) => Err(JobState::Held(obstacle.into())),
        None => Ok(job),
    })
}

pub fn owner<K: Resource<DynamicType = ()>>(object: &K) -> Value {
    json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "name": object.name_any(),
        "uid": object.uid(),
        "controller": true,
    })
}

/// A Job that works on the cluster and on its directory in the store.
pub fn job(
    scope: Scope<'_>,
    cluster: &EtcdCluster,
    name: &str,
    purpose: Purpose,
    (store, pod_template): (&Store, Option<&Value>),
    mut flags: Vec<String>,
) -> Result<Value, Note> {
    flags.extend(cluster.status.iter().flat_map(|it| it.flags()));
    let members = (scope.cache.stateful_sets).get(&scope.names.namespace, &scope.names.cluster);
    let template = JobTemplate {
        names: scope.names,
        cluster,
        members: members.as_deref(),
        default_launcher_image: &scope.context.launcher_image,
        name,
        purpose,
        flags,
        subject: jobs::Subject::Store(
            &store.of_cluster(&scope.names.namespace, &scope.names.cluster),
        ),
        pod_template,
        shares_claim: jobs::shares_claim(scope.cache, &scope.names.namespace, store.claim()),
    };
    (template.render()).map_err(|refusal| Note::new(Reason::TemplateRefused, refusal))
}

/// A schedule that is gone, has moved to another store or is being restored from prunes nothing.
fn retention(scope: Scope<'_>, backup: &EtcdBackup) -> Vec<String> {
    let Some(run) = runs::Run::of(backup) else {
        return Vec::new();
    };
    let mut flags = vec![format!("--schedule={}", run.schedule)];
    let (namespace, cluster) = (&scope.names.namespace, &scope.names.cluster);
    let directory = backup.spec.store.of_cluster(namespace, cluster).url;
    let backups = scope.cache.backups.naming(namespace, cluster);
    let schedules = scope.cache.schedules.naming(namespace, cluster);
    let is_own = |it: &&EtcdBackupSchedule| {
        it.name_any() == run.schedule && it.spec.store == backup.spec.store
    };
    let Some(spec) = schedules.iter().find(is_own).map(|it| &it.spec) else {
        return flags;
    };
    flags.extend(spec.verify.as_ref().map(|_| "--digest".into()));
    let is_read = || Readers::of(scope.cache, namespace).are_in(run.schedule, &directory, &backups);
    if let Some(retention) = spec.retention.as_ref().filter(|_| !is_read()) {
        let age = retention.max_age.as_ref().and_then(|it| it.duration());
        flags.extend(retention.count.map(|count| format!("--keep-count={count}")));
        flags.extend(age.map(|age| format!("--keep-age={}s", age.as_secs())));
        let tiers = [
            ("daily", retention.daily),
            ("weekly", retention.weekly),
            ("monthly", retention.monthly),
        ];
        let tiers = tiers.map(|(tier, count)| Some(format!("--keep-{tier}={}", count?)));
        let zone = (spec.time_zone.as_ref()).filter(|_| tiers.iter().any(Option::is_some));
        flags.extend(zone.map(|zone| format!("--time-zone={zone}")));
        flags.extend(tiers.into_iter().flatten());
    }
    flags
}

/// Deletes the Jobs of backups that are over, and those that a namespace restore has orphaned.
pub async fn sweep_jobs(scope: Scope<'_>, backups: &[EtcdBackup], out: &mut Outcome) {
    for job in jobs::live(scope.cache, scope.names, Purpose::Backup) {
        let name = job.name_any();
        let is_spent = match backups.iter().find(|backup| job_name(backup) == name) {
            Some(backup) => backup.phase().is_over(),
            None => job.owner_references().is_empty(),
        };
        if is_spent {
            let deleted = (scope.calls)
                .delete::<Job>(&name, &job.uid().unwrap_or_default(), false)
                .await;
            out.check(deleted);
        }
    }
}
