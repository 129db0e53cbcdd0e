//! One cluster's objects, as the cache held them at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{
    ConfigMap, PersistentVolumeClaim, Pod, PodTemplateSpec, Secret, Service,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use membership::size::Workload;
use membership::users::{self, Users};
use membership::{ClusterId, Hints, Ordinal, Roster, Version};

use crate::pods;
use crate::render::ROSTER_KEY;
use crate::runtime::cache::Cache;
use crate::runtime::store::Store;
use crate::runtime::stored::Stored;
use api::names::{CLUSTER_ID, Names, REPLACED, ROSTER_TAG, VERSION};

#[derive(Clone, Default)]
pub struct View {
    pub stateful_set: Option<Arc<StatefulSet>>,
    roster_map: Option<Arc<ConfigMap>>,
    /// Parsed once, since the steps ask for it many times.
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
    /// Those of a deleted StatefulSet. They are about to go, and must not be pinned as ours.
    earlier_pods: BTreeMap<Ordinal, Arc<Pod>>,
}

fn one<K: Stored>(store: &Store<K>, names: &Names, name: &str) -> Option<Arc<K>> {
    store
        .get(&names.namespace, name)
        .filter(|object| names.owns(&**object))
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
        .filter(|object| names.owns(&**object));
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
            earlier_pods: BTreeMap::new(),
        };
        if let Some(map) = one(&cache.config_maps, names, &names.roster()) {
            view.set_roster_map(map);
        }
        let set = view.stateful_set.as_ref().and_then(|set| set.uid());
        let pods = std::mem::take(&mut view.pods).into_iter();
        (view.pods, view.earlier_pods) = pods.partition(|(_, pod)| {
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
    pub fn roster(&self) -> Option<&Roster> {
        self.roster.as_ref()
    }

    pub fn roster_file(&self, key: &str) -> Option<&str> {
        self.roster_map
            .as_ref()?
            .data
            .as_ref()?
            .get(key)
            .map(String::as_str)
    }

    pub fn users(&self) -> Option<Users> {
        Users::parse(self.roster_file(users::FILE)?.as_bytes()).ok()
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

    /// Whether an object is being deleted, or the garbage collector has yet to judge it because an
    /// owner is gone. `uid` is the resource's.
    ///
    /// The collector drops a dead owner from an object that has a live one. So the claim of a deleted
    /// resource can name only its StatefulSet, which is deleted next.
    pub fn is_doomed(&self, meta: &ObjectMeta, uid: &str) -> bool {
        let owners = || meta.owner_references.iter().flatten();
        let is_live_set = |owner: &str| {
            self.stateful_set.as_ref().is_some_and(|set| {
                set.metadata.uid.as_deref() == Some(owner)
                    && set.metadata.deletion_timestamp.is_none()
                    && (set.owner_references().iter())
                        .all(|it| it.kind != "EtcdCluster" || it.uid == uid)
            })
        };
        let has_lost_an_owner = owners().any(|owner| match owner.kind.as_str() {
            "EtcdCluster" => owner.uid != uid,
            "StatefulSet" => !is_live_set(&owner.uid),
            _ => false,
        });
        meta.deletion_timestamp.is_some()
            || (has_lost_an_owner && owners().all(|owner| owner.uid != uid))
    }

    /// An object of an earlier resource of this name that is still being deleted. Building on it
    /// would bring back a pin whose data is about to go, or a CA whose keys are.
    pub fn leftover(&self, uid: &str, now: Timestamp) -> Option<String> {
        fn named<K: Resource<DynamicType = ()>>(object: &Arc<K>) -> (String, &ObjectMeta) {
            let name = format!("{} {}", K::kind(&()), object.name_any());
            (name, object.meta())
        }
        let core = (self.stateful_set.iter().map(named)).chain(self.roster_map.iter().map(named));
        let has_begun = self.stateful_set.is_some() || self.roster_map.is_some();
        let secrets = [&self.ca_secret, &self.members_secret, &self.client_secret];
        let services = [&self.client_service, &self.headless_service];
        // A finalizer can hold one of these for ever, which must not stop the care of a cluster.
        let rest = (self.claims.values().map(named))
            .chain(secrets.into_iter().flatten().map(named))
            .chain(services.into_iter().flatten().map(named))
            .chain(self.ca_map.iter().map(named))
            .chain(self.budget.iter().map(named))
            .filter(|(_, meta)| !has_begun || meta.deletion_timestamp.is_none());
        // New pods would find these under their peers' names, and join them. One that has outlasted
        // its grace period is on a dead node.
        let pods = (self.earlier_pods.values().map(named)).filter(|(_, meta)| {
            !has_begun && (meta.deletion_timestamp.as_ref()).is_none_or(|end| end.0 > now)
        });
        let mut all = core.chain(rest).chain(pods);
        let (name, _) = all.find(|(_, meta)| self.is_doomed(meta, uid))?;
        Some(name)
    }
}

#[cfg(test)]
mod tests {
    use membership::SEED;
    use serde::de::DeserializeOwned;
    use serde_json::{Value, from_value, json};

    use super::*;

    const NOW: &str = "2030-01-01T00:00:00Z";

    /// Each owner is a kind and a UID.
    fn object<K: DeserializeOwned>(owners: &[(&str, &str)], deleted: Option<&str>) -> Arc<K> {
        let owner = |(kind, uid): &(&str, &str)| json!({"apiVersion": "", "kind": kind, "name": "demo", "uid": uid});
        let owners: Value = owners.iter().map(owner).collect();
        let meta = json!({"name": "x", "uid": "set", "ownerReferences": owners, "deletionTimestamp": deleted});
        Arc::new(from_value(json!({"metadata": meta})).unwrap())
    }

    fn leftover(view: &View) -> Option<String> {
        view.leftover("new", NOW.parse().unwrap())
    }

    #[test]
    fn a_claim_is_awaited_at_every_stage_of_its_collection() {
        let (old, new, set) = (
            ("EtcdCluster", "old"),
            ("EtcdCluster", "new"),
            ("StatefulSet", "set"),
        );
        for (owners, deleted, is_awaited) in [
            (&[old, set][..], None, true),
            (&[set], None, true),
            (&[old], None, true),
            (&[], Some(NOW), true),
            (&[], None, false),
            (&[new, set], None, false),
            (&[("Application", "theirs")], None, false),
        ] {
            let mut view = View::default();
            view.claims.insert(SEED, object(owners, deleted));
            assert_eq!(leftover(&view).is_some(), is_awaited, "{owners:?}");
        }
    }

    #[test]
    fn a_claim_shares_the_fate_of_its_statefulset() {
        let claim: Arc<PersistentVolumeClaim> = object(&[("StatefulSet", "set")], None);
        for (uid, is_doomed) in [("old", true), ("new", false)] {
            let view = View {
                stateful_set: Some(object(&[("EtcdCluster", uid)], None)),
                ..View::default()
            };
            assert_eq!(view.is_doomed(&claim.metadata, "new"), is_doomed);
        }
    }

    #[test]
    fn the_earlier_ca_is_awaited_but_a_deleted_claim_holds_up_no_running_cluster() {
        let mut view = View {
            stateful_set: Some(object(&[], None)),
            ..View::default()
        };
        view.claims.insert(SEED, object(&[], Some(NOW)));
        assert_eq!(leftover(&view), None);
        view.ca_secret = Some(object(&[("EtcdCluster", "old")], None));
        assert_eq!(leftover(&view).as_deref(), Some("Secret x"));
    }

    #[test]
    fn an_earlier_pod_is_awaited_until_its_grace_period_is_over() {
        for (end, is_awaited) in [
            (None, true),
            (Some("2030-01-01T00:00:30Z"), true),
            (Some("2029-12-31T23:59:00Z"), false),
        ] {
            let mut view = View::default();
            (view.earlier_pods).insert(SEED, object(&[("StatefulSet", "set")], end));
            assert_eq!(leftover(&view).is_some(), is_awaited, "{end:?}");
        }
    }
}
