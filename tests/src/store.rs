//! Places for backups: a claim, and a real S3 server.

mod s3;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::PostParams;
use serde_json::{Value, json};

use crate::Test;
pub use crate::resources::{condition, says};
use crate::volumes::directory_of;
pub use s3::S3;

/// The paths of all files under a directory, relative to it and in order.
pub fn files(root: &Path) -> Result<Vec<String>> {
    let (mut found, mut open) = (Vec::new(), vec![root.to_owned()]);
    while let Some(directory) = open.pop() {
        // A directory may be pruned meanwhile.
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if path.is_dir() {
                open.push(path);
            } else {
                found.push(path.strip_prefix(root)?.to_string_lossy().into_owned());
            }
        }
    }
    found.sort();
    Ok(found)
}

impl Test {
    /// Makes the claim `backups`, and returns a resource's `store` at `pvc://backups/etcd`.
    pub async fn claim_store(&self) -> Result<Value> {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let claim = serde_json::from_value(json!({"metadata": {"name": "backups"}, "spec": spec}))?;
        let claims = self.api::<PersistentVolumeClaim>();
        claims.create(&PostParams::default(), &claim).await?;
        Ok(json!({"url": "pvc://backups/etcd"}))
    }

    /// Where the claim of [`Self::claim_store`] is on this host, once a pod has used it.
    pub async fn claim_directory(&self) -> Result<PathBuf> {
        directory_of(self.api::<PersistentVolumeClaim>().get("backups").await?)
    }
}
