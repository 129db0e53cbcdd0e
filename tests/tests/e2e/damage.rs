//! Data that is damaged, and faults that only look like damage.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use e2e::prelude::*;

use crate::support::disk::{self, Files, halt, offsets, overwrite, truncate};
use crate::support::load::put_megabytes;
use crate::support::member::{wait_exits, wait_fatal, wait_reason};

/// The start of every key of the recording writer.
const WRITTEN: &str = "writer/";
/// A key that is written through a member shortly before it is harmed.
const MARK: &str = "before-the-harm";
const BBOLT_HEADER: u64 = 2 * 4096;

type Harm = fn(&Files) -> Result<()>;

fn flip_log(files: &Files) -> Result<()> {
    overwrite(&files.log(), offsets(&files.log(), WRITTEN)?[0], b"W")
}

/// Harms the followers in turn. Each harm comes with words of the fatal line that it causes, unless
/// the launcher sees it without starting etcd.
async fn replaces_after_each(test: &Test, harms: &[(Harm, Option<&str>)]) -> Result<()> {
    let demo = test.ready_cluster(json!({})).await?;
    let writer = demo.writer().await?;
    for (turn, (harm, fatal)) in harms.iter().enumerate() {
        let victim = (demo.leader().await? + 1 + turn % 2) % 3;
        let old = demo.member_id(victim).await?;
        call(demo.client(victim).await?.put(MARK, "", None)).await?;
        writer.wait_for_writes(10).await?;
        let halted = halt(&demo, victim).await?;
        harm(&halted.files)?;
        let harmed = fs::metadata(halted.files.data())?.ino();
        drop(halted);

        demo.wait_replaced(victim, old).await?;
        demo.ready().await?;
        let copy = Files::of(&demo, victim).await?.0.join("set-aside");
        ensure!(fs::metadata(copy)?.ino() == harmed, "the data was not kept");
        if let Some(words) = fatal {
            wait_fatal(&demo, victim, words).await?;
        }
    }
    demo.verify(writer).await
}

#[test]
fn a_missing_or_broken_log_gets_the_member_replaced() {
    // A member that has joined by a snapshot logs entries before it logs that the snapshot is
    // committed. With a cut between the two, etcd could not read the log at all.
    let cut: Harm = |it| {
        let mark = offsets(&it.log(), MARK)?.pop();
        truncate(&it.log(), mark.context("the log lacks the mark")?)
    };
    let harms: [(Harm, _); 3] = [
        (|it| Ok(fs::remove_dir_all(it.log_directory())?), None),
        (flip_log, Some("crc mismatch")),
        // etcd takes this for a torn write, and only the leader knows better.
        (cut, Some("tocommit")),
    ];
    e2e::shared(async |test| replaces_after_each(test, &harms).await);
}

#[test]
#[ignore = "long: make test-long"]
fn a_missing_or_broken_database_gets_the_member_replaced() {
    let garble: Harm = |it| overwrite(&it.database(), BBOLT_HEADER, &[0xaa; 1 << 18]);
    let alter_a_key: Harm = |it| {
        let found = offsets(&it.database(), WRITTEN)?;
        found
            .into_iter()
            .try_for_each(|offset| overwrite(&it.database(), offset, b"W"))
    };
    let harms: [(Harm, _); 4] = [
        (|it| Ok(fs::remove_file(it.database())?), None),
        (|it| truncate(&it.database(), BBOLT_HEADER), Some("fault")),
        (garble, Some("Page expected")),
        (alter_a_key, Some("inconsistency")),
    ];
    e2e::shared(async |test| replaces_after_each(test, &harms).await);
}

#[test]
fn a_volume_put_back_to_an_older_state_gets_the_member_replaced() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let victim = (demo.leader().await? + 1) % 3;
        let old = demo.member_id(victim).await?;

        let halted = halt(&demo, victim).await?;
        let (data, backup) = (halted.files.data(), halted.files.0.join("backup"));
        disk::copy(&data, &backup).await?;
        drop(halted);
        writer.wait_for_writes(10).await?;
        demo.wait_voters(3).await?;

        let halted = halt(&demo, victim).await?;
        fs::remove_dir_all(&data)?;
        fs::rename(&backup, &data)?;
        drop(halted);
        demo.wait_replaced(victim, old).await?;
        wait_fatal(&demo, victim, "tocommit").await?;
        demo.ready().await?;
        demo.verify(writer).await
    });
}

#[test]
fn without_a_quorum_damaged_data_stays_where_it_is() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        writer.wait_for_writes(10).await?;
        let before = demo.members().await?;

        let (one, two) = (halt(&demo, 1).await?, halt(&demo, 2).await?);
        flip_log(&one.files)?;
        let (database, hidden) = (two.files.database(), two.files.0.join("hidden"));
        fs::rename(&database, &hidden)?;
        let inventories = [one.files.inventory()?, two.files.inventory()?];
        drop((one, two));

        demo.wait_status_says(&["QuorumLost", "nothing is moved until"])
            .await?;
        wait_fatal(&demo, 1, "crc mismatch").await?;
        for (ordinal, part) in [(1, "write-ahead log"), (2, "database")] {
            let member = wait_reason(&demo, ordinal, "VolumeDamaged").await?;
            ensure!(member.message.contains(part), "{member:?}");
            ensure!(member.volume.as_deref() == Some("Damaged"), "{member:?}");
        }
        holds(Duration::from_secs(5), "the files stay", async || {
            for (ordinal, inventory) in (1..).zip(&inventories) {
                ensure!(Files::of(&demo, ordinal).await?.inventory()? == *inventory);
            }
            Ok(())
        })
        .await?;

        // One repair brings the quorum back, and that heals the other member.
        fs::rename(&hidden, &database)?;
        demo.wait_replaced(1, before[1].id).await?;
        demo.ready().await?;
        ensure!(demo.member_id(2).await? == before[2].id);
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn foreign_data_and_forbidden_files_are_left_untouched() {
    e2e::shared(async |test| {
        let other = test
            .create_named("other", json!({"clusterSize": 1}))
            .await?;
        let demo = test.ready_cluster(json!({})).await?;
        other.ready().await?;
        let writer = demo.writer().await?;
        let (before, files) = (demo.members().await?, Files::of(&demo, 2).await?);
        let is_left_alone = async |reason: &str| {
            let inventory = files.inventory()?;
            let member = wait_reason(&demo, 2, reason).await?;
            holds(Duration::from_secs(3), "nothing changes", async || {
                ensure!(demo.probe(2, "/readyz").await? == 503, "it is ready");
                ensure!(files.inventory()? == inventory, "its files changed");
                ensure!(demo.members().await? == before, "the members changed");
                Ok(())
            })
            .await?;
            anyhow::Ok(member)
        };

        let (halted, own) = (halt(&demo, 2).await?, files.0.join("own"));
        fs::rename(files.data(), &own)?;
        disk::copy(&halt(&other, 0).await?.files.data(), &files.data()).await?;
        drop(halted);
        let message = is_left_alone("ForeignData").await?.message;
        let foreign = other.ready().await?.cluster_id.context("no cluster ID")?;
        ensure!(message.contains(&foreign), "{message}");
        let halted = halt(&demo, 2).await?;
        fs::remove_dir_all(files.data())?;
        fs::rename(&own, files.data())?;
        drop(halted);
        demo.ready().await?;

        // The launcher itself is refused the log; only etcd is refused the database.
        for path in [files.log(), files.database()] {
            let (halted, owner) = (halt(&demo, 2).await?, fs::metadata(&path)?);
            chown(&path, Some(0), Some(0))?;
            drop(halted);
            is_left_alone("VolumeUnusable").await?;
            chown(&path, Some(owner.uid()), Some(owner.gid()))?;
            demo.ready().await?;
        }
        wait_fatal(&demo, 2, "permission denied").await?;
        ensure!(demo.members().await? == before, "the members changed");
        demo.verify(writer).await
    });
}

#[test]
fn a_full_disk_is_not_damage() {
    e2e::shared(async |test| {
        let demo = test.cluster("demo");
        demo.provide_small_volume(2, 160).await?;
        demo.provide_volume(0).await?;
        demo.provide_volume(1).await?;
        demo.create(json!({"storage": {"storageClassName": Cluster::MANUAL_CLASS}}))
            .await?;
        demo.ready().await?;
        let writer = demo.writer().await?;
        let (before, files) = (demo.members().await?, Files::of(&demo, 2).await?);
        let inventory = files.inventory()?;

        halt(&demo, 2).await?.fill()?;
        put_megabytes(&demo, 2).await?;

        wait_fatal(&demo, 2, "no space left on device").await?;
        wait_reason(&demo, 2, "DiskFull").await?;
        wait_exits(&demo, 2, 4).await?;
        fs::remove_file(files.filler())?;
        demo.ready().await?;
        ensure!(files.inventory()? == inventory, "its files changed");
        ensure!(demo.members().await? == before, "the members changed");
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_memory_limit_that_the_start_exceeds_is_not_damage() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let before = demo.members().await?;
        // A starting etcd reads its whole log into memory.
        put_megabytes(&demo, 32).await?;
        demo.patch(json!({"resources": {"limits": {"memory": "40Mi"}}}))
            .await?;
        // On cgroup v2 the container is killed whole, and the kubelet remembers only its last end.
        let is_killed_twice =
            |it: &e2e::status::MemberStatus| it.oom_kills >= 1 && it.restarts >= 2;
        let status = demo
            .wait_status("two OOM kills", |status| {
                status.members.iter().any(is_killed_twice)
            })
            .await?;
        let killed = status.members.iter().position(is_killed_twice);
        let victim = killed.context("no member was killed")?;
        let member = wait_reason(&demo, victim, "OutOfMemory").await?;
        ensure!(member.message.contains("limits.memory"), "{member:?}");
        writer.wait_for_writes(5).await?;

        // The kernel may pick the launcher too.
        demo.allow_restarts(victim);
        demo.patch(json!({"resources": null})).await?;
        demo.ready().await?;
        ensure!(!Files::of(&demo, victim).await?.has_set_aside());
        ensure!(demo.members().await? == before, "the members changed");
        demo.verify(writer).await
    });
}

/// The database lies on a device that has lost its end, so that reading it through etcd's memory map
/// faults just as a truncated one does.
#[test]
#[ignore = "long: make test-long"]
fn a_failing_disk_is_not_damage() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        put_megabytes(&demo, 2).await?;
        let (before, victim) = (demo.members().await?, (demo.leader().await? + 1) % 3);
        let (launcher, volume) = (demo.launcher(victim).await?, demo.volume(victim).await?);
        let node = launcher.status("PPid")?;
        let sh = async |script: &str| {
            let script = format!("cd '{}'; {script}", volume.display());
            lab::run("sh", &["-ec", &script]).await
        };
        let on_node = format!("nsenter --target {node} --mount");

        let halted = halt(&demo, victim).await?;
        let device = sh("mkdir disk; mv data/member/snap/db disk; ln -s ../../../disk/db data/member/snap/db
            mke2fs -q -t ext4 -O ^has_journal -b 4096 -d disk image 32M >&2; losetup --find --show image").await?;
        let device = device.trim();
        // The device is then freed with its last mount.
        sh(&format!(
            "{on_node} mount {device} $PWD/disk; losetup --detach {device}"
        ))
        .await?;
        let image = fs::read(volume.join("image"))?;
        let start =
            (image.chunks(4096)).position(|page| page[16..20] == 0xed0c_daed_u32.to_le_bytes());
        truncate(
            &volume.join("image"),
            start.context("no database")? as u64 * 4096 + BBOLT_HEADER,
        )?;
        sh(&format!("losetup --set-capacity {device}")).await?;
        // Only a new container sees the mount.
        demo.allow_restarts(victim);
        launcher.kill().await?;
        drop(halted);

        // Depending on the kernel, etcd hangs, or faults each time as it would on a truncated file.
        wait("etcd to fail on the disk", async || {
            let log = demo.logs(victim).await?;
            let faults = log.matches("etcd has exited").count();
            ensure!(faults >= 3 || log.contains("etcd does not start, and the volume is failing"));
            Ok(())
        })
        .await?;
        wait_reason(&demo, victim, "VolumeUnusable").await?;
        ensure!(demo.members().await? == before, "the members changed");

        fs::write(volume.join("image"), image)?;
        sh(&format!("losetup --set-capacity {device}")).await?;
        demo.ready().await?;
        ensure!(demo.members().await? == before, "the members changed");
        demo.verify(writer).await
    });
}
