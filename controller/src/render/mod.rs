//! The objects that a cluster should have, as pure functions of its spec.

mod pod;
mod wanted_pods;

use membership::size::Workload;
use serde_json::{Value, json};
use transport::{CLIENT_PORT, ETCD_METRICS_PORT, PEER_PORT, PROBE_PORT, REPORT_PORT};

pub use pod::Template;
pub use wanted_pods::WantedPods;

use api::names::{CLUSTER_LABEL, COMPONENT_LABEL, Names, ROSTER_TAG, STORAGE, TEMPLATE};
use api::pods::wiring;
use api::{DeletionPolicy, EtcdClusterSpec, Quantity};

pub const ROSTER_KEY: &str = "roster.yaml";
pub const HINTS_KEY: &str = "hints.yaml";

const PORTS: [(&str, u16); 5] = [
    ("client", CLIENT_PORT),
    ("peer", PEER_PORT),
    ("etcd-metrics", ETCD_METRICS_PORT),
    ("launcher", PROBE_PORT),
    ("reports", REPORT_PORT),
];

fn member_labels(names: &Names) -> Value {
    json!({CLUSTER_LABEL: names.cluster, COMPONENT_LABEL: "member"})
}

fn metadata(names: &Names, name: &str) -> Value {
    json!({
        "name": name,
        "labels": {
            CLUSTER_LABEL: names.cluster,
            "app.kubernetes.io/name": "etcd",
            "app.kubernetes.io/managed-by": "etcd-controller",
        },
    })
}

fn service(names: &Names, name: &str, ports: &[(&str, u16)]) -> Value {
    let ports: Vec<_> = ports
        .iter()
        .map(|(name, port)| json!({"name": name, "port": port, "targetPort": name}))
        .collect();
    json!({
        "metadata": metadata(names, name),
        "spec": {"selector": member_labels(names), "ports": ports, "ipFamilyPolicy": "PreferDualStack"},
    })
}

pub fn client_service(
    names: &Names,
    template: Option<&Value>,
    allows_external_ips: bool,
) -> Result<Value, String> {
    let template = template.cloned().unwrap_or_else(|| json!({}));
    let mut service = wiring::service(&service(names, &names.cluster, &PORTS[..1]), &template)?;
    // They capture other people's traffic, so clusters often deny them to users, and not to us.
    let external = service["spec"]["externalIPs"].as_array();
    if external.is_some_and(|it| !it.is_empty()) && !allows_external_ips {
        return Err("serviceTemplate.spec.externalIPs needs a controller that runs with --allow-external-ips".into());
    }
    service["metadata"]["annotations"][TEMPLATE] = template.to_string().into();
    Ok(service)
}

/// The client Service while its template is refused: a plain one, or the one there is.
pub fn held_client_service(names: &Names, exists: bool) -> Value {
    if exists {
        json!({"metadata": {"name": names.cluster}})
    } else {
        service(names, &names.cluster, &PORTS[..1])
    }
}

/// A pod for a dry run, with the owner that policies expect. The owner need not exist.
pub fn owned_pod(template: &Value, api_version: &str, kind: &str, owner: &str) -> Value {
    let mut pod = template.clone();
    pod["metadata"]["name"] = format!("{owner}-try").into();
    pod["metadata"]["generateName"] = format!("{owner}-").into();
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": api_version,
        "kind": kind,
        "name": owner,
        "uid": "00000000-0000-0000-0000-000000000000",
        "controller": true,
    }]);
    pod
}

/// A pod as the StatefulSet would make it from `template`, under a name that no member has.
pub fn sample_pod(names: &Names, spec: &EtcdClusterSpec, template: &Value) -> Value {
    let mut pod = owned_pod(template, "apps/v1", "StatefulSet", &names.cluster);
    if let Some(volumes) = pod["spec"]["volumes"].as_array_mut()
        && !spec.storage.ephemeral
    {
        volumes.push(json!({"name": "data", "persistentVolumeClaim": {"claimName": names.claim(membership::SEED)}}));
    }
    pod
}

pub fn headless_service(names: &Names) -> Value {
    let mut service = service(names, &names.headless_service(), &PORTS);
    service["spec"]["clusterIP"] = "None".into();
    // Members must find each other before any of them is ready.
    service["spec"]["publishNotReadyAddresses"] = true.into();
    service
}

pub fn roster(names: &Names, roster: &str, hints: &str) -> Value {
    json!({"metadata": metadata(names, &names.roster()), "data": {ROSTER_KEY: roster, HINTS_KEY: hints}})
}

/// An unready pod may go at any time, unless its data would go with it.
pub fn budget(names: &Names, least: usize, loses_data: bool) -> Value {
    json!({
        "metadata": metadata(names, &names.cluster),
        "spec": {
            "selector": {"matchLabels": member_labels(names)},
            "minAvailable": least,
            "unhealthyPodEvictionPolicy": if loses_data { "IfHealthyBudget" } else { "AlwaysAllow" },
        },
    })
}

/// What becomes of the StatefulSet's claims when it is deleted.
pub fn when_deleted(policy: DeletionPolicy) -> &'static str {
    match policy {
        DeletionPolicy::Delete => "Delete",
        DeletionPolicy::KeepVolumes | DeletionPolicy::KeepRunning => "Retain",
    }
}

/// The claim templates cannot be edited, so they are rendered only for a new StatefulSet.
pub fn stateful_set(
    names: &Names,
    spec: &EtcdClusterSpec,
    wanted_pods: &WantedPods,
    workload: Workload,
    new: bool,
) -> Value {
    let when_deleted = when_deleted(spec.deletion_policy);
    let mut set = json!({
        "metadata": metadata(names, &names.cluster),
        "spec": {
            "replicas": workload.replicas,
            "serviceName": names.headless_service(),
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted, "whenScaled": "Retain"},
            "selector": {"matchLabels": member_labels(names)},
        },
    });
    set["metadata"]["annotations"] = json!({ROSTER_TAG: workload.tag.to_string()});
    if let Some(template) = &wanted_pods.template {
        set["spec"]["template"] = template.clone();
    }
    if new && !spec.storage.ephemeral {
        set["spec"]["volumeClaimTemplates"] = json!([claim_template(names, spec)]);
    }
    set
}

pub fn claim_size(spec: &EtcdClusterSpec) -> Quantity {
    spec.storage
        .size
        .clone()
        .unwrap_or_else(|| Quantity::Text("8Gi".into()))
}

/// Unset for an emptyDir without a limit.
pub fn volume_bytes(spec: &EtcdClusterSpec) -> Option<u64> {
    let is_unlimited = spec.storage.ephemeral && spec.storage.size.is_none();
    claim_size(spec).bytes().filter(|_| !is_unlimited)
}

/// The value of the annotation [`STORAGE`].
pub fn asked_storage(class: Option<&str>, size: impl std::fmt::Display) -> String {
    format!("{}/{size}", class.unwrap_or_default())
}

pub fn claim_template(names: &Names, spec: &EtcdClusterSpec) -> Value {
    let size = claim_size(spec).to_string();
    let asked = asked_storage(spec.storage.storage_class_name.as_deref(), &size);
    json!({
        "metadata": {"name": "data", "labels": member_labels(names), "annotations": {STORAGE: asked}},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": spec.storage.storage_class_name,
            "resources": {"requests": {"storage": size}},
        },
    })
}
