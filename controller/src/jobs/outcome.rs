//! Reads from a Job and its pods how it fares.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::{Job, JobCondition};
use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, Pod};
use kube::ResourceExt;

use super::{CLAIMS, CONTAINER, FINAL_EXITS};
use crate::pods;
use crate::runtime::cache::Cache;
use crate::runtime::causes::Cause;
use crate::runtime::{Scope, with_cause};
use crate::startup::{self, Stuck};

/// Unlike the owner, this survives a namespace restore.
const JOB_UID: &str = "batch.kubernetes.io/controller-uid";
/// Jobs and pods come through watches of their own, so news of one may be this far ahead.
const LAG: SignedDuration = SignedDuration::from_secs(15);
/// A pod that takes longer than this to start is waiting for something.
const USUAL_START: SignedDuration = SignedDuration::from_secs(30);
/// The same while Kubernetes says that it is at work, as on pulling an image.
const SLOW_START: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With what its pod waits for, if that passes by itself.
    Running(Option<String>),
    /// With what keeps its pod from running, until someone acts.
    Stuck(String),
    /// With the command's result, which is JSON.
    Succeeded(String),
    /// With the cause.
    Failed(String),
}

/// It depends on the clock too, so ask again every few seconds until it has ended.
pub async fn outcome(scope: Scope<'_>, job: &Job) -> Outcome {
    let pods = pods_of(scope.cache, job);
    let (verdict, last) = (judge(job, &pods, scope.now), pods.last().map(Arc::as_ref));
    let is_over = last.is_none_or(|pod| death(pod).is_some() || pods::is_terminating(pod));
    let cause = match &verdict {
        Outcome::Stuck(_) => cause(scope, job, last).await,
        Outcome::Running(Some(_)) if is_over => cause(scope, job, None).await,
        _ => None,
    };
    in_light_of(verdict, cause, last.map(|pod| age(pod, scope.now)))
}

/// Kubernetes' events tell a slow start from a stuck one, and that no further pod can be made.
pub(super) fn in_light_of(
    verdict: Outcome,
    cause: Option<Cause>,
    age: Option<SignedDuration>,
) -> Outcome {
    match (verdict, cause) {
        (Outcome::Running(Some(_)), Some(cause)) if cause.is_warning => {
            Outcome::Stuck(format!("its pod cannot be replaced: {}", cause.text))
        }
        (Outcome::Stuck(text), Some(cause)) => {
            let text = with_cause(&text, Some(&cause.text));
            match !cause.is_warning && age.is_some_and(|it| it < SLOW_START) {
                true => Outcome::Running(Some(text)),
                false => Outcome::Stuck(text),
            }
        }
        (verdict, _) => verdict,
    }
}

async fn cause(scope: Scope<'_>, job: &Job, pod: Option<&Pod>) -> Option<Cause> {
    let since = job.creation_timestamp()?.0;
    let Some(pod) = pod else {
        return scope.cause(job, since).await;
    };
    if pods::node(pod).is_some() {
        return scope.cause(pod, since).await;
    }
    let mut volumes = pod.spec.iter().flat_map(|it| it.volumes.iter().flatten());
    let name = &volumes
        .find_map(|it| it.persistent_volume_claim.as_ref())?
        .claim_name;
    let claim = scope
        .calls
        .get(name)
        .await
        .ok()?
        .filter(|it| !pods::is_bound(it))?;
    scope.cause(&claim, since).await
}

/// Since when the Job has been without a running command.
pub fn waiting_since(cache: &Cache, job: &Job) -> Option<Timestamp> {
    let pods = pods_of(cache, job);
    match pods.last() {
        None if has_lost_a_pod(job) => None,
        None => Some(job.creation_timestamp()?.0),
        Some(pod) if has_started(pod) => None,
        Some(pod) => Some(pod.creation_timestamp()?.0),
    }
}

/// Whether a pod of this cluster's Jobs of one purpose may be running its command, or about to. One on
/// a dead node counts until its time to stop is up.
pub fn may_run(scope: Scope<'_>, purpose: super::Purpose) -> bool {
    let (names, component) = (scope.names, purpose.component());
    let start: String = names.cluster.chars().take(46).collect();
    let pods = scope
        .cache
        .pods
        .starting_with(&names.namespace, start.trim_end_matches('-'));
    pods.iter().any(|pod| {
        let is_overdue =
            (pod.metadata.deletion_timestamp.as_ref()).is_some_and(|it| it.0 < scope.now);
        names.owns(&**pod)
            && (pod.labels().get(api::names::COMPONENT_LABEL)).is_some_and(|it| it == component)
            && death(pod).is_none()
            && !is_overdue
    })
}

/// The oldest first.
fn pods_of(cache: &Cache, job: &Job) -> Vec<Arc<Pod>> {
    let start: String = job.name_any().chars().take(57).collect();
    let mut pods = (cache.pods).starting_with(&job.namespace().unwrap_or_default(), &start);
    pods.retain(|pod| pod.labels().get(JOB_UID) == job.metadata.uid.as_ref());
    pods.sort_by_key(|pod| pod.creation_timestamp());
    pods
}

pub(super) fn judge(job: &Job, pods: &[Arc<Pod>], now: Timestamp) -> Outcome {
    // The container decides, and not the Job: an injected sidecar may never end.
    let ends = || pods.iter().filter_map(|pod| Some((pod, end(pod)?)));
    if let Some((_, end)) = ends().find(|(_, end)| end.exit_code == 0) {
        return Outcome::Succeeded(said(end));
    }
    let is_disrupted =
        |pod| pods::condition(pod, "DisruptionTarget").is_some_and(|it| it.status == "True");
    if let Some((_, end)) =
        ends().find(|(pod, end)| FINAL_EXITS.contains(&end.exit_code) && !is_disrupted(pod))
    {
        let said = said(end);
        return Outcome::Failed(if said.is_empty() { exit(end) } else { said });
    }
    let last = pods.iter().rev().find_map(|pod| death(pod));
    let last = last
        .map(|it| format!("; the last pod {it}"))
        .unwrap_or_default();
    let Some(verdict) = verdict(job) else {
        // The Job controller may be down, and an end by the deadline must not depend on it.
        let deadline = job.spec.as_ref().and_then(|it| it.active_deadline_seconds);
        let limit = deadline.map(|it| SignedDuration::from_secs(it).saturating_add(LAG));
        if limit.is_some_and(|limit| age(job, now) > limit) {
            return Outcome::Failed(format!("{TIMED_OUT}{last}"));
        }
        return under_way(job, pods.last().map(Arc::as_ref), now);
    };
    let is_fresh =
        (verdict.last_transition_time.as_ref()).is_some_and(|it| now.duration_since(it.0) < LAG);
    Outcome::Failed(match verdict.reason.as_deref() {
        Some("DeadlineExceeded") => format!("{TIMED_OUT}{last}"),
        Some("BackoffLimitExceeded") => format!("its pod was killed or evicted too often{last}"),
        _ if is_fresh => return Outcome::Running(None),
        _ if verdict.type_ == "Complete" => {
            "the command succeeded, but its pod was deleted before its result was read".into()
        }
        _ => format!(
            "the Job failed, and its pod is gone: {}",
            verdict.message.as_deref().unwrap_or_default()
        ),
    })
}

const TIMED_OUT: &str = "the Job did not end within store.timeout";

fn verdict(job: &Job) -> Option<&JobCondition> {
    // Failed itself waits for the pods to stop, which those on a dead node never do.
    let ends = ["Complete", "Failed", "FailureTarget"];
    let mut conditions = job.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|it| it.status == "True" && ends.contains(&it.type_.as_str()))
}

fn has_lost_a_pod(job: &Job) -> bool {
    job.status.as_ref().and_then(|it| it.failed) > Some(0)
}

fn age(object: &impl ResourceExt, now: Timestamp) -> SignedDuration {
    (object.creation_timestamp()).map_or(SignedDuration::ZERO, |it| now.duration_since(it.0))
}

fn state(pod: &Pod) -> Option<&ContainerState> {
    pods::containers(pod)
        .find(|it| it.name == CONTAINER)?
        .state
        .as_ref()
}

fn end(pod: &Pod) -> Option<&ContainerStateTerminated> {
    state(pod)?.terminated.as_ref()
}

fn has_started(pod: &Pod) -> bool {
    state(pod).is_some_and(|it| it.running.is_some()) || death(pod).is_some() || end(pod).is_some()
}

fn said(end: &ContainerStateTerminated) -> String {
    let text = end.message.as_deref().unwrap_or_default().trim();
    text.replace(&format!("file://{CLAIMS}"), "pvc://")
}

fn exit(end: &ContainerStateTerminated) -> String {
    match end.reason.as_deref() {
        Some("OOMKilled") => "ran out of memory; raise its limit in podTemplate".into(),
        Some("StartError" | "ContainerCannotRun") => format!("could not start: {}", said(end)),
        _ => format!("ended with exit code {}", end.exit_code),
    }
}

/// How a pod ended without a result.
fn death(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let has_failed = status.phase.as_deref() == Some("Failed");
    match (&status.message, end(pod)) {
        (Some(message), _) if has_failed => Some(format!("failed: {message}")),
        (_, Some(end)) => Some(exit(end)),
        (_, None) => has_failed.then(|| "failed before its command ran".into()),
    }
}

fn under_way(job: &Job, pod: Option<&Pod>, now: Timestamp) -> Outcome {
    let passes = |text: String| Outcome::Running(Some(text));
    let Some(pod) = pod else {
        return match age(job, now) > USUAL_START {
            _ if has_lost_a_pod(job) => passes("its pod was deleted; another follows".into()),
            true => Outcome::Stuck(format!("Job {} has no pod", job.name_any())),
            false => Outcome::Running(None),
        };
    };
    let (name, is_late) = (pod.name_any(), age(pod, now) > USUAL_START);
    if let Some(death) = death(pod) {
        return passes(format!("pod {name} {death}; another follows"));
    }
    if pods::is_terminating(pod) {
        return passes(format!("pod {name} is being deleted; another follows"));
    }
    if has_started(pod) {
        return Outcome::Running(None);
    }
    if let Some(cause) = startup::unschedulable(pod) {
        let text = format!("pod {name} cannot be scheduled: {cause}");
        return if is_late {
            Outcome::Stuck(text)
        } else {
            passes(text)
        };
    }
    Outcome::Stuck(match startup::stuck(pod) {
        Some(Stuck::Pulling { image }) => {
            format!("the image {image} of pod {name} cannot be pulled")
        }
        Some(Stuck::Refused { reason, cause, .. }) => {
            format!("pod {name} cannot start: {reason}: {cause}")
        }
        None if is_late => format!(
            "pod {name} has not started; it needs {}",
            needs(pod).join(", ")
        ),
        None => return Outcome::Running(None),
    })
}

/// The kubelet tells only in events which of these it waits for.
fn needs(pod: &Pod) -> Vec<String> {
    let volumes = pod.spec.iter().flat_map(|it| it.volumes.iter().flatten());
    let sources = volumes.filter_map(|volume| match &volume.persistent_volume_claim {
        Some(claim) => Some(format!("claim {}", claim.claim_name)),
        None => Some(format!(
            "Secret {}",
            volume.secret.as_ref()?.secret_name.as_ref()?
        )),
    });
    ["its image".to_owned()]
        .into_iter()
        .chain(sources)
        .collect()
}
