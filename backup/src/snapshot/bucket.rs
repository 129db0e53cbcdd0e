//! Reads the buckets of a database file, and only the pages that lead to them.

use std::collections::HashSet;
use std::fs::File;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Advice, fadvise};

use super::head::Head;
use super::page::{self, BRANCH, BUCKET_HEADER, Element, LEAF};
use super::{read_at, u64_at};

/// [`read_bucket`] reads and returns no more. It is room for some 100,000 of etcd's users.
const MOST_BYTES: usize = 32 << 20;
/// Pages that are no further apart are read ahead in one request.
const WIDEST_GAP: u64 = 8;
const DAMAGED: &str = "the database is damaged: its pages do not form a tree";

/// The keys and values of a top-level bucket in a stopped etcd's `member/snap/db`, or in a
/// snapshot, in the order of the keys. A bucket that does not exist is empty.
pub fn read_bucket(path: &Path, bucket: &str) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let read = || {
        let file = File::open(path)?;
        let (mut tree, mut entries) = (Tree::open(&file, MOST_BYTES)?, Vec::new());
        let buckets = tree.buckets()?;
        if let Some(found) = buckets.iter().find(|it| it.name == bucket.as_bytes()) {
            tree.backwards(found, &mut |it| {
                entries.push((it.key.to_vec(), it.value.to_vec()));
                Ok(())
            })?;
        }
        entries.reverse();
        anyhow::Ok(entries)
    };
    read().with_context(|| format!("reading the bucket {bucket} of {}", path.display()))
}

/// etcd keeps its alarms in the data, and a new cluster would refuse writes for them. This empties
/// their bucket in place, after which the file no longer matches a snapshot's hash.
pub fn clear_alarms(path: &Path) -> Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    let mut tree = Tree::open(&file, MOST_BYTES)?;
    let (size, mut ahead) = (tree.head.page_size as u64, vec![tree.head.root]);
    while let Some(id) = ahead.pop() {
        let page = tree.page(id)?;
        if page::flags(&page) == Some(BRANCH) {
            ahead.extend((0..page::count(&page)).filter_map(|index| page::child(&page, index)));
        } else if let Some(it) = page::elements(&page).find(|it| it.key == b"alarm") {
            let inline = it.value.as_ptr().addr() - page.as_ptr().addr() + BUCKET_HEADER;
            let leaf = match u64_at(it.value, 0).context(DAMAGED)? {
                0 => id * size + inline as u64,
                root => root * size,
            };
            // Its flags and its count.
            let empty = [LEAF.to_le_bytes(), [0; 2]].concat();
            return Ok(file.write_all_at(&empty, leaf + 8)?);
        }
    }
    Ok(())
}

pub(crate) struct Bucket {
    pub name: Vec<u8>,
    value: Vec<u8>,
}

/// Each bucket can be read once.
pub(crate) struct Tree<'a> {
    file: &'a File,
    head: Head,
    visited: HashSet<u64>,
    bytes_left: usize,
}

type Each<'a> = &'a mut dyn FnMut(Element) -> Result<()>;

impl Tree<'_> {
    pub fn open(file: &File, most_bytes: usize) -> Result<Tree<'_>> {
        Ok(Tree::under(Head::of_file(file)?, file, most_bytes))
    }

    pub(super) fn under(head: Head, file: &File, most_bytes: usize) -> Tree<'_> {
        Tree {
            head,
            file,
            visited: HashSet::new(),
            bytes_left: most_bytes,
        }
    }

    pub fn buckets(&mut self) -> Result<Vec<Bucket>> {
        let mut all = Vec::new();
        self.visit(self.head.root, &mut |it| {
            all.extend(it.is_bucket.then(|| Bucket {
                name: it.key.to_vec(),
                value: it.value.to_vec(),
            }));
            Ok(())
        })?;
        Ok(all)
    }

    /// From the last key to the first.
    pub fn backwards(&mut self, bucket: &Bucket, each: Each) -> Result<()> {
        let (header, inline) = (bucket.value.split_at_checked(BUCKET_HEADER)).context(DAMAGED)?;
        match u64_at(header, 0).context(DAMAGED)? {
            0 => visit_leaf(inline, each),
            root => self.visit(root, each),
        }
    }

    fn visit(&mut self, root: u64, each: Each) -> Result<()> {
        let mut ahead = vec![root];
        while let Some(id) = ahead.pop() {
            let page = self.page(id)?;
            if page::flags(&page) == Some(BRANCH) {
                ensure!(page::count(&page) > 0, DAMAGED);
                let children = (0..page::count(&page)).map(|index| page::child(&page, index));
                let children = children.collect::<Option<Vec<_>>>().context(DAMAGED)?;
                ahead.extend(&children);
                self.read_ahead(children);
            } else {
                visit_leaf(&page, each)?;
            }
        }
        Ok(())
    }

    /// The kernel reads ahead only for those who go forwards. Without this, a file that is not cached
    /// costs the disk one request for each page.
    fn read_ahead(&self, mut ids: Vec<u64>) {
        ids.retain(|id| *id < self.head.pages);
        ids.sort_unstable();
        let size = self.head.page_size as u64;
        for run in ids.chunk_by(|one, next| next - one <= WIDEST_GAP) {
            if let [first, .., last] = run {
                let length = NonZeroU64::new((last - first + 1) * size);
                let _ = fadvise(self.file, first * size, length, Advice::WillNeed);
            }
        }
    }

    /// With the pages that it overflows into.
    fn page(&mut self, id: u64) -> Result<Vec<u8>> {
        ensure!(id < self.head.pages && self.visited.insert(id), DAMAGED);
        let at = id * self.head.page_size as u64;
        let first = read_at(self.file, at, self.head.page_size)?;
        let length = page::length(&self.head, id, &first).context(DAMAGED)?;
        let Some(left) = self.bytes_left.checked_sub(length) else {
            bail!("it is larger than {} MiB", MOST_BYTES >> 20);
        };
        self.bytes_left = left;
        if length == first.len() {
            return Ok(first);
        }
        Ok(read_at(self.file, at, length)?)
    }
}

fn visit_leaf(leaf: &[u8], each: Each) -> Result<()> {
    ensure!(page::flags(leaf) == Some(LEAF), DAMAGED);
    let elements: Vec<_> = page::elements(leaf).collect();
    // Elements that overlap could make a small page yield any amount.
    let length = |it: &Element| page::ELEMENT + it.key.len() + it.value.len();
    let bytes: usize = elements.iter().map(length).sum();
    ensure!(
        bytes <= leaf.len() && elements.len() == page::count(leaf),
        DAMAGED
    );
    elements.into_iter().rev().try_for_each(each)
}
