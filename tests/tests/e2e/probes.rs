//! Liveness: a stuck etcd is restarted, and a slow or quorumless one never is.

use e2e::prelude::*;

use crate::support::disk::halt;
use crate::support::load::put_megabytes;
use crate::support::member::wait_reason;

/// The liveness probe's period times its failure threshold.
const FAILURE_WINDOW: Duration = Duration::from_secs(15);

#[test]
fn a_stuck_etcd_fails_liveness_and_its_pod_recovers() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let (before, victim) = (demo.members().await?, demo.leader().await?);
        demo.allow_restarts(victim);
        demo.etcd(victim).await?.signal(Signal::STOP)?;
        wait("liveness to fail", async || {
            ensure!(demo.probe(victim, "/livez").await? == 503, "it passes");
            Ok(())
        })
        .await?;
        demo.wait_status("the restart", |status| {
            status.member(victim).is_ok_and(|it| it.restarts == 1)
        })
        .await?;
        demo.ready().await?;
        ensure!(demo.restarts(victim).await? == 1);
        ensure!(demo.members().await? == before, "the members changed");
        demo.verify(writer).await
    });
}

/// `E2E_OUTAGE_SECONDS` makes the outage last longer, up to about 500.
#[test]
#[ignore = "long: make test-long"]
fn lost_quorum_a_slow_start_and_a_long_defragmentation_never_fail_liveness() {
    e2e::shared(async |test| {
        let outage = match std::env::var("E2E_OUTAGE_SECONDS") {
            Ok(seconds) => Duration::from_secs(seconds.parse().context("E2E_OUTAGE_SECONDS")?),
            Err(_) => 2 * FAILURE_WINDOW,
        };
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        // More than the connection's buffers can take of a snapshot.
        put_megabytes(&demo, 16).await?;
        demo.wait_voters(3).await?;
        let ips = [demo.ip(0).await?, demo.ip(1).await?, demo.ip(2).await?];
        test.block(&ips[..1], &ips[1..], Block::Drop).await?;
        test.block(&ips[1..2], &ips[2..], Block::Drop).await?;

        // Pod 0 only lacks a quorum. Pod 1 cannot finish its start without one. Pod 2 cannot finish
        // defragmenting while a snapshot that nobody reads holds the old file open.
        drop(halt(&demo, 1).await?);
        let mut snapshot = call(demo.client(2).await?.snapshot()).await?;
        call(snapshot.message()).await?;
        let mut client = demo.client(2).await?;
        let defragmentation = tokio::spawn(async move { client.defragment().await });
        wait_reason(&demo, 0, "NoQuorum").await?;
        let starting = wait("a new etcd", async || demo.etcd(1).await).await?;

        holds(outage, "every pod is live and unready", async || {
            let check = async |ordinal| {
                let (live, ready) = (
                    demo.probe(ordinal, "/livez"),
                    demo.probe(ordinal, "/readyz"),
                );
                let codes = futures::try_join!(live, ready)?;
                ensure!(codes == (200, 503), "pod {ordinal} answers {codes:?}");
                Ok(())
            };
            futures::future::try_join_all((0..3).map(check)).await?;
            Ok(())
        })
        .await?;
        ensure!(starting.is_alive(), "the starting etcd was restarted");
        ensure!(!defragmentation.is_finished(), "defragmenting was quick");
        let serves = async |ordinal| call(demo.client(ordinal).await?.status()).await;
        let (one, two) = futures::join!(serves(1), serves(2));
        ensure!(one.is_err() && two.is_err(), "pod 1 or 2 was not held up");

        while call(snapshot.message()).await?.is_some() {}
        defragmentation.await??;
        test.unblock().await?;
        demo.ready().await?;
        demo.verify(writer).await
    });
}
