//! Adds up a database's revisions by prefix, in bounded memory.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::time::Duration;

use api::usage::{Keys, Prefix};
use backup::Revision;

use crate::archive::answer::shown;

/// At this many, the small prefixes are counted under the one above them.
const MOST_PREFIXES: usize = 20_000;
const LONGEST_PREFIX: usize = 256;
/// What a table of 18 MiB holds.
const MOST_REWRITTEN: usize = 1_800_000;

#[derive(Default)]
pub struct Tally {
    root: Vec<u8>,
    depth: u8,
    /// Each revision after this one adds that much to a rate.
    rates: (i64, f64),
    prefixes: HashMap<Vec<u8>, Prefix>,
    has_folded: bool,
    /// The hashes of the keys whose earlier revisions are history.
    rewritten: HashSet<u64>,
    overcounts_keys: bool,
}

/// Up to the last slash before its end, but no shorter than `root`.
fn parent(prefix: &[u8], root: usize) -> &[u8] {
    let mut inner = root..prefix.len().saturating_sub(1);
    let slash = inner.rfind(|at| prefix[*at] == b'/');
    &prefix[..slash.map_or(root, |at| at + 1)]
}

impl Tally {
    pub fn new(root: &[u8], depth: u8) -> Tally {
        Tally {
            root: root.into(),
            depth,
            ..Tally::default()
        }
    }

    /// The revisions after this one were written within `window`.
    pub fn with_rates(self, revision: i64, window: Duration) -> Tally {
        let rates = (revision, window.as_secs_f64().recip());
        Tally { rates, ..self }
    }

    /// Revisions must come in the order of the latest first.
    pub fn take(&mut self, it: &Revision, bytes: u64) {
        if !it.key.starts_with(&self.root) {
            return;
        }
        let hash = self.rewritten.hasher().hash_one(&it.key);
        let is_latest = match it.version {
            // What comes before a key's first version is a deletion, if anything.
            1 => !self.rewritten.remove(&hash),
            _ if self.rewritten.len() < MOST_REWRITTEN => self.rewritten.insert(hash),
            _ => {
                self.overcounts_keys = true;
                !self.rewritten.contains(&hash)
            }
        };
        let is_live = is_latest && it.version > 0;
        let counts = Prefix {
            keys: is_live.into(),
            live_bytes: if is_live { bytes } else { 0 },
            history_bytes: if is_live { 0 } else { bytes },
            writes_per_second: if it.revision > self.rates.0 {
                self.rates.1
            } else {
                0.0
            },
            ..Prefix::default()
        };
        let key = &it.key[..it.key.len().min(self.root.len() + LONGEST_PREFIX)];
        let prefix = self.directory(key).unwrap_or(key);
        self.add(prefix, &counts);
    }

    /// For [`Self::largest`]. No key is counted under its own name, which may be a secret.
    pub fn take_bytes(&mut self, key: &[u8], live_bytes: u64) {
        self.add_bytes(
            &key[..key.len().saturating_sub(1).min(LONGEST_PREFIX)],
            live_bytes,
        );
    }

    fn add_bytes(&mut self, key: &[u8], live_bytes: u64) {
        let prefix = self
            .directory(key)
            .unwrap_or(&key[..usize::from(key.starts_with(b"/"))]);
        self.add(
            prefix,
            &Prefix {
                live_bytes,
                ..Prefix::default()
            },
        );
    }

    fn directory<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        let slashes = (self.root.len() + 1..key.len()).filter(|at| key[*at] == b'/');
        Some(&key[..=slashes.take(self.depth.into()).last()?])
    }

    fn add(&mut self, prefix: &[u8], counts: &Prefix) {
        match self.prefixes.get_mut(prefix) {
            Some(sum) => sum.add(counts),
            None => drop(self.prefixes.insert(prefix.into(), counts.clone())),
        }
        if self.prefixes.len() >= MOST_PREFIXES {
            self.fold();
        }
    }

    fn total(&self) -> Prefix {
        let mut total = Prefix::default();
        self.prefixes.values().for_each(|it| total.add(it));
        total
    }

    /// Leaves at most a tenth of [`MOST_PREFIXES`].
    fn fold(&mut self) {
        let total = self.total();
        let is_small = |it: &Prefix| {
            it.bytes() <= total.bytes() / 500
                && it.writes_per_second <= total.writes_per_second / 500.0
        };
        self.has_folded = true;
        loop {
            let small = Vec::from_iter(self.prefixes.extract_if(|_, it| is_small(it)));
            for (prefix, counts) in small {
                let above = parent(&prefix, self.root.len());
                self.prefixes.entry(above.into()).or_default().add(&counts);
            }
            if self.prefixes.len() <= MOST_PREFIXES / 10 {
                return;
            }
        }
    }

    pub fn finish(mut self, limit: usize) -> Keys {
        if self.has_folded {
            self.fold();
        }
        let (total, mut all) = (self.total(), Vec::from_iter(self.prefixes));
        all.sort_by(|(a, this), (b, that)| (that.bytes(), a).cmp(&(this.bytes(), b)));
        let mut rest = all.split_off(limit.min(all.len()));
        rest.retain(|(_, it)| it.writes_per_second > total.writes_per_second / limit as f64);
        all.extend(rest);
        let named = |(key, it): (Vec<u8>, _)| Prefix {
            prefix: shown(&key),
            ..it
        };
        Keys {
            total,
            prefixes: all.into_iter().map(named).collect(),
            overcounts_keys: self.overcounts_keys,
        }
    }

    /// The largest first part of the keys, or a prefix in it that has most of its bytes.
    pub fn largest(&self) -> Option<(String, u8)> {
        let mut tops = Tally::new(b"", 1);
        (self.prefixes.iter()).for_each(|(prefix, it)| tops.add_bytes(prefix, it.bytes()));
        let largest = |tally: &Tally, within: &[u8]| {
            let all = tally
                .prefixes
                .iter()
                .filter(|(it, _)| it.starts_with(within));
            let found = all.min_by_key(|(prefix, it)| (Reverse(it.bytes()), *prefix));
            found.map(|(prefix, it)| (prefix.clone(), it.bytes()))
        };
        let top = largest(&tops, b"")?;
        let inner = largest(self, &top.0).filter(|it| it.1 > top.1 / 2 && top.0.len() > 1);
        let (prefix, bytes) = inner.unwrap_or(top);
        Some((
            shown(&prefix),
            (100 * bytes).checked_div(self.total().bytes())? as u8,
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn revision(key: &str, revision: i64, version: i64) -> Revision {
        Revision {
            key: key.into(),
            revision,
            version,
        }
    }

    #[test]
    fn live_keys_are_told_from_history_after_any_writes_and_any_compaction() {
        for seed in 0..200 {
            let (mut random, mut live, mut log) =
                (fastrand::Rng::with_seed(seed), BTreeMap::new(), Vec::new());
            for number in 1..=60 {
                let key = format!("/a/{}", random.u8(..6));
                let version = match live.remove(&key) {
                    Some(_) if random.bool() => 0,
                    last => last.map_or(1, |(_, version)| version + 1),
                };
                live.extend((version > 0).then(|| (key.clone(), (number, version))));
                log.push(revision(&key, number, version));
            }
            let compacted = random.i64(0..50);
            let all = log.clone();
            log.retain(|it| {
                let is_over = |later: &Revision| {
                    later.key == it.key && (it.revision + 1..=compacted).contains(&later.revision)
                };
                it.revision > compacted || (it.version > 0 && !all.iter().any(is_over))
            });
            let mut tally = Tally::new(b"", 2).with_rates(50, Duration::from_secs(2));
            log.iter().rev().for_each(|it| tally.take(it, 10));
            let wanted = Prefix {
                prefix: "/a/".into(),
                keys: live.len() as u64,
                live_bytes: 10 * live.len() as u64,
                history_bytes: 10 * (log.len() - live.len()) as u64,
                writes_per_second: 5.0,
            };
            assert_eq!(tally.finish(10).prefixes, [wanted], "seed {seed}");
        }
    }

    #[test]
    fn many_small_prefixes_are_counted_above_and_a_busy_one_is_listed() {
        let mut tally = Tally::new(b"", 2).with_rates(1, Duration::from_secs(1));
        tally.take(&revision("/hot/\x1b/lock", 2, 1), 1);
        for number in 0..50_000 {
            tally.take(&revision(&format!("/many/{number}/x"), 1, 1), 100);
            tally.take(&revision(&format!("flat{number}"), 1, 1), 10);
            assert!(tally.prefixes.len() < MOST_PREFIXES);
        }
        let prefixes = tally.finish(2).prefixes;
        let found = Vec::from_iter(prefixes.iter().map(|it| (&*it.prefix, it.keys)));
        assert_eq!(
            found,
            [("/many/", 50_000), ("", 50_000), (r"/hot/\u{1b}/", 1)]
        );
    }

    #[test]
    fn the_cause_of_an_alarm_is_never_a_whole_key() {
        let largest = |keys: &[(&str, u64)]| {
            let mut tally = Tally::new(b"", 2);
            keys.iter()
                .for_each(|(key, bytes)| tally.take_bytes(key.as_bytes(), *bytes));
            tally.largest().unwrap()
        };
        let pods = ("/registry/pods/a", 25);
        let scattered = [pods, ("/app/1/x", 20), ("/app/2/x", 20), ("/app/3/x", 35)];
        assert_eq!(largest(&scattered), ("/app/".into(), 75));
        assert_eq!(
            largest(&[pods, ("/registry/events/a", 75)]),
            ("/registry/events/".into(), 75)
        );
        assert_eq!(
            largest(&[pods, ("/tokens/s3cret/", 75)]),
            ("/tokens/".into(), 75)
        );
        assert_eq!(largest(&[pods, ("/s3cret", 75)]), ("/".into(), 75));
        assert_eq!(largest(&[pods, ("s3cret", 75)]), (String::new(), 75));
    }
}
