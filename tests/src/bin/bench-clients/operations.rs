//! Planned operations under the Go client's load.

use e2e::figures::{Goal, Samples};
use e2e::go_client::{GoClient, Report};
use e2e::prelude::*;
use etcd_client::{CompactionOptions, DeleteOptions};

/// Adds up what the client sees of one cluster.
struct Tally<'a> {
    test: &'a Test,
    cluster: Cluster,
    total: Report,
    rollouts: Samples,
}

impl Tally<'_> {
    async fn start<'a>(test: &'a Test, name: &str, spec: Value) -> Result<Tally<'a>> {
        println!("{name}:");
        let cluster = test.create_named(name, spec).await?;
        cluster.ready().await?;
        let (total, rollouts) = Default::default();
        Ok(Tally {
            test,
            cluster,
            total,
            rollouts,
        })
    }

    /// Returns how many seconds it took.
    async fn count(
        &mut self,
        what: &str,
        operation: impl AsyncFnOnce(&Cluster) -> Result<()>,
    ) -> Result<f64> {
        let (client, start) = (GoClient::start(&self.cluster).await?, Instant::now());
        operation(&self.cluster).await?;
        let (seconds, report) = (start.elapsed().as_secs_f64(), client.finish().await?);
        println!("  {what}, {seconds:.1} s: {report}");
        for incident in report
            .incidents
            .iter()
            .filter(|it| !it.is_in_handover)
            .take(3)
        {
            println!("    {incident:?}");
        }
        self.total.add(report);
        Ok(seconds)
    }

    async fn roll_drain_and_resize(&mut self, rounds: usize) -> Result<()> {
        let test = self.test;
        for _ in 0..rounds {
            let seconds = self.count("a rollout", Cluster::roll).await?;
            self.rollouts.add(seconds);
        }
        for _ in 0..rounds {
            self.count("a drain of the leader", async |it| {
                it.drain_leader(test).await
            })
            .await?;
        }
        self.count("3 to 5", async |it| it.resize(5).await.map(drop))
            .await?;
        self.cluster.move_leader(4).await?;
        self.count("5 to 3, without the leader", async |it| {
            it.resize(3).await.map(drop)
        })
        .await
        .map(drop)
    }
}

pub async fn with_defaults(test: &Test) -> Result<()> {
    let release = lab::run(&lab::file("scripts/last-release").to_string_lossy(), &[]).await?;
    let archive = format!("{}/etcd-launcher.tar", release.trim());
    lab::run(lab::SCRIPT, &["load", &archive]).await?;
    let install = std::fs::read_to_string(format!("{}/install.yaml", release.trim()))?;
    let mut words = install.split([' ', '"', '=', '\n']);
    let launcher = words.find(|it| it.contains("/etcd-launcher:"));

    let old = json!({"launcherImage": launcher.context("the release names no launcher")?});
    let mut before = Tally::start(test, "released", old).await?;
    before.roll_drain_and_resize(3).await?;
    before.cluster.delete().await?;
    let mut now = Tally::start(test, "current", json!({})).await?;
    now.roll_drain_and_resize(3).await?;
    println!("\nThe last release: {}\nNow: {}", before.total, now.total);

    let [old, new] = [&before, &now].map(|it| it.total.incidents.len() as f64);
    Goal::AtMost(0.2).judge(
        "Failed and slow requests / the last release's",
        Some(new / old),
    );
    let outside = now.total.incidents.iter().filter(|it| !it.is_in_handover);
    Goal::AtMost(0.0).judge("Of those, outside a handover", Some(outside.count() as f64));
    before.rollouts.print("A rollout, by the last release", "s");
    now.rollouts.print("A rollout, with no wait for DNS", "s");
    let ratio = now.rollouts.median() / before.rollouts.median();
    Goal::AtMost(1.5).judge("A rollout / the last release's", Some(ratio));
    now.cluster.patch(json!({"dnsCacheTime": null})).await?;
    now.count("A rollout with the wait for DNS", Cluster::roll)
        .await
        .map(drop)
}

pub async fn with_the_gate(test: &Test) -> Result<()> {
    let spec = json!({"clientGate": "Enabled", "upkeep": {"defragment": false}});
    let mut tally = Tally::start(test, "gated", spec).await?;
    tally.roll_drain_and_resize(10).await?;
    let upgrade = json!({"version": lab::ETCD_VERSIONS[2]});
    tally
        .count("a minor upgrade", async |it| it.roll_with(upgrade).await)
        .await?;
    tally.count("a CA rotation", Cluster::rotate_ca).await?;
    fragment(&tally.cluster).await?;
    tally.count("a defragmentation of 1 GB", defragment).await?;
    println!("\nWith the gate: {}", tally.total);
    let total = &tally.total;
    Goal::AtLeast(200_000.0).judge("Requests", Some(total.requests as f64));
    let bad = total.incidents.len() + total.losses.len();
    Goal::AtMost(0.0).judge("Failed, slow or lost", Some(bad as f64));
    tally.cluster.verify_no_restarts().await
}

/// Leaves a database of 1 GB, of which 0.6 is free.
async fn fragment(cluster: &Cluster) -> Result<()> {
    cluster.fill(1_000_000_000).await?;
    let mut client = cluster.any_client().await?;
    let most = DeleteOptions::new().with_range("fill/5");
    let deleted = call(client.delete("fill/0", Some(most))).await?;
    let revision = deleted.header().context("no header")?.revision();
    let physical = CompactionOptions::new().with_physical();
    tokio::time::timeout(e2e::PATIENCE, client.compact(revision, Some(physical))).await??;
    lab::run("sync", &["--file-system", &lab::dir().to_string_lossy()])
        .await
        .map(drop)
}

async fn defragment(cluster: &Cluster) -> Result<()> {
    let size = async |pod| anyhow::Ok(call(cluster.client(pod).await?.status()).await?.db_size());
    for pod in 0..3 {
        ensure!(size(pod).await? >= 1_000_000_000);
    }
    cluster
        .patch(json!({"upkeep": {"defragment": true}}))
        .await?;
    wait_within(
        3 * e2e::PATIENCE,
        "every member to be defragmented",
        async || {
            for pod in 0..3 {
                let file = cluster.volume(pod).await?.join("data/member/snap/db");
                ensure!(file.metadata()?.len() < 600_000_000, "pod {pod} is not");
            }
            Ok(())
        },
    )
    .await?;
    cluster.ready().await.map(drop)
}
