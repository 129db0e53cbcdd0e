//! Writes a bbolt file in one pass: bucket after bucket, each from its last key to its first.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use super::head::{FILE_FORMAT, MAGIC, checksum};
use super::page::{BRANCH, BUCKET_HEADER, ELEMENT, HEADER, LEAF};

const PAGE: usize = 4096;
const META: u16 = 4;
const FREELIST: u16 = 16;
/// The two meta pages and the list of free pages.
const RESERVED: u64 = 3;
/// etcd copies a whole leaf to change one key, so it grows no further just to fill its last page.
const LONG_LEAF: usize = 8 * PAGE;

type Entry = (Vec<u8>, Vec<u8>);
/// A page, and its first key.
type Child = (Vec<u8>, u64);

pub struct Writer {
    file: BufWriter<File>,
    pages: u64,
    /// Of the bucket that is being written, all in falling order.
    leaf: Vec<Entry>,
    leaf_bytes: usize,
    leaves: Vec<Child>,
    buckets: Vec<Entry>,
}

impl Writer {
    pub fn new(file: File) -> io::Result<Writer> {
        let mut file = BufWriter::with_capacity(1 << 18, file);
        file.write_all(&[0; RESERVED as usize * PAGE])?;
        Ok(Writer {
            file,
            pages: RESERVED,
            leaf: Vec::new(),
            leaf_bytes: HEADER,
            leaves: Vec::new(),
            buckets: Vec::new(),
        })
    }

    /// The key is below all that were put into this bucket before.
    pub fn put(&mut self, key: Vec<u8>, value: Vec<u8>) -> io::Result<()> {
        let (used, length) = (self.leaf_bytes, ELEMENT + key.len() + value.len());
        let room = used.next_multiple_of(PAGE) - used;
        if length > room && (room <= used / 8 || used >= LONG_LEAF) {
            self.end_leaf()?;
        }
        self.leaf_bytes += length;
        self.leaf.push((key, value));
        Ok(())
    }

    /// Gives a name to the keys that were put since the last call.
    pub fn end_bucket(&mut self, name: &[u8]) -> io::Result<()> {
        self.end_leaf()?;
        let mut level = std::mem::take(&mut self.leaves);
        level.reverse();
        while level.len() > 1 {
            level = self.branches(&level)?;
        }
        let mut value = vec![0; BUCKET_HEADER];
        match level.first() {
            Some((_, root)) => value[..8].copy_from_slice(&root.to_le_bytes()),
            None => value.extend(header(0, LEAF, 0, 0)),
        }
        self.buckets.push((name.to_vec(), value));
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<File> {
        let mut buckets = std::mem::take(&mut self.buckets);
        buckets.sort();
        let root = self.write_leaf(&buckets, true)?;
        let file = self.file.into_inner()?;
        for id in [0, 1] {
            let small = [MAGIC, FILE_FORMAT, PAGE, 0].map(|it| (it as u32).to_le_bytes());
            let large = [root, 0, RESERVED - 1, self.pages, id].map(u64::to_le_bytes);
            let meta = [small.concat(), large.concat()].concat();
            let sum = checksum(&meta).to_le_bytes();
            let page = [&header(id, META, 0, 0), &meta, &sum[..]].concat();
            file.write_all_at(&page, id * PAGE as u64)?;
        }
        let id = RESERVED - 1;
        file.write_all_at(&header(id, FREELIST, 0, 0), id * PAGE as u64)?;
        Ok(file)
    }

    fn end_leaf(&mut self) -> io::Result<()> {
        let mut leaf = std::mem::take(&mut self.leaf);
        self.leaf_bytes = HEADER;
        leaf.reverse();
        if let Some((first, _)) = leaf.first() {
            let id = self.write_leaf(&leaf, false)?;
            self.leaves.push((first.clone(), id));
        }
        Ok(())
    }

    fn write_leaf(&mut self, entries: &[Entry], are_buckets: bool) -> io::Result<u64> {
        let (mut elements, mut data) = (Vec::new(), Vec::new());
        for (index, (key, value)) in entries.iter().enumerate() {
            let offset = (entries.len() - index) * ELEMENT + data.len();
            for field in [are_buckets.into(), offset, key.len(), value.len()] {
                elements.extend((field as u32).to_le_bytes());
            }
            data.extend_from_slice(key);
            data.extend_from_slice(value);
        }
        self.write_page(LEAF, &elements, &data)
    }

    /// The children are shared out evenly: bbolt panics on a branch that has only one.
    fn branches(&mut self, mut children: &[Child]) -> io::Result<Vec<Child>> {
        let longest = children.iter().fold(0, |most, it| it.0.len().max(most));
        let most = ((PAGE - HEADER) / (ELEMENT + longest)).max(4);
        let mut level = Vec::new();
        for left in (1..=children.len().div_ceil(most)).rev() {
            let group;
            (group, children) = children.split_at(children.len() / left);
            let (mut elements, mut keys) = (Vec::new(), Vec::new());
            for (index, (key, page)) in group.iter().enumerate() {
                let offset = (group.len() - index) * ELEMENT + keys.len();
                for field in [offset, key.len()] {
                    elements.extend((field as u32).to_le_bytes());
                }
                elements.extend(page.to_le_bytes());
                keys.extend_from_slice(key);
            }
            let id = self.write_page(BRANCH, &elements, &keys)?;
            level.push((group[0].0.clone(), id));
        }
        Ok(level)
    }

    fn write_page(&mut self, flags: u16, elements: &[u8], data: &[u8]) -> io::Result<u64> {
        let (id, length) = (self.pages, HEADER + elements.len() + data.len());
        let spans = length.div_ceil(PAGE);
        let header = header(id, flags, elements.len() / ELEMENT, spans - 1);
        for part in [&header, elements, data, &[0; PAGE][..spans * PAGE - length]] {
            self.file.write_all(part)?;
        }
        self.pages += spans as u64;
        Ok(id)
    }
}

fn header(id: u64, flags: u16, count: usize, overflow: usize) -> Vec<u8> {
    let (count, overflow) = (
        (count as u16).to_le_bytes(),
        (overflow as u32).to_le_bytes(),
    );
    [
        &id.to_le_bytes()[..],
        &flags.to_le_bytes(),
        &count,
        &overflow,
    ]
    .concat()
}
