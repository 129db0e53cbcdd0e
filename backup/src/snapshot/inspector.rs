//! Checks a snapshot and learns its facts while it streams by.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use super::head::Head;
use super::journal::Journal;
use super::page::Part;
use super::{Facts, walk};

/// Is fed a plain snapshot in chunks of any size. It keeps about a byte for each KiB, at most.
#[derive(Default)]
pub struct Inspector {
    /// The start until it can be read, then the page that is not yet whole, and last the hash.
    held: Vec<u8>,
    pages: Option<Result<Pages>>,
    /// No hash follows the pages.
    is_bare: bool,
}

struct Pages {
    head: Head,
    seen: u64,
    hash: Context,
    journal: Journal,
    /// Parts that reach beyond their page, by the position of their next byte and by page.
    awaited: BTreeMap<(u64, u64), (Part, Vec<u8>)>,
}

impl Inspector {
    /// For a copy of `member/snap/db`.
    pub fn bare() -> Inspector {
        Inspector {
            is_bare: true,
            ..Inspector::default()
        }
    }

    /// Makes a snapshot of a bare database that has been fed whole. Returns the bytes to append.
    pub fn add_hash(&mut self) -> Vec<u8> {
        let is_due = self.is_bare && self.wanted() == 0;
        let Some(Ok(pages)) = self.pages.as_ref().filter(|_| is_due) else {
            return Vec::new();
        };
        self.held = pages.hash.clone().finish().as_ref().into();
        self.held.clone()
    }

    /// How many more bytes are sure to be the snapshot's. Zero at its end, and if it is none.
    ///
    /// etcd sends exactly the pages that the head counts, and then the hash.
    pub fn wanted(&self) -> usize {
        match &self.pages {
            None => Head::span(&self.held) - self.held.len(),
            Some(Ok(pages)) => {
                let hash = if self.is_bare { 0 } else { SHA256_OUTPUT_LEN };
                let whole = (pages.head.length()).saturating_add(hash as u64);
                let left = whole.saturating_sub(pages.bytes_seen() + self.held.len() as u64);
                left.try_into().unwrap_or(usize::MAX)
            }
            Some(Err(_)) => 0,
        }
    }

    /// Returns how many of the bytes are the snapshot's. The others lie behind its end.
    pub fn update(&mut self, bytes: &[u8]) -> usize {
        let mut taken = 0;
        while let length @ 1.. = self.wanted().min(bytes.len() - taken) {
            self.take(&bytes[taken..][..length]);
            taken += length;
        }
        taken
    }

    fn take(&mut self, mut bytes: &[u8]) {
        let Some(Ok(pages)) = &mut self.pages else {
            self.held.extend_from_slice(bytes);
            if self.wanted() == 0 {
                self.pages = Some(Pages::start(&mut self.held));
            }
            return;
        };
        if !self.held.is_empty() {
            bytes = fill(&mut self.held, pages.head.page_size, bytes);
            if pages.take(&self.held).is_empty() {
                self.held.clear();
            }
        }
        self.held.extend_from_slice(pages.take(bytes));
    }

    /// Fails as soon as it is clear that `finish` will.
    pub fn check(&self) -> Result<()> {
        match &self.pages {
            Some(Err(error)) => bail!("{error}"),
            Some(Ok(_)) | None => Ok(()),
        }
    }

    pub fn finish(mut self) -> Result<Facts> {
        let pages = (self.pages).unwrap_or_else(|| Pages::start(&mut self.held))?;
        let length = pages.bytes_seen() + self.held.len() as u64;
        pages.head.check_length(length)?;
        // etcd's database file goes on with zeros after its last page.
        ensure!(
            self.held.len() == SHA256_OUTPUT_LEN && self.held != [0; SHA256_OUTPUT_LEN],
            "the snapshot does not end in etcd's hash: it is truncated, or a bare database file. \
             Nothing can check such a copy of member/snap/db, and it may lack the last writes; to \
             restore it all the same, give --bare-database, or bareDatabase: true in a resource"
        );
        ensure!(
            pages.hash.finish().as_ref() == self.held,
            "the snapshot is damaged: it does not match etcd's hash"
        );
        walk(&pages.head, |id| Ok(pages.journal.notes_of(id)))
    }
}

/// Moves bytes into `buffer` until it has `length`, and returns the rest.
fn fill<'a>(buffer: &mut Vec<u8>, length: usize, bytes: &'a [u8]) -> &'a [u8] {
    let (now, rest) = bytes.split_at(bytes.len().min(length - buffer.len()));
    buffer.extend_from_slice(now);
    rest
}

impl Pages {
    fn start(held: &mut Vec<u8>) -> Result<Pages> {
        let mut pages = Pages {
            head: Head::read(held)?,
            seen: 0,
            hash: Context::new(&SHA256),
            journal: Journal::default(),
            awaited: BTreeMap::new(),
        };
        *held = pages.take(held).to_vec();
        Ok(pages)
    }

    fn bytes_seen(&self) -> u64 {
        self.seen * self.head.page_size as u64
    }

    /// Takes the whole pages, and returns the rest.
    fn take<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let size = self.head.page_size;
        let (whole, rest) = bytes.split_at(bytes.len() - bytes.len() % size);
        self.hash.update(whole);
        for page in whole.chunks_exact(size) {
            self.page(page);
            self.seen += 1;
        }
        rest
    }

    /// Every page is read for itself: a stale header may claim to overflow into pages in use.
    fn page(&mut self, page: &[u8]) {
        let start = self.seen * page.len() as u64;
        let end = start + page.len() as u64;
        if let Some(part) = Part::of(&self.head, self.seen, page) {
            match page.get(part.range.clone()) {
                Some(bytes) => part.read(bytes, &mut |note| self.journal.add(self.seen, note)),
                None => {
                    let at = start + part.range.start as u64;
                    self.awaited.insert((at, self.seen), (part, Vec::new()));
                }
            }
        }
        while let Some(entry) = self.awaited.first_entry().filter(|it| it.key().0 < end) {
            let ((at, id), (part, mut bytes)) = entry.remove_entry();
            fill(&mut bytes, part.range.len(), &page[(at - start) as usize..]);
            if bytes.len() == part.range.len() {
                part.read(&bytes, &mut |note| self.journal.add(id, note));
            } else {
                self.awaited.insert((end, id), (part, bytes));
            }
        }
    }
}
