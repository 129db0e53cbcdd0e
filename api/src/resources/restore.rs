//! The `EtcdRestore` resource. The doc comments here are what `kubectl explain` prints.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::crd::{self, condition_path};
use super::rules::{Rule, cluster_name, immutable, matches, object_name, rule};
use super::{Phase, Store, conditions, free_form, store};
use crate::Point;

/// The restore to carry out. Immutable.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcdlauncher.io",
    version = "v1alpha1",
    kind = "EtcdRestore",
    shortname = "elrestore",
    namespaced,
    status = "EtcdRestoreStatus",
    doc = "Replaces an EtcdCluster's data, once: with a backup, a surviving member's data, another etcd's, or nothing."
)]
#[serde(rename_all = "camelCase")]
pub struct EtcdRestoreSpec {
    /// The EtcdCluster, in this namespace.
    #[schemars(length(max = 52))]
    pub cluster_name: String,
    /// The cluster's status.clusterId, in quotes. Only the cluster with this ID is replaced, so
    /// applying the resource again is harmless.
    #[schemars(length(max = 16))]
    pub replaces: String,
    /// What the new cluster starts from.
    pub source: RestoreSource,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RestoreSource {
    /// Backup restores a backup. Survivor recovers from a lost quorum with a surviving member's
    /// data. Etcd takes the data of another, running etcd. Empty starts with no keys at all.
    #[serde(rename = "type")]
    pub kind: SourceType,
    /// With type Backup: the backup to restore.
    pub backup: Option<BackupSource>,
    /// With type Etcd: the etcd to take the data from.
    pub etcd: Option<EtcdSource>,
    /// With type Survivor: the pod whose data is used. Unset: the voter with the latest log.
    #[schemars(length(max = 63))]
    pub member: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SourceType {
    Backup,
    Survivor,
    Empty,
    Etcd,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdSource {
    /// Its client URLs, such as http://old-etcd:2379.
    #[schemars(length(min = 1, max = 16), inner(length(max = 300)))]
    pub endpoints: Vec<String>,
    /// A Secret with any of ca.crt, tls.crt, tls.key, username and password. The user needs the role
    /// root, and is root if there is only a password.
    #[schemars(length(max = 253))]
    pub secret_name: Option<String>,
    /// Make the source refuse writes for good, so that none is lost and revisions carry on. If the
    /// restore fails or is deleted before the switch, the source takes writes again. false: the
    /// source is only read, and this is a copy.
    #[serde(default)]
    pub fence: bool,
    /// Merged over the pod template of the Jobs that reach the source, as kubectl patch would.
    #[serde(default)]
    #[schemars(schema_with = "free_form::job_template")]
    pub pod_template: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupSource {
    /// An EtcdBackup in this namespace. Its store and its podTemplate are used.
    #[schemars(length(max = 253))]
    pub name: Option<String>,
    /// An EtcdBackupSchedule in this namespace, instead of name. It stands for its directory in its
    /// store, and its podTemplate is used.
    #[schemars(length(max = 253))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// Where to read the backup from, instead of name. The url points to a backup, or to a file
    /// from etcdctl snapshot save, compressed or not. A url that ends in / means the newest backup in
    /// that directory with all changes that are recorded after it, and is refused if the backups
    /// there have several cluster IDs.
    pub store: Option<Store>,
    /// The point in the recorded past to restore. A backup that is named then only says which
    /// cluster's past is meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Until>,
    /// The file in store is a copy of a stopped etcd's member/snap/db. It has no hash to check, and
    /// may lack the last writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bare_database: Option<bool>,
    /// Merged over the pod template of the Job that fetches the backup, as kubectl patch would.
    #[serde(default)]
    #[schemars(schema_with = "free_form::job_template")]
    pub pod_template: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Until {
    /// The last revision that is restored.
    #[schemars(range(min = 1))]
    pub revision: Option<i64>,
    /// No later write is restored. RFC 3339, or such as "2030-01-01 11:00 Europe/Berlin".
    #[schemars(length(max = 96))]
    pub time: Option<String>,
}

impl Until {
    pub fn point(&self) -> Result<Point, String> {
        // The schema admits no time that depends on the present.
        let time = |text| crate::parse_time(text, jiff::Timestamp::UNIX_EPOCH);
        match (self.revision, &self.time) {
            (Some(revision), _) => Ok(Point::Revision(revision)),
            (None, text) => (time(text.as_deref().unwrap_or_default()).map(Point::Time))
                .map_err(|cause| format!("until.time: {cause}")),
        }
    }
}

/// The progress and result of the restore.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdRestoreStatus {
    /// Pending, Running, Succeeded or Failed.
    #[serde(default)]
    pub phase: Phase,
    /// The pod that the new cluster starts in. With Survivor, this pod's data is used.
    pub member: Option<String>,
    /// The ID of the new cluster, once it has taken the old one's place. On a failed restore, it is
    /// set if the old cluster was replaced or may have been.
    pub cluster_id: Option<String>,
    /// Once a fenced move is over: whether the source still refuses writes.
    pub fence: Option<String>,
    /// Complete, Failed and Degraded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl EtcdRestore {
    pub fn phase(&self) -> Phase {
        self.status.as_ref().map_or(Phase::Pending, |it| it.phase)
    }
}

impl EtcdRestoreStatus {
    /// The condition that says why it is in its phase.
    pub fn cause(&self) -> Option<&Condition> {
        conditions::find(&self.conditions, "Complete")
    }
}

/// The rules for the [`BackupSource`] at the dotted path `at`.
pub(super) fn backup_rules(at: &str) -> Vec<Rule> {
    let mut rules = vec![
        rule(
            at,
            "has(self.schedule) ? !has(self.name) && !has(self.store) : has(self.name) != has(self.store)",
            "backup needs the name of an EtcdBackup or a store or a schedule, and only one of them",
        ),
        object_name(&format!("{at}.name")),
        object_name(&format!("{at}.schedule")),
        rule(
            at,
            "!has(self.bareDatabase) || has(self.store) && !has(self.until)",
            "bareDatabase needs a store, and cannot go with until",
        ),
        rule(
            &format!("{at}.until"),
            "has(self.revision) != has(self.time)",
            "until needs a revision or a time, and not both",
        ),
        rule(
            &format!("{at}.until.time"),
            r"self.matches(r'^(?i)\s*\d{4}-\d\d-\d\d[t ]+\d\d:\d\d[:.,\d]*\s*(z|[-+]\d|\[?(utc|gmt|[a-z]+/))')",
            "until.time must be a date and a time with Z, an offset or a zone, such as 2030-01-01T10:00:00Z or 2030-01-01 11:00 Europe/Berlin",
        ),
    ];
    rules.extend(store::source_rules(&format!("{at}.store")));
    rules
}

pub(super) fn definition() -> Value {
    let columns = json!([
        {"name": "Cluster", "type": "string", "jsonPath": ".spec.clusterName"},
        {"name": "Source", "type": "string", "jsonPath": ".spec.source.type"},
        {"name": "Phase", "type": "string", "jsonPath": ".status.phase"},
        {"name": "State", "type": "string", "jsonPath": condition_path("Complete", "reason")},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "jsonPath": condition_path("Complete", "message"), "priority": 1},
    ]);
    let mut rules = vec![
        cluster_name(),
        immutable("a restore"),
        rule(
            "spec.replaces",
            matches("self", "[0-9a-f]{1,16}"),
            "replaces must be the cluster's status.clusterId: up to 16 of 0-9 and a-f",
        ),
        rule(
            "spec.source",
            "(self.type == 'Backup') == has(self.backup)",
            "source.backup must be set with type Backup, and only then",
        ),
        rule(
            "spec.source",
            "(self.type == 'Etcd') == has(self.etcd)",
            "source.etcd must be set with type Etcd, and only then",
        ),
        rule(
            "spec.source.etcd.endpoints.[]",
            matches(
                "self",
                "https?://([a-zA-Z0-9][-._a-zA-Z0-9]*|[[][0-9a-fA-F:.]+[]])(:[0-9]{1,5})?/?",
            ),
            "each of source.etcd.endpoints must be one URL, such as http://old-etcd:2379; credentials go into secretName",
        ),
        object_name("spec.source.etcd.secretName"),
        rule(
            "spec.source",
            "self.type == 'Survivor' || !has(self.member)",
            "source.member can be set only with type Survivor",
        ),
        rule(
            "spec",
            "!has(self.source.member) || self.source.member.startsWith(self.clusterName) && self.source.member.matches('-[0-9]$')",
            "source.member must be the name of one of the cluster's pods, such as demo-0",
        ),
    ];
    rules.extend(backup_rules("spec.source.backup"));
    crd::of::<EtcdRestore>(columns, |_| {}, rules)
}
