//! Keeps the raft log within the volume and the memory limit.
//!
//! etcd trims its log by the number of entries, so large values fill every member's disk or memory at
//! the same moment. It has no call to trim it sooner. But entries that change nothing count like any
//! other, so the launcher sends those until etcd has taken a snapshot and let go of the large ones.

use std::convert::Infallible;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use membership::Version;

use crate::etcd::defaults::{LogLimits, SEGMENT_BYTES};
use crate::etcd::isolated::{Isolated, NO_ELECTION};
use crate::local::{Local, Run};
use crate::pace::Pace;
use crate::peers::Wake;
use crate::volume::ROOM_TO_START;
use crate::volume::tail::{Tail, segments};

/// As many as this go out at once, to keep up with many clients that write.
pub const PADDING: usize = 256;
const QUICKEST_LOOKS: Duration = Duration::from_millis(50);
/// More than etcd's log grows by in a second.
const FASTEST_GROWTH: u64 = 100 << 20;
/// From 3.6 on, etcd trims the log in its memory after this many entries.
const MEMORY_SNAPSHOT_COUNT: u64 = 100;
/// The names that etcd gives its preallocated segment, in turn.
const SPARES: [&str; 2] = ["0.tmp", "1.tmp"];

/// What is left on the volume, in bytes.
#[derive(Clone, Copy, Debug)]
struct Room {
    free: u64,
    /// The segments that the next snapshot makes needless.
    releasable: u64,
}

fn needs_padding(log: &Tail, limits: LogLimits, room: Room, version: Version) -> bool {
    // Where entries are hardly larger than the padding, more of it would not help.
    let exceeds = |index: u64, bytes: u64| {
        log.bytes_after(index) > bytes.max(log.last.saturating_sub(index).saturating_mul(1024))
    };
    let trimmed_at = match version < Version::new(3, 6, 0) {
        true => log.snapshot,
        false => log.last.saturating_sub(MEMORY_SNAPSHOT_COUNT),
    };
    let is_cramped = room.releasable > 0 && room.free < ROOM_TO_START;
    exceeds(
        log.snapshot,
        if is_cramped {
            0
        } else {
            limits.since_snapshot_bytes
        },
    ) || exceeds(
        trimmed_at.saturating_sub(limits.catchup_entries),
        limits.in_memory_bytes,
    )
}

/// etcd dies when it cannot preallocate the next segment. The margin is for the writes that arrive
/// before the alarm stands. A small quota stops those by itself.
fn is_short(room: Room, volume_bytes: u64, quota: u64) -> bool {
    let margin = (volume_bytes / 32).clamp((quota / 8).min(64 << 20), 256 << 20);
    room.free + room.releasable < SEGMENT_BYTES + margin
}

/// What etcd has yet to take for its preallocated segment, as it has just after it began a new one.
fn spare_to_come(log: &Path) -> u64 {
    let size = |name| std::fs::metadata(log.join(name)).map_or(0, |it| it.blocks() * 512);
    SEGMENT_BYTES.saturating_sub(SPARES.map(size).iter().sum())
}

pub async fn keep(local: &Arc<Local>) -> Infallible {
    let mut repeats = transport::log::Repeats::new();
    loop {
        if let Some(run) = local.running()
            && let Err(cause) = follow(local, &run).await
            && *run.has_served.borrow()
            && repeats.admit(&cause.to_string())
        {
            tracing::warn!(%cause, "cannot follow etcd's log");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Returns when the run has ended.
async fn follow(local: &Arc<Local>, run: &Run) -> Result<()> {
    let (limits, volume_bytes) = (run.log_limits, local.disk.total_bytes()?);
    let until_full =
        Duration::from_secs_f64(limits.since_snapshot_bytes as f64 / FASTEST_GROWTH as f64);
    let mut pace = Pace::new(
        QUICKEST_LOOKS,
        until_full.clamp(QUICKEST_LOOKS, Duration::from_secs(1)),
    );
    let mut log = Tail::new(local.disk.log());
    while !run.process.has_ended() {
        // A starting etcd lists the segments, reads them, and may repair the last.
        if !*run.has_served.borrow() {
            tokio::time::sleep(5 * QUICKEST_LOOKS).await;
            continue;
        }
        let before = log.written;
        while !log.advance()? {
            tokio::task::yield_now().await;
        }
        let releasable = if limits.purges {
            purge(&mut log).await?
        } else {
            0
        };
        let room = Room {
            free: (local.disk.free_bytes()? + local.disk.copy_bytes())
                .saturating_sub(spare_to_come(&local.disk.log())),
            releasable,
        };
        tell_if_short(local, is_short(room, volume_bytes, run.quota));
        if log.written - before > 1 << 20 {
            pace.reset();
        }
        if !(needs_padding(&log, limits, room, local.version) && run.api.pad_log(PADDING).await) {
            tokio::time::sleep(pace.pause()).await;
        }
    }
    Ok(())
}

/// Syncing and deleting can take long, and the probes must be answered meanwhile.
async fn purge(log: &mut Tail) -> io::Result<u64> {
    if log.segments == 1 {
        return Ok(0);
    }
    let taken = std::mem::take(log);
    let (releasable, back) = tokio::task::spawn_blocking(move || (taken.purge(), taken)).await?;
    *log = back;
    releasable
}

fn tell_if_short(local: &Arc<Local>, is_short: bool) {
    if local.disk_is_short.send_replace(is_short) != is_short {
        tracing::warn!(is_short, "the room on the volume has changed");
        local.wake_steward.notify_one();
        let local = local.clone();
        tokio::spawn(async move {
            local
                .peers
                .survey(local.peers.known(0), Wake::Steward)
                .await
        });
    }
}

/// Before a start on a volume that the log has filled. etcd needs a new segment for its first write,
/// so it runs without peers, and takes snapshots of what it has.
pub async fn trim_if_full(local: &Local) -> Result<()> {
    if local.disk.free_bytes()? >= ROOM_TO_START || segments(&local.disk.log())?.len() < 2 {
        return Ok(());
    }
    let read = async || {
        let mut log = Tail::new(local.disk.log());
        let read = tokio::task::spawn_blocking(move || log.read_to_end().map(|()| log));
        anyhow::Ok(read.await??)
    };
    let mut log = read().await?;
    if purge(&mut log).await? == 0 || log.commit <= log.snapshot + 1 {
        return Ok(());
    }
    tracing::warn!("the log has filled the volume; having etcd take a snapshot");
    // A segment that could not be preallocated whole holds the last free bytes.
    for spare in SPARES {
        let _ = std::fs::remove_file(local.disk.log().join(spare));
    }
    let count = ((log.commit - log.snapshot) / 32).max(1);
    let flag = format!("--snapshot-count={count}");
    let flags = [&NO_ELECTION[..], &[&flag]].concat();
    let etcd = Isolated::start(&local.options.etcd, &local.disk.data(), &flags)?;
    let is_done =
        || std::future::ready(log.read_to_end().is_ok() && log.snapshot + count >= log.commit);
    let outcome = etcd.wait_until("take a snapshot", is_done).await;
    etcd.stop().await;
    purge(&mut read().await?).await?;
    outcome
}
