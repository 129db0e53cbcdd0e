//! What a store holds of one cluster's past, and what follows from that. Nothing here does I/O.

use api::Window;
use jiff::Timestamp;
use membership::{ClusterId, Version};

use super::SegmentName;
use super::segment::Position;
use crate::{AuthState, Backup, check_versions};

pub struct Timeline {
    pub cluster: ClusterId,
    /// The oldest first.
    bases: Vec<Backup>,
    /// By their start. Those of two recorders overlap.
    segments: Vec<SegmentName>,
    /// The store has further segments, under another key.
    pub(super) has_others: bool,
}

/// Segments with nothing missing between them.
struct Run<'a> {
    start: Position,
    end: Position,
    segments: &'a [SegmentName],
}

impl Timeline {
    pub(super) fn new(
        cluster: ClusterId,
        mut bases: Vec<Backup>,
        mut segments: Vec<SegmentName>,
    ) -> Timeline {
        bases.sort_by_key(|it| it.metadata.time);
        segments.sort_unstable();
        segments.shrink_to_fit();
        Timeline {
            cluster,
            bases,
            segments,
            has_others: false,
        }
    }

    pub fn add(&mut self, name: SegmentName) {
        if let Err(place) = self.segments.binary_search(&name) {
            self.segments.insert(place, name);
        }
    }

    pub fn remove(&mut self, name: SegmentName) {
        if let Ok(place) = self.segments.binary_search(&name) {
            self.segments.remove(place);
        }
    }

    pub fn add_base(&mut self, base: Backup) {
        self.bases.push(base);
    }

    pub(super) fn bases(&self) -> &[Backup] {
        &self.bases
    }

    fn runs(&self) -> impl Iterator<Item = Run<'_>> {
        let mut rest = &self.segments[..];
        std::iter::from_fn(move || {
            let (start, mut end, mut count) = (rest.first()?.start, rest[0].end, 0);
            while let Some(next) = rest.get(count).filter(|it| it.start <= end) {
                (end, count) = (end.max(next.end), count + 1);
            }
            let segments;
            (segments, rest) = rest.split_at(count);
            Some(Run {
                start,
                end,
                segments,
            })
        })
    }

    /// Where the last segment ends.
    pub fn end(&self) -> Option<Position> {
        Some(self.runs().last()?.end)
    }

    /// The oldest first.
    pub fn windows(&self) -> Vec<Window> {
        self.runs().filter_map(|run| self.window(&run)).collect()
    }

    /// What is missing before the latest window.
    pub fn gap(&self) -> Option<String> {
        let mut windows = self.windows();
        let new = windows.pop()?;
        let start = format!("{} (revision {})", new.from, new.from_revision);
        match windows.pop() {
            Some(Window {
                to, to_revision, ..
            }) => Some(format!(
                "nothing between {to} (revision {to_revision}) and {start} can be restored"
            )),
            None => (self.has_others).then(|| format!("what is before {start} needs another key")),
        }
    }

    fn window(&self, run: &Run<'_>) -> Option<Window> {
        let all = self.bases.iter().map(|it| &it.metadata);
        let base = all
            .filter(|it| (run.start..=run.end).contains(&Position::after(it.revision)))
            .min_by_key(|it| it.revision)?;
        // A snapshot can hold writes from after the time at which it was asked for.
        let past_base = (run.segments.iter()).filter(|it| it.end.complete() >= base.revision);
        let from = past_base.clone().map(|it| it.time).min()?.max(base.time);
        let current = past_base.filter(|it| it.is_current).map(|it| it.time);
        Some(Window {
            cluster_id: self.cluster.to_string(),
            from,
            to: current.fold(from, Timestamp::max),
            from_revision: base.revision,
            to_revision: run.end.complete(),
        })
    }

    /// No backup leads up to the latest changes.
    pub fn lacks_base(&self) -> bool {
        let is_before = |base: &Backup, start| Position::after(base.metadata.revision) < start;
        (self.runs().last()).is_some_and(|run| self.bases.iter().all(|it| is_before(it, run.start)))
    }

    pub fn has_base_with(&self, auth: AuthState) -> bool {
        self.bases.iter().any(|it| it.metadata.auth == Some(auth))
    }

    /// That of the latest backup, or 0.
    pub fn backed_up_revision(&self) -> i64 {
        (self.base_for(i64::MAX, None)).map_or(0, |it| it.metadata.revision)
    }

    /// This etcd cannot open the latest backup, as after a downgrade.
    pub fn lacks_base_for(&self, etcd: Version) -> bool {
        let latest = self.base_for(i64::MAX, None).map(|it| &it.metadata);
        let data = latest.and_then(|it| it.storage_version.or(it.etcd_version.parse().ok()));
        check_versions(data.map(Version::minor_only), etcd).is_err()
    }

    /// A revision that had been received by then, going by the names alone.
    pub(super) fn surely_by(&self, time: Timestamp) -> i64 {
        let ended = self.segments.iter().filter(|it| it.time <= time);
        ended.map(|it| it.end.complete()).max().unwrap_or(0)
    }

    /// The latest that is not beyond this revision and, if there is a choice, this time.
    pub(super) fn base_for(&self, revision: i64, time: Option<Timestamp>) -> Option<&Backup> {
        let fitting = (self.bases.iter()).filter(|it| it.metadata.revision <= revision);
        let is_in_time = |it: &Backup| time.is_none_or(|time| it.metadata.time <= time);
        fitting.max_by_key(|it| (is_in_time(it), it.metadata.revision, it.metadata.time))
    }

    /// The fewest segments that lead from one position to another, or as far as they go.
    pub(super) fn chain(&self, mut from: Position, to: Position) -> Vec<SegmentName> {
        let (mut rest, mut chain) = (self.segments.iter().peekable(), Vec::new());
        while from < to {
            let begun = std::iter::from_fn(|| rest.next_if(|it| it.start <= from));
            let Some(next) = begun.max_by_key(|it| it.end).filter(|it| it.end > from) else {
                break;
            };
            chain.push(*next);
            from = next.end;
        }
        chain
    }

    /// Those that were ended after this time, with each change once, the latest first.
    pub(super) fn since(&self, time: Timestamp) -> Vec<SegmentName> {
        let chains = self.runs().flat_map(|run| self.chain(run.start, run.end));
        let mut all: Vec<_> = chains.filter(|it| it.time >= time).collect();
        all.reverse();
        all
    }
}
