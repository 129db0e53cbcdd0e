//! Reads one small bucket out of a database file, and only the pages that lead to it.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::head::Head;
use super::page::{self, BRANCH, BUCKET_HEADER, Element, LEAF};
use super::{read_at, u64_at};

/// No more is read, and no more returned. It is room for some 100,000 of etcd's users.
const MOST_BYTES: usize = 32 << 20;
const DAMAGED: &str = "the database is damaged: its pages do not form a tree";

/// The keys and values of a top-level bucket in a stopped etcd's `member/snap/db`, or in a
/// snapshot, in the order of the keys. A bucket that does not exist is empty.
pub fn read_bucket(path: &Path, bucket: &str) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let read = || {
        let file = File::open(path)?;
        let mut tree = Tree {
            head: Head::of_file(&file)?,
            file,
            visited: HashSet::new(),
            bytes_left: MOST_BYTES,
        };
        let mut found = None;
        tree.visit(tree.head.root, &mut |element| {
            if element.is_bucket && element.key == bucket.as_bytes() {
                found = Some(element.value.to_vec());
            }
        })?;
        let mut entries = Vec::new();
        let mut keep = |it: Element| entries.push((it.key.to_vec(), it.value.to_vec()));
        if let Some(value) = found {
            let (header, inline) = value.split_at_checked(BUCKET_HEADER).context(DAMAGED)?;
            match u64_at(header, 0).context(DAMAGED)? {
                0 => visit_leaf(inline, &mut keep)?,
                root => tree.visit(root, &mut keep)?,
            }
        }
        anyhow::Ok(entries)
    };
    read().with_context(|| format!("reading the bucket {bucket} of {}", path.display()))
}

struct Tree {
    file: File,
    head: Head,
    visited: HashSet<u64>,
    bytes_left: usize,
}

impl Tree {
    fn visit(&mut self, root: u64, each: &mut dyn FnMut(Element)) -> Result<()> {
        let mut ahead = vec![root];
        while let Some(id) = ahead.pop() {
            let page = self.page(id)?;
            if page::flags(&page) == Some(BRANCH) {
                ensure!(page::count(&page) > 0, DAMAGED);
                for index in (0..page::count(&page)).rev() {
                    ahead.push(page::child(&page, index).context(DAMAGED)?);
                }
            } else {
                visit_leaf(&page, each)?;
            }
        }
        Ok(())
    }

    /// With the pages that it overflows into.
    fn page(&mut self, id: u64) -> Result<Vec<u8>> {
        ensure!(id < self.head.pages && self.visited.insert(id), DAMAGED);
        let at = id * self.head.page_size as u64;
        let header = read_at(&self.file, at, page::HEADER)?;
        let length = page::length(&self.head, id, &header).context(DAMAGED)?;
        let Some(left) = self.bytes_left.checked_sub(length) else {
            bail!("it is larger than {} MiB", MOST_BYTES >> 20);
        };
        self.bytes_left = left;
        Ok(read_at(&self.file, at, length)?)
    }
}

fn visit_leaf(leaf: &[u8], each: &mut dyn FnMut(Element)) -> Result<()> {
    ensure!(page::flags(leaf) == Some(LEAF), DAMAGED);
    let (mut count, mut bytes) = (0, 0);
    for element in page::elements(leaf) {
        count += 1;
        // Elements that overlap could make a small page yield any amount.
        bytes += page::ELEMENT + element.key.len() + element.value.len();
        ensure!(bytes <= leaf.len(), DAMAGED);
        each(element);
    }
    ensure!(count == page::count(leaf), DAMAGED);
    Ok(())
}
