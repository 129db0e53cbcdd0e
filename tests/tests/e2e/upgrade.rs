//! What the last release made, under this one.

use e2e::prelude::*;

use crate::plugin::Plugin;
use crate::restore::{ask, from_backup, succeeded};
use crate::support::edits::uids;
use crate::support::load::record_writes;
use crate::support::member::wait_auth;

const LAUNCHER: &str = "-o=jsonpath={.items[*].spec.containers[0].env[0].value}";

fn script(name: &str) -> String {
    lab::file("scripts").join(name).display().to_string()
}

/// Installs a build, its CRDs included, and returns its launcher once no other controller is left.
async fn install(directory: &str) -> Result<String> {
    lab::run("env", &[&format!("DIST={directory}"), &script("install")]).await?;
    wait("the earlier controller to stop", async || {
        let all = lab::kubectl(&["-n", "etcd-system", "get", "pods", LAUNCHER]).await?;
        let (first, second) = all.split_once(' ').context("too few replicas run")?;
        ensure!(first == second, "the replicas have {all}");
        Ok(first.to_owned())
    })
    .await
}

/// The image that each pod's launcher came from.
async fn launchers(cluster: &Cluster) -> Result<Vec<String>> {
    let pods = cluster.pods().await?.into_iter();
    let images = pods.map(|pod| pod.spec?.init_containers?.into_iter().next()?.image);
    images.collect::<Option<_>>().context("a pod has none")
}

/// The steward is the launcher of the leader's pod.
async fn resize_under(demo: &Cluster, steward: usize, size: usize) -> Result<()> {
    demo.move_leader(steward).await?;
    demo.resize(size).await?;
    ensure!(demo.leader().await? == steward, "another steward took over");
    Ok(())
}

#[test]
fn alone_an_upgrade_restarts_no_member_and_opens_all_that_the_last_release_stored() {
    e2e::exclusive(async |test| {
        let plugin = Plugin::new(test)?;
        let release = lab::run(&script("last-release"), &[]).await?;
        test.afterwards(&[&script("install")])?;
        let old = &*install(release.trim()).await?;

        // The long timeout keeps a busy machine from moving the steward.
        let spec = json!({"clusterSize": 2, "auth": {"enabled": true}, "config": {"election-timeout": 3000}});
        let demo = test.create(spec).await?;
        let asleep = (test.create_named("asleep", json!({"clusterSize": 1}))).await?;
        tokio::try_join!(demo.ready(), asleep.ready())?;
        wait_auth(&demo, true).await?;
        let (saved, slept) = tokio::try_join!(record_writes(&demo, 5), record_writes(&asleep, 5))?;
        asleep.patch(json!({"hibernate": true})).await?;
        test.backup("old", &test.claim_store().await?).await?;
        asleep.wait_status_says(&["Hibernated"]).await?;
        let (writer, pods) = (demo.writer().await?, uids(&demo).await?);
        let processes = async || tokio::try_join!(demo.etcd(0), demo.etcd(1));
        let etcds = processes().await?;

        let new = &*install("dist").await?;
        ensure!(new != old, "both releases have the launcher {new}");
        let told = ["older launcher", "demo-0, demo-1;", "etcd restart demo"];
        ensure!(demo.wait_status_says(&told).await?.is("Ready"));

        asleep.patch(json!({"hibernate": false})).await?;
        resize_under(&demo, 0, 3).await?;
        resize_under(&demo, 2, 4).await?;
        ensure!(launchers(&demo).await? == [old, old, new, new]);
        resize_under(&demo, 1, 3).await?;
        ensure!(uids(&demo).await?[..2] == pods, "a pod was replaced");
        ensure!(processes().await? == etcds, "an etcd was restarted");
        demo.verify(writer).await?;

        asleep.ready().await?;
        ensure!(launchers(&asleep).await? == [new]);
        asleep.verify_record(&slept).await?;
        asleep.delete().await?;

        // The new launcher reads the old backup, and old ones run what it holds.
        call(demo.any_client().await?.put("later", "", None)).await?;
        ask(test, "back", from_backup("old")).await?;
        succeeded(test, "back").await?;
        ensure!(launchers(&demo).await? == [old, old, new]);

        let shown = ["Ready, 3 of 3", "older than the controller's in demo-0"];
        let advice = plugin.wait_status(&shown).await?;
        let writer = demo.writer().await?;
        plugin.shell(&advice).await?.expect(0, &["has restarted"])?;
        ensure!(launchers(&demo).await? == [new; 3]);
        ensure!(!demo.ready().await?.text().contains("older launcher"));
        wait_auth(&demo, true).await?;
        let mut client = demo.any_client().await?;
        for key in saved
            .acknowledged
            .iter()
            .map(|it| &*it.key)
            .chain(["later"])
        {
            let is_held = call(client.get(key, None)).await?.count() == 1;
            ensure!(is_held != (key == "later"), "the restore is wrong in {key}");
        }
        demo.verify(writer).await
    });
}
