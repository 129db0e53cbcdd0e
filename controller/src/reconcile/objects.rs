//! Keeps the objects around the StatefulSet: Services, certificates, the budget, marks on claims.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use membership::Ordinal;
use membership::stopping::least_available;
use serde_json::{Value, json};

use crate::observed::Observed;
use crate::runtime::calls::Error;
use crate::runtime::patch;
use crate::runtime::{Outcome, Scope};
use crate::{render, tls};
use api::Reason;
use api::names::{CLUSTER_ID, REPLACED, VERSION};

/// Nothing is made for a new cluster until it is clear that all of it can be.
pub async fn names_are_free(scope: Scope<'_>, cluster: &Observed<'_>, out: &mut Outcome) -> bool {
    let (calls, names) = (scope.calls, scope.names);
    let (roster, headless) = (names.roster(), names.headless_service());
    let checked = tokio::join!(
        calls.check_name::<StatefulSet>(&names.cluster),
        calls.check_name::<Service>(&names.cluster),
        calls.check_name::<Service>(&headless),
        calls.check_name::<ConfigMap>(&roster),
        calls.check_name::<PodDisruptionBudget>(&names.cluster),
    );
    let replicas = cluster.wanted_size().max(cluster.view.claimed());
    let mut are_free = claims_are_free(scope, cluster, replicas, out).await;
    for result in <[_; 5]>::from(checked) {
        are_free &= out.check(result).is_some();
    }
    are_free
}

/// A StatefulSet mounts any claim of the right name, whoever made it.
pub async fn claims_are_free(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    replicas: u8,
    out: &mut Outcome,
) -> bool {
    if cluster.spec.storage.ephemeral {
        return true;
    }
    let (calls, names) = (scope.calls, scope.names);
    let new = Ordinal::below(replicas).skip(cluster.view.replicas().into());
    let unknown = new
        .filter(|pod| !cluster.view.claims.contains_key(pod))
        .map(|pod| names.claim(pod));
    let checks: Vec<_> = unknown
        .map(|name| async move { calls.check_name::<PersistentVolumeClaim>(&name).await })
        .collect();
    let checked = futures::future::try_join_all(checks).await;
    out.check(checked).is_some()
}

pub async fn services(scope: Scope<'_>, cluster: &Observed<'_>, out: &mut Outcome) {
    let (store, owner) = (&scope.cache.services, cluster.owner());
    let template = cluster.spec.service_template.as_ref();
    let desired = render::client_service(scope.names, template, scope.context.allows_external_ips)
        .unwrap_or_else(|refusal| {
            out.problem(Reason::TemplateRefused, refusal);
            render::held_client_service(scope.names, cluster.view.client_service.is_some())
        });
    let (headless, client) = tokio::join!(
        scope.calls.ensure(
            store,
            cluster.view.headless_service.as_ref(),
            render::headless_service(scope.names),
            owner.as_ref()
        ),
        scope.calls.ensure(
            store,
            cluster.view.client_service.as_ref(),
            desired,
            owner.as_ref()
        ),
    );
    out.check(headless);
    match client {
        Err(Error::Rejected { cause, .. }) if cluster.spec.service_template.is_some() => {
            refuse_service(&cause, out);
        }
        outcome => drop(out.check(outcome)),
    }
}

/// Tells what would be refused of `serviceTemplate`.
pub async fn try_service(scope: Scope<'_>, cluster: &Observed<'_>, out: &mut Outcome) {
    let template = cluster.spec.service_template.as_ref();
    let desired =
        match render::client_service(scope.names, template, scope.context.allows_external_ips) {
            Ok(desired) => desired,
            Err(refusal) => return out.problem(Reason::TemplateRefused, refusal),
        };
    let live = cluster.view.client_service.as_deref();
    let Some(patch) = live.and_then(|it| patch::between(&json!(it), &desired)) else {
        return;
    };
    let tried = scope
        .calls
        .try_patch::<Service>(&scope.names.cluster, patch);
    if let Err(Error::Rejected { cause, .. }) = tried.await {
        refuse_service(&cause, out);
    }
}

fn refuse_service(cause: &str, out: &mut Outcome) {
    let message = format!("the API server refuses serviceTemplate: {cause}");
    out.problem(Reason::TemplateRefused, message);
}

/// `None` after a failed call.
pub async fn certificates(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    writes: tls::Writes,
    out: &mut Outcome,
) -> Option<tls::Outcome> {
    let references = |owner: Option<Value>| -> Vec<OwnerReference> {
        owner
            .into_iter()
            .filter_map(|owner| serde_json::from_value(owner).ok())
            .collect()
    };
    let (view, spec) = (&cluster.view, &cluster.spec);
    let size = view.replicas().max(cluster.wanted_size());
    let awake = (!cluster.is_hibernated()).then(|| view.replicas().max(1));
    let members: Vec<_> = Ordinal::below(awake.unwrap_or(0))
        .map(|pod| cluster.reports.tls(pod).cloned())
        .collect();
    let input = tls::Input {
        names: scope.names,
        tls: &spec.tls,
        auth: spec.auth.as_ref(),
        size: size.into(),
        owners: &references(cluster.owner()),
        ca_owners: &references(cluster.data_owner()),
        members: &members,
        paused: spec.paused,
        now: scope.now,
    };
    let stored = tls::Stored {
        ca: view.ca_secret.as_deref(),
        members: view.members_secret.as_deref(),
        client: view.client_secret.as_deref(),
        ca_config_map: view.ca_map.as_deref(),
    };
    let mut outcome = match tls::converge(scope.calls, scope.cache, input, stored, writes).await {
        Ok(outcome) => outcome,
        Err(tls::Error::Call(error)) => return out.check(Err(error)),
        Err(error @ tls::Error::Making(_)) => {
            out.problem(Reason::RequestFailed, error.to_string());
            return None;
        }
    };
    if let Some(problem) = outcome.problem.take() {
        out.problem(problem.reason, problem.message);
    }
    outcome
        .events
        .drain(..)
        .for_each(|event| out.announce(event));
    out.requeue_within(outcome.look_again);
    Some(outcome)
}

/// Without a member list, the budget keeps the number that it has.
pub async fn budget(scope: Scope<'_>, cluster: &Observed<'_>, out: &mut Outcome) {
    let live = cluster.view.budget.as_ref();
    let (size, is_deleted) = (cluster.wanted_size(), !cluster.deleted_claims().is_empty());
    // A learner counts, since it can be a ready voter before the next look.
    let listed = cluster
        .reports
        .list
        .as_ref()
        .map(|list| least_available(list.members.len(), size, is_deleted));
    let kept = live
        .and_then(|budget| json!(budget.spec)["minAvailable"].as_u64())
        .map(|least| least as usize);
    let planned = cluster
        .view
        .roster()
        .filter(|roster| roster.cluster_id.is_some())
        .map(|roster| least_available(roster.size.into(), size, is_deleted));
    if let Some(least) = listed.or(kept).or(planned) {
        let written = scope
            .calls
            .ensure(
                &scope.cache.budgets,
                live,
                render::budget(
                    scope.names,
                    least,
                    is_deleted || cluster.spec.storage.ephemeral,
                ),
                cluster.owner().as_ref(),
            )
            .await;
        out.check(written);
    }
}

/// Records on each claim what its pod reports to hold.
pub async fn mark_claims(scope: Scope<'_>, cluster: &Observed<'_>, out: &mut Outcome) {
    let pin = cluster.pin();
    let replaced: Vec<_> = cluster.replaced().iter().map(ToString::to_string).collect();
    let order = cluster
        .view
        .roster()
        .and_then(|roster| roster.restore.as_ref());
    let seed = order.filter(|it| it.switched).map(|it| it.seed);
    for (&pod, claim) in &cluster.view.claims {
        let live = json!({"metadata": claim.metadata});
        let mut desired = json!({"metadata": {}});
        let held = cluster
            .reports
            .pods
            .get(&pod)
            .and_then(|it| it.volume.cluster());
        // The launchers finish a restore without us, so its seed's claim is marked at once.
        if pin.is_some() && (held == pin || Some(pod) == seed) {
            desired["metadata"]["annotations"][CLUSTER_ID] = json!(pin);
            if !replaced.is_empty() {
                desired["metadata"]["annotations"][REPLACED] = replaced.join(",").into();
            }
            if let Some(version) = cluster.reports.running_version(pod) {
                desired["metadata"]["annotations"][VERSION] = json!(version);
            }
        }
        if let Some(patch) =
            patch::between(&live, &desired).filter(|_| claim.metadata.deletion_timestamp.is_none())
        {
            let written = scope
                .calls
                .patch(&scope.cache.claims, &claim.name_any(), patch)
                .await;
            out.check(written);
        }
    }
}
