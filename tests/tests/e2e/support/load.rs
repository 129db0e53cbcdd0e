//! Writes that give a cluster data.

use e2e::Record;
use e2e::prelude::*;

/// Runs a writer for this many writes after its first.
pub async fn record_writes(cluster: &Cluster, count: usize) -> Result<Record> {
    let writer = cluster.writer().await?;
    writer.wait_for_writes(count).await?;
    Ok(writer.stop())
}

pub async fn put_megabytes(cluster: &Cluster, count: usize) -> Result<()> {
    for key in 0..count {
        wait("a large write", async || {
            let mut client = cluster.any_client().await?;
            call(client.put(format!("ballast/{key}"), vec![b'x'; 1_000_000], None)).await
        })
        .await?;
    }
    Ok(())
}
