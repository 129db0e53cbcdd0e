//! `record`: continuous backup. Three loops share what is known of the store: `follow` cuts etcd's
//! changes into segments, `write` stores them, and `bases` sees to it that they have a base.

mod bases;
mod follow;
mod write;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use api::Recording;
use axum::routing::get;
use axum::{Json, Router};
use backup::{AuthState, SegmentName, Store, StoreOptions, Timeline, parse_duration};
use clap::builder::NonEmptyStringValueParser;
use membership::{ClusterId, Version};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};
use transport::log::Repeats;

use super::access::AccessOptions;
use super::source::Search;
use crate::sync::lock;

const PAUSE: Duration = Duration::from_secs(1);
/// A member that restarts, or a request that fails once, is no problem yet.
const PASSES_WITHIN: Duration = Duration::from_secs(10);
/// For the last segments. A pod is given 15 s to stop.
const LAST_WRITES: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The directory of the cluster's backups: s3://, gs://, az:// or file://, or a path.
    #[arg(long, value_name = "URL")]
    to: String,

    /// How often the changes are written.
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    interval: Duration,

    /// The schedule whose retention may delete the backups that are taken as bases.
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    schedule: Option<String>,

    /// Tell what can be restored on this port, at /v1/recording.
    #[arg(long)]
    port: Option<u16>,

    #[command(flatten)]
    etcd: AccessOptions,

    #[command(flatten)]
    store: StoreOptions,
}

#[derive(Clone, Copy)]
enum Part {
    Write,
    Follow,
    Bases,
}

#[derive(Default)]
struct State {
    timeline: Option<Timeline>,
    /// The timeline has all that the store holds under the present key.
    is_whole: bool,
    /// The segments that were written since a listing began, which it may have missed.
    fresh: Vec<SegmentName>,
    auth: Option<AuthState>,
    /// Of the member that is being watched. Each restarts in a change of version.
    version: Option<Version>,
    /// For each [`Part`]: since when it fails, and why.
    problems: [Option<(Instant, String)>; 3],
    logged: Repeats,
}

struct Recorder {
    options: Options,
    state: Mutex<State>,
    look_at_bases: Notify,
}

impl Recorder {
    /// Each time anew, since the Secrets behind it can change.
    fn store(&self) -> Result<Store> {
        Store::open(&self.options.to, &self.options.store)
    }

    fn search(&self) -> Result<Search<'_>> {
        // A search can take a sixth of this, during which nothing is recorded.
        let patience = self.options.store.idle_timeout.min(Duration::from_secs(30));
        Search::new(&self.options.etcd, patience)
    }

    fn note<T>(&self, part: Part, outcome: Result<T>) -> Option<T> {
        let mut state = lock(&self.state);
        let earlier = state.problems[part as usize].take();
        if let Err(error) = &outcome {
            let (since, cause) = (earlier.map(|it| it.0), format!("{error:#}"));
            if state.logged.admit(&cause) {
                tracing::warn!(cause, "trying again");
            }
            state.problems[part as usize] = Some((since.unwrap_or_else(Instant::now), cause));
        }
        outcome.ok()
    }

    async fn persist<T>(&self, part: Part, mut step: impl AsyncFnMut() -> Result<T>) -> T {
        loop {
            match self.note(part, step().await) {
                Some(done) => return done,
                None => sleep(PAUSE).await,
            }
        }
    }

    /// Learns what the store holds. With `is_whole` that can take minutes.
    async fn list(&self, cluster: ClusterId, is_whole: bool) -> Result<()> {
        let store = self.store()?;
        lock(&self.state).fresh.clear();
        let mut timeline = Timeline::read(&store, cluster, is_whole).await?;
        let mut state = lock(&self.state);
        let fresh = state.fresh.iter().filter(|it| it.is_for(&store));
        fresh.for_each(|name| timeline.add(*name));
        state.is_whole = is_whole && store.has_key_of(&self.options.store);
        state.timeline = Some(timeline);
        Ok(())
    }

    fn report(&self) -> Recording {
        let state = lock(&self.state);
        let timeline = state.timeline.as_ref().filter(|_| state.is_whole);
        let mut lasting =
            (state.problems.iter().flatten()).filter(|it| it.0.elapsed() > PASSES_WITHIN);
        Recording {
            listed: timeline.is_some(),
            gap: timeline.and_then(Timeline::gap),
            window: timeline.and_then(|it| it.windows().pop()),
            problem: lasting.next().map(|it| it.1.clone()),
        }
    }

    /// Returns true once it is told to stop, and false if etcd has become another cluster.
    async fn record(&self, stop: impl Future<Output = ()>) -> bool {
        let mut stop = std::pin::pin!(stop);
        let begin = async {
            let find = async || Ok(self.search()?.find(&[]).await?.cluster);
            let cluster = match self.options.etcd.cluster_id {
                Some(cluster) => cluster,
                None => self.persist(Part::Follow, find).await,
            };
            self.persist(Part::Write, async || self.list(cluster, false).await)
                .await;
            cluster
        };
        let cluster = tokio::select! {
            cluster = begin => cluster,
            () = &mut stop => return true,
        };
        tracing::info!(%cluster, "recording");
        self.look_at_bases.notify_one();
        let (to_writer, segments) = mpsc::channel(2);
        let mut follower = follow::Follower::new(self, cluster, to_writer);
        let mut writing = std::pin::pin!(write::run(self, cluster, segments));
        let is_stopped = tokio::select! {
            () = follower.run() => false,
            () = &mut writing => false,
            () = bases::run(self, cluster) => false,
            () = stop => true,
        };
        let _ = timeout(
            LAST_WRITES,
            futures::future::join(follower.finish(), writing),
        )
        .await;
        is_stopped
    }
}

pub async fn run(options: Options) -> Result<String> {
    ensure!(options.interval >= PAUSE, "--interval must be at least 1s");
    let recorder = Arc::new(Recorder {
        options,
        state: Mutex::default(),
        look_at_bases: Notify::new(),
    });
    recorder.store().and(recorder.search())?;
    if let Some(port) = recorder.options.port {
        let listener = transport::listen(port).context("listening on --port")?;
        let reporter = recorder.clone();
        let routes =
            Router::new().route(Recording::ROUTE, get(async move || Json(reporter.report())));
        tokio::spawn(transport::serve(
            listener,
            routes,
            transport::ServerTls::Plain,
        ));
    }
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    loop {
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        if recorder.record(stop).await {
            return Ok(serde_json::to_string(&recorder.report())?);
        }
    }
}
