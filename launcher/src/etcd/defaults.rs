//! Settings that keep an unattended etcd alive, for where the user has given none.

use membership::Version;

const QUOTA: &str = "quota-backend-bytes";
const CATCHUP: [&str; 2] = [
    "snapshot-catchup-entries",
    "experimental-snapshot-catchup-entries",
];
/// What etcd takes a quota of 0 to mean.
const ETCD_QUOTA: u64 = 2 << 30;

/// The last value given for a flag, as Go's parser would take it.
pub fn value<'a>(flags: &'a [String], name: &str) -> Option<&'a str> {
    flags.iter().rev().find_map(|flag| {
        flag.trim_start_matches('-')
            .strip_prefix(name)?
            .strip_prefix('=')
    })
}

/// The user's quota, or else one that fits the volume.
pub fn quota(flags: &[String], volume_bytes: u64) -> u64 {
    match value(flags, QUOTA).map(str::parse::<i64>) {
        Some(Ok(0)) => ETCD_QUOTA,
        Some(Ok(bytes)) => u64::try_from(bytes).unwrap_or(u64::MAX),
        Some(Err(_)) | None => membership::upkeep::fitting_quota(volume_bytes),
    }
}

/// etcd preallocates a segment of its write-ahead log, and holds another in reserve.
pub const SEGMENT_BYTES: u64 = 64_000_000;
/// Up to this size of entries, the counts alone keep the log within its bounds.
const USUAL_ENTRY_BYTES: u64 = 32 << 10;

/// How long the raft log may get. etcd counts only entries; the launcher sees to the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogLimits {
    pub snapshot_count: u64,
    /// How many entries stay in memory before the last snapshot, for followers that lag.
    pub catchup_entries: u64,
    /// What the entries since the last snapshot may take. A start reads them all into memory.
    pub since_snapshot_bytes: u64,
    pub in_memory_bytes: u64,
    /// The launcher deletes old segments. etcd would do so only every 30 s.
    pub purges: bool,
}

impl LogLimits {
    pub fn new(given: &[String], volume_bytes: u64, memory_limit: Option<u64>) -> LogLimits {
        // Go's garbage doubles it.
        let in_memory_bytes = memory_limit.map_or(512 << 20, |limit| (limit / 4).min(2 << 30));
        // The rest is for two databases, and for what is written before the launcher reacts.
        let on_disk = (volume_bytes.saturating_sub(3 * SEGMENT_BYTES) / 8).max(16 << 20);
        let since_snapshot_bytes = on_disk.min(in_memory_bytes);
        let number = |name| value(given, name).and_then(|it| it.parse().ok());
        let fitting = |bytes: u64, least, most| (bytes / USUAL_ENTRY_BYTES).clamp(least, most);
        LogLimits {
            snapshot_count: (number("snapshot-count")).unwrap_or(fitting(
                since_snapshot_bytes,
                1000,
                10_000,
            )),
            catchup_entries: (CATCHUP.into_iter().find_map(number)).unwrap_or(fitting(
                in_memory_bytes,
                500,
                5000,
            )),
            since_snapshot_bytes,
            in_memory_bytes,
            purges: value(given, "max-wals").is_none(),
        }
    }

    pub fn flags(self, given: &[String], version: Version) -> Vec<String> {
        let catchup = CATCHUP[usize::from(version < Version::new(3, 6, 0))];
        let mut flags = Vec::new();
        if value(given, "snapshot-count").is_none() {
            flags.push(format!("--snapshot-count={}", self.snapshot_count));
        }
        if CATCHUP.iter().all(|name| value(given, name).is_none()) {
            flags.push(format!("--{catchup}={}", self.catchup_entries));
        }
        if self.purges {
            flags.push("--max-wals=0".into());
        }
        flags
    }
}

pub fn flags(given: &[String], quota: u64) -> Vec<String> {
    let mut flags = Vec::new();
    if value(given, QUOTA).is_none() {
        flags.push(format!("--{QUOTA}={quota}"));
    }
    if value(given, "auto-compaction-retention").is_none()
        && value(given, "auto-compaction-mode") != Some("revision")
    {
        flags.push("--auto-compaction-retention=1h".to_owned());
    }
    flags
}

#[cfg(test)]
mod tests {
    use membership::upkeep::{LARGEST_QUOTA, LOG_BYTES};

    use super::*;

    #[test]
    fn two_full_databases_and_the_log_fit_the_volume() {
        for volume in [1 << 30, 8 << 30, 1 << 40] {
            let quota = quota(&[], volume);
            assert!(
                2 * quota + LOG_BYTES < volume && quota <= LARGEST_QUOTA,
                "{volume}"
            );
        }
    }

    #[test]
    fn the_log_is_bounded_by_the_smaller_of_disk_and_memory_unless_the_user_sets_the_counts() {
        let new = Version::new(3, 7, 4);
        let roomy = LogLimits::new(&[], 8 << 30, None);
        assert_eq!(
            roomy.flags(&[], new),
            [
                "--snapshot-count=10000",
                "--snapshot-catchup-entries=5000",
                "--max-wals=0"
            ]
        );
        let small = LogLimits::new(&[], 1 << 30, None).since_snapshot_bytes;
        assert!(2 * (small + quota(&[], 1 << 30)) + 3 * SEGMENT_BYTES < 1 << 30);
        assert_eq!(
            LogLimits::new(&[], 8 << 30, Some(256 << 20)).since_snapshot_bytes,
            64 << 20
        );

        let given = [
            "snapshot-count=7",
            "experimental-snapshot-catchup-entries=8",
            "max-wals=9",
        ];
        let given = given.map(|flag| format!("--{flag}"));
        let limits = LogLimits::new(&given, 8 << 30, None);
        assert_eq!(
            (limits.snapshot_count, limits.catchup_entries, limits.purges),
            (7, 8, false)
        );
        assert_eq!(limits.flags(&given, new), [""; 0]);
    }

    #[test]
    fn what_the_user_gives_is_not_overridden() {
        let given = [
            "--quota-backend-bytes=5".to_owned(),
            "--auto-compaction-mode=revision".to_owned(),
        ];
        assert_eq!(quota(&given, 8 << 30), 5);
        assert_eq!(flags(&given, 5), [""; 0]);
        assert_eq!(
            flags(&[], 5),
            ["--quota-backend-bytes=5", "--auto-compaction-retention=1h"]
        );
    }
}
