//! Takes a backup whenever the changes need a new base: at first, after a gap, after a change of
//! users or roles, which no watch shows, and once etcd's version cannot open the last base.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use backup::{Origin, Upload};
use membership::ClusterId;
use tokio::time::{sleep, timeout};

use super::{Part, Recorder};
use crate::sync::lock;

const BETWEEN_LOOKS: Duration = Duration::from_secs(5);
/// The least time between two listings, and between two bases for changes of auth.
const REST: Duration = Duration::from_secs(60);
/// After long work, the rest is this many times as long.
const REST_FACTOR: u32 = 20;

pub async fn run(recorder: &Recorder, cluster: ClusterId) {
    let rested = |begun: Instant| Instant::now() + REST.max(REST_FACTOR * begun.elapsed());
    let (mut next_listing, mut next_for_auth) = (Instant::now() + REST, Instant::now());
    let mut failures = 0;
    loop {
        let _ = timeout(BETWEEN_LOOKS, recorder.look_at_bases.notified()).await;
        let look = async {
            // Retention moves the window's start, and anyone may have deleted a segment.
            let begun = Instant::now();
            if begun >= next_listing || !lock(&recorder.state).is_whole {
                recorder.list(cluster, true).await?;
                next_listing = rested(begun);
            }
            let (lacks_base, lacks_users) = {
                let state = lock(&recorder.state);
                let timeline = state.timeline.as_ref().context("the store is not listed")?;
                let has_users = state.auth.is_none_or(|auth| timeline.has_base_with(auth));
                let is_unfit = state.version.is_some_and(|it| timeline.lacks_base_for(it));
                (timeline.lacks_base() || is_unfit, !has_users)
            };
            let begun = Instant::now();
            if lacks_base || (lacks_users && begun >= next_for_auth) {
                take(recorder, cluster).await.context("taking a base")?;
                if !lacks_base {
                    next_for_auth = rested(begun);
                }
            }
            Ok(())
        };
        // Each try may cost the cluster a whole snapshot.
        failures = recorder
            .note(Part::Bases, look.await)
            .map_or(failures + 1, |()| 0);
        sleep(BETWEEN_LOOKS * (1 << failures.min(6)) - BETWEEN_LOOKS).await;
    }
}

async fn take(recorder: &Recorder, cluster: ClusterId) -> Result<()> {
    let (options, store, mut search) = (&recorder.options, recorder.store()?, recorder.search()?);
    search.cluster = Some(cluster);
    let source = search.find(&[]).await?;
    let origin = Origin {
        base: true,
        ..source.origin(options.schedule.as_deref()).await
    };
    let mut upload = Upload::new(&store, origin)?;
    let sending = upload.send(source.snapshot(options.store.idle_timeout), async |_| None);
    let late = || anyhow!("not done within the timeout of {:?}", options.store.timeout);
    match (timeout(options.store.timeout, sending).await).unwrap_or_else(|_| Err(late())) {
        Ok(base) => {
            tracing::info!(
                url = base.url,
                revision = base.metadata.revision,
                "took a base"
            );
            let mut state = lock(&recorder.state);
            state.auth = base.metadata.auth;
            state
                .timeline
                .iter_mut()
                .for_each(|it| it.add_base(base.clone()));
            Ok(())
        }
        Err(error) => {
            upload.abort().await;
            Err(error)
        }
    }
}
