//! Gives each cluster a task of its own, and others for its backups, its users and its plans, so that none
//! waits for another.
//!
//! `kube::runtime::Controller` has one queue, so an edit would wait behind the polls of all other clusters.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::core::DeserializeGuard;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::runtime::cache::Cache;
use crate::runtime::concurrency::Permit;
use crate::runtime::metrics::Kind;
use crate::runtime::store::Key;
use crate::runtime::{Context, Scope};
use crate::{backups, reconcile, restores, users};
use api::EtcdCluster;
use api::names::Names;

/// The least time between two reconciliations of one task, which gathers a burst of events into one.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// For this long after an edit or a restore, the reconciliations that carry it out go ahead of polls.
const EDIT_LASTS: Duration = Duration::from_secs(30);

/// A replica that does not lead only keeps its cache, to start from when it takes over.
pub async fn dispatch(
    context: Arc<Context>,
    cache: Arc<Cache>,
    mut woken: UnboundedReceiver<Key>,
    mut node_changes: watch::Receiver<()>,
    mut leading: watch::Receiver<bool>,
) {
    let (mut notifiers, mut tasks) = (HashMap::<(Key, Kind), Arc<Notify>>::new(), JoinSet::new());
    let mut running = HashMap::new();
    leading.mark_changed();
    loop {
        let keys = tokio::select! {
            Some(key) = woken.recv() => BTreeSet::from([key]),
            Ok(()) = node_changes.changed() => cache.every_cluster(),
            Ok(()) = leading.changed() => {
                tasks.abort_all();
                cache.every_cluster()
            }
            Some(ended) = tasks.join_next_with_id() => {
                // The resource may have been made again just as its task ended.
                let job = running.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
                job.into_iter().inspect(|job| drop(notifiers.remove(job))).map(|(key, _)| key).collect()
            }
            else => return,
        };
        let jobs = keys
            .iter()
            .flat_map(|key| Kind::ALL.map(|kind| (key.clone(), kind)));
        for job in jobs {
            if let Some(changed) = notifiers.get(&job) {
                changed.notify_one();
            } else if *leading.borrow() && is_due(&cache, &job.0, job.1) {
                let ((namespace, cluster), kind) = job.clone();
                let span = tracing::info_span!("reconcile", namespace, cluster);
                let task = Task {
                    names: Names {
                        cluster,
                        namespace,
                        domain: context.domain.clone(),
                    },
                    context: context.clone(),
                    cache: cache.clone(),
                    changed: notifiers.entry(job.clone()).or_default().clone(),
                };
                let started = match kind {
                    Kind::Cluster => tasks.spawn(task.run_cluster().instrument(span)),
                    Kind::Backups => tasks.spawn(task.run_backups().instrument(span)),
                    Kind::Plans => tasks.spawn(task.run_plans().instrument(span)),
                    Kind::Users => tasks.spawn(task.run_users().instrument(span)),
                };
                running.insert(started.id(), job);
            }
        }
    }
}

fn is_due(cache: &Cache, (namespace, name): &Key, kind: Kind) -> bool {
    match kind {
        Kind::Cluster => {
            cache.clusters.get(namespace, name).is_some() || cache.restores.names(namespace, name)
        }
        Kind::Backups => {
            cache.backups.names(namespace, name) || cache.schedules.names(namespace, name)
        }
        Kind::Plans => !reconcile::plan::requests(cache, namespace, name).is_empty(),
        Kind::Users => users::are_due(cache, namespace, name),
    }
}

struct Task {
    context: Arc<Context>,
    cache: Arc<Cache>,
    names: Names,
    changed: Arc<Notify>,
}

impl Task {
    fn is_due(&self, kind: Kind) -> bool {
        let key = (self.names.namespace.clone(), self.names.cluster.clone());
        is_due(&self.cache, &key, kind)
    }

    async fn rest(&self, wait: Duration) {
        let _ = tokio::join!(
            tokio::time::timeout(wait, self.changed.notified()),
            tokio::time::sleep(DEBOUNCE)
        );
    }

    fn cluster(&self) -> Option<Arc<DeserializeGuard<EtcdCluster>>> {
        (self.cache.clusters).get(&self.names.namespace, &self.names.cluster)
    }

    fn has_unseen_edit(&self) -> bool {
        let found = self.cluster();
        found.iter().flat_map(|it| &it.0).any(|cluster| {
            let observed = cluster
                .status
                .as_ref()
                .and_then(|it| it.observed_generation);
            observed != cluster.metadata.generation
        })
    }

    fn has_open_restore(&self) -> bool {
        let restores = (self.cache.restores).of_cluster(&self.names.namespace, &self.names.cluster);
        (restores.iter().flat_map(|it| &it.0)).any(|it| !it.phase().is_over())
    }

    /// Looks after one resource until it is gone, or another has taken its name.
    async fn run_cluster(self) {
        let uid = self.cluster().and_then(|cluster| cluster.uid());
        let (mut memory, mut edited_at) = (reconcile::Memory::default(), None);
        tokio::time::sleep(DEBOUNCE).await;
        loop {
            let is_edited = || {
                if self.has_unseen_edit() || self.has_open_restore() {
                    edited_at = Some(Instant::now());
                }
                edited_at.is_some_and(|at| at.elapsed() < EDIT_LASTS)
            };
            let permit = self.context.limiter.acquire(&self.changed, is_edited).await;
            let found = self.cluster();
            if !self.is_due(Kind::Cluster) || found.as_ref().and_then(|it| it.uid()) != uid {
                break;
            }
            let wait = permit
                .run(|| self.reconcile(&permit, found, &mut memory))
                .await;
            tokio::select! {
                () = self.rest(wait) => {}
                () = memory.watches.news() => {}
            }
        }
        self.context.release(&uid.unwrap_or_default());
    }

    async fn reconcile(
        &self,
        permit: &Permit,
        found: Option<Arc<DeserializeGuard<EtcdCluster>>>,
        memory: &mut reconcile::Memory,
    ) -> Duration {
        let scope = Scope::new(&self.context, &self.cache, &self.names);
        let wait = match found.as_ref().map(|found| &found.0) {
            Some(Ok(cluster)) if cluster.metadata.deletion_timestamp.is_none() => {
                let start = Instant::now();
                let wait = reconcile::reconcile(scope, permit, cluster, memory).await;
                self.context.metrics.passed(Kind::Cluster, start.elapsed());
                wait
            }
            Some(Ok(_)) => Duration::MAX,
            Some(Err(invalid)) => {
                tracing::warn!(
                    cause = invalid.error,
                    "skipping a resource that cannot be read; apply this release's CRD and correct it"
                );
                Duration::MAX
            }
            None => restores::fail_orphans(scope).await,
        };
        let cluster = found.as_ref().and_then(|found| found.0.as_ref().ok());
        wait.min(restores::settle_fences(scope, cluster).await)
    }

    async fn run_backups(self) {
        let mut memory = backups::Memory::default();
        tokio::time::sleep(DEBOUNCE).await;
        while let Some((permit, scope)) = self.next_turn(Kind::Backups).await {
            let pass = permit.run(|| backups::reconcile(scope, &mut memory));
            self.rest_after(Kind::Backups, pass).await;
        }
    }

    async fn run_users(self) {
        let mut memory = users::Memory::default();
        tokio::time::sleep(DEBOUNCE).await;
        while let Some((permit, scope)) = self.next_turn(Kind::Users).await {
            let pass = permit.run(|| users::reconcile(scope, &permit, &mut memory));
            self.rest_after(Kind::Users, pass).await;
        }
    }

    async fn run_plans(self) {
        tokio::time::sleep(DEBOUNCE).await;
        while let Some((permit, scope)) = self.next_turn(Kind::Plans).await {
            let pass = permit.run(|| reconcile::plan::answer(scope, &permit));
            self.rest_after(Kind::Plans, pass).await;
        }
    }

    /// `None` once there is nothing left to look after.
    async fn next_turn(&self, kind: Kind) -> Option<(Permit, Scope<'_>)> {
        let permit = self.context.limiter.acquire(&self.changed, || false).await;
        let scope = Scope::new(&self.context, &self.cache, &self.names);
        self.is_due(kind).then_some((permit, scope))
    }

    async fn rest_after(&self, kind: Kind, pass: impl Future<Output = Duration>) {
        let start = Instant::now();
        let wait = pass.await;
        self.context.metrics.passed(kind, start.elapsed());
        self.rest(wait).await;
    }
}
