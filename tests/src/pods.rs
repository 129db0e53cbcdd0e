//! A cluster's pods and their volumes.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{ContainerStatus, PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, LogParams};

use crate::volumes::directory_of;
use crate::{Cluster, lab, wait};

/// Whether a Service would send clients to this pod.
pub(crate) fn is_serving(pod: &Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|it| it.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

pub(crate) fn ip_of(pod: &Pod) -> Option<IpAddr> {
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

pub(crate) fn restarts_of(pod: &Pod) -> i32 {
    let lists = pod
        .status
        .iter()
        .flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
    lists.flatten().flatten().map(|it| it.restart_count).sum()
}

impl Cluster {
    pub fn pod_name(&self, ordinal: usize) -> String {
        format!("{}-{ordinal}", self.name)
    }

    pub fn claim_name(&self, ordinal: usize) -> String {
        format!("data-{}-{ordinal}", self.name)
    }

    /// The ordinal in the name of one of this cluster's pods or members.
    pub fn ordinal(&self, name: &str) -> Option<usize> {
        name.strip_prefix(&self.name)?
            .strip_prefix('-')?
            .parse()
            .ok()
    }

    pub fn fqdn(&self, ordinal: usize) -> String {
        let Self {
            name, namespace, ..
        } = self;
        format!(
            "{name}-{ordinal}.{name}-members.{namespace}.svc.{}",
            lab::domain()
        )
    }

    pub async fn pod(&self, ordinal: usize) -> Result<Pod> {
        Ok(self.api::<Pod>().get(&self.pod_name(ordinal)).await?)
    }

    pub async fn pods(&self) -> Result<Vec<Pod>> {
        let mut pods = self.api::<Pod>().list(&ListParams::default()).await?.items;
        pods.retain(|pod| self.ordinal(&pod.name_any()).is_some());
        Ok(pods)
    }

    /// The pods as last seen, which costs no request.
    pub fn seen_pods(&self) -> Vec<Pod> {
        let mut pods = self.watch.pods();
        pods.retain(|pod| self.ordinal(&pod.name_any()).is_some());
        pods
    }

    /// Waits until there are this many pods, counting those that are stopping.
    pub async fn wait_for_pods(&self, count: usize) -> Result<()> {
        wait(&format!("{} to have {count} pods", self.name), async || {
            let names: Vec<_> = self.pods().await?.iter().map(Pod::name_any).collect();
            ensure!(names.len() == count, "it has {names:?}");
            Ok(())
        })
        .await
    }

    async fn is_pod_ready(&self, ordinal: usize) -> Result<bool> {
        Ok(is_serving(&self.pod(ordinal).await?))
    }

    /// Waits until the pod is ready, or until it is not.
    pub async fn wait_pod_ready(&self, ordinal: usize, ready: bool) -> Result<()> {
        wait(
            &format!("{} to have ready={ready}", self.pod_name(ordinal)),
            async || {
                ensure!(self.is_pod_ready(ordinal).await? == ready, "it has not");
                Ok(())
            },
        )
        .await
    }

    /// The pod as last seen, which needs no API server, or else as it is now.
    async fn known_pod(&self, ordinal: usize) -> Result<Pod> {
        let name = self.pod_name(ordinal);
        let last_seen = || {
            self.watch
                .pods()
                .into_iter()
                .find(|pod| pod.name_any() == name)
        };
        match self.api::<Pod>().get(&name).await {
            Ok(pod) => Ok(pod),
            Err(error @ kube::Error::Api(_)) => Err(error.into()),
            Err(error) => last_seen().ok_or(error.into()),
        }
    }

    /// The pod's address. While the API server is down, the last one seen.
    pub async fn ip(&self, ordinal: usize) -> Result<IpAddr> {
        ip_of(&self.known_pod(ordinal).await?)
            .with_context(|| format!("{} has no address", self.pod_name(ordinal)))
    }

    /// The number of the pod's node, from 1 to 3.
    pub async fn node(&self, ordinal: usize) -> Result<usize> {
        let name = self
            .known_pod(ordinal)
            .await?
            .spec
            .and_then(|it| it.node_name);
        Ok(name
            .context("the pod has no node")?
            .trim_start_matches("node")
            .parse()?)
    }

    /// The state of the pod's `etcd` container.
    pub async fn container(&self, ordinal: usize) -> Result<ContainerStatus> {
        let containers = self
            .known_pod(ordinal)
            .await?
            .status
            .and_then(|it| it.container_statuses);
        let etcd = containers
            .into_iter()
            .flatten()
            .find(|it| it.name == "etcd");
        etcd.with_context(|| format!("{} has no etcd container yet", self.pod_name(ordinal)))
    }

    /// How often the containers of the current pod have restarted.
    pub async fn restarts(&self, ordinal: usize) -> Result<i32> {
        Ok(restarts_of(&self.pod(ordinal).await?))
    }

    /// What the launcher and etcd have logged in the current container.
    pub async fn logs(&self, ordinal: usize) -> Result<String> {
        let params = LogParams {
            container: Some("etcd".into()),
            ..LogParams::default()
        };
        Ok(self
            .api::<Pod>()
            .logs(&self.pod_name(ordinal), &params)
            .await?)
    }

    /// Runs a command in the pod's `etcd` container.
    pub async fn exec(&self, ordinal: usize, command: &[&str]) -> Result<String> {
        let pod = self.pod_name(ordinal);
        lab::kubectl(
            &[
                &["-n", &self.namespace, "exec", &pod, "-c", "etcd", "--"],
                command,
            ]
            .concat(),
        )
        .await
    }

    /// Deletes the data that restores have replaced on the pod's volume, and gives what was said.
    pub async fn release(&self, ordinal: usize) -> Result<String> {
        self.exec(ordinal, &["/launcher/etcd-launcher", "release"])
            .await
    }

    pub async fn claim(&self, ordinal: usize) -> Result<PersistentVolumeClaim> {
        Ok(self.api().get(&self.claim_name(ordinal)).await?)
    }

    /// The pod's volume on this host. etcd's data directory is `data` within it.
    pub async fn volume(&self, ordinal: usize) -> Result<PathBuf> {
        directory_of(self.claim(ordinal).await?)
    }

    /// Deletes the pod gracefully, and waits until that pod is gone. Its successor may not exist yet.
    pub async fn delete_pod(&self, ordinal: usize) -> Result<()> {
        self.delete_pod_with(ordinal, DeleteParams::default()).await
    }

    /// As [`Self::delete_pod`], with a grace period of one second.
    pub async fn kill_pod(&self, ordinal: usize) -> Result<()> {
        self.delete_pod_with(ordinal, DeleteParams::default().grace_period(1))
            .await
    }

    async fn delete_pod_with(&self, ordinal: usize, params: DeleteParams) -> Result<()> {
        let (pods, name) = (self.api::<Pod>(), self.pod_name(ordinal));
        let uid = pods.get(&name).await?.uid();
        pods.delete(&name, &params).await?;
        wait(&format!("{name} to go"), async || {
            ensure!(
                pods.get_opt(&name).await?.and_then(|it| it.uid()) != uid,
                "it is still there"
            );
            Ok(())
        })
        .await
    }

    /// Deletes the claim, which goes only once no pod uses it.
    pub async fn delete_claim(&self, ordinal: usize) -> Result<()> {
        let claims = self.api::<PersistentVolumeClaim>();
        claims
            .delete(&self.claim_name(ordinal), &DeleteParams::default())
            .await?;
        Ok(())
    }

    /// Waits until no claim of this pod has that UID.
    pub async fn wait_claim_gone(&self, ordinal: usize, uid: Option<String>) -> Result<()> {
        let (claims, name) = (
            self.api::<PersistentVolumeClaim>(),
            self.claim_name(ordinal),
        );
        wait(&format!("{name} to go"), async || {
            ensure!(
                claims.get_opt(&name).await?.and_then(|it| it.uid()) != uid,
                "it is still there"
            );
            Ok(())
        })
        .await
    }

    /// Deletes the claim and the pod, and waits until both are gone.
    pub async fn lose_volume(&self, ordinal: usize) -> Result<()> {
        let uid = self.claim(ordinal).await?.uid();
        self.delete_claim(ordinal).await?;
        self.delete_pod(ordinal).await?;
        self.wait_claim_gone(ordinal, uid).await
    }
}
