//! A light writer, and the check that every member has all that was acknowledged to it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::call;
use etcd_client::{Client, GetOptions};
use membership::Ordinal;

use crate::cluster::{Cluster, until};
use crate::pod::{self, SIZE};

const INTERVAL: Duration = Duration::from_millis(500);
/// Keeps an answer well below gRPC's limit.
const PAGE: usize = 1000;

/// A key, which is its own value too, and the revision that wrote it.
type Write = (String, i64);

#[derive(Default)]
pub struct Writer {
    acknowledged: RefCell<Vec<Write>>,
}

impl Writer {
    /// Stays with a member until a write fails, and then tries the next.
    pub async fn keep_writing(&self, cluster: &Cluster) -> Infallible {
        let (mut pod, mut client, mut sequence) = (Ordinal(0), None, 0_u64);
        loop {
            sequence += 1;
            let key = format!("endurance/{sequence:08}");
            match put(cluster, pod, client.take(), &key).await {
                Ok((used, revision)) => {
                    client = Some(used);
                    self.acknowledged.borrow_mut().push((key, revision));
                }
                Err(_) => pod = Ordinal((pod.0 + 1) % SIZE),
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub async fn wait_for_a_write(&self) -> Result<()> {
        let count = || self.acknowledged.borrow().len();
        let before = count();
        until("an acknowledged write", async || {
            ensure!(count() > before, "there has been none");
            Ok(())
        })
        .await
    }

    /// Gives the number of writes that were checked.
    pub async fn verify(&self, cluster: &Cluster) -> Result<usize> {
        let acknowledged = self.acknowledged.borrow().clone();
        for pod in pod::ordinals() {
            for page in acknowledged.chunks(PAGE) {
                let (first, last) = (&page[0].0, &page[page.len() - 1].0);
                let read = async || read(cluster, pod, first, last).await;
                let held = until("a member's keys", read).await?;
                let lost: Vec<_> = page.iter().filter(|it| !held.contains(it)).collect();
                ensure!(lost.is_empty(), "{} has lost {lost:?}", pod::name(pod));
            }
        }
        Ok(acknowledged.len())
    }
}

async fn put(
    cluster: &Cluster,
    pod: Ordinal,
    client: Option<Client>,
    key: &str,
) -> Result<(Client, i64)> {
    let mut client = match client {
        Some(client) => client,
        None => cluster.client(pod).await?,
    };
    let answer = call(client.put(key, key, None)).await?;
    Ok((client, answer.header().context("no header")?.revision()))
}

async fn read(cluster: &Cluster, pod: Ordinal, first: &str, last: &str) -> Result<BTreeSet<Write>> {
    let range = GetOptions::new().with_range(format!("{last}\0"));
    let answer = call(cluster.client(pod).await?.get(first, Some(range))).await?;
    let intact = answer.kvs().iter().filter(|it| it.key() == it.value());
    intact
        .map(|it| Ok((it.key_str()?.to_owned(), it.mod_revision())))
        .collect()
}
