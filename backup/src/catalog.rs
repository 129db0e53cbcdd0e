//! What a store holds. A backup counts when both its objects are there and agree on the size.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use membership::ClusterId;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::Serialize;

use crate::changes::CHANGES;
use crate::format::{Metadata, Name};
use crate::store::{Store, explain};

const READS_AT_ONCE: usize = 16;
/// The kubelet keeps 4 KiB of a termination message.
const LONGEST_CHOICES: usize = 2500;

#[derive(Clone, Debug, Serialize)]
pub struct Backup {
    pub url: String,
    #[serde(flatten)]
    pub metadata: Metadata,
}

/// A metadata object, with or without its data.
#[derive(Clone)]
pub(crate) struct Record {
    pub name: Name,
    pub data: Path,
    pub metadata: Metadata,
    pub is_whole: bool,
    /// Deleting it frees nothing, since the store keeps it as an old version.
    pub is_versioned: bool,
    pub is_verified: bool,
}

#[derive(Default)]
pub(crate) struct Records {
    pub read: Vec<Record>,
    /// The store does not give their metadata, or that makes no sense.
    pub unreadable: Vec<(Name, anyhow::Error)>,
}

/// The backups in a directory and below it, by directory and then from old to new.
pub async fn list(store: &Store) -> Result<Vec<Backup>> {
    let read = async {
        if let Some(directory) = store.local_path() {
            std::fs::read_dir(directory)?;
        }
        // Segments can outnumber the backups by far.
        let is_named = |it: &ObjectMeta| it.location.extension() != Some("segment");
        let objects = store.objects.list(Some(&store.location.path));
        let objects = objects.try_filter(|it| std::future::ready(is_named(it)));
        records(store, objects.try_collect().await.map_err(explain)?).await
    };
    let records = (read.await).with_context(|| format!("listing {}", store.url()))?;
    let whole = (records.read.into_iter()).filter(|record| record.is_whole);
    let mut backups: Vec<_> = whole
        .map(|record| Backup {
            url: store.location.url_of(&record.data),
            metadata: record.metadata,
        })
        .collect();
    backups.sort_by(|a, b| a.url.cmp(&b.url));
    Ok(backups)
}

/// The newest data object of this one directory; those below it are other clusters'. Damage does
/// not count here: restoring an older backup instead is for the user to decide.
///
/// So is the choice among cluster IDs. The later cluster may have started empty, and even one that
/// was restored from the earlier may hold the wrong data.
pub(crate) async fn newest(store: &Store, of: Option<ClusterId>) -> Result<Path> {
    let listing = store.entries().await?;
    let mut all = by_cluster(listing.objects);
    let has_changes = (listing.common_prefixes.iter()).any(|it| it.filename() == Some(CHANGES));
    if let Some(cluster) = of {
        all.retain(|it| it.name.cluster == cluster);
        ensure!(
            !all.is_empty(),
            "there is no backup of cluster {cluster} in this directory"
        );
    }
    let mut below = listing.common_prefixes.iter();
    match (&all[..], below.find(|it| it.filename() != Some(CHANGES))) {
        ([only], _) => Ok(only.newest.location.clone()),
        (several @ [_, ..], _) if has_changes => bail!(
            "this directory has the past of {} clusters, so the newest may be the wrong one; \
             give a time or a revision to restore to. What can be restored: {}",
            several.len(),
            crate::changes::describe(store).await?
        ),
        ([], Some(below)) => bail!(
            "there is no backup in this directory; try one below it, such as {}/",
            store.location.url_of(below)
        ),
        ([], None) => bail!("there is no backup in this directory"),
        (several, _) => bail!(
            "this directory has backups of {} clusters, so the newest may be the wrong one; \
             in place of the directory, give one of these URLs: {}",
            several.len(),
            choices(store, several)
        ),
    }
}

/// One cluster's backups in a directory.
struct Series {
    name: Name,
    newest: ObjectMeta,
    count: usize,
}

/// The cluster with the newest backup comes first.
fn by_cluster(objects: Vec<ObjectMeta>) -> Vec<Series> {
    let mut named: Vec<_> = (objects.into_iter())
        .filter_map(|object| Some((name_of(&object.location, Name::DATA)?, object)))
        .collect();
    named.sort_by_key(|(name, _)| Reverse(*name));
    let mut all: Vec<Series> = Vec::new();
    for (name, newest) in named {
        match all.iter_mut().find(|it| it.name.cluster == name.cluster) {
            Some(series) => series.count += 1,
            None => all.push(Series {
                name,
                newest,
                count: 1,
            }),
        }
    }
    all
}

fn choices(store: &Store, all: &[Series]) -> String {
    let mut choices = Vec::new();
    for (index, series) in all.iter().enumerate() {
        if choices.iter().map(String::len).sum::<usize>() > LONGEST_CHOICES {
            let more = all.len() - index;
            choices.push(format!("`etcd-launcher list` shows {more} more"));
            break;
        }
        let count = match series.count {
            1 => "1 backup,".into(),
            count => format!("{count} backups, the newest"),
        };
        choices.push(format!(
            "{} (cluster {}: {count} taken {:.0}, {} bytes)",
            store.location.url_of(&series.newest.location),
            series.name.cluster,
            series.name.time,
            series.newest.size,
        ));
    }
    choices.join("; ")
}

/// Of this one directory.
pub(crate) async fn records_in(store: &Store) -> Result<Records> {
    let read = async { records(store, store.entries().await?.objects).await };
    (read.await).with_context(|| format!("listing {}", store.url()))
}

/// Fails only if the store gives none of the metadata, as when it is down.
async fn records(store: &Store, objects: Vec<ObjectMeta>) -> Result<Records> {
    let sizes: HashMap<_, _> = (objects.into_iter())
        .map(|object| (object.location, object.size))
        .collect();
    let described: Vec<_> = (sizes.keys())
        .filter_map(|path| {
            let name = name_of(path, Name::METADATA)?;
            Some((name, beside(path, &name.data())))
        })
        .collect();
    let mut reads = futures::stream::iter(described)
        .map(|(name, data)| async move { (read_metadata(store, &data).await, name, data) })
        .buffer_unordered(READS_AT_ONCE);
    let (mut records, mut has_answered) = (Records::default(), false);
    while let Some((answer, name, data)) = reads.next().await {
        let url = store.location.url_of(&data);
        has_answered |= answer.is_ok();
        match answer.and_then(Option::transpose) {
            Ok(Some((metadata, object))) => {
                let size = sizes.get(&data).copied();
                if let Some(Err(error)) = size.map(|size| check_size(&metadata, size)) {
                    tracing::warn!(url, cause = error.to_string(), "not a usable backup");
                }
                records.read.push(Record {
                    is_whole: size == Some(metadata.size_bytes),
                    is_versioned: store.keeps(&object),
                    is_verified: sizes.contains_key(&beside(&data, &name.verified())),
                    name,
                    data,
                    metadata,
                });
            }
            Err(error) => {
                tracing::warn!(url, cause = format!("{error:#}"), "not a usable backup");
                let error = error.context(format!("reading the metadata of {url}"));
                records.unreadable.push((name, error));
            }
            // Pruned since the listing.
            Ok(None) => {}
        }
    }
    match records.unreadable.pop_if(|_| !has_answered) {
        Some((_, error)) => Err(error),
        None => Ok(records),
    }
}

/// The outer error is the store's; the inner one says that the metadata cannot be understood.
pub(crate) async fn metadata_of(store: &Store, data: &Path) -> Result<Option<Result<Metadata>>> {
    Ok((read_metadata(store, data).await?).map(|read| Ok(read?.0)))
}

async fn read_metadata(
    store: &Store,
    data: &Path,
) -> Result<Option<Result<(Metadata, ObjectMeta)>>> {
    let Some(name) = name_of(data, Name::DATA) else {
        return Ok(None);
    };
    let object = match store.objects.get(&beside(data, &name.metadata())).await {
        Err(object_store::Error::NotFound { .. }) => return Ok(None),
        other => other.map_err(explain)?,
    };
    if let Err(error) = Metadata::check_length(object.meta.size) {
        return Ok(Some(Err(error)));
    }
    let about = object.meta.clone();
    let json = object.bytes().await.map_err(explain)?;
    Ok(Some(Metadata::parse(&json).map(|it| (it, about))))
}

pub(crate) fn check_size(metadata: &Metadata, size: u64) -> Result<()> {
    ensure!(
        size == metadata.size_bytes,
        "it is damaged or truncated: it has {size} bytes, and its metadata says {}",
        metadata.size_bytes
    );
    Ok(())
}

pub(crate) fn name_of(path: &Path, suffix: &str) -> Option<Name> {
    Name::parse(path.filename()?, suffix)
}

fn beside(path: &Path, file: &str) -> Path {
    path.parent().unwrap_or_default().join(file)
}
