//! What clients see of planned operations, and of a member that cannot serve them.

mod patroni;
mod stalls;

use e2e::Frozen;
use e2e::go_client::GoClient;
use e2e::prelude::*;
use etcd_client::{CompactionOptions, DeleteOptions};

use crate::support::edits::wait_reason;

fn gated() -> Value {
    json!({"clientGate": "Enabled"})
}

/// `make bench-clients` is the long form, and also judges how long requests take.
#[test]
fn alone_with_the_gate_no_request_fails_in_a_rollout_or_a_shrink_past_the_leader() {
    e2e::exclusive(async |test| {
        let demo = test.ready_cluster(gated()).await?;
        let mut seen = GoClient::during(&demo, demo.roll()).await?;
        demo.move_leader(2).await?;
        seen.add(GoClient::during(&demo, async { demo.resize(2).await.map(drop) }).await?);
        ensure!(seen.handovers.len() == 2, "{seen:?}");
        ensure!(seen.failed() == 0 && seen.losses.is_empty(), "{seen:?}");
        demo.verify_no_restarts().await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_without_the_gate_only_a_handover_fails_requests() {
    e2e::exclusive(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let seen = GoClient::during(&demo, demo.roll()).await?;
        let is_excused = |it: &e2e::go_client::Incident| it.is_in_handover || it.error.is_none();
        ensure!(seen.handovers.len() == 1, "{seen:?}");
        ensure!(
            seen.incidents.iter().all(is_excused) && seen.losses.is_empty(),
            "{seen:?}"
        );
        Ok(())
    });
}

#[test]
fn a_hold_that_nobody_follows_up_ends_by_itself() {
    e2e::shared(async |test| {
        let demo = test
            .ready_cluster(json!({"clientGate": "Enabled", "clusterSize": 1}))
            .await?;
        let (mut client, launcher) = (demo.client(0).await?, demo.launcher_target(0).await?);
        // Whoever asked then moves no leader and releases nothing, as if killed or cut off.
        let path = format!("/v1/hold?leader={:x}", demo.member_id(0).await?);
        let start = Instant::now();
        let answer = transport::post(&launcher, &path, Duration::from_secs(5)).await?;
        ensure!(answer.status.is_success(), "{:?}", answer.body);
        call(client.put("held", "", None)).await?;
        ensure!(
            start.elapsed() >= Duration::from_millis(450),
            "it was not held"
        );
        println!("the request was answered after {:?}", start.elapsed());
        demo.exec(0, &["etcdctl", "get", "held"]).await?;

        let arguments = demo.etcd(0).await?.arguments()?;
        ensure!(arguments.contains(&"--listen-client-urls=https://127.0.0.1:2384".into()));
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_handover_goes_on_past_a_gate_that_does_not_answer() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(gated()).await?;
        demo.move_leader(0).await?;
        let (writer, frozen) = (demo.writer().await?, Frozen::new(demo.launcher(1).await?)?);
        demo.delete_pod(0).await?;
        drop(frozen);
        ensure!(demo.leader().await? == 2);
        let log = demo.logs(2).await?;
        ensure!(log.contains(r#""has_moved":true"#), "it held nobody");
        demo.ready().await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_rollout_leaves_a_name_that_every_dns_cache_has_right() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"dnsCacheTime": null})).await?;
        let has_a_name = async || {
            for (pod, address) in demo.serving() {
                let found = tokio::net::lookup_host((demo.fqdn(pod) + ".", 2379)).await;
                if found.is_ok_and(|mut all| all.any(|it| it.ip() == address)) {
                    return Ok(());
                }
            }
            bail!("every name is stale")
        };
        wait("a name", has_a_name).await?;
        let roll = async {
            let waits = wait_reason(&demo, "Progressing", "RollingOut", "dnsCacheTime");
            tokio::try_join!(demo.roll(), waits)?;
            demo.roll().await
        };
        tokio::select! {
            outcome = roll => outcome,
            outcome = holds(3 * e2e::PATIENCE, "a name to work", has_a_name) => outcome,
        }
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_clients_are_sent_away_before_a_defragmentation() {
    e2e::exclusive(async |test| {
        let demo = test
            .ready_cluster(json!({"upkeep": {"defragment": false}}))
            .await?;
        demo.fill(200_000_000).await?;
        let mut client = demo.any_client().await?;
        let most = DeleteOptions::new().with_range("fill/6");
        let deleted = call(client.delete("fill/0", Some(most))).await?;
        let revision = deleted.header().context("no header")?.revision();
        call(client.compact(revision, Some(CompactionOptions::new().with_physical()))).await?;
        let seen = GoClient::during(&demo, async {
            demo.patch(json!({"upkeep": {"defragment": true}})).await?;
            for pod in 0..3 {
                wait("a defragmentation", async || {
                    ensure!(
                        demo.logs(pod)
                            .await?
                            .contains(r#""message":"defragmented""#)
                    );
                    Ok(())
                })
                .await?;
            }
            demo.ready().await.map(drop)
        })
        .await?;
        let is_excused = |it: &e2e::go_client::Incident| it.is_in_handover || it.error.is_none();
        ensure!(
            seen.incidents.iter().all(is_excused) && seen.losses.is_empty(),
            "{seen:?}"
        );
        ensure!(demo.logs(0).await?.contains("so that its clients move"));
        let reasons = demo.events().await?.into_iter().filter_map(|it| it.reason);
        ensure!(!Vec::from_iter(reasons).contains(&"MemberUnhealthy".into()));
        demo.verify_no_restarts().await
    });
}
