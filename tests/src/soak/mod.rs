//! The fault run: a seeded mix of faults, while clients read, write, compare-and-swap and watch.
//! `clients` only records, and `judge` sees nothing but the record.

mod clients;
mod history;
mod inject;
mod judge;
mod schedule;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::Test;
use clients::Clients;
pub use schedule::Schedule;

/// Runs the schedule on a new cluster, printing a line for each round, and judges the outcome.
pub async fn run(test: &Test, schedule: &Schedule, has_gate: bool) -> Result<()> {
    let gate = if has_gate { "Enabled" } else { "Disabled" };
    let spec = json!({"clusterSize": schedule::FIRST_SIZE, "clientGate": gate});
    let cluster = test.ready_cluster(spec).await?;
    // The clients reconnect all the time, and would otherwise fetch the Secret each time.
    let credentials = cluster.credentials().await?.context("TLS is off")?;
    let cluster = cluster.with_credentials(credentials);
    let cluster_id = cluster.cluster_id().await?;
    let clients = Clients::start(&cluster).await?;

    let (start, total) = (Instant::now(), schedule.faults().count());
    let (mut size, mut done) = (schedule::FIRST_SIZE, 0);
    for round in &schedule.rounds {
        let began = Instant::now();
        let report = (inject::play(test, &cluster, size, round).await)
            .with_context(|| format!("after {done} faults, in {round:?}"))?;
        clients.wait_for_a_write().await?;
        size = round.size;
        done += round.faults.len();
        println!(
            "{done:>4}/{total} at {:>4.0} s: {report}; healed in {:.1} s",
            start.elapsed().as_secs_f64(),
            began.elapsed().as_secs_f64()
        );
    }

    cluster.ready().await?;
    let history = clients.finish(&cluster, size).await?;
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
        "{total} faults in {:.0} s; {history}.\nThe history is linearizable, no write was lost, no \
         watch missed an event, and the cluster is Ready.",
        start.elapsed().as_secs_f64()
    );
    Ok(())
}
