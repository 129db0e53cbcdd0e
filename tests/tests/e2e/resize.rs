//! Changing `clusterSize` under write load.

use e2e::prelude::*;

use crate::support::placement::{addresses, with_three_volumes};

/// 1 → 5 → 7 → 3 → 1, each in one edit.
fn follows_each_size(version: &str) {
    e2e::shared(async |test| {
        let demo = test
            .ready_cluster(json!({"clusterSize": 1, "version": version}))
            .await?;
        let writer = demo.writer().await?;
        for size in [5, 7, 3, 1] {
            let status = demo.resize(size).await?;
            ensure!(
                status.ready_members == size && status.endpoints.len() == size,
                "{status:?}"
            );
            ensure!(
                status.current_version.as_deref() == Some(version),
                "{status:?}"
            );
            demo.wait_for_pods(size).await?;
            demo.verify_record(&writer.record()).await?;
        }
        let running = call(demo.client(0).await?.status()).await?;
        ensure!(
            running.version() == version,
            "etcd is {}",
            running.version()
        );
        demo.verify_sizes(&[7, 1]).await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn etcd_3_5_follows_each_size() {
    follows_each_size(lab::ETCD_VERSIONS[0]);
}

#[test]
fn etcd_3_6_follows_each_size() {
    follows_each_size(lab::ETCD_VERSIONS[1]);
}

#[test]
#[ignore = "long: make test-long"]
fn etcd_3_7_follows_each_size() {
    follows_each_size(lab::ETCD_VERSIONS[2]);
}

async fn ensure_rejoined(demo: &Cluster, before: &[e2e::Member]) -> Result<()> {
    let after = demo.members().await?;
    ensure!(after[0] == before[0], "pod 0 became another member");
    for ordinal in [1, 2] {
        ensure!(
            after[ordinal].id != before[ordinal].id,
            "pod {ordinal} has its removed member's ID"
        );
        let copy = demo.volume(ordinal).await?.join("set-aside");
        ensure!(
            copy.read_dir()?.next().is_some(),
            "{} is empty",
            copy.display()
        );
    }
    Ok(())
}

#[test]
fn regrowing_sets_stale_data_aside() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let (before, volume) = (demo.members().await?, demo.volume(2).await?);
        demo.resize(1).await?;
        demo.wait_for_pods(1).await?;
        writer.wait_for_writes(10).await?;
        demo.resize(3).await?;
        ensure!(
            demo.volume(2).await? == volume,
            "the claim did not outlive the shrink"
        );
        ensure_rejoined(&demo, &before).await?;
        demo.verify_sizes(&[3, 1, 3]).await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn flipping_back_before_a_shrink_ends() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let (before, pod) = (demo.members().await?, demo.pod(2).await?.metadata.uid);
        // A controller that gets no reports cannot finish the shrink by deleting the pods.
        let pods = addresses(&demo).await?;
        test.filter(&format!(
            "ip daddr {pods} ip saddr != {pods} tcp dport 2383 reject with tcp reset"
        ))
        .await?;
        demo.patch(json!({"clusterSize": 1})).await?;
        demo.wait_voters(1).await?;
        writer.wait_for_writes(5).await?;
        demo.patch(json!({"clusterSize": 3})).await?;
        demo.wait_status("the edit to be seen", |_| true).await?;
        test.unblock().await?;
        demo.resize(3).await?;
        ensure!(
            demo.pod(2).await?.metadata.uid == pod,
            "the shrink had ended"
        );
        ensure_rejoined(&demo, &before).await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_leaving_leader_hands_over_first() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        demo.move_leader(2).await?;
        let earlier = demo.logs(0).await?.len();
        demo.resize(1).await?;
        let log = demo.logs(0).await?;
        let (until_removal, _) = log[earlier..]
            .split_once("switched to configuration")
            .context("no removal")?;
        ensure!(
            until_removal.contains("received MsgTimeoutNow"),
            "pod 0 was not handed leadership before a removal"
        );
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn unschedulable_pods_leave_quorum_alone() {
    e2e::shared(async |test| {
        let demo = with_three_volumes(test).await?;
        let writer = demo.writer().await?;
        demo.patch(json!({"clusterSize": 5})).await?;
        let status = demo
            .wait_status_says(&[
                "demo-3",
                "demo-4",
                "(storage class manual) has no volume yet",
            ])
            .await?;
        ensure!(
            status.is("Available") && !status.is("Ready"),
            "{}",
            status.text()
        );
        writer.wait_for_writes(20).await?;
        demo.resize(3).await?;
        demo.wait_for_pods(3).await?;
        let history = demo.configurations(0).await?;
        ensure!(
            history
                .iter()
                .all(|it| it.voters.len() + it.learners.len() <= 3),
            "{history:x?}"
        );
        demo.verify(writer).await
    });
}
