//! Founding and joining when pods are late, or die halfway.

use e2e::prelude::*;
use e2e::{Member, PATIENCE};
use etcd_client::MemberAddOptions;
use membership::{Ordinal, Report};

use crate::support::disk::wipe;
use crate::support::member::{wait_mounted, wait_new_launcher};
use crate::support::placement::{addresses, with_three_volumes};

#[test]
#[ignore = "long: make test-long"]
fn any_pod_may_be_late() {
    e2e::shared(async |test| {
        let one_is_late = async |late: usize| {
            let demo = test.cluster(&format!("late{late}"));
            for ordinal in (0..3).filter(|it| *it != late) {
                demo.provide_volume(ordinal).await?;
            }
            demo.create(json!({"storage": {"storageClassName": Cluster::MANUAL_CLASS}}))
                .await?;
            wait("the punctual pods to run", async || {
                demo.launcher((late + 1) % 3).await
            })
            .await?;
            holds(
                Duration::from_secs(20),
                "the late pod has not started",
                async || {
                    ensure!(demo.ip(late).await.is_err() && !demo.status().await?.is("Ready"));
                    Ok(())
                },
            )
            .await?;
            demo.provide_volume(late).await?;
            demo.ready().await?;
            demo.verify_sizes(&[3]).await?;
            demo.verify(demo.writer().await?).await
        };
        futures::future::try_join_all((0..3).map(one_is_late)).await?;
        Ok(())
    });
}

/// An add whose reply is lost leaves a learner that the steward does not know it added. The test
/// makes that same call behind the steward's back.
#[test]
#[ignore = "long: make test-long"]
fn an_add_unknown_to_the_steward_is_resumed() {
    e2e::shared(async |test| {
        let demo = with_three_volumes(test).await?;
        let writer = demo.writer().await?;
        demo.patch(json!({"clusterSize": 4})).await?;
        wait_mounted(&demo, 4).await?;
        let url = format!("https://{}:2380", demo.fqdn(3));
        let added = wait("etcd to accept a learner", async || {
            let learner = MemberAddOptions::new().with_is_learner();
            call(
                demo.any_client()
                    .await?
                    .member_add([url.as_str()], Some(learner)),
            )
            .await
        })
        .await?;
        demo.provide_volume(3).await?;
        demo.resize(4).await?;
        ensure!(
            Some(demo.member_id(3).await?) == added.member().map(|it| it.id()),
            "the learner was not taken up"
        );
        demo.verify_sizes(&[4]).await?;
        demo.verify(writer).await
    });
}

#[test]
fn a_join_survives_kills_at_each_stage() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let (before, voters) = (demo.members().await?, addresses(&demo).await?);

        // With no way to the peer port, the joiner is added but cannot start.
        test.filter(&format!(
            "ip daddr {voters} ip saddr != {voters} tcp dport 2380 reject with tcp reset"
        ))
        .await?;
        demo.patch(json!({"clusterSize": 4})).await?;
        wait_for_learner(&demo, "").await?;
        kill_joiner_and_steward(&demo).await?;
        wait_for_learner(&demo, "").await?;

        // With no report from the joiner, it starts but is not promoted.
        let_each_voter_recognize_the_joiner(&demo).await?;
        test.refilter(&format!(
            "ip saddr {voters} ip daddr != {voters} tcp dport 2383 reject with tcp reset"
        ))
        .await?;
        wait_for_learner(&demo, "demo-3").await?;
        kill_joiner_and_steward(&demo).await?;
        wait_for_learner(&demo, "demo-3").await?;

        test.unblock().await?;
        demo.resize(4).await?;
        ensure!(
            demo.members().await?[..3] == before,
            "the first three members changed"
        );
        demo.verify(writer).await
    });
}

async fn wait_for_learner(demo: &Cluster, name: &str) -> Result<()> {
    let members: Vec<Member> = wait(&format!("a learner named {name:?}"), async || {
        let members = demo.members().await?;
        ensure!(
            members.iter().any(|it| it.learner && it.name == name),
            "etcd lists {members:?}"
        );
        Ok(members)
    })
    .await?;
    ensure!(members.len() == 4, "there is an extra member: {members:?}");
    Ok(())
}

/// A joiner starts only if the leader has had a report from its present launcher, and any voter may
/// come to lead. A follower would take a minute to ask for one.
async fn let_each_voter_recognize_the_joiner(demo: &Cluster) -> Result<()> {
    let details = async |ordinal| {
        let target = demo.launcher_target(ordinal).await?;
        let report: Report = transport::get_json(&target, "/v1/report", PATIENCE).await?;
        anyhow::Ok(report.details)
    };
    for voter in 0..3 {
        wait(
            &format!("pod {voter} to recognize the joiner"),
            async || {
                demo.move_leader(voter).await?;
                let instance = details(3).await?.instance.context("it has no instance")?;
                let known = details(voter).await?.peer_instances;
                ensure!(
                    known.get(&Ordinal(3)) == Some(&instance),
                    "it knows {known:?}"
                );
                Ok(())
            },
        )
        .await?;
    }
    Ok(())
}

async fn kill_joiner_and_steward(demo: &Cluster) -> Result<()> {
    let mut killed = Vec::new();
    for ordinal in [3, demo.leader().await?] {
        demo.allow_restarts(ordinal);
        let launcher = wait("the launcher to run", async || demo.launcher(ordinal).await).await?;
        launcher.signal(Signal::KILL)?;
        killed.push((ordinal, launcher));
    }
    for (ordinal, launcher) in killed {
        wait_new_launcher(demo, ordinal, launcher).await?;
    }
    Ok(())
}

#[test]
#[ignore = "long: make test-long"]
fn a_small_learner_that_misses_its_name_in_a_snapshot_is_restarted() {
    e2e::shared(async |test| {
        let is_restarted = join_by_snapshot(test, 1).await?;
        ensure!(is_restarted, "it was left to wait");
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_snapshot_is_enough_to_join_an_idle_cluster() {
    e2e::shared(async |test| {
        let is_restarted = join_by_snapshot(test, 12_000).await?;
        ensure!(!is_restarted, "its database was too large for a restart");
        Ok(())
    });
}

/// The snapshot holds the learner's own name, and no client's entry follows it. Left at that, etcd
/// never finds that it has published the name, and never serves. True if the launcher restarted it.
async fn join_by_snapshot(test: &Test, value_bytes: usize) -> Result<bool> {
    let demo = test.ready_cluster(json!({})).await?;
    demo.move_leader(0).await?;
    // Beyond what etcd keeps in memory for a slow member, and its limit on unapplied entries.
    let leader = demo.client(0).await?;
    for _ in 0..60 {
        let put = async |_| {
            wait("a write", async || {
                call(leader.kv_client().put("k", vec![0; value_bytes], None)).await
            })
            .await
        };
        futures::future::try_join_all((0..100).map(put)).await?;
    }
    let record = demo.writer().await?.stop();

    // A snapshot needs a connection of its own, while the learner's streams carry the rest.
    let (old, joiner) = (demo.member_id(2).await?, demo.ip(2).await?);
    test.filter(&format!(
        "ip daddr {joiner} tcp dport 2380 reject with tcp reset"
    ))
    .await?;
    wipe(&demo, 2).await?;
    let learner = wait("the learner to publish its name", async || {
        let mut members = demo.members().await?.into_iter();
        let found = members.find(|it| it.name == demo.pod_name(2) && it.id != old);
        found.context("it has not")
    })
    .await?;
    let has_loaded = async || anyhow::Ok(demo.logs(2).await?.contains("applied snapshot"));
    ensure!(
        learner.learner && !has_loaded().await?,
        "it was not held up"
    );
    test.unblock().await?;

    ensure!(
        demo.wait_replaced(2, old).await? == learner.id,
        "that learner was given up"
    );
    ensure!(has_loaded().await?, "it needed no snapshot");
    demo.ready().await?;
    demo.verify_record(&record).await?;
    Ok(demo.logs(2).await?.contains("restarting the learner"))
}
