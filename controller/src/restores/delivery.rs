//! Sees to it that a restore's seed gets its data: unless it has that itself, by a Job that
//! delivers it.

use jiff::SignedDuration;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use membership::Restore;

use super::record::is_young;
use super::{Failure, fence};
use crate::jobs::{self, JobTemplate, ObstacleKind, Purpose, Subject};
use crate::observed::Observed;
use crate::pods;
use crate::runtime::{Outcome, Scope};
use api::{BackupSource, EtcdBackupSchedule, EtcdRestore, Phase, RestoreReason as Reason, Store};

/// How long a bootstrap's failed Job stays before another is made.
const RETRY_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// What is awaited, if there is more to say.
type Progress = Result<Option<String>, Failure>;

/// As [`Progress`], with the reason to give.
type Explained = Result<(Reason, Option<String>), Failure>;

pub async fn prepare(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    order: &Restore,
    restore: Option<&EtcdRestore>,
    out: &mut Outcome,
) -> Explained {
    let preparing = |detail| Ok((Reason::Preparing, detail));
    if !order.source.is_delivered() {
        let details = cluster.reports.details.get(&order.seed);
        return match details.and_then(|it| it.restore_failure.as_ref()) {
            Some(cause) => Err((
                Reason::PreparationFailed,
                format!("{}: {cause}", scope.names.pod(order.seed)),
            )),
            None => preparing(details.and_then(|it| it.waiting.clone())),
        };
    }
    let is_check = restore.is_some_and(fence::awaits_checks);
    let name = job_name(scope, order, is_check);
    if order.source == membership::Source::Move {
        // The source's clients are waiting, and nothing tells of the seed's progress.
        out.requeue_within(std::time::Duration::from_millis(100));
    }
    let Some(job) = scope.cache.jobs.get(&scope.names.namespace, &name) else {
        let started = deliver(scope, cluster, order, restore, &name, out).await;
        // What it refers to may have been applied together with it, and a moment later.
        return match (started, restore) {
            (Err((_, cause)), Some(restore)) if is_young(restore, scope.now) => {
                preparing(Some(cause))
            }
            (started, _) => started.and_then(preparing),
        };
    };
    match jobs::outcome(scope, &job).await {
        jobs::Outcome::Running(wait) => {
            let work = match order.source {
                _ if is_check => "checking the source",
                membership::Source::Backup => "delivering the backup",
                _ => "delivering the source's snapshot",
            };
            preparing(wait.or_else(|| Some(format!("Job {name} is {work}"))))
        }
        jobs::Outcome::Stuck(cause) => {
            out.problem(
                api::Reason::Stalled,
                format!("the restore cannot go on: {cause}"),
            );
            Ok((Reason::PodWaiting, Some(cause)))
        }
        jobs::Outcome::Succeeded(facts) if is_check => {
            let Some(restore) = restore else {
                return preparing(None);
            };
            let approved = fence::approve(scope, cluster.spec, restore, &facts, out).await;
            approved.map_err(|cause| (Reason::SourceRefused, cause))?;
            preparing(None)
        }
        jobs::Outcome::Failed(cause) if is_check => Err((Reason::SourceRefused, cause)),
        // The seed answers and lacks the data, so it has lost it.
        jobs::Outcome::Succeeded(_) => {
            if cluster.reports.pods.contains_key(&order.seed) {
                delete_job(scope, &job, out).await;
            }
            preparing(None)
        }
        jobs::Outcome::Failed(cause) => {
            let made = job.creation_timestamp().map_or(scope.now, |time| time.0);
            if restore.is_none() && scope.now.duration_since(made) > RETRY_AFTER {
                delete_job(scope, &job, out).await;
            }
            Err((Reason::DeliveryFailed, cause))
        }
    }
}

fn job_name(scope: Scope<'_>, order: &Restore, is_check: bool) -> String {
    let work = if is_check { "check" } else { "restore" };
    jobs::name(
        &format!("{}-{work}", scope.names.cluster),
        &format!("{}{}", order.id, if is_check { work } else { "" }),
    )
}

async fn deliver(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    order: &Restore,
    restore: Option<&EtcdRestore>,
    name: &str,
    out: &mut Outcome,
) -> Progress {
    let mut flags = vec![
        format!("--to={}", scope.names.fqdn(order.seed)),
        format!("--order={}", order.id),
    ];
    let seed = cluster.view.pods.get(&order.seed);
    let address = seed.and_then(|pod| pods::addresses(pod).first().copied());
    flags.extend(address.map(|ip| format!("--address={ip}")));
    let source = match restore {
        Some(restore) => restore.spec.source.backup.as_ref(),
        None => cluster.spec.bootstrap.as_ref().map(|it| &it.backup),
    };
    let (etcd, store, backup);
    let (purpose, subject, pod_template) =
        if let Some((restore, found)) = restore.zip(restore.and_then(fence::source)) {
            let step = if fence::awaits_checks(restore) {
                "check"
            } else {
                "send"
            };
            flags.extend(found.1.into_iter().chain([step.into()]));
            etcd = found.0;
            (Purpose::Move, Subject::Etcd(&etcd), &etcd.pod_template)
        } else {
            let Some(source) = source else {
                return Ok(None);
            };
            let Some(resolved) = resolve(scope, source)? else {
                return Ok(Some("its EtcdBackup has yet to succeed".into()));
            };
            (store, backup) = (resolved.store.clone().unwrap_or_default(), resolved);
            if let Some(until) = &backup.until {
                flags.push(
                    until
                        .point()
                        .map_err(|it| (Reason::InvalidTime, it))?
                        .flag(),
                );
            }
            flags.extend((backup.bare_database == Some(true)).then(|| "--bare-database".into()));
            (
                Purpose::Restore,
                Subject::Store(&store),
                &backup.pod_template,
            )
        };
    let template = JobTemplate {
        names: scope.names,
        cluster: cluster.resource,
        members: cluster.view.stateful_set.as_deref(),
        default_launcher_image: &scope.context.launcher_image,
        name,
        purpose,
        flags,
        subject,
        pod_template: pod_template.as_ref(),
        shares_claim: jobs::shares_claim(scope.cache, &scope.names.namespace, subject.claim()),
    };
    let job = template
        .render()
        .map_err(|cause| (Reason::TemplateRefused, cause))?;
    let checked = jobs::obstacle(scope.calls, &job).await;
    match out.check(checked) {
        Some(Some(obstacle)) => {
            let reason = match obstacle.kind {
                ObstacleKind::SecretNotFound => Reason::SecretNotFound,
                ObstacleKind::ClaimNotFound => Reason::ClaimNotFound,
                ObstacleKind::PodRefused => Reason::PodRefused,
            };
            return Err((reason, obstacle.message));
        }
        Some(None) => {
            let owner = cluster.reference(false);
            let made = scope
                .calls
                .ensure(&scope.cache.jobs, None, job, Some(&owner))
                .await;
            out.check_write(made);
        }
        None => {}
    }
    Ok(None)
}

/// The source with its store spelt out, unless it names a backup that is still being taken.
fn resolve(scope: Scope<'_>, source: &BackupSource) -> Result<Option<BackupSource>, Failure> {
    let namespace = &scope.names.namespace;
    let with = |store, pod_template: &Option<_>| BackupSource {
        store: Some(store),
        pod_template: (source.pod_template.clone()).or_else(|| pod_template.clone()),
        ..source.clone()
    };
    if let Some(name) = &source.schedule {
        let found = scope.cache.schedules.get(namespace, name);
        let Some(Ok(EtcdBackupSchedule { spec, .. })) = found.as_ref().map(|it| &it.0) else {
            let cause = format!("there is no EtcdBackupSchedule {name} in this namespace");
            return Err((Reason::BackupNotFound, cause));
        };
        let directory = spec.store.of_cluster(namespace, &spec.cluster_name);
        return Ok(Some(with(directory, &spec.pod_template)));
    }
    let Some(name) = &source.name else {
        return Ok(Some(source.clone()));
    };
    let found = scope.cache.backups.get(namespace, name);
    let Some(Ok(backup)) = found.as_ref().map(|found| &found.0) else {
        return Err((
            Reason::BackupNotFound,
            format!("there is no EtcdBackup {name} in this namespace"),
        ));
    };
    let status = backup.status.clone().unwrap_or_default();
    match (status.phase, status.url) {
        (Phase::Succeeded, Some(url)) => {
            let store = Store {
                url,
                ..backup.spec.store.clone()
            };
            Ok(Some(with(store, &backup.spec.pod_template)))
        }
        (Phase::Pending | Phase::Running, _) => Ok(None),
        (Phase::Succeeded | Phase::Failed, _) => Err((
            Reason::BackupFailed,
            format!("EtcdBackup {name} has not given a backup"),
        )),
    }
}

/// Deletes the Jobs of orders that have switched or are gone.
pub async fn delete_spent_jobs(scope: Scope<'_>, cluster: &Observed<'_>, out: &mut Outcome) {
    let order = cluster
        .view
        .roster()
        .and_then(|roster| roster.restore.as_ref());
    let current = (order.filter(|it| !it.switched).into_iter())
        .flat_map(|it| [true, false].map(|is_check| job_name(scope, it, is_check)));
    let current = Vec::from_iter(current);
    let mut jobs = jobs::live(scope.cache, scope.names, Purpose::Restore);
    jobs.retain(|job| !current.contains(&job.name_any()));
    for job in jobs {
        delete_job(scope, &job, out).await;
    }
}

pub async fn delete_job(scope: Scope<'_>, job: &Job, out: &mut Outcome) {
    if job.metadata.deletion_timestamp.is_none() {
        let (name, uid) = (job.name_any(), job.uid().unwrap_or_default());
        let deleted = scope.calls.delete::<Job>(&name, &uid, false).await;
        out.check(deleted);
    }
}
