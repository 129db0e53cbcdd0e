//! Watches all keys, and cuts the changes into segments.
//!
//! A watch on a member that is cut off just stays silent. So at each interval a linearizable read
//! tells which revision must have come, and a segment is *current* only once it has.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use api::Recording;
use backup::{Change, Position, Segment, Timeline};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use membership::ClusterId;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::write::Ended;
use super::{PAUSE, Part, Recorder};
use crate::etcd::api::within;
use crate::etcd::error::{Error, Kind};
use crate::etcd::proto::{self, WatchResponse};
use crate::etcd::session::Session;
use crate::sync::lock;

/// etcd's time to cut a response into fragments grows with the square of its events, so it is asked
/// to only after one has been larger than this.
const LARGEST_WHOLE: usize = 8 << 20;
const LARGEST_FRAGMENT: usize = 64 << 20;
const READ_DEADLINE: Duration = Duration::from_secs(5);
/// Each look at the users puts an entry into the raft log.
const BETWEEN_AUTH_LOOKS: Duration = Duration::from_secs(10);
const LEASES_AT_ONCE: usize = 32;
const RESPONSES_AT_ONCE: usize = 256;

pub struct Follower<'a> {
    recorder: &'a Recorder,
    cluster: ClusterId,
    to_writer: Sender<Ended>,
    /// None until it is known where to begin.
    pending: Option<Segment>,
    /// When the last segment was ended, if that was current.
    current_at: Option<Instant>,
    /// The changes up to this revision were made while nobody was watching.
    late_through: i64,
    ttls: HashMap<i64, i64>,
    needs_fragments: bool,
}

impl<'a> Follower<'a> {
    pub fn new(recorder: &'a Recorder, cluster: ClusterId, to_writer: Sender<Ended>) -> Self {
        let end = lock(&recorder.state)
            .timeline
            .as_ref()
            .and_then(|it| it.end());
        Follower {
            recorder,
            cluster,
            to_writer,
            pending: end.map(Segment::at),
            current_at: None,
            late_through: i64::MAX,
            ttls: HashMap::new(),
            needs_fragments: false,
        }
    }

    /// Returns once etcd has become another cluster.
    pub async fn run(&mut self) {
        while let Err(error) = self.follow().await {
            lock(&self.recorder.state).version = None;
            self.end_behind().await;
            let is_too_large = Kind::of(&error) == Some(Kind::TooLarge);
            let is_new = is_too_large && !self.needs_fragments;
            self.needs_fragments = is_too_large;
            if !is_new {
                (self.recorder).note::<()>(Part::Follow, Err(error.context("watching etcd")));
                sleep(PAUSE / 4).await;
            }
        }
    }

    pub async fn finish(mut self) {
        self.end_behind().await;
    }

    async fn follow(&mut self) -> Result<()> {
        let source = self.recorder.search()?.find(&[]).await?;
        if source.cluster != self.cluster {
            return Ok(());
        }
        let session = &source.session;
        loop {
            // Before the revision is read, which a later backup could pass.
            let backed_up = (lock(&self.recorder.state).timeline.as_ref())
                .map_or(0, Timeline::backed_up_revision);
            self.late_through = session.revision().await?;
            // A watch cannot begin within a revision.
            let have = (self.pending.as_ref()).map_or(self.late_through, |it| it.end.complete());
            let stored = have.max(backed_up);
            ensure!(
                stored <= self.late_through,
                "cluster {} is at revision {}, but {stored} is recorded, so it was made anew under \
                 the same ID; record it into another directory",
                self.cluster,
                self.late_through
            );
            lock(&self.recorder.state).version = source.version.parse().ok();
            self.recorder.look_at_bases.notify_one();
            self.pending = Some(Segment::at(Position::after(have)));
            self.watch(session, have + 1).await?;
            self.end_behind().await;
            let have = self.pending.take().map(|it| it.end.complete());
            tracing::warn!(
                after = have,
                "changes were compacted before they were recorded"
            );
            self.current_at = None;
        }
    }

    /// Returns if the next revision is compacted.
    async fn watch(&mut self, session: &Session, from: i64) -> Result<()> {
        let (options, fragments) = (&self.recorder.options, self.needs_fragments);
        let largest = if fragments {
            LARGEST_FRAGMENT
        } else {
            LARGEST_WHOLE
        };
        let watch = proto::watch(session.channel.clone(), from, fragments, largest);
        let mut responses = within(READ_DEADLINE, watch)
            .await?
            .ready_chunks(RESPONSES_AT_ONCE);
        let mut ticks = interval(options.interval.min(Recording::HEARTBEAT));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let recorder = self.recorder;
        let reads = stream::try_unfold((ticks, None), async |(mut ticks, mut auth_at)| {
            ticks.tick().await;
            let begun = Instant::now();
            let read = timeout(READ_DEADLINE, read(recorder, session, &mut auth_at)).await;
            let revision = read.context("no answer, or no quorum")??;
            anyhow::Ok(Some(((begun, revision), (ticks, auth_at))))
        });
        let mut reads = std::pin::pin!(reads);
        let (mut due, mut heard, mut ticked) = (None, Instant::now(), None::<Instant>);
        loop {
            tokio::select! {
                batch = responses.next() => {
                    if !self.take(session, batch.context("etcd has ended the watch")?).await? {
                        return Ok(());
                    }
                    heard = Instant::now();
                }
                revision = reads.try_next() => {
                    let (begun, revision) = revision?.context("no revision")?;
                    if begun.elapsed() > READ_DEADLINE {
                        continue;
                    }
                    self.late_through = self.late_through.min(revision);
                    // A full queue means that the store is slow. Waiting for it would falsify the times.
                    let is_early = ticked.is_some_and(|it| it.elapsed() < options.interval * 9 / 10);
                    if is_early || self.to_writer.capacity() == 0 {
                        continue;
                    }
                    ticked = Some(begun);
                    self.ttls.clear();
                    if due.replace(revision).is_none() {
                        heard = Instant::now();
                    } else {
                        ensure!(
                            heard.elapsed() < options.store.idle_timeout,
                            "the watch is silent, though there are changes"
                        );
                        self.end_behind().await;
                    }
                }
            }
            let have = self.pending.as_ref().map_or(0, |it| it.end.complete());
            if due.take_if(|due| *due <= have).is_some() {
                self.recorder.note(Part::Follow, Ok(()));
                // Storing a full segment may have taken long, and others have written meanwhile.
                let is_fresh = ticked.is_some_and(|it| it.elapsed() < options.interval + PAUSE);
                let is_told = |at: Instant| at.elapsed() < Recording::HEARTBEAT - PAUSE;
                if !is_fresh {
                    self.end_behind().await;
                } else if self.has_changes() || !self.current_at.is_some_and(is_told) {
                    self.end(true).await;
                }
            }
        }
    }

    /// False if the next revision is compacted.
    async fn take(
        &mut self,
        session: &Session,
        batch: Vec<Result<WatchResponse, tonic::Status>>,
    ) -> Result<bool> {
        let received = Timestamp::now().as_microsecond();
        let events = batch.iter().flatten().flat_map(|it| &it.events);
        let leases = events.map(|it| it.kv.lease);
        let new: HashSet<_> = leases
            .filter(|id| *id != 0 && !self.ttls.contains_key(id))
            .collect();
        let ask = async |id| {
            let call = || async { session.client.lease_client().time_to_live(id, None).await };
            anyhow::Ok((id, session.call(call).await?.granted_ttl()))
        };
        let ttls = stream::iter(new).map(ask).buffer_unordered(LEASES_AT_ONCE);
        self.ttls.extend(ttls.try_collect::<Vec<_>>().await?);

        for response in batch {
            let response = response.map_err(|status| anyhow!(Error::from(status)))?;
            if response.compact_revision != 0 {
                return Ok(false);
            }
            if response.canceled {
                bail!("etcd has canceled the watch: {}", response.cancel_reason);
            }
            for event in response.events {
                if self.pending.as_ref().is_some_and(Segment::is_full) {
                    self.end(false).await;
                }
                let change = Change {
                    deleted: event.is_delete,
                    received,
                    late: event.kv.mod_revision <= self.late_through,
                    ttl: self.ttls.get(&event.kv.lease).copied().unwrap_or(0),
                    kv: event.kv,
                };
                self.pending.as_mut().context("no segment")?.push(&change)?;
            }
            if !response.fragment {
                self.pending.iter_mut().for_each(Segment::end_revision);
            }
        }
        Ok(true)
    }

    fn has_changes(&self) -> bool {
        self.pending.as_ref().is_some_and(|it| it.start != it.end)
    }

    async fn end_behind(&mut self) {
        if self.has_changes() {
            self.end(false).await;
        }
    }

    /// Nothing is lost if this is dropped.
    async fn end(&mut self, is_current: bool) {
        let (time, begun) = (Timestamp::now(), Instant::now());
        let (Ok(room), Some(pending)) = (self.to_writer.reserve().await, &mut self.pending) else {
            return;
        };
        let segment = std::mem::replace(pending, Segment::at(pending.end));
        room.send(Ended {
            segment,
            time,
            is_current,
        });
        self.current_at = is_current.then_some(begun);
        if begun.elapsed() > PAUSE {
            self.late_through = i64::MAX;
        }
    }
}

/// The cluster's revision. Now and then it also notes the state of its users.
async fn read(
    recorder: &Recorder,
    session: &Session,
    auth_at: &mut Option<Instant>,
) -> Result<i64> {
    if auth_at.is_none_or(|at| at.elapsed() >= BETWEEN_AUTH_LOOKS) {
        *auth_at = Some(Instant::now());
        let auth = session
            .call(|| proto::auth_state(session.channel.clone()))
            .await?;
        lock(&recorder.state).auth = Some(auth);
    }
    session.revision().await
}
