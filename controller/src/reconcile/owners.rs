//! Carries out `deletionPolicy`, by the owner references that Kubernetes' garbage collector follows.
//!
//! This comes first in every pass, whatever else the spec says, and `observedGeneration` waits for it.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::Pass;
use crate::api::DeletionPolicy;
use crate::kubernetes::cache::Kind;
use crate::kubernetes::calls::Error;
use crate::kubernetes::patch;
use crate::kubernetes::store::Store;
use crate::kubernetes::stored::Stored;
use crate::render;
use crate::view::View;

const WHEN_DELETED: &str = "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted";

/// The patch that makes `owner` the object's only EtcdCluster, if it needs one.
fn owned_by(meta: &ObjectMeta, owner: Option<&Value>) -> Option<Value> {
    let live = json!({"metadata": meta});
    let owners = patch::owners(&live, owner);
    patch::between(&live, &json!({"metadata": {"ownerReferences": owners}}))
}

/// The patch that lets a claim outlast both the resource and the StatefulSet, if it needs one.
fn released(claim: &ObjectMeta) -> Option<Value> {
    let mut owners = claim.owner_references.clone()?;
    owners.retain(|owner| !["EtcdCluster", "StatefulSet"].contains(&owner.kind.as_str()));
    let desired = json!({"metadata": {"ownerReferences": owners}});
    patch::between(&json!({"metadata": claim}), &desired)
}

/// Until Kubernetes has seen `Retain`, it makes the StatefulSet an owner of its claims again.
fn retains_claims(set: &StatefulSet) -> bool {
    let observed = set.status.as_ref().and_then(|it| it.observed_generation);
    observed == set.metadata.generation
        && json!(set).pointer(WHEN_DELETED) != Some(&json!("Delete"))
}

impl Pass<'_> {
    /// Returns whether deleting the resource now would do what the policy says.
    pub(super) async fn apply_deletion_policy(&mut self) -> bool {
        let policy = self.cluster.spec.deletion_policy;
        let is_edited = self.before.observed_generation != self.cluster.metadata.generation;
        let may_be_new = self.memory.applied_policy.take() != Some(policy);
        if is_edited && may_be_new && !self.read_afresh().await {
            return false;
        }
        let (cache, owner, data_owner) = (self.cache, self.owner(), self.data_owner());
        let by_owner = |meta: &ObjectMeta| owned_by(meta, owner.as_ref());
        let view = self.view.clone();

        let mut done = self.own_stateful_set().await;
        for service in [&view.client_service, &view.headless_service] {
            done &= self.mend(&cache.services, service.as_ref(), by_owner).await;
        }
        for map in [view.roster_map(), view.ca_map.as_ref()] {
            done &= self.mend(&cache.config_maps, map, by_owner).await;
        }
        done &= (self.mend(&cache.budgets, view.budget.as_ref(), by_owner)).await;
        for (secret, owner) in [
            (&view.ca_secret, &data_owner),
            (&view.members_secret, &owner),
            (&view.client_secret, &owner),
        ] {
            done &= self.own_secret(secret.as_deref(), owner.as_ref()).await;
        }
        let set = view.stateful_set.as_deref();
        let set = set.filter(|set| !self.is_doomed(&set.metadata));
        for claim in view.claims.values() {
            let claim = Some(claim).filter(|it| !self.is_doomed(&it.metadata));
            done &= if data_owner.is_some() {
                let by_owner = |meta: &ObjectMeta| owned_by(meta, data_owner.as_ref());
                self.mend(&cache.claims, claim, by_owner).await
            } else if set.is_none_or(retains_claims) {
                self.mend(&cache.claims, claim, released).await
            } else {
                claim.is_none_or(|it| released(&it.metadata).is_none())
            };
        }
        if self.acted {
            self.view = View::of(cache, self.names);
        }
        self.memory.applied_policy = done.then_some(policy);
        done
    }

    /// The cache may lack a write whose answer was lost, or one that an earlier leader made.
    async fn read_afresh(&mut self) -> bool {
        let (calls, cache) = (self.calls, self.cache);
        let read = tokio::try_join!(
            calls.catch_up(&cache.stateful_sets),
            calls.catch_up(&cache.services),
            calls.catch_up(&cache.config_maps),
            calls.catch_up(&cache.secrets),
            calls.catch_up(&cache.budgets),
            calls.catch_up(&cache.claims),
        );
        self.view = View::of(cache, self.names);
        self.note(read).is_some()
    }

    fn is_doomed(&self, meta: &ObjectMeta) -> bool {
        (self.view).is_doomed(meta, &self.cluster.uid().unwrap_or_default())
    }

    /// The retention policy covers a claim that is made while no controller runs.
    async fn own_stateful_set(&mut self) -> bool {
        let (set, owner) = (self.view.stateful_set.clone(), self.owner());
        let wanted = render::when_deleted(self.cluster.spec.deletion_policy);
        let live = json!(set.as_deref());
        let mut desired =
            json!({"metadata": {"ownerReferences": patch::owners(&live, owner.as_ref())}});
        if live.pointer(WHEN_DELETED).is_some() {
            desired["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] = wanted.into();
        }
        let patch = |_: &ObjectMeta| patch::between(&live, &desired);
        (self.mend(&self.cache.stateful_sets, set.as_ref(), patch)).await
    }

    /// We may replace Secrets, and may not patch them.
    async fn own_secret(&mut self, secret: Option<&Secret>, owner: Option<&Value>) -> bool {
        let secret = secret.filter(|it| !self.is_doomed(&it.metadata));
        let Some((secret, patch)) =
            secret.and_then(|it| Some((it, owned_by(&it.metadata, owner)?)))
        else {
            return true;
        };
        let mut secret = secret.clone();
        let owners = patch["metadata"]["ownerReferences"].clone();
        secret.metadata.owner_references = serde_json::from_value(owners).ok();
        let written = self.calls.put(&self.cache.secrets, &secret).await;
        self.wrote(written)
    }

    /// What the garbage collector is about to delete is left to it: it may go even if we take it over.
    async fn mend<K: Kind + Stored>(
        &mut self,
        store: &Store<K>,
        object: Option<&Arc<K>>,
        patch: impl Fn(&ObjectMeta) -> Option<Value>,
    ) -> bool {
        let object = object.filter(|it| !self.is_doomed(it.meta()));
        let Some((name, patch)) = object.and_then(|it| Some((it.name_any(), patch(it.meta())?)))
        else {
            return true;
        };
        let written = self.calls.patch(store, &name, patch).await;
        self.wrote(written)
    }

    fn wrote<T>(&mut self, written: Result<T, Error>) -> bool {
        let done = self.note(written).is_some();
        self.acted |= done;
        done
    }

    /// The owner of what runs the cluster.
    pub(super) fn owner(&self) -> Option<Value> {
        (self.cluster.spec.deletion_policy != DeletionPolicy::KeepRunning)
            .then(|| self.reference(true))
    }

    /// The owner of the claims and the CAs. Claims may have the StatefulSet as their controller.
    pub(super) fn data_owner(&self) -> Option<Value> {
        (self.cluster.spec.deletion_policy == DeletionPolicy::Delete).then(|| self.reference(false))
    }

    pub(super) fn reference(&self, controller: bool) -> Value {
        json!({
            "apiVersion": "etcdlauncher.io/v1alpha1",
            "kind": "EtcdCluster",
            "name": self.names.cluster,
            "uid": self.cluster.metadata.uid,
            "controller": controller,
        })
    }
}
