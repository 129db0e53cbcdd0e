//! Members that lose their volume or their place, with a quorum left and without.

use e2e::prelude::*;

use crate::support::disk::{Files, halt, stay_empty, wipe};
use crate::support::member::{
    lose_volumes, wait_fatal, wait_mounted, wait_new_launcher, wait_reason,
};

const A_WHILE: Duration = Duration::from_secs(4);

#[test]
#[ignore = "long: make test-long"]
fn lost_volumes_are_replaced_also_the_leaders_and_two_of_five() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let lose = async |victims: &[usize]| {
            let before = lose_volumes(&demo, victims).await?;
            demo.ready().await?;
            let kept = demo.members().await?;
            let kept = kept.iter().filter(|it| before.contains(it)).count();
            ensure!(kept == before.len() - victims.len(), "others were replaced");
            Ok(())
        };
        demo.move_leader(1).await?;
        lose(&[0]).await?;
        lose(&[demo.leader().await?]).await?;
        demo.resize(5).await?;
        lose(&[2, 4]).await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_member_removed_by_hand_rejoins_after_five_failed_starts() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let victim = (demo.leader().await? + 1) % 3;
        let (old, address) = (demo.member_id(victim).await?, demo.ip(victim).await?);

        // Open connections stay, so the member hears of its removal. Its replacement cannot start.
        test.filter(&format!(
            "ip saddr {address} tcp dport 2380 tcp flags syn reject with tcp reset"
        ))
        .await?;
        wait("etcdctl to remove the member", async || {
            let id = format!("{old:x}");
            demo.exec((victim + 1) % 3, &["etcdctl", "member", "remove", &id])
                .await
        })
        .await?;
        wait_fatal(&demo, victim, "cannot fetch cluster info").await?;
        ensure!(Files::of(&demo, victim).await?.has_set_aside());
        wait("five failed starts", async || {
            let log = demo.logs(victim).await?;
            ensure!(
                log.matches("joining as a learner").count() > 5,
                "fewer so far"
            );
            Ok(())
        })
        .await?;
        let members = demo.members().await?;
        let voters = members.iter().filter(|it| !it.learner).count();
        ensure!(voters == 2 && members.len() <= 3, "etcd lists {members:?}");
        writer.wait_for_writes(5).await?;
        ensure!(demo.status().await?.is("Available"));

        test.unblock().await?;
        demo.wait_replaced(victim, old).await?;
        demo.ready().await?;
        demo.verify(writer).await
    });
}

#[test]
fn a_wiped_seed_that_is_cut_off_founds_nothing_and_joins_before_a_shrink() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        demo.move_leader(1).await?;
        let before = demo.members().await?;
        let others = [demo.ip(1).await?, demo.ip(2).await?];
        test.block(&[demo.ip(0).await?], &others, Block::Drop)
            .await?;
        let (halted, launcher) = (halt(&demo, 0).await?, demo.launcher(0).await?);
        std::fs::remove_dir_all(halted.files.data())?;
        demo.allow_restarts(0);
        launcher.signal(Signal::KILL)?;
        wait_new_launcher(&demo, 0, launcher).await?;
        wait_reason(&demo, 0, "VolumeLost").await?;
        stay_empty(&demo, &[0], A_WHILE).await?;

        // Now its roster even says that it is the whole cluster.
        demo.patch(json!({"clusterSize": 1})).await?;
        wait_mounted(&demo, 1).await?;
        stay_empty(&demo, &[0], A_WHILE).await?;
        ensure!(demo.members().await? == before, "the members changed");
        writer.wait_for_writes(5).await?;

        test.unblock().await?;
        demo.wait_replaced(0, before[0].id).await?;
        demo.resize(1).await?;
        demo.verify(writer).await
    });
}

#[test]
fn no_empty_cluster_forms_when_the_quorum_and_then_the_data_is_lost() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let pin = demo.status().await?.cluster_id;
        let written = demo.writer().await?.stop().acknowledged[0].revision;
        let wait_lost = async |reason: &str| {
            let has_reason = |status: &e2e::Status| {
                let available = status.condition("Available");
                available.is_ok_and(|it| it.status == "False" && it.reason == reason)
            };
            demo.wait_status(reason, has_reason).await
        };

        demo.wait_voters(3).await?;
        let survivor = halt(&demo, 2).await?;
        let wiped = [halt(&demo, 0).await?, halt(&demo, 1).await?];
        for halted in wiped {
            std::fs::remove_dir_all(halted.files.data())?;
        }
        wait_lost("QuorumLost").await?;
        stay_empty(&demo, &[0, 1], A_WHILE).await?;

        drop(survivor);
        demo.wait_status("the volumes and the survivor's last index", |status| {
            let volumes = status.members.iter().map(|it| it.volume.as_deref());
            let index = status.member(2).ok().and_then(|it| it.last_index);
            volumes.eq(["Empty", "Empty", "Member"].map(Some)) && index > Some(written as u64)
        })
        .await?;
        stay_empty(&demo, &[0, 1], A_WHILE).await?;
        wait_lost("QuorumLost").await?;
        ensure!(!Files::of(&demo, 2).await?.inventory()?.is_empty());

        wipe(&demo, 2).await?;
        let status = wait_lost("DataLost").await?;
        stay_empty(&demo, &[0, 1, 2], A_WHILE).await?;
        ensure!(status.cluster_id == pin, "the cluster ID changed");
        Ok(())
    });
}
