//! Changing a member's files behind its back, and checking what became of them.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use e2e::Process;
use e2e::prelude::*;

/// A member whose etcd is dead and whose launcher is frozen, so that nothing touches its volume.
pub struct Halted {
    launcher: Process,
    pub files: Files,
}

impl Halted {
    /// Fills a small volume. A restart would free the spare log segment, so that goes first.
    pub fn fill(&self) -> Result<()> {
        for entry in fs::read_dir(self.files.log_directory())? {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == "tmp") {
                fs::remove_file(path)?;
            }
        }
        let filled = fs::write(self.files.filler(), vec![0; 256 << 20]);
        ensure!(filled.is_err_and(|it| it.kind() == std::io::ErrorKind::StorageFull));
        Ok(())
    }
}

impl Drop for Halted {
    fn drop(&mut self) {
        self.launcher.signal(Signal::CONT).ok();
    }
}

/// Halts a member until the result is dropped. The pod keeps its address, and its container stays.
pub async fn halt(cluster: &Cluster, ordinal: usize) -> Result<Halted> {
    let halted = Halted {
        launcher: cluster.launcher(ordinal).await?,
        files: Files::of(cluster, ordinal).await?,
    };
    halted.launcher.signal(Signal::STOP)?;
    if let Ok(etcd) = cluster.etcd(ordinal).await {
        etcd.kill().await?;
    }
    Ok(halted)
}

pub async fn wipe(cluster: &Cluster, ordinal: usize) -> Result<()> {
    Ok(fs::remove_dir_all(
        halt(cluster, ordinal).await?.files.data(),
    )?)
}

/// A pod's volume, as its container sees it.
pub struct Files(pub PathBuf);

impl Files {
    pub async fn of(cluster: &Cluster, ordinal: usize) -> Result<Files> {
        let pid = cluster.launcher(ordinal).await?.pid;
        Ok(Files(format!("/proc/{pid}/root/var/lib/etcd").into()))
    }

    pub fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    /// What [`Halted::fill`] writes.
    pub fn filler(&self) -> PathBuf {
        self.0.join("filler")
    }

    pub fn database(&self) -> PathBuf {
        self.data().join("member/snap/db")
    }

    pub fn log_directory(&self) -> PathBuf {
        self.data().join("member/wal")
    }

    /// The first segment of the write-ahead log.
    pub fn log(&self) -> PathBuf {
        self.log_directory()
            .join("0000000000000000-0000000000000000.wal")
    }

    pub fn has_set_aside(&self) -> bool {
        self.0.join("set-aside").exists()
    }

    /// The log's segments and the database, each with its inode: moving or replacing one shows.
    pub fn inventory(&self) -> Result<BTreeSet<(PathBuf, u64)>> {
        ensure!(!self.has_set_aside(), "the data was set aside");
        let mut paths = vec![self.database()];
        for entry in fs::read_dir(self.log_directory())? {
            paths.push(entry?.path());
        }
        let lasting = paths
            .into_iter()
            .filter(|path| path.extension().is_none_or(|it| it == "wal"));
        Ok(lasting
            .filter_map(|path| Some((path.clone(), fs::metadata(path).ok()?.ino())))
            .collect())
    }
}

/// Where a text occurs in the first megabyte of a file.
pub fn offsets(path: &Path, text: &str) -> Result<Vec<u64>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(1 << 20).read_to_end(&mut bytes)?;
    let windows = (0..).zip(bytes.windows(text.len()));
    let found = windows.filter(|(_, window)| *window == text.as_bytes());
    let found: Vec<_> = found.map(|(offset, _)| offset).collect();
    ensure!(!found.is_empty(), "{} lacks {text:?}", path.display());
    Ok(found)
}

pub fn overwrite(path: &Path, offset: u64, bytes: &[u8]) -> Result<()> {
    let file = OpenOptions::new().write(true).open(path)?;
    Ok(file.write_all_at(bytes, offset)?)
}

pub fn truncate(path: &Path, length: u64) -> Result<()> {
    Ok(OpenOptions::new().write(true).open(path)?.set_len(length)?)
}

pub async fn copy(from: &Path, to: &Path) -> Result<()> {
    let [from, to] = [from, to].map(Path::to_string_lossy);
    lab::run("cp", &["-a", "--sparse=always", &from, &to])
        .await
        .map(drop)
}

/// Shows, for long enough that a launcher looks several times, that these pods start nothing.
pub async fn stay_empty(cluster: &Cluster, ordinals: &[usize], period: Duration) -> Result<()> {
    for &ordinal in ordinals {
        wait("the launcher to start", async || {
            Files::of(cluster, ordinal).await
        })
        .await?;
    }
    holds(period, "the empty pods start no etcd", async || {
        for &ordinal in ordinals {
            let data = Files::of(cluster, ordinal).await?.data();
            ensure!(!data.exists(), "pod {ordinal} has a data directory");
        }
        Ok(())
    })
    .await
}
