//! Follows one kind of object on the API server, for ever.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use kube::Api;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use transport::log::Repeats;

use super::store::Listing;
use super::stored::Stored;

/// A page is held whole, as text and parsed, before its objects are trimmed and packed.
const PAGE_SIZE: u32 = 50;

pub enum Change<K: Stored> {
    One { object: Arc<K>, deleted: bool },
    All(Listing<K>),
    Forbidden,
}

pub async fn follow<K>(api: Api<K>, config: watcher::Config, mut take: impl FnMut(Change<K>))
where
    K: Stored + Clone + Debug + DeserializeOwned,
{
    let events = watcher::watcher(api, config.page_size(PAGE_SIZE));
    let mut events = pin!(events.default_backoff().modify(K::trim));
    let (mut listing, mut repeats, mut refused) = (Listing::default(), Repeats::new(), false);
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listing = Listing::default(),
            Ok(Event::InitApply(object)) => listing.add(&Arc::new(object)),
            Ok(Event::InitDone) => {
                refused = false;
                take(Change::All(std::mem::take(&mut listing)));
            }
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
            ) if status.is_forbidden() => {
                if !std::mem::replace(&mut refused, true) {
                    tracing::warn!(kind = %K::kind(&()), cause = %status.message, "not allowed to watch");
                }
                take(Change::Forbidden);
            }
            Err(error) => {
                let cause = error.to_string();
                if repeats.admit(&cause) {
                    tracing::warn!(kind = %K::kind(&()), %cause, "the watch failed; retrying");
                }
            }
        }
    }
}
