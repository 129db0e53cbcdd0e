//! Carries out the rollout rule.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use api::Reason;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use membership::rollout::{Observation, PodFacts, Step, Wait};
use membership::{Etcd, Fault, Ordinal, Rules, size};

use super::template;
use crate::observed::Observed;
use crate::placement::Outage;
use crate::render::WantedPods;
use crate::runtime::calls::Error;
use crate::runtime::{Event, Note, Outcome, Scope};
use crate::{pods, tls};

/// From a container's start, which is given in whole seconds, until cluster DNS has the pod's address.
const DNS_LAG: Duration = Duration::from_secs(2);

/// What the earlier steps have found.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub wanted_pods: &'a WantedPods,
    /// Only from this pass: after a failed write, the pods can have mounted newer ones.
    pub tls: Option<&'a tls::Wanted>,
    pub outages: &'a BTreeMap<Ordinal, Outage>,
    pub size: Option<size::Wait>,
    pub prepares_downgrade: bool,
}

/// Returns what a rollout waits for, if there is one.
pub async fn roll_out(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    input: Input<'_>,
    out: &mut Outcome,
) -> Option<Note> {
    let facts: BTreeMap<_, _> = (cluster.view.pods.iter())
        .map(|(ordinal, pod)| (*ordinal, facts(cluster, input, *ordinal, pod, scope.now)))
        .collect();
    let is_observed = cluster.view.stateful_set.as_ref().is_some_and(|set| {
        set.status.as_ref().and_then(|it| it.observed_generation) == set.metadata.generation
    });
    let step = Rules::STRICT.rollout(&Observation {
        size: cluster.wanted_size(),
        ephemeral: cluster.spec.storage.ephemeral,
        has_template: is_observed && template::is_live(input.wanted_pods, &cluster.view),
        deleted_claims: &cluster.deleted_claims(),
        facts: &facts,
        pods: &cluster.reports.pods,
        list: cluster.reports.list.as_ref(),
        prepares_downgrade: input.prepares_downgrade,
    });
    let held = match step {
        Err(Wait::CostsData { .. }) => Some("the rollout"),
        _ if input.size == Some(size::Wait::ClaimsDeleted) => Some("the shrink"),
        Ok(_) | Err(_) => None,
    };
    name_deleted_claims(cluster, held, out);
    let changes = |pod| changes(cluster, input.wanted_pods, pod);
    let outdated = facts.iter().filter(|(_, it)| it.outdated);
    let fields = BTreeSet::from_iter(outdated.flat_map(|(pod, _)| changes(*pod)));
    let fields = Vec::from_iter(fields).join(", ");
    let slots = &scope.context.rollouts;
    let mut reason = Reason::RollingOut;
    let wait = match step {
        Err(Wait::Settled) => {
            // A replaced pod is absent for a moment, and its turn lasts until it is back.
            let is_back = |pod| facts.get(&pod).is_some_and(|facts| facts.ready);
            // Without the certificates, a rollout for a CA would only seem to be over.
            if input.tls.is_some() && Ordinal::below(cluster.wanted_size()).all(is_back) {
                slots.release(cluster.uid());
            }
            return None;
        }
        // Status tells of the downgrade instead.
        Err(Wait::Downgrade) => return None,
        Err(wait @ Wait::Dns) => {
            for pod in cluster.view.pods.values() {
                until_known_to_dns(cluster, pod, scope.now).inspect(|it| out.requeue_within(*it));
            }
            wait.to_string()
        }
        Err(wait) => wait.to_string(),
        // A pod that serves nobody needs no turn.
        Ok(Step::Evict(_)) if !slots.take(cluster.uid(), false, Instant::now()) => {
            reason = Reason::AwaitingTurn;
            "waiting for a turn: other clusters are rolling out (--concurrent-rollouts)".into()
        }
        Ok(step) => replace(scope, cluster, step, &fields, out).await,
    };
    let done = facts.values().filter(|facts| !facts.outdated).count();
    let all = cluster.view.replicas();
    Some(Note::new(
        reason,
        format!("{done} of {all} pods are up to date with {fields}; {wait}"),
    ))
}

/// What has changed for a pod that is outdated. If it is not the template, it is a CA or the token key.
pub fn changes(cluster: &Observed<'_>, wanted: &WantedPods, pod: Ordinal) -> BTreeSet<String> {
    let is_full =
        (cluster.reports.details.get(&pod)).is_some_and(|it| it.fault == Some(Fault::DiskFull));
    let pod = cluster
        .view
        .pods
        .get(&pod)
        .filter(|it| wanted.outdates(it) || is_full);
    let changes = pod.map(|it| wanted.changes(it)).filter(|it| !it.is_empty());
    changes.unwrap_or_else(|| ["tls".into()].into())
}

/// Tells status of the deleted claims that the user has yet to deal with, and of what is `held`
/// for them. A pod that is on its way out, by a dead member's replacement or by hand, needs no advice.
pub fn name_deleted_claims(cluster: &Observed<'_>, held: Option<&str>, out: &mut Outcome) {
    let (view, names, mut deleted) = (&cluster.view, cluster.names, cluster.deleted_claims());
    deleted.retain(|ordinal| {
        !cluster.is_evicted(*ordinal)
            && !(view.pods.get(ordinal)).is_some_and(|it| cluster.is_leaving(it))
    });
    let (Some(first), false) = (deleted.first(), out.has(Reason::ClaimDeleted)) else {
        return;
    };
    let claims: Vec<_> = deleted.iter().map(|pod| names.claim(*pod)).collect();
    let held = held.map_or(String::new(), |it| {
        format!("{it} is held, since a quorum of the data depends on them; ")
    });
    let grow = (view.replicas() < 3).then_some("raise clusterSize to 3, then ");
    let message = format!(
        "these claims are deleted, and the data of each goes when its pod stops: {}; {held}\
         {}replace those members one at a time, beginning with `kubectl etcd replace {}`",
        claims.join(", "),
        grow.unwrap_or_default(),
        names.pod(*first)
    );
    out.problem(Reason::ClaimDeleted, message);
}

fn facts(
    cluster: &Observed<'_>,
    input: Input<'_>,
    ordinal: Ordinal,
    pod: &Pod,
    now: Timestamp,
) -> PodFacts {
    let (reports, leaving) = (&cluster.reports, cluster.is_leaving(pod));
    let tls = input.tls.zip(reports.tls(ordinal));
    let old_trust = tls.is_some_and(|(wanted, seen)| wanted.needs_restart(seen));
    let said = (reports.pods.get(&ordinal)).zip(reports.details.get(&ordinal));
    let failing = match said {
        Some((report, details)) => {
            details.restarts > 0 && matches!(report.etcd, Etcd::Stopped | Etcd::Starting)
        }
        None => pods::has_run(pod) && !pods::is_running(pod),
    };
    // The current launcher can bring back a volume that etcd's log has filled.
    let is_full = said.is_some_and(|(report, details)| {
        details.fault == Some(Fault::DiskFull) && (failing || report.etcd == Etcd::Stopped)
    });
    let needs_launcher = is_full && input.wanted_pods.has_another_launcher(pod);
    PodFacts {
        failing: failing || needs_launcher,
        stranded: input.outages.contains_key(&ordinal),
        outdated: input.wanted_pods.outdates(pod) || old_trust || needs_launcher,
        is_new_to_dns: until_known_to_dns(cluster, pod, now).is_some(),
        awaits_trust: tls.is_some_and(|(wanted, seen)| wanted.mounted_trust_differs(seen)),
        terminating: leaving || cluster.is_evicted(ordinal),
        ready: !leaving && pods::is_ready(pod),
        has_run: pods::has_run(pod) || reports.pods.contains_key(&ordinal),
    }
}

/// For how much longer a DNS cache may lack this pod's address.
fn until_known_to_dns(cluster: &Observed<'_>, pod: &Pod, now: Timestamp) -> Option<Duration> {
    let cached = (cluster.spec.dns_cache_time.duration()).filter(|it| !it.is_zero())?;
    let running = pods::etcd(pod)?.state.as_ref()?.running.as_ref()?;
    let age = now.duration_since(running.started_at.as_ref()?.0);
    // By the absolute age, a node whose clock is far ahead does not hold the rollout up.
    (cached + DNS_LAG).checked_sub(age.unsigned_abs())
}

/// Returns what is now awaited.
async fn replace(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    step: Step,
    fields: &str,
    out: &mut Outcome,
) -> String {
    let (Step::Delete(ordinal) | Step::Evict(ordinal)) = step;
    let name = scope.names.pod(ordinal);
    let uid = cluster.view.pods.get(&ordinal).and_then(|pod| pod.uid());
    let uid = uid.unwrap_or_default();
    let answer = match step {
        Step::Delete(_) => scope.calls.delete::<Pod>(&name, &uid, false).await,
        Step::Evict(_) => scope.calls.evict(&name, &uid).await,
    };
    if let Err(refusal @ Error::Throttled { .. }) = &answer {
        return refusal.to_string();
    }
    if out.check(answer).is_some() {
        cluster.deleted_pod = Some(uid);
        scope.context.rollouts.renew(cluster.uid(), Instant::now());
        let message = format!("replacing the outdated pod {name}, for a change of {fields}");
        out.announce(Event::normal("ReplacingPod", message));
    }
    Wait::Terminating(ordinal).to_string()
}
