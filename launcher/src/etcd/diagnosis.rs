//! Why etcd ended, judged from its log.
//!
//! The verdict can make a member count as damaged, so it errs towards "unknown": a shortage of any
//! resource rules damage out, and only messages known to mean damage rule it in. Only the fatal line
//! counts, since etcd warns of harmless things in the same words. etcd's claim to
//! have been removed is not among them, since any 403 at a peer's address makes it say so.

use membership::{Damage, Fault};
use serde::Deserialize;

const TRACE_BYTES: usize = 8 * 1024;
const LINE_CHARS: usize = 400;
const REMOVED: &str = "permanently removed";

const SHORTAGES: &[(&str, Fault)] = &[
    ("no space left on device", Fault::DiskFull),
    ("disk quota exceeded", Fault::DiskFull),
    ("cannot allocate memory", Fault::OutOfMemory),
    ("out of memory", Fault::OutOfMemory),
    ("permission denied", Fault::VolumeInaccessible),
    ("operation not permitted", Fault::VolumeInaccessible),
    ("read-only file system", Fault::VolumeInaccessible),
    ("input/output error", Fault::VolumeInaccessible),
    ("file already locked", Fault::VolumeInaccessible),
    ("no locks available", Fault::VolumeInaccessible),
    ("stale file handle", Fault::VolumeInaccessible),
    ("stale NFS file handle", Fault::VolumeInaccessible),
    ("too many open files", Fault::Other),
];

const BAD_FLAGS: &[&str] = &[
    "flag provided but not defined",
    "flag needs an argument",
    "bad flag syntax",
    "invalid boolean",
    "for flag -",
    "failed to verify flags",
    "error verifying flags",
    "is not a valid flag",
];

/// Each names what is wrong with the bytes. "failed to open database" and "cannot be repaired" are
/// not here: etcd says them of any error, also of a network file system that has gone away.
const DAMAGE: &[(&str, Damage)] = &[
    // Also what a log that was cut short comes to, since etcd repairs that as a torn write.
    ("tocommit(", Damage::RolledBack),
    ("found data inconsistency with peers", Damage::Inconsistent),
    ("invalid database", Damage::Database),
    ("checksum error", Damage::Database),
    ("file size too small", Damage::Database),
    ("snapshot file doesn't exist", Damage::Database),
    ("range failed to find revision pair", Damage::Database),
    ("failed to unmarshal mvccpb", Damage::Database),
    ("failed to unmarshal lease", Damage::Database),
    ("invalid downgrade; server version is lower", Damage::TooNew),
    (".0\" is not supported", Damage::TooNew),
    ("crc mismatch", Damage::Wal),
    ("wal: conflicting metadata", Damage::Wal),
    ("wal: file not found", Damage::Wal),
    ("wal: file sequence numbers", Damage::Wal),
    ("wal: slice bounds", Damage::Wal),
    ("wal: snapshot mismatch", Damage::Wal),
    ("wal: snapshot not found", Damage::Wal),
    ("max entry size limit exceeded", Damage::Wal),
    ("unexpected block type", Damage::Wal),
    ("WAL, cannot be repaired: unexpected EOF", Damage::Wal),
    ("failed to repair WAL: unexpected EOF", Damage::Wal),
    ("proto: ", Damage::Wal),
    // Go's protobuf library varies this space on purpose.
    ("proto:\u{a0}", Damage::Wal),
    ("missing log entry", Damage::Wal),
    ("state.commit", Damage::Wal),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ending {
    /// The exit code or signal.
    pub status: String,
    pub fatal_line: Option<String>,
    pub cause: Cause,
}

impl Ending {
    /// A damaged member is removed on purpose, and etcd's word of that must not hide the damage.
    pub fn line_for_status(&self, is_damaged: bool) -> Option<String> {
        (self.fatal_line.clone()).filter(|line| !(is_damaged && line.contains(REMOVED)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    /// No retry can cure it.
    BadFlag,
    /// The kernel killed it for exceeding the container's memory limit.
    OomKill,
    Shortage(Fault),
    Damage(Damage),
    /// The database is mapped into memory, so this is how both a truncated one and an I/O error show.
    MemoryFault,
    #[default]
    Unknown,
}

/// What is worth keeping of a log that may be gigabytes long.
#[derive(Default)]
pub struct Evidence {
    fatal: Option<String>,
    /// The stack of the goroutine that failed.
    trace: String,
    goroutines: usize,
    /// An etcd that takes itself for removed says so in a warning, and exits.
    removal: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    level: String,
    msg: String,
    error: Option<String>,
    #[serde(default)]
    stacktrace: String,
}

impl Evidence {
    pub fn note(&mut self, line: &[u8]) {
        if line.starts_with(br#"{"level":"info""#) || line.starts_with(br#"{"level":"debug""#) {
            return;
        }
        match serde_json::from_slice::<Entry>(line) {
            Ok(entry) => self.note_entry(entry),
            Err(_) => self.note_plain(String::from_utf8_lossy(line).trim()),
        }
    }

    fn note_entry(&mut self, entry: Entry) {
        let text = match entry.error {
            Some(error) => format!("{}: {error}", entry.msg),
            None => entry.msg,
        };
        let is_last_word =
            matches!(entry.level.as_str(), "fatal" | "panic") || says(&text, BAD_FLAGS);
        if is_last_word && self.fatal.is_none() {
            self.trace = entry.stacktrace;
            self.fatal = Some(text);
        } else if text.contains(REMOVED) {
            self.removal = Some(text);
        }
    }

    /// Go's runtime and flag parser write plain text.
    fn note_plain(&mut self, line: &str) {
        let starts = [
            "panic: ",
            "fatal error: ",
            "unexpected fault address",
            "runtime: out of memory",
        ];
        if self.fatal.is_some() {
            self.goroutines += usize::from(line.starts_with("goroutine "));
            if self.goroutines <= 1 && self.trace.len() < TRACE_BYTES {
                self.trace.push_str(line);
            }
        } else if starts.iter().any(|start| line.starts_with(start))
            || (!line.starts_with('{') && says(line, BAD_FLAGS))
        {
            self.fatal = Some(line.to_owned());
        }
    }

    pub fn conclude(self, status: String, oom_killed: bool) -> Ending {
        let cause = if oom_killed {
            Cause::OomKill
        } else {
            self.cause()
        };
        let last_word = self.fatal.or(self.removal);
        Ending {
            status,
            cause,
            fatal_line: last_word.map(|line| line.chars().take(LINE_CHARS).collect()),
        }
    }

    fn cause(&self) -> Cause {
        let Some(fatal) = &self.fatal else {
            return Cause::Unknown;
        };
        if says(fatal, BAD_FLAGS) {
            return Cause::BadFlag;
        }
        if let Some(fault) = look_up(fatal, SHORTAGES) {
            return Cause::Shortage(fault);
        }
        if fatal.starts_with("unexpected fault address") {
            return Cause::MemoryFault;
        }
        // A garbled page makes bbolt panic in more ways than can be listed.
        let in_bbolt = self
            .trace
            .contains("go.etcd.io/bbolt")
            .then_some(Damage::Database);
        // etcd's first pass over its log fails with no word of what it was reading.
        let torn = (fatal.starts_with("discovery failed")
            && fatal.ends_with(": unexpected EOF")
            && !fatal.contains("http"))
        .then_some(Damage::Wal);
        look_up(fatal, DAMAGE)
            .or(in_bbolt)
            .or(torn)
            .map_or(Cause::Unknown, Cause::Damage)
    }
}

fn says(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn look_up<T: Copy>(text: &str, table: &[(&str, T)]) -> Option<T> {
    table
        .iter()
        .find(|(phrase, _)| text.contains(phrase))
        .map(|(_, meaning)| *meaning)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ending(lines: &[&str]) -> Ending {
        let mut evidence = Evidence::default();
        lines.iter().for_each(|line| evidence.note(line.as_bytes()));
        evidence.conclude(String::new(), false)
    }

    fn cause(lines: &[&str]) -> Cause {
        ending(lines).cause
    }

    const UNREPAIRABLE: &str = r#"{"level":"fatal","msg":"failed to read WAL, cannot be repaired","error":"unexpected EOF"}"#;

    #[test]
    fn an_unreadable_log_is_damage() {
        assert_eq!(cause(&[UNREPAIRABLE]), Cause::Damage(Damage::Wal));
    }

    #[test]
    fn a_shortage_counts_in_the_fatal_line_and_not_in_a_warning() {
        for (phrase, fault) in SHORTAGES {
            let fatal = UNREPAIRABLE.replace("unexpected EOF", phrase);
            assert_eq!(cause(&[&fatal]), Cause::Shortage(*fault));
            let warning =
                format!(r#"{{"level":"warn","msg":"failed to preallocate","error":"{phrase}"}}"#);
            assert_eq!(cause(&[&warning, UNREPAIRABLE]), Cause::Damage(Damage::Wal));
        }
    }

    /// What 3.5.36, 3.6.17 and 3.7.4 printed on files that were harmed.
    #[test]
    fn etcds_own_words_get_the_right_verdict() {
        let json = |level: &str, msg: &str, error: &str| {
            serde_json::json!({"level": level, "msg": msg, "error": error}).to_string()
        };
        let failed = |error| json("fatal", "discovery failed", error);
        let (wal, database) = (Cause::Damage(Damage::Wal), Cause::Damage(Damage::Database));
        for (line, verdict) in [
            (failed("walpb: crc mismatch"), wal),
            (
                failed("walpb: crc mismatch: expected: 4ba8aa57 computed: 2e2afe2d"),
                wal,
            ),
            (
                json("panic", "failed to open database", "invalid database"),
                database,
            ),
            (
                "unexpected fault address 0x7f5be2f48000".into(),
                Cause::MemoryFault,
            ),
            (
                "panic: tocommit(12) is out of range [lastIndex(8)].".into(),
                Cause::Damage(Damage::RolledBack),
            ),
            (
                failed("cannot access data directory: open d/.touch: read-only file system"),
                Cause::Shortage(Fault::VolumeInaccessible),
            ),
        ] {
            assert_eq!(cause(&[&line]), verdict, "{line}");
        }
    }

    #[test]
    fn an_unknown_failure_to_reach_a_file_is_not_damage() {
        for line in [
            r#"{"level":"panic","msg":"failed to open database","error":"no such device"}"#,
            r#"{"level":"fatal","msg":"failed to open WAL","error":"open member/wal: host is down"}"#,
        ] {
            assert_eq!(cause(&[line]), Cause::Unknown, "{line}");
        }
    }

    #[test]
    fn being_told_of_removal_is_not_damage_and_hides_none() {
        let removed = r#"{"level":"warn","msg":"server error","error":"the member has been permanently removed from the cluster"}"#;
        assert_eq!(cause(&[removed]), Cause::Unknown);
        let shown = |line, is_damaged| ending(&[line]).line_for_status(is_damaged).is_some();
        assert!(shown(removed, false) && !shown(removed, true) && shown(UNREPAIRABLE, true));
    }

    #[test]
    fn only_the_failing_goroutine_can_blame_the_database() {
        let (panic, bbolt) = (
            "panic: index out of range",
            "go.etcd.io/bbolt.(*Cursor).search()",
        );
        assert_eq!(
            cause(&[panic, "goroutine 1 [running]:", bbolt]),
            Cause::Damage(Damage::Database)
        );
        assert_eq!(
            cause(&[
                panic,
                "goroutine 1 [running]:",
                "main.f()",
                "goroutine 2 [idle]:",
                bbolt
            ]),
            Cause::Unknown
        );
    }

    #[test]
    fn an_unknown_flag_is_beyond_retrying() {
        assert_eq!(
            cause(&["flag provided but not defined: -nope", "Usage:"]),
            Cause::BadFlag
        );
    }
}
