//! How soon to look at a cluster again. Reports are polled, and seldom while their launchers are watched.

use std::time::{Duration, Instant};

pub const MOVING: Duration = Duration::from_millis(200);
const SEEDING: Duration = Duration::from_millis(40);
const AT_REST: Duration = Duration::from_secs(10);
/// The polls of a large fleet at rest are this far apart, so that they leave the CPU to changes.
const SPACING: Duration = Duration::from_millis(30);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// The polls of a watched cluster are only a safety net.
const WATCHED_FACTOR: u32 = 20;
const AFTER_A_RACE: Duration = Duration::from_millis(20);
const MOST_RACES: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// All waits for the seed's first quorum to be seen: the pin, or the end of a restore.
    Seeding,
    Changing,
    AtRest,
    /// At rest, and each launcher will tell of a change.
    Watched,
}

pub struct Pace {
    /// The number of clusters that this controller serves.
    pub fleet: usize,
    /// Where in a period the polls at rest fall. It is random, so that clusters that were woken
    /// together are not polled together from then on.
    phase: f32,
    /// When the first period began.
    start: Instant,
    last_move: Option<Instant>,
    /// Reconciliations in a row that lost a race.
    races: u32,
}

impl Default for Pace {
    fn default() -> Pace {
        Pace {
            fleet: 1,
            phase: fastrand::f32(),
            start: Instant::now(),
            last_move: None,
            races: 0,
        }
    }
}

impl Pace {
    /// A cluster that was stuck before the controller started is not polled as if it had just moved.
    pub fn recall(&mut self, last_move: Option<Instant>) {
        self.last_move = self.last_move.or(last_move);
    }

    pub fn lost_the_last_race(&self) -> bool {
        self.races > 0
    }

    /// A change is polled quickly while it moves, and ever more slowly while it is stuck: the wait
    /// adds at most a twentieth to the time that it has taken. In a large fleet, where hundreds can be
    /// stuck at once, that rises to a fifth.
    pub fn next(&mut self, now: Instant, stage: Stage, moved: bool, raced: bool) -> Duration {
        if moved || matches!(stage, Stage::AtRest | Stage::Watched) {
            self.last_move = Some(now);
        }
        self.races = if raced {
            self.races.saturating_add(1)
        } else {
            0
        };
        let stuck_for = now - *self.last_move.get_or_insert(now);
        let spread = SPACING.mul_f64(self.fleet as f64).min(LONGEST_REST);
        let period = spread.max(AT_REST);
        let share = (self.fleet as f64 / 5000.0).clamp(0.05, 0.2);
        match stage {
            _ if raced && self.races < MOST_RACES => AFTER_A_RACE,
            Stage::Seeding => (stuck_for / 20).clamp(SEEDING, period),
            Stage::Changing => stuck_for.mul_f64(share).clamp(MOVING, period),
            Stage::AtRest => self.until_beat(now, period),
            Stage::Watched => self.until_beat(now, (spread * WATCHED_FACTOR).max(LONGEST_REST)),
        }
    }

    fn until_beat(&self, now: Instant, period: Duration) -> Duration {
        let mut beat = self.start + period.mul_f32(self.phase);
        let past = (now + MOVING).checked_duration_since(beat);
        beat += past.map_or(Duration::ZERO, |it| {
            period * (it.div_duration_f64(period) as u32 + 1)
        });
        (beat - now).min(period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_change_is_polled_ever_more_slowly_until_it_moves() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let mut at = |seconds, moved| {
            pace.next(
                start + Duration::from_secs(seconds),
                Stage::Changing,
                moved,
                false,
            )
        };
        assert_eq!(at(0, true), MOVING);
        assert_eq!(at(20, false), Duration::from_secs(1));
        assert_eq!(at(3600, false), AT_REST);
        assert_eq!(at(3610, true), MOVING);
    }

    #[test]
    fn in_a_large_fleet_it_slows_down_sooner() {
        let waits = [250, 500, 1000, 5000].map(|fleet| {
            let (mut pace, start) = (
                Pace {
                    fleet,
                    ..Pace::default()
                },
                Instant::now(),
            );
            pace.next(start, Stage::Changing, true, false);
            pace.next(
                start + Duration::from_secs(60),
                Stage::Changing,
                false,
                false,
            )
            .as_secs()
        });
        assert_eq!(waits, [3, 6, 12, 12]);
    }

    #[test]
    fn a_recalled_move_counts_only_until_one_is_seen() {
        let (mut pace, long_ago) = (Pace::default(), Instant::now());
        let now = long_ago + Duration::from_secs(3600);
        pace.recall(Some(long_ago));
        assert_eq!(pace.next(now, Stage::Changing, false, false), AT_REST);
        pace.next(now, Stage::Changing, true, false);
        pace.recall(Some(long_ago));
        assert_eq!(pace.next(now, Stage::Changing, false, false), MOVING);
    }

    /// The waits, in seconds, of a cluster at rest whose reconciliations end at these seconds.
    fn waits<const N: usize>(stage: Stage, fleet: usize, phase: f32, passes: [u64; N]) -> [f64; N] {
        let start = Instant::now();
        let mut pace = Pace {
            fleet,
            phase,
            start,
            ..Pace::default()
        };
        passes.map(|seconds| {
            let now = start + Duration::from_secs(seconds);
            let wait = pace.next(now, stage, false, false);
            wait.as_secs_f64().round()
        })
    }

    #[test]
    fn a_cluster_at_rest_keeps_its_beat_whenever_it_is_woken() {
        assert_eq!(
            waits(Stage::AtRest, 1, 0.0, [0, 3, 17, 3600]),
            [10.0, 7.0, 3.0, 10.0]
        );
    }

    #[test]
    fn a_large_fleet_at_rest_is_polled_less_often_but_every_30_s_at_least() {
        let periods =
            [300, 500, 1000, 10_000].map(|fleet| waits(Stage::AtRest, fleet, 0.0, [0])[0]);
        assert_eq!(periods, [10.0, 15.0, 30.0, 30.0]);
    }

    #[test]
    fn the_polls_of_a_large_fleet_spread_over_its_whole_period() {
        assert_eq!(waits(Stage::AtRest, 1000, 0.9, [0, 27]), [27.0, 30.0]);
        assert_eq!(waits(Stage::Watched, 1000, 0.9, [0, 540]), [540.0, 600.0]);
    }

    #[test]
    fn a_watched_cluster_is_still_polled_every_10_minutes_at_least() {
        let periods = [1, 100, 1000, 10_000].map(|fleet| waits(Stage::Watched, fleet, 0.0, [0])[0]);
        assert_eq!(periods, [30.0, 60.0, 600.0, 600.0]);
    }

    #[test]
    fn a_race_that_is_always_lost_does_not_spin() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        let waits: Vec<_> = (0..20)
            .map(|_| pace.next(now, Stage::Changing, false, true))
            .collect();
        assert_eq!((waits[0], waits[19]), (AFTER_A_RACE, MOVING));
    }
}
