//! The recording writer: a client that writes new keys through whichever pod is ready. It only
//! records; `verify` judges.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_client::Client;
use tokio::task::JoinHandle;

use crate::watch::lock;
use crate::{Cluster, call, wait};

const INTERVAL: Duration = Duration::from_millis(50);
/// etcd drops proposals when leadership moves, and would leave the client waiting for 7 s.
const WRITE_DEADLINE: Duration = Duration::from_millis(500);

/// A write that etcd acknowledged. Its value is its key.
#[derive(Clone, Debug)]
pub struct Write {
    pub key: String,
    pub revision: i64,
    pub cluster_id: u64,
    pub at: Instant,
}

/// What a writer has seen.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The start of all its keys.
    pub prefix: String,
    pub acknowledged: Vec<Write>,
    /// Attempts with no acknowledgement. Each may or may not have been applied.
    pub failed: usize,
    pub last_failure: String,
}

impl Record {
    /// The longest time between two acknowledged writes.
    pub fn longest_pause(&self) -> Duration {
        let pauses = self
            .acknowledged
            .windows(2)
            .map(|pair| pair[1].at - pair[0].at);
        pauses.max().unwrap_or_default()
    }
}

/// Writes until it is stopped or dropped.
pub struct Writer {
    record: Arc<Mutex<Record>>,
    task: JoinHandle<()>,
}

impl Cluster {
    /// Starts a writer, and waits for its first acknowledged write.
    pub async fn writer(&self) -> Result<Writer> {
        let prefix = format!("writer/{:08x}/", fastrand::u32(..));
        let record = Arc::new(Mutex::new(Record {
            prefix: prefix.clone(),
            ..Record::default()
        }));
        let task = tokio::spawn(write(self.clone(), prefix, record.clone()));
        let writer = Writer { record, task };
        writer.wait_for_writes(1).await?;
        Ok(writer)
    }
}

impl Writer {
    /// How many writes have been acknowledged so far.
    pub fn count(&self) -> usize {
        lock(&self.record).acknowledged.len()
    }

    /// Waits until this many more writes have been acknowledged.
    pub async fn wait_for_writes(&self, more: usize) -> Result<()> {
        let goal = self.count() + more;
        wait(&format!("{more} acknowledged writes"), async || {
            let record = lock(&self.record);
            ensure!(
                record.acknowledged.len() >= goal,
                "the last failure was: {}",
                record.last_failure
            );
            Ok(())
        })
        .await
    }

    /// The record so far.
    pub fn record(&self) -> Record {
        lock(&self.record).clone()
    }

    pub fn stop(self) -> Record {
        self.task.abort();
        self.record()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

type Connection = ((usize, IpAddr), Client);

async fn write(cluster: Cluster, prefix: String, record: Arc<Mutex<Record>>) {
    let mut connection = None;
    let mut turn = fastrand::usize(..64);
    for sequence in 0_u64.. {
        match put(
            &cluster,
            &mut connection,
            turn,
            format!("{prefix}{sequence:08}"),
        )
        .await
        {
            Ok(write) => lock(&record).acknowledged.push(write),
            Err(error) => {
                turn += 1;
                let mut record = lock(&record);
                record.failed += 1;
                record.last_failure = format!("{error:#}");
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Keeps the connection only while its pod is ready and its writes succeed.
async fn put(
    cluster: &Cluster,
    connection: &mut Option<Connection>,
    turn: usize,
    key: String,
) -> Result<Write> {
    let serving = cluster.serving();
    ensure!(!serving.is_empty(), "no pod is ready");
    let (pod, mut client) = match connection.take().filter(|(pod, _)| serving.contains(pod)) {
        Some(connection) => connection,
        None => {
            let (ordinal, ip) = serving[turn % serving.len()];
            ((ordinal, ip), cluster.client_at(ordinal, ip).await?)
        }
    };
    let answer = tokio::time::timeout(WRITE_DEADLINE, client.put(key.as_str(), key.as_str(), None))
        .await??;
    let header = answer.header().context("the answer has no header")?;
    *connection = Some((pod, client));
    Ok(Write {
        key,
        revision: header.revision(),
        cluster_id: header.cluster_id(),
        at: Instant::now(),
    })
}

impl Cluster {
    /// Writes under `fill/0/` to `fill/7/`. The values are small enough that the log is compacted,
    /// and so a joiner is sent a snapshot.
    pub async fn fill(&self, bytes: usize) -> Result<()> {
        const FILLERS: usize = 8;
        let mut value = vec![0; 100_000];
        fastrand::fill(&mut value);
        let (client, value) = (&self.client(self.leader().await?).await?, &value);
        let fillers = (0..FILLERS).map(|filler| async move {
            for key in 0..bytes / value.len() / FILLERS {
                let key = format!("fill/{filler}/{key}");
                wait("a write", async || {
                    call(client.kv_client().put(key.as_str(), value.as_slice(), None)).await
                })
                .await?;
            }
            anyhow::Ok(())
        });
        futures::future::try_join_all(fillers).await.map(drop)
    }
}
