//! Finds the base and the changes that make up one moment of a cluster's past.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use api::{Point, Recording, Window};
use futures::TryStreamExt;
use jiff::Timestamp;
use membership::ClusterId;

use super::objects::Damaged;
use super::segment::Position;
use super::{SegmentName, Timeline};
use crate::catalog::{self, Backup};
use crate::format::{Metadata, Name};
use crate::store::{Store, StoreOptions};

/// The kubelet keeps 4 KiB of a termination message.
const MOST_WINDOWS: usize = 8;
const PAUSE: Duration = Duration::from_secs(2);

/// A backup's URL alone means just that backup. With a point, it only says which cluster is meant.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub from: &'a str,
    /// Unset: all that is stored.
    pub until: Option<Point>,
    pub cluster: Option<ClusterId>,
}

pub struct Moment {
    /// The base.
    pub url: String,
    /// A file that was copied alone has none.
    pub metadata: Option<Metadata>,
    /// The user says that it is a copy of `member/snap/db`.
    pub may_be_bare: bool,
    pub(super) store: Store,
    pub(super) options: StoreOptions,
    pub(super) changes: Option<After>,
    /// The recorder was not watching at the time that was asked for.
    is_uncertain: bool,
}

/// What follows the base.
pub(super) struct After {
    pub timeline: Timeline,
    pub start: Position,
    pub end: Position,
}

impl Moment {
    pub async fn find(wanted: Wanted<'_>, options: &StoreOptions) -> Result<Moment> {
        let mut store = Store::open(wanted.from, options)?;
        let doing = format!("reading {}", store.url());
        let find = async {
            let (path, mut cluster) = (store.location.path.clone(), wanted.cluster);
            let Some(point) = wanted.until else {
                return match store.location.is_directory {
                    true => Moment::latest(store, cluster, options).await,
                    false => Moment::of_backup(store, &path, options).await,
                };
            };
            if !store.location.is_directory {
                let name = catalog::name_of(&path, Name::DATA).context(
                    "a time or a revision needs the URL of one of our backups, or of their \
                     directory, which ends in /",
                )?;
                cluster = Some(name.cluster);
                store.location.path = path.parent().unwrap_or_default();
            }
            Moment::at(store, cluster, point, options).await
        };
        find.await.context(doing)
    }

    /// Unknown only for a file without metadata.
    pub fn revision(&self) -> Option<i64> {
        let base = self.metadata.as_ref().map(|it| it.revision);
        self.changes.as_ref().map(|it| it.end.complete()).or(base)
    }

    pub fn has_changes(&self) -> bool {
        self.changes.is_some()
    }

    /// The base's name, and what is added to it.
    pub fn describe(&self) -> String {
        let mut text = self.url.rsplit('/').next().unwrap_or_default().to_owned();
        if let Some(After { end, .. }) = &self.changes {
            text += &format!(" and the changes up to revision {}", end.complete());
        } else if let Some(metadata) = &self.metadata {
            text += &format!(" at revision {}", metadata.revision);
        }
        if self.is_uncertain {
            text += " (the recorder was away, so earlier writes may be missing too)";
        }
        text
    }

    async fn of_backup(
        store: Store,
        path: &object_store::path::Path,
        options: &StoreOptions,
    ) -> Result<Moment> {
        Ok(Moment {
            url: store.location.url_of(path),
            metadata: catalog::metadata_of(&store, path).await?.transpose()?,
            store,
            options: options.clone(),
            changes: None,
            may_be_bare: false,
            is_uncertain: false,
        })
    }

    async fn latest(store: Store, of: Option<ClusterId>, options: &StoreOptions) -> Result<Moment> {
        let path = catalog::newest(&store, of).await?;
        let mut moment = Moment::of_backup(store, &path, options).await?;
        let Some(base) = &moment.metadata else {
            let name = catalog::name_of(&path, Name::DATA).context("a foreign name")?;
            ensure!(
                (moment
                    .store
                    .segments(name.cluster, Position::default())
                    .await?)
                    .is_empty(),
                "{} lacks its metadata, so the changes after it cannot be found; \
                 give a time or a revision, or its URL for that backup alone",
                moment.url
            );
            return Ok(moment);
        };
        let (store, start) = (&moment.store, Position::after(base.revision));
        let mut segments = store.segments(base.cluster_id, start).await?;
        let end = (segments.iter()).fold(start, |end, it| end.max(it.end));
        segments.retain(|it| it.is_for(store));
        let timeline = Timeline::new(base.cluster_id, Vec::new(), segments);
        moment.follow(timeline, end.complete())?;
        Ok(moment)
    }

    async fn at(
        store: Store,
        cluster: Option<ClusterId>,
        point: Point,
        options: &StoreOptions,
    ) -> Result<Moment> {
        let (mut timeline, window) = holding(&store, cluster, point).await?;
        let (revision, time, is_uncertain) = match (point, window) {
            (Point::Time(time), Some(window)) => {
                let (revision, is_late) = revision_at(&store, &mut timeline, &window, time).await?;
                (revision, Some(time), is_late)
            }
            (Point::Time(_), None) => bail!("only recorded changes have times"),
            (Point::Revision(revision), _) => (revision, None, false),
        };
        let base = timeline.base_for(revision, time);
        let Backup { url, metadata } = base.context("no backup is old enough")?.clone();
        let mut moment = Moment {
            url,
            metadata: Some(metadata),
            store,
            options: options.clone(),
            changes: None,
            may_be_bare: false,
            is_uncertain,
        };
        moment.follow(timeline, revision)?;
        Ok(moment)
    }

    fn follow(&mut self, timeline: Timeline, revision: i64) -> Result<()> {
        let Some(base) = self.metadata.as_ref().filter(|it| it.revision < revision) else {
            return Ok(());
        };
        let (start, end) = (Position::after(base.revision), Position::after(revision));
        let skew = Duration::from_secs(300);
        ensure!(
            (timeline.chain(start, end).iter()).all(|it| it.time + skew > base.time),
            "the changes after revision {} were recorded before its backup was taken, so two \
             clusters have had the ID {}; give the URL of one backup",
            base.revision,
            base.cluster_id
        );
        self.changes = Some(After {
            timeline,
            start,
            end,
        });
        Ok(())
    }
}

/// The one cluster whose past has this point. A backup's own revision needs no window.
async fn holding(
    store: &Store,
    cluster: Option<ClusterId>,
    point: Point,
) -> Result<(Timeline, Option<Window>)> {
    let asked = Timestamp::now();
    loop {
        let all = Timeline::read_all(store, cluster).await?;
        let window = |it: &Timeline| it.windows().into_iter().find(|it| it.contains(point));
        let is_at = |it: &Backup| Point::Revision(it.metadata.revision) == point;
        let (mut found, others): (Vec<_>, _) =
            (all.into_iter()).partition(|it| window(it).is_some() || it.bases().iter().any(is_at));
        if found.len() > 1 {
            let urls = (found.iter()).filter_map(|it| Some(&*it.bases().last()?.url));
            bail!(
                "{point} is in the past of {} clusters; in place of the directory, give a backup \
                 of the one that you mean: {}",
                found.len(),
                Vec::from_iter(urls.take(MOST_WINDOWS)).join(", ")
            );
        }
        if let Some(timeline) = found.pop() {
            let window = window(&timeline);
            return Ok((timeline, window));
        }
        // A recorder that is at work has yet to write the last few seconds.
        let is_coming = |it: &Window| {
            matches!(point, Point::Time(time) if time > it.to && time <= asked)
                && it.to + Recording::HEARTBEAT + 5 * PAUSE > Timestamp::now()
        };
        if !others
            .iter()
            .flat_map(Timeline::windows)
            .any(|it| is_coming(&it))
        {
            return Err(refusal(&others, point));
        }
        tokio::time::sleep(PAUSE).await;
    }
}

fn refusal(all: &[Timeline], point: Point) -> anyhow::Error {
    let broken = all.iter().find_map(|timeline| {
        let window = (timeline.windows().into_iter()).rfind(|it| it.ends_before(point))?;
        (timeline.end()?.complete() > window.to_revision).then_some(window)
    });
    let cause = broken.map(|it| {
        let good = format!(
            "the last good point is revision {} at {}",
            it.to_revision, it.to
        );
        format!("; changes are missing, and {good}")
    });
    anyhow!(
        "{point} is outside the window{}. What can be restored: {}",
        cause.unwrap_or_default(),
        choices(all)
    )
}

/// What a directory can be restored to.
pub(crate) async fn describe(store: &Store) -> Result<String> {
    Ok(choices(&Timeline::read_all(store, None).await?))
}

fn choices(all: &[Timeline]) -> String {
    let of_cluster = |timeline: &Timeline| {
        let (cluster, windows) = (timeline.cluster, timeline.windows());
        let newest = (timeline.bases().last()).filter(|base| {
            windows
                .last()
                .is_none_or(|it| it.to_revision < base.metadata.revision)
        });
        let alone = newest.map(|it| format!("{} (revision {})", it.url, it.metadata.revision));
        let windows = windows.into_iter().rev();
        alone
            .into_iter()
            .chain(windows.map(move |it| format!("cluster {cluster} {it}")))
    };
    let all: Vec<_> = all.iter().flat_map(of_cluster).take(MOST_WINDOWS).collect();
    match all.is_empty() {
        true => "nothing, with the encryption key that was given or left out".into(),
        false => all.join("; "),
    }
}

/// The last revision that had been received by then, and whether the next one came late.
async fn revision_at(
    store: &Store,
    timeline: &mut Timeline,
    window: &Window,
    time: Timestamp,
) -> Result<(i64, bool)> {
    // Older segments need not be sound.
    let surely = timeline
        .surely_by(time)
        .clamp(window.from_revision, window.to_revision);
    let floor = (timeline.base_for(surely, None)).map_or(surely, |it| it.metadata.revision);
    let (start, end) = (Position::after(floor), Position::after(window.to_revision));
    'search: loop {
        let (mut chain, mut is_late) = (timeline.chain(start, end), false);
        let first_later = chain.iter().position(|it| it.time > time);
        chain.truncate(first_later.map_or(usize::MAX, |at| at + 1));
        for name in chain.into_iter().rev() {
            let read = store
                .read_segments(timeline.cluster, vec![name])
                .try_next()
                .await;
            if read.as_ref().is_err_and(|error| error.is::<Damaged>()) {
                mend(store, timeline, start, name.end).await?;
                continue 'search;
            }
            for (at, change) in read?.iter().flat_map(|it| it.1.iter().rev()) {
                if change.received <= time.as_microsecond() {
                    return Ok((at.revision.clamp(floor, window.to_revision), is_late));
                }
                is_late = change.late;
            }
        }
        return Ok((floor, is_late));
    }
}

/// Drops unsound segments, for which a second recorder may have written others. Fails with the last
/// good point unless the rest lead all the way.
pub(super) async fn mend(
    store: &Store,
    timeline: &mut Timeline,
    mut at: Position,
    end: Position,
) -> Result<()> {
    let mut last: Option<SegmentName> = None;
    let mut cause = "they are missing, or encrypted with another key".to_owned();
    while at < end {
        let chain = timeline.chain(at, end);
        if chain.is_empty() {
            let good = at.complete();
            bail!(
                "the changes after revision {good} cannot be read: {cause}. \
                 The last good point is revision {good}{}",
                last.map_or(String::new(), |it| format!(" at {}", it.time))
            );
        }
        let mut segments = store.read_segments(timeline.cluster, chain);
        loop {
            match segments.try_next().await {
                Ok(Some((name, _))) => (at, last) = (name.end, Some(name)),
                Ok(None) => break,
                Err(error) => {
                    let damaged = error.downcast::<Damaged>()?;
                    timeline.remove(damaged.name);
                    cause = damaged.to_string();
                    break;
                }
            }
        }
    }
    Ok(())
}
