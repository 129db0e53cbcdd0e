//! A member that has lost its peers lets go of its clients.

use etcd_client::GetOptions;

use super::*;

const PROMISED: Duration = Duration::from_secs(30);

/// Cuts a follower off under a watcher, and returns it once the watch has ended.
async fn cut_off_under_a_watch(test: &Test, demo: &Cluster) -> Result<usize> {
    let leader = demo.leader().await?;
    let (lone, third) = ((leader + 1) % 3, (leader + 2) % 3);
    call(demo.client(leader).await?.put("news", "old", None)).await?;
    let mut client = demo.client(lone).await?;
    let mut watch = call(client.watch("news", None)).await?;
    let others = [demo.ip(leader).await?, demo.ip(third).await?];
    test.block(&[demo.ip(lone).await?], &others, Block::Drop)
        .await?;
    call(demo.client(leader).await?.put("news", "new", None)).await?;
    let ended = async {
        while let Ok(Some(message)) = watch.message().await {
            ensure!(
                message
                    .events()
                    .iter()
                    .all(|it| it.kv().is_none_or(|it| it.value() != b"new")),
                "it is not cut off"
            );
        }
        Ok(())
    };
    (tokio::time::timeout(PROMISED, ended).await).context("the watch is open and silent")??;
    Ok(lone)
}

#[test]
#[ignore = "long: make test-long"]
fn the_gate_disconnects_a_watcher_and_goes_on_serving_serializable_reads() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(gated()).await?;
        let lone = cut_off_under_a_watch(test, &demo).await?;
        let local = Some(GetOptions::new().with_serializable());
        ensure!(
            call(demo.client(lone).await?.get("news", local))
                .await?
                .count()
                == 1
        );
        test.unblock().await?;
        demo.ready().await?;
        demo.verify_no_restarts().await
    });
}

#[test]
fn without_the_gate_a_restart_of_etcd_disconnects_a_watcher() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let lone = cut_off_under_a_watch(test, &demo).await?;
        ensure!(demo.logs(lone).await?.contains("to disconnect the clients"));
        test.unblock().await?;
        demo.ready().await?;
        demo.verify_no_restarts().await
    });
}
