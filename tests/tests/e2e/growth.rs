//! Raising `storage.size`. The lab's volumes state 100Gi, and nothing there can really grow one.

use e2e::prelude::*;

use crate::support::edits::{ensure_refused, uids, wait_reason};

async fn request(cluster: &Cluster, ordinal: usize) -> Result<Value> {
    Ok(json!(cluster.claim(ordinal).await?.spec)["resources"]["requests"]["storage"].clone())
}

#[test]
fn claims_grow_where_the_class_allows_it_and_no_pod_restarts() {
    e2e::shared(async |test| {
        let class = test.namespace.as_str();
        let offer = async |expands: bool| {
            test.apply(json!({
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"name": class},
                "provisioner": "kubernetes.io/no-provisioner",
                "allowVolumeExpansion": expands,
            }))
            .await
        };
        test.afterwards(&["kubectl", "delete", "storageclass", class])?;
        offer(false).await?;
        for ordinal in 0..2 {
            test.cluster("demo").provide_volume(ordinal).await?;
        }
        let storage = json!({"size": "1Gi", "storageClassName": class});
        let spec = json!({"clusterSize": 1, "storage": storage, "deletionPolicy": "Delete"});
        let demo = test.ready_cluster(spec).await?;
        let writer = demo.writer().await?;
        let before = uids(&demo).await?;

        ensure_refused(
            &demo,
            json!({"storage": {"size": 1_000_000_000}}),
            "lowered",
        )
        .await?;
        demo.patch(json!({"storage": {"size": "2Gi"}})).await?;
        wait_reason(&demo, "Degraded", "CannotGrow", "data-demo-0").await?;
        wait_reason(&demo, "Progressing", "AsExpected", "").await?;
        demo.patch(json!({"clusterSize": 2})).await?;
        demo.wait_voters(2).await?;
        ensure!(request(&demo, 0).await? == "1Gi" && request(&demo, 1).await? == "2Gi");

        offer(true).await?;
        demo.ready().await?;
        ensure!(request(&demo, 0).await? == "2Gi");
        demo.patch(json!({"storage": {"size": "200Gi"}})).await?;
        wait_reason(&demo, "Progressing", "GrowingVolumes", "data-demo-0").await?;
        ensure!(request(&demo, 1).await? == "200Gi");
        writer.wait_for_writes(40).await?;
        ensure!(uids(&demo).await?[..1] == before, "the pod was replaced");
        demo.verify(writer).await
    });
}
