//! What a snapshot says of itself, read from etcd's database file without etcd.
//!
//! The file is a bbolt tree. Its free pages hold stale data, and in a snapshot even data newer
//! than the snapshot, so only what can be reached from the root counts.

mod bucket;
mod head;
mod inspector;
mod journal;
mod page;
mod revisions;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use membership::Version;

pub(crate) use bucket::Tree;
pub use bucket::{clear_alarms, read_bucket};
use head::Head;
pub use inspector::Inspector;
use page::{Note, Part};
pub use revisions::{Revision, database_length, read_revisions};
pub(crate) use writer::Writer;

/// The walk passes a few pages of each of four trees. More means that the pages form a cycle.
const LONGEST_WALK: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facts {
    /// The revision that etcd would report when started on this data.
    pub revision: i64,
    /// The revision of the last key, which etcdutl bumps from. A compaction can leave it behind.
    pub last_key_revision: i64,
    /// The minor version that the data is laid out for, unless etcd stopped before settling it.
    pub version: Option<Version>,
}

/// Reads a stopped etcd's `member/snap/db`, or a snapshot without checking its hash.
pub fn inspect_database(path: &Path) -> Result<Facts> {
    let inspect = || {
        let file = File::open(path)?;
        let head = Head::of_file(&file)?;
        let read = |at, length| read_at(&file, at, length);
        walk(&head, |id| {
            let at = id * head.page_size as u64;
            let mut notes = Vec::new();
            if let Some(part) = Part::of(&head, id, &read(at, head.page_size)?) {
                let bytes = read(at + part.range.start as u64, part.range.len())?;
                part.read(&bytes, &mut |note| notes.push(note));
            }
            Ok(notes)
        })
    };
    inspect().with_context(|| format!("reading {}", path.display()))
}

/// Whether the reader's next bytes are the start of a snapshot.
pub(crate) fn starts_snapshot(reader: impl Read) -> bool {
    let mut start = Vec::new();
    let read = reader.take(head::META as u64).read_to_end(&mut start);
    read.is_ok() && Head::read(&start).is_ok()
}

fn walk(head: &Head, mut notes_of: impl FnMut(u64) -> Result<Vec<Note>>) -> Result<Facts> {
    let (mut last_key, mut compacted, mut version) = (None, 0, None);
    let (mut ahead, mut passed) = (vec![head.root], 0);
    while let Some(id) = ahead.pop() {
        passed += 1;
        ensure!(
            passed <= LONGEST_WALK && id < head.pages,
            "the database is damaged: its pages do not form a tree"
        );
        for note in notes_of(id)? {
            match note {
                Note::Follow(page) => ahead.push(page),
                Note::LastKey(revision) => last_key = last_key.max(Some(revision)),
                Note::Compacted(revision) => compacted = compacted.max(revision),
                Note::Version(found) => version = version.max(Some(found)),
            }
        }
    }
    let last_key = last_key.context("the database is damaged or not etcd's: it has no keys")?;
    Ok(Facts {
        revision: last_key.max(compacted).max(1),
        last_key_revision: last_key,
        // A new cluster calls itself 3.0 until all its members have answered.
        version: version.filter(|version| *version > Version::new(3, 0, 0)),
    })
}

fn read_at(file: &File, at: u64, length: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, at).map(|()| bytes)
}

fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn u32_at(bytes: &[u8], at: usize) -> Option<usize> {
    bytes_at(bytes, at).map(|raw| u32::from_le_bytes(raw) as usize)
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    bytes_at(bytes, at).map(u64::from_le_bytes)
}
