//! Defragmenting this pod's etcd at the steward's request, out of the Service meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::etcd::liveness;
use crate::local::Local;
use crate::peers::Wake;

/// Three failed readiness probes a second apart, and time for the Service to follow.
const DRAIN: Duration = Duration::from_secs(5);
/// A defragmentation that failed would fail again, and each try takes the member out of service.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(600);

/// Starts it and returns: it can take minutes, and goes on whatever becomes of the steward.
/// `compacted` is the revision that the steward has compacted to under NOSPACE.
///
/// False if it is put off. etcd would take all its locks and then wait for a snapshot that is being
/// read, serving nobody for as long as the reader takes.
pub async fn begin(local: &Arc<Local>, compacted: Option<i64>) -> Result<bool> {
    if liveness::sends_a_snapshot().await? {
        return Ok(false);
    }
    if let Some((at, cause)) = &local.defragmentation.borrow().failure {
        ensure!(
            at.elapsed() > PAUSE_AFTER_FAILURE,
            "its last defragmentation failed: {cause}"
        );
    }
    if (local.defragmentation).send_if_modified(|it| !std::mem::replace(&mut it.is_running, true)) {
        let local = local.clone();
        tokio::spawn(async move {
            if let Err(cause) = defragment(&local, compacted).await {
                tracing::warn!(cause = format!("{cause:#}"), "did not defragment");
            }
            local
                .defragmentation
                .send_modify(|it| it.is_running = false);
        });
    }
    Ok(true)
}

async fn defragment(local: &Local, compacted: Option<i64>) -> Result<()> {
    let run = local.running().context("etcd is not running")?;
    let alone = run.api.members().await?.voters().count() == 1;
    if !alone {
        tokio::time::sleep(DRAIN).await;
        let health = local.health().await;
        ensure!(!health.leads(), "this member has become the leader");
        // A drain may have been let through before this pod turned unready.
        let list = health.list.context("the cluster has no quorum")?;
        let others = list
            .voters()
            .filter(|voter| voter.pod != Some(local.names.me));
        let pods = local
            .peers
            .survey(others.clone().filter_map(|voter| voter.pod), Wake::Nobody)
            .await
            .pods();
        ensure!(
            others.clone().all(|voter| list.is_healthy(voter, &pods)),
            "another member is out of service"
        );
        ensure!(
            !liveness::sends_a_snapshot().await?,
            "a snapshot is being read"
        );
    }
    let started = Instant::now();
    if let Err(cause) = run.api.defragment().await {
        let failure = Some((Instant::now(), format!("{cause:#}")));
        local.defragmentation.send_modify(|it| it.failure = failure);
        return Err(cause);
    }
    tracing::info!(took = ?started.elapsed(), "defragmented");
    local.defragmentation.send_modify(|it| it.after = compacted);
    Ok(())
}
