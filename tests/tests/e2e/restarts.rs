//! Pods that stop and come back with their volumes.

use e2e::prelude::*;

#[test]
fn a_deleted_pod_returns_as_the_same_member() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let (before, leader) = (demo.members().await?, demo.leader().await?);
        for ordinal in [(leader + 1) % 3, leader] {
            let address = demo.ip(ordinal).await?;
            demo.delete_pod(ordinal).await?;
            demo.ready().await?;
            ensure!(
                demo.ip(ordinal).await? != address,
                "the pod has its old address"
            );
        }
        ensure!(demo.members().await? == before, "the members changed");
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_every_node_can_be_drained() {
    e2e::exclusive(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let (before, pods) = (demo.members().await?, demo.pods().await?);
        for node in 1..=3 {
            test.drain(node).await?;
            demo.ready().await?;
            test.uncordon(node).await?;
        }
        for (old, new) in pods.iter().zip(demo.pods().await?) {
            ensure!(
                old.metadata.uid != new.metadata.uid,
                "{:?} was never evicted",
                old.metadata.name
            );
        }
        ensure!(demo.members().await? == before, "the members changed");
        demo.verify(writer).await
    });
}

#[test]
fn alone_all_pods_return_without_the_controller() {
    e2e::exclusive(async |test| {
        // A local volume ties its pod to a node, so uncordoning decides the order.
        let demo = test
            .ready_cluster(json!({"storage": {"storageClassName": "local"}}))
            .await?;
        let writer = demo.writer().await?;
        let before = demo.members().await?;
        let nodes = [
            demo.node(0).await?,
            demo.node(1).await?,
            demo.node(2).await?,
        ];
        test.stop_controller().await?;
        for order in [[2, 1, 0], [0, 2, 1]] {
            for node in 1..=3 {
                test.cordon(node).await?;
            }
            futures::future::try_join_all((0..3).map(|it| demo.kill_pod(it))).await?;
            ensure!(demo.serving().is_empty(), "a pod outlived the kill");
            for ordinal in order {
                test.uncordon(nodes[ordinal]).await?;
                wait("the pod's etcd to run", async || demo.etcd(ordinal).await).await?;
            }
            ensure!(demo.wait_voters(3).await? == before, "the members changed");
            writer.wait_for_writes(5).await?;
        }
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn an_ephemeral_pod_returns_as_a_new_member() {
    e2e::shared(async |test| {
        let demo = test
            .ready_cluster(json!({"storage": {"ephemeral": true}}))
            .await?;
        let writer = demo.writer().await?;
        ensure!(
            test.kubectl(&["get", "pvc", "-o", "name"])
                .await?
                .is_empty(),
            "there are claims"
        );
        let old = demo.member_id(0).await?;
        demo.delete_pod(0).await?;
        demo.wait_replaced(0, old).await?;
        demo.ready().await?;
        demo.verify(writer).await
    });
}
