//! Restores: in place, into a new cluster, and from a survivor of a lost quorum.

mod auth;
mod bootstrap;
mod choices;
mod files;
mod in_place;
mod moving;
mod recovery;
mod switch;

use std::collections::BTreeSet;

use e2e::Record;
use e2e::prelude::*;
use e2e::store::{condition, says};
use etcd_client::GetOptions;

use crate::support::load::record_writes;

const KIND: &str = "EtcdRestore";

async fn pin(cluster: &Cluster) -> Result<String> {
    let status = cluster.status().await?;
    status.cluster_id.context("the cluster has no ID")
}

/// Asks for a restore of the cluster as it is now.
pub async fn ask(test: &Test, name: &str, source: Value) -> Result<()> {
    let replaces = pin(&test.cluster("demo")).await?;
    let spec = json!({"replaces": replaces, "source": source});
    test.request(KIND, name, spec).await
}

async fn ended(test: &Test, name: &str) -> Result<Value> {
    test.ended(KIND, name).await
}

/// Waits until the restore has succeeded and the new cluster is whole.
pub async fn succeeded(test: &Test, name: &str) -> Result<Value> {
    let (demo, status) = (test.cluster("demo"), ended(test, name).await?);
    ensure!(status["phase"] == "Succeeded", "{name}: {status}");
    let now = demo.ready().await?.cluster_id;
    ensure!(
        status["clusterId"] == json!(now),
        "{now:?} is not that of {status}"
    );
    Ok(status)
}

pub async fn failed(test: &Test, name: &str, reason: &str, words: &str) -> Result<()> {
    let status = ended(test, name).await?;
    ensure!(
        condition(&status, "Failed")["status"] == "True" && says(&status, "Failed", reason, words),
        "{name} should have failed with {reason} and `{words}`: {status}"
    );
    Ok(())
}

pub fn from_backup(name: &str) -> Value {
    json!({"type": "Backup", "backup": {"name": name}})
}

fn from_url(store: &Value, url: &str) -> Value {
    let mut store = store.clone();
    store["url"] = url.into();
    json!({"type": "Backup", "backup": {"store": store}})
}

/// Some writes, all of which every member has applied.
async fn write_some(cluster: &Cluster) -> Result<Record> {
    let record = record_writes(cluster, 5).await?;
    cluster.verify_record(&record).await.map(|()| record)
}

/// How many of the record's writes the cluster lacks.
async fn missing(cluster: &Cluster, record: &Record) -> Result<usize> {
    let answer = wait("a read", async || {
        let keys = Some(GetOptions::new().with_prefix().with_keys_only());
        call(cluster.any_client().await?.get(&*record.prefix, keys)).await
    })
    .await?;
    let held: BTreeSet<_> = answer.kvs().iter().map(|it| it.key()).collect();
    let written = record.acknowledged.iter();
    Ok(written
        .filter(|it| !held.contains(it.key.as_bytes()))
        .count())
}

/// The cluster has all of `kept` and none of `dropped`, and takes writes at later revisions.
async fn holds_exactly(cluster: &Cluster, kept: &[&Record], dropped: &[&Record]) -> Result<Record> {
    for record in kept {
        let lost = missing(cluster, record).await?;
        ensure!(lost == 0, "{lost} writes are lost");
    }
    for record in dropped {
        let gone = missing(cluster, record).await?;
        ensure!(
            gone == record.acknowledged.len(),
            "later writes are still there"
        );
    }
    let now = write_some(cluster).await?;
    let first = now.acknowledged.first().context("no write")?;
    for old in kept.iter().chain(dropped).flat_map(|it| &it.acknowledged) {
        ensure!(
            first.revision > old.revision,
            "the revision went back: {old:?}, then {first:?}"
        );
        ensure!(
            first.cluster_id != old.cluster_id,
            "the cluster's ID is the old one"
        );
    }
    Ok(now)
}
