//! The pod's volume: what it holds, and the few changes that the launcher makes to it.
//!
//! | Path | Holds |
//! |---|---|
//! | `data` | etcd's data directory |
//! | `data/rolled-back` | an empty marker: this log is shorter than its member has acknowledged |
//! | `set-aside` | the data that was last set aside |
//! | `first-start` | a marker, from just before etcd first starts until its log is in use |
//! | `restore` | a new cluster's `data` while a restore prepares it, and `prepared` once it is complete |
//! | `replaced-<cluster ID>` | the data that a restore has set aside |

pub mod tail;
pub mod wal;

mod restore;
mod stored;

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

use membership::survivor::LogEnd;
use membership::{Damage, Fault, MemberId, Volume};
use serde::{Deserialize, Serialize};
use wal::{Extent, Summary};

pub use restore::is_kept;

/// etcd preallocates two log segments of 64 MB when it starts.
pub const ROOM_TO_START: u64 = 130_000_000;
const LOG: &str = "member/wal";
const ROLLED_BACK: &str = "rolled-back";
const FULL_BELOW: u64 = 4 << 20;

pub struct Disk {
    root: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum DiskError {
    #[error("{doing} {}: {cause}", path.display())]
    Io {
        doing: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("the volume has {0} bytes free, and etcd needs {ROOM_TO_START} to start")]
    NoRoom(u64),
}

impl DiskError {
    pub fn fault(&self) -> Fault {
        match self {
            DiskError::NoRoom(_) => Fault::DiskFull,
            DiskError::Io { cause, .. } => match cause.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Fault::DiskFull,
                ErrorKind::OutOfMemory => Fault::OutOfMemory,
                _ => Fault::VolumeInaccessible,
            },
        }
    }
}

type Result<T> = std::result::Result<T, DiskError>;

fn failed(doing: &'static str, path: &Path) -> impl FnOnce(io::Error) -> DiskError {
    move |cause| DiskError::Io {
        doing,
        path: path.to_owned(),
        cause,
    }
}

/// Only "no such file" means absent. Any other failure means unknown.
fn if_present<T>(outcome: io::Result<T>, doing: &'static str, path: &Path) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(failed(doing, path)),
    }
}

/// A start that fails early leaves a database and perhaps a log header behind, which look just
/// like a member whose log was lost. The marker tells the two apart. It also holds the ID that a
/// joiner is to get, so that a wrong one is noticed even after a crash.
#[derive(Default, Serialize, Deserialize)]
struct FirstStart {
    version: u32,
    member: Option<MemberId>,
}

impl Disk {
    pub fn new(root: PathBuf) -> Disk {
        Disk { root }
    }

    pub fn data(&self) -> PathBuf {
        self.root.join("data")
    }

    pub fn database(&self) -> PathBuf {
        self.data().join("member/snap/db")
    }

    pub fn log(&self) -> PathBuf {
        self.data().join(LOG)
    }

    fn copy(&self) -> PathBuf {
        self.root.join("set-aside")
    }

    fn marker(&self) -> PathBuf {
        self.root.join("first-start")
    }

    pub fn inspect(&self) -> Result<Volume> {
        let marker = self.marker();
        let first_start = if_present(fs::read(&marker), "reading", &marker)?
            .map(|bytes| serde_json::from_slice::<FirstStart>(&bytes).unwrap_or_default());
        let log = read_log(&self.data(), Extent::Head)?;
        let database = self.database();
        let has_database = if_present(fs::metadata(&database), "reading", &database)?
            .is_some_and(|file| file.len() > 0);

        let identity = log.and_then(|log| log.identity);
        let damaged = |damage| Ok(Volume::Damaged { identity, damage });
        if let (Some(held), Some(expected)) = (
            identity,
            first_start.as_ref().and_then(|start| start.member),
        ) && held.member != expected
        {
            return damaged(Damage::WrongIdentity);
        }
        let rolled_back = self.data().join(ROLLED_BACK);
        if if_present(fs::metadata(&rolled_back), "reading", &rolled_back)?.is_some()
            && identity.is_some()
        {
            return damaged(Damage::RolledBack);
        }
        match (identity, log.is_some_and(|log| log.used)) {
            (Some(identity), true) if has_database => Ok(Volume::Member(identity)),
            (Some(_), true) => damaged(Damage::Database),
            (_, false) if first_start.is_some() => self.check_room(),
            _ if log.is_some() || has_database || self.holds_other_files()? => damaged(Damage::Wal),
            _ => self.check_room(),
        }
    }

    /// Snapshots without a log or a database, or a data directory at the volume's root.
    fn holds_other_files(&self) -> Result<bool> {
        let misplaced = self.root.join("member");
        if if_present(fs::metadata(&misplaced), "reading", &misplaced)?.is_some() {
            let cause = io::Error::other(format!("move it into {}", self.data().display()));
            return Err(failed("found etcd's data at", &misplaced)(cause));
        }
        Ok(bytes_under(&self.data()) > 0)
    }

    fn check_room(&self) -> Result<Volume> {
        rustix::fs::access(&self.root, rustix::fs::Access::WRITE_OK)
            .map_err(|errno| failed("cannot write to", &self.root)(errno.into()))?;
        let free = self.free_bytes()?;
        // What a failed start left is cleared before the next.
        if free.saturating_add(self.data_bytes()) < ROOM_TO_START {
            return Err(DiskError::NoRoom(free));
        }
        Ok(Volume::Empty)
    }

    /// Reads up to a whole segment, so call it off the runtime's thread.
    pub fn log_end(&self) -> Option<LogEnd> {
        let log = read_log(&self.data(), Extent::Whole)
            .ok()?
            .filter(|log| log.used)?;
        let (last, term) = log.entry.max(log.snapshot).unwrap_or((log.commit, 0));
        Some(LogEnd {
            commit: log.commit,
            last,
            term: Some(term),
        })
    }

    /// Reads all of etcd's files, so call it off the runtime's thread. A disk that fails, or files
    /// that are forbidden, make etcd speak as it does of damage.
    pub fn check_files(&self) -> Result<()> {
        let log = self.log();
        let segments = if_present(tail::segments(&log), "listing", &log)?;
        for path in segments.into_iter().flatten().chain([self.database()]) {
            let opened = File::options().read(true).write(true).open(&path);
            let read = opened.and_then(|mut file| io::copy(&mut file, &mut io::sink()));
            if_present(read, "reading", &path)?;
        }
        Ok(())
    }

    /// Readies a volume that inspects as empty for a first start, as `member` if that is known.
    pub fn begin(&self, member: Option<MemberId>) -> Result<()> {
        if self.inspect()? != Volume::Empty {
            return Err(failed("not clearing", &self.data())(io::Error::other(
                "it is no longer empty",
            )));
        }
        remove_tree(&self.data())?;
        let marker = self.marker();
        let text = serde_json::to_vec(&FirstStart { version: 1, member }).map_err(io::Error::from);
        let written = text.and_then(|text| {
            let mut file = File::create(&marker)?;
            file.write_all(&text)?;
            file.sync_all()
        });
        written.map_err(failed("writing", &marker))?;
        self.sync()
    }

    /// Drops the marker, once the volume inspects as a member.
    pub fn end_first_start(&self) -> Result<()> {
        let marker = self.marker();
        match if_present(fs::remove_file(&marker), "removing", &marker)? {
            Some(()) => self.sync(),
            None => Ok(()),
        }
    }

    /// etcd notices a rollback only under the leader that it had acknowledged more to, so the
    /// verdict must outlast this container.
    pub fn mark_rolled_back(&self) -> Result<()> {
        let (data, marker) = (self.data(), self.data().join(ROLLED_BACK));
        File::create(&marker)
            .and_then(|_| File::open(&data)?.sync_all())
            .map_err(failed("writing", &marker))
    }

    /// Moves the data out of etcd's way, in place of the copy before. etcd must not be running.
    pub fn set_aside(&self) -> Result<PathBuf> {
        let (data, copy) = (self.data(), self.copy());
        if if_present(fs::metadata(&data), "reading", &data)?.is_some() {
            self.release_copy()?;
            fs::rename(&data, &copy).map_err(failed("moving", &data))?;
            self.sync()?;
        }
        self.end_first_start().map(|()| copy)
    }

    pub fn release_copy(&self) -> Result<()> {
        remove_tree(&self.copy())
    }

    fn sync(&self) -> Result<()> {
        File::open(&self.root)
            .and_then(|root| root.sync_all())
            .map_err(failed("syncing", &self.root))
    }

    pub fn free_bytes(&self) -> Result<u64> {
        self.stats()
            .map(|stats| stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    pub fn total_bytes(&self) -> Result<u64> {
        self.stats()
            .map(|stats| stats.f_blocks.saturating_mul(stats.f_frsize))
    }

    fn stats(&self) -> Result<rustix::fs::StatVfs> {
        rustix::fs::statvfs(&self.root)
            .map_err(|errno| failed("measuring", &self.root)(errno.into()))
    }

    pub fn is_full(&self) -> bool {
        self.free_bytes().is_ok_and(|free| free < FULL_BELOW)
    }

    pub fn data_bytes(&self) -> u64 {
        bytes_under(&self.data())
    }

    pub fn database_bytes(&self) -> u64 {
        fs::metadata(self.database()).map_or(0, |file| file.len())
    }

    pub fn copy_bytes(&self) -> u64 {
        bytes_under(&self.copy())
    }
}

/// Reads segments from the newest back, until one has what `extent` asks for.
fn read_log(data: &Path, extent: Extent) -> Result<Option<Summary>> {
    let directory = data.join(LOG);
    let segments =
        if_present(tail::segments(&directory), "listing", &directory)?.unwrap_or_default();
    let mut total: Option<Summary> = None;
    for path in segments.iter().rev() {
        let read = File::open(path).and_then(|file| wal::summarize(BufReader::new(file), extent));
        // Old segments are purged at any time.
        let Some(segment) = if_present(read, "reading", path)? else {
            continue;
        };
        let total = total.get_or_insert_default();
        total.identity = total.identity.or(segment.identity);
        total.entry = total.entry.or(segment.entry);
        total.snapshot = total.snapshot.max(segment.snapshot);
        total.commit = total.commit.max(segment.commit);
        total.used |= segment.used;
        if total.identity.is_some()
            && total.used
            && (extent == Extent::Head || total.entry.is_some())
        {
            break;
        }
    }
    Ok(total)
}

fn remove_tree(path: &Path) -> Result<()> {
    if_present(fs::remove_dir_all(path), "removing", path).map(drop)
}

fn bytes_under(directory: &Path) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .map(|entry| match entry.metadata() {
            Ok(file) if file.is_dir() => bytes_under(&entry.path()),
            Ok(file) => file.len(),
            Err(_) => 0,
        })
        .sum()
}
