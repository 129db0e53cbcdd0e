//! What `etcd-launcher backup` prints, and the controller reads from its Job.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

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
