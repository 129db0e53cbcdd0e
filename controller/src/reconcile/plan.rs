//! Answers requests for a [`Plan`]. It asks the loop's own steps about the spec in the request, in a
//! task beside the loop, and writes nothing but the answer.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use api::plan::{self, ANSWER_KEY, Plan, SPEC_KEY};
use api::{EtcdCluster, EtcdClusterSpec};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use membership::Ordinal;
use serde_json::json;

use super::{hibernation, objects, rollout, storage, template};
use crate::observed::{Observed, View, claims};
use crate::render::WantedPods;
use crate::runtime::cache::Cache;
use crate::runtime::concurrency::Permit;
use crate::runtime::{Outcome, Scope};
use crate::{backups, pods, render, tls};

/// After this, whoever asked has gone.
const KEPT: SignedDuration = SignedDuration::from_mins(5);

pub fn requests(cache: &Cache, namespace: &str, cluster: &str) -> Vec<Arc<ConfigMap>> {
    let mut all = (cache.config_maps).starting_with(namespace, &plan::prefix(cluster));
    all.retain(|it| it.data.iter().any(|it| it.contains_key(SPEC_KEY)));
    all
}

/// Returns how long to wait before the next time, unless a watch shows a change sooner.
pub async fn answer(scope: Scope<'_>, permit: &Permit) -> Duration {
    let (namespace, name, out) = (
        &scope.names.namespace,
        &scope.names.cluster,
        &mut Outcome::default(),
    );
    let found = scope.cache.clusters.get(namespace, name);
    for request in requests(scope.cache, namespace, name) {
        let data = request.data.clone().unwrap_or_default();
        if request
            .creation_timestamp()
            .is_some_and(|it| scope.now.duration_since(it.0) > KEPT)
        {
            out.check(scope.calls.delete_unchanged(&*request).await);
        } else if let Some(Ok(live)) = found.as_ref().map(|it| &it.0)
            && !data.contains_key(ANSWER_KEY)
        {
            let plan = match serde_json::from_str(&data[SPEC_KEY]) {
                Ok(spec) => foresee(scope, permit, live, spec).await,
                Err(error) => Plan {
                    refused: vec![format!("the spec cannot be read: {error}")],
                    ..Plan::default()
                },
            };
            let patch = json!({"metadata": {"uid": request.uid()}, "data": {ANSWER_KEY: json!(plan).to_string()}});
            out.check(
                scope
                    .calls
                    .patch(&scope.cache.config_maps, &request.name_any(), patch)
                    .await,
            );
        }
    }
    Duration::from_secs(5)
}

async fn foresee(
    scope: Scope<'_>,
    permit: &Permit,
    live: &EtcdCluster,
    spec: EtcdClusterSpec,
) -> Plan {
    let (mut plan, out, names) = (Plan::default(), &mut Outcome::default(), scope.names);
    if spec.paused {
        plan.notes
            .push("Nothing happens while paused is true. This follows once it is false.".into());
    }
    let edited = EtcdCluster {
        spec: EtcdClusterSpec {
            paused: false,
            ..spec
        },
        ..live.clone()
    };
    let cluster = &mut Observed::new(names, &edited, View::of(scope.cache, names));
    cluster.reports = permit.await_pods(cluster.fetch_reports()).await;
    objects::try_service(scope, cluster, out).await;
    let trust = objects::certificates(scope, cluster, tls::Writes::None, out).await;
    let backup = |version| backups::upgrade::wait(scope.cache, names, live, version);
    let choice = template::choose(scope, cluster, backup, out).await;
    if choice.upgrade.is_some() {
        plan.notes
            .push("A backup is taken before the first pod restarts.".into());
    }
    if choice.downgrade.is_some() {
        plan.notes
            .push("Every member first rewrites its data for the older version.".into());
    }

    let (size, running) = (cluster.cluster_size(), cluster.view.replicas());
    let named = |pods: &[Ordinal]| Vec::from_iter(pods.iter().map(|pod| names.pod(pod)));
    if cluster.spec.hibernate && hibernation::may_begin(cluster, out) {
        plan.stopped = named(&Vec::from_iter((0..running).rev().map(Ordinal)));
        plan.interruption = (running > 0).then(|| "hibernate stops every pod".into());
    } else {
        plan.started = named(&Vec::from_iter((running..size).map(Ordinal)));
        plan.stopped = named(&Vec::from_iter((size..running).rev().map(Ordinal)));
        let moved = volumes(scope, cluster, &mut plan, out).await;
        let wanted = choice.next.as_ref().or(choice.wanted_pods.as_ref());
        let turns = restarts(cluster, wanted, trust.as_ref(), moved, &mut plan);
        let mut deleted = cluster.deleted_claims();
        deleted.retain(|pod| turns.contains(pod) || pod.0 >= size);
        if !deleted.is_empty() {
            plan.deleted_volumes
                .extend(deleted.iter().map(|pod| names.claim(*pod)));
            rollout::name_deleted_claims(cluster, None, out);
        }
        plan.restarted = named(&turns);
        if cluster.spec.storage.ephemeral {
            plan.deleted_volumes = [&plan.stopped[..], &plan.restarted].concat();
        }
    }
    if trust.is_some_and(|it| it.status.is_some_and(|it| it.rotation.is_some())) {
        plan.notes.push(
            "A CA rotation restarts every pod once more, when tls.caOverlap has passed.".into(),
        );
    }
    let issuers = |it: &EtcdClusterSpec| {
        [
            it.tls.client.issuer_ref.clone(),
            it.tls.peer.issuer_ref.clone(),
        ]
    };
    if issuers(&live.spec) != issuers(&edited.spec) {
        plan.notes
            .push("If the new issuer has another CA, every pod restarts twice.".into());
    }
    if cluster.spec.hibernate && running == 0 {
        plan.notes
            .push("The cluster is hibernated, so edits of its pods take effect on waking.".into());
    }
    plan.refused = (out
        .problems
        .iter()
        .map(|it| format!("{}: {}", it.reason.word(), it.message)))
    .collect();
    plan
}

/// Returns the pods that are replaced, in order: those that are `moved`, and then the rollout's.
fn restarts(
    cluster: &Observed<'_>,
    wanted: Option<&WantedPods>,
    trust: Option<&tls::Outcome>,
    moved: Vec<Ordinal>,
    plan: &mut Plan,
) -> Vec<Ordinal> {
    let (size, mut turns) = (cluster.cluster_size(), moved);
    let mut staying = Vec::from_iter(cluster.view.pods.iter().filter(|(pod, _)| pod.0 < size));
    staying.sort_by_key(|(pod, it)| {
        (
            pods::is_ready(it),
            membership::rollout::turn(**pod, &cluster.reports.pods),
        )
    });
    let mut fields = BTreeSet::from_iter(turns.first().map(|_| "storage".to_owned()));
    let mut restarts_healthy_pod = false;
    for &(&ordinal, pod) in &staying {
        let has_old_trust = (trust.zip(cluster.reports.tls(ordinal)))
            .is_some_and(|(it, seen)| it.wanted.differs_from_loaded(seen));
        let Some(wanted) = wanted.filter(|it| it.outdates(pod) || has_old_trust) else {
            continue;
        };
        fields.extend(rollout::changes(cluster, wanted, ordinal));
        fields.extend(has_old_trust.then(|| "tls".into()));
        if !turns.contains(&ordinal) {
            turns.push(ordinal);
            restarts_healthy_pod |= pods::is_ready(pod);
        }
    }
    plan.fields = Vec::from_iter(fields);
    if !restarts_healthy_pod {
        return turns;
    }
    if let Some((pod, _)) = staying.iter().find(|(_, it)| !pods::is_ready(it)) {
        let pod = cluster.names.pod(pod);
        plan.notes.push(format!(
            "No healthy pod is restarted until {pod} is healthy too."
        ));
    }
    if size < 3 {
        plan.interruption = Some(format!(
            "at size {size}, there is no quorum while a pod restarts"
        ));
    }
    turns
}

/// Returns the pods that move to new volumes, in order.
async fn volumes(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    plan: &mut Plan,
    out: &mut Outcome,
) -> Vec<Ordinal> {
    let (size, names) = (cluster.cluster_size(), cluster.names);
    if cluster.spec.storage.ephemeral {
        return Vec::new();
    }
    plan.grown_volumes = storage::try_growth(scope, cluster, out).await;
    if storage::is_refused(cluster, out) {
        return Vec::new();
    }
    let mut unbound = Vec::from_iter(cluster.view.claims.values());
    unbound.retain(|it| claims::is_to_be_remade(it, cluster.spec));
    plan.deleted_volumes
        .extend(unbound.iter().map(|it| it.name_any()));
    if cluster.view.roster().is_none() {
        return Vec::new();
    }
    let moved = cluster.with_storage(|it| it.turns(size, &cluster.reports.pods));
    plan.deleted_volumes
        .extend(moved.iter().map(|pod| names.claim(*pod)));
    if !moved.is_empty() && size < membership::MAX_SIZE {
        let (spare, size) = (names.pod(size), render::claim_size(cluster.spec));
        plan.notes.push(format!(
            "The spare member {spare} joins first, on a new volume of {size}, and leaves last. Each member gets its data back from the others."
        ));
    }
    moved
}
