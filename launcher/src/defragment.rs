//! Defragmenting this pod's etcd at the steward's request, out of the Service meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::clients::Absence;
use crate::etcd::liveness;
use crate::local::{Local, Run};

/// With less data it is over in a moment, so the clients may as well stay.
const LARGEST_WITH_CLIENTS: u64 = 16 << 20;
/// How long etcd may take to start, or to apply what was written meanwhile.
const SERVES_WITHIN: Duration = Duration::from_secs(600);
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

async fn defragment(local: &Arc<Local>, compacted: Option<i64>) -> Result<()> {
    let mut run = local.running().context("etcd is not running")?;
    let absence = match run.api.members().await?.voters().count() {
        1 => None,
        _ => Some(Absence::begin(local).await?),
    };
    if let Some(absence) = &absence {
        let is_read = liveness::sends_a_snapshot;
        ensure!(!is_read().await?, "a snapshot is being read");
        if run.api.status().await?.bytes_in_use > LARGEST_WITH_CLIENTS
            && absence.send_clients_away(&run).await?
        {
            run = serving(local).await?;
            absence.check().await?;
            ensure!(!is_read().await?, "a snapshot is being read");
        }
    }
    let started = Instant::now();
    if let Err(cause) = run.api.defragment().await {
        let failure = Some((Instant::now(), format!("{cause:#}")));
        local.defragmentation.send_modify(|it| it.failure = failure);
        return Err(cause);
    }
    tracing::info!(took = ?started.elapsed(), "defragmented");
    local.defragmentation.send_modify(|it| it.after = compacted);
    serving(local).await.map(drop)
}

async fn serving(local: &Local) -> Result<Arc<Run>> {
    let caught_up = async {
        while local.health().await.list.is_none() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    (tokio::time::timeout(SERVES_WITHIN, caught_up).await).context("etcd does not serve")?;
    local.running().context("etcd is not running")
}
