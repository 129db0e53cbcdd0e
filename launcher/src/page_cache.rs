//! Reads the voters' databases ahead of a comparison of their hashes.
//!
//! etcd hashes with no read-ahead, and applies no write meanwhile. Whatever part of its database the
//! kernel has dropped would come from the disk one page at a time.

use std::fs::File;
use std::io::{self, Read};
use std::time::Instant;

use anyhow::{Result, ensure};
use membership::Ordinal;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::etcd::api::SCAN_DEADLINE;
use crate::etcd::limits;
use crate::local::Local;

const CHUNK_BYTES: u64 = 16 << 20;

/// etcd reads only the pages in use. A few of those are quick from any disk.
pub fn is_worthwhile(size: u64, in_use: u64) -> bool {
    in_use >= (size / 16).max(4 << 20)
}

/// A voter that fails in this only takes longer to hash.
pub async fn fill_at(local: &Local, pod: Ordinal) {
    let filled = match pod == local.names.me {
        true => fill(local).await,
        false => local.peers.ask_to_cache_database(pod).await,
    };
    if let Err(error) = filled {
        tracing::info!(%pod, "the database was not read ahead: {error:#}");
    }
}

pub async fn fill(local: &Local) -> Result<()> {
    ensure!(
        limits::memory().is_none_or(|limit| local.disk.database_bytes() < limit),
        "it is larger than the memory limit"
    );
    let (path, started) = (local.disk.database(), Instant::now());
    let read = spawn_blocking(move || {
        let file = File::open(path)?;
        while io::copy(&mut (&file).take(CHUNK_BYTES), &mut io::sink())? > 0 {
            ensure!(started.elapsed() < SCAN_DEADLINE, "the disk is too slow");
        }
        Ok(())
    });
    timeout(SCAN_DEADLINE, read).await??
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_or_nearly_empty_database_is_left_to_etcd() {
        assert!(is_worthwhile(1 << 30, 1 << 29));
        assert!(!is_worthwhile(1 << 20, 1 << 20));
        assert!(!is_worthwhile(4 << 30, 100 << 20));
    }
}
