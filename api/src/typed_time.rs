//! Times as people type them, in a resource or on a command line.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{TimeZone, TimeZoneDatabase};

const EXPECTED: &str = "expected a time such as 2030-01-01T10:00:00Z, \"2030-01-01 11:00 Europe/Berlin\" or \"10m ago\"";

/// From the database that is built in, since our images have none.
pub fn time_zone(name: &str) -> Result<TimeZone, String> {
    (TimeZoneDatabase::bundled().get(name))
        .map_err(|_| format!("{name:?} is not in the time zone database"))
}

/// Takes RFC 3339, a local time with an offset or a zone's name, and a duration with `ago`.
pub fn parse_time(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let mut words: Vec<_> = text.split([' ', '\t', '\r', '\n', '[', ']']).collect();
    words.retain(|word| !word.is_empty());
    let (last, rest) = words.split_last().ok_or(EXPECTED)?;
    let (whole, rest) = (words.join(" "), rest.join(" "));
    if last.eq_ignore_ascii_case("ago") {
        let age = crate::parse_duration(&rest)?;
        return now.checked_sub(age).map_err(|_| EXPECTED.into());
    }
    if !whole.contains(':') {
        return Err(EXPECTED.into());
    }
    // Beside an offset, a zone's name adds nothing.
    let offset_apart = rest.replace(" +", "+").replace(" -", "-");
    let exact = [whole.clone(), format!("{rest}{last}"), offset_apart];
    if let Some(time) = exact.iter().find_map(|it| it.parse().ok()) {
        return Ok(time);
    }
    if whole.parse::<DateTime>().is_ok() {
        return Err(format!(
            "{whole} has no time zone; add Z for UTC, an offset, or a name such as Europe/Berlin"
        ));
    }
    let local: DateTime = rest.parse().map_err(|_| EXPECTED)?;
    if !last.contains('/') && !["UTC", "GMT"].contains(&&*last.to_uppercase()) {
        return Err(format!(
            "{last:?} can mean several time zones; give an offset, or a name such as Europe/Berlin"
        ));
    }
    (time_zone(last)?.to_ambiguous_timestamp(local).unambiguous()).map_err(|_| {
        format!("the clocks in {last} skipped or repeated {local}; give its offset instead")
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(text: &str) -> Result<String, String> {
        let now = "2030-01-01T10:10:00Z".parse().unwrap();
        parse_time(text, now).map(|it| it.to_string())
    }

    #[test]
    fn one_moment_has_many_spellings() {
        for text in [
            "2030-01-01T10:00:00Z",
            " 2030-01-01t10:00:00z\r\n",
            "2030-01-01 10:00Z",
            "2030-01-01 10:00 utc",
            "2030-01-01T11:00:00+01:00",
            "2030-01-01 11:00:00 +0100",
            "2030-01-01 05:00:00 -0500 EST",
            "2030-01-01  11:00 europe/berlin",
            "2030-01-01T11:00[Europe/Berlin]",
            "2030-01-01T11:00+01:00[Europe/Berlin]",
            "10m ago",
            "10 Minutes AGO",
        ] {
            assert_eq!(parse(text).as_deref(), Ok("2030-01-01T10:00:00Z"), "{text}");
        }
    }

    #[test]
    fn a_time_that_could_be_several_is_refused() {
        for (text, cause) in [
            ("2030-01-01 10:00", "no time zone"),
            ("2030-01-01T10:00:00", "no time zone"),
            ("2030-01-01 10:00 CST", "several time zones"),
            ("2030-10-27 02:30 Europe/Berlin", "skipped or repeated"),
            ("2030-03-31 02:30 Europe/Berlin", "skipped or repeated"),
            ("2030-01-01 10:00 Mars/Olympus", "not in the time zone"),
            ("1M ago", "minutes or months"),
            ("2030-01-01 UTC", "expected a time"),
            ("01/02/2030 10:00 UTC", "expected a time"),
            ("10m", "expected a time"),
            ("", "expected a time"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_local_time_is_read_back_or_refused(second in 0..4_000_000_000_i64, noise in ".{0,40}") {
            let time = Timestamp::from_second(second).unwrap();
            let local = time.to_zoned(time_zone("America/New_York").unwrap());
            prop_assert_eq!(parse(&local.strftime("%F %T %z").to_string()), Ok(time.to_string()));
            match parse(&local.strftime("%F %T %Q").to_string()) {
                Ok(read) => prop_assert_eq!(read, time.to_string()),
                Err(error) => prop_assert!(error.contains("repeated")),
            }
            let _ = parse(&noise);
        }
    }
}
