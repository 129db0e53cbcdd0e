//! A namespace of EtcdClusters, and what a user does with them.

use std::sync::Arc;

use e2e::prelude::*;
use e2e::{Status, wait_closely};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client};
use membership::Ordinal;

use crate::launchers::{self, Launchers, Simulated};
use crate::workloads::create;

/// Of each of the two kinds, for each cluster.
const UNRELATED: usize = 10;
/// More would only slow the API server down.
const MOST_UNRELATED: usize = 10_000;
const AT_ONCE: usize = 8;
const LONGEST_CREATION: Duration = Duration::from_secs(3600);

pub struct Fleet {
    pub size: u16,
    pub namespace: String,
    client: Client,
    api: Api<DynamicObject>,
    clusters: Vec<Arc<Simulated>>,
}

impl Fleet {
    pub fn new(client: &Client, launchers: &Launchers, size: u16) -> Fleet {
        let namespace = format!("fleet-{size}");

        let clusters =
            (0..size).map(|it| launchers.add(&namespace, &format!("etcd{it}"), it % 10 != 9));
        Fleet {
            size,
            client: client.clone(),
            api: e2e::resources(client, &namespace, "EtcdCluster"),
            clusters: clusters.collect(),
            namespace,
        }
    }

    pub fn reachable(&self) -> impl Iterator<Item = &Arc<Simulated>> {
        self.clusters.iter().filter(|it| it.is_reachable)
    }

    /// Makes the namespace, and the Secrets and Pods in it that are none of the controller's business.
    pub async fn prepare(&self) -> Result<()> {
        let namespaces = Api::<Namespace>::all(self.client.clone());
        create(&namespaces, json!({"metadata": {"name": self.namespace}})).await?;
        let secrets = &Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        let pods = &Api::<Pod>::namespaced(self.client.clone(), &self.namespace);
        let each = stream::iter(0..MOST_UNRELATED.min(UNRELATED * self.clusters.len())).map(Ok);
        each.try_for_each_concurrent(AT_ONCE, async |number| {
            let metadata = json!({"name": format!("other-{number}")});
            create(
                secrets,
                json!({"metadata": metadata, "stringData": {"key": "x".repeat(2000)}}),
            )
            .await?;
            let spec = json!({"containers": [{"name": "other", "image": "other"}]});
            create(pods, json!({"metadata": metadata, "spec": spec})).await
        })
        .await
    }

    pub async fn create(&self) -> Result<()> {
        let each = stream::iter(&self.clusters).map(Ok);
        each.try_for_each_concurrent(AT_ONCE, async |cluster| {
            let object = json!({
                "apiVersion": "etcdlauncher.io/v1alpha1",
                "kind": "EtcdCluster",
                "metadata": {"name": cluster.name},
                "spec": {},
            });
            create(&self.api, object).await
        })
        .await
    }

    /// Waits until exactly this many are Ready.
    pub async fn wait_for_ready(&self, count: usize) -> Result<()> {
        wait_within(LONGEST_CREATION, "the clusters to be Ready", async || {
            let all = self.api.list(&ListParams::default().match_any()).await?;
            let ready = all.iter().filter(|it| is_ready(it).is_ok()).count();
            if ready != count {
                // A list this long keeps the API server busy.
                tokio::time::sleep(Duration::from_millis(3) * self.size.into()).await;
                bail!("{ready} of {} are", self.size);
            }
            Ok(())
        })
        .await
    }

    pub async fn wait_for_polls(&self, since: Instant) -> Result<()> {
        wait_closely("every cluster to be polled", async || {
            let is_done = self
                .reachable()
                .all(|it| it.state().polled_at > Some(since));
            ensure!(is_done, "some are not");
            Ok(())
        })
        .await
    }

    /// Grows a cluster, and shrinks it again. Returns the time from sending the first edit until a
    /// watch showed the larger StatefulSet.
    pub async fn edit(&self) -> Result<Duration> {
        // So that edits fall on all moments between polls.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(100..400))).await;
        let start = Instant::now();
        self.resize(5).await?;
        let scaled_at = self.clusters[0].state().scaled_at.filter(|at| *at > start);
        self.resize(3).await?;
        Ok(scaled_at.context("the StatefulSet was not scaled")? - start)
    }

    /// Stops a member's etcd or cuts its pod off, and mends that. Returns the time until status showed it.
    pub async fn fault(&self, is_silent: bool) -> Result<Duration> {
        let reachable = Vec::from_iter(self.reachable());
        let (cluster, pod) = (reachable[fastrand::usize(..reachable.len())], Ordinal(1));
        let shows = async |healthy: u8| {
            wait_closely("status to count the members", async || {
                let status = self.api.get(&cluster.name).await?.data["status"].take();
                ensure!(status["readyMembers"] == healthy, "{status}");
                Ok(())
            })
            .await
        };
        // So that it is at rest again, and the fault falls on any moment between the kernel's probes.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(2000..4000))).await;
        shows(3).await?;
        let start = Instant::now();
        match is_silent {
            true => launchers::cut_off(Some(cluster.address(pod))).await?,
            false => cluster.stop_etcd(Some(pod)),
        }
        shows(2).await?;
        let taken = start.elapsed();
        cluster.stop_etcd(None);
        launchers::cut_off(None).await?;
        shows(3).await.map(|()| taken)
    }

    async fn resize(&self, size: usize) -> Result<()> {
        let (name, patch) = (
            &self.clusters[0].name,
            json!({"spec": {"clusterSize": size}}),
        );
        self.api
            .patch(name, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        // The first look must not compete with the reaction.
        tokio::time::sleep(Duration::from_millis(200)).await;
        wait("the edit to be carried out", async || {
            is_ready(&self.api.get(name).await?)
        })
        .await
    }
}

fn is_ready(object: &DynamicObject) -> Result<()> {
    let status: Status = serde_json::from_value(object.data["status"].clone())?;
    let is_current = Some(status.observed_generation) == object.metadata.generation;
    ensure!(is_current && status.is("Ready"), "{}", status.text());
    Ok(())
}
