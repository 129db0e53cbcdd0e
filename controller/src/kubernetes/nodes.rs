//! The nodes, if we may read them. Without them no member is ever evicted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::api::core::v1::Node;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};

use super::store::Store;
use super::watch::{Change, follow};

#[derive(Default)]
pub struct Nodes {
    store: Store<Node>,
    known: AtomicBool,
}

impl Nodes {
    pub fn all(&self) -> Option<Vec<Arc<Node>>> {
        self.known.load(Ordering::Acquire).then(|| self.store.all())
    }

    /// Runs for ever, and calls `changed` when a node comes, goes, fails or recovers.
    pub async fn watch(&self, client: Client, changed: impl Fn()) {
        let take = |change: Change<Node>| match change {
            Change::One { object, deleted } => {
                let before = self.store.get("", &object.name_any());
                let same = before.is_some_and(|before| {
                    before.status == object.status && before.spec == object.spec
                });
                self.store.watched(&object, deleted);
                if deleted || !same {
                    changed();
                }
            }
            Change::All(listing) => {
                drop(self.store.listed(listing));
                self.known.store(true, Ordering::Release);
                changed();
            }
            Change::Forbidden => self.known.store(false, Ordering::Release),
        };
        follow(Api::all(client), watcher::Config::default(), take).await;
    }
}
