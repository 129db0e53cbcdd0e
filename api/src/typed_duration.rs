//! Durations as people type them, in a resource or on a command line.

use std::time::Duration;

/// More than any field admits, and little enough to add to any time.
const LONGEST: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// Takes `90s`, `1h30m`, `30d`, `2 weeks` and `1.5H`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    if (text.split(|it: char| !it.is_alphabetic())).any(|unit| unit == "M") {
        return Err("M could mean minutes or months; write m for minutes, or count in days");
    }
    (humantime::parse_duration(&text.trim().to_lowercase()).ok())
        .filter(|it| *it <= LONGEST)
        .ok_or("expected a duration such as 90s, 1h30m, 30d or 2w")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_is_ambiguous_or_no_duration_is_refused() {
        assert!(parse_duration("1h 10M").unwrap_err().contains("months"));
        for text in ["Never", "", "10", "1s0", "h", "5é", "-5s", "99999999999w"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn units_add_up_in_any_order_and_spelling(
            parts in prop::collection::vec((0..10_000_u64, 0..5_usize, 0..3_usize), 1..5),
            gap in " ?",
        ) {
            let units = [
                (604_800, ["w", "W", "weeks"]),
                (86_400, ["d", "D", "Days"]),
                (3600, ["h", "H", "hours"]),
                (60, ["m", "Min", "minutes"]),
                (1, ["s", "S", "sec"]),
            ];
            let (mut text, mut seconds) = (String::new(), 0);
            for (count, unit, spelling) in parts {
                text += &format!("{count}{gap}{}{gap}", units[unit].1[spelling]);
                seconds += count * units[unit].0;
            }
            prop_assert_eq!(parse_duration(&text), Ok(Duration::from_secs(seconds)));
        }
    }
}
