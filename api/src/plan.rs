//! What the controller would do about a spec.
//!
//! A client asks with a ConfigMap whose name begins with [`prefix`], and which has the cluster's label
//! and the spec as JSON. The controller adds the answer.

use serde::{Deserialize, Serialize};

/// The keys have the format's version.
pub const SPEC_KEY: &str = "spec.v1.json";
pub const ANSWER_KEY: &str = "plan.v1.json";

/// No cluster's name has a dot.
pub fn prefix(cluster: &str) -> String {
    format!("{cluster}.plan-")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plan {
    /// What would be held back, and why.
    pub refused: Vec<String>,
    /// The pods that are added, or woken.
    pub started: Vec<String>,
    /// The pods that go, in order.
    pub stopped: Vec<String>,
    /// The pods that are replaced, in order.
    pub restarted: Vec<String>,
    /// What has changed for those.
    pub fields: Vec<String>,
    /// The volumes whose data goes, in order: claims, or pods if storage is ephemeral.
    pub deleted_volumes: Vec<String>,
    pub grown_volumes: Vec<String>,
    /// Why the cluster would not serve for a time.
    pub interruption: Option<String>,
    pub notes: Vec<String>,
}
