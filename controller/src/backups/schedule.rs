//! Carries out the plan of each schedule: start a backup, write status, delete what is spent.

use std::time::Instant;

use kube::ResourceExt;

use super::backup::job;
use super::plan::{self, Plan};
use super::readers::Readers;
use super::runs::Run;
use super::timetable::Timetable;
use super::{Note, POLL, Reason, drills, failed, patient, progress, recorder, since, upgrade};
use crate::jobs::{self, Purpose};
use crate::runtime::{Event, Outcome, Scope};
use api::{EtcdBackup, EtcdBackupSchedule, EtcdCluster};

/// Whether a schedule's next backup could start. It is asked ahead, so that a misspelt name shows
/// at once and not at night; and asked again only while the answer is no.
pub struct Check {
    generation: Option<i64>,
    first: Instant,
    last: Instant,
    obstacle: Option<Note>,
}

/// What is remembered of one schedule.
#[derive(Default)]
pub struct Memory {
    check: Option<Check>,
    recorder: recorder::Memory,
}

pub async fn keep(
    scope: Scope<'_>,
    cluster: Option<&EtcdCluster>,
    schedule: &EtcdBackupSchedule,
    backups: &[EtcdBackup],
    memory: &mut Memory,
    out: &mut Outcome,
) {
    let (spec, mut seen) = (&schedule.spec, schedule.clone());
    let status = seen.status.get_or_insert_default();
    recorder::keep(scope, cluster, schedule, status, &mut memory.recorder, out).await;
    drills::keep(scope, cluster, schedule, status, out).await;
    let timetable = Timetable::new(&spec.schedule, spec.time_zone.as_deref());
    let upgrade = (cluster.filter(|_| spec.before_upgrade))
        .and_then(|cluster| upgrade::requested(scope.cache, scope.names, cluster));
    let started;
    let mut plan = Plan {
        schedule: &seen,
        timetable: &timetable,
        runs: Run::all(schedule, backups),
        cluster: progress::source(&scope.names.cluster, cluster).err(),
        upgrade: upgrade.as_deref(),
        now: scope.now,
    };
    let mut obstacle = obstacle(scope, cluster, &plan, &mut memory.check, out).await;
    // The backup comes before the status: after a crash in between, it is found by its name.
    if let Some(backup) = plan.start() {
        match scope
            .calls
            .create_resource(&scope.cache.backups, &backup)
            .await
        {
            Ok(created) => {
                started = created;
                plan.runs.extend(Run::of(&started));
                out.requeue_within(std::time::Duration::ZERO);
                let message = format!("made EtcdBackup {}", started.name_any());
                scope
                    .publish(schedule, Event::normal("BackupStarted", message), out)
                    .await;
            }
            Err(error) => obstacle = failed(error, out).or(obstacle),
        }
    }

    let status = plan.status(obstacle);
    let next = status
        .next_run_time
        .as_ref()
        .map(|it| it.0)
        .filter(|it| *it > scope.now);
    out.requeue_within(next.map_or(10 * POLL, |next| since(scope.now, next).min(10 * POLL)));
    if schedule.status.as_ref() != Some(&status) {
        let updated = EtcdBackupSchedule {
            status: Some(status.clone()),
            ..schedule.clone()
        };
        let written = scope
            .calls
            .write_status(&scope.cache.schedules, &updated)
            .await;
        if out.check(written).is_none() {
            return;
        }
        let before = schedule.status.as_ref();
        for event in plan::change(before, &status)
            .into_iter()
            .chain(plan::news(before, &status))
        {
            scope.publish(schedule, event, out).await;
        }
    }
    // Finding the readers takes a look at every cluster.
    if plan.spent(&status, &[]).is_empty() {
        return;
    }
    let needed = Readers::of(scope.cache, &scope.names.namespace).names;
    for backup in plan.spent(&status, &needed) {
        let (name, uid) = (backup.name_any(), backup.uid().unwrap_or_default());
        let deleted = scope.calls.delete::<EtcdBackup>(&name, &uid, false).await;
        out.check(deleted);
    }
}

async fn obstacle(
    scope: Scope<'_>,
    cluster: Option<&EtcdCluster>,
    plan: &Plan<'_>,
    last: &mut Option<Check>,
    out: &mut Outcome,
) -> Option<Note> {
    let (schedule, now) = (plan.schedule, Instant::now());
    let generation = schedule.metadata.generation;
    let known = last.take().filter(|it| it.generation == generation);
    // A backup that is under way has looked for itself.
    if let Some(run) = plan.active() {
        let cause = run.status()?.cause()?;
        let held = [
            Reason::SecretNotFound,
            Reason::ClaimNotFound,
            Reason::PodRefused,
            Reason::PodWaiting,
        ];
        let reason = Reason::from_word(&cause.reason).filter(|it| held.contains(it))?;
        return Some(Note::new(reason, &cause.message));
    }
    let check = match known {
        Some(it) if it.obstacle.is_none() || now - it.last < patient(it.last - it.first) => it,
        known => Check {
            generation,
            first: known.map_or(now, |it| it.first),
            last: now,
            obstacle: try_out(scope, cluster, schedule, out).await?.err(),
        },
    };
    let obstacle = check.obstacle.clone();
    if obstacle.is_some() {
        out.requeue_within(patient(check.last - check.first));
    }
    *last = Some(check);
    obstacle
}

/// `None` if there is no telling yet.
async fn try_out(
    scope: Scope<'_>,
    cluster: Option<&EtcdCluster>,
    schedule: &EtcdBackupSchedule,
    out: &mut Outcome,
) -> Option<Result<(), Note>> {
    let cluster = progress::source(&scope.names.cluster, cluster).ok()?;
    let (spec, name) = (&schedule.spec, jobs::name(&schedule.name_any(), ""));
    let pod = (&spec.store, spec.pod_template.as_ref());
    let job = match job(scope, cluster, &name, Purpose::Backup, pod, Vec::new()) {
        Ok(job) => job,
        Err(refusal) => return Some(Err(refusal)),
    };
    match jobs::obstacle(scope.calls, &job).await {
        Ok(obstacle) => Some(obstacle.map_or(Ok(()), |it| Err(it.into()))),
        Err(error) => failed(error, out).map(Err),
    }
}
