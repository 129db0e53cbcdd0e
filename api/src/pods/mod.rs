//! What all our pods share, and the Jobs that the controller and the plugin run against a store.

mod job;
mod merge;
pub mod source;
pub mod wiring;

use serde_json::{Value, json};

pub use job::{CLAIMS, CONTAINER, JobTemplate, Purpose, Subject, claim_label};

/// Where a pod mounts the Secret `<name>-members`.
pub const SECRETS: &str = "/etc/etcd-launcher/secrets";

/// Any user works. This one is needed because etcd's image would run as root.
const USER: u32 = 65532;

/// With [`locked_container`], what the `restricted` Pod Security level asks for.
pub fn locked_pod(has_assigned_ids: bool) -> Value {
    let mut context = json!({
        "runAsNonRoot": true,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    if !has_assigned_ids {
        for id in ["runAsUser", "runAsGroup", "fsGroup"] {
            context[id] = USER.into();
        }
    }
    context
}

pub fn locked_container() -> Value {
    json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    })
}
