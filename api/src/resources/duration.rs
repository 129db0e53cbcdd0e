//! Durations as Go reads them, and so as etcd and Kubernetes do: `90s`, `10m`, `1h30m`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Go counts a duration in nanoseconds, in 64 bits.
pub const LONGEST_SECONDS: i64 = i64::MAX / 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Span(#[schemars(length(max = 24))] pub String);

impl Span {
    /// `None` for `Never`, the only other text that the schema admits.
    pub fn duration(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(seconds(&self.0)?).ok()
    }
}

/// `None` for a text that Go's `time.ParseDuration` refuses.
pub fn seconds(text: &str) -> Option<f64> {
    let parsed: kube::core::Duration = text.parse().ok()?;
    let size = Duration::from(parsed).as_secs_f64();
    // Unlike Go, the library also takes an empty text, two signs, and a last 0 that has no unit.
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_whole =
        digits == "0" || (!digits.starts_with(['+', '-']) && digits.ends_with(['h', 'm', 's']));
    (is_whole && size < LONGEST_SECONDS as f64).then_some(if parsed.is_negative() {
        -size
    } else {
        size
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_add_up_and_anything_else_is_no_duration() {
        let seconds = |text: &str| Span(text.into()).duration().map(|d| d.as_secs());
        assert_eq!(seconds("5s"), Some(5));
        assert_eq!(seconds("30m1h5s"), Some(5405));
        for text in [
            "Never",
            "",
            "10",
            "1s0",
            "h",
            "5é",
            "-5s",
            "+-0",
            "18446744073709551615h",
        ] {
            assert_eq!(seconds(text), None, "{text}");
        }
    }
}
