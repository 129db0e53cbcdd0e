//! The moments at which a schedule fires.
//!
//! When clocks go forward, a time that is skipped fires as much later as they jumped: a CronJob
//! would leave that day out. When they go back, a time that comes twice fires once, unless the
//! schedule runs in every hour.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp, ToSpan};

use super::cron::{self, Calendar, Cron};

/// The most that any zone's clocks jump.
const JUMP: SignedDuration = SignedDuration::from_hours(2);
/// Two 29ths of February can be eight years apart.
const HORIZON_DAYS: usize = 9 * 366;

pub struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    /// The error names the field.
    pub fn new(line: &str, zone: Option<&str>) -> Result<Timetable, String> {
        let cron = cron::parse(line).map_err(|cause| format!("schedule {line:?}: {cause}"))?;
        let zone = match zone {
            None => TimeZone::UTC,
            Some(name) => api::time_zone(name).map_err(|cause| format!("timeZone {cause}"))?,
        };
        let timetable = Timetable { cron, zone };
        match timetable.next(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(timetable),
            None => Err(format!("schedule {line:?}: no such time ever comes")),
        }
    }

    /// The first moment after that of the last run.
    pub fn next(&self, last: Timestamp) -> Option<Timestamp> {
        let calendar = match &self.cron {
            Cron::Every(seconds) => return Timestamp::from_second(last.as_second() + seconds).ok(),
            Cron::At(calendar) => calendar,
        };
        // Around a jump, the order of the times on the clock is not that of their moments.
        let from = self.zone.to_datetime(last).saturating_sub(JUMP);
        let mut later = times(calendar, from)
            .flat_map(|time| self.moments(calendar, time))
            .flatten()
            .filter(|moment| *moment > last);
        let first = later.next()?;
        let near = later.take_while(|moment| moment.duration_since(first) < JUMP);
        Some(near.fold(first, Timestamp::min))
    }

    /// The latest moment after `last` that has come. Earlier ones that were missed are dropped.
    pub fn due(&self, last: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let after = |moment| self.next(moment).filter(|next| *next <= now);
        let first = after(last)?;
        if let Cron::Every(seconds) = self.cron {
            let late = (now.as_second() - last.as_second()) % seconds;
            return Timestamp::from_second(now.as_second() - late).ok();
        }
        // Looking back ever further keeps the work small, however long ago `last` is.
        let mut starts =
            (6..40).map_while(|power| now.checked_sub(SignedDuration::from_secs(1 << power)).ok());
        let recent = starts.find_map(|start| after(start.max(last)));
        std::iter::successors(recent.or(Some(first)), |moment| after(*moment)).last()
    }

    fn moments(&self, calendar: &Calendar, time: DateTime) -> [Option<Timestamp>; 2] {
        let moment = self.zone.to_ambiguous_timestamp(time);
        let repeats = matches!(moment.offset(), AmbiguousOffset::Fold { .. })
            && calendar.hours.values.len() == 24;
        [
            moment.compatible().ok(),
            moment.later().ok().filter(|_| repeats),
        ]
    }
}

fn times(calendar: &Calendar, from: DateTime) -> impl Iterator<Item = DateTime> {
    let dates = from.date().series(1.day()).take(HORIZON_DAYS);
    dates
        .filter(|date| calendar.includes(*date))
        .flat_map(|date| calendar.hours.values.iter().map(move |hour| (date, *hour)))
        .filter(move |(date, hour)| (*date, *hour) >= (from.date(), from.hour()))
        .flat_map(|(date, hour)| {
            (calendar.minutes.values.iter()).map(move |minute| date.at(hour, *minute, 0, 0))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        format!("{text}Z").parse().unwrap()
    }

    /// The next three moments, in UTC and without the year.
    fn after(line: &str, zone: &str, last: &str) -> Vec<String> {
        let timetable = Timetable::new(line, Some(zone)).unwrap();
        let moments = std::iter::successors(Some(at(last)), |last| timetable.next(*last));
        (moments.skip(1).take(3))
            .map(|it| it.strftime("%m-%d %H:%M").to_string())
            .collect()
    }

    #[test]
    fn a_time_is_read_in_its_zone() {
        assert_eq!(
            after("0 3 * * *", "Asia/Kolkata", "2025-01-01T21:30"),
            ["01-02 21:30", "01-03 21:30", "01-04 21:30"]
        );
    }

    /// Berlin's clocks go from 02:00 to 03:00 at 01:00 UTC on 30 March 2025.
    #[test]
    fn a_skipped_time_still_fires_and_only_once() {
        let after = |line, last| after(line, "Europe/Berlin", last);
        assert_eq!(
            after("30 2 * * *", "2025-03-29T00:00"),
            ["03-29 01:30", "03-30 01:30", "03-31 00:30"]
        );
        assert_eq!(
            after("30 * * * *", "2025-03-30T00:00"),
            ["03-30 00:30", "03-30 01:30", "03-30 02:30"]
        );
        assert_eq!(
            after("10,40 2,3 * * *", "2025-03-30T00:00"),
            ["03-30 01:10", "03-30 01:40", "03-31 00:10"]
        );
    }

    /// They go from 03:00 to 02:00 at 01:00 UTC on 26 October 2025.
    #[test]
    fn a_repeated_time_fires_once_unless_every_hour_does() {
        let after = |line, last| after(line, "Europe/Berlin", last);
        assert_eq!(
            after("30 2 * * *", "2025-10-25T00:00"),
            ["10-25 00:30", "10-26 00:30", "10-27 01:30"]
        );
        assert_eq!(
            after("*/30 * * * *", "2025-10-26T00:00"),
            ["10-26 00:30", "10-26 01:00", "10-26 01:30"]
        );
    }

    #[test]
    fn a_year_has_as_many_runs_as_days_or_hours_in_any_zone() {
        for zone in [
            "America/Santiago",
            "Australia/Lord_Howe",
            "Antarctica/Troll",
            "Africa/Casablanca",
        ] {
            for (line, count) in [
                ("0 0 * * *", 365),
                ("15 2 * * *", 365),
                ("0,30 * * * *", 365 * 48),
            ] {
                let timetable = Timetable::new(line, Some(zone)).unwrap();
                let moments =
                    std::iter::successors(Some(at("2025-01-01T06:01")), |it| timetable.next(*it));
                let in_year = moments
                    .skip(1)
                    .take_while(|it| *it < at("2026-01-01T06:01"));
                assert_eq!(in_year.count(), count, "{line} in {zone}");
            }
        }
    }

    #[test]
    fn only_the_latest_missed_moment_is_due() {
        let due = |line, last, now| Timetable::new(line, None).unwrap().due(at(last), at(now));
        assert_eq!(
            due("0 3 * * *", "2025-01-01T03:00", "2025-01-02T02:59:59"),
            None
        );
        assert_eq!(
            due("0 3 * * *", "2025-01-01T03:00", "2025-01-02T03:00"),
            Some(at("2025-01-02T03:00"))
        );
        assert_eq!(
            due("0 3 * * *", "2025-01-01T03:00", "2025-01-05T02:00"),
            Some(at("2025-01-04T03:00"))
        );
        assert_eq!(
            due("* * * * *", "1990-01-01T00:00", "2025-06-07T08:09:10"),
            Some(at("2025-06-07T08:09"))
        );
        assert_eq!(
            due("0 0 29 2 *", "2096-01-01T00:00", "2104-01-01T00:00"),
            Some(at("2096-02-29T00:00"))
        );
        assert_eq!(
            due("@every 7m", "2025-01-01T00:01", "2025-01-01T00:28"),
            Some(at("2025-01-01T00:22"))
        );
        assert_eq!(
            due("@every 7m", "2025-01-01T00:01", "2024-01-01T00:00"),
            None
        );
    }

    #[test]
    fn an_unknown_zone_and_a_date_that_never_comes_are_named() {
        let refusal = |line, zone| Timetable::new(line, Some(zone)).err().unwrap();
        assert!(refusal("@daily", "Mars/Olympus").contains("timeZone \"Mars/Olympus\""));
        assert!(refusal("0 0 30 2 *", "UTC").contains("ever comes"));
    }
}
