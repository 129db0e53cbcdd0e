//! One cluster's objects, as the cache held them at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{
    ConfigMap, PersistentVolumeClaim, Pod, PodTemplateSpec, Secret, Service,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use membership::size::Workload;
use membership::{ClusterId, Hints, Ordinal, Roster, Version};

use crate::kubernetes::cache::Cache;
use crate::kubernetes::store::Store;
use crate::kubernetes::stored::Stored;
use crate::names::{CLUSTER_ID, CLUSTER_LABEL, Names, REPLACED, ROSTER_TAG, VERSION};
use crate::pods;
use crate::render::ROSTER_KEY;

#[derive(Default)]
pub struct View {
    pub stateful_set: Option<Arc<StatefulSet>>,
    roster_map: Option<Arc<ConfigMap>>,
    /// Parsed once, since a pass asks for it many times.
    roster: Option<Roster>,
    pub client_service: Option<Arc<Service>>,
    pub headless_service: Option<Arc<Service>>,
    pub budget: Option<Arc<PodDisruptionBudget>>,
    pub ca_secret: Option<Arc<Secret>>,
    pub members_secret: Option<Arc<Secret>>,
    pub client_secret: Option<Arc<Secret>>,
    pub ca_map: Option<Arc<ConfigMap>>,
    pub claims: BTreeMap<Ordinal, Arc<PersistentVolumeClaim>>,
    pub pods: BTreeMap<Ordinal, Arc<Pod>>,
}

fn is_ours(object: &impl Resource, names: &Names) -> bool {
    object.labels().get(CLUSTER_LABEL) == Some(&names.cluster)
}

fn one<K: Stored>(store: &Store<K>, names: &Names, name: &str) -> Option<Arc<K>> {
    store
        .get(&names.namespace, name)
        .filter(|object| is_ours(&**object, names))
}

fn numbered<K: Stored>(
    store: &Store<K>,
    names: &Names,
    prefix: &str,
    ordinal: fn(&Names, &str) -> Option<Ordinal>,
) -> BTreeMap<Ordinal, Arc<K>> {
    let ours = store
        .named(&names.namespace, prefix, |name| {
            ordinal(names, name).is_some()
        })
        .into_iter()
        .filter(|object| is_ours(&**object, names));
    ours.filter_map(|object| Some((ordinal(names, &object.name_any())?, object)))
        .collect()
}

impl View {
    pub fn of(cache: &Cache, names: &Names) -> View {
        let mut view = View {
            stateful_set: one(&cache.stateful_sets, names, &names.cluster),
            roster_map: None,
            roster: None,
            client_service: one(&cache.services, names, &names.cluster),
            headless_service: one(&cache.services, names, &names.headless_service()),
            budget: one(&cache.budgets, names, &names.cluster),
            ca_secret: one(&cache.secrets, names, &names.ca()),
            members_secret: one(&cache.secrets, names, &names.members_secret()),
            client_secret: one(&cache.secrets, names, &names.client_secret()),
            ca_map: one(&cache.config_maps, names, &names.ca()),
            claims: numbered(
                &cache.claims,
                names,
                &format!("data-{}-", names.cluster),
                Names::ordinal_of_claim,
            ),
            pods: numbered(
                &cache.pods,
                names,
                &format!("{}-", names.cluster),
                Names::ordinal_of_pod,
            ),
        };
        if let Some(map) = one(&cache.config_maps, names, &names.roster()) {
            view.set_roster_map(map);
        }
        // The pods of a deleted StatefulSet are about to go, and must not be pinned as ours.
        let set = view.stateful_set.as_ref().and_then(|set| set.uid());
        view.pods.retain(|_, pod| {
            pod.owner_references()
                .iter()
                .all(|owner| owner.kind != "StatefulSet" || Some(&owner.uid) == set.as_ref())
        });
        view
    }

    /// Takes the latest revision of the StatefulSet if only its status has changed. That changes
    /// all the time while pods start, and would otherwise fail our precondition for nothing.
    pub fn follow_status(&mut self, cache: &Cache, names: &Names) {
        let written = |set: &StatefulSet| {
            (
                set.uid(),
                set.metadata.generation,
                set.annotations().clone(),
            )
        };
        let latest = one(&cache.stateful_sets, names, &names.cluster);
        if latest.as_deref().map(written) == self.stateful_set.as_deref().map(written) {
            self.stateful_set = latest;
        }
    }

    pub fn roster_map(&self) -> Option<&Arc<ConfigMap>> {
        self.roster_map.as_ref()
    }

    pub fn set_roster_map(&mut self, map: Arc<ConfigMap>) {
        self.roster_map = Some(map);
        let file = self.roster_file(ROSTER_KEY);
        self.roster = file.and_then(|text| Roster::parse(text.as_bytes()).ok());
    }

    /// A roster that cannot be read counts as none, and is written anew.
    pub fn roster(&self) -> Option<Roster> {
        self.roster.clone()
    }

    pub fn roster_file(&self, key: &str) -> Option<&str> {
        self.roster_map
            .as_ref()?
            .data
            .as_ref()?
            .get(key)
            .map(String::as_str)
    }

    pub fn workload(&self) -> Option<Workload> {
        let set = self.stateful_set.as_ref()?;
        Some(Workload {
            replicas: set.spec.as_ref()?.replicas?.try_into().unwrap_or(u8::MAX),
            tag: set
                .annotations()
                .get(ROSTER_TAG)
                .and_then(|tag| tag.parse().ok())
                .unwrap_or(0),
        })
    }

    pub fn replicas(&self) -> u8 {
        self.workload().map_or(0, |workload| workload.replicas)
    }

    pub fn template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.stateful_set.as_ref()?.spec.as_ref()?.template)
    }

    pub fn template_annotation(&self, key: &str) -> Option<&String> {
        self.template()?
            .metadata
            .as_ref()?
            .annotations
            .as_ref()?
            .get(key)
    }

    pub fn hints(&self) -> Hints {
        let addresses = self
            .pods
            .values()
            .map(|pod| (pod.name_any(), pods::addresses(pod)));
        Hints::new(
            addresses
                .filter(|(_, addresses)| !addresses.is_empty())
                .collect(),
        )
    }

    /// One more than the highest ordinal that has a claim.
    pub fn claimed(&self) -> u8 {
        self.claims
            .keys()
            .last()
            .map_or(0, |pod| pod.0.saturating_add(1))
    }

    /// The replaced clusters, as the claim that has seen most restores names them.
    pub fn claims_replaced(&self) -> Vec<ClusterId> {
        let lists = self
            .claims
            .values()
            .filter_map(|claim| claim.annotations().get(REPLACED));
        let lists = lists.map(|ids| ids.split(',').filter_map(|id| id.parse().ok()).collect());
        lists.max_by_key(Vec::len).unwrap_or_default()
    }

    /// The cluster ID that all marked claims agree on, but for those of a replaced cluster.
    pub fn claimed_id(&self, replaced: &[ClusterId]) -> Option<ClusterId> {
        let mut ids = self
            .claims
            .values()
            .filter_map(|claim| claim.annotations().get(CLUSTER_ID)?.parse().ok())
            .filter(|id| !replaced.contains(id));
        let first = ids.next()?;
        ids.all(|other| other == first).then_some(first)
    }

    pub fn claimed_version(&self, pod: Ordinal) -> Option<Version> {
        self.claims
            .get(&pod)?
            .annotations()
            .get(VERSION)?
            .parse()
            .ok()
    }

    /// An object of an earlier resource of this name that is still being deleted. Building on it
    /// would bring back a pin whose data is about to go.
    pub fn leftover(&self, uid: &str) -> Option<String> {
        let doomed = |meta: &ObjectMeta| {
            let mut owners = meta.owner_references.iter().flatten();
            meta.deletion_timestamp.is_some()
                || owners.any(|owner| owner.kind == "EtcdCluster" && owner.uid != uid)
        };
        let set = self
            .stateful_set
            .iter()
            .map(|set| ("StatefulSet", &set.metadata));
        let roster = self
            .roster_map
            .iter()
            .map(|map| ("ConfigMap", &map.metadata));
        let claims = self
            .claims
            .values()
            .filter(|_| self.roster_map.is_none() && self.stateful_set.is_none());
        let mut all = set
            .chain(roster)
            .chain(claims.map(|claim| ("PersistentVolumeClaim", &claim.metadata)));
        all.find(|(_, meta)| doomed(meta))
            .map(|(kind, meta)| format!("{kind} {}", meta.name.as_deref().unwrap_or_default()))
    }
}
