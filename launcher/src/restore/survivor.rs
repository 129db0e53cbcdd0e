//! A database with all that this member's log holds.
//!
//! A follower learns of a commit only with the leader's next message, so the last writes that a
//! client saw acknowledged are in its log without being marked as committed.

use anyhow::Result;

use super::{Attempt, Database, off_thread};
use crate::etcd::isolated::{Isolated, NO_ELECTION};
use crate::volume::Disk;
use crate::volume::tail::Tail;

/// etcd must be stopped.
pub async fn database(attempt: &Attempt, staging: &Disk) -> Result<Database> {
    let (local, path) = (attempt.local.clone(), staging.path("scratch"));
    let mut log = Tail::new(local.disk.log());
    let log = off_thread(move || {
        log.read_to_end()?;
        log.purge()?;
        Ok(log)
    })
    .await?;
    attempt.check_room(local.disk.database_bytes() + log.bytes_after(log.snapshot))?;
    let scratch = Disk::new(path.clone());
    let last = off_thread(move || Ok(local.disk.copy_as_committed(&Disk::new(path))?)).await?;

    // Each entry then reaches the database as it is applied: without a quorum, etcd flushes nothing
    // when it is stopped.
    let flags = [
        &NO_ELECTION[..],
        &["--backend-batch-limit=1", "--unsafe-no-fsync"],
    ]
    .concat();
    let etcd = Isolated::start(&attempt.local.options.etcd, &scratch.data(), &flags)?;
    let has_applied =
        || async { (etcd.applied().await).is_some_and(|it| it.max(log.snapshot) >= last) };
    etcd.wait_until("apply its log", has_applied).await?;
    etcd.stop().await;
    tracing::info!(
        last,
        known_as_committed = log.commit,
        "applied the whole log"
    );
    Database::from_scratch(staging, &scratch).await
}
