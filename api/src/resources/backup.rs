//! The `EtcdBackup` resource. The doc comments here are what `kubectl explain` prints.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::crd::{self, condition_path};
use super::rules::{Rule, cluster_name, immutable};
use super::{Phase, Store, conditions, free_form, store};

/// The backup to take. Immutable.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcdlauncher.io",
    version = "v1alpha1",
    kind = "EtcdBackup",
    shortname = "elbackup",
    namespaced,
    status = "EtcdBackupStatus",
    doc = "One backup of an EtcdCluster. Deleting this resource keeps the backup in its store."
)]
#[serde(rename_all = "camelCase")]
pub struct EtcdBackupSpec {
    /// The EtcdCluster, in this namespace.
    #[schemars(length(max = 52))]
    pub cluster_name: String,
    /// Where the backup goes: under <url>/<namespace>/<cluster>/.
    pub store: Store,
    /// Merged over the Job's pod template, as kubectl patch would.
    #[serde(default)]
    #[schemars(schema_with = "free_form::job_template")]
    pub pod_template: Option<Value>,
}

/// The progress and result of the backup.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdBackupStatus {
    /// Pending, Running, Succeeded or Failed.
    #[serde(default)]
    pub phase: Phase,
    /// The URL of the backup's object in the store.
    pub url: Option<String>,
    /// etcd's revision in the snapshot.
    pub revision: Option<i64>,
    /// The size of the object.
    pub size_bytes: Option<u64>,
    /// The SHA-256 of the object.
    pub sha256: Option<String>,
    /// The ID of the etcd cluster that was backed up, in hex.
    pub cluster_id: Option<String>,
    /// The version of the etcd that gave the snapshot.
    pub etcd_version: Option<String>,
    /// For a scheduled backup: how many older backups it pruned from the store.
    pub pruned: Option<u64>,
    /// For a scheduled backup: the URL of the schedule's backup from which on pruning left all.
    pub oldest_kept: Option<String>,
    /// For a scheduled backup: what pruning could not free, because the bucket keeps versions.
    pub not_freed: Option<String>,
    /// For a scheduled backup: why pruning failed. The backup itself is good.
    pub prune_error: Option<String>,
    /// When the backup's Job was created.
    pub start_time: Option<Time>,
    /// When the backup succeeded or failed.
    pub completion_time: Option<Time>,
    /// Complete, Failed and Degraded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl EtcdBackup {
    pub fn phase(&self) -> Phase {
        self.status.as_ref().map_or(Phase::Pending, |it| it.phase)
    }

    pub fn succeeded(&self) -> bool {
        self.phase() == Phase::Succeeded
    }

    /// When it ended, or else when it was asked for.
    pub fn time(&self) -> Option<jiff::Timestamp> {
        let ended = (self.status.as_ref()).and_then(|it| it.completion_time.as_ref());
        Some(ended.or(self.metadata.creation_timestamp.as_ref())?.0)
    }
}

impl EtcdBackupStatus {
    /// The condition that says why it is in its phase.
    pub fn cause(&self) -> Option<&Condition> {
        conditions::find(&self.conditions, "Complete")
    }
}

/// The rules that a backup and a schedule share.
pub(super) fn rules() -> Vec<Rule> {
    let mut rules = vec![cluster_name()];
    rules.extend(store::rules("spec.store"));
    rules.extend(free_form::key_rules("podTemplate"));
    rules
}

pub(super) fn definition() -> Value {
    let columns = json!([
        {"name": "Cluster", "type": "string", "jsonPath": ".spec.clusterName"},
        {"name": "Phase", "type": "string", "jsonPath": ".status.phase"},
        {"name": "State", "type": "string", "jsonPath": condition_path("Complete", "reason")},
        {"name": "Revision", "type": "integer", "jsonPath": ".status.revision"},
        {"name": "Bytes", "type": "integer", "jsonPath": ".status.sizeBytes"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "URL", "type": "string", "jsonPath": ".status.url", "priority": 1},
        {"name": "Message", "type": "string", "jsonPath": condition_path("Complete", "message"), "priority": 1},
    ]);
    let mut rules = rules();
    rules.push(immutable("a backup"));
    crd::of::<EtcdBackup>(columns, |_| {}, rules)
}
