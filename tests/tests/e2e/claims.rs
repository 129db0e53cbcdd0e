//! Claims that are deleted while their pods run, and volumes that fill under an earlier launcher.

use std::fs;

use e2e::prelude::*;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{EvictParams, PostParams};

use crate::plugin::Plugin;
use crate::support::disk::{Files, halt};
use crate::support::edits::{uids, wait_reason};
use crate::support::load::record_writes;
use crate::support::member;

fn edit() -> Value {
    json!({"config": {"log-level": "warn"}})
}

/// As a pruning tool does.
async fn delete_claims(demo: &Cluster, size: usize) -> Result<()> {
    for pod in 0..size {
        demo.delete_claim(pod).await?;
    }
    let names: Vec<_> = (0..size).map(|pod| demo.claim_name(pod)).collect();
    wait_reason(demo, "Ready", "ClaimDeleted", &names.join(", ")).await
}

/// Waits until status says that `what` is held, and checks that the pods stay.
async fn ensure_held(demo: &Cluster, edit: Value, what: &str) -> Result<()> {
    let before = uids(demo).await?;
    demo.patch(edit).await?;
    wait_reason(demo, "Degraded", "ClaimDeleted", &format!("{what} is held")).await?;
    holds(Duration::from_secs(1), "the pods stay", async || {
        let pods = demo.pods().await?;
        ensure!(
            pods.iter()
                .all(|it| it.metadata.deletion_timestamp.is_none())
        );
        ensure!(uids(demo).await? == before);
        Ok(())
    })
    .await
}

/// Waits until the disruption budget allows a drain to evict pod 0, or until it does not.
async fn wait_evictable(demo: &Cluster, is_wanted: bool) -> Result<()> {
    let dry_run = EvictParams {
        delete_options: None,
        post_options: PostParams {
            dry_run: true,
            field_manager: None,
        },
    };
    wait("the disruption budget", async || {
        let is_allowed = match demo.api::<Pod>().evict(&demo.pod_name(0), &dry_run).await {
            Ok(_) => true,
            Err(refusal) if refusal.to_string().contains("disruption budget") => false,
            Err(other) => bail!(other),
        };
        ensure!(
            is_allowed == is_wanted,
            "an eviction is allowed: {is_allowed}"
        );
        Ok(())
    })
    .await
}

#[test]
fn the_only_member_is_not_stopped_on_a_deleted_claim_and_growing_saves_its_data() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        let record = record_writes(&demo, 5).await?;
        wait_evictable(&demo, true).await?;
        delete_claims(&demo, 1).await?;
        wait_evictable(&demo, false).await?;
        ensure_held(&demo, edit(), "the rollout").await?;
        ensure_held(&demo, json!({"hibernate": true}), "hibernation").await?;
        let advice = ["raise clusterSize to 3", "kubectl etcd replace demo-0"];
        demo.wait_status_says(&advice).await?;

        // It grows although it is to hibernate, which it does once the others hold the data.
        demo.patch(json!({"clusterSize": 3})).await?;
        wait_reason(&demo, "Ready", "Hibernated", "").await?;
        demo.patch(json!({"hibernate": false})).await?;
        demo.ready().await?;
        demo.verify_record(&record).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn three_deleted_claims_hold_hibernation_and_a_shrink_and_roll_out_one_at_a_time() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let (writer, before) = (demo.writer().await?, demo.members().await?);
        delete_claims(&demo, 3).await?;
        ensure_held(&demo, json!({"hibernate": true}), "hibernation").await?;
        let shrink = json!({"hibernate": false, "clusterSize": 2});
        ensure_held(&demo, shrink, "the shrink").await?;

        // One new claim is no quorum of two.
        let plugin = Plugin::new(test)?;
        plugin
            .ok("replace demo-0 --yes", &["a voter again"])
            .await?;
        let rest = "stops: data-demo-1, data-demo-2; the shrink is held";
        wait_reason(&demo, "Degraded", "ClaimDeleted", rest).await?;
        demo.wait_voters(3).await?;

        demo.patch(json!({"clusterSize": 3})).await?;
        demo.patch(edit()).await?;
        demo.ready().await?;
        let after = demo.members().await?;
        ensure!(
            after
                .iter()
                .all(|new| before.iter().all(|old| old.id != new.id)),
            "a member has outlived its claim: {before:?}, then {after:?}"
        );
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn members_that_are_all_down_on_full_volumes_get_the_current_launcher() {
    e2e::shared(async |test| {
        let demo = test.cluster("demo");
        demo.provide_small_volume(0, 256).await?;
        demo.provide_small_volume(1, 256).await?;
        demo.create(json!({
            "clusterSize": 2,
            "storage": {"storageClassName": Cluster::MANUAL_CLASS},
        }))
        .await?;
        demo.ready().await?;
        let (record, before) = (record_writes(&demo, 5).await?, uids(&demo).await?);
        let earlier = "etcdlauncher.io/launcher-image=earlier";
        test.kubectl(&[
            "annotate",
            "--overwrite",
            "pod",
            "demo-0",
            "demo-1",
            earlier,
        ])
        .await?;
        demo.wait_status_says(&["older launcher"]).await?;
        ensure!(
            uids(&demo).await? == before,
            "a running member was replaced"
        );

        for halted in [halt(&demo, 0).await?, halt(&demo, 1).await?] {
            halted.fill()?;
        }
        wait("both pods to be replaced", async || {
            // Whichever member still runs dies of this.
            if let Ok(mut client) = demo.any_client().await {
                call(client.put("large", vec![0; 1 << 20], None)).await.ok();
            }
            let now = uids(&demo).await?;
            ensure!(now.len() == 2 && now.iter().all(|it| !before.contains(it)));
            Ok(())
        })
        .await?;
        for pod in [0, 1] {
            member::wait_reason(&demo, pod, "DiskFull").await?;
        }
        for pod in [0, 1] {
            fs::remove_file(Files::of(&demo, pod).await?.filler())?;
        }
        demo.ready().await?;
        demo.verify_record(&record).await
    });
}
