//! Grows the volumes to `storage.size`, with no restart, and has new claims made as `storage` asks.
//!
//! A StatefulSet's claim template cannot be edited. So to change it, the
//! StatefulSet is deleted without its pods and made again. After a crash in between, the size rule
//! makes it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use membership::size;
use serde_json::json;

use crate::observed::{Observed, claims};
use crate::runtime::calls::Error;
use crate::runtime::{Event, Note, Outcome, Scope};
use crate::status::Growth;
use crate::{pods, render};
use api::names::{CANNOT_EXPAND, STORAGE};
use api::{Quantity, Reason};

/// From Kubernetes' admission plugin PersistentVolumeClaimResize. A quota refuses with the same code.
const NOT_EXPANDABLE: &str = "must support resize";
const RETRY_REFUSAL: Duration = Duration::from_secs(10);
/// After this the StatefulSet counts as stuck in deletion, which status then says.
const ORPHANING: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Memory {
    /// The API server's last refusal to grow a claim.
    refusal: Option<(Instant, Note)>,
    orphaned: Option<(Instant, Arc<StatefulSet>)>,
}

/// Tells status if the members may not move to the volumes that the spec asks for.
pub fn is_refused(cluster: &Observed<'_>, out: &mut Outcome) -> bool {
    let is_pending =
        cluster.members_to_move().is_some_and(|it| it > 0) || !cluster.is_storage_accepted();
    let refusal = cluster.storage_refusal().filter(|_| is_pending);
    let tell = |it| {
        out.problem(
            Reason::StorageRefused,
            format!("the volumes stay as they are: {it}"),
        )
    };
    refusal.map(tell).is_some()
}

/// Returns the claims that would grow in place. Those whose class cannot expand are marked, in the view alone.
pub async fn try_growth(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    out: &mut Outcome,
) -> Vec<String> {
    let (spec, size, mut grown) = (cluster.spec, cluster.cluster_size(), Vec::new());
    let patch = json!({"spec": {"resources": {"requests": {"storage": render::claim_size(spec).to_string()}}}});
    for (_, claim) in cluster.view.claims.iter_mut().filter(|(pod, it)| {
        pod.0 < size
            && pods::is_bound(it)
            && !claims::is_of_another_kind(it, spec)
            && claims::is_short(it, spec)
    }) {
        match scope
            .calls
            .try_patch::<PersistentVolumeClaim>(&claim.name_any(), patch.clone())
            .await
        {
            Err(Error::Rejected { cause, .. }) if cause.contains(NOT_EXPANDABLE) => {
                let marks = Arc::make_mut(claim).annotations_mut();
                marks.insert(CANNOT_EXPAND.into(), "true".into());
                marks.entry(STORAGE.into()).or_default();
            }
            Err(error @ Error::Rejected { .. }) => {
                out.problem(Reason::CannotGrow, error.to_string())
            }
            outcome => grown.extend(out.check(outcome).map(|()| claim.name_any())),
        }
    }
    grown
}

/// `members` is what the size rule waits for.
pub async fn grow(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    members: Option<size::Wait>,
    memory: &mut Memory,
    out: &mut Outcome,
) -> Growth {
    let (spec, mut growth) = (cluster.spec, Growth::default());
    if spec.storage.ephemeral {
        return growth;
    }
    is_refused(cluster, out);
    let size = render::claim_size(spec);
    if cluster.claim_template().is_some() && !cluster.has_claim_template() {
        growth.wait = Some(format!("giving the StatefulSet claims of {size}"));
        if members.is_some() && cluster.is_storage_accepted() && !out.conflict {
            orphan(scope, cluster, memory, out).await;
        }
        return growth;
    }
    memory
        .refusal
        .take_if(|(at, _)| at.elapsed() > RETRY_REFUSAL);
    let may_ask = memory.refusal.is_none();
    // One that a shrink left behind grows when it is used again.
    let in_use = cluster.view.claims.iter().filter(|(pod, claim)| {
        cluster.view.pods.contains_key(pod) && claim.metadata.deletion_timestamp.is_none()
    });
    for (_, claim) in
        in_use.filter(|(_, it)| pods::is_bound(it) && !claims::is_of_another_kind(it, spec))
    {
        if claims::is_short(claim, spec)
            && !(may_ask && request(scope, claim, &size, memory, out).await)
        {
            if out.wrote {
                growth
                    .wait
                    .get_or_insert(format!("asking for {size} in {}", claim.name_any()));
            } else if !claims::is_outdated(claim, spec) {
                growth.refusal = memory.refusal.as_ref().map(|(_, note)| note.clone());
            }
            continue;
        }
        let capacity = (claim.status.as_ref()).and_then(|it| it.capacity.as_ref()?.get("storage"));
        if capacity.is_some_and(|it| Quantity::Text(it.0.clone()).bytes() < size.bytes()) {
            let wait = format!(
                "waiting for the volume of {} to grow to {size}",
                claim.name_any()
            );
            growth.wait.get_or_insert(wait);
        }
    }
    growth
}

/// The claims of an earlier release first learn what was asked of them, which only the template knows.
async fn orphan(scope: Scope<'_>, cluster: &Observed<'_>, memory: &mut Memory, out: &mut Outcome) {
    let Some((set, template)) = (cluster.view.stateful_set.as_ref()).zip(cluster.claim_template())
    else {
        return;
    };
    let asked = render::asked_storage(
        claims::class(template),
        claims::request(template).unwrap_or_default(),
    );
    for claim in (cluster.view.claims.values()).filter(|it| !it.annotations().contains_key(STORAGE))
    {
        let patch = json!({"metadata": {"uid": claim.uid(), "annotations": {STORAGE: asked}}});
        if !out.check_write(
            scope
                .calls
                .patch(&scope.cache.claims, &claim.name_any(), patch)
                .await,
        ) {
            return;
        }
    }
    if out.check_write(scope.calls.orphan(&**set).await) {
        memory.orphaned = Some((Instant::now(), set.clone()));
    }
}

/// Returns whether the claim now asks for `size`.
async fn request(
    scope: Scope<'_>,
    claim: &PersistentVolumeClaim,
    size: &Quantity,
    memory: &mut Memory,
    out: &mut Outcome,
) -> bool {
    let (name, store, marks) = (claim.name_any(), &scope.cache.claims, claim.annotations());
    let class = (marks.get(STORAGE)).and_then(|it| Some(it.split_once('/')?.0));
    let asked = class.map(|class| render::asked_storage(Some(class), size));
    let patch = json!({
        "metadata": {"resourceVersion": claim.resource_version(), "annotations": {STORAGE: asked, CANNOT_EXPAND: null}},
        "spec": {"resources": {"requests": {"storage": size.to_string()}}},
    });
    match scope.calls.patch(store, &name, patch).await {
        Err(Error::Rejected { cause, .. }) => {
            if cause.contains(NOT_EXPANDABLE)
                && class.is_some()
                && !marks.contains_key(CANNOT_EXPAND)
            {
                let mark = json!({"metadata": {"uid": claim.uid(), "annotations": {CANNOT_EXPAND: "true"}}});
                out.check_write(scope.calls.patch(store, &name, mark).await);
            }
            let message = format!(
                "{name} cannot grow to {size}: {cause}; lift what refuses it, or replace the members one at a time with `kubectl etcd replace`"
            );
            memory.refusal = Some((Instant::now(), Note::new(Reason::CannotGrow, message)));
            false
        }
        outcome => {
            let done = out.check(outcome).is_some();
            if done {
                let message = format!("asked for {size} in {name}");
                out.announce(Event::normal("GrowingVolume", message));
            }
            done
        }
    }
}

/// Puts back a StatefulSet that we deleted. Until this returns true, the view lacks the pods.
pub async fn put_back(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    memory: &mut Memory,
    out: &mut Outcome,
) -> bool {
    let Some((since, old)) = memory.orphaned.take() else {
        return true;
    };
    let uid = old.uid().unwrap_or_default();
    let pods = scope
        .cache
        .pods
        .starting_with(&scope.names.namespace, &scope.names.cluster);
    let mut owners = pods.iter().flat_map(|pod| pod.owner_references());
    let live = cluster.view.stateful_set.as_ref().and_then(|set| set.uid());
    if live.as_ref() == Some(&uid) || owners.any(|owner| owner.uid == uid) {
        memory.orphaned = (since.elapsed() < ORPHANING).then_some((since, old));
        return false;
    }
    if live.is_none() {
        let meta = &old.metadata;
        let mut set = json!({
            "metadata": {
                "name": meta.name,
                "labels": meta.labels,
                "annotations": meta.annotations,
                "ownerReferences": meta.owner_references,
            },
            "spec": old.spec,
        });
        set["spec"]["volumeClaimTemplates"] =
            json!([render::claim_template(scope.names, cluster.spec)]);
        let created = scope.calls.create(&scope.cache.stateful_sets, set).await;
        out.check(created);
    }
    false
}
