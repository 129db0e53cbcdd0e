//! What the controller tells the user. The doc comments here are what `kubectl explain` prints.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Reason, SourceType, conditions};

/// The cluster as the controller last saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdClusterStatus {
    /// The generation of the spec that this status describes. The deletionPolicy of that generation
    /// is in force.
    pub observed_generation: Option<i64>,
    /// The etcd cluster ID, in hex. Once it is set, only a restore or a recovery changes it.
    pub cluster_id: Option<String>,
    /// The oldest etcd version that a voter runs.
    #[schemars(length(max = 16))]
    pub current_version: Option<String>,
    /// The number of pods.
    #[serde(default)]
    pub replicas: u32,
    /// The label selector of the pods.
    pub selector: Option<String>,
    /// The number of healthy voters.
    #[serde(default)]
    pub ready_members: u32,
    /// The pod of the etcd leader.
    pub leader: Option<String>,
    /// The client URL of each voter.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<String>,
    /// One entry for each pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberStatus>,
    /// The pods that still run an older launcher than the controller's. Each gets the newer one at
    /// its next restart. To restart them, run `kubectl rollout restart` on the StatefulSet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outdated_launchers: Vec<String>,
    /// The state of the certificates.
    pub tls: Option<TlsStatus>,
    /// Whether etcd's authentication was on when last seen. While it is off, every client that can
    /// connect may read and write every key.
    pub auth_enabled: Option<bool>,
    /// The size of a member's database at which etcd refuses writes.
    pub quota_bytes: Option<u64>,
    /// The last time that etcd refused writes under a NOSPACE alarm.
    pub last_no_space: Option<LastNoSpace>,
    /// The last restore or recovery, which this cluster's data comes from.
    pub last_restore: Option<LastRestore>,
    /// The IDs that this cluster had before its restores. etcd is never started again on data with
    /// one of these IDs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced_cluster_ids: Vec<String>,
    /// While the cluster is Progressing: when what it waits for last changed.
    pub last_progress_time: Option<Time>,
    /// Without a quorum: the source of the EtcdRestore that would bring the cluster back if its
    /// members cannot. Unset if a restore would not help, because what stops the members is not
    /// their data.
    pub last_resort: Option<SourceType>,
    /// The member to replace next, while too many share a node or a zone and another could take it.
    pub member_to_move: Option<String>,
    /// Available, Ready, Progressing, Degraded and Resilient.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl EtcdClusterStatus {
    /// For the launcher's commands that talk to this cluster.
    pub fn flags(&self) -> Vec<String> {
        let endpoints = format!("--endpoints={}", self.endpoints.join(","));
        let id = (self.cluster_id.iter()).map(|id| format!("--cluster-id={id}"));
        // DNS may answer for 30 s with a member's old address, or with none.
        ["--wait=45s".into(), endpoints]
            .into_iter()
            .chain(id)
            .collect()
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        conditions::find(&self.conditions, kind)
    }

    /// The reason of a condition.
    pub fn reason(&self, kind: &str) -> Option<Reason> {
        Reason::from_word(&self.condition(kind)?.reason)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|c| c.status == "True")
    }

    pub fn member(&self, name: &str) -> Option<&MemberStatus> {
        self.members.iter().find(|m| m.name == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    /// The pod's name.
    pub name: String,
    /// The etcd member ID, in hex. Absent while the pod is not a member.
    pub id: Option<String>,
    /// Voter or Learner. Absent while the pod is not a member.
    pub role: Option<Role>,
    /// Whether the member is a voter and can complete a linearizable read.
    #[serde(default)]
    pub healthy: bool,
    /// The version of its etcd.
    pub version: Option<String>,
    /// The node that the pod is on.
    pub node: Option<String>,
    /// One word for what is wrong with the member, or what it is waiting for.
    pub reason: Option<String>,
    /// What is wrong, and what happens next or what you must do.
    pub message: Option<String>,
    /// When the member became unhealthy.
    pub since: Option<Time>,
    /// How often etcd or its container was restarted in this pod.
    pub restarts: Option<u32>,
    /// How often etcd was killed for lack of memory in this pod.
    pub oom_kills: Option<u32>,
    /// The last fatal line of etcd or the launcher.
    pub last_fatal: Option<String>,
    /// What the member's volume holds: Member, Empty, Damaged or Unusable. Set only while the
    /// cluster has no quorum.
    pub volume: Option<String>,
    /// The last raft index on the member's volume. Set only while the cluster has no quorum.
    pub last_index: Option<u64>,
    /// The size of the old data that restores have left on the member's volume. The data stays
    /// until you run `kubectl etcd release`.
    pub kept_bytes: Option<u64>,
}

impl MemberStatus {
    pub fn reason(&self) -> Option<Reason> {
        Reason::from_word(self.reason.as_deref()?)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastRestore {
    /// Backup, Survivor or Empty.
    pub source: SourceType,
    /// The pod that the restored cluster started in. With Survivor, this pod's data was used.
    pub member: String,
    /// The ID of the restored cluster.
    pub cluster_id: String,
    /// When the restored cluster replaced the old one.
    pub time: Time,
    /// What was done, and what may be missing.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastNoSpace {
    /// When the alarm was raised.
    pub start_time: Time,
    /// When it was cleared. Unset while it lasts.
    pub end_time: Option<Time>,
    /// The prefix with the most bytes among the latest writes before the alarm.
    pub prefix: Option<String>,
    /// Its share of those bytes.
    pub percent: Option<u8>,
    /// How many such alarms this cluster has had.
    pub count: u64,
}

impl LastNoSpace {
    pub fn cause(&self) -> Option<String> {
        let (prefix, percent) = (self.prefix.as_ref()?, self.percent?);
        let keys = match prefix.as_str() {
            "" => "keys without a slash",
            prefix => prefix,
        };
        Some(format!(
            "{percent}% of the latest data was written to {keys}"
        ))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Role {
    Voter,
    Learner,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TlsStatus {
    /// The earliest expiry time of the certificates and CAs in use.
    pub next_expiry: Option<Time>,
    /// The stage of a CA rotation, while there is one: TrustingBoth, then Overlap.
    pub rotation: Option<String>,
}
