//! Deleting an EtcdCluster, and creating one where another has been.

use e2e::prelude::*;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use crate::support::load::record_writes;

async fn written(test: &Test, spec: Value) -> Result<(Cluster, e2e::Record)> {
    let demo = test.ready_cluster(spec).await?;
    let record = record_writes(&demo, 10).await?;
    Ok((demo, record))
}

#[test]
#[ignore = "long: make test-long"]
fn the_data_returns_at_any_size() {
    e2e::shared(async |test| {
        let (demo, record) = written(test, json!({})).await?;
        for size in [3, 5, 1] {
            demo.delete().await?;
            demo.create(json!({"clusterSize": size})).await?;
            demo.resize(size).await?;
            demo.verify_record(&record).await?;
        }
        demo.verify(demo.writer().await?).await
    });
}

#[test]
fn the_data_returns_at_size_one_without_claim_zero() {
    e2e::shared(async |test| {
        let (demo, record) = written(test, json!({})).await?;
        let (member, claim) = (demo.member_id(0).await?, demo.claim(0).await?.metadata.uid);
        demo.delete().await?;
        demo.delete_claim(0).await?;
        demo.wait_claim_gone(0, claim).await?;
        demo.create(json!({"clusterSize": 1})).await?;
        demo.resize(1).await?;
        ensure!(
            demo.member_id(0).await? != member,
            "an empty volume ran under the old ID"
        );
        demo.verify_record(&record).await
    });
}

#[test]
fn deleting_the_claims_too_gives_a_fresh_cluster() {
    e2e::shared(async |test| {
        let (demo, record) = written(test, json!({})).await?;
        demo.delete().await?;
        test.kubectl(&["delete", "pvc", "-l", "etcdlauncher.io/cluster=demo"])
            .await?;
        demo.create(json!({})).await?;
        demo.ready().await?;
        let old = &record.acknowledged[0];
        ensure!(
            demo.cluster_id().await? != old.cluster_id,
            "the cluster ID is the old one"
        );
        ensure!(
            call(demo.any_client().await?.get(old.key.as_str(), None))
                .await?
                .kvs()
                .is_empty()
        );
        demo.verify(demo.writer().await?).await
    });
}

#[test]
fn another_tools_claim_is_refused_by_name() {
    e2e::shared(async |test| {
        test.apply(json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "data-demo-1", "labels": {"app": "other"}},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        }))
        .await?;
        let demo = test.cluster("demo");
        let before = demo.claim(1).await?.metadata;
        demo.create(json!({})).await?;
        ensure!(!demo.wait_status_says(&["data-demo-1"]).await?.is("Ready"));

        // A refused cluster delays no other.
        test.create_named("sound", json!({"clusterSize": 1}))
            .await?
            .ready()
            .await?;
        ensure!(
            demo.pods().await?.is_empty(),
            "pods were started over the claim"
        );
        ensure!(
            demo.claim(1).await?.metadata == before,
            "the claim was changed"
        );
        Ok(())
    });
}

#[test]
fn the_delete_policy_leaves_nothing() {
    e2e::shared(async |test| {
        let demo = test
            .ready_cluster(json!({"clusterSize": 1, "deletionPolicy": "Delete"}))
            .await?;
        demo.claim(0).await?;
        demo.delete().await?;
        wait("everything to go", async || {
            let kinds = "statefulsets,services,secrets,configmaps,pvc,pdb";
            let left = test
                .kubectl(&[
                    "get",
                    kinds,
                    "-l",
                    "etcdlauncher.io/cluster=demo",
                    "-o",
                    "name",
                ])
                .await?;
            ensure!(left.is_empty(), "these remain: {left}");
            Ok(())
        })
        .await?;
        ensure!(
            test.api::<PersistentVolumeClaim>()
                .get_opt("data-demo-0")
                .await?
                .is_none()
        );
        Ok(())
    });
}

#[test]
fn the_keep_running_policy_leaves_the_cluster_serving() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 1, "deletionPolicy": "KeepRunning"});
        let demo = test.ready_cluster(spec.clone()).await?;
        let (writer, pod) = (demo.writer().await?, demo.pod(0).await?.metadata.uid);
        test.kubectl(&["delete", "etcdcluster", "demo"]).await?;
        writer.wait_for_writes(60).await?;
        demo.create(spec).await?;
        demo.ready().await?;
        ensure!(
            demo.pod(0).await?.metadata.uid == pod,
            "the pod was replaced"
        );
        demo.verify(writer).await
    });
}
