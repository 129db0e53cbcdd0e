//! Keeps the trace of a NOSPACE alarm, which may have come and gone between two polls.

use api::LastNoSpace;
use jiff::Timestamp;
use membership::{Details, NoSpace};

use crate::runtime::brief;

/// Launchers see one alarm at slightly different times, and by different clocks.
const SLACK_SECONDS: i64 = 5;

pub fn last<'a>(
    before: Option<&LastNoSpace>,
    members: impl Iterator<Item = &'a Details> + Clone,
    now: Timestamp,
) -> Option<LastNoSpace> {
    let time = |second| api::time(Timestamp::from_second(second).unwrap_or(now));
    let mut seen: Vec<&NoSpace> = members.clone().flat_map(|it| &it.no_space).collect();
    let latest = seen.iter().map(|it| it.start).max();
    seen.retain(|it| it.end.is_none_or(|end| Some(end + SLACK_SECONDS) >= latest));
    let start = seen.iter().map(|it| it.start).min();
    let is_known = |it: &&LastNoSpace| {
        (it.end_time.as_ref()).is_none_or(|end| latest <= Some(end.0.as_second() + SLACK_SECONDS))
    };
    let mut last = match before.filter(is_known) {
        Some(known) => known.clone(),
        None => LastNoSpace {
            start_time: time(start?),
            end_time: None,
            prefix: None,
            percent: None,
            count: before.map_or(0, |it| it.count) + 1,
        },
    };
    seen.retain(|it| {
        it.end
            .is_none_or(|end| end >= last.start_time.0.as_second())
    });
    if let Some((prefix, percent)) = seen
        .iter()
        .find_map(|it| it.cause.as_ref())
        .filter(|_| last.prefix.is_none())
    {
        (last.prefix, last.percent) = (Some(brief(prefix)), Some(*percent));
    }
    let answering = Vec::from_iter(members.filter(|it| it.revision.is_some()));
    if answering
        .iter()
        .any(|it| it.alarms.iter().any(|it| it == "NOSPACE"))
    {
        last.end_time
            .take_if(|_| seen.iter().any(|it| it.end.is_none()));
    } else if !answering.is_empty() && last.end_time.is_none() {
        let ends = seen
            .iter()
            .filter(|it| Some(it.start) == latest)
            .filter_map(|it| it.end);
        last.end_time = Some(time(ends.min().unwrap_or(now.as_second())));
    }
    Some(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(start: i64, end: Option<i64>, cause: Option<&str>) -> Details {
        Details {
            revision: Some(1),
            alarms: Vec::from_iter(end.is_none().then(|| "NOSPACE".into())),
            no_space: Some(NoSpace {
                start,
                end,
                cause: cause.map(|it| (it.into(), 90)),
            }),
            ..Details::default()
        }
    }

    #[test]
    fn an_alarm_is_counted_once_and_outlasts_the_pods_that_saw_it() {
        let now = Timestamp::from_second(9000).unwrap();
        let next =
            |before: &Option<_>, members: &[Details]| last(before.as_ref(), members.iter(), now);
        let facts = |it: &Option<LastNoSpace>| {
            let it = it.clone().unwrap();
            (
                it.start_time.0.as_second(),
                it.end_time.map(|it| it.0.as_second()),
                it.prefix,
                it.count,
            )
        };
        assert_eq!(next(&None, &[Details::default()]), None);
        let raised = next(
            &None,
            &[member(101, None, None), member(100, None, Some("/a/"))],
        );
        assert_eq!(facts(&raised), (100, None, Some("/a/".into()), 1));
        assert_eq!(next(&raised, &[]), raised);

        let over = [
            member(101, Some(121), None),
            member(100, Some(120), Some("/a/")),
        ];
        let cleared = next(&raised, &over);
        assert_eq!(facts(&cleared), (100, Some(121), Some("/a/".into()), 1));
        assert_eq!(
            [
                next(&None, &over),
                next(&cleared, &over),
                next(&cleared, &[])
            ],
            [0; 3].map(|_| cleared.clone())
        );

        let again = next(&cleared, &[member(500, Some(501), None), over[1].clone()]);
        assert_eq!(facts(&again), (500, Some(501), None, 2));
        assert_eq!(next(&again, &over[1..]), again);
    }
}
