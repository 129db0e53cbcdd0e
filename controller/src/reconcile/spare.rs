//! Marks the spare of a move to other volumes, and deletes the claims that an edit leaves without a use.

use api::names::SPARE_LABEL;
use kube::{Resource, ResourceExt};
use membership::{Ordinal, size};
use serde_json::{Value, json};

use crate::observed::{Observed, claims};
use crate::runtime::{Event, Outcome, Scope};

/// `members` is what the size rule waits for.
pub async fn tend(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    members: Option<size::Wait>,
    out: &mut Outcome,
) {
    let (view, size, wanted) = (&cluster.view, cluster.cluster_size(), cluster.wanted_size());
    // The mark stays on a claim that is beyond the size, until that claim is deleted.
    let is_spare = |pod: Ordinal| (pod.0 < wanted).then_some(pod.0 == size);
    for (&ordinal, pod) in &view.pods {
        if let Some(patch) = mark(&**pod, is_spare(ordinal)) {
            out.check_write(
                scope
                    .calls
                    .patch(&scope.cache.pods, &pod.name_any(), patch)
                    .await,
            );
        }
    }
    let is_whole = cluster.reports.list.as_ref().is_some_and(|list| {
        list.pods_needed() == size
            && list.healthy_voters(&cluster.reports.pods).count() == usize::from(size)
    });
    let is_over = is_whole && members == Some(size::Wait::Settled) && view.replicas() == size;
    for (&pod, claim) in
        (view.claims.iter()).filter(|(_, it)| it.metadata.deletion_timestamp.is_none())
    {
        let name = claim.name_any();
        let why = if claims::is_to_be_remade(claim, cluster.spec) && cluster.has_claim_template() {
            "which never had a volume, and is not what storage asks for"
        } else if let Some(patch) = mark(&**claim, is_spare(pod)) {
            out.check_write(scope.calls.patch(&scope.cache.claims, &name, patch).await);
            continue;
        } else if claim.labels().contains_key(SPARE_LABEL)
            && is_over
            && pod.0 >= wanted
            && !view.pods.contains_key(&pod)
        {
            "whose spare member has left"
        } else {
            continue;
        };
        if out.check_write(scope.calls.delete_unchanged(&**claim).await) {
            out.announce(Event::normal(
                "ClaimRemoved",
                format!("deleted {name}, {why}"),
            ));
        }
    }
}

/// The patch that gives an object the label or takes it away, if it needs one.
fn mark(object: &impl Resource, is_spare: Option<bool>) -> Option<Value> {
    let is_spare = is_spare.filter(|it| *it != object.labels().contains_key(SPARE_LABEL))?;
    Some(
        json!({"metadata": {"uid": object.uid(), "labels": {SPARE_LABEL: is_spare.then_some("true")}}}),
    )
}
