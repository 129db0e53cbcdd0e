//! Moves one backup on: makes its Job, records how that ended, and deletes it.

use k8s_openapi::api::batch::v1::Job;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::course::{self, Sight};
use super::readers::Readers;
use super::{Note, POLL, Pass, Reason, patient, runs, since};
use crate::api::{EtcdBackup, EtcdBackupStatus, EtcdCluster, Store};
use crate::jobs::{self, Errand, Purpose};
use crate::kubernetes::calls::Error;
use crate::names::OUTCOME;
use crate::pass::write_course;

fn job_name(backup: &EtcdBackup) -> String {
    jobs::name(&backup.name_any(), &backup.uid().unwrap_or_default())
}

impl Pass<'_> {
    /// Leaves in `backup` what the API server now holds.
    pub(super) async fn advance(&mut self, backup: &mut EtcdBackup) {
        if backup.phase().is_over() && backup.annotations().contains_key(OUTCOME) {
            return;
        }
        let before = backup.status.clone().unwrap_or_default();
        let recorded = course::recorded(backup);
        let status = match &recorded {
            Some(status) => status.clone(),
            None if before.phase.is_over() => before.clone(),
            None => {
                let Some(sight) = self.look(backup, &before).await else {
                    return;
                };
                course::next(&before, sight, backup.spec.store.timeout(), self.now)
            }
        };
        let record =
            (status.phase.is_over() && recorded.is_none()).then(|| course::record(backup, &status));
        let written = write_course(self.calls, &self.cache.backups, backup, status, record).await;
        self.note(written);
        // The event goes with the annotation, which is written only once.
        if recorded.is_none()
            && !before.phase.is_over()
            && let Some(happening) = course::ending(backup)
        {
            self.announce(backup, happening).await;
        }
    }

    /// Makes the Job if its time has come. `None` after a lost race.
    async fn look(&mut self, backup: &EtcdBackup, before: &EtcdBackupStatus) -> Option<Sight> {
        self.again_in(
            patient(since(course::first_seen(before, self.now), self.now)).min(10 * POLL),
        );
        let name = job_name(backup);
        let job = match self.cache.jobs.get(&self.names.namespace, &name) {
            Some(job) => job,
            None if before.start_time.is_some() => return Some(Sight::JobGone),
            None => {
                let created = match self.prepare(backup, &name).await {
                    Ok(Ok(job)) => self.calls.create(&self.cache.jobs, job).await,
                    Ok(Err(sight)) => return Some(sight),
                    Err(error) => Err(error),
                };
                match created {
                    Ok(job) => job,
                    Err(error) => return self.failed(error).map(Sight::Held),
                }
            }
        };
        Some(Sight::Job {
            name,
            made: job.creation_timestamp().map_or(self.now, |it| it.0),
            outcome: jobs::outcome(self.cache, &job),
            waiting_since: jobs::waiting_since(self.cache, &job),
        })
    }

    /// The Job, or why there cannot be one.
    async fn prepare(
        &self,
        backup: &EtcdBackup,
        name: &str,
    ) -> Result<Result<Value, Sight>, Error> {
        let cluster = match course::source(&self.names.cluster, self.cluster) {
            Ok(cluster) => cluster,
            Err(note) => return Ok(Err(Sight::Held(note))),
        };
        let (spec, flags) = (&backup.spec, self.retention(backup));
        let mut job = match self.job(
            cluster,
            name,
            &spec.store,
            spec.pod_template.as_ref(),
            flags,
        ) {
            Ok(job) => job,
            Err(note) => return Ok(Err(Sight::Refused(note))),
        };
        job["metadata"]["ownerReferences"] = json!([{
            "apiVersion": EtcdBackup::api_version(&()),
            "kind": EtcdBackup::kind(&()),
            "name": backup.name_any(),
            "uid": backup.uid(),
            "controller": true,
        }]);
        Ok(match jobs::obstacle(self.calls, &job).await? {
            Some(obstacle) => Err(Sight::Held(obstacle.into())),
            None => Ok(job),
        })
    }

    pub(super) fn job(
        &self,
        cluster: &EtcdCluster,
        name: &str,
        store: &Store,
        pod_template: Option<&Value>,
        mut flags: Vec<String>,
    ) -> Result<Value, Note> {
        // DNS may answer for 30 s with a member's old address, or with none.
        flags.push("--wait=45s".into());
        if let Some(status) = &cluster.status {
            flags.push(format!("--endpoints={}", status.endpoints.join(",")));
            flags.extend(
                status
                    .cluster_id
                    .iter()
                    .map(|id| format!("--cluster-id={id}")),
            );
        }
        let errand = Errand {
            names: self.names,
            cluster,
            default_launcher_image: &self.context.launcher_image,
            name,
            purpose: Purpose::Backup,
            flags,
            store: &store.of_cluster(&self.names.namespace, &self.names.cluster),
            pod_template,
        };
        (errand.render()).map_err(|refusal| Note::new(Reason::TemplateRefused, refusal))
    }

    /// A schedule that is gone, has moved to another store or is being restored from prunes nothing.
    fn retention(&self, backup: &EtcdBackup) -> Vec<String> {
        let Some(run) = runs::Run::of(backup) else {
            return Vec::new();
        };
        let mut flags = vec![format!("--schedule={}", run.schedule)];
        let (namespace, cluster) = (&self.names.namespace, &self.names.cluster);
        let directory = backup.spec.store.of_cluster(namespace, cluster).url;
        let backups = self.cache.backups.naming(namespace, cluster);
        if Readers::of(self.cache, namespace).are_in(run.schedule, &directory, &backups) {
            return flags;
        }
        let schedules = self.cache.schedules.naming(namespace, cluster);
        let mut own = schedules
            .iter()
            .filter(|it| it.name_any() == run.schedule && it.spec.store == backup.spec.store);
        if let Some(retention) = own.find_map(|it| it.spec.retention.as_ref()) {
            let age = retention.max_age.as_ref().and_then(|it| it.duration());
            flags.extend(retention.count.map(|count| format!("--keep-count={count}")));
            flags.extend(age.map(|age| format!("--keep-age={}s", age.as_secs())));
        }
        flags
    }

    /// Deletes the Jobs of backups that are over, and those that a namespace restore has orphaned.
    pub(super) async fn sweep_jobs(&mut self, backups: &[EtcdBackup]) {
        for job in jobs::live(self.cache, self.names, Purpose::Backup) {
            let name = job.name_any();
            let is_spent = match backups.iter().find(|backup| job_name(backup) == name) {
                Some(backup) => backup.phase().is_over(),
                None => job.owner_references().is_empty(),
            };
            if is_spent {
                let deleted = (self.calls)
                    .delete::<Job>(&name, &job.uid().unwrap_or_default(), false)
                    .await;
                self.note(deleted);
            }
        }
    }
}
