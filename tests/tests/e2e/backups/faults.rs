//! Backups while members are cut off, and while either end of the stream dies.

use k8s_openapi::api::core::v1::Pod;

use super::*;
use crate::support::placement::process_in;

#[test]
#[ignore = "long: make test-long"]
fn a_member_that_is_cut_off_is_never_the_source() {
    e2e::shared(async |test| {
        let demo = test.create(json!({})).await?;
        let s3 = test.s3().await?;
        demo.ready().await?;
        // The first follower is the one that would be chosen, and the Job can still reach it.
        demo.move_leader(2).await?;
        let ips = [demo.ip(0).await?, demo.ip(1).await?, demo.ip(2).await?];
        test.block(&ips[..1], &ips[1..], Block::Drop).await?;
        demo.wait_pod_ready(0, false).await?;
        let revision = mark(&demo, "written after the cut").await?;
        let status = test.backup("cut", &s3.store()).await?;
        ensure!(
            status["revision"].as_i64() >= Some(revision),
            "{status} lacks {revision}"
        );
        ensure_holds(&s3, text(&status, "url")?, "written after the cut", &[]).await?;

        test.block(&ips[1..2], &ips[2..], Block::Drop).await?;
        demo.wait_condition("Available", false).await?;
        test.request(BACKUP, "split", json!({"store": s3.store()}))
            .await?;
        wait_backup(test, "split", "Pending", "ClusterUnavailable", "QuorumLost").await?;
        test.unblock().await?;
        test.backup_succeeded("split").await.map(drop)
    });
}

const MEBIBYTES: usize = 40;

/// Starts a backup, and returns its pod once a part of it is in the store and the rest is held up.
async fn halfway(test: &Test, demo: &Cluster, s3: &S3, name: &str) -> Result<String> {
    let (source, most) = (demo.ip(0).await?, MEBIBYTES * 3 / 4);
    let rule = format!("ip saddr {source} tcp sport 2379 quota over {most} mbytes drop");
    test.filter(&rule).await?;
    let (stored, parts) = (s3.objects()?, s3.parts()?);
    // The news of the source's death may be dropped too, and this has it given up after 30 s.
    let store = with(&s3.store(), json!({"timeout": "6m"}));
    test.request(BACKUP, name, json!({"store": store})).await?;
    wait("a part to be uploaded", async || {
        ensure!(
            s3.parts()?.iter().any(|it| !parts.contains(it)),
            "there is none"
        );
        Ok(())
    })
    .await?;
    ensure!(
        s3.objects()? == stored,
        "a part is listed: {:?}",
        s3.objects()
    );
    let pods = test.api::<Pod>().list(&Default::default()).await?;
    let mut names = pods.iter().map(Pod::name_any);
    names
        .find(|it| it.starts_with(name))
        .context("it has no pod")
}

#[test]
#[ignore = "long: make test-long"]
fn nothing_partial_is_listed_after_either_end_dies_in_mid_stream() {
    e2e::shared(async |test| {
        let demo = test.create(json!({"clusterSize": 1})).await?;
        let s3 = test.s3().await?;
        demo.ready().await?;
        let mut client = demo.client(0).await?;
        for number in 0..MEBIBYTES {
            let mut value = vec![0; 1 << 20];
            fastrand::fill(&mut value);
            call(client.put(format!("ballast/{number}"), value, None)).await?;
        }
        mark(&demo, "the last write").await?;

        halfway(test, &demo, &s3, "source").await?;
        demo.etcd(0).await?.signal(Signal::KILL)?;
        test.unblock().await?;
        // The command may start over, once etcd is back.
        let mut ended = vec![test.backup_ended("source").await?];

        demo.ready().await?;
        let pod = halfway(test, &demo, &s3, "uploader").await?;
        let path = "jsonpath={.status.containerStatuses[0].containerID}";
        let uploader = wait("the uploader's process", async || {
            process_in(&test.kubectl(&["get", "pod", &pod, "-o", path]).await?)
        });
        uploader.await?.signal(Signal::KILL)?;
        test.unblock().await?;
        ended.push(test.backup_succeeded("uploader").await?);

        let whole: Vec<_> = ended.iter().filter_map(|it| it["url"].as_str()).collect();
        ensure!(
            s3.backups()? == whole,
            "{:?} is not {whole:?}",
            s3.backups()
        );
        let from = format!("--from=s3://backups/etcd/{}/demo/", test.namespace);
        let listed = s3.launcher(&["list", "--json", &from]).await?;
        ensure!(listed.lines().count() == whole.len(), "{listed}");
        for url in whole {
            ensure_holds(&s3, url, "the last write", &[]).await?;
        }
        wait_no_jobs(test).await
    });
}
