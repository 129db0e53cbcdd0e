//! Sees to it that a restore's seed gets its data: for a backup, by a Job that delivers it.

use jiff::SignedDuration;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use membership::{Restore, Source};

use super::record::is_young;
use crate::api::{BackupSource, EtcdRestore, Phase, Store};
use crate::jobs::{self, Errand, ObstacleKind, Outcome, Purpose};
use crate::pods;
use crate::reconcile::Pass;

/// How long a bootstrap's failed Job stays before another is made.
const RETRY_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// What is awaited, if there is more to say; or a reason and the cause of a failure.
type Progress = Result<Option<String>, (&'static str, String)>;

impl Pass<'_> {
    pub(super) async fn preparation(
        &mut self,
        order: &Restore,
        restore: Option<&EtcdRestore>,
    ) -> Progress {
        if order.source != Source::Backup {
            let details = self.reports.details.get(&order.seed);
            return match details.and_then(|it| it.restore_failure.as_ref()) {
                Some(cause) => Err((
                    "PreparationFailed",
                    format!("{}: {cause}", self.names.pod(order.seed)),
                )),
                None => Ok(details.and_then(|it| it.waiting.clone())),
            };
        }
        let name = self.delivery_name(order);
        let Some(job) = self.cache.jobs.get(&self.names.namespace, &name) else {
            let started = self.deliver(order, restore, &name).await;
            // What it refers to may have been applied together with it, and a moment later.
            return match (started, restore) {
                (Err((_, cause)), Some(restore)) if is_young(restore, self.now) => Ok(Some(cause)),
                (started, _) => started,
            };
        };
        match jobs::outcome(self.cache, &job) {
            Outcome::Running(obstacle) => {
                Ok(Some(obstacle.unwrap_or_else(|| {
                    format!("Job {name} is delivering the backup")
                })))
            }
            // The seed answers and lacks the data, so it has lost it.
            Outcome::Succeeded(_) => {
                if self.reports.pods.contains_key(&order.seed) {
                    self.delete_job(&job).await;
                }
                Ok(None)
            }
            Outcome::Failed(cause) => {
                let made = job.creation_timestamp().map_or(self.now, |time| time.0);
                if restore.is_none() && self.now.duration_since(made) > RETRY_AFTER {
                    self.delete_job(&job).await;
                }
                Err(("DeliveryFailed", cause))
            }
        }
    }

    fn delivery_name(&self, order: &Restore) -> String {
        jobs::name(&format!("{}-restore", self.names.cluster), &order.id)
    }

    async fn deliver(
        &mut self,
        order: &Restore,
        restore: Option<&EtcdRestore>,
        name: &str,
    ) -> Progress {
        let source = match restore {
            Some(restore) => restore.spec.source.backup.as_ref(),
            None => self.cluster.spec.bootstrap.as_ref().map(|it| &it.backup),
        };
        let Some(source) = source else {
            return Ok(None);
        };
        let Some(BackupSource {
            store: Some(store),
            pod_template,
            ..
        }) = self.resolve(source)?
        else {
            return Ok(Some("its EtcdBackup has yet to succeed".into()));
        };
        let mut flags = vec![
            format!("--to={}", self.names.fqdn(order.seed)),
            format!("--order={}", order.id),
        ];
        let addresses = self
            .view
            .pods
            .get(&order.seed)
            .map(|pod| pods::addresses(pod));
        flags.extend(
            addresses
                .iter()
                .flatten()
                .take(1)
                .map(|ip| format!("--address={ip}")),
        );
        let errand = Errand {
            names: self.names,
            cluster: self.cluster,
            default_launcher_image: &self.context.launcher_image,
            name,
            purpose: Purpose::Restore,
            flags,
            store: &store,
            pod_template: pod_template.as_ref(),
        };
        let job = errand
            .render()
            .map_err(|cause| ("TemplateRefused", cause))?;
        let checked = jobs::obstacle(self.calls, &job).await;
        match self.note(checked) {
            Some(Some(obstacle)) => {
                let reason = match obstacle.kind {
                    ObstacleKind::SecretNotFound => "SecretNotFound",
                    ObstacleKind::ClaimNotFound => "ClaimNotFound",
                    ObstacleKind::PodRefused => "PodRefused",
                };
                return Err((reason, obstacle.message));
            }
            Some(None) => {
                let owner = self.reference(false);
                let made = self
                    .calls
                    .ensure(&self.cache.jobs, None, job, Some(&owner))
                    .await;
                self.acted |= self.note(made).is_some();
            }
            None => {}
        }
        Ok(None)
    }

    /// The source with its store spelt out, unless it names a backup that is still being taken.
    fn resolve(
        &self,
        source: &BackupSource,
    ) -> Result<Option<BackupSource>, (&'static str, String)> {
        let Some(name) = &source.name else {
            return Ok(Some(source.clone()));
        };
        let found = self.cache.backups.get(&self.names.namespace, name);
        let Some(Ok(backup)) = found.as_ref().map(|found| &found.0) else {
            return Err((
                "BackupNotFound",
                format!("there is no EtcdBackup {name} in this namespace"),
            ));
        };
        let status = backup.status.clone().unwrap_or_default();
        match (status.phase, status.url) {
            (Phase::Succeeded, Some(url)) => Ok(Some(BackupSource {
                name: None,
                store: Some(Store {
                    url,
                    ..backup.spec.store.clone()
                }),
                pod_template: source
                    .pod_template
                    .clone()
                    .or_else(|| backup.spec.pod_template.clone()),
            })),
            (Phase::Pending | Phase::Running, _) => Ok(None),
            (Phase::Succeeded | Phase::Failed, _) => Err((
                "BackupFailed",
                format!("EtcdBackup {name} has not given a backup"),
            )),
        }
    }

    /// Deletes the Jobs of orders that have switched or are gone.
    pub(super) async fn clear_deliveries(&mut self) {
        let order = self.view.roster().and_then(|roster| roster.restore);
        let current = order
            .filter(|it| !it.switched)
            .map(|it| self.delivery_name(&it));
        let mut jobs = jobs::live(self.cache, self.names, Purpose::Restore);
        jobs.retain(|job| job.metadata.name != current);
        for job in jobs {
            self.delete_job(&job).await;
        }
    }

    async fn delete_job(&mut self, job: &Job) {
        if job.metadata.deletion_timestamp.is_none() {
            let (name, uid) = (job.name_any(), job.uid().unwrap_or_default());
            let deleted = self.calls.delete::<Job>(&name, &uid, false).await;
            self.note(deleted);
        }
    }
}
