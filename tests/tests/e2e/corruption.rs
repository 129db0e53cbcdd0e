//! Members whose data differs, whoever leads and whoever starts.

use e2e::prelude::*;
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, GetOptions, Txn, TxnOp};
use rustix::fs::{Advice, fadvise};

use crate::support::disk::{Files, offsets, overwrite};
use crate::support::member::wait_fatal;

const RIGHT: &str = "as-it-was-written";
const WRONG: &str = "As-it-was-written";

async fn with_a_canary(test: &Test, name: &str, spec: Value) -> Result<Cluster> {
    let demo = test.create_named(name, spec).await?;
    demo.ready().await?;
    call(demo.any_client().await?.put("canary", RIGHT, None)).await?;
    Ok(demo)
}

async fn canary(cluster: &Cluster, pod: usize) -> Result<String> {
    let local = Some(GetOptions::new().with_serializable());
    let read = call(cluster.client(pod).await?.get("canary", local)).await?;
    Ok(read
        .kvs()
        .first()
        .context("it has no such key")?
        .value_str()?
        .into())
}

/// Changes the value's bytes under the running etcd. Start a writer only afterwards: writes reuse the
/// database's pages, and the wrong one would be hit.
async fn alter(cluster: &Cluster, pod: usize, from: &str, to: &str) -> Result<()> {
    let database = Files::of(cluster, pod).await?.database();
    wait("the member to serve another value", async || {
        for offset in offsets(&database, from).unwrap_or_default() {
            overwrite(&database, offset, to.as_bytes())?;
        }
        if canary(cluster, pod).await? == to {
            return Ok(());
        }
        // etcd 3.5 answers from a copy of its write buffer until the next write.
        call(cluster.any_client().await?.put("other", "", None)).await?;
        bail!("it serves the same one")
    })
    .await
}

/// Corrupts a member, lets `trigger` bring that to light, and checks that it alone is replaced.
async fn only_the_corrupt_goes(
    demo: &Cluster,
    victim: usize,
    trigger: impl AsyncFnOnce(&e2e::Writer) -> Result<()>,
) -> Result<()> {
    let mut sound = demo.members().await?;
    let (size, old) = (sound.len(), sound.remove(victim).id);
    alter(demo, victim, RIGHT, WRONG).await?;
    let writer = demo.writer().await?;
    trigger(&writer).await?;
    demo.wait_replaced(victim, old).await?;
    demo.ready().await?;
    let after = demo.members().await?;
    ensure!(
        sound.iter().all(|it| after.contains(it)),
        "a sound member was replaced"
    );
    for pod in 0..size {
        ensure!(
            canary(demo, pod).await? == RIGHT,
            "pod {pod} serves the wrong value"
        );
        ensure!(Files::of(demo, pod).await?.has_set_aside() == (pod == victim));
    }
    demo.verify(writer).await
}

async fn a_sound_follower_restarts(
    test: &Test,
    name: &str,
    size: usize,
    version: &str,
) -> Result<()> {
    let mut spec = json!({"clusterSize": size, "version": version});
    // When etcd 3.5 starts, it compares itself only with the peers that its last snapshot lists.
    if version == lab::ETCD_VERSIONS[0] {
        spec["config"] = json!({"snapshot-count": 10});
    }
    let demo = with_a_canary(test, name, spec).await?;
    let leader = demo.leader().await?;
    let follower = (leader + 1) % size;
    only_the_corrupt_goes(&demo, leader, async |writer| {
        writer.wait_for_writes(20).await?;
        demo.etcd(follower).await?.kill().await?;
        wait_fatal(&demo, follower, "found data inconsistency").await
    })
    .await
}

#[test]
fn a_corrupt_leader_is_replaced_and_not_the_follower_that_finds_it() {
    e2e::shared(async |test| {
        a_sound_follower_restarts(test, "demo", 3, lab::ETCD_VERSIONS[1]).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_corrupt_leader_is_replaced_among_five_and_on_each_version() {
    e2e::shared(async |test| {
        let [oldest, _, newest] = lab::ETCD_VERSIONS;
        a_sound_follower_restarts(test, "five", 5, newest).await?;
        a_sound_follower_restarts(test, "three", 3, oldest).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_corrupt_leader_is_not_copied_to_new_members() {
    e2e::shared(async |test| {
        let demo = with_a_canary(test, "demo", json!({})).await?;
        let grow = async |_: &_| demo.patch(json!({"clusterSize": 5})).await;
        only_the_corrupt_goes(&demo, demo.leader().await?, grow).await?;
        ensure!(canary(&demo, 3).await? == RIGHT && canary(&demo, 4).await? == RIGHT);
        Ok(())
    });
}

/// etcd compares hashes once a minute, so the two clusters share that wait.
#[test]
#[ignore = "long: make test-long"]
fn a_corrupt_alarm_gets_the_corrupt_member_replaced() {
    e2e::shared(async |test| {
        let corrupt = async |name: &str, version: &str, steps_from_leader: usize| {
            let demo = with_a_canary(test, name, json!({"version": version})).await?;
            let victim = (demo.leader().await? + steps_from_leader) % 3;
            // A compaction takes the hashes that are compared.
            only_the_corrupt_goes(&demo, victim, async |writer| {
                let first = writer.record().acknowledged[0].revision;
                call(demo.any_client().await?.compact(first, None))
                    .await
                    .map(drop)
            })
            .await?;
            let logs = futures::future::try_join_all((0..3).map(|it| demo.logs(it))).await?;
            ensure!(
                logs.concat().contains("clear the CORRUPT alarm"),
                "there was no alarm"
            );
            Ok(())
        };
        let [oldest, _, newest] = lab::ETCD_VERSIONS;
        futures::try_join!(corrupt("follower", oldest, 1), corrupt("leader", newest, 0)).map(drop)
    });
}

/// Only the compaction's hash has the wrong value, and etcd would raise its alarm each minute.
#[test]
#[ignore = "long: make test-long"]
fn a_member_is_replaced_although_its_wrong_value_has_been_overwritten() {
    e2e::shared(async |test| {
        let demo = with_a_canary(test, "demo", json!({})).await?;
        let victim = (demo.leader().await? + 1) % 3;
        only_the_corrupt_goes(&demo, victim, async |_| {
            let mut client = demo.any_client().await?;
            let written = call(client.put("canary", RIGHT, None)).await?;
            let revision = written.header().context("no header")?.revision();
            call(client.compact(revision, None)).await.map(drop)
        })
        .await
    });
}

#[test]
fn on_3_5_clearing_one_alarm_leaves_the_other_in_force() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 2, "version": lab::ETCD_VERSIONS[0]});
        let demo = with_a_canary(test, "demo", spec).await?;
        // Two members that differ have no majority, so the CORRUPT alarm stays.
        alter(&demo, 1, RIGHT, WRONG).await?;
        let (client, member) = (demo.client(0).await?, demo.member_id(0).await?);
        for (kind, member) in [(AlarmType::Corrupt, 0), (AlarmType::Nospace, member)] {
            let mut options = AlarmOptions::new();
            options.with_member(member);
            call(
                client
                    .clone()
                    .alarm(AlarmAction::Activate, kind, Some(options)),
            )
            .await?;
        }
        let refuses = async |words: &str| {
            let outcome = call(client.clone().put("more", "", None)).await;
            let refusal = format!("{:#}", outcome.err().context("a write was taken")?);
            ensure!(refusal.contains(words), "{refusal}");
            Ok(())
        };
        holds(Duration::from_secs(6), "writes are refused", async || {
            refuses("etcdserver").await
        })
        .await?;

        demo.wait_status_says(&["the alarm CORRUPT", "no majority of the voters agrees"])
            .await?;

        demo.patch(json!({"upkeep": {"clearNoSpace": false}}))
            .await?;
        wait("the pods to mount that", async || {
            for pod in 0..2 {
                ensure!(demo.logs(pod).await?.contains(r#"clearNoSpace\":false"#));
            }
            Ok(())
        })
        .await?;
        alter(&demo, 1, WRONG, RIGHT).await?;
        demo.wait_status_says(&["the alarm NOSPACE", "turned off"])
            .await?;
        refuses("database space exceeded").await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_database_that_left_the_page_cache_is_read_before_etcd_hashes_it() {
    const BYTES: usize = 60_000_000;
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        // The kernel keeps what etcd has mapped, and a commit maps only the leaf that it appends to.
        for batch in 0..BYTES / 1_000_000 {
            let put = |key| TxnOp::put(format!("{batch:02}/{key:02}"), [0; 10_000], None);
            let txn = Txn::new().and_then((0..100).map(put).collect::<Vec<_>>());
            call(demo.any_client().await?.txn(txn)).await?;
        }
        let mut before = Vec::new();
        for pod in [0, 2] {
            let database = std::fs::File::open(Files::of(&demo, pod).await?.database())?;
            database.sync_all()?;
            fadvise(&database, 0, None, Advice::DontNeed)?;
            let launcher = demo.launcher(pod).await?;
            before.push((pod, launcher, launcher.disk_reads()?));
        }

        let old = demo.member_id(1).await?;
        demo.lose_volume(1).await?;
        demo.wait_replaced(1, old).await?;
        // It reads nothing from the disk if the pages were not dropped, or if etcd came first.
        for (pod, launcher, before) in before {
            let read = launcher.disk_reads()? - before;
            ensure!(
                read > BYTES as u64 / 2,
                "launcher {pod} read {read} bytes from its disk"
            );
        }
        Ok(())
    });
}
