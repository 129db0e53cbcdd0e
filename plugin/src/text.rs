//! Sizes, times and tables, as people read and write them.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

pub fn bytes(count: u64) -> String {
    let mut amount = count as f64;
    for unit in ["B", "KiB", "MiB", "GiB"] {
        if amount < 1024.0 {
            let digits = usize::from(amount < 10.0 && unit != "B");
            return format!("{amount:.digits$} {unit}");
        }
        amount /= 1024.0;
    }
    format!("{amount:.1} TiB")
}

/// In one unit, rounded down.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// `5m ago`, or `in 5m`.
pub fn when(time: Timestamp, now: Timestamp) -> String {
    let since = now.duration_since(time);
    let span = span(since.unsigned_abs());
    // Clocks differ a little.
    if since < SignedDuration::from_secs(-1) {
        format!("in {span}")
    } else {
        format!("{span} ago")
    }
}

/// As kubectl, which takes a bare number for seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse::<u32>().map(|it| Duration::from_secs(it.into()));
    (seconds.or_else(|_| api::parse_duration(text))).map_err(|cause| format!("{text:?}: {cause}"))
}

pub fn of_quota(size: u64, quota: u64) -> String {
    format!(
        "{}, {}% of the quota of {}",
        bytes(size),
        100 * size / quota.max(1),
        bytes(quota)
    )
}

pub fn no_space(alarm: &api::LastNoSpace, now: Timestamp) -> String {
    let start = alarm.start_time.0;
    let mut text = match &alarm.end_time {
        Some(end) => format!(
            "writes were refused for {}, ",
            span(
                end.0
                    .duration_since(start)
                    .unsigned_abs()
                    .max(Duration::from_secs(1))
            )
        ),
        None => "writes are refused, ".into(),
    };
    text += &format!("from {start} ({})", when(start, now));
    text.extend(alarm.cause().map(|it| format!("; {it}")));
    text.extend((alarm.count > 1).then(|| format!("; {} such alarms so far", alarm.count)));
    text
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let names: Vec<_> = names.into_iter().map(|it| it.as_ref().to_owned()).collect();
    if names.is_empty() {
        return "none".into();
    }
    names.join(", ")
}

/// A column that has only dashes is left out.
pub fn table<const N: usize>(titles: [&str; N], rows: &[[String; N]]) -> String {
    let titles = titles.map(String::from);
    let all = || [&titles].into_iter().chain(rows);
    let columns: Vec<_> = (0..N)
        .filter(|&at| rows.iter().any(|row| row[at] != "-"))
        .map(|at| (at, all().map(|row| row[at].chars().count()).max()))
        .collect();
    let line = |row: &[String; N]| {
        let cell = |&(at, width): &(usize, Option<usize>)| {
            format!("{:1$}  ", row[at], width.unwrap_or_default())
        };
        let line: String = columns.iter().map(cell).collect();
        line.trim_end().to_owned() + "\n"
    };
    all().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_are_short() {
        let sizes = [0, 1023, 1536, 20 << 10, 3 << 30].map(bytes);
        assert_eq!(sizes, ["0 B", "1023 B", "1.5 KiB", "20 KiB", "3.0 GiB"]);
        let at = |second| Timestamp::from_second(second).unwrap();
        let times = [0, 990, 1001, 1000 + 3 * 86_400].map(|it| when(at(it), at(1000)));
        assert_eq!(times, ["16m ago", "10s ago", "1s ago", "in 3d"]);
    }

    #[test]
    fn durations_are_read_as_kubectl_reads_them() {
        let millis = |text| parse_duration(text).ok().map(|it| it.as_millis());
        let good = ["5", "500ms", "1m30s", "1.5s"].map(millis);
        assert_eq!(good, [5000, 500, 90_000, 1500].map(Some));
        assert_eq!(["", "soon", "-5s"].map(millis), [None; 3]);
    }

    #[test]
    fn a_table_is_aligned_and_has_no_empty_column() {
        let rows = [["a", "-", "x"], ["long", "-", "-"]].map(|row| row.map(String::from));
        assert_eq!(table(["A", "B", "C"], &rows), "A     C\na     x\nlong  -\n");
    }
}
