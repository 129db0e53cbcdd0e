//! Finds out beforehand what would keep a Job's pod from running. Kubernetes tells of a missing
//! Secret or a refused pod only in events, and goes on trying.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use serde_json::Value;

use crate::render::owned_pod;
use crate::runtime::calls::{Calls, Error};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub kind: ObstacleKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObstacleKind {
    SecretNotFound,
    ClaimNotFound,
    PodRefused,
}

/// `job` is what [`super::JobTemplate::render`] gave. Nothing is written.
pub async fn obstacle(calls: Calls<'_>, job: &Value) -> Result<Option<Obstacle>, Error> {
    let name = job["metadata"]["name"].as_str().unwrap_or_default();
    let pod = owned_pod(&job["spec"]["template"], "batch/v1", "Job", name);
    let refusal = match calls.try_pod(pod.clone()).await {
        Err(Error::Rejected { cause, .. }) => Some(cause),
        other => other.map(|_| None)?,
    };
    if let Some(cause) = refusal {
        return Ok(Some(Obstacle {
            kind: ObstacleKind::PodRefused,
            message: format!("the API server would refuse the Job's pod: {cause}"),
        }));
    }
    for volume in pod["spec"]["volumes"].as_array().into_iter().flatten() {
        let source = &volume["secret"];
        if let Some(name) = source["secretName"]
            .as_str()
            .filter(|_| source["optional"] != true)
            && let Some(message) = lacks(name, calls.get(name).await?.as_ref(), &source["items"])
        {
            let kind = ObstacleKind::SecretNotFound;
            return Ok(Some(Obstacle { kind, message }));
        }
        if let Some(name) = volume["persistentVolumeClaim"]["claimName"].as_str() {
            let state = match calls.get::<PersistentVolumeClaim>(name).await? {
                None => "does not exist",
                Some(claim) if claim.metadata.deletion_timestamp.is_some() => "is being deleted",
                Some(_) => continue,
            };
            return Ok(Some(Obstacle {
                kind: ObstacleKind::ClaimNotFound,
                message: format!("PersistentVolumeClaim {name} {state}"),
            }));
        }
    }
    Ok(None)
}

fn lacks(name: &str, secret: Option<&Secret>, items: &Value) -> Option<String> {
    let Some(secret) = secret else {
        return Some(format!("Secret {name} does not exist"));
    };
    let mut keys = (items.as_array().into_iter().flatten()).filter_map(|item| item["key"].as_str());
    let key = keys.find(|key| !secret.data.as_ref().is_some_and(|it| it.contains_key(*key)))?;
    Some(format!("Secret {name} has no key {key}"))
}
