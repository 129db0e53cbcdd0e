//! A fault at each step of a move. It ends, or the source takes writes and nothing has opened.

use e2e::{Process, wait_closely};
use etcd_client::{AlarmAction, AlarmType};

use super::super::switch::{hold_the_switch, release_the_switch};
use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Checking,
    Fenced,
    Prepared,
    Switched,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Job,
    Seed,
    Controller,
    Leader,
    Disarm,
    Delete,
}

const EVERY_STEP: [Step; 4] = [Step::Checking, Step::Fenced, Step::Prepared, Step::Switched];

/// The processes of this test's Jobs.
fn movers(test: &Test) -> Result<Vec<Process>> {
    let seed = format!("--to={}", test.cluster("demo").fqdn(0));
    let is_ours = |it: &Process| {
        it.arguments()
            .is_ok_and(|it| it.contains(&seed) && it[1] == "move")
    };
    Ok(Process::all()?.filter(is_ours).collect())
}

async fn reach(test: &Test, source: &Client, name: &str, step: Step) -> Result<()> {
    wait_closely(&format!("{step:?}"), async || {
        let restore = async || test.resources(KIND).get(name).await;
        let is_there = match step {
            Step::Checking => !movers(test)?.is_empty(),
            Step::Fenced => {
                let alarms = call(
                    source
                        .clone()
                        .alarm(AlarmAction::Get, AlarmType::None, None),
                )
                .await?;
                !alarms.alarms().is_empty()
            }
            Step::Prepared => (restore().await?.metadata.annotations.unwrap_or_default())
                .contains_key("etcdlauncher.io/switches-to"),
            Step::Switched => restore().await?.data["status"]["clusterId"].is_string(),
        };
        ensure!(is_there, "it is not there");
        Ok(())
    })
    .await
}

async fn survives(test: &Test, fault: Fault, steps: &[Step]) -> Result<()> {
    let demo = test.create(json!({"clusterSize": 1})).await?;
    let old = test.as_bitnami(lab::DEFAULT_ETCD, |_| {}).await?;
    // So that the snapshot takes a moment.
    old.fill(30 << 20).await?;
    for &step in steps {
        let name = &format!("{step:?}").to_lowercase();
        demo.ready().await?;
        old.wait_voters(3).await?;
        let (before, writer, leader) =
            (pin(&demo).await?, old.writer().await?, old.leader().await?);
        let follower = (leader + 1) % 3;
        let mut source = old.client(follower).await?;
        let (seed, leader) = (demo.launcher(0).await?, old.etcd(leader).await?);
        let disarm = async || old.exec(follower, &["etcdctl", "alarm", "disarm"]).await;
        if step != Step::Switched {
            hold_the_switch(test).await?;
        }
        let etcd = json!({"endpoints": ["http://old:2379"], "fence": true});
        ask(test, name, json!({"type": "Etcd", "etcd": etcd})).await?;
        reach(test, &source, name, step).await?;
        match fault {
            Fault::Job => movers(test)?.first().context("no Job runs")?.kill().await?,
            Fault::Seed => seed.kill().await?,
            Fault::Leader => leader.kill().await?,
            Fault::Controller => test.stop_controller().await?,
            Fault::Disarm => {
                ensure!(disarm().await?.contains("CORRUPT"), "there was no fence");
                writer.wait_for_writes(30).await?;
            }
            Fault::Delete => drop(
                test.kubectl(&["delete", KIND, name, "--wait=false"])
                    .await?,
            ),
        }
        if step != Step::Switched {
            release_the_switch(test).await?;
        }
        if fault == Fault::Controller {
            test.start_controller().await?;
        }
        let status = wait("the move to be over", async || {
            let Some(restore) = test.resources(KIND).get_opt(name).await? else {
                return Ok(Value::Null);
            };
            let status = &restore.data["status"];
            let is_over = status["phase"] == "Succeeded" || status["phase"] == "Failed";
            ensure!(is_over && restore.metadata.finalizers.is_none(), "{status}");
            Ok(status.clone())
        })
        .await?;
        let said = &condition(&status, "Complete")["message"];
        println!("{fault:?} at {step:?}: {said}; {}", status["fence"]);
        demo.ready().await?;
        let has_opened = pin(&demo).await? != before;
        // Otherwise it may fail or go on, by where the fault has met it.
        match (fault, step) {
            (_, Step::Switched) | (Fault::Job | Fault::Controller, _) => {
                ensure!(has_opened, "{status}")
            }
            (Fault::Delete, _) => ensure!(!has_opened, "a deleted request has switched"),
            _ => ensure!(has_opened == (status["phase"] == "Succeeded"), "{status}"),
        }
        if has_opened {
            // During an election, a write gets no answer at all.
            wait("the source to have a leader", async || {
                call(source.get("any", None)).await
            })
            .await?;
            refuses_writes(&mut source).await?;
            ensure!(
                missing(&demo, &writer.stop()).await? == 0,
                "writes are lost"
            );
            disarm().await?;
        } else {
            writer.wait_for_writes(3).await?;
            old.verify_on(&[follower], &writer.stop()).await?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "long: make test-long"]
fn the_job_is_killed() {
    e2e::shared(async |test| survives(test, Fault::Job, &EVERY_STEP[..3]).await);
}

#[test]
#[ignore = "long: make test-long"]
fn the_seed_is_killed() {
    e2e::shared(async |test| survives(test, Fault::Seed, &EVERY_STEP).await);
}

#[test]
#[ignore = "long: make test-long"]
fn the_sources_leader_is_killed() {
    e2e::shared(async |test| survives(test, Fault::Leader, &EVERY_STEP).await);
}

#[test]
#[ignore = "long: make test-long"]
fn alone_the_controller_is_stopped() {
    e2e::exclusive(async |test| survives(test, Fault::Controller, &EVERY_STEP).await);
}

#[test]
#[ignore = "long: make test-long"]
fn the_fence_is_disarmed_by_hand() {
    e2e::shared(async |test| survives(test, Fault::Disarm, &EVERY_STEP[1..3]).await);
}

#[test]
#[ignore = "long: make test-long"]
fn the_request_is_deleted() {
    e2e::shared(async |test| survives(test, Fault::Delete, &EVERY_STEP).await);
}
