//! An EtcdCluster's status, as a user's program would read it.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub cluster_id: Option<String>,
    pub current_version: Option<String>,
    pub replicas: usize,
    pub ready_members: usize,
    pub leader: Option<String>,
    pub endpoints: Vec<String>,
    pub members: Vec<MemberStatus>,
    pub conditions: Vec<Condition>,
    pub tls: Value,
    /// The object's `metadata.generation`, read together with the status.
    #[serde(skip)]
    pub generation: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberStatus {
    pub name: String,
    pub id: Option<String>,
    pub role: Option<String>,
    pub healthy: bool,

    pub reason: String,
    pub message: String,
    pub since: Option<String>,
    pub restarts: u64,
    pub oom_kills: u64,
    pub last_fatal: Option<String>,
    pub volume: Option<String>,
    pub last_index: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Status {
    pub fn condition(&self, kind: &str) -> Result<&Condition> {
        let found = self.conditions.iter().find(|it| it.kind == kind);
        found.with_context(|| format!("status has no condition {kind}"))
    }

    /// Whether the condition is there and `True`.
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_ok_and(|it| it.status == "True")
    }

    pub fn member(&self, ordinal: usize) -> Result<&MemberStatus> {
        let suffix = format!("-{ordinal}");
        let found = self.members.iter().find(|it| it.name.ends_with(&suffix));
        found.with_context(|| format!("status has no member {ordinal}"))
    }

    /// Every reason and message of the conditions and the members, one on each line.
    pub fn text(&self) -> String {
        let conditions = self
            .conditions
            .iter()
            .map(|it| format!("{}={} {}: {}\n", it.kind, it.status, it.reason, it.message));
        let members = self
            .members
            .iter()
            .map(|it| format!("{} {}: {}\n", it.name, it.reason, it.message));
        conditions.chain(members).collect()
    }
}
