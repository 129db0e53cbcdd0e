//! Carries out `deletionPolicy`, by the owner references that Kubernetes' garbage collector follows.
//!
//! This comes first in every reconciliation, whatever else the spec says, and `observedGeneration` waits for it.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use membership::{MAX_SIZE, Ordinal};
use serde_json::{Value, json};

use crate::observed::{Observed, View};
use crate::render;
use crate::runtime::cache::Kind;
use crate::runtime::calls::Error;
use crate::runtime::patch;
use crate::runtime::store::Store;
use crate::runtime::stored::Stored;
use crate::runtime::{Outcome, Scope};
use api::DeletionPolicy;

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

/// Returns whether deleting the resource now would do what the policy says. `applied` is the policy
/// for which that was last true.
pub async fn apply_policy(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    applied: &mut Option<DeletionPolicy>,
    out: &mut Outcome,
) -> bool {
    let policy = cluster.spec.deletion_policy;
    if applied.take() != Some(policy) && cluster.is_edited() {
        let read = read_afresh(scope).await;
        cluster.view = View::of(scope.cache, scope.names);
        if out.check(read).is_none() {
            return false;
        }
    }
    let done = set_owners(scope, cluster, out).await;
    if out.wrote {
        cluster.view = View::of(scope.cache, scope.names);
    }
    *applied = done.then_some(policy);
    done
}

async fn set_owners(scope: Scope<'_>, cluster: &Observed<'_>, out: &mut Outcome) -> bool {
    let (cache, view) = (scope.cache, &cluster.view);
    let (owner, data_owner) = (cluster.owner(), cluster.data_owner());
    // What the garbage collector is about to delete is left to it: it may go even if we take it over.
    let stays = |meta: &ObjectMeta| !view.is_doomed(meta, cluster.uid());
    let owned_by = |meta: &ObjectMeta, owner: &Option<Value>| {
        owned_by(meta, owner.as_ref()).filter(|_| stays(meta))
    };
    let by_owner = |meta: &ObjectMeta| owned_by(meta, &owner);

    let set = view.stateful_set.as_ref().filter(|it| stays(it.meta()));
    let patch = |_: &ObjectMeta| own_stateful_set(cluster);
    let mut done = mend(scope, &cache.stateful_sets, set, patch, out).await;
    for service in [&view.client_service, &view.headless_service] {
        done &= mend(scope, &cache.services, service.as_ref(), by_owner, out).await;
    }
    for map in [view.roster_map(), view.ca_map.as_ref()] {
        done &= mend(scope, &cache.config_maps, map, by_owner, out).await;
    }
    done &= mend(scope, &cache.budgets, view.budget.as_ref(), by_owner, out).await;
    for (secret, owner) in [
        (&view.ca_secret, &data_owner),
        (&view.members_secret, &owner),
        (&view.client_secret, &owner),
    ] {
        // We may replace Secrets, and may not patch them.
        if let Some(secret) = secret.as_deref()
            && let Some(patch) = owned_by(&secret.metadata, owner)
        {
            let (mut secret, owners) = (secret.clone(), &patch["metadata"]["ownerReferences"]);
            secret.metadata.owner_references = serde_json::from_value(owners.clone()).ok();
            done &= out.check_write(scope.calls.put(&cache.secrets, &secret).await);
        }
    }
    for claim in view.claims.values().filter(|it| stays(it.meta())) {
        done &= if data_owner.is_some() {
            let by_owner = |meta: &ObjectMeta| owned_by(meta, &data_owner);
            mend(scope, &cache.claims, Some(claim), by_owner, out).await
        } else if set.is_none_or(|set| retains_claims(set)) {
            mend(scope, &cache.claims, Some(claim), released, out).await
        } else {
            released(claim.meta()).is_none()
        };
    }
    done
}

/// The cache may lack a write whose answer was lost, or one that an earlier leader made.
async fn read_afresh(scope: Scope<'_>) -> Result<(), Error> {
    let (calls, cache, names) = (scope.calls, scope.cache, scope.names);
    let own = || names.cluster.clone();
    let secrets = [names.ca(), names.members_secret(), names.client_secret()];
    // A move to other volumes has one pod more than the size.
    let claims = Vec::from_iter(Ordinal::below(MAX_SIZE + 1).map(|pod| names.claim(pod)));
    let read = tokio::try_join!(
        calls.catch_up(&cache.stateful_sets, [own()]),
        calls.catch_up(&cache.services, [own(), names.headless_service()]),
        calls.catch_up(&cache.config_maps, [names.roster(), names.ca()]),
        calls.catch_up(&cache.secrets, secrets),
        calls.catch_up(&cache.budgets, [own()]),
        calls.catch_up(&cache.claims, claims),
    );
    read.map(drop)
}

/// The retention policy covers a claim that is made while no controller runs.
fn own_stateful_set(cluster: &Observed<'_>) -> Option<Value> {
    let live = json!(cluster.view.stateful_set.as_deref());
    let owners = patch::owners(&live, cluster.owner().as_ref());
    let mut desired = json!({"metadata": {"ownerReferences": owners}});
    if live.pointer(WHEN_DELETED).is_some() {
        let wanted = render::when_deleted(cluster.spec.deletion_policy);
        desired["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] = wanted.into();
    }
    patch::between(&live, &desired)
}

/// Returns whether the object needs no patch, or has got it.
async fn mend<K: Kind + Stored>(
    scope: Scope<'_>,
    store: &Store<K>,
    object: Option<&Arc<K>>,
    patch: impl Fn(&ObjectMeta) -> Option<Value>,
    out: &mut Outcome,
) -> bool {
    match object.and_then(|it| Some((it.name_any(), patch(it.meta())?))) {
        Some((name, patch)) => out.check_write(scope.calls.patch(store, &name, patch).await),
        None => true,
    }
}
