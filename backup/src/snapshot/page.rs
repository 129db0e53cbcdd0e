//! What one page would mean if the tree led to it. Any bytes may come here, such as the middle of
//! a user's value, so nothing is an error: a page that makes no sense yields no notes.

use std::ops::Range;

use membership::Version;

use super::head::Head;
use super::{bytes_at, u32_at, u64_at};

pub const HEADER: usize = 16;
pub const ELEMENT: usize = 16;
pub const BUCKET_HEADER: usize = 16;
pub const BRANCH: u16 = 1;
pub const LEAF: u16 = 2;
/// The main revision and the `_` that follows it in a key.
const REVISION: usize = 9;
/// The leaves that list buckets and settings can spill over a page, but not by much.
const LONGEST_LIST: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    Follow(u64),
    /// Zero for a bucket without keys.
    LastKey(i64),
    Compacted(i64),
    Version(Version),
}

/// The bytes that a page's notes come from, counted from its start. They can lie in the pages
/// that it overflows into.
#[derive(Debug)]
pub struct Part {
    pub range: Range<usize>,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Branch { root: bool },
    LastKey,
    List,
}

impl Part {
    pub fn of(head: &Head, id: u64, page: &[u8]) -> Option<Part> {
        let length = length(head, id, page)?;
        let (kind, range) = match flags(page)? {
            BRANCH => {
                let root = id == head.root;
                (Kind::Branch { root }, 0..page.len())
            }
            LEAF => match last_revision_key(page) {
                Some(at) => (Kind::LastKey, at..at + REVISION),
                None => (Kind::List, 0..length.min(LONGEST_LIST)),
            },
            _ => return None,
        };
        (range.end <= length).then_some(Part { range, kind })
    }

    pub fn read(&self, bytes: &[u8], note: &mut dyn FnMut(Note)) {
        match self.kind {
            // Any child of the root can list a bucket. Elsewhere only the last key matters.
            Kind::Branch { root } => {
                let count = count(bytes);
                let first = if root { 0 } else { count.saturating_sub(1) };
                (first..count)
                    .filter_map(|index| child(bytes, index))
                    .for_each(|child| note(Note::Follow(child)));
            }
            Kind::LastKey => revision(bytes)
                .map(Note::LastKey)
                .into_iter()
                .for_each(note),
            Kind::List => {
                for element in elements(bytes) {
                    if element.is_bucket {
                        bucket(&element, note);
                    } else if let Some(found) = setting(&element) {
                        note(found);
                    }
                }
            }
        }
    }
}

/// With the pages that it overflows into. None if this is not the header of page `id`.
pub fn length(head: &Head, id: u64, header: &[u8]) -> Option<usize> {
    let spans = u32_at(header, 12)? + 1;
    (u64_at(header, 0)? == id && id.checked_add(spans as u64)? <= head.pages)
        .then(|| spans * head.page_size)
}

pub fn flags(page: &[u8]) -> Option<u16> {
    bytes_at(page, 8).map(u16::from_le_bytes)
}

pub fn child(branch: &[u8], index: usize) -> Option<u64> {
    u64_at(branch, HEADER + index * ELEMENT + 8)
}

pub fn count(page: &[u8]) -> usize {
    bytes_at(page, 10).map_or(0, |raw| u16::from_le_bytes(raw).into())
}

/// Where a leaf's last key starts, if it is as long as a revision, with or without a tombstone.
fn last_revision_key(leaf: &[u8]) -> Option<usize> {
    let at = HEADER + count(leaf).checked_sub(1)? * ELEMENT;
    let fits = u32_at(leaf, at)? == 0 && matches!(u32_at(leaf, at + 8)?, 17 | 18);
    fits.then_some(at + u32_at(leaf, at + 4)?)
}

fn revision(bytes: &[u8]) -> Option<i64> {
    let main = i64::from_be_bytes(bytes_at(bytes, 0)?);
    (main >= 0 && bytes.get(8) == Some(&b'_')).then_some(main)
}

pub struct Element<'a> {
    pub is_bucket: bool,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

pub fn elements(leaf: &[u8]) -> impl Iterator<Item = Element<'_>> {
    (0..count(leaf)).map_while(move |index| {
        let at = HEADER + index * ELEMENT;
        let key = at + u32_at(leaf, at + 4)?;
        let value = key + u32_at(leaf, at + 8)?;
        Some(Element {
            is_bucket: u32_at(leaf, at)? & 1 == 1,
            key: leaf.get(key..value)?,
            value: leaf.get(value..value + u32_at(leaf, at + 12)?)?,
        })
    })
}

/// A small bucket has no page of its own: its one leaf follows its header.
fn bucket(element: &Element, note: &mut dyn FnMut(Note)) {
    let (Some(root), Some(leaf)) = (u64_at(element.value, 0), element.value.get(BUCKET_HEADER..))
    else {
        return;
    };
    match (element.key, root) {
        (b"key", 0) => {
            let last = elements(leaf).last();
            if let Some(revision) = last.map_or(Some(0), |last| revision(last.key)) {
                note(Note::LastKey(revision));
            }
        }
        (b"meta" | b"cluster", 0) => elements(leaf).filter_map(|it| setting(&it)).for_each(note),
        (b"key" | b"meta" | b"cluster", _) => note(Note::Follow(root)),
        _ => {}
    }
}

fn setting(element: &Element) -> Option<Note> {
    match element.key {
        b"finishedCompactRev" | b"scheduledCompactRev" => {
            revision(element.value).map(Note::Compacted)
        }
        b"storageVersion" | b"clusterVersion" => {
            let version: Version = str::from_utf8(element.value).ok()?.parse().ok()?;
            Some(Note::Version(version.minor_only()))
        }
        _ => None,
    }
}
