//! Edits of `storage`. The lab's volumes state 100Gi, and nothing there can really grow one.

use std::collections::BTreeSet;

use e2e::go_client::GoClient;
use e2e::prelude::*;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use crate::restore;
use crate::support::edits::{uids, wait_reason};

/// Each claim's class and size.
async fn claims(test: &Test) -> Result<Vec<String>> {
    let each = "-ojsonpath={range .items[*]}{.spec.storageClassName}/{.spec.resources.requests.storage} {end}";
    let all = test
        .kubectl(&["get", "pvc", "-l", "etcdlauncher.io/component=member", each])
        .await?;
    Ok(all.split_whitespace().map(String::from).collect())
}

/// Waits until the cluster is Ready on such claims, and checks meanwhile that it never has fewer voters
/// than `size`.
async fn moved(test: &Test, size: usize, claim: &str) -> Result<()> {
    let (demo, mut fewest) = (test.cluster("demo"), size);
    wait_within(
        Duration::from_secs(400),
        "the members to move",
        async || {
            fewest = fewest.min(
                demo.members()
                    .await?
                    .iter()
                    .filter(|it| !it.learner)
                    .count(),
            );
            let status = demo.status().await?;
            ensure!(
                status.is("Ready") && status.observed_generation == status.generation,
                "{}",
                status.text()
            );
            let claims = claims(test).await?;
            ensure!(claims == vec![claim; size], "the claims are {claims:?}");
            Ok(())
        },
    )
    .await?;
    ensure!(fewest == size, "it was down to {fewest} voters");
    demo.ready().await.map(drop)
}

async fn request(cluster: &Cluster, ordinal: usize) -> Result<Value> {
    Ok(json!(cluster.claim(ordinal).await?.spec)["resources"]["requests"]["storage"].clone())
}

#[test]
fn claims_grow_where_the_class_allows_it_and_no_pod_restarts() {
    e2e::shared(async |test| {
        let class = test.namespace.as_str();
        test.afterwards(&["kubectl", "delete", "storageclass", class])?;
        test.apply(json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": class},
            "provisioner": "kubernetes.io/no-provisioner",
            "allowVolumeExpansion": true,
        }))
        .await?;
        for ordinal in 0..2 {
            test.cluster("demo").provide_volume(ordinal).await?;
        }
        let storage = json!({"size": "1Gi", "storageClassName": class});
        let spec = json!({"clusterSize": 1, "storage": storage, "deletionPolicy": "Delete"});
        let demo = test.ready_cluster(spec).await?;
        let writer = demo.writer().await?;
        let before = uids(&demo).await?;

        let quota = json!({"hard": {"requests.storage": "1Gi"}});
        test.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "small"}, "spec": quota})).await?;
        test.kubectl(&[
            "wait",
            "resourcequota/small",
            "--for=jsonpath={.status.used}",
        ])
        .await?;
        demo.patch(json!({"storage": {"size": "2Gi"}})).await?;
        wait_reason(&demo, "Degraded", "CannotGrow", "exceeded quota").await?;
        test.kubectl(&["delete", "resourcequota/small"]).await?;
        demo.resize(2).await?;
        ensure!(request(&demo, 0).await? == "2Gi" && request(&demo, 1).await? == "2Gi");

        let plan = crate::plugin::Plugin::new(test)?
            .json(r#"plan -p '{"spec": {"storage": {"size": "200Gi"}}}'"#)
            .await?;
        ensure!(
            plan["grownVolumes"] == json!(["data-demo-0", "data-demo-1"])
                && plan["restarted"] == json!([]),
            "{plan}"
        );
        demo.patch(json!({"storage": {"size": "200Gi"}})).await?;
        wait_reason(&demo, "Progressing", "GrowingVolumes", "data-demo-0").await?;
        ensure!(request(&demo, 1).await? == "200Gi");
        writer.wait_for_writes(40).await?;
        ensure!(uids(&demo).await?[..1] == before, "the pod was replaced");
        demo.verify(writer).await
    });
}

#[test]
fn a_lone_member_moves_past_a_mistyped_class_and_not_onto_too_small_a_volume() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        demo.fill(40 << 20).await?;
        let (writer, before) = (demo.writer().await?, uids(&demo).await?);
        demo.patch(json!({"storage": {"size": "256Mi"}})).await?;
        wait_reason(
            &demo,
            "Degraded",
            "StorageRefused",
            "has room for a database of 30198987 bytes",
        )
        .await?;
        demo.patch(json!({"storage": {"size": null, "storageClassName": "netwrok"}}))
            .await?;
        demo.wait_status_says(&["MovingVolumes", "demo-1", "\"netwrok\" not found"])
            .await?;
        ensure!(uids(&demo).await?[..1] == before, "the member was replaced");

        demo.patch(json!({"storage": {"size": "1Gi", "storageClassName": "local"}}))
            .await?;
        moved(test, 1, "local/1Gi").await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_with_the_gate_a_move_with_other_edits_fails_no_request_and_keeps_the_spread() {
    e2e::exclusive(async |test| {
        let demo = test.ready_cluster(json!({"clientGate": "Enabled"})).await?;
        let seen = GoClient::during(&demo, async {
            let storage = json!({"storageClassName": "local", "size": "2Gi"});
            demo.patch(json!({"storage": storage, "version": lab::ETCD_VERSIONS[2], "config": {"log-level": "warn"}})).await?;
            moved(test, 3, "local/2Gi").await
        })
        .await?;
        println!("{seen}");
        ensure!(seen.failed() == 0 && seen.losses.is_empty(), "{seen:?}");
        let nodes = BTreeSet::from([
            demo.node(0).await?,
            demo.node(1).await?,
            demo.node(2).await?,
        ]);
        ensure!(nodes.len() == 3, "the members are on {nodes:?}");
        ensure!(demo.status().await?.current_version.as_deref() == Some(lab::ETCD_VERSIONS[2]));
        demo.verify_no_restarts().await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_move_is_reverted_halfway_and_a_class_that_cannot_expand_gets_new_volumes() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 2})).await?;
        let (writer, mut kept) = (demo.writer().await?, BTreeSet::new());
        for claim in test
            .api::<PersistentVolumeClaim>()
            .list(&Default::default())
            .await?
        {
            kept.insert(claim.uid());
        }
        demo.patch(json!({"storage": {"storageClassName": "local"}}))
            .await?;
        wait_reason(&demo, "Progressing", "MovingVolumes", "1 of 2").await?;
        demo.patch(json!({"storage": {"storageClassName": null}}))
            .await?;
        moved(test, 2, "network/8Gi").await?;
        let now = [demo.claim(0).await?.uid(), demo.claim(1).await?.uid()];
        ensure!(
            now.iter().filter(|it| kept.contains(*it)).count() == 1,
            "{kept:?} became {now:?}"
        );

        demo.patch(json!({"storage": {"size": "9Gi"}})).await?;
        moved(test, 2, "network/9Gi").await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_size_that_no_volume_meets_is_corrected_and_a_restore_holds_a_move() {
    e2e::shared(async |test| {
        let demo = test.create(json!({"storage": {"size": "1Ti"}})).await?;
        demo.wait_status_says(&["Unschedulable"]).await?;
        demo.patch(json!({"storage": {"size": "1Gi"}, "clusterSize": 2}))
            .await?;
        demo.ready().await?;
        call(demo.any_client().await?.put("saved", "", None)).await?;
        test.backup("one", &test.claim_store().await?).await?;

        demo.patch(json!({"storage": {"storageClassName": "local"}}))
            .await?;
        wait_reason(&demo, "Progressing", "MovingVolumes", "0 of 2").await?;
        restore::ask(test, "back", restore::from_backup("one")).await?;
        ensure!(test.ended("EtcdRestore", "back").await?["phase"] == "Succeeded");
        wait_reason(&demo, "Degraded", "StorageRefused", "etcd release").await?;
        let are_back = |it: &e2e::Status| it.members.iter().filter(|it| it.healthy).count() >= 2;
        demo.wait_status("both members to have set their data aside", are_back)
            .await?;
        let plugin = crate::plugin::Plugin::new(test)?;
        wait("the old data to be released", async || {
            plugin.ok("release --yes", &[]).await
        })
        .await?;
        let writer = demo.writer().await?;
        moved(test, 2, "local/1Gi").await?;
        ensure!(
            call(demo.any_client().await?.get("saved", None))
                .await?
                .count()
                == 1
        );
        demo.verify(writer).await
    });
}
