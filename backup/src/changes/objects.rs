//! Segments in a store: under `changes/<cluster ID>/`, beside the backups that are their bases.

use std::io::Read;
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use membership::ClusterId;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::segment::{Change, LARGEST, Position, Segment};
use super::{CHANGES, SegmentName, Timeline};
use crate::catalog::{self, Backup, Record};
use crate::format::{self, Encoder, Key, random};
use crate::store::{Store, explain};

const READS_AT_ONCE: usize = 8;
const DELETES_AT_ONCE: usize = 16;

pub(super) type Changes = Vec<(Position, Change)>;

/// A segment that is gone or unsound, as opposed to a store that fails.
#[derive(Debug, thiserror::Error)]
#[error("the segment {name} cannot be used: {cause}")]
pub(super) struct Damaged {
    pub name: SegmentName,
    cause: String,
}

impl Store {
    fn segment(&self, cluster: ClusterId, file: impl ToString) -> Path {
        (self.child(CHANGES).join(cluster.to_string())).join(file.to_string())
    }

    /// Under any key, and without those that end before `from`.
    pub(crate) async fn segments(
        &self,
        cluster: ClusterId,
        from: Position,
    ) -> Result<Vec<SegmentName>> {
        let offset = self.segment(cluster, SegmentName::before(from));
        let objects = (self.objects).list_with_offset(offset.parent().as_ref(), &offset);
        let names = objects.try_filter_map(|object| {
            std::future::ready(Ok(object.location.filename().and_then(SegmentName::parse)))
        });
        (names.try_collect().await.map_err(explain))
            .with_context(|| format!("listing the changes in {}", self.url()))
    }

    /// `time` is that of its end.
    pub async fn put_segment(
        &self,
        cluster: ClusterId,
        segment: &Segment,
        time: Timestamp,
        is_current: bool,
    ) -> Result<SegmentName> {
        let name = SegmentName {
            start: segment.start,
            end: segment.end,
            time: Timestamp::from_millisecond(time.as_millisecond())?
                + SignedDuration::from_millis(1),
            is_current,
            key: self.key_id(),
            chance: u32::from_le_bytes(random()?),
        };
        let mut encoder = Encoder::new(self.key.as_ref())?;
        let mut object = encoder.encode(&[segment.encode(&name.to_string())])?;
        object.extend(encoder.finish()?.0);
        let path = self.segment(cluster, name);
        (self.objects.put(&path, object.into()).await)
            .map_err(|error| explain(error).context(format!("writing to {}", self.url())))?;
        Ok(name)
    }

    /// In the order given, so that an interruption leaves no hole.
    pub async fn delete_segments(&self, cluster: ClusterId, names: &[SegmentName]) -> Result<()> {
        let deletes = futures::stream::iter(names)
            .map(async |name| self.delete(&self.segment(cluster, name)).await);
        deletes.buffered(DELETES_AT_ONCE).try_collect().await
    }

    async fn fetch(&self, cluster: ClusterId, name: SegmentName) -> Result<Bytes> {
        let damaged = |cause: String| anyhow!(Damaged { name, cause });
        let object = match self.objects.get(&self.segment(cluster, name)).await {
            Err(object_store::Error::NotFound { .. }) => return Err(damaged("it is gone".into())),
            other => other.map_err(explain)?,
        };
        if object.meta.size > LARGEST as u64 {
            return Err(damaged(format!("it has more than {} MiB", LARGEST >> 20)));
        }
        object.bytes().await.map_err(explain)
    }

    pub(super) fn read_segments(
        &self,
        cluster: ClusterId,
        names: Vec<SegmentName>,
    ) -> impl Stream<Item = Result<(SegmentName, Changes)>> + Unpin {
        let fetch = move |name| async move { anyhow::Ok((name, self.fetch(cluster, name).await?)) };
        let objects = futures::stream::iter(names).map(fetch);
        Box::pin(objects.buffered(READS_AT_ONCE).map(|object| {
            let (name, object) = object?;
            let changes = open(&object, name, self.key.as_ref()).map_err(|cause| Damaged {
                name,
                cause: format!("{cause:#}"),
            });
            Ok((name, changes?))
        }))
    }
}

pub(super) fn open(object: &[u8], name: SegmentName, key: Option<&Key>) -> Result<Changes> {
    let mut plain = Vec::new();
    (format::decode(object, key)?.take(LARGEST as u64 + 1)).read_to_end(&mut plain)?;
    Segment::decode(plain.into(), &name.to_string(), (name.start, name.end))
}

impl Timeline {
    /// What can be read of one cluster with the store's key. Unless `is_whole`, it need only be right
    /// about its end.
    pub async fn read(store: &Store, cluster: ClusterId, is_whole: bool) -> Result<Timeline> {
        let records = catalog::records_in(store).await?.read;
        let own = records.iter().filter(|it| it.name.cluster == cluster);
        if let Some(newest) = own
            .map(|it| it.metadata.revision)
            .max()
            .filter(|_| !is_whole)
        {
            let recent = Timeline::of(store, cluster, &records, Position::after(newest)).await?;
            if recent.end().is_some() {
                return Ok(recent);
            }
        }
        Timeline::of(store, cluster, &records, Position::default()).await
    }

    /// One for each cluster that has a backup, that with the newest first.
    pub async fn read_all(store: &Store, only: Option<ClusterId>) -> Result<Vec<Timeline>> {
        let mut records = catalog::records_in(store).await?.read;
        records.retain(|it| only.is_none_or(|only| it.name.cluster == only));
        records.sort_by_key(|it| it.name);
        let mut all: Vec<Timeline> = Vec::new();
        for cluster in records.iter().rev().map(|it| it.name.cluster) {
            if all.iter().all(|it| it.cluster != cluster) {
                all.push(Timeline::of(store, cluster, &records, Position::default()).await?);
            }
        }
        Ok(all)
    }

    async fn of(
        store: &Store,
        cluster: ClusterId,
        records: &[Record],
        from: Position,
    ) -> Result<Timeline> {
        let opens = |it: &Record| match it.metadata.key_id {
            Some(id) => id == store.key_id(),
            None => it.metadata.encrypted == store.key.is_some(),
        };
        let bases = (records.iter())
            .filter(|it| it.is_whole && it.name.cluster == cluster && opens(it))
            .map(|it| Backup {
                url: store.location.url_of(&it.data),
                metadata: it.metadata.clone(),
            });
        let mut segments = store.segments(cluster, from).await?;
        let has_others = segments.iter().any(|it| !it.is_for(store));
        segments.retain(|it| it.is_for(store));
        let mut timeline = Timeline::new(cluster, bases.collect(), segments);
        timeline.has_others = has_others;
        Ok(timeline)
    }

    /// Gives `each` the changes from the latest back to those of `since`, until it has seen enough.
    pub async fn look_back(
        &self,
        store: &Store,
        since: Timestamp,
        mut each: impl FnMut(&Change) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut segments = store.read_segments(self.cluster, self.since(since));
        let mut before = Position::after(i64::MAX);
        while let Some((name, changes)) = segments.try_next().await? {
            let fresh = changes.iter().rev().filter(|(at, _)| *at < before);
            for (_, change) in fresh {
                if change.received < since.as_microsecond() || each(change).is_break() {
                    return Ok(());
                }
            }
            before = name.start;
        }
        Ok(())
    }
}
