//! The Jobs that move backups between a store and the members: what they are, and how they end.

mod obstacle;
mod outcome;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;

use crate::runtime::cache::Cache;
use api::names::{CLAIM_LABEL, COMPONENT_LABEL, Names};
use api::pods::{CLAIMS, CONTAINER, claim_label};
pub use api::pods::{JobTemplate, Purpose, Subject};

pub use obstacle::{Obstacle, ObstacleKind, obstacle};
pub use outcome::{Outcome, may_run, outcome, waiting_since};

/// The exit codes after which another try is futile: a failure, and a refused command line.
const FINAL_EXITS: [i32; 2] = [1, 2];

/// A Job's name: the start of `stem`, which is any object's name, and a digest of `identity`.
pub fn name(stem: &str, identity: &str) -> String {
    let digest = transport::digest(identity.as_bytes());
    // With five characters of its own, a pod's name still starts with the whole of this.
    let start: String = stem.replace('.', "-").chars().take(46).collect();
    format!("{}-{}", start.trim_end_matches('-'), &digest[..10])
}

/// A cluster's Jobs of one purpose that are not being deleted.
pub fn live(cache: &Cache, names: &Names, purpose: Purpose) -> Vec<Arc<Job>> {
    let mut jobs = cache.jobs.of_cluster(&names.namespace, &names.cluster);
    jobs.retain(|job| {
        job.labels().get(COMPONENT_LABEL).map(String::as_str) == Some(purpose.component())
            && job.metadata.deletion_timestamp.is_none()
    });
    jobs
}

/// Whether a recorder holds the store's claim on its node.
pub fn shares_claim(cache: &Cache, namespace: &str, claim: Option<&str>) -> bool {
    claim.map(claim_label).is_some_and(|label| {
        let recorders = cache.deployments.starting_with(namespace, "");
        (recorders.iter()).any(|it| it.labels().get(CLAIM_LABEL) == Some(&label))
    })
}
