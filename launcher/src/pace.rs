//! The pauses between a loop's attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Pauses that double from a shortest to a longest, and start over on demand.
pub struct Pace {
    builder: ExponentialBuilder,
    pauses: ExponentialBackoff,
    longest: Duration,
}

impl Pace {
    pub fn new(shortest: Duration, longest: Duration) -> Pace {
        let builder = ExponentialBuilder::new()
            .with_min_delay(shortest)
            .with_max_delay(longest)
            .without_max_times();
        Pace {
            builder,
            pauses: builder.build(),
            longest,
        }
    }

    pub fn pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or(self.longest)
    }

    pub fn reset(&mut self) {
        self.pauses = self.builder.build();
    }
}

/// Sleeps for `pause`, or until `wake` is notified.
pub async fn sleep_or_wake(pause: Duration, wake: &tokio::sync::Notify) -> Woken {
    match tokio::time::timeout(pause, wake.notified()).await {
        Ok(()) => Woken::Early,
        Err(_) => Woken::OnTime,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Woken {
    Early,
    OnTime,
}
