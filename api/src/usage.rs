//! What `etcd-launcher usage` prints of one member, for `kubectl etcd top`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    pub is_leader: bool,
    pub quota_bytes: u64,
    pub db_size_bytes: u64,
    pub db_in_use_bytes: u64,
    /// The mean time of a sync of the log: while it watched or, if there was none, since etcd started.
    pub sync_seconds: Option<f64>,
    /// The same, of a commit to the database.
    pub commit_seconds: Option<f64>,
    /// Since etcd started.
    pub leader_changes: u64,
    pub uptime_seconds: u64,
    /// The busiest. Unset if the kernel does not tell.
    pub clients: Option<Vec<Traffic>>,
    pub keys: Option<Keys>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub address: IpAddr,
    pub connections: u64,
    /// By the client.
    pub sent_bytes_per_second: f64,
    pub received_bytes_per_second: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    /// Of all prefixes, listed or not.
    pub total: Prefix,
    /// The largest, and those that are written most.
    pub prefixes: Vec<Prefix>,
    /// There was too much history to tell all of it from the live keys.
    pub overcounts_keys: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Prefix {
    /// Escaped, so that it is safe to print.
    pub prefix: String,
    pub keys: u64,
    pub live_bytes: u64,
    /// Of the revisions that a compaction would drop.
    pub history_bytes: u64,
    pub writes_per_second: f64,
}

impl Prefix {
    pub fn bytes(&self) -> u64 {
        self.live_bytes + self.history_bytes
    }

    pub fn add(&mut self, other: &Prefix) {
        self.keys += other.keys;
        self.live_bytes += other.live_bytes;
        self.history_bytes += other.history_bytes;
        self.writes_per_second += other.writes_per_second;
    }
}
