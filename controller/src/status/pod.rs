//! Finds what is wrong with a member that gives no report, from what Kubernetes says of its pod.

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use kube::ResourceExt;
use membership::Ordinal;

use super::trouble::{OUT_OF_MEMORY, Trouble, fault, stage};
use super::{Reason, Seen};
use crate::pods;
use crate::runtime::with_cause;
use crate::startup::{self, Stuck};

/// Kubernetes warns of much that is over at its next try.
const WARNINGS_PASS: SignedDuration = SignedDuration::from_secs(20);
const USUAL_BINDING: SignedDuration = SignedDuration::from_secs(45);

pub fn missing(seen: &Seen<'_>, ordinal: Ordinal) -> Trouble {
    match seen.causes.get(&ordinal) {
        Some(cause) => fault(
            Reason::PodRefused,
            format!("the StatefulSet cannot create the pod: {}", cause.text),
        ),
        None => stage(
            Reason::PodMissing,
            "waiting for the StatefulSet to create the pod",
        ),
    }
}

pub fn silent(seen: &Seen<'_>, ordinal: Ordinal, pod: &Pod) -> Trouble {
    let cause = seen.causes.get(&ordinal);
    let quoting = |text: &str| with_cause(text, cause.map(|it| &*it.text));
    let is_older =
        |age| (pod.creation_timestamp()).is_some_and(|it| seen.now.duration_since(it.0) > age);
    let is_warned = cause.is_some_and(|it| it.is_warning) && is_older(WARNINGS_PASS);
    let unscheduled = startup::unschedulable(pod);
    // Most pods are told of their claim for a moment, while it is being made or bound.
    let awaits_claim = |it: &str| it.to_lowercase().contains("persistentvolumeclaim");
    let unbound = (seen.view.claims.get(&ordinal)).filter(|it| !pods::is_bound(it));
    if let Some(claim) =
        unbound.filter(|_| pods::node(pod).is_none() && unscheduled.is_none_or(awaits_claim))
    {
        let class = (claim.spec.as_ref()).and_then(|it| it.storage_class_name.as_ref());
        let class = class.map_or("no storage class".into(), |it| {
            format!("storage class {it}")
        });
        let text = quoting(&format!(
            "its claim {} ({class}) has no volume yet",
            claim.name_any()
        ));
        return match is_warned || is_older(USUAL_BINDING) {
            true => fault(Reason::Unschedulable, text),
            false => stage(Reason::Pending, text),
        };
    }
    if let Some(verdict) = unscheduled {
        let text = format!("the pod cannot be scheduled: {verdict}");
        return match awaits_claim(verdict) && !is_older(USUAL_BINDING) {
            true => stage(Reason::Pending, text),
            false => fault(Reason::Unschedulable, text),
        };
    }
    if pods::is_running(pod) {
        let cause = (seen.reports.errors.get(&ordinal))
            .map_or("it has no address or certificate yet", String::as_str);
        return stage(
            Reason::Unreachable,
            format!("its launcher gives no report: {cause}"),
        );
    }
    if let Some(ended) = last_failure(pod) {
        if ended.reason.as_deref() == Some("OOMKilled") {
            return fault(Reason::OutOfMemory, OUT_OF_MEMORY);
        }
        let (code, cause) = (
            ended.exit_code,
            last_line(ended).unwrap_or("see the pod's log"),
        );
        let text =
            format!("a container exited with code {code}, and is restarted with backoff: {cause}");
        return fault(Reason::ContainerFailing, text);
    }
    let failure = match startup::stuck(pod) {
        Some(Stuck::Pulling { image }) => quoting(&format!(
            "the image {image} cannot be pulled (ImagePullBackOff)"
        )),
        Some(Stuck::Refused {
            container,
            reason,
            cause,
        }) => format!("container {container} cannot start ({reason}): {cause}"),
        None if is_warned => quoting("its containers do not start"),
        None => {
            return stage(
                Reason::Pending,
                quoting("waiting for the pod's containers to start"),
            );
        }
    };
    fault(Reason::ContainerFailing, failure)
}

/// The latest exit of a container that did not end well, unless it has succeeded since.
pub fn last_failure(pod: &Pod) -> Option<&ContainerStateTerminated> {
    pods::containers(pod).find_map(|container| {
        let ended = container
            .state
            .iter()
            .chain(&container.last_state)
            .find_map(|state| state.terminated.as_ref())?;
        (ended.exit_code != 0).then_some(ended)
    })
}

pub fn last_line(ended: &ContainerStateTerminated) -> Option<&str> {
    ended
        .message
        .as_deref()?
        .lines()
        .rfind(|line| !line.trim().is_empty())
}
