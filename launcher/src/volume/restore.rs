//! The volume's part in a restore: the new cluster's data beside the old, and the swap of the two.
//!
//! Each step is one rename, so after a crash the start rule finds it either done or still due.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter};
use std::path::{Path, PathBuf};

use membership::fence::Fenced;
use membership::{ClusterId, Prepared, Volume};
use serde::{Deserialize, Serialize};

use super::{Disk, Extent, Result, bytes_under, failed, remove_tree, tail, wal};

const KEPT: &str = "replaced-";
const VERSION: u32 = 1;

/// Written last: without it, whatever the staging directory holds is rubbish.
#[derive(Serialize, Deserialize)]
struct Seal {
    version: u32,
    #[serde(flatten)]
    prepared: Prepared,
}

impl Disk {
    /// Where a new cluster's data is made. Its `data` is what becomes the volume's.
    pub fn staging(&self) -> Disk {
        Disk::new(self.root.join("restore"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn prepared(&self) -> Option<Prepared> {
        let staging = self.staging();
        let seal: Seal = serde_json::from_slice(&fs::read(staging.path("prepared")).ok()?).ok()?;
        (seal.version == VERSION && staging.data().exists()).then_some(seal.prepared)
    }

    /// Of the prepared data, if it comes from a fenced move.
    pub fn fenced(&self) -> Option<Fenced> {
        serde_json::from_slice(&fs::read(self.staging().path("fenced")).ok()?).ok()
    }

    /// Before the seal.
    pub fn note_fenced(&self, fenced: Fenced) -> Result<()> {
        let path = self.staging().path("fenced");
        let write =
            || fs::write(&path, serde_json::to_vec(&fenced)?).and_then(|()| sync_tree(&path));
        write().map_err(failed("writing", &path))
    }

    /// The seal goes first, so that no half-deleted data counts as prepared.
    pub fn clear_staging(&self) -> Result<()> {
        let staging = self.staging();
        let seal = staging.path("prepared");
        if super::if_present(fs::remove_file(&seal), "removing", &seal)?.is_some() {
            staging.sync()?;
        }
        remove_tree(&staging.root)
    }

    /// Deletes what an attempt has left that was cut short. None may be under way.
    pub fn sweep_staging(&self) -> Result<()> {
        let staging = self.staging();
        let is_there = |path: PathBuf| path.try_exists().map_err(failed("reading", &path));
        if is_there(staging.path("prepared"))? && is_there(staging.data())? {
            return Ok(());
        }
        self.clear_staging()
    }

    pub fn open_staging(&self) -> Result<Disk> {
        let staging = self.staging();
        self.clear_staging()?;
        fs::create_dir(&staging.root).map_err(failed("creating", &staging.root))?;
        Ok(staging)
    }

    /// Copies this member's data into `scratch`, with every entry of its log marked as committed.
    /// Returns the last entry's index. The volume's own log must not say so: the recovery may yet be
    /// withdrawn, and a leader may then overwrite those entries.
    pub fn copy_as_committed(&self, scratch: &Disk) -> Result<u64> {
        let copy = || {
            let (from, to) = (
                self.data().join("member/snap"),
                scratch.data().join("member/snap"),
            );
            fs::create_dir_all(&to)?;
            for entry in fs::read_dir(&from)? {
                let name = entry?.file_name();
                fs::copy(from.join(&name), to.join(&name))?;
            }
            fs::create_dir(scratch.log())?;
            let mut last = None;
            for path in tail::segments(&self.log())? {
                let name = path.file_name().unwrap_or_default();
                let mut copy = BufWriter::new(File::create(scratch.log().join(name))?);
                let crc = wal::copy_intact(BufReader::new(File::open(&path)?), &mut copy)?;
                last = Some((copy.into_inner()?, crc));
            }
            let ends = (self.log_end().zip(scratch.log_end()))
                .filter(|(own, copied)| copied.last >= own.commit);
            let ((mut segment, crc), (_, end)) =
                (last.zip(ends)).ok_or_else(|| io::Error::other("its log is damaged"))?;
            wal::append_commit(&mut segment, crc, end.term.unwrap_or(0), end.last)?;
            Ok(end.last)
        };
        copy().map_err(failed("copying", &self.data()))
    }

    /// Declares the staging directory's data complete.
    pub fn seal(&self, order: &str, origin: Option<String>) -> Result<Prepared> {
        let staging = self.staging();
        let (data, draft) = (staging.data(), staging.path("draft"));
        let Volume::Member(identity) = staging.inspect()? else {
            let cause = io::Error::other("it is no intact member's");
            return Err(failed("checking", &data)(cause));
        };
        let seal = Seal {
            version: VERSION,
            prepared: Prepared {
                order: order.into(),
                cluster: identity.cluster,
                origin,
            },
        };
        let written = (|| {
            fs::write(&draft, serde_json::to_vec(&seal)?)?;
            sync_tree(&draft)?;
            sync_tree(&data)?;
            fs::rename(&draft, staging.path("prepared"))
        })();
        written.map_err(failed("sealing", &data))?;
        staging.sync()?;
        self.sync().map(|()| seal.prepared)
    }

    /// Moves the data to where it stays until it is released. etcd must not be running.
    pub fn keep(&self, cluster: ClusterId) -> Result<PathBuf> {
        let place = self.shelve(&self.data(), cluster)?;
        self.end_first_start().map(|()| place)
    }

    /// The set-aside copy may be the last of a replaced cluster. It then must not give way for room.
    pub fn keep_copy(&self, replaced: &[ClusterId]) -> Result<()> {
        let log = super::read_log(&self.copy(), Extent::Head).ok().flatten();
        match log.and_then(|log| log.identity) {
            Some(held) if replaced.contains(&held.cluster) => {
                self.shelve(&self.copy(), held.cluster).map(drop)
            }
            Some(_) | None => Ok(()),
        }
    }

    fn shelve(&self, data: &Path, cluster: ClusterId) -> Result<PathBuf> {
        let name = |count| match count {
            1 => format!("{KEPT}{cluster}"),
            _ => format!("{KEPT}{cluster}-{count}"),
        };
        let mut places = (1..).map(|count: u32| self.path(&name(count)));
        let place = places.find(|place| !place.exists()).unwrap_or_default();
        fs::rename(data, &place).map_err(failed("moving", data))?;
        self.sync().map(|()| place)
    }

    /// Puts the prepared data in place on a volume that holds no other.
    pub fn adopt(&self) -> Result<()> {
        match self.inspect() {
            Ok(Volume::Empty) | Err(super::DiskError::NoRoom(_)) => {}
            Err(error) => return Err(error),
            Ok(_) => {
                let cause = io::Error::other("it is not empty");
                return Err(failed("not replacing", &self.data())(cause));
            }
        }
        remove_tree(&self.data())?;
        self.end_first_start()?;
        let prepared = self.staging().data();
        fs::rename(&prepared, self.data()).map_err(failed("moving", &prepared))?;
        self.sync()?;
        self.clear_staging()
    }

    fn kept(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let is_kept = |entry: &fs::DirEntry| entry.file_name().to_str().is_some_and(is_kept);
        entries.filter(is_kept).map(|entry| entry.path())
    }

    pub fn kept_bytes(&self) -> u64 {
        self.kept().map(|path| bytes_under(&path)).sum()
    }

    /// Deletes what restores have set aside, and says where it was.
    pub fn release_kept(&self) -> Result<Vec<PathBuf>> {
        fs::read_dir(&self.root).map_err(failed("listing", &self.root))?;
        (self.kept().map(|path| remove_tree(&path).map(|()| path))).collect()
    }
}

/// Whether a name at the volume's root is that of a replaced cluster's data.
pub fn is_kept(name: &str) -> bool {
    let id = name
        .strip_prefix(KEPT)
        .and_then(|rest| rest.split('-').next());
    id.is_some_and(|id| id.parse::<ClusterId>().is_ok())
}

fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    File::open(path)?.sync_all()
}
