//! Grows the volumes to `storage.size`, and restarts no pod for it.
//!
//! A StatefulSet's claim template cannot be edited. So that later claims get the new size too, the
//! StatefulSet is deleted without its pods and made again. After a crash in between, the size rule
//! makes it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::ResourceExt;
use membership::size;
use serde_json::{Value, json};

use crate::observed::Observed;
use crate::render;
use crate::runtime::calls::Error;
use crate::runtime::{Event, Note, Outcome, Scope};
use crate::status::Growth;
use api::{Quantity, Reason};

const REQUEST: &str = "/spec/resources/requests/storage";
const TEMPLATE_REQUEST: &str = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";
const RETRY_REFUSAL: Duration = Duration::from_secs(10);
/// After this the StatefulSet counts as stuck in deletion, which status then says.
const ORPHANING: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Memory {
    /// The API server's last refusal to grow a claim.
    refusal: Option<(Instant, Note)>,
    orphaned: Option<(Instant, Arc<StatefulSet>)>,
}

fn bytes_at(object: &Value, path: &str) -> Option<u64> {
    Quantity::Text(object.pointer(path)?.as_str()?.into()).bytes()
}

/// `members` is what the size rule waits for.
pub async fn grow(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    members: Option<size::Wait>,
    memory: &mut Memory,
    out: &mut Outcome,
) -> Growth {
    let (size, mut growth) = (render::claim_size(cluster.spec), Growth::default());
    let Some(wanted) = size.bytes().filter(|_| !cluster.spec.storage.ephemeral) else {
        return growth;
    };
    let is_short = |object: &Value, path| bytes_at(object, path).is_some_and(|it| it < wanted);
    memory
        .refusal
        .take_if(|(at, _)| at.elapsed() > RETRY_REFUSAL);
    // One that a shrink left behind grows when it is used again.
    let in_use = cluster.view.claims.iter().filter(|(pod, claim)| {
        cluster.view.pods.contains_key(pod) && claim.metadata.deletion_timestamp.is_none()
    });
    for (_, claim) in in_use {
        let (name, live) = (claim.name_any(), json!(**claim));
        if live["status"]["phase"] != "Bound" {
            continue;
        }
        if is_short(&live, REQUEST) && !request(scope, &name, &live, &size, memory, out).await {
            growth.refusal = memory.refusal.as_ref().map(|(_, note)| note.clone());
            continue;
        }
        if is_short(&live, "/status/capacity/storage") {
            growth.wait.get_or_insert_with(|| {
                format!("waiting for the volume of {name} to grow to {size}")
            });
        }
    }
    if is_short(
        &json!(cluster.view.stateful_set.as_deref()),
        TEMPLATE_REQUEST,
    ) {
        let wait = format!("giving the StatefulSet claims of {size}");
        growth.wait.get_or_insert(wait);
        if let Some(set) = &cluster.view.stateful_set
            && members == Some(size::Wait::Settled)
            && !out.conflict
            && out.check_write(scope.calls.orphan(&**set).await)
        {
            memory.orphaned = Some((Instant::now(), set.clone()));
        }
    }
    growth
}

/// Returns whether the claim now asks for `size`.
async fn request(
    scope: Scope<'_>,
    name: &str,
    live: &Value,
    size: &Quantity,
    memory: &mut Memory,
    out: &mut Outcome,
) -> bool {
    if memory.refusal.is_some() {
        return false;
    }
    let patch = json!({
        "metadata": {"resourceVersion": live["metadata"]["resourceVersion"]},
        "spec": {"resources": {"requests": {"storage": size.to_string()}}},
    });
    match scope.calls.patch(&scope.cache.claims, name, patch).await {
        Err(Error::Rejected { cause, .. }) => {
            let message = format!(
                "{name} cannot grow to {size}: {cause}; allow expansion in its storage class, or replace the members' volumes one at a time"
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
        if let Some(request) = set.pointer_mut(TEMPLATE_REQUEST) {
            *request = render::claim_size(cluster.spec).to_string().into();
        }
        let created = scope.calls.create(&scope.cache.stateful_sets, set).await;
        out.check(created);
    }
    false
}
