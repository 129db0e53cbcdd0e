//! Volumes that a test hands out itself, to decide when a pod can start.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::Api;
use kube::api::PostParams;
use serde_json::json;

use crate::watch::PodWatch;
use crate::{Cluster, lab};

/// Where a claim's volume is on this host.
pub(crate) fn directory_of(claim: PersistentVolumeClaim) -> Result<PathBuf> {
    let name = claim.spec.and_then(|it| it.volume_name);
    Ok(lab::dir()
        .join("volumes")
        .join(name.context("the claim is not bound")?))
}

impl Cluster {
    /// A storage class with no volumes: each pod stays Pending until [`Self::provide_volume`].
    pub const MANUAL_CLASS: &str = "manual";

    /// Makes an empty volume of [`Self::MANUAL_CLASS`] for this pod's claim, present or future.
    pub async fn provide_volume(&self, ordinal: usize) -> Result<()> {
        self.provide(ordinal, None).await.map(drop)
    }

    /// As [`Self::provide_volume`], with room for only this many MiB. Each node has a file system
    /// of its own there, so the volume holds its pod to one. They go when the volume is recycled.
    pub async fn provide_small_volume(&self, ordinal: usize, mebibytes: u32) -> Result<()> {
        self.provide(ordinal, Some(mebibytes)).await.map(drop)
    }

    /// As [`Self::provide_volume`], with a copy of this data directory on it.
    pub async fn provide_copy(&self, ordinal: usize, data: &Path) -> Result<()> {
        let volume = self.provide(ordinal, None).await?;
        let [from, to] = [data, &volume].map(Path::to_string_lossy);
        lab::run("cp", &["-a", "--sparse=always", &from, &to])
            .await
            .map(drop)
    }

    /// A handle on the cluster of this name in another namespace.
    pub fn namesake_in(&self, namespace: &str) -> Cluster {
        let watch = PodWatch::start(Api::namespaced(self.client.clone(), namespace));
        Cluster {
            tls: self.tls.clone(),
            ..Cluster::new(self.client.clone(), watch.into(), namespace, &self.name)
        }
    }

    async fn provide(&self, ordinal: usize, mebibytes: Option<u32>) -> Result<PathBuf> {
        let name = format!("manual-{}-{:04x}", self.namespace, fastrand::u16(..));
        let path = lab::dir().join("volumes").join(&name);
        std::fs::create_dir(&path)?;
        let mut nodes = json!({"key": "kubernetes.io/hostname", "operator": "Exists"});
        if let Some(size) = mebibytes {
            nodes["operator"] = "In".into();
            nodes["values"] = json!([format!("node{}", ordinal % 3 + 1)]);
            let arguments = ["small-disk", &path.to_string_lossy(), &format!("{size}m")];
            lab::run(lab::SCRIPT, &arguments).await?;
        }
        let volume = serde_json::from_value(json!({
            "metadata": {"name": name},
            "spec": {
                "capacity": {"storage": "100Gi"},
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": Self::MANUAL_CLASS,
                "claimRef": {"namespace": self.namespace, "name": self.claim_name(ordinal)},
                "local": {"path": path},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [nodes]}]}},
            },
        }))?;
        Api::<PersistentVolume>::all(self.client.clone())
            .create(&PostParams::default(), &volume)
            .await?;
        Ok(path)
    }
}
