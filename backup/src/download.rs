//! From a store to a plain snapshot's stream, with every check on the way.

use std::cell::Cell;
use std::io::{self, Read};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::{Buf, Bytes};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, GetResult, GetResultPayload, ObjectStoreExt};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::{Instant, timeout_at};

use crate::catalog;
use crate::format::{self, Key, Metadata, Tally};
use crate::snapshot::{Inspector, starts_snapshot};
use crate::store::{Store, StoreOptions, explain};

const CHUNK: usize = 1 << 18;
const CHUNKS_AHEAD: usize = 8;
/// The client resumes by itself only while its time for retries lasts, which a large object outlives.
const RESUMPTIONS: usize = 3;
/// How much of an object is read behind its snapshot. That holds any container's own ending.
const MOST_BEHIND: usize = 1 << 18;

pub struct Download {
    /// The object that is read, which for a directory is its newest backup.
    pub url: String,
    pub snapshot: BoxStream<'static, Result<Bytes>>,
}

impl Download {
    pub async fn save(mut self, to: &mut impl io::Write, name: &str) -> Result<()> {
        while let Some(chunk) = self.snapshot.try_next().await? {
            (to.write_all(&chunk)).with_context(|| format!("writing {name}"))?;
        }
        Ok(())
    }
}

/// Reads one of our backups, or a plain snapshot, compressed or not. The stream is the plain snapshot
/// with etcd's trailing hash, and ends with an error unless all checks have passed. It stops where
/// the snapshot says that it ends, whatever follows in the object.
pub async fn download(from: &str, options: &StoreOptions, is_bare: bool) -> Result<Download> {
    let store = Store::open(from, options)?;
    let (timeout, deadline) = (options.timeout, Instant::now() + options.timeout);
    let late = move || anyhow!("not done within the timeout of {timeout:?}");
    let mut url = store.url();
    let opened = timeout_at(deadline, open(&store, &mut url)).await;
    let doing = format!("reading {url}");
    let (path, metadata, object) =
        (opened.unwrap_or_else(|_| Err(late()))).context(doing.clone())?;

    let (to_decoder, stored) = channel(CHUNKS_AHEAD);
    let (to_caller, mut plain) = channel(CHUNKS_AHEAD);
    let key = store.key.clone();
    tokio::spawn(async move {
        let outcome = timeout_at(deadline, transfer(&store, &path, object, &to_decoder)).await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(late())) {
            let _ = to_decoder.send(Err(error)).await;
        }
    });
    let decoder =
        tokio::task::spawn_blocking(move || decode(stored, key, metadata, is_bare, &to_caller));
    let verdict = stream::once(async move { decoder.await?.map(|()| None) });
    let mut snapshot = stream::poll_fn(move |context| plain.poll_recv(context))
        .map(|chunk| Ok(Some(chunk)))
        .chain(verdict)
        .try_filter_map(|chunk| std::future::ready(Ok(chunk)))
        .map_err(move |error: anyhow::Error| error.context(doing.clone()))
        .boxed();
    // A wrong key or a foreign file is refused before the caller has begun anything.
    let first = snapshot.try_next().await?;
    let snapshot = stream::iter(first.map(Ok)).chain(snapshot).boxed();
    Ok(Download { url, snapshot })
}

/// An object without metadata is accepted: it was copied alone, and carries etcd's hash.
async fn open(store: &Store, url: &mut String) -> Result<(Path, Option<Metadata>, GetResult)> {
    let path = if store.location.is_directory {
        catalog::newest(store, None).await?
    } else {
        store.location.path.clone()
    };
    *url = store.location.url_of(&path);
    let metadata = catalog::metadata_of(store, &path).await?.transpose()?;
    let object = store
        .objects
        .get(&path)
        .await
        .map_err(|error| match error {
            object_store::Error::NotFound { .. } => {
                explain(error).context("there is no such object (a directory's URL ends in /)")
            }
            other => explain(other),
        })?;
    if let Some(metadata) = &metadata {
        catalog::check_size(metadata, object.meta.size)?;
    }
    Ok((path, metadata, object))
}

async fn transfer(
    store: &Store,
    path: &Path,
    object: GetResult,
    to_decoder: &Sender<Result<Bytes>>,
) -> Result<()> {
    let (size, mut received, mut resumed) = (object.meta.size, 0, 0);
    let mut chunks = chunks_of(object);
    while let Some(chunk) = chunks.next().await {
        match chunk {
            Ok(chunk) => {
                received += chunk.len() as u64;
                if to_decoder.send(Ok(chunk)).await.is_err() {
                    break;
                }
            }
            Err(error) if resumed == RESUMPTIONS || received >= size => return Err(error),
            Err(error) => {
                tracing::warn!(cause = format!("{error:#}"), "resuming the download");
                resumed += 1;
                let rest = GetOptions {
                    range: Some(GetRange::Offset(received)),
                    ..GetOptions::default()
                };
                chunks = chunks_of(store.objects.get_opts(path, rest).await.map_err(explain)?);
            }
        }
    }
    Ok(())
}

/// The client's own stream would read a file 8 KiB at a time, each on another thread.
fn chunks_of(object: GetResult) -> BoxStream<'static, Result<Bytes>> {
    match object.payload {
        GetResultPayload::Stream(chunks) => chunks.map_err(explain).boxed(),
        GetResultPayload::File(file, _) => chunks_of_file(file, object.range.start),
    }
}

pub(crate) fn chunks_of_file(file: std::fs::File, start: u64) -> BoxStream<'static, Result<Bytes>> {
    let read = |(mut file, at): (std::fs::File, u64)| {
        io::Seek::seek(&mut file, io::SeekFrom::Start(at))?;
        let chunk = read_chunk(&mut file)?;
        let next = at + chunk.len() as u64;
        Ok((!chunk.is_empty()).then_some((chunk, (file, next))))
    };
    stream::try_unfold((file, start), move |state| async move {
        tokio::task::spawn_blocking(move || read(state)).await?
    })
    .boxed()
}

fn read_chunk(from: impl Read) -> io::Result<Bytes> {
    let mut chunk = Vec::with_capacity(CHUNK);
    from.take(CHUNK as u64).read_to_end(&mut chunk)?;
    Ok(chunk.into())
}

fn decode(
    chunks: Receiver<Result<Bytes>>,
    key: Option<Key>,
    metadata: Option<Metadata>,
    is_bare: bool,
    to_caller: &Sender<Bytes>,
) -> Result<()> {
    let allowance = Cell::new(usize::MAX);
    let mut object = Incoming {
        chunks,
        allowance: &allowance,
        chunk: Bytes::new(),
        tally: metadata.as_ref().map(|_| Tally::default()),
        failure: None,
    };
    let outcome = unpack(&mut object, key.as_ref(), is_bare, to_caller);
    // A broken transfer looks like damage to the decoders, but says nothing about the object.
    if let Some(failure) = object.failure {
        return Err(failure);
    }
    let revision = outcome.map_err(|error| match error.is::<io::Error>() {
        true => error.context("it is damaged or truncated"),
        false => error,
    })?;
    if let Some((metadata, tally)) = metadata.zip(object.tally) {
        ensure!(
            (tally.sha256(), revision) == (metadata.sha256, metadata.revision),
            "it is not the backup that its metadata describes"
        );
    }
    Ok(())
}

/// Returns the revision.
fn unpack(
    object: &mut Incoming,
    key: Option<&Key>,
    is_bare: bool,
    to_caller: &Sender<Bytes>,
) -> Result<i64> {
    let allowance = object.allowance;
    let mut snapshot = format::decode(object, key)?;
    let mut inspector = if is_bare {
        Inspector::bare()
    } else {
        Inspector::default()
    };
    loop {
        let mut chunk = Vec::with_capacity(CHUNK);
        while let length @ 1.. = inspector.wanted().min(CHUNK - chunk.len()) {
            let start = chunk.len();
            let read = (snapshot.by_ref().take(length as u64)).read_to_end(&mut chunk)?;
            inspector.update(&chunk[start..]);
            if read < length {
                break;
            }
        }
        if chunk.len() == CHUNK && inspector.wanted() > 0 {
            to_caller.blocking_send(chunk.into())?;
            continue;
        }
        // The last chunk is held back until it is known to be right.
        chunk.extend(inspector.add_hash());
        let facts = inspector.finish()?;
        allowance.set(MOST_BEHIND);
        ensure!(
            !starts_snapshot(snapshot),
            "it holds one snapshot after another, as when a file is appended to; split it"
        );
        to_caller.blocking_send(chunk.into())?;
        return Ok(facts.revision);
    }
}

/// The stored bytes, for the blocking decoders.
struct Incoming<'a> {
    chunks: Receiver<Result<Bytes>>,
    /// How many more bytes the decoders get. They would pass over empty frames without end.
    allowance: &'a Cell<usize>,
    chunk: Bytes,
    tally: Option<Tally>,
    failure: Option<anyhow::Error>,
}

impl Read for Incoming<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match self.chunks.blocking_recv() {
                None => return Ok(0),
                Some(Ok(chunk)) => self.chunk = chunk,
                Some(Err(failure)) => {
                    self.failure = Some(failure);
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
            }
            if let Some(tally) = &mut self.tally {
                tally.add(&self.chunk);
            }
        }
        let length = (buffer.len().min(self.chunk.len())).min(self.allowance.get());
        self.allowance.update(|left| left - length);
        self.chunk.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
