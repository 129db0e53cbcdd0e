//! The watches. They see only objects with our label, and wake the cluster that each belongs to.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::store::{Key, Store, cluster_of};
use super::stored::Stored;
use super::watch::{Change, follow};
use api::names::{CLUSTER_LABEL, USER_CLUSTER_LABEL};
use api::{EtcdBackup, EtcdBackupSchedule, EtcdCluster, EtcdRestore, EtcdUser};

/// A namespaced kind that we read and write.
pub trait Kind: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Data {}
impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Data> Kind for K {}

pub trait Data: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {}
impl<K: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static> Data for K {}

/// The objects of one namespace, or of all.
#[derive(Default)]
pub struct Cache {
    namespace: Option<String>,
    pub clusters: Arc<Store<DeserializeGuard<EtcdCluster>>>,
    pub backups: Arc<Store<DeserializeGuard<EtcdBackup>>>,
    pub schedules: Arc<Store<DeserializeGuard<EtcdBackupSchedule>>>,
    pub restores: Arc<Store<DeserializeGuard<EtcdRestore>>>,
    pub users: Arc<Store<DeserializeGuard<EtcdUser>>>,
    pub user_secrets: Arc<Store<Secret>>,
    pub jobs: Arc<Store<Job>>,
    pub deployments: Arc<Store<Deployment>>,
    pub stateful_sets: Arc<Store<StatefulSet>>,
    pub services: Arc<Store<Service>>,
    pub config_maps: Arc<Store<ConfigMap>>,
    pub secrets: Arc<Store<Secret>>,
    pub budgets: Arc<Store<PodDisruptionBudget>>,
    pub claims: Arc<Store<PersistentVolumeClaim>>,
    pub pods: Arc<Store<Pod>>,
}

/// The caches of all the namespaces that are served.
#[derive(Default)]
pub struct Caches(Mutex<Vec<Arc<Cache>>>);

impl Caches {
    pub fn add(&self, cache: Arc<Cache>) {
        (self.0.lock().unwrap_or_else(PoisonError::into_inner)).push(cache);
    }

    pub fn all(&self) -> Vec<Arc<Cache>> {
        (self.0.lock().unwrap_or_else(PoisonError::into_inner)).clone()
    }

    pub fn cluster_count(&self) -> usize {
        self.all().iter().map(|it| it.clusters.count()).sum()
    }
}

impl Cache {
    /// Starts the watches, and returns once each has listed its objects. Only what changes after
    /// that wakes a cluster.
    pub async fn start(
        client: &Client,
        namespace: Option<&str>,
        wake: UnboundedSender<Key>,
    ) -> Cache {
        let cache = Cache {
            namespace: namespace.map(String::from),
            ..Cache::default()
        };
        let watches = Watches {
            client,
            namespace,
            wake,
        };
        let (all, ours) = (Config::default, || Config::default().labels(CLUSTER_LABEL));
        let listed = [
            watches.add(&cache.clusters, all()),
            watches.add(&cache.backups, all()),
            watches.add(&cache.schedules, all()),
            watches.add(&cache.restores, all()),
            watches.add(&cache.users, all()),
            watches.add(&cache.user_secrets, all().labels(USER_CLUSTER_LABEL)),
            watches.add(&cache.jobs, ours()),
            watches.add(&cache.deployments, ours()),
            watches.add(&cache.stateful_sets, ours()),
            watches.add(&cache.services, ours()),
            watches.add(&cache.config_maps, ours()),
            watches.add(&cache.secrets, ours()),
            watches.add(&cache.budgets, ours()),
            watches.add(&cache.claims, ours()),
            watches.add(&cache.pods, ours()),
        ];
        futures::future::join_all(listed).await;
        cache
    }

    /// The clusters that exist, or that a resource refers to.
    pub fn every_cluster(&self) -> BTreeSet<Key> {
        fn of<K: Stored>(store: &Store<K>) -> impl Iterator<Item = Key> {
            store.all().into_iter().filter_map(|it| cluster_of(&*it))
        }
        (of(&self.clusters).chain(of(&self.backups)))
            .chain(of(&self.schedules).chain(of(&self.restores)))
            .chain(of(&self.users).chain(of(&self.user_secrets)))
            .collect()
    }

    pub fn serves(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|it| it == namespace)
    }
}

impl<K: Kind> Store<DeserializeGuard<K>>
where
    DeserializeGuard<K>: Stored,
{
    /// Those that refer to a cluster and are not being deleted, the oldest first.
    pub fn naming(&self, namespace: &str, cluster: &str) -> Vec<K> {
        let all = self.of_cluster(namespace, cluster);
        let mut found: Vec<K> = (all.iter().filter_map(|it| it.0.as_ref().ok()))
            .filter(|it| it.meta().deletion_timestamp.is_none())
            .cloned()
            .collect();
        found.sort_by_key(|it| it.creation_timestamp());
        found
    }
}

struct Watches<'a> {
    client: &'a Client,
    namespace: Option<&'a str>,
    wake: UnboundedSender<Key>,
}

impl Watches<'_> {
    fn add<K>(&self, store: &Arc<Store<K>>, config: Config) -> oneshot::Receiver<()>
    where
        K: Stored<Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
    {
        let api = match self.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let (store, sender) = (store.clone(), self.wake.clone());
        let wake = move |object: Arc<K>| {
            // The receiver goes only when the process ends.
            let _ = cluster_of(&*object).map(|cluster| sender.send(cluster));
        };
        let (listed, receiver) = oneshot::channel();
        let mut listed = Some(listed);
        tokio::spawn(follow(api, config, move |change| match change {
            Change::One { object, deleted } => {
                if store.watched(&object, deleted) {
                    wake(object);
                }
            }
            Change::All(listing) => {
                let changed = store.listed(listing);
                match listed.take() {
                    Some(first) => first.send(()).unwrap_or_default(),
                    None => changed.for_each(&wake),
                }
            }
            Change::Forbidden => {}
        }));
        receiver
    }
}
