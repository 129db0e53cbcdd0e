//! The cached objects of one kind, fed by a watch and by the answers to our own writes.
//!
//! Taking in our own writes lets one reconciliation build on the last without waiting for the watch.
//! `kube::runtime`'s reflector cannot do that, and keeps every object parsed, where this one packs them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kube::{Resource, ResourceExt};

use super::stored::{Form, Stored};

/// Namespace and name. The namespace is empty for cluster-wide kinds.
pub type Key = (String, String);

pub struct Store<K: Stored>(Mutex<Inner<K>>);

struct Inner<K: Stored> {
    listing: Listing<K>,
    /// The latest revision that the watch has delivered.
    watched: u64,
    /// The digest of a patch that left an object as it was.
    futile: BTreeMap<Key, String>,
}

pub struct Listing<K: Stored> {
    objects: BTreeMap<Key, (u64, K::Form)>,
    /// Of an indexed kind: each object's cluster, then its own key.
    by_cluster: BTreeSet<(Key, Key)>,
}

impl<K: Stored> Default for Store<K> {
    fn default() -> Self {
        Self(Mutex::new(Inner {
            listing: Listing::default(),
            watched: 0,
            futile: BTreeMap::new(),
        }))
    }
}

impl<K: Stored> Default for Listing<K> {
    fn default() -> Self {
        Self {
            objects: BTreeMap::new(),
            by_cluster: BTreeSet::new(),
        }
    }
}

fn key(object: &impl Resource) -> Key {
    (object.namespace().unwrap_or_default(), object.name_any())
}

pub fn cluster_of(object: &impl Stored) -> Option<Key> {
    Some((object.home().unwrap_or_default(), object.cluster()?.into()))
}

/// Where resource versions are no numbers, all compare equal, and only the watch counts.
fn revision(object: &impl Resource) -> u64 {
    object
        .resource_version()
        .and_then(|v| v.parse().ok())
        .unwrap_or(0)
}

impl<K: Stored> Listing<K> {
    pub fn add(&mut self, object: &Arc<K>) {
        let key = key(&**object);
        self.remove(&key);
        if K::INDEXED {
            let entry = cluster_of(&**object).map(|cluster| (cluster, key.clone()));
            self.by_cluster.extend(entry);
        }
        self.objects
            .insert(key, (revision(&**object), Form::of(object)));
    }

    fn remove(&mut self, key: &Key) {
        if let Some((_, form)) = self.objects.remove(key)
            && K::INDEXED
            && let Some(cluster) = cluster_of(&*form.object())
        {
            self.by_cluster.remove(&(cluster, key.clone()));
        }
    }

    fn names_in(&self, cluster: Key) -> impl Iterator<Item = &Key> {
        const { assert!(K::INDEXED) };
        (self.by_cluster.range((cluster.clone(), Key::default())..))
            .map_while(move |(owner, name)| (*owner == cluster).then_some(name))
    }

    /// The objects that `other` does not have at the same revision.
    fn unlike<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = K::Form> {
        let is_shared = |key, at| at > 0 && other.objects.get(key).is_some_and(|it| it.0 == at);
        (self.objects.iter())
            .filter(move |(key, (at, _))| !is_shared(*key, *at))
            .map(|(_, (_, form))| form.clone())
    }
}

impl<K: Stored> Store<K> {
    fn lock(&self) -> MutexGuard<'_, Inner<K>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Unpacks outside the lock.
    fn read(&self, choose: impl FnOnce(&Listing<K>) -> Vec<K::Form>) -> Vec<Arc<K>> {
        let forms = choose(&self.lock().listing);
        forms.iter().map(Form::object).collect()
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        let key = (namespace.into(), name.into());
        let form = self.lock().listing.objects.get(&key)?.1.clone();
        Some(form.object())
    }

    pub fn starting_with(&self, namespace: &str, prefix: &str) -> Vec<Arc<K>> {
        self.named(namespace, prefix, |_| true)
    }

    /// Those whose name starts with `prefix` and passes `test`.
    pub fn named(&self, namespace: &str, prefix: &str, test: impl Fn(&str) -> bool) -> Vec<Arc<K>> {
        self.read(|listing| {
            (listing
                .objects
                .range((namespace.to_owned(), prefix.to_owned())..))
            .take_while(|((ns, name), _)| ns == namespace && name.starts_with(prefix))
            .filter(|((_, name), _)| test(name))
            .map(|(_, (_, form))| form.clone())
            .collect()
        })
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.read(|listing| listing.objects.values().map(|it| it.1.clone()).collect())
    }

    pub fn count(&self) -> usize {
        self.lock().listing.objects.len()
    }

    /// Whether any of an indexed kind refers to a cluster.
    pub fn names(&self, namespace: &str, cluster: &str) -> bool {
        let cluster = (namespace.into(), cluster.into());
        self.lock().listing.names_in(cluster).next().is_some()
    }

    /// Those of an indexed kind that refer to a cluster.
    pub fn of_cluster(&self, namespace: &str, cluster: &str) -> Vec<Arc<K>> {
        self.read(|listing| {
            (listing.names_in((namespace.into(), cluster.into())))
                .filter_map(|key| listing.objects.get(key))
                .map(|(_, form)| form.clone())
                .collect()
        })
    }

    /// Takes in a watch event. Returns false if one of our own writes is as new or newer.
    pub fn watched(&self, object: &Arc<K>, deleted: bool) -> bool {
        let (key, new) = (key(&**object), revision(&**object));
        let mut inner = self.lock();
        inner.watched = new;
        let held = inner.listing.objects.get(&key).map_or(0, |held| held.0);
        if held > new || (held == new && new > 0 && !deleted) {
            return false;
        }
        if deleted {
            inner.listing.remove(&key);
            inner.futile.remove(&key);
        } else {
            inner.listing.add(object);
        }
        true
    }

    pub fn is_futile(&self, object: &K, patch: &str) -> bool {
        self.lock()
            .futile
            .get(&key(object))
            .is_some_and(|it| it == patch)
    }

    pub fn mark_futile(&self, object: &K, patch: String) {
        self.lock().futile.insert(key(object), patch);
    }

    /// Takes in a fresh list. Returns the old and the new state of each object that has changed.
    pub fn listed(&self, fresh: Listing<K>) -> impl Iterator<Item = Arc<K>> + use<K> {
        let mut inner = self.lock();
        let changed: Vec<_> = (inner.listing.unlike(&fresh))
            .chain(fresh.unlike(&inner.listing))
            .collect();
        inner.watched = fresh.objects.values().map(|it| it.0).max().unwrap_or(0);
        inner
            .futile
            .retain(|key, _| fresh.objects.contains_key(key));
        inner.listing = fresh;
        changed.into_iter().map(|form| form.object())
    }

    /// Takes in the answer to a write, unless the watch is past it: the object may be gone by now.
    pub fn written(&self, object: &Arc<K>) {
        let mut inner = self.lock();
        if revision(&**object) > inner.watched {
            inner.listing.add(object);
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::batch::v1::Job;
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::{from_value, json};

    use super::*;
    use api::names::CLUSTER_LABEL;

    fn at(revision: u64) -> Arc<ConfigMap> {
        let mut object = ConfigMap::default();
        object.metadata.name = Some("demo".into());
        object.metadata.resource_version = Some(revision.to_string());
        Arc::new(object)
    }

    #[test]
    fn a_late_watch_event_does_not_undo_our_write() {
        let store = Store::default();
        store.written(&at(7));
        assert!(!store.watched(&at(5), false));
        assert!(!store.watched(&at(6), true));
        assert_eq!(store.get("", "demo"), Some(at(7)));
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let store = Store::default();
        store.watched(&at(7), false);
        store.watched(&at(8), true);
        store.written(&at(7));
        assert_eq!(store.get("", "demo"), None);
    }

    fn job(name: &str, cluster: &str, revision: u64) -> Arc<Job> {
        let metadata = json!({
            "name": name,
            "resourceVersion": revision.to_string(),
            "labels": {CLUSTER_LABEL: cluster},
        });
        Arc::new(from_value(json!({"metadata": metadata})).unwrap())
    }

    #[test]
    fn the_index_follows_a_relabelled_and_a_deleted_object() {
        let store = Store::default();
        store.watched(&job("a", "demo", 1), false);
        store.watched(&job("b", "demo", 2), false);
        store.watched(&job("a", "demo-2", 3), false);
        assert_eq!(store.of_cluster("", "demo"), [job("b", "demo", 2)]);
        store.watched(&job("b", "demo", 4), true);
        assert!(!store.names("", "demo") && store.names("", "demo-2"));
    }

    #[test]
    fn a_fresh_list_tells_only_what_has_changed() {
        let store = Store::default();
        let listed = |jobs: &[Arc<Job>]| {
            let mut listing = Listing::default();
            jobs.iter().for_each(|it| listing.add(it));
            store.listed(listing).collect::<Vec<_>>()
        };
        let [same, old, new, gone] =
            [("a", 1), ("b", 2), ("b", 4), ("c", 3)].map(|(name, at)| job(name, "demo", at));
        assert_eq!(listed(&[same.clone(), old.clone(), gone.clone()]).len(), 3);
        assert_eq!(
            listed(&[same.clone(), new.clone()]),
            [old, gone, new.clone()]
        );
        assert_eq!(store.of_cluster("", "demo"), [same, new]);
    }
}
