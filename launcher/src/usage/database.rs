//! Reads the running etcd's database from its file, page by page.
//!
//! Range requests would miss the history, and cost etcd memory and CPU. A snapshot that has been asked
//! for and is not being read costs it nothing, and keeps its pages as they are.

use std::fs::File;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use backup::Revision;
use etcd_client::Channel;

use super::tally::Tally;
use crate::etcd::api::within;
use crate::etcd::proto::{self, Snapshot};
use crate::volume::Disk;

const DEADLINE: Duration = Duration::from_secs(10);
/// A smaller snapshot may fit into the connection's buffers, and so hold nothing.
const SMALLEST_HELD: u64 = 8 << 20;
/// Writes are refused while their cause is looked for, so it goes only this far back.
const LATEST_BYTES: u64 = 256 << 20;
const LATEST_DEADLINE: Duration = Duration::from_secs(2);

pub struct Held {
    pub length: u64,
    start: Vec<u8>,
    file: File,
    snapshot: Snapshot,
}

/// Gives its argument each revision with its size, the latest first, until that returns false.
type Walk<'a> = &'a dyn Fn(&mut dyn FnMut(Revision, u64) -> bool) -> Result<()>;

impl Held {
    pub async fn open(etcd: Channel, disk: &Disk) -> Result<Held> {
        let mut snapshot = within(DEADLINE, proto::snapshot(etcd)).await?;
        let first = within(DEADLINE, snapshot.message()).await?;
        let start = first.context("etcd sent an empty snapshot")?.blob.to_vec();
        let length = backup::database_length(&start)?;
        let mut file = File::open(disk.database())?;
        if length < SMALLEST_HELD {
            file = rustix::fs::memfd_create("snapshot", rustix::fs::MemfdFlags::CLOEXEC)?.into();
            file.write_all(&start)?;
            while let Some(part) = within(DEADLINE, snapshot.message()).await? {
                file.write_all(&part.blob)?;
            }
        }
        Ok(Held {
            length,
            start,
            file,
            snapshot,
        })
    }

    pub async fn read<T: Send + 'static>(
        self,
        work: impl FnOnce(Walk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Held {
            start,
            file,
            snapshot,
            ..
        } = self;
        let read = move || work(&|each| backup::read_revisions(&file, &start, each));
        let outcome = tokio::task::spawn_blocking(read).await?;
        drop(snapshot);
        outcome
    }
}

/// As of etcd's last commit. The file itself grows in large steps.
pub fn length(disk: &Disk) -> Result<u64> {
    let mut start = Vec::new();
    File::open(disk.database())?
        .take(16 << 10)
        .read_to_end(&mut start)?;
    backup::database_length(&start)
}

/// The prefix with the most bytes among the latest writes, and its share of them in percent.
pub async fn latest_writer(etcd: Channel, disk: &Disk) -> Result<Option<(String, u8)>> {
    let start = Instant::now();
    let held = tokio::time::timeout(LATEST_DEADLINE, Held::open(etcd, disk)).await??;
    held.read(move |database| {
        let (mut tally, mut read) = (Tally::new(b"", 2), 0);
        database(&mut |revision, bytes| {
            tally.take_bytes(&revision.key, bytes);
            read += bytes;
            read < LATEST_BYTES && start.elapsed() < LATEST_DEADLINE
        })?;
        Ok(tally.largest())
    })
    .await
}
