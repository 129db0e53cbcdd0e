//! Values so large that etcd's log would outgrow the disk or the memory.

use e2e::prelude::*;
use etcd_client::Client;
use futures::future::try_join_all;

use crate::support::disk::Files;
use crate::support::edits::{uids, wait_reason};

async fn on_small_volumes(test: &Test, mebibytes: u32, mut spec: Value) -> Result<Cluster> {
    for pod in 0..spec["clusterSize"].as_u64().unwrap_or(3) as usize {
        test.cluster("demo")
            .provide_small_volume(pod, mebibytes)
            .await?;
    }
    spec["storage"] =
        json!({"storageClassName": Cluster::MANUAL_CLASS, "size": format!("{mebibytes}Mi")});
    test.ready_cluster(spec).await
}

/// Overwrites one key, and compacts as it goes, so that the database stays small.
async fn overwrite(mut client: Client, key: usize, times: usize, bytes: usize) -> Result<()> {
    for _ in 0..times {
        let put = call(client.put(format!("large/{key}"), vec![b'x'; bytes], None)).await?;
        let revision = put.header().context("no header")?.revision();
        if revision % 8 == 0 {
            // Another writer may have compacted further.
            call(client.compact(revision, None)).await.ok();
        }
    }
    Ok(())
}

/// Every write is taken, and no member ends.
async fn bears(demo: &Cluster, writers: usize, times: usize, bytes: usize) -> Result<()> {
    let pods = demo.pods().await?.len();
    let processes = async || try_join_all((0..pods).map(|pod| demo.etcd(pod))).await;
    let (writer, before) = (demo.writer().await?, processes().await?);
    let clients = try_join_all((0..writers).map(|it| demo.client(it % pods))).await?;
    let clients = clients.into_iter().enumerate();
    try_join_all(clients.map(|(key, client)| overwrite(client, key, times, bytes))).await?;
    ensure!(processes().await? == before, "an etcd was restarted");
    demo.ready().await?;
    demo.verify(writer).await
}

#[test]
#[ignore = "long: make test-long"]
fn the_log_stays_within_a_small_volume() {
    e2e::shared(async |test| {
        let demo = on_small_volumes(test, 600, json!({"clusterSize": 1})).await?;
        bears(&demo, 2, 500, 700_000).await?;
        // It starts from what is left.
        demo.delete_pod(0).await?;
        demo.ready().await.map(drop)
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_the_logs_of_three_members_stay_within_their_volumes() {
    e2e::exclusive(async |test| {
        bears(
            &on_small_volumes(test, 1024, json!({})).await?,
            1,
            1400,
            1_000_000,
        )
        .await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_the_log_stays_within_the_memory_limit_on_each_version() {
    e2e::exclusive(async |test| {
        for (index, version) in lab::ETCD_VERSIONS.into_iter().enumerate() {
            let spec = json!({"version": version, "resources": {"limits": {"memory": "256Mi"}}});
            let demo = test.create_named(&format!("demo{index}"), spec).await?;
            demo.ready().await?;
            bears(&demo, 6, 300, 250_000).await?;
            demo.delete().await?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_the_log_stays_within_the_limit_of_ephemeral_storage() {
    e2e::exclusive(async |test| {
        let spec = json!({"storage": {"ephemeral": true, "size": "600Mi"}});
        let demo = test.ready_cluster(spec).await?;
        let (pods, log) = (
            uids(&demo).await?,
            Files::of(&demo, 0).await?.log_directory(),
        );
        let stays_small = holds(5 * e2e::PATIENCE, "the log is small", async || {
            let files = std::fs::read_dir(&log)?.count();
            ensure!(files <= 6, "it has {files} files of 64 MB");
            Ok(())
        });
        tokio::select! {
            outcome = bears(&demo, 1, 700, 1_000_000) => outcome?,
            outcome = stays_small => outcome?,
        }
        ensure!(uids(&demo).await? == pods, "a pod was evicted");
        Ok(())
    });
}

#[test]
fn writes_are_refused_before_a_quota_that_is_too_large_fills_the_disk() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 1, "config": {"quota-backend-bytes": 8_u64 << 30}});
        let demo = on_small_volumes(test, 400, spec).await?;
        let (etcd, mut client) = (demo.etcd(0).await?, demo.client(0).await?);
        let mut keys = 0..400;
        let refusal = loop {
            let key = format!("live/{}", keys.next().context("no write was refused")?);
            if let Err(refusal) = call(client.put(key, vec![b'x'; 1_000_000], None)).await {
                break format!("{refusal:#}");
            }
        };
        ensure!(refusal.contains("database space exceeded"), "{refusal}");
        wait_reason(&demo, "Degraded", "Alarm", "grow the volumes").await?;
        ensure!(call(client.get("live/0", None)).await?.count() == 1);
        ensure!(demo.etcd(0).await? == etcd, "etcd was restarted");
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_a_cluster_whose_disks_the_last_release_filled_comes_back() {
    e2e::exclusive(async |test| {
        let release = lab::run(&lab::file("scripts/last-release").to_string_lossy(), &[]).await?;
        let archive = format!("{}/etcd-launcher.tar", release.trim());
        lab::run(lab::SCRIPT, &["load", &archive]).await?;
        let install = std::fs::read_to_string(format!("{}/install.yaml", release.trim()))?;
        let image = (install
            .split_whitespace()
            .map(|word| word.trim_matches('"')))
        .find(|word| word.contains("/etcd-launcher:"));
        let image = image.context("no launcher")?;
        // The default quota for so small a volume would be reached before the disk's end.
        let spec = json!({"launcherImage": image, "config": {"quota-backend-bytes": 128 << 20}});
        let demo = on_small_volumes(test, 500, spec).await?;
        let (writer, members) = (demo.writer().await?, demo.members().await?);
        wait("the logs to fill a majority of the disks", async || {
            // A write fails when the member that takes it dies, and the next member has a little room.
            if let Ok(client) = demo.any_client().await {
                overwrite(client, 0, 200, 1_000_000).await.ok();
            }
            let status = demo.status().await?.text();
            ensure!(
                status.contains("QuorumLost") && status.contains("DiskFull"),
                "{status}"
            );
            Ok(())
        })
        .await?;

        // As after an upgrade of the controller, whose launcher is then another than the pods'.
        demo.patch(json!({"launcherImage": null})).await?;
        writer.wait_for_writes(5).await?;
        demo.ready().await?;
        ensure!(demo.members().await? == members, "the members changed");
        demo.verify(writer).await
    });
}
