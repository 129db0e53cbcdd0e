//! The report: what one launcher sees.

use serde::{Deserialize, Serialize};

use crate::format::FormatVersion;
use crate::{Details, Pod};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    #[serde(default)]
    pub version: FormatVersion,
    /// The pod's FQDN. Check it: a stale address can lead to any other pod.
    pub name: String,
    pub pod: Pod,
    #[serde(default)]
    pub details: Details,
}

impl Report {
    pub fn new(name: String, pod: Pod, details: Details) -> Report {
        Report {
            version: FormatVersion,
            name,
            pod,
            details,
        }
    }
}
