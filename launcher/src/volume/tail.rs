//! Follows etcd's write-ahead log as it grows, to learn how many bytes its entries take and which of
//! its segments etcd no longer needs.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::wal::{self, Record};

/// So that a long log holds up no probe.
const RECORDS_AT_ONCE: usize = 20_000;
const BYTES_BETWEEN_MARKS: u64 = 1 << 20;
/// With the above, they span more than any limit on the log.
const MOST_MARKS: usize = 4096;

/// It is good for one run of etcd, since the next may overwrite a torn record.
#[derive(Default)]
pub struct Tail {
    directory: PathBuf,
    segment: Option<PathBuf>,
    offset: u64,
    /// How many segments there were at the last look.
    pub segments: usize,
    /// The size of all records so far.
    pub written: u64,
    /// Entries' indexes, each with what had been written before it.
    marks: VecDeque<(u64, u64)>,
    pub last: u64,
    pub commit: u64,
    /// The latest snapshot that etcd would start from. It ignores one beyond the commit index.
    pub snapshot: u64,
    newest_snapshot: u64,
}

/// The segments of a log, the oldest first.
pub fn segments(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut segments: Vec<PathBuf> = entries.collect::<io::Result<_>>()?;
    segments.retain(|path| path.extension().is_some_and(|extension| extension == "wal"));
    segments.sort();
    Ok(segments)
}

/// A segment is named `<sequence>-<first index>.wal`.
fn first_index(segment: &Path) -> Option<u64> {
    let (_, index) = segment.file_stem()?.to_str()?.split_once('-')?;
    u64::from_str_radix(index, 16).ok()
}

impl Tail {
    pub fn new(directory: PathBuf) -> Tail {
        Tail {
            directory,
            ..Tail::default()
        }
    }

    /// Reads on. False if there is more to read already.
    pub fn advance(&mut self) -> io::Result<bool> {
        // Listed first: a segment is complete once the next one exists.
        let ahead = segments(&self.directory)?;
        self.segments = ahead.len();
        let mut left = RECORDS_AT_ONCE;
        for path in ahead {
            match Some(&path).cmp(&self.segment.as_ref()) {
                std::cmp::Ordering::Less => continue,
                std::cmp::Ordering::Equal => {}
                std::cmp::Ordering::Greater => self.offset = 0,
            }
            let mut file = File::open(self.segment.insert(path))?;
            file.seek(SeekFrom::Start(self.offset))?;
            let mut reader = BufReader::new(file);
            while let Some((record, bytes)) = wal::skim(&mut reader)? {
                self.note(record, bytes);
                left -= 1;
                if left == 0 {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    pub fn read_to_end(&mut self) -> io::Result<()> {
        while !self.advance()? {}
        Ok(())
    }

    fn note(&mut self, record: Record, bytes: u64) {
        match record {
            Record::Entry { index } => {
                self.last = index;
                let is_due = |(_, at): &(u64, u64)| self.written - at >= BYTES_BETWEEN_MARKS;
                if self.marks.back().is_none_or(is_due) {
                    self.marks.push_back((index, self.written));
                }
                if self.marks.len() > MOST_MARKS {
                    self.marks.pop_front();
                }
            }
            // One that is half written can read as lower, never as higher.
            Record::HardState { commit } => self.commit = self.commit.max(commit),
            Record::Snapshot { index } => self.newest_snapshot = index,
            Record::Other => {}
        }
        if self.newest_snapshot <= self.commit {
            self.snapshot = self.snapshot.max(self.newest_snapshot);
        }
        self.offset += bytes;
        self.written += bytes;
    }

    /// What the entries after `index` take, to within a megabyte and one entry.
    pub fn bytes_after(&self, index: u64) -> u64 {
        let next = self.marks.partition_point(|(marked, _)| *marked <= index);
        self.marks.get(next).map_or(0, |(_, at)| self.written - at)
    }

    /// Deletes the segments before the one that etcd would start from. Returns the size of those that
    /// the next snapshot will make needless.
    pub fn purge(&self) -> io::Result<u64> {
        let all = segments(&self.directory)?;
        let holds_snapshot =
            |path: &PathBuf| first_index(path).is_some_and(|it| it < self.snapshot);
        let (needless, needed) = all.split_at(all.iter().rposition(holds_snapshot).unwrap_or(0));
        if !needless.is_empty() {
            // We may have read the snapshot's record before etcd has synced it.
            (needed.iter()).try_for_each(|path| File::open(path)?.sync_data())?;
        }
        for path in needless {
            fs::remove_file(path)?;
            // etcd refuses a log with a gap, so the deletions must reach the disk in order.
            File::open(&self.directory)?.sync_all()?;
        }
        let older = needed.iter().rev().skip(1);
        older.map(|path| Ok(fs::metadata(path)?.len())).sum()
    }
}
