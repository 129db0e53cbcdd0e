//! From a snapshot's stream into a store. The data object appears last, and only whole and checked.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;
use membership::ClusterId;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use tokio::task::{JoinSet, spawn_blocking};

use crate::catalog::Backup;
use crate::format::{AuthState, Encoder, FORMAT, Key, Metadata, Name};
use crate::snapshot::Inspector;
use crate::store::{Store, explain};

/// S3 takes no smaller part, and at most 10,000. Some of its imitations want them all alike.
const SMALLEST_PART: u64 = 5 << 20;
const MOST_PARTS: u64 = 9000;
const PARTS_IN_FLIGHT: usize = 3;
/// How much is compressed on another thread while the next is read.
const BATCH: usize = 1 << 20;
/// A pod is given 30 s to stop.
const ABORT_DEADLINE: Duration = Duration::from_secs(5);
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// What is known of a snapshot before it is read.
#[derive(Clone, Debug)]
pub struct Origin {
    pub cluster: ClusterId,
    pub etcd_version: String,
    pub schedule: Option<String>,
    pub base: bool,
    pub auth: Option<AuthState>,
    /// Roughly. It only sets the size of the parts.
    pub database_bytes: u64,
}

/// Marks an error that another member might not give.
#[derive(Debug, thiserror::Error)]
#[error("reading the snapshot")]
pub struct BadSource;

/// One attempt. If `send` fails or is dropped, call `abort`.
pub struct Upload<'a> {
    store: &'a Store,
    origin: Origin,
    name: Name,
    /// Less than a part.
    unsent: Vec<Bytes>,
    multipart: Option<Box<dyn MultipartUpload>>,
    in_flight: JoinSet<object_store::Result<()>>,
}

impl<'a> Upload<'a> {
    pub fn new(store: &'a Store, origin: Origin) -> Result<Upload<'a>> {
        Ok(Upload {
            store,
            name: Name::new(Timestamp::now(), origin.cluster)?,
            origin,
            unsent: Vec::new(),
            multipart: None,
            in_flight: JoinSet::new(),
        })
    }

    /// `digest` is asked for that of the snapshot's revision.
    pub async fn send(
        &mut self,
        snapshot: impl Stream<Item = Result<Bytes>>,
        digest: impl AsyncFnOnce(i64) -> Option<String>,
    ) -> Result<Backup> {
        if let Some(directory) = self.store.local_path() {
            remove_abandoned(&directory);
        }
        let mut snapshot = std::pin::pin!(snapshot.fuse());
        let mut encoder = Encoder::new(self.store.key.as_ref())?;
        let (mut inspector, mut snapshot_bytes) = (Inspector::default(), 0);
        let mut batch = Vec::new();
        let mut piece = Vec::new();
        loop {
            let encoding = spawn_blocking(move || (encoder.encode(&batch), encoder));
            self.write(piece).await?;
            batch = read_batch(&mut snapshot, &mut inspector)
                .await
                .context(BadSource)?;
            snapshot_bytes += length(&batch) as u64;
            let encoded;
            (encoded, encoder) = encoding.await?;
            piece = encoded?;
            if batch.is_empty() {
                break;
            }
        }
        let facts = inspector.finish().context(BadSource)?;
        let (last, tally) = encoder.finish()?;
        self.write([piece, last].concat()).await?;
        let metadata = Metadata {
            format: FORMAT,
            time: self.name.time,
            cluster_id: self.origin.cluster,
            revision: facts.revision,
            etcd_version: self.origin.etcd_version.clone(),
            storage_version: facts.version,
            schedule: self.origin.schedule.clone(),
            encrypted: self.store.key.is_some(),
            snapshot_bytes,
            size_bytes: tally.size,
            sha256: tally.sha256(),
            key_id: self.store.key.as_ref().map(Key::id),
            base: self.origin.base,
            auth: self.origin.auth,
            digest: digest(facts.revision).await,
        };
        (self.commit(&metadata).await).with_context(|| self.doing())?;
        let data = self.store.child(&self.name.data());
        let url = self.store.location.url_of(&data);
        Ok(Backup { url, metadata })
    }

    pub async fn abort(mut self) {
        let abort = async {
            self.in_flight.shutdown().await;
            match &mut self.multipart {
                Some(multipart) => multipart.abort().await.map_err(explain),
                None => Ok(()),
            }
        };
        let outcome = tokio::time::timeout(ABORT_DEADLINE, abort).await;
        if let Err(error) = outcome.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            tracing::warn!(
                cause = format!("{error:#}"),
                "the parts of the failed upload may be left in the store"
            );
        }
    }

    fn doing(&self) -> String {
        format!("writing to {}", self.store.url())
    }

    async fn write(&mut self, piece: Vec<u8>) -> Result<()> {
        let part = SMALLEST_PART.max(self.origin.database_bytes / MOST_PARTS) as usize;
        let mut piece = Bytes::from(piece);
        while !piece.is_empty() {
            let room = part - length(&self.unsent);
            self.unsent.push(piece.split_to(room.min(piece.len())));
            if length(&self.unsent) == part {
                self.send_part().await.with_context(|| self.doing())?;
            }
        }
        Ok(())
    }

    async fn send_part(&mut self) -> Result<()> {
        self.wait_for_parts(PARTS_IN_FLIGHT - 1).await?;
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            None => {
                let path = self.store.child(&self.name.data());
                let started = self.store.objects.put_multipart(&path).await;
                self.multipart.insert(started.map_err(explain)?)
            }
        };
        let part = PutPayload::from_iter(self.unsent.drain(..));
        self.in_flight.spawn(multipart.put_part(part));
        Ok(())
    }

    async fn wait_for_parts(&mut self, leave: usize) -> Result<()> {
        while self.in_flight.len() > leave
            && let Some(outcome) = self.in_flight.join_next().await
        {
            outcome?.map_err(explain)?;
        }
        Ok(())
    }

    /// The metadata goes first, so that a crash leaves no data that belongs to no schedule.
    async fn commit(&mut self, metadata: &Metadata) -> Result<()> {
        if self.multipart.is_some() && !self.unsent.is_empty() {
            self.send_part().await?;
        }
        self.wait_for_parts(0).await?;
        let (store, name) = (self.store, self.name);
        let json = serde_json::to_string_pretty(metadata)? + "\n";
        let path = store.child(&name.metadata());
        (store.objects.put(&path, json.into()).await).map_err(explain)?;
        let outcome = match &mut self.multipart {
            Some(multipart) => multipart.complete().await,
            None => {
                let whole = PutPayload::from_iter(self.unsent.drain(..));
                store.objects.put(&store.child(&name.data()), whole).await
            }
        };
        outcome.map(drop).map_err(explain)
    }
}

fn length(chunks: &[Bytes]) -> usize {
    chunks.iter().map(Bytes::len).sum()
}

/// Empty at the end.
async fn read_batch(
    snapshot: &mut (impl Stream<Item = Result<Bytes>> + Unpin),
    inspector: &mut Inspector,
) -> Result<Vec<Bytes>> {
    let (mut batch, mut length) = (Vec::new(), 0);
    while length < BATCH
        && let Some(chunk) = snapshot.try_next().await?
    {
        let taken = inspector.update(&chunk);
        inspector.check()?;
        ensure!(taken == chunk.len(), "the snapshot goes on after its end");
        length += chunk.len();
        batch.push(chunk);
    }
    Ok(batch)
}

/// A file is written as `NAME#1` and then renamed, so a killed upload leaves that behind. This is
/// done before an upload, which could otherwise never again find room.
fn remove_abandoned(directory: &Path) {
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        let file = entry.file_name();
        let is_staged =
            (file.to_str().and_then(|file| file.split_once('#'))).is_some_and(|(file, number)| {
                let suffixes = [Name::DATA, Name::METADATA];
                number.parse::<u32>().is_ok()
                    && suffixes.iter().any(|it| Name::parse(file, it).is_some())
            });
        let idle = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if is_staged
            && idle().is_some_and(|idle| idle > ABANDONED_AFTER)
            && std::fs::remove_file(entry.path()).is_ok()
        {
            tracing::info!(?file, "removed what a killed upload had left");
        }
    }
}
