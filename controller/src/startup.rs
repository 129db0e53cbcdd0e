//! What keeps a pod from starting, be it a member's or a Job's.

use k8s_openapi::api::core::v1::Pod;

use crate::pods;

/// The scheduler's explanation, if it has found no node.
pub fn unschedulable(pod: &Pod) -> Option<&str> {
    let verdict = pods::condition(pod, "PodScheduled").filter(|it| it.status == "False")?;
    Some(verdict.message.as_deref().unwrap_or_default())
}

pub enum Stuck<'a> {
    /// Without the kubelet's text: it alternates between two, which would be a write each time.
    Pulling { image: &'a str },
    Refused {
        container: &'a str,
        reason: &'a str,
        cause: &'a str,
    },
}

/// The first container that waits for more than its turn.
pub fn stuck(pod: &Pod) -> Option<Stuck<'_>> {
    pods::containers(pod).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        match waiting.reason.as_deref()? {
            "ContainerCreating" | "PodInitializing" => None,
            "ErrImagePull" | "ImagePullBackOff" => Some(Stuck::Pulling {
                image: &container.image,
            }),
            reason => Some(Stuck::Refused {
                container: &container.name,
                reason,
                cause: waiting.message.as_deref().unwrap_or_default(),
            }),
        }
    })
}
