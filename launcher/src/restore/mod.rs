//! Prepares a new cluster's data for the roster's restore order: from a snapshot that is delivered,
//! from this member's own database, or from nothing. The start rule says when it is put in place.

pub mod deliver;
pub mod moving;
pub mod receive;

mod auth;
mod blank;
mod seed;
mod survivor;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use backup::{Facts, Rebuild};
use membership::{Restore, Source};
use tokio::sync::OwnedMutexGuard;
use tokio::task::spawn_blocking;

use crate::etcd::{defaults, flags};
use crate::local::{Local, RestoreFailure};
use crate::volume::Disk;

/// The running etcd must not be left without room for its log.
const SPARE_BYTES: u64 = 130_000_000;
/// Of the new data directory.
const LOG_BYTES: u64 = 64_000_000;
/// What has failed for want of room, say, is tried again while its order stands.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

/// The one attempt to prepare data that may be under way.
pub struct Attempt {
    local: Arc<Local>,
    order: Restore,
    _turn: OwnedMutexGuard<()>,
}

/// A database to start the new cluster from.
struct Database {
    path: PathBuf,
    facts: Facts,
    origin: Option<String>,
}

impl Database {
    /// Takes the database of an etcd that has run in `scratch`, and deletes the rest.
    async fn from_scratch(staging: &Disk, scratch: &Disk) -> Result<Database> {
        let path = staging.path("snapshot");
        std::fs::rename(scratch.database(), &path)?;
        std::fs::remove_dir_all(staging.path("scratch"))?;
        off_thread(move || {
            Ok(Database {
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
    pub fn begin(local: &Arc<Local>, source: Source) -> Option<Attempt> {
        let order = local.roster()?.order_for(local.names.me)?.clone();
        let turn = local.staging.clone().try_lock_owned().ok()?;
        (order.source == source && local.disk.prepared().is_none()).then(|| Attempt {
            local: local.clone(),
            order,
            _turn: turn,
        })
    }

    /// Like [`Attempt::begin`], for a source that nobody has to deliver.
    pub fn when_due(local: &Arc<Local>, source: Source) -> Option<Attempt> {
        let attempt = Attempt::begin(local, source)?;
        let rests = |last: &RestoreFailure| {
            last.order == attempt.order.id && last.at.elapsed() < PAUSE_AFTER_FAILURE
        };
        let is_resting = local.restore_failure.borrow().as_ref().is_some_and(rests);
        (!is_resting).then_some(attempt)
    }

    /// Prepares from this member's own data. etcd must be stopped.
    pub async fn recover(self) {
        let database = async |staging: &Disk| survivor::database(&self, staging).await;
        let outcome = self.prepare(database).await;
        self.conclude(outcome);
    }

    async fn prepare(&self, get: impl AsyncFnOnce(&Disk) -> Result<Database>) -> Result<()> {
        let local = &self.local;
        local.restore_failure.send_replace(None);
        let staging = local.disk.open_staging()?;
        let mut database = get(&staging).await?;
        let source = self.order.source;
        if source.is_delivered() {
            database = self.fit_the_quota(database).await?;
        }
        let bytes = std::fs::metadata(&database.path)?.len();
        self.check_room(bytes + LOG_BYTES)?;
        let (builder, served) = (local.clone(), Some(self.order.served));
        let served = served.filter(|_| source != Source::Move);
        let origin = database.origin.clone();
        let revision = off_thread(move || {
            let (options, names) = (&builder.options, &builder.names);
            let revision = Rebuild {
                etcdutl: &options.etcd.with_file_name("etcdutl"),
                snapshot: &database.path,
                facts: &database.facts,
                data_dir: &staging.data(),
                name: &names.pod(names.me),
                peer_url: &flags::peer_url(options, names, names.me),
                served,
            }
            .run()?;
            std::fs::remove_file(&database.path)?;
            if source.is_delivered() {
                backup::clear_alarms(&staging.database()).context("clearing the alarms")?;
            }
            Ok(revision)
        })
        .await?;
        let turned_on = auth::turn_on(local, &self.order, &local.disk.staging()).await;
        turned_on.context("turning auth on")?;
        let (local, order) = (local.clone(), self.order.id.clone());
        let cluster = off_thread(move || Ok(local.disk.seal(&order, origin)?.cluster)).await?;
        tracing::info!(%cluster, revision, "prepared the new cluster's data");
        Ok(())
    }

    /// A cluster whose database is over its quota refuses the first write. History may go, since a
    /// restore hides it anyway; a move keeps it for the watchers.
    async fn fit_the_quota(&self, database: Database) -> Result<Database> {
        let Local { options, disk, .. } = &*self.local;
        let quota = defaults::quota(&options.etcd_flags, disk.total_bytes()?);
        let size = |database: &Database| std::fs::metadata(&database.path).map(|it| it.len());
        let (path, revision) = (database.path.clone(), database.facts.revision);
        let mut fitted = database;
        if !has_room(size(&fitted)?, quota) && self.order.source != Source::Move {
            self.check_room(size(&fitted)?)?;
            fitted.facts = off_thread(move || {
                let smaller = path.with_extension("compacted");
                backup::compact(&path, &smaller, revision)?;
                std::fs::rename(smaller, &path)?;
                backup::inspect_database(&path)
            })
            .await?;
        }
        check_quota(size(&fitted)?, quota).map(|()| fitted)
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        let (free, needed) = (self.local.disk.free_bytes()?, bytes + SPARE_BYTES);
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
            self.local
                .restore_failure
                .send_replace(Some(RestoreFailure {
                    order: self.order.id.clone(),
                    cause,
                    at: Instant::now(),
                }));
        }
        self.local.wake_supervisor.notify_one();
    }
}

/// etcd wants room for a whole request, and the largest have 1.5 MiB.
fn has_room(bytes: u64, quota: u64) -> bool {
    bytes.saturating_add((quota / 16).min(2 << 20)) <= quota
}

fn check_quota(bytes: u64, quota: u64) -> Result<()> {
    ensure!(
        has_room(bytes, quota),
        "the data takes {bytes} bytes, so under this cluster's quota of {quota} it would refuse writes; \
         raise quota-backend-bytes in config or, if that is unset, storage.size"
    );
    Ok(())
}

/// What needs no decision: clearing up after an attempt, and beginning one from nothing.
pub fn housekeeping(local: &Arc<Local>) {
    if let Ok(_turn) = local.staging.try_lock() {
        // A volume on which this fails is reported as unusable.
        let _ = local.disk.sweep_staging();
    }
    if let Some(attempt) = Attempt::when_due(local, Source::Empty) {
        tokio::spawn(async move {
            let etcd = attempt.local.options.etcd.clone();
            let database = async move |staging: &Disk| blank::database(&etcd, staging).await;
            let outcome = attempt.prepare(database).await;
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
