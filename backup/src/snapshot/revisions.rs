//! Reads who wrote what from a database file, without the values.

use std::fs::File;

use anyhow::{Context, Result};
use prost::Message;

use super::head::Head;
use super::{Tree, bytes_at};

/// One write or deletion of one key.
#[derive(Clone, Message)]
pub struct Revision {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub revision: i64,
    /// How often the key has been written since it was made. Zero for a deletion.
    #[prost(int64, tag = "4")]
    pub version: i64,
}

/// The length of the database in the snapshot that starts with these bytes.
pub fn database_length(start: &[u8]) -> Result<u64> {
    Ok(Head::read(start)?.length())
}

/// Gives `each` every revision with its size, the latest first, until it returns false.
///
/// `start` is the first page of a snapshot. `file` is that snapshot, or the database that it is still
/// being taken from, since etcd reuses none of its pages until it has sent all.
pub fn read_revisions(
    file: &File,
    start: &[u8],
    mut each: impl FnMut(Revision, u64) -> bool,
) -> Result<()> {
    let mut tree = Tree::under(Head::read(start)?, file, usize::MAX);
    let keys = tree.buckets()?.into_iter().find(|it| it.name == b"key");
    let mut is_enough = false;
    let read = tree.backwards(&keys.context("the database has no keys")?, &mut |it| {
        let revision = Revision {
            revision: bytes_at(it.key, 0).map_or(0, i64::from_be_bytes),
            ..Revision::decode(it.value)?
        };
        is_enough = !each(revision, (it.key.len() + it.value.len()) as u64);
        anyhow::ensure!(!is_enough);
        Ok(())
    });
    read.or_else(|error| if is_enough { Ok(()) } else { Err(error) })
}
