//! `usage`: how the member in this pod is used, over a few seconds. `kubectl etcd top` runs it.
//!
//! It is a process of its own, so that key names leave the pod only to those who may exec into it.

mod database;
mod tally;
mod traffic;

use std::io::Write;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use api::usage::{Keys, Usage};

pub use database::latest_writer;

use crate::etcd::channel;
use crate::etcd::liveness::{gauge, metrics};
use crate::options::VOLUME;
use crate::runtime;
use crate::secrets::{Secrets, TokenKey, mounted};
use crate::volume::Disk;
use database::Held;
use tally::Tally;

const WINDOW: Duration = Duration::from_secs(2);
const BETWEEN_NEWS: Duration = Duration::from_secs(1);
/// The database cannot reuse its free pages while it is read.
const LONGEST_READ: Duration = Duration::from_secs(300);
/// After each MiB it rests this many times as long as that took, to leave the node to etcd.
const REST_FACTOR: u32 = 25;
const LONGEST_REST: Duration = Duration::from_millis(30);
const ALL_RESTS: Duration = Duration::from_secs(120);
/// Near the quota, a defragmentation may be waiting for us with writes refused.
const LONGEST_NEAR_QUOTA: Duration = Duration::from_secs(15);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Also count the keys, by this many parts between slashes beyond the prefix.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    depth: Option<u8>,
    /// Count only the keys that start with this.
    #[arg(long, default_value = "")]
    prefix: String,
    /// How many of the largest prefixes, of those written most and of the busiest clients are listed.
    #[arg(long, value_name = "N", default_value_t = 10)]
    limit: usize,
    /// As for `run`.
    #[arg(long, value_name = "DIR")]
    client_tls: Option<PathBuf>,
    /// As for `run`.
    #[arg(long, value_name = "DIR")]
    auth: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let usage = runtime::block_on(watch(&options))?;
    Ok(writeln!(std::io::stdout(), "{}", serde_json::json!(usage))?)
}

async fn watch(options: &Options) -> Result<Usage> {
    let (start, sockets) = (Instant::now(), traffic::Sockets::read());
    let before = metrics().await.context("its etcd does not answer")?;
    tokio::time::sleep(WINDOW).await;
    let after = metrics().await.context("its etcd does not answer")?;
    let clients = (sockets.ok().zip(traffic::Sockets::read().ok()))
        .map(|(before, after)| after.since(&before, start.elapsed(), options.limit));
    let number = |name| gauge(&after, name).unwrap_or_default() as u64;
    let (quota_bytes, mut keys) = (number("etcd_server_quota_backend_bytes"), None);
    if let Some(depth) = options.depth {
        let revision = gauge(&before, "etcd_debugging_mvcc_current_revision");
        let revision = revision.context("etcd's metrics lack its revision")? as i64;
        keys = Some(count_keys(options, depth, quota_bytes, (start, revision)).await?);
    }
    let now = jiff::Timestamp::now().as_second().unsigned_abs();
    Ok(Usage {
        is_leader: number("etcd_server_is_leader") == 1,
        quota_bytes,
        db_size_bytes: number("etcd_mvcc_db_total_size_in_bytes"),
        db_in_use_bytes: number("etcd_mvcc_db_total_size_in_use_in_bytes"),
        sync_seconds: mean(&before, &after, "etcd_disk_wal_fsync_duration_seconds"),
        commit_seconds: mean(&before, &after, "etcd_disk_backend_commit_duration_seconds"),
        // The first leader that it sees is no change.
        leader_changes: number("etcd_server_leader_changes_seen_total").saturating_sub(1),
        uptime_seconds: now.saturating_sub(number("process_start_time_seconds")),
        clients,
        keys,
    })
}

fn mean(before: &str, after: &str, histogram: &str) -> Option<f64> {
    let read = |text| {
        let part = |part| gauge(text, &format!("{histogram}_{part}"));
        part("sum").zip(part("count"))
    };
    let ((old_sum, old_count), (sum, count)) = (read(before)?, read(after)?);
    match count > old_count {
        true => Some((sum - old_sum) / (count - old_count)),
        false => (count > 0.0).then(|| sum / count),
    }
}

/// Writes are counted from `revision`, which etcd had at `since`.
async fn count_keys(
    options: &Options,
    depth: u8,
    quota: u64,
    (since, revision): (Instant, i64),
) -> Result<Keys> {
    let secrets = Secrets {
        client: mounted(options.client_tls.as_ref()),
        peer: None,
        auth: None,
    };
    let key = options.auth.as_deref().map(TokenKey::load).transpose()?;
    let address = (Ipv4Addr::LOCALHOST, transport::CLIENT_PORT).into();
    let etcd = channel::open(secrets, key, address, "localhost".into())?;
    let disk = Disk::new(VOLUME.into());
    let held = Held::open(etcd, &disk).await?;
    let (window, length) = (since.elapsed(), held.length);
    let mut tally = Tally::new(options.prefix.as_bytes(), depth).with_rates(revision, window);
    let is_near_quota = length > quota / 10 * 9;
    let limit = if is_near_quota {
        LONGEST_NEAR_QUOTA
    } else {
        LONGEST_READ
    };
    let longest_rest = LONGEST_REST.min(ALL_RESTS / (length >> 20).max(1) as u32);
    let (mut told, mut woken) = (Instant::now(), Instant::now());
    let mut may_go_on = move |read: u64| {
        if !is_near_quota {
            std::thread::sleep((REST_FACTOR * woken.elapsed()).min(longest_rest));
            woken = Instant::now();
        }
        let grown = database::length(&disk)?;
        ensure!(
            grown < length + quota / 100 || grown < quota / 20 * 19,
            "stopped counting the keys, since the database is growing towards its quota"
        );
        ensure!(
            since.elapsed() < limit,
            "stopped counting the keys after {limit:?}"
        );
        if told.elapsed() > BETWEEN_NEWS {
            told = Instant::now();
            // It fails once nobody listens.
            writeln!(
                std::io::stderr(),
                "read {} of at most {} MiB",
                read >> 20,
                length >> 20
            )?;
        }
        Ok(())
    };
    let tally = held.read(move |database| {
        let (mut read, mut verdict) = (0, Ok(()));
        database(&mut |revision, bytes| {
            tally.take(&revision, bytes);
            if (read + bytes) >> 20 > read >> 20 {
                verdict = may_go_on(read);
            }
            read += bytes;
            verdict.is_ok()
        })?;
        verdict.map(|()| tally)
    });
    Ok(tally.await?.finish(options.limit))
}
