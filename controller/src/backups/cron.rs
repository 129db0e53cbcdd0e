//! Cron lines as a CronJob reads them. The crates for this all read some lines differently, such
//! as `5/15`, a day of the week of 7, or a step in one day field beside a value in the other.

use api::duration::{for_go, seconds};
use jiff::civil::Date;

const MONTHS: &[&str] = &[
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cron {
    /// At a distance of this many seconds, at least one.
    Every(i64),
    At(Calendar),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calendar {
    pub minutes: Field,
    pub hours: Field,
    days: Field,
    months: Field,
    weekdays: Field,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Field {
    /// In order.
    pub values: Vec<i8>,
    /// It has a `*` or a `?` without a step.
    is_open: bool,
}

impl Calendar {
    /// If both day fields are restricted, either one is enough.
    pub fn includes(&self, date: Date) -> bool {
        let day = self.days.values.contains(&date.day());
        let weekday = (self.weekdays.values).contains(&date.weekday().to_sunday_zero_offset());
        let on_day = if self.days.is_open || self.weekdays.is_open {
            day && weekday
        } else {
            day || weekday
        };
        on_day && self.months.values.contains(&date.month())
    }
}

pub fn parse(line: &str) -> Result<Cron, String> {
    if line.contains("TZ") {
        return Err("it cannot have TZ or CRON_TZ; use timeZone".into());
    }
    if let Some(span) = line.strip_prefix("@every ") {
        let seconds = (for_go(span).and_then(|it| seconds(&it)))
            .ok_or_else(|| format!("{span:?} is no duration, such as 1h30m"))?;
        return Ok(Cron::Every((seconds as i64).max(1)));
    }
    let line = match line {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        other => other,
    };
    let [minutes, hours, days, months, weekdays] = line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return Err("it must have five fields, or be one such as @daily or @every 1h".into());
    };
    Ok(Cron::At(Calendar {
        minutes: field(minutes, "minute", (0, 59), &[])?,
        hours: field(hours, "hour", (0, 23), &[])?,
        days: field(days, "day of month", (1, 31), &[])?,
        months: field(months, "month", (1, 12), MONTHS)?,
        weekdays: field(weekdays, "day of week", (0, 6), WEEKDAYS)?,
    }))
}

/// `names` stand for the values from `least` on.
fn field(text: &str, what: &str, (least, most): (i8, i8), names: &[&str]) -> Result<Field, String> {
    let value = |word: &str| {
        let named = (least..)
            .zip(names)
            .find(|(_, name)| name.eq_ignore_ascii_case(word));
        (named.map(|(value, _)| value).or(word.parse().ok()))
            .filter(|value| (least..=most).contains(value))
            .ok_or_else(|| format!("the {what} {word:?} is not from {least} to {most}"))
    };
    let mut field = Field::default();
    for item in text.split(',').filter(|item| !item.is_empty()) {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => {
                let number = step.parse::<usize>().ok().filter(|step| *step > 0);
                let wrong = || format!("the step in the {what} {item:?} is no number above 0");
                (range, Some(number.ok_or_else(wrong)?))
            }
            None => (item, None),
        };
        let is_star = matches!(range, "*" | "?");
        let (first, last) = match range.split_once('-') {
            _ if is_star => (least, most),
            Some((first, last)) => (value(first)?, value(last)?),
            None if step.is_some() => (value(range)?, most),
            None => (value(range)?, value(range)?),
        };
        if first > last {
            return Err(format!("the range {range:?} in the {what} runs backwards"));
        }
        let step = step.unwrap_or(1);
        field.is_open |= is_star && step == 1;
        field.values.extend((first..=last).step_by(step));
    }
    field.values.sort_unstable();
    field.values.dedup();
    Ok(field)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calendar(line: &str) -> Calendar {
        match parse(line) {
            Ok(Cron::At(calendar)) => calendar,
            other => panic!("{line}: {other:?}"),
        }
    }

    #[test]
    fn lists_ranges_steps_and_names_are_read() {
        assert_eq!(calendar("5/15 * * * *").minutes.values, [5, 20, 35, 50]);
        assert_eq!(
            calendar("30,10-20/5,010 * * * *").minutes.values,
            [10, 15, 20, 30]
        );
        assert_eq!(calendar("*/1000 * * * *").minutes.values, [0]);
        assert_eq!(
            calendar(" 0\t0 ? JAN-mar Mon,sat "),
            calendar("0 0 * 1-3 1,6")
        );
        assert_eq!(calendar("@weekly"), calendar("0 0 * * sun"));
    }

    #[test]
    fn two_restricted_day_fields_are_alternatives() {
        // The first is a Monday.
        let days = |line| {
            let calendar = calendar(line);
            Vec::from_iter(
                (1..=15).filter(|day| calendar.includes(jiff::civil::date(2024, 1, *day))),
            )
        };
        assert_eq!(days("0 0 13 * fri"), [5, 12, 13]);
        assert_eq!(days("0 0 ? * fri"), [5, 12]);
        assert_eq!(days("0 0 */1 * fri"), [5, 12]);
        assert_eq!(days("0 0 */10 * fri"), [1, 5, 11, 12]);
        assert_eq!(days("0 0 13 feb fri"), [0; 0]);
    }

    #[test]
    fn every_takes_whole_seconds_and_at_least_one() {
        for (span, seconds) in [
            ("1h30m", 5400),
            ("1.1h", 3960),
            ("2500ms", 2),
            ("1ns", 1),
            ("0", 1),
            ("-5m", 1),
        ] {
            assert_eq!(
                parse(&format!("@every {span}")),
                Ok(Cron::Every(seconds)),
                "{span}"
            );
        }
    }

    #[test]
    fn what_a_cron_job_refuses_is_refused_by_name() {
        for (line, words) in [
            ("", "five fields"),
            ("0 0 0 * * *", "five fields"),
            ("@reboot", "five fields"),
            ("TZ=UTC 0 0 * * *", "timeZone"),
            ("60 * * * *", "minute \"60\""),
            ("0 0 0 * *", "day of month \"0\""),
            ("0 0 L * *", "day of month"),
            ("0 0 15W * *", "day of month"),
            ("0 0 * * 7", "day of week \"7\""),
            ("0 0 * * 5#3", "day of week"),
            ("0 0 * * fri-mon", "backwards"),
            ("*/0 * * * *", "step"),
            ("1-2-3 * * * *", "minute"),
            ("@every 1M", "no duration"),
            ("@every 10", "no duration"),
            ("@every ", "no duration"),
            ("@every 9999999h", "no duration"),
        ] {
            let refusal = parse(line).unwrap_err();
            assert!(refusal.contains(words), "{line}: {refusal}");
        }
    }
}
