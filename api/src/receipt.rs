//! What the launcher's commands print, and the controller reads from their Jobs.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Of `etcd-launcher backup`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub url: String,
    pub revision: i64,
    pub size_bytes: u64,
    pub sha256: String,
    pub cluster_id: String,
    pub etcd_version: String,
    /// The rest of the backup's metadata, which status does not show.
    #[serde(flatten)]
    pub other: Map<String, Value>,
    /// How many older backups were deleted afterwards.
    #[serde(default)]
    pub pruned: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_kept: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prune_error: Option<String>,
    /// Says that the deleted backups still take room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_freed: Option<String>,
}

/// What `etcd-launcher move check` has learnt of the source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceFacts {
    pub cluster_id: String,
    pub version: String,
    pub database_bytes: u64,
    pub auth: bool,
    /// Further client URLs that lead to its members.
    pub endpoints: Vec<String>,
    /// The hosts in its members' peer URLs.
    pub peers: Vec<String>,
    /// An estimate of how long a fenced move refuses writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_seconds: Option<f64>,
}
