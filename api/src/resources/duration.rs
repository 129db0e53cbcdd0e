//! Durations in our resources, and as Go reads them for etcd and for a CronJob.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Go counts a duration in nanoseconds, in 64 bits.
pub const LONGEST_SECONDS: i64 = i64::MAX / 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Span(
    #[schemars(length(max = 24), extend("anyOf" = super::crd::no_number("a duration with its unit, such as 30d or 10m")))]
    pub String,
);

impl Span {
    /// `None` for `Never`, the only other text that the schema admits.
    pub fn duration(&self) -> Option<Duration> {
        crate::parse_duration(&self.0).ok()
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

/// A text that Go takes stays as it is. Any other duration, such as `30d`, is spelt for Go.
pub fn for_go(text: &str) -> Option<String> {
    let respelt = || {
        Some(format!(
            "{}s",
            crate::parse_duration(text).ok()?.as_secs_f64()
        ))
    };
    let spelt = seconds(text).map(|_| text.into()).or_else(respelt)?;
    seconds(&spelt).map(|_| spelt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_gets_its_own_spelling_of_any_duration() {
        assert_eq!(for_go("30m1h5s").as_deref(), Some("30m1h5s"));
        assert_eq!(for_go("1 Day").as_deref(), Some("86400s"));
        for text in ["", "10", "1s0", "h", "5é", "+-0", "9999999h", "20000w"] {
            assert_eq!(for_go(text), None, "{text}");
        }
    }
}
