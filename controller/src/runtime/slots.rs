//! A cap across all clusters. On replacements of dead members, it slows the damage if many nodes seem dead at once;
//! on rollouts, that of one bad change made everywhere.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// After this long without progress a holder counts as stuck, and no longer holds up other clusters.
const LONGEST_HOLD: Duration = Duration::from_secs(120);

pub struct Slots {
    count: usize,
    /// Since when each cluster, by UID, has held a slot without progress.
    held: Mutex<HashMap<String, Instant>>,
}

impl Slots {
    pub fn new(count: usize) -> Slots {
        Slots {
            count,
            held: Mutex::default(),
        }
    }

    /// Notes a holder's progress.
    pub fn renew(&self, cluster: &str, now: Instant) {
        if let Some(since) = self.lock().get_mut(cluster) {
            *since = now;
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A dead member's replacement that is `under_way` already, as after our restart, is counted even over the cap.
    pub fn take(&self, cluster: &str, under_way: bool, now: Instant) -> bool {
        let mut held = self.lock();
        let busy = held
            .iter()
            .filter(|(other, since)| *other != cluster && now - **since < LONGEST_HOLD);
        let granted = under_way || busy.count() < self.count;
        if granted {
            held.entry(cluster.into()).or_insert(now);
        }
        granted
    }

    pub fn release(&self, cluster: &str) {
        self.lock().remove(cluster);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_frees_when_an_eviction_ends_or_is_stuck() {
        let (slots, now) = (Slots::new(3), Instant::now());
        assert!(
            ["a", "b", "c"]
                .iter()
                .all(|cluster| slots.take(cluster, false, now))
        );
        assert!(!slots.take("d", false, now));
        slots.release("a");
        assert!(slots.take("d", false, now));
        assert!(!slots.take("e", false, now));
        assert!(slots.take("e", false, now + LONGEST_HOLD));
    }

    #[test]
    fn progress_keeps_a_slot() {
        let (slots, now) = (Slots::new(1), Instant::now());
        assert!(slots.take("a", false, now));
        slots.renew("a", now + LONGEST_HOLD);
        assert!(!slots.take("b", false, now + LONGEST_HOLD));
        assert!(slots.take("b", false, now + LONGEST_HOLD * 2));
        assert!(!slots.take("a", false, now + LONGEST_HOLD * 2));
    }
}
