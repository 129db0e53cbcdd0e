//! The fault run: a seeded mix of faults, while clients read, write, compare-and-swap and watch.
//! `clients` only records, and `judge` sees nothing but the record.

mod clients;
mod history;
mod inject;
mod judge;
mod operations;
mod schedule;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::go_client::GoClient;
use crate::{Cluster, Test, lab};
use clients::Clients;
use schedule::Round;
pub use schedule::Schedule;

/// Runs the schedule from `first_stage` on, counted from 1, on a new cluster. It prints a line for each
/// round, and the verdict on each stage.
pub async fn run(
    test: &Test,
    schedule: &Schedule,
    has_gate: bool,
    first_stage: usize,
) -> Result<()> {
    let stages = Vec::from_iter(schedule.rounds.chunks(schedule.rounds_in_a_stage));
    ensure!(
        (1..=stages.len()).contains(&first_stage),
        "this schedule has the stages 1 to {}",
        stages.len()
    );
    let skipped = stages[..first_stage - 1].concat();
    let mut progress = Progress {
        start: Instant::now(),
        size: skipped.last().map_or(schedule::FIRST_SIZE, |it| it.size),
        done: skipped.iter().map(|it| it.faults.len()).sum(),
        total: schedule.faults().count(),
    };
    let gate = if has_gate { "Enabled" } else { "Disabled" };
    let mut spec =
        json!({"clusterSize": progress.size, "clientGate": gate, "version": lab::DEFAULT_ETCD});
    if schedule.is_full {
        spec["auth"] = json!({"enabled": true});
    }
    let cluster = test.ready_cluster(spec).await?;
    // The clients reconnect all the time, and would otherwise fetch the Secret each time.
    let credentials = cluster.credentials().await?.context("TLS is off")?;
    let fixed = cluster.clone().with_credentials(credentials);
    if schedule.is_full {
        operations::start_recording(test).await?;
    }
    for (number, rounds) in (1..).zip(&stages).skip(first_stage - 1) {
        let (prefix, mut go_client) = (format!("soak/{number}/"), None);
        let stage = async {
            if schedule.is_full {
                // With more, a small machine spends its time on them and gets through few faults.
                let (host, few) = (
                    cluster.service_host(),
                    ["--applications=3", "--pause=200ms"],
                );
                go_client = Some(GoClient::with(&cluster, &host, &few).await?);
            }
            let clients = Clients::start(&fixed, prefix.clone(), schedule.is_full).await?;
            progress.play(test, &fixed, rounds, clients).await?;
            if let Some(client) = go_client {
                let mut report = client.finish().await?;
                // The client itself gives a lease up if two faults keep it from a quorum for 10 s.
                report
                    .losses
                    .retain(|it| !it.contains("the lease was lost"));
                ensure!(
                    report.losses.is_empty(),
                    "the Go client: {:?}",
                    report.losses
                );
                let name = format!("stage-{number}");
                println!(
                    "{}",
                    operations::restore(test, &fixed, &name, &prefix).await?
                );
            }
            anyhow::Ok(())
        };
        (stage.await).with_context(|| format!("in stage {number}"))?;
        println!("Stage {number} of {} has passed.", stages.len());
    }
    Ok(())
}

struct Progress {
    start: Instant,
    size: usize,
    done: usize,
    total: usize,
}

impl Progress {
    async fn play(
        &mut self,
        test: &Test,
        cluster: &Cluster,
        rounds: &[Round],
        clients: Clients,
    ) -> Result<()> {
        let cluster_id = cluster.cluster_id().await?;
        for round in rounds {
            let began = Instant::now();
            let report = (inject::play(test, cluster, self.size, round).await)
                .with_context(|| format!("after {} faults, in {round:?}", self.done))?;
            clients.wait_for_a_write().await?;
            self.size = round.size;
            self.done += round.faults.len();
            println!(
                "{:>4}/{} at {:>4.0} s: {report}; healed in {:.1} s",
                self.done,
                self.total,
                self.start.elapsed().as_secs_f64(),
                began.elapsed().as_secs_f64()
            );
        }

        cluster.ready().await?;
        let history = clients.finish(cluster, self.size).await?;
        if let Err(violation) = judge::judge(&history) {
            let path = std::env::temp_dir().join(format!("{}.json", test.namespace));
            std::fs::write(&path, serde_json::to_vec(&history)?)?;
            return Err(violation).context(format!("the history is in {}", path.display()));
        }
        ensure!(
            cluster.cluster_id().await? == cluster_id,
            "the cluster ID has changed"
        );
        cluster.verify(cluster.writer().await?).await?;
        println!(
            "{history}.\nThe history is linearizable, no write was lost, no watch missed an event, and \
             the cluster is Ready."
        );
        Ok(())
    }
}
