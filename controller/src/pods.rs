//! What the Kubernetes API says of a pod, and of its claim.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{ContainerStatus, PersistentVolumeClaim, Pod, PodCondition};

pub fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn is_terminating(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

pub fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|c| c.type_ == kind)
}

pub fn is_ready(pod: &Pod) -> bool {
    !is_terminating(pod) && condition(pod, "Ready").is_some_and(|c| c.status == "True")
}

/// The init containers, then the others.
pub fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|status| {
        status
            .init_container_statuses
            .iter()
            .chain(&status.container_statuses)
            .flatten()
    })
}

pub fn etcd(pod: &Pod) -> Option<&ContainerStatus> {
    containers(pod).find(|container| container.name == "etcd")
}

pub fn is_running(pod: &Pod) -> bool {
    etcd(pod)
        .and_then(|etcd| etcd.state.as_ref())
        .is_some_and(|state| state.running.is_some())
}

pub fn has_run(pod: &Pod) -> bool {
    etcd(pod).is_some_and(|etcd| {
        let mut states = etcd.state.iter().chain(&etcd.last_state);
        etcd.restart_count > 0
            || states.any(|state| state.running.is_some() || state.terminated.is_some())
    })
}

/// None once the pod has ended, because another may have them by now.
pub fn addresses(pod: &Pod) -> Vec<IpAddr> {
    let live = pod
        .status
        .iter()
        .filter(|status| !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")));
    live.flat_map(|status| status.pod_ips.iter().flatten())
        .filter_map(|address| address.ip.parse().ok())
        .collect()
}

pub fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    (claim.status.as_ref()).is_some_and(|it| it.phase.as_deref() == Some("Bound"))
}
