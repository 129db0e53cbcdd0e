//! Carries out the plan of each schedule: start a backup, write status, delete what is spent.

use std::time::Instant;

use kube::ResourceExt;

use super::plan::{self, Plan};
use super::readers::Readers;
use super::runs::Run;
use super::timetable::Timetable;
use super::{Note, POLL, Pass, Reason, course, patient, since, upgrade};
use crate::api::{EtcdBackup, EtcdBackupSchedule};
use crate::jobs;
use crate::status::Happening;

/// Whether a schedule's next backup could start. It is asked ahead, so that a misspelt name shows
/// at once and not at night; and asked again only while the answer is no.
pub struct Check {
    generation: Option<i64>,
    first: Instant,
    last: Instant,
    obstacle: Option<Note>,
}

impl Pass<'_> {
    pub(super) async fn keep_schedules(&mut self, backups: &[EtcdBackup]) {
        let schedules = (self.cache.schedules).naming(&self.names.namespace, &self.names.cluster);
        let is_live = |uid: &String| {
            schedules
                .iter()
                .any(|it| it.metadata.uid.as_ref() == Some(uid))
        };
        self.memory.checks.retain(|uid, _| is_live(uid));
        for schedule in &schedules {
            self.keep(schedule, backups).await;
        }
    }

    async fn keep(&mut self, schedule: &EtcdBackupSchedule, backups: &[EtcdBackup]) {
        let spec = &schedule.spec;
        let timetable = Timetable::new(&spec.schedule, spec.time_zone.as_deref());
        let upgrade = (self.cluster.filter(|_| spec.before_upgrade))
            .and_then(|cluster| upgrade::requested(self.cache, self.names, cluster));
        let started;
        let mut plan = Plan {
            schedule,
            timetable: &timetable,
            runs: Run::all(schedule, backups),
            cluster: course::source(&self.names.cluster, self.cluster).err(),
            upgrade: upgrade.as_deref(),
            now: self.now,
        };
        let mut obstacle = self.obstacle(&plan).await;
        // The backup comes before the status: after a crash in between, it is found by its name.
        if let Some(backup) = plan.start() {
            match self
                .calls
                .create_resource(&self.cache.backups, &backup)
                .await
            {
                Ok(created) => {
                    started = created;
                    plan.runs.extend(Run::of(&started));
                    self.again_in(std::time::Duration::ZERO);
                    let message = format!("made EtcdBackup {}", started.name_any());
                    self.announce(schedule, Happening::normal("BackupStarted", message))
                        .await;
                }
                Err(error) => obstacle = self.failed(error).or(obstacle),
            }
        }

        let status = plan.status(obstacle);
        let next = status
            .next_run_time
            .as_ref()
            .map(|it| it.0)
            .filter(|it| *it > self.now);
        self.again_in(next.map_or(10 * POLL, |next| since(self.now, next).min(10 * POLL)));
        if schedule.status.as_ref() != Some(&status) {
            let updated = EtcdBackupSchedule {
                status: Some(status.clone()),
                ..schedule.clone()
            };
            let written = self
                .calls
                .write_status(&self.cache.schedules, &updated)
                .await;
            if self.note(written).is_none() {
                return;
            }
            if let Some(happening) = plan::change(schedule.status.as_ref(), &status) {
                self.announce(schedule, happening).await;
            }
        }
        // Finding the readers takes a look at every cluster.
        if plan.spent(&status, &[]).is_empty() {
            return;
        }
        let needed = Readers::of(self.cache, &self.names.namespace).names;
        for backup in plan.spent(&status, &needed) {
            let (name, uid) = (backup.name_any(), backup.uid().unwrap_or_default());
            let deleted = self.calls.delete::<EtcdBackup>(&name, &uid, false).await;
            self.note(deleted);
        }
    }

    async fn obstacle(&mut self, plan: &Plan<'_>) -> Option<Note> {
        let (schedule, now) = (plan.schedule, Instant::now());
        let (uid, generation) = (
            schedule.uid().unwrap_or_default(),
            schedule.metadata.generation,
        );
        let known = self
            .memory
            .checks
            .remove(&uid)
            .filter(|it| it.generation == generation);
        // A backup that is under way has looked for itself.
        if let Some(run) = plan.active() {
            let cause = run.status()?.cause()?;
            let held = [
                Reason::SecretNotFound,
                Reason::ClaimNotFound,
                Reason::PodRefused,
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
                obstacle: self.try_out(schedule).await?.err(),
            },
        };
        let obstacle = check.obstacle.clone();
        if obstacle.is_some() {
            self.again_in(patient(check.last - check.first));
        }
        self.memory.checks.insert(uid, check);
        obstacle
    }

    /// `None` if there is no telling yet.
    async fn try_out(&mut self, schedule: &EtcdBackupSchedule) -> Option<Result<(), Note>> {
        let cluster = course::source(&self.names.cluster, self.cluster).ok()?;
        let (spec, name) = (&schedule.spec, jobs::name(&schedule.name_any(), ""));
        let job = match self.job(
            cluster,
            &name,
            &spec.store,
            spec.pod_template.as_ref(),
            Vec::new(),
        ) {
            Ok(job) => job,
            Err(refusal) => return Some(Err(refusal)),
        };
        match jobs::obstacle(self.calls, &job).await {
            Ok(obstacle) => Some(obstacle.map_or(Ok(()), |it| Err(it.into()))),
            Err(error) => self.failed(error).map(Err),
        }
    }
}
