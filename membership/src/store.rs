//! The sizes of a member's database, and what they call for.

use serde::{Deserialize, Serialize};

/// Less than this is not worth taking a member out of service for, however small the database.
const WORTHWHILE_BYTES: u64 = 100 << 20;
/// The log grows by a segment of this size at a time, also during a defragmentation.
const SPARE_BYTES: u64 = 64_000_000;
/// etcd refuses a write that would not fit between the file's end and the quota, whatever is free
/// within the file. This is room for a few of the largest.
const WRITE_BYTES: u64 = 4 << 20;

/// One member's database, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Store {
    pub size: u64,
    pub in_use: u64,
    pub quota: u64,
    pub disk_free: u64,
    /// Its disk will soon have no room for the log's next segment.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disk_is_short: bool,
    /// It is out of service for a defragmentation.
    pub defragmenting: bool,
    /// The compaction that its last defragmentation under NOSPACE came after.
    pub defragmented_after: Option<i64>,
}

impl Store {
    /// It has room enough that a cleared alarm does not come straight back.
    pub(crate) fn fits(self) -> bool {
        self.size <= self.quota / 10 * 9
    }

    fn waste(self) -> u64 {
        self.size.saturating_sub(self.in_use)
    }

    /// Writes may soon be refused for space that is free.
    pub fn wastes_quota(self) -> bool {
        let margin = WRITE_BYTES.min(self.quota / 8);
        (self.size >= self.quota / 10 * 8 && self.waste() >= self.quota / 4)
            || (self.size.saturating_add(margin) >= self.quota && self.waste() >= 2 * margin)
    }

    pub(crate) fn wastes_disk(self) -> bool {
        self.waste() >= WORTHWHILE_BYTES.max(self.size / 2)
    }

    /// A defragmentation writes a second copy of the live data before it frees the first.
    pub(crate) fn disk_needed(self) -> u64 {
        self.in_use
            .saturating_add(self.in_use / 10)
            .saturating_add(SPARE_BYTES)
    }
}
