//! Prepares a new cluster's data for the roster's restore order: from a snapshot that is delivered,
//! from this member's own database, or from nothing. The start rule says when it is put in place.

pub mod deliver;
pub mod receive;

mod auth;
mod blank;
mod survivor;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use backup::{Facts, Rebuild};
use membership::{Restore, Source};
use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;

use crate::etcd::flags;
use crate::node::Node;
use crate::volume::Disk;

/// The running etcd must not be left without room for its log.
const SPARE_BYTES: u64 = 130_000_000;
/// Of the new data directory.
const LOG_BYTES: u64 = 64_000_000;
/// What has failed for want of room, say, is tried again while its order stands.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

pub struct Failure {
    pub order: String,
    pub cause: String,
    at: Instant,
}

/// The one attempt to prepare data that may be under way.
pub struct Attempt {
    node: Arc<Node>,
    order: Restore,
    _turn: OwnedMutexGuard<()>,
}

/// A database to start the new cluster from.
struct Material {
    path: PathBuf,
    facts: Facts,
    origin: Option<String>,
}

impl Material {
    /// Takes the database of an etcd that has run in `scratch`, and deletes the rest.
    async fn from_scratch(workshop: &Disk, scratch: &Disk) -> Result<Material> {
        let path = workshop.path("snapshot");
        std::fs::rename(scratch.database(), &path)?;
        std::fs::remove_dir_all(workshop.path("scratch"))?;
        off_thread(move || {
            Ok(Material {
                facts: backup::inspect_database(&path)?,
                path,
                origin: None,
            })
        })
        .await
    }
}

impl Attempt {
    /// `None` unless this pod has an order of this source, no data for it, and no attempt going.
    pub fn begin(node: &Arc<Node>, source: Source) -> Option<Attempt> {
        let order = node.roster()?.order_for(node.names.me)?.clone();
        let turn = node.workshop.clone().try_lock_owned().ok()?;
        (order.source == source && node.disk.prepared().is_none()).then(|| Attempt {
            node: node.clone(),
            order,
            _turn: turn,
        })
    }

    /// Like [`Attempt::begin`], for a source that nobody has to deliver.
    pub fn when_due(node: &Arc<Node>, source: Source) -> Option<Attempt> {
        let attempt = Attempt::begin(node, source)?;
        let rests = |last: &Failure| {
            last.order == attempt.order.id && last.at.elapsed() < PAUSE_AFTER_FAILURE
        };
        let is_resting = node.state().restore_failure.as_ref().is_some_and(rests);
        (!is_resting).then_some(attempt)
    }

    /// Prepares from this member's own data. etcd must be stopped.
    pub async fn salvage(self) {
        let material = async |workshop: &Disk| survivor::database(&self, workshop).await;
        let outcome = self.prepare(material).await;
        self.conclude(outcome);
    }

    async fn prepare(&self, get: impl AsyncFnOnce(&Disk) -> Result<Material>) -> Result<()> {
        let node = &self.node;
        node.state().restore_failure = None;
        let workshop = node.disk.open_workshop()?;
        let material = get(&workshop).await?;
        let bytes = std::fs::metadata(&material.path)?.len();
        self.check_room(bytes + LOG_BYTES)?;
        let (builder, served) = (node.clone(), self.order.served);
        let origin = material.origin.clone();
        let revision = off_thread(move || {
            let (options, names) = (&builder.options, &builder.names);
            let revision = Rebuild {
                etcdutl: &options.etcd.with_file_name("etcdutl"),
                snapshot: &material.path,
                facts: &material.facts,
                data_dir: &workshop.data(),
                name: &names.pod(names.me),
                peer_url: &flags::peer_url(options, names, names.me),
                served,
            }
            .run()?;
            std::fs::remove_file(&material.path)?;
            Ok(revision)
        })
        .await?;
        let turned_on = auth::turn_on(node, &self.order, &node.disk.workshop()).await;
        turned_on.context("turning auth on")?;
        let (node, order) = (node.clone(), self.order.id.clone());
        let cluster = off_thread(move || Ok(node.disk.seal(&order, origin)?.cluster)).await?;
        tracing::info!(%cluster, revision, "prepared the new cluster's data");
        Ok(())
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        let (free, needed) = (self.node.disk.free_bytes()?, bytes + SPARE_BYTES);
        ensure!(
            free >= needed,
            "the volume has {} MiB free, and at least {} are needed to go on; raise storage.size",
            free >> 20,
            needed >> 20
        );
        Ok(())
    }

    /// Tells the outcome in the report.
    fn conclude(self, outcome: Result<()>) {
        if let Err(cause) = outcome {
            let cause = format!("{cause:#}");
            tracing::warn!(cause, "did not prepare the new cluster's data");
            self.node.state().restore_failure = Some(Failure {
                order: self.order.id.clone(),
                cause,
                at: Instant::now(),
            });
        }
        self.node.supervisor_bell.notify_one();
    }
}

/// What needs no decision: clearing up after an attempt, and beginning one from nothing.
pub fn tend(node: &Arc<Node>) {
    if let Ok(_turn) = node.workshop.try_lock() {
        // A volume on which this fails is reported as unusable.
        let _ = node.disk.sweep_workshop();
    }
    if let Some(attempt) = Attempt::when_due(node, Source::Empty) {
        tokio::spawn(async move {
            let etcd = attempt.node.options.etcd.clone();
            let material = async move |workshop: &Disk| blank::database(&etcd, workshop).await;
            let outcome = attempt.prepare(material).await;
            attempt.conclude(outcome);
        });
    }
}

/// The probes must be answered meanwhile.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(work).await.context("a worker thread")?
}
