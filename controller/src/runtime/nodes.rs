//! The nodes, if we may read them. Without them no member is ever evicted.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;

use super::store::Store;
use super::watch::{Change, follow};

const FIRST_ANSWER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Nodes {
    store: Store<Node>,
    /// `None` until the API server has given the list, or refused it.
    readable: watch::Sender<Option<bool>>,
}

impl Nodes {
    pub fn all(&self) -> Option<Vec<Arc<Node>>> {
        let is_readable = *self.readable.borrow() == Some(true);
        is_readable.then(|| self.store.all())
    }

    /// A reconciliation before this would tell users that we may not read nodes.
    pub async fn first_answer(&self) {
        let mut readable = self.readable.subscribe();
        let _ = tokio::time::timeout(FIRST_ANSWER, readable.wait_for(Option::is_some)).await;
    }

    /// Runs for ever, and calls `changed` when a node comes, goes, fails, recovers or is labelled.
    pub async fn watch(&self, client: Client, changed: impl Fn()) {
        let take = |change: Change<Node>| match change {
            Change::One { object, deleted } => {
                let before = self.store.get("", &object.name_any());
                let same = before.is_some_and(|before| {
                    before.status == object.status
                        && before.spec == object.spec
                        && before.labels() == object.labels()
                });
                self.store.watched(&object, deleted);
                if deleted || !same {
                    changed();
                }
            }
            Change::All(listing) => {
                drop(self.store.listed(listing));
                self.readable.send_replace(Some(true));
                changed();
            }
            Change::Forbidden => {
                if self.readable.send_replace(Some(false)) == Some(true) {
                    changed();
                }
            }
        };
        follow(Api::all(client), watcher::Config::default(), take).await;
    }
}
