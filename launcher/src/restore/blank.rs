//! A database without keys. An empty cluster is restored from one, as its revision must be raised
//! like any other's.

use std::path::Path;

use anyhow::Result;

use super::Database;
use crate::etcd::isolated::Isolated;
use crate::volume::Disk;

/// Only etcd can make one.
pub async fn database(etcd: &Path, staging: &Disk) -> Result<Database> {
    let scratch = Disk::new(staging.path("scratch"));
    let etcd = Isolated::start(etcd, &scratch.data(), &[])?;
    // etcd has set its database up by the time that it writes to its log.
    let has_written = || std::future::ready(scratch.log_end().is_some());
    etcd.wait_until("make an empty database", has_written)
        .await?;
    etcd.stop().await;
    Database::from_scratch(staging, &scratch).await
}
