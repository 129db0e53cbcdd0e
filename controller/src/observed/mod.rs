//! One cluster as a reconciliation sees it: the resource, its objects and its launchers' reports.

mod causes;
pub mod claims;
mod recorded;
mod reports;
mod view;
mod watches;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use api::names::{API_VERSION, Names};
use api::{DeletionPolicy, EtcdCluster, EtcdClusterSpec, EtcdClusterStatus, TlsMode};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use membership::{MAX_SIZE, Ordinal};
use serde_json::{Value, json};

pub use reports::Reports;
pub use view::View;
pub use watches::Watches;

use crate::runtime::causes::Cause;
use crate::{pods, tls};

pub struct Observed<'a> {
    pub names: &'a Names,
    pub resource: &'a EtcdCluster,
    pub spec: &'a EtcdClusterSpec,
    /// The last status. Steps read it only through the methods in `recorded.rs` and `causes.rs`.
    pub before: &'a EtcdClusterStatus,
    /// A step that writes an object puts the answer here.
    pub view: View,
    pub reports: Reports,
    /// For the pods that wait for Kubernetes.
    pub causes: BTreeMap<Ordinal, Cause>,
    /// The UID of the pod that we last deleted, which the cache may still show as running.
    pub deleted_pod: Option<String>,
}

impl<'a> Observed<'a> {
    pub fn new(names: &'a Names, resource: &'a EtcdCluster, view: View) -> Observed<'a> {
        static NONE: LazyLock<EtcdClusterStatus> = LazyLock::new(Default::default);
        Observed {
            names,
            resource,
            spec: &resource.spec,
            before: resource.status.as_ref().unwrap_or(&NONE),
            view,
            reports: Reports::default(),
            causes: BTreeMap::new(),
            deleted_pod: None,
        }
    }

    pub fn uid(&self) -> &'a str {
        self.resource.metadata.uid.as_deref().unwrap_or_default()
    }

    pub async fn fetch_reports(&self) -> Reports {
        let credentials = (self.view.members_secret.as_deref()).and_then(tls::peer_credentials);
        if credentials.is_none() && self.spec.tls.peer.mode != TlsMode::Disabled {
            return Reports::default();
        }
        let addresses = (self.view.pods.iter())
            .filter_map(|(ordinal, pod)| Some((*ordinal, *pods::addresses(pod).first()?)));
        Reports::fetch(self.names, addresses.collect(), credentials, self.pin()).await
    }

    /// With the spare, while the members move to other volumes.
    pub fn wanted_size(&self) -> u8 {
        self.with_storage(|it| it.size_with_spare(self.view.roster(), self.reports.list.as_ref()))
    }

    pub fn cluster_size(&self) -> u8 {
        u8::try_from(self.spec.cluster_size)
            .unwrap_or(MAX_SIZE)
            .clamp(1, MAX_SIZE)
    }

    pub fn has_quorum(&self) -> bool {
        self.pin().is_some_and(|pin| self.reports.has_quorum(pin))
    }

    pub fn is_hibernating(&self) -> bool {
        self.spec.hibernate && self.view.replicas() == 0
    }

    pub fn is_hibernated(&self) -> bool {
        self.is_hibernating() && self.view.pods.is_empty()
    }

    pub fn is_leaving(&self, pod: &Pod) -> bool {
        pods::is_terminating(pod) || (self.deleted_pod.is_some() && self.deleted_pod == pod.uid())
    }

    /// Whether the roster gives up this pod's member and claim.
    pub fn is_evicted(&self, pod: Ordinal) -> bool {
        (self.view.roster())
            .is_some_and(|roster| roster.dead_members.iter().any(|it| it.pod == pod))
    }

    /// The pods whose claim is being deleted, or is gone while they run.
    pub fn deleted_claims(&self) -> Vec<Ordinal> {
        let pods =
            (self.view.pods.iter()).filter(|(ordinal, pod)| match self.view.claims.get(ordinal) {
                Some(claim) => {
                    claim.metadata.deletion_timestamp.is_some() && !claims::is_pending(claim)
                }
                None => !self.spec.storage.ephemeral && pods::has_run(pod),
            });
        pods.map(|(ordinal, _)| *ordinal).collect()
    }

    /// The owner of what runs the cluster.
    pub fn owner(&self) -> Option<Value> {
        (self.spec.deletion_policy != DeletionPolicy::KeepRunning).then(|| self.reference(true))
    }

    /// The owner of the claims and the CAs. Claims may have the StatefulSet as their controller.
    pub fn data_owner(&self) -> Option<Value> {
        (self.spec.deletion_policy == DeletionPolicy::Delete).then(|| self.reference(false))
    }

    pub fn reference(&self, controller: bool) -> Value {
        json!({
            "apiVersion": API_VERSION,
            "kind": "EtcdCluster",
            "name": self.names.cluster,
            "uid": self.resource.metadata.uid,
            "controller": controller,
        })
    }
}
