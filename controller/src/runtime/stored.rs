//! How much of each kind of object the cache keeps, and in what form.

use std::cell::RefCell;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{
    ConfigMap, Node, NodeSpec, NodeStatus, PersistentVolumeClaim, Pod, PodSpec, Secret, Service,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ObjectMeta;
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zstd::bulk::{Compressor, Decompressor};

use api::names::{CLUSTER_LABEL, COMPONENT_LABEL, USER_CLUSTER_LABEL, USER_NAMESPACE_LABEL};
use api::{EtcdBackup, EtcdBackupSchedule, EtcdCluster, EtcdRestore, EtcdUser};

pub trait Stored: Resource<DynamicType = ()> + Send + Sync + Sized + 'static {
    type Form: Form<Self>;

    /// The namespace of its cluster.
    fn home(&self) -> Option<String> {
        self.namespace()
    }

    /// The cluster that it belongs or refers to.
    fn cluster(&self) -> Option<&str> {
        self.labels().get(CLUSTER_LABEL).map(String::as_str)
    }

    /// Its name does not tell its cluster, so the store must.
    const INDEXED: bool = false;

    /// Drops what nothing reads.
    fn trim(&mut self) {
        self.meta_mut().managed_fields = None;
    }
}

pub trait Form<K>: Clone + Send + Sync {
    fn of(object: &Arc<K>) -> Self;
    fn object(&self) -> Arc<K>;
}

/// As it is, for the kinds that are often read all at once.
impl<K: Send + Sync> Form<K> for Arc<K> {
    fn of(object: &Arc<K>) -> Self {
        object.clone()
    }

    fn object(&self) -> Arc<K> {
        self.clone()
    }
}

/// Compressed JSON. Kubernetes' types reserve room for every field that could be set, and take
/// about ten times as much.
#[derive(Clone)]
pub struct Packed {
    bytes: Arc<[u8]>,
    unpacked_len: usize,
}

thread_local! {
    static ZSTD: RefCell<(Compressor<'static>, Decompressor<'static>)> = RefCell::default();
}

impl<K: Serialize + DeserializeOwned> Form<K> for Packed {
    fn of(object: &Arc<K>) -> Self {
        let json = serde_json::to_vec(&**object).expect("Kubernetes' types are made for JSON");
        let bytes = ZSTD.with_borrow_mut(|(zstd, _)| zstd.compress(&json));
        Packed {
            bytes: bytes.expect("zstd takes any bytes").into(),
            unpacked_len: json.len(),
        }
    }

    fn object(&self) -> Arc<K> {
        let json =
            ZSTD.with_borrow_mut(|(_, zstd)| zstd.decompress(&self.bytes, self.unpacked_len));
        let object = serde_json::from_slice(&json.expect("we compressed it"));
        Arc::new(object.expect("it was written from this very type"))
    }
}

macro_rules! packed {
    ($($kind:ty),*) => {$(
        impl Stored for $kind {
            type Form = Packed;
        }
    )*};
}

packed!(
    Deployment,
    StatefulSet,
    Service,
    ConfigMap,
    PodDisruptionBudget,
    PersistentVolumeClaim
);

/// That of an EtcdUser can be in any namespace.
impl Stored for Secret {
    type Form = Packed;
    const INDEXED: bool = true;

    fn home(&self) -> Option<String> {
        (self.labels().get(USER_NAMESPACE_LABEL).cloned()).or_else(|| self.namespace())
    }

    fn cluster(&self) -> Option<&str> {
        let label = |name| self.labels().get(name).map(String::as_str);
        label(USER_CLUSTER_LABEL).or(label(CLUSTER_LABEL))
    }
}

impl Stored for Job {
    type Form = Packed;
    const INDEXED: bool = true;
}

impl Stored for Pod {
    type Form = Packed;

    fn trim(&mut self) {
        self.metadata.managed_fields = None;
        let is_member = self
            .labels()
            .get(COMPONENT_LABEL)
            .is_some_and(|it| it == "member");
        self.spec = self.spec.take().map(|spec| PodSpec {
            node_name: spec.node_name,
            // They show what a Job's pod may be waiting for.
            volumes: spec.volumes.filter(|_| !is_member),
            ..Default::default()
        });
    }
}

/// Guarded, so that one unreadable resource does not stop the watch of all.
impl Stored for DeserializeGuard<EtcdCluster> {
    type Form = Arc<Self>;

    fn cluster(&self) -> Option<&str> {
        self.meta().name.as_deref()
    }
}

macro_rules! requests {
    ($($kind:ty),*) => {$(
        impl Stored for DeserializeGuard<$kind> {
            type Form = Arc<Self>;
            const INDEXED: bool = true;

            fn cluster(&self) -> Option<&str> {
                Some(&self.0.as_ref().ok()?.spec.cluster_name)
            }
        }
    )*};
}

requests!(EtcdBackup, EtcdBackupSchedule, EtcdRestore, EtcdUser);

impl Stored for Node {
    type Form = Arc<Self>;

    fn trim(&mut self) {
        let Node {
            metadata,
            spec,
            status,
        } = std::mem::take(self);
        let (spec, mut conditions) = (
            spec.unwrap_or_default(),
            status.and_then(|s| s.conditions).unwrap_or_default(),
        );
        conditions.retain(|condition| condition.type_ == "Ready");
        for condition in &mut conditions {
            condition.last_heartbeat_time = None;
        }
        self.metadata = ObjectMeta {
            name: metadata.name,
            labels: metadata.labels,
            resource_version: metadata.resource_version,
            ..Default::default()
        };
        self.spec = Some(NodeSpec {
            taints: spec.taints,
            unschedulable: spec.unschedulable,
            ..Default::default()
        });
        self.status = Some(NodeStatus {
            conditions: Some(conditions),
            ..Default::default()
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_packed_object_comes_back_as_it_was() {
        let secret: Arc<Secret> = Arc::new(
            from_value(json!({
                "metadata": {
                    "name": "demo",
                    "annotations": {"note": "\"\u{0}\u{1F980}\n", "empty": ""},
                    "deletionTimestamp": "2026-01-02T03:04:05Z",
                    "ownerReferences": [],
                },
                "data": {"bytes": "AP+A", "none": ""},
            }))
            .unwrap(),
        );
        let back: Arc<Secret> = Packed::of(&secret).object();
        assert_eq!(back, secret);
    }

    #[test]
    fn a_pod_keeps_its_node_and_a_jobs_pod_its_volumes_too() {
        let trimmed = |component| {
            let mut pod: Pod = from_value(json!({
                "metadata": {"labels": {COMPONENT_LABEL: component}},
                "spec": {"nodeName": "a", "containers": [{"name": "b"}], "volumes": [{"name": "c"}]},
            }))
            .unwrap();
            pod.trim();
            json!(pod.spec)
        };
        assert_eq!(
            trimmed("member"),
            json!({"nodeName": "a", "containers": []})
        );
        assert_eq!(trimmed("backup")["volumes"], json!([{"name": "c"}]));
    }
}
