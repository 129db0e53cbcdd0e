//! Members that have to join in the middle of a change of version.

use e2e::prelude::*;

async fn ends_on(demo: &Cluster, version: &str, size: usize) -> Result<()> {
    // Each pod is a join, which takes its own time.
    for count in 1..=size {
        wait(&format!("{count} members to run {version}"), async || {
            let members = demo.object().await?["status"]["members"].take();
            let all = members.as_array().into_iter().flatten();
            let done = all.filter(|it| it["version"] == version && it["healthy"] == true);
            ensure!(done.count() >= count, "{members}");
            Ok(())
        })
        .await?;
    }
    let status = demo.ready().await?;
    ensure!(
        status.current_version.as_deref() == Some(version),
        "{status:?}"
    );
    Ok(())
}

async fn wait_downgrade_enabled(demo: &Cluster) -> Result<()> {
    wait("the downgrade to be enabled", async || {
        let status = call(demo.any_client().await?.status()).await?;
        ensure!(status.downgrade_info().is_some_and(|it| it.enabled()));
        Ok(())
    })
    .await
}

#[test]
fn a_downgrade_ends_with_ephemeral_storage() {
    e2e::shared(async |test| {
        let [_, old, new] = lab::ETCD_VERSIONS;
        let demo = test
            .ready_cluster(json!({"version": new, "storage": {"ephemeral": true}}))
            .await?;
        let writer = demo.writer().await?;
        demo.patch(json!({"version": old})).await?;
        ends_on(&demo, old, 3).await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_downgrade_ends_through_a_growth_and_a_lost_volume() {
    e2e::shared(async |test| {
        let [old, new, _] = lab::ETCD_VERSIONS;
        let demo = test.ready_cluster(json!({"version": new})).await?;
        let (writer, lost) = (demo.writer().await?, demo.member_id(1).await?);
        demo.patch(json!({"version": old})).await?;
        wait_downgrade_enabled(&demo).await?;
        demo.lose_volume(1).await?;
        demo.wait_replaced(1, lost).await?;
        demo.patch(json!({"clusterSize": 4})).await?;
        ends_on(&demo, old, 4).await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_downgrade_is_called_off_in_the_middle_of_a_join() {
    e2e::shared(async |test| {
        let [_, old, new] = lab::ETCD_VERSIONS;
        let demo = test
            .ready_cluster(json!({"version": new, "storage": {"ephemeral": true}}))
            .await?;
        let writer = demo.writer().await?;
        demo.patch(json!({"version": old})).await?;
        wait("a member to be out", async || {
            ensure!(
                demo.members()
                    .await?
                    .iter()
                    .filter(|it| !it.learner)
                    .count()
                    == 2
            );
            Ok(())
        })
        .await?;
        demo.patch(json!({"version": new})).await?;
        ends_on(&demo, new, 3).await?;
        wait("the data to be written for the newer version", async || {
            let status = call(demo.any_client().await?.status()).await?;
            ensure!(status.storage_version()[..3] == new[..3], "{status:?}");
            Ok(())
        })
        .await?;
        demo.verify(writer).await
    });
}
