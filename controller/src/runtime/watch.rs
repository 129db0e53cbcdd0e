//! Follows one kind of object on the API server, for ever.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::StreamExt;
use kube::Api;
use kube::api::{ListParams, WatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use transport::log::Repeats;

use super::store::Listing;
use super::stored::Stored;

/// A page is held whole, as text and parsed, before its objects are trimmed and packed.
const PAGE_SIZE: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

pub enum Change<K: Stored> {
    One { object: Arc<K>, deleted: bool },
    All(Listing<K>),
    Forbidden,
}

pub async fn follow<K>(api: Api<K>, config: watcher::Config, mut take: impl FnMut(Change<K>))
where
    K: Stored + Clone + Debug + DeserializeOwned,
{
    let mut retries = Retries::default();
    loop {
        let refusal = until_forbidden(&api, &config, &mut take, &mut retries).await;
        tracing::warn!(kind = %K::kind(&()), cause = refusal, "not allowed to watch");
        take(Change::Forbidden);
        // With the right to list and none to watch, each list would pass for a recovery.
        let nothing = WatchParams::default().fields("metadata.name=-").timeout(1);
        loop {
            retries.pause().await;
            let (watch, list) = (api.watch(&nothing, "0"), ListParams::default().limit(1));
            let both = futures::future::try_join(watch, api.list_metadata(&list));
            if let Ok(Ok(_)) = tokio::time::timeout(LONGEST_PAUSE, both).await {
                break;
            }
        }
        tracing::info!(kind = %K::kind(&()), "allowed to watch again");
    }
}

/// Returns the refusal.
async fn until_forbidden<K>(
    api: &Api<K>,
    config: &watcher::Config,
    take: &mut impl FnMut(Change<K>),
    retries: &mut Retries,
) -> String
where
    K: Stored + Clone + Debug + DeserializeOwned,
{
    let events = watcher::watcher(api.clone(), config.clone().page_size(PAGE_SIZE));
    let mut events = pin!(events.modify(K::trim));
    let (mut listing, mut repeats) = (Listing::default(), Repeats::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listing = Listing::default(),
            Ok(Event::InitApply(object)) => listing.add(&Arc::new(object)),
            Ok(Event::InitDone) => take(Change::All(std::mem::take(&mut listing))),
            Ok(Event::Apply(object)) => take(Change::One {
                object: Arc::new(object),
                deleted: false,
            }),
            Ok(Event::Delete(object)) => take(Change::One {
                object: Arc::new(object),
                deleted: true,
            }),
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
            ) if status.is_forbidden() => return status.message,
            Err(error) => {
                let cause = error.to_string();
                if repeats.admit(&cause) {
                    tracing::warn!(kind = %K::kind(&()), %cause, "the watch failed; retrying");
                }
                retries.pause().await;
            }
        }
    }
    "the watch has ended".into()
}

/// Pauses that grow for as long as failures go on. kube's own start over at any event, and every
/// attempt to list begins with one.
#[derive(Default)]
struct Retries(Option<(Instant, ExponentialBackoff)>);

impl Retries {
    async fn pause(&mut self) {
        let recent = (self.0.take()).filter(|(last, _)| last.elapsed() < LONGEST_PAUSE);
        let fresh = (ExponentialBuilder::new().with_min_delay(Duration::from_millis(400)))
            .with_max_delay(LONGEST_PAUSE / 2)
            .with_jitter()
            .without_max_times();
        let mut pauses = recent.map_or_else(|| fresh.build(), |(_, pauses)| pauses);
        tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        self.0 = Some((Instant::now(), pauses));
    }
}
