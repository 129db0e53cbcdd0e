//! One of the two clusters that are compared, and the conditions that a job starts and ends in.

use std::cell::Cell;

use e2e::prelude::*;
use e2e::wait_closely;

/// etcd refuses membership changes until its connections are 5 s old, which those of a cluster in
/// service are.
const SETTLE: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Managed,
    Plain,
}

pub struct Subject<'a> {
    pub test: &'a Test,
    pub side: Side,
    pub cluster: Cluster,
    pub changed_at: Cell<Instant>,
}

impl Subject<'_> {
    pub fn new(test: &Test, side: Side) -> Subject<'_> {
        let name = match side {
            Side::Managed => "demo",
            Side::Plain => "plain",
        };
        Subject {
            test,
            side,
            cluster: test.cluster(name),
            changed_at: Cell::new(Instant::now()),
        }
    }

    /// Pod 0 leads, and nothing waits to be written to disk.
    pub async fn settle(&self) -> Result<()> {
        self.cluster.move_leader(0).await?;
        lab::run("sync", &["--file-system", &lab::dir().to_string_lossy()]).await?;
        tokio::time::sleep_until((self.changed_at.get() + SETTLE).into()).await;
        Ok(())
    }
}

/// Waits until there are just this many pods, each a ready voter that completes a linearizable read.
pub async fn serves(cluster: &Cluster, size: usize) -> Result<()> {
    wait_closely("the pods to be ready", async || {
        let counts = (cluster.seen_pods().len(), cluster.serving().len());
        ensure!(counts == (size, size), "(pods, ready ones) is {counts:?}");
        Ok(())
    })
    .await?;
    cluster.wait_voters(size).await.map(drop)
}

/// As [`serves`], and the EtcdCluster is Ready at its current generation.
pub async fn is_ready(cluster: &Cluster, size: usize) -> Result<()> {
    serves(cluster, size).await?;
    wait_closely("the status to be Ready", async || {
        let status = cluster.status().await?;
        let is_current = status.observed_generation == status.generation;
        ensure!(is_current && status.is("Ready"), "{}", status.text());
        Ok(())
    })
    .await
}
