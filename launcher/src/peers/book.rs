//! The address book: where each peer was found, and where it might be.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use membership::{MAX_SIZE, Ordinal};

/// A pod that is short of CPU misses a deadline now and then. Dropping its address for that would
/// wake every loop, and add to the load.
const SILENCE_BORNE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct AddressBook {
    /// The pod at this address has reported the right name, and has not been silent for long.
    pub found: BTreeMap<Ordinal, IpAddr>,
    /// The launcher that last answered for each pod.
    pub instances: BTreeMap<Ordinal, String>,
    /// From a caller, from another peer, or where the pod was before it fell silent.
    unverified: BTreeMap<Ordinal, IpAddr>,
    hints: BTreeMap<Ordinal, Vec<IpAddr>>,
    missing_since: BTreeMap<Ordinal, Instant>,
    /// The launcher of each pod that has last said goodbye.
    departed: BTreeMap<Ordinal, String>,
}

impl AddressBook {
    /// True if this is news.
    pub fn hear_of(&mut self, pod: Ordinal, address: IpAddr) -> bool {
        if self.found.get(&pod) == Some(&address) {
            // After a goodbye, it may be the next container of the same pod.
            return self.holder(pod).is_none();
        }
        pod.0 < MAX_SIZE && self.unverified.insert(pod, address) != Some(address)
    }

    pub fn set_hints(&mut self, hints: BTreeMap<Ordinal, Vec<IpAddr>>) {
        self.hints = hints;
    }

    pub fn candidates(&self, pod: Ordinal) -> Vec<IpAddr> {
        let hinted = self.hints.get(&pod).and_then(|addresses| addresses.first());
        let mut all: Vec<_> = [self.found.get(&pod), self.unverified.get(&pod), hinted]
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
            .chain(self.unverified.keys())
            .chain(self.hints.keys())
            .copied()
    }

    /// True if the hosts file must change.
    pub fn mark_found(&mut self, pod: Ordinal, address: IpAddr) -> bool {
        self.missing_since.remove(&pod);
        self.unverified.remove(&pod);
        self.found.insert(pod, address) != Some(address)
    }

    /// Notes that the pod was at none of `tried`. `is_taken` says that another pod answered there.
    /// True if the hosts file must change.
    pub fn mark_missing(&mut self, pod: Ordinal, tried: &[IpAddr], is_taken: bool) -> bool {
        // Another search may have found it elsewhere in the meantime.
        let found = self.found.get(&pod).copied();
        if found.is_some_and(|address| !tried.contains(&address)) {
            return false;
        }
        let since = *self.missing_since.entry(pod).or_insert_with(Instant::now);
        let lost = found.filter(|_| is_taken || since.elapsed() > SILENCE_BORNE);
        if let Some(address) = lost {
            self.found.remove(&pod);
            self.unverified.entry(pod).or_insert(address);
        }
        lost.is_some()
    }

    pub fn missing_for(&self, pod: Ordinal) -> Duration {
        (self.missing_since.get(&pod)).map_or(Duration::ZERO, Instant::elapsed)
    }

    /// Only the launcher that holds the name can give it up.
    pub fn take_goodbye(&mut self, pod: Ordinal, instance: String) {
        if self.instances.get(&pod) == Some(&instance) {
            self.departed.insert(pod, instance);
        }
    }

    /// Where the pod is, unless the launcher there has said goodbye.
    pub fn holder(&self, pod: Ordinal) -> Option<IpAddr> {
        let has_left =
            (self.departed.get(&pod)).is_some_and(|it| self.instances.get(&pod) == Some(it));
        self.found.get(&pod).copied().filter(|_| !has_left)
    }

    /// Drops what is remembered of a pod that is gone for good.
    pub fn forget(&mut self, pod: Ordinal) {
        self.unverified.remove(&pod);
        self.missing_since.remove(&pod);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_outlasts_a_short_silence_but_not_a_stranger() {
        let (mut book, pod, address) = (
            AddressBook::default(),
            Ordinal(1),
            IpAddr::from([10, 0, 0, 1]),
        );
        book.mark_found(pod, address);
        assert!(!book.mark_missing(pod, &[address], false));
        assert_eq!(book.found.get(&pod), Some(&address));
        assert!(book.mark_missing(pod, &[address], true));
        assert!(book.found.is_empty());
    }

    #[test]
    fn a_launcher_holds_its_name_through_silence_until_its_own_goodbye() {
        let (mut book, pod, address) = (
            AddressBook::default(),
            Ordinal(1),
            IpAddr::from([10, 0, 0, 1]),
        );
        book.mark_found(pod, address);
        book.instances.insert(pod, "first".into());
        book.mark_missing(pod, &[address], false);
        book.take_goodbye(pod, "twin".into());
        assert_eq!(book.holder(pod), Some(address));
        book.take_goodbye(pod, "first".into());
        assert_eq!(book.holder(pod), None);
        assert!(book.hear_of(pod, address));
        book.instances.insert(pod, "restarted".into());
        assert!(!book.hear_of(pod, address));
        assert_eq!(book.holder(pod), Some(address));
    }
}
