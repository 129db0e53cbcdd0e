//! The address book: where each peer was found, and where it might be.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use membership::{MAX_SIZE, Ordinal};

use super::DEADLINE;

/// A pod that is short of CPU misses a deadline now and then. Dropping its address for that would
/// wake every loop, and add to the load.
const SILENCE_BORNE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Book {
    /// The pod at this address has reported the right name, and has not been silent for long.
    pub found: BTreeMap<Ordinal, IpAddr>,
    /// The launcher that last answered for each pod.
    pub instances: BTreeMap<Ordinal, String>,
    /// From a caller, from another peer, or where the pod was before it fell silent.
    rumours: BTreeMap<Ordinal, IpAddr>,
    hints: BTreeMap<Ordinal, Vec<IpAddr>>,
    /// The first and the latest search that have failed since a pod last answered.
    misses: BTreeMap<Ordinal, (Instant, Instant)>,
}

impl Book {
    /// True if this is news.
    pub fn hear_of(&mut self, pod: Ordinal, address: IpAddr) -> bool {
        pod.0 < MAX_SIZE
            && self.found.get(&pod) != Some(&address)
            && self.rumours.insert(pod, address) != Some(address)
    }

    pub fn set_hints(&mut self, hints: BTreeMap<Ordinal, Vec<IpAddr>>) {
        self.hints = hints;
    }

    pub fn candidates(&self, pod: Ordinal) -> Vec<IpAddr> {
        let hinted = self.hints.get(&pod).and_then(|addresses| addresses.first());
        let mut all: Vec<_> = [self.found.get(&pod), self.rumours.get(&pod), hinted]
            .into_iter()
            .flatten()
            .copied()
            .collect();
        all.sort();
        all.dedup();
        all
    }

    /// The pods that some source knows to exist.
    pub fn pods(&self) -> impl Iterator<Item = Ordinal> {
        self.found
            .keys()
            .chain(self.rumours.keys())
            .chain(self.hints.keys())
            .copied()
    }

    /// True if the hosts file must change.
    pub fn mark_found(&mut self, pod: Ordinal, address: IpAddr) -> bool {
        self.misses.remove(&pod);
        self.rumours.remove(&pod);
        self.found.insert(pod, address) != Some(address)
    }

    /// Notes that the pod was at none of `tried`, where a `stranger` may have answered in its
    /// place. True if the hosts file must change.
    pub fn mark_missing(&mut self, pod: Ordinal, tried: &[IpAddr], stranger: bool) -> bool {
        // Another search may have found it elsewhere in the meantime.
        let found = self.found.get(&pod).copied();
        if found.is_some_and(|address| !tried.contains(&address)) {
            return false;
        }
        let now = Instant::now();
        let since = self.misses.get(&pod).map_or(now, |(first, _)| *first);
        self.misses.insert(pod, (since, now));
        let lost = found.filter(|_| stranger || since.elapsed() > SILENCE_BORNE);
        if let Some(address) = lost {
            self.found.remove(&pod);
            self.rumours.entry(pod).or_insert(address);
        }
        lost.is_some()
    }

    pub fn missing_for(&self, pod: Ordinal) -> Duration {
        (self.misses.get(&pod)).map_or(Duration::ZERO, |(first, _)| first.elapsed())
    }

    /// Where the pod is, unless it has only just failed to answer there.
    pub fn holder(&self, pod: Ordinal) -> Option<IpAddr> {
        let is_silent = (self.misses.get(&pod)).is_some_and(|(_, last)| last.elapsed() < DEADLINE);
        self.found.get(&pod).copied().filter(|_| !is_silent)
    }

    /// Drops what is remembered of a pod that is gone for good.
    pub fn forget(&mut self, pod: Ordinal) {
        self.rumours.remove(&pod);
        self.misses.remove(&pod);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_outlasts_a_short_silence_but_not_a_stranger() {
        let (mut book, pod, address) = (Book::default(), Ordinal(1), IpAddr::from([10, 0, 0, 1]));
        book.mark_found(pod, address);
        assert!(!book.mark_missing(pod, &[address], false));
        assert_eq!(book.found.get(&pod), Some(&address));
        assert!(book.mark_missing(pod, &[address], true));
        assert!(book.found.is_empty());
    }

    #[test]
    fn a_pod_holds_its_name_unless_it_has_just_failed_to_answer() {
        let (mut book, pod, address) = (Book::default(), Ordinal(1), IpAddr::from([10, 0, 0, 1]));
        book.mark_found(pod, address);
        assert_eq!(book.holder(pod), Some(address));
        book.mark_missing(pod, &[address], false);
        assert_eq!(book.holder(pod), None);
        book.misses
            .entry(pod)
            .and_modify(|(_, last)| *last -= DEADLINE);
        assert_eq!(book.holder(pod), Some(address));
        book.mark_missing(pod, &[address], false);
        book.mark_found(pod, address);
        assert_eq!(book.holder(pod), Some(address));
    }
}
