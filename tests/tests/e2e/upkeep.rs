//! The chores that members do unasked: defragmenting, and clearing NOSPACE.

use e2e::prelude::*;
use etcd_client::{CompactionOptions, DeleteOptions, GetOptions};

use crate::support::disk::Files;
use crate::support::edits::wait_reason;

const MIB: i64 = 1 << 20;

async fn put(cluster: &Cluster, key: &str) -> Result<()> {
    put_sized(cluster, key, 500_000).await
}

async fn put_sized(cluster: &Cluster, key: &str, bytes: usize) -> Result<()> {
    let mut client = cluster.any_client().await?;
    call(client.put(key, vec![b'x'; bytes], None))
        .await
        .map(drop)
}

/// Writes until etcd says that there is no space.
async fn fill(cluster: &Cluster, bytes: usize, key: impl Fn(usize) -> String) -> Result<()> {
    for number in 0..500 {
        let outcome = put_sized(cluster, &key(number), bytes).await;
        if outcome.is_err_and(|it| format!("{it:#}").contains("database space exceeded")) {
            return Ok(());
        }
    }
    bail!("the quota was never reached")
}

async fn wait_size_below(cluster: &Cluster, ordinal: usize, bytes: i64) -> Result<()> {
    wait("the database to shrink", async || {
        let size = call(cluster.client(ordinal).await?.status())
            .await?
            .db_size();
        ensure!(size < bytes, "it has {size} bytes");
        Ok(())
    })
    .await
}

#[test]
#[ignore = "long: make test-long"]
fn no_space_is_cleared_unaided_or_by_a_larger_quota() {
    e2e::shared(async |test| {
        let spec =
            json!({"config": {"quota-backend-bytes": 8 * MIB}, "upkeep": {"clearNoSpace": false}});
        let demo = test.ready_cluster(spec).await?;
        let writer = demo.writer().await?;
        // Large values can leave so many free pages that a defragmentation alone ends the alarm.
        // These fill the file with history, which must be compacted.
        fill(&demo, 50_000, |_| "same".into()).await?;
        wait_reason(&demo, "Degraded", "Alarm", "turned off").await?;
        demo.patch(json!({"upkeep": null})).await?;
        wait_reason(&demo, "Progressing", "Defragmenting", "on purpose").await?;
        let one_at_a_time = holds(e2e::PATIENCE, "two members serve", async || {
            ensure!(demo.serving().len() >= 2, "{:?} serve", demo.serving());
            Ok(())
        });
        tokio::select! {
            outcome = writer.wait_for_writes(5) => outcome?,
            outcome = one_at_a_time => bail!("the alarm was not cleared: {outcome:?}"),
        }
        for ordinal in 0..3 {
            wait_size_below(&demo, ordinal, 8 * MIB / 10 * 8).await?;
        }

        // A defragmentation packs even live keys tighter, which may clear the alarm once or twice.
        wait("the quota to be too small for the live keys", async || {
            let round = fastrand::u32(..);
            fill(&demo, 500_000, |number| format!("live/{round}/{number}")).await?;
            let status = demo.status().await?.text();
            ensure!(status.contains("raise quota-backend-bytes"), "{status}");
            Ok(())
        })
        .await?;
        demo.patch(json!({"config": {"quota-backend-bytes": 64 * MIB}}))
            .await?;
        demo.ready().await?;
        put(&demo, "more").await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_defragmentation_waits_for_room_on_the_disk() {
    e2e::shared(async |test| {
        test.cluster("demo").provide_volume(0).await?;
        test.cluster("demo").provide_small_volume(1, 256).await?;
        let spec = json!({
            "clusterSize": 2,
            "storage": {"storageClassName": Cluster::MANUAL_CLASS},
            "config": {"quota-backend-bytes": 32 * MIB},
        });
        let demo = test.ready_cluster(spec).await?;
        let writer = demo.writer().await?;
        let (mut client, mut other) = (demo.client(0).await?, demo.client(1).await?);
        for key in 0..24 {
            put(&demo, &format!("live/{key}")).await?;
        }
        // Each member is due at four fifths of the quota, and each lays its file out in its own
        // way. Small values keep the two close, so that neither reaches the quota.
        for member in [&mut client.clone(), &mut other] {
            while call(member.status()).await?.db_size() < 26 * MIB {
                call(client.put("same", vec![b'x'; 100_000], None)).await?;
            }
        }
        // That leaves room for the log's next segment, but not for a copy of the live keys too.
        let ballast = Files::of(&demo, 1).await?.0.join("ballast");
        let disk = rustix::fs::statvfs(ballast.parent().context("no volume")?)?;
        std::fs::write(
            &ballast,
            vec![1; (disk.f_bavail * disk.f_frsize - 75_000_000) as usize],
        )?;
        let revision = writer
            .record()
            .acknowledged
            .last()
            .context("no write")?
            .revision;
        call(client.compact(revision, None)).await?;

        wait_reason(
            &demo,
            "Degraded",
            "UpkeepBlocked",
            "not defragmenting pod 1",
        )
        .await?;
        wait_size_below(&demo, 0, 20 * MIB).await?;
        let skipped = call(demo.client(1).await?.status()).await?.db_size();
        ensure!(skipped > 25 * MIB, "pod 1 has only {skipped} bytes");
        std::fs::remove_file(ballast)?;
        wait_size_below(&demo, 1, 20 * MIB).await?;
        demo.ready().await?;
        demo.verify(writer).await
    });
}

/// Fills the database to this size, deletes it all, and compacts.
async fn leave_free_pages(cluster: &Cluster, ordinal: usize, bytes: i64) -> Result<i64> {
    let mut client = cluster.client(ordinal).await?;
    let mut keys = 0..1000;
    while call(client.status()).await?.db_size() < bytes {
        let key = format!(
            "live/{}",
            keys.next().context("the database does not grow")?
        );
        call(client.put(key, vec![b'x'; 100_000], None)).await?;
        // etcd counts a write only once it is committed to the file, which hashing forces.
        call(client.hash()).await?;
    }
    let deleted = call(client.delete("live/", Some(DeleteOptions::new().with_prefix()))).await?;
    let revision = deleted.header().context("no header")?.revision();
    call(client.compact(revision, Some(CompactionOptions::new().with_physical()))).await?;
    Ok(revision)
}

#[test]
fn a_lone_member_refuses_no_write_for_space_that_is_free() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 1, "config": {"quota-backend-bytes": 16 * MIB}});
        let demo = test.ready_cluster(spec).await?;
        let revision = leave_free_pages(&demo, 0, 15 * MIB).await?;
        wait_size_below(&demo, 0, MIB).await?;
        let mut client = demo.client(0).await?;
        for _ in 0..2 {
            call(client.put("large", vec![b'x'; 1_400_000], None)).await?;
        }
        let earlier = Some(
            GetOptions::new()
                .with_revision(revision + 1)
                .with_keys_only(),
        );
        call(client.get("large", earlier)).await.map(drop)
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_defragmentation_waits_for_a_snapshot_that_is_being_read() {
    e2e::shared(async |test| {
        let config = json!({"quota-backend-bytes": 32 * MIB});
        let spec = json!({"clusterSize": 2, "config": config, "upkeep": {"defragment": false}});
        let demo = test.ready_cluster(spec).await?;
        let (writer, follower) = (demo.writer().await?, 1 - demo.leader().await?);
        leave_free_pages(&demo, follower, 27 * MIB).await?;
        let mut client = demo.client(follower).await?;
        wait("the pages to be free", async || {
            ensure!(call(client.status()).await?.raft_used_db_size() < MIB);
            Ok(())
        })
        .await?;
        let mut snapshot = call(demo.client(follower).await?.snapshot()).await?;
        call(snapshot.message()).await?;

        demo.patch(json!({"upkeep": null})).await?;
        holds(Duration::from_secs(12), "the member serves", async || {
            call(client.put("more", "", None)).await?;
            ensure!(call(client.status()).await?.db_size() >= 27 * MIB);
            ensure!(demo.serving().len() == 2, "it has left the Service");
            Ok(())
        })
        .await?;
        while call(snapshot.message()).await?.is_some() {}
        wait_size_below(&demo, follower, 13 * MIB).await?;
        demo.verify(writer).await
    });
}
