//! bbolt's two meta pages, of which the later intact one counts.

use std::fs::File;

use anyhow::{Context, Result, ensure};

use super::{read_at, u32_at, u64_at};

pub const MAGIC: usize = 0xED0C_DAED;
pub const FILE_FORMAT: usize = 2;
/// The part of a meta page that is in use.
pub const META: usize = 80;
const PAGE_SIZES: [usize; 7] = [1024, 2048, 4096, 8192, 16384, 32768, 65536];

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub page_size: usize,
    /// How many pages the database has. A file may be longer.
    pub pages: u64,
    pub root: u64,
    transaction: u64,
}

impl Head {
    /// This much of a file holds both meta pages at any page size.
    const SPAN: usize = 65536 + META;

    /// How much of a file that starts like this is needed to read its head.
    pub fn span(start: &[u8]) -> usize {
        match start.len() {
            ..META => META,
            _ => Head::parse(start).map_or(Head::SPAN, |first| first.page_size + META),
        }
    }

    /// Fails unless the file has all its pages.
    pub fn of_file(file: &File) -> Result<Head> {
        let length = file.metadata()?.len();
        let head = Head::read(&read_at(file, 0, length.min(Head::SPAN as u64) as usize)?)?;
        head.check_length(length)?;
        Ok(head)
    }

    pub fn read(start: &[u8]) -> Result<Head> {
        let first = Head::parse(start);
        let second = PAGE_SIZES.into_iter().find_map(|size| {
            let agrees = |head: &Head| head.page_size == size;
            (Head::parse(start.get(size..)?).filter(agrees))
                .filter(|_| first.as_ref().is_none_or(agrees))
        });
        ([first, second].into_iter().flatten())
            .max_by_key(|head| head.transaction)
            .context("this is not an etcd snapshot, or its start is damaged; a tar archive must be unpacked first")
    }

    fn parse(page: &[u8]) -> Option<Head> {
        let meta = page.get(16..META)?;
        let head = Head {
            page_size: u32_at(meta, 8)?,
            root: u64_at(meta, 16)?,
            pages: u64_at(meta, 40)?,
            transaction: u64_at(meta, 48)?,
        };
        let intact = u32_at(meta, 0)? == MAGIC
            && u32_at(meta, 4)? == FILE_FORMAT
            && u64_at(meta, 56)? == checksum(&meta[..56])
            && PAGE_SIZES.contains(&head.page_size);
        intact.then_some(head)
    }

    pub fn length(&self) -> u64 {
        self.pages.saturating_mul(self.page_size as u64)
    }

    pub fn check_length(&self, length: u64) -> Result<()> {
        let whole = self.length();
        ensure!(
            length >= whole,
            "the snapshot is truncated: it has {length} of {whole} bytes"
        );
        Ok(())
    }
}

/// FNV-1a.
pub(super) fn checksum(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |sum, byte| {
        (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    })
}
