//! The way back from a lost quorum.

use e2e::prelude::*;

use super::*;
use crate::support::placement::{ensure_spread, on_local_volumes, pod_on, spare_nodes, wait_node};

async fn cut_off(test: &Test, cluster: &Cluster, pod: usize) -> Result<()> {
    let mut others = Vec::new();
    for other in (0..3).filter(|other| *other != pod) {
        others.push(cluster.ip(other).await?);
    }
    test.block(&[cluster.ip(pod).await?], &others, Block::Drop)
        .await
}

#[test]
fn automatic_recovery_follows_lost_volumes_and_never_a_partition() {
    e2e::shared(async |test| {
        let demo = test
            .ready_cluster(json!({"quorumRecovery": "Automatic"}))
            .await?;
        let (before, id) = (write_some(&demo).await?, pin(&demo).await?);
        cut_off(test, &demo, 0).await?;
        cut_off(test, &demo, 1).await?;
        demo.wait_status_says(&["QuorumLost", "3 report intact", "too few voters"])
            .await?;
        demo.lose_volume(0).await?;
        demo.wait_status_says(&["2 report intact data and 0 are silent", "too few voters"])
            .await?;
        ensure!(
            pin(&demo).await? == id,
            "it recovered while the quorum could return"
        );

        demo.lose_volume(1).await?;
        demo.wait_status("a new ID", |status| status.cluster_id.as_ref() != Some(&id))
            .await?;
        test.unblock().await?;
        demo.ready().await?;
        let told = &demo.object().await?["status"]["lastRestore"];
        let message = told["message"].as_str().unwrap_or_default();
        ensure!(
            told["member"] == "demo-2" && message.contains("never reached it"),
            "{told}"
        );
        holds_exactly(&demo, &[&before], &[]).await.map(drop)
    });
}

#[test]
fn a_recovery_starts_from_the_latest_log() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        demo.move_leader(2).await?;
        cut_off(test, &demo, 0).await?;
        demo.wait_pod_ready(0, false).await?;
        let unknown_to_0 = record_writes(&demo, 5).await?;
        demo.verify_on(&[1, 2], &unknown_to_0).await?;
        demo.lose_volume(1).await?;

        // Mending the network would do, so a recovery is not advised. It is not refused either.
        demo.wait_status_says(&["QuorumLost", "2 report intact", "reach each other"])
            .await?;
        ask(test, "recover", json!({"type": "Survivor"})).await?;
        let status = ended(test, "recover").await?;
        let message = condition(&status, "Complete")["message"].to_string();
        ensure!(
            status["member"] == "demo-2" && message.contains("never reached it"),
            "{status}"
        );
        test.unblock().await?;
        succeeded(test, "recover").await?;
        holds_exactly(&demo, &[&unknown_to_0], &[]).await.map(drop)
    });
}

#[test]
fn with_all_data_lost_a_cluster_starts_empty_only_when_asked() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 1, "quorumRecovery": "Automatic"});
        let demo = test.ready_cluster(spec).await?;
        let before = write_some(&demo).await?;
        demo.lose_volume(0).await?;
        demo.wait_status_says(&["DataLost", "apply an EtcdRestore", "type: Backup"])
            .await?;
        ask(test, "hopeless", json!({"type": "Survivor"})).await?;
        failed(test, "hopeless", "NoSurvivor", "restore a backup").await?;
        ask(test, "afresh", json!({"type": "Empty"})).await?;
        succeeded(test, "afresh").await?;
        holds_exactly(&demo, &[], &[&before]).await?;

        demo.patch(json!({"hibernate": true})).await?;
        demo.wait_status_says(&["Hibernat"]).await?;
        ask(test, "asleep", json!({"type": "Survivor"})).await?;
        failed(test, "asleep", "Hibernated", "wake it first").await
    });
}

/// Recovers from the one node that is left, once `fault` has struck the other two.
async fn recover_from_one_node(
    test: &Test,
    demo: &Cluster,
    fault: impl AsyncFn(usize) -> Result<()>,
) -> Result<(Vec<usize>, Record)> {
    let (before, lost) = (write_some(demo).await?, spare_nodes().await?);
    let left = (1..=3)
        .find(|node| !lost.contains(node))
        .context("no node")?;
    let survivor = demo.pod_name(pod_on(demo, left).await?);
    for node in &lost {
        fault(*node).await?;
    }
    demo.wait_status_says(&["QuorumLost", "2 are silent"])
        .await?;
    ask(test, "recover", json!({"type": "Survivor"})).await?;
    let status = ended(test, "recover").await?;
    ensure!(
        status["phase"] == "Succeeded" && status["member"] == survivor,
        "{status}"
    );
    for node in &lost {
        wait_node(*node, "Unknown").await?;
    }
    Ok((lost, before))
}

#[test]
#[ignore = "long: make test-long"]
fn alone_two_dead_nodes_are_awaited_after_a_recovery_and_do_no_harm_on_their_return() {
    e2e::exclusive(async |test| {
        let demo = test
            .ready_cluster(on_local_volumes(Duration::from_secs(5)))
            .await?;
        let fault = async |node| test.power_off(node).await;
        let (dead, before) = recover_from_one_node(test, &demo, fault).await?;
        demo.wait_status_says(&["waits for a node"]).await?;
        let writer = demo.writer().await?;
        for node in dead {
            test.power_on(node).await?;
            wait_node(node, "True").await?;
        }
        succeeded(test, "recover").await?;
        ensure_spread(&demo).await?;
        (0..3).for_each(|pod| demo.allow_restarts(pod));
        demo.verify(writer).await?;
        holds_exactly(&demo, &[&before], &[]).await.map(drop)
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_old_members_that_ran_on_behind_a_partition_never_serve_the_new_cluster() {
    e2e::exclusive(async |test| {
        let demo = test
            .ready_cluster(on_local_volumes(Duration::from_secs(600)))
            .await?;
        let mut processes = Vec::new();
        for node in spare_nodes().await? {
            processes.push(demo.etcd(pod_on(&demo, node).await?).await?);
        }
        let (old, fault) = (pin(&demo).await?, async |node| test.link_down(node).await);
        let (cut, before) = recover_from_one_node(test, &demo, fault).await?;
        ensure!(
            processes.iter().all(|etcd| etcd.is_alive()),
            "the old members are gone"
        );
        let writer = demo.writer().await?;
        for node in cut {
            test.link_up(node).await?;
        }
        succeeded(test, "recover").await?;
        for pod in 0..3 {
            ensure!(
                demo.volume(pod)
                    .await?
                    .join(format!("replaced-{old}"))
                    .exists()
            );
        }
        demo.verify(writer).await?;
        holds_exactly(&demo, &[&before], &[]).await.map(drop)
    });
}

/// Cuts the leader off under 48 writers. Returns the last acknowledged revision, and all such keys.
async fn cut_under_load(
    test: &Test,
    demo: &Cluster,
    leader: usize,
    round: usize,
) -> Result<(i64, Vec<String>)> {
    let (client, acknowledged) = (
        demo.client(leader).await?,
        std::sync::Mutex::new(Vec::new()),
    );
    let write = async |writer: usize| {
        let mut client = client.clone();
        for number in 0..100_000 {
            let key = format!("load/{round}/{writer}/{number}");
            let put = tokio::time::timeout(Duration::from_secs(2), client.put(&*key, "", None));
            let Ok(Ok(answer)) = put.await else { break };
            let revision = answer.header().map_or(0, |it| it.revision());
            acknowledged.lock().unwrap().push((revision, key));
        }
    };
    let ips = [demo.ip(0).await?, demo.ip(1).await?];
    let cut = test.block(&ips[..1], &ips[1..], Block::Drop);
    tokio::join!(cut, futures::future::join_all((0..48).map(write))).0?;
    let (revisions, keys): (Vec<_>, _) = acknowledged.into_inner()?.into_iter().unzip();
    Ok((revisions.into_iter().max().unwrap_or(0), keys))
}

#[test]
fn a_recovery_keeps_writes_that_the_survivor_did_not_know_to_be_committed() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 2})).await?;
        let local = || Some(GetOptions::new().with_serializable());
        let mut rounds = 0..30;
        // About one cut in two falls between a commit and the follower's hearing of it.
        let (leader, keys) = loop {
            let round = rounds.next().context("the follower knew of every commit")?;
            let leader = wait("a leader", async || demo.leader().await).await?;
            let (last, keys) = cut_under_load(test, &demo, leader, round).await?;
            let known = call(demo.client(1 - leader).await?.get("any", local())).await?;
            if known.header().context("no header")?.revision() < last {
                break (leader, keys);
            }
            test.unblock().await?;
            demo.ready().await?;
        };
        demo.lose_volume(leader).await?;
        test.unblock().await?;
        demo.wait_status_says(&["QuorumLost"]).await?;
        ask(test, "recover", json!({"type": "Survivor"})).await?;
        succeeded(test, "recover").await?;
        let all = Some(GetOptions::new().with_prefix().with_keys_only());
        let held = call(demo.any_client().await?.get("load/", all)).await?;
        let held: BTreeSet<_> = held.kvs().iter().map(|it| it.key()).collect();
        let lost = keys
            .iter()
            .filter(|key| !held.contains(key.as_bytes()))
            .count();
        ensure!(
            lost == 0,
            "{lost} of {} acknowledged writes are lost",
            keys.len()
        );
        Ok(())
    });
}
