//! Planned operations, each until the cluster is Ready again.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{Cluster, Test, lab};

impl Cluster {
    /// The client Service's full name.
    pub fn service_host(&self) -> String {
        format!("{}.{}.svc.{}", self.name, self.namespace, lab::domain())
    }

    /// Replaces every pod, for a change of nothing that matters.
    pub async fn roll(&self) -> Result<()> {
        let note = json!({"metadata": {"annotations": {"roll": fastrand::u64(..).to_string()}}});
        self.roll_with(json!({"podTemplate": note})).await
    }

    pub async fn roll_with(&self, edit: Value) -> Result<()> {
        let before = self.pods().await?;
        self.patch(edit).await?;
        self.wait_for_other_pods(&before).await
    }

    /// Both rounds of restarts.
    pub async fn rotate_ca(&self) -> Result<()> {
        let before = self.pods().await?;
        self.patch(json!({"tls": {"caRevision": fastrand::u16(1..)}}))
            .await?;
        self.wait_for_other_pods(&before).await?;
        (self.wait_status("the overlap", |it| it.tls["rotation"] == "Overlap")).await?;
        // Time for clients to load their new files.
        self.roll_with(json!({"tls": {"caOverlap": "5s"}})).await
    }

    pub async fn wait_for_other_pods(
        &self,
        before: &[k8s_openapi::api::core::v1::Pod],
    ) -> Result<()> {
        crate::wait("every pod to be replaced", async || {
            let pods = self.seen_pods();
            let stays = |it: &&_| before.iter().any(|old| old.uid() == ResourceExt::uid(*it));
            ensure!(pods.iter().find(stays).is_none(), "one is still there");
            Ok(())
        })
        .await?;
        self.ready().await.map(drop)
    }

    /// Drains the leader's node, and lets pods onto it again. Exclusive.
    pub async fn drain_leader(&self, test: &Test) -> Result<()> {
        let leader = self.leader().await?;
        let node = self.node(leader).await?;
        test.drain(node).await?;
        test.uncordon(node).await?;
        self.ready().await.map(drop)
    }
}
