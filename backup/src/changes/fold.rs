//! The keys of one moment, from its base and its changes. Both are read backwards, so that the first
//! sight of a key is its last change, and only a hash of each key has to be kept.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use ring::digest;

use super::moment::{After, Moment, mend};
use super::objects::Damaged;
use super::segment::{KeyValue, Position};
use crate::download::{Download, chunks_of_file, download};
use crate::snapshot::{Tree, Writer};

/// For a lease that ended before the recorder could ask about it.
const UNKNOWN_TTL: i64 = 60;
const DAMAGED: &str = "the backup holds a key that is not etcd's";

/// etcd's `leasepb.Lease`.
#[derive(Message)]
struct Lease {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(int64, tag = "2")]
    ttl: i64,
}

/// Takes the keys in falling order of their last change.
pub trait Sink {
    fn take(&mut self, at: Position, key: KeyValue) -> Result<()>;
}

impl Sink for Writer {
    fn take(&mut self, at: Position, key: KeyValue) -> Result<()> {
        Ok(self.put(revision_key(at), key.encode_to_vec())?)
    }
}

#[derive(Default)]
struct Fold {
    /// Two hashes under random keys, so that no choice of keys makes them collide.
    hashers: [RandomState; 2],
    seen: HashSet<[u64; 2]>,
    /// The TTL of each lease that has a key, or zero while it is not known.
    leases: HashMap<i64, i64>,
}

impl Fold {
    fn is_last_change(&mut self, key: &[u8]) -> bool {
        self.seen
            .insert(self.hashers.each_ref().map(|it| it.hash_one(key)))
    }

    fn keep(&mut self, at: Position, key: KeyValue, ttl: i64, sink: &mut impl Sink) -> Result<()> {
        if key.lease != 0 {
            let known = self.leases.entry(key.lease).or_default();
            *known = if *known == 0 { ttl } else { *known };
        }
        sink.take(at, key)
    }
}

impl Moment {
    /// A plain snapshot of this moment. With changes it has no history, and takes two files in `scratch`.
    pub async fn snapshot(&mut self, scratch: &Path) -> Result<Download> {
        let Some(revision) = self.revision().filter(|_| self.has_changes()) else {
            return self.download().await;
        };
        let base = self.base(scratch).await?;
        let new = || Ok(Writer::new(temporary(scratch)?)?);
        let (writer, leases) = self.fold(&base, new).await?;
        Ok(Download {
            url: self.url.clone(),
            snapshot: with_hash(complete(writer, &base, Some(leases), revision)?),
        })
    }

    /// Gives every key of this moment to a sink, and returns that with the TTLs of their leases.
    pub async fn keys<S: Sink>(
        &mut self,
        scratch: &Path,
        new: impl Fn() -> Result<S>,
    ) -> Result<(S, HashMap<i64, i64>)> {
        let base = self.base(scratch).await?;
        self.fold(&base, new).await
    }

    async fn download(&self) -> Result<Download> {
        let is_bare = self.may_be_bare && self.metadata.is_none();
        download(&self.url, &self.options, is_bare).await
    }

    async fn base(&self, scratch: &Path) -> Result<File> {
        let (mut file, place) = (temporary(scratch)?, format!("to {}", scratch.display()));
        let download = self.download().await?;
        download.save(&mut file, &place).await.map(|()| file)
    }

    async fn fold<S: Sink>(
        &mut self,
        base: &File,
        new: impl Fn() -> Result<S>,
    ) -> Result<(S, HashMap<i64, i64>)> {
        loop {
            let (mut fold, mut sink) = (Fold::default(), new()?);
            if let Some(after) = &mut self.changes
                && !fold_changes(&self.store, after, &mut fold, &mut sink).await?
            {
                mend(&self.store, &mut after.timeline, after.start, after.end).await?;
                continue;
            }
            fold_base(base, &mut fold, &mut sink)?;
            let unknown = fold.leases.values_mut().filter(|ttl| **ttl <= 0);
            unknown.for_each(|ttl| *ttl = UNKNOWN_TTL);
            return Ok((sink, fold.leases));
        }
    }
}

fn temporary(scratch: &Path) -> Result<File> {
    tempfile::tempfile_in(scratch).with_context(|| format!("writing to {}", scratch.display()))
}

/// False if a segment is missing or unsound.
async fn fold_changes(
    store: &crate::Store,
    after: &mut After,
    fold: &mut Fold,
    sink: &mut impl Sink,
) -> Result<bool> {
    let mut chain = after.timeline.chain(after.start, after.end);
    if chain.last().is_none_or(|last| last.end < after.end) {
        return Ok(false);
    }
    chain.reverse();
    let (mut segments, mut before) = (
        store.read_segments(after.timeline.cluster, chain),
        after.end,
    );
    loop {
        let (name, changes) = match segments.try_next().await {
            Ok(Some(segment)) => segment,
            Ok(None) => return Ok(true),
            Err(error) => return error.downcast::<Damaged>().map(|_| false),
        };
        for (at, change) in changes.into_iter().rev() {
            let is_wanted = (after.start..before).contains(&at);
            if is_wanted && fold.is_last_change(&change.kv.key) && !change.deleted {
                fold.keep(at, change.kv, change.ttl, sink)?;
            }
        }
        before = name.start;
    }
}

fn fold_base(base: &File, fold: &mut Fold, sink: &mut impl Sink) -> Result<()> {
    let mut tree = Tree::open(base, usize::MAX)?;
    let buckets = tree.buckets()?;
    let named = |name: &'static [u8]| buckets.iter().filter(move |it| it.name == name);
    for bucket in named(b"key") {
        tree.backwards(bucket, &mut |entry| {
            let (at, is_tombstone) = parse_revision_key(entry.key).context(DAMAGED)?;
            let key = KeyValue::decode(entry.value).context(DAMAGED)?;
            // etcdutl raises the revision with an entry that has no key.
            if fold.is_last_change(&key.key) && !is_tombstone && !key.key.is_empty() {
                fold.keep(at, key, 0, sink)?;
            }
            Ok(())
        })?;
    }
    for bucket in named(b"lease") {
        tree.backwards(bucket, &mut |entry| {
            let Lease { id, ttl } = Lease::decode(entry.value).context(DAMAGED)?;
            if let Some(known @ 0) = fold.leases.get_mut(&id) {
                *known = ttl;
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Copies a database without its history and its free pages.
pub fn compact(from: &Path, to: &Path, revision: i64) -> Result<()> {
    let (base, mut writer) = (File::open(from)?, Writer::new(File::create(to)?)?);
    fold_base(&base, &mut Fold::default(), &mut writer)?;
    complete(writer, &base, None, revision).map(drop)
}

/// The writer has the keys. Users, roles, members and, unless they are given, leases are the base's.
fn complete(
    mut writer: Writer,
    base: &File,
    leases: Option<HashMap<i64, i64>>,
    revision: i64,
) -> Result<File> {
    writer.end_bucket(b"key")?;
    let mut tree = Tree::open(base, usize::MAX)?;
    for bucket in tree.buckets()? {
        if bucket.name == b"key" {
            continue;
        }
        let mut entries = BTreeMap::new();
        tree.backwards(&bucket, &mut |it| {
            entries.insert(it.key.to_vec(), it.value.to_vec());
            Ok(())
        })?;
        if let Some(leases) = leases.as_ref().filter(|_| bucket.name == b"lease") {
            let entry = |(&id, &ttl): (&i64, &i64)| {
                (id.to_be_bytes().into(), Lease { id, ttl }.encode_to_vec())
            };
            entries = leases.iter().map(entry).collect();
        }
        if bucket.name == b"meta" {
            let compacted = revision_key(Position { revision, index: 0 });
            for key in ["finishedCompactRev", "scheduledCompactRev"] {
                entries.insert(key.into(), compacted.clone());
            }
        }
        (entries.into_iter().rev()).try_for_each(|(key, value)| writer.put(key, value))?;
        writer.end_bucket(&bucket.name)?;
    }
    Ok(writer.finish()?)
}

fn revision_key(at: Position) -> Vec<u8> {
    let (main, sub) = (at.revision.to_be_bytes(), u64::from(at.index).to_be_bytes());
    [&main[..], b"_", &sub].concat()
}

/// With whether it marks a deletion.
fn parse_revision_key(key: &[u8]) -> Option<(Position, bool)> {
    let (main, rest) = key.split_first_chunk()?;
    let (sub, mark) = rest.strip_prefix(b"_")?.split_first_chunk()?;
    let at = Position {
        revision: i64::from_be_bytes(*main),
        index: u64::from_be_bytes(*sub).try_into().ok()?,
    };
    Some((at, mark == b"t"))
}

/// As etcd sends a snapshot.
fn with_hash(database: File) -> stream::BoxStream<'static, Result<Bytes>> {
    let state = (
        chunks_of_file(database, 0),
        digest::Context::new(&digest::SHA256),
    );
    stream::try_unfold(Some(state), async |state| {
        let Some((mut chunks, mut hash)) = state else {
            return Ok(None);
        };
        Ok(Some(match chunks.try_next().await? {
            Some(chunk) => {
                hash.update(&chunk);
                (chunk, Some((chunks, hash)))
            }
            None => (Bytes::copy_from_slice(hash.finish().as_ref()), None),
        }))
    })
    .boxed()
}
