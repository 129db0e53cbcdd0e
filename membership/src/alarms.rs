//! Which of etcd's alarms to raise and to clear. Either kind makes the cluster refuse writes.

use std::fmt;

use crate::hashes::Comparison;
use crate::{MemberId, MemberList};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alarm {
    /// Zero if nobody can tell which member is at fault.
    pub member: MemberId,
    pub kind: AlarmKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AlarmKind {
    NoSpace,
    Corrupt,
}

const NOBODY: MemberId = MemberId(0);

#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    /// The leader.
    pub me: MemberId,
    pub alarms: &'a [Alarm],
    pub list: &'a MemberList,
    /// Made since the alarms and the voters last changed.
    pub comparison: Option<&'a Comparison>,
    /// So many disks are about to fill that the quorum would go with them.
    pub disks_are_short: bool,
    /// Some member runs etcd 3.5. There, clearing either kind of alarm lifts the protection of both.
    pub has_3_5: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Raise(Alarm),
    Disarm(Alarm),
}

pub fn has(alarms: &[Alarm], kind: AlarmKind) -> bool {
    alarms.iter().any(|alarm| alarm.kind == kind)
}

/// The CORRUPT alarms that a comparison calls for, beyond those that stand.
pub fn blame(comparison: &Comparison, alarms: &[Alarm]) -> Vec<Call> {
    let is_open = *comparison == Comparison::Split && !has(alarms, AlarmKind::Corrupt);
    let blamed = comparison.corrupt().iter().copied();
    let wanted = blamed.chain(is_open.then_some(NOBODY)).map(|member| Alarm {
        member,
        kind: AlarmKind::Corrupt,
    });
    wanted
        .filter(|alarm| !alarms.contains(alarm))
        .map(Call::Raise)
        .collect()
}

/// The calls to make, in order. An alarm outlives the member that it names, also in a backup.
pub fn next(seen: &Observation<'_>) -> Vec<Call> {
    let Observation { alarms, list, .. } = *seen;
    let raised = (seen.comparison).map_or(Vec::new(), |it| blame(it, alarms));
    if !raised.is_empty() {
        return raised;
    }
    let of = |kind| alarms.iter().copied().filter(move |it| it.kind == kind);
    let has_left = |alarm: &Alarm| {
        alarm.member != NOBODY && !alarm.is_fence() && list.get(alarm.member).is_none()
    };
    let no_space = Alarm {
        member: seen.me,
        kind: AlarmKind::NoSpace,
    };
    if !has(alarms, AlarmKind::Corrupt) {
        // If the quota is still exceeded, etcd raises NOSPACE again by itself.
        return match (seen.disks_are_short, alarms.is_empty()) {
            (true, true) => vec![Call::Raise(no_space)],
            (true, false) => Vec::new(),
            (false, _) => (of(AlarmKind::NoSpace).filter(has_left).map(Call::Disarm)).collect(),
        };
    }
    let is_unfounded = |alarm: &Alarm| {
        seen.comparison.is_some_and(|it| match alarm.member {
            NOBODY => it.sound().len() + it.corrupt().len() == list.voters().count(),
            member => it.sound().contains(&member),
        })
    };
    let is_over = |alarm: &Alarm| has_left(alarm) || is_unfounded(alarm);
    let over = of(AlarmKind::Corrupt).filter(is_over);
    let mut calls: Vec<_> = over.map(Call::Disarm).collect();
    let are_all_over = calls.len() == of(AlarmKind::Corrupt).count();
    if seen.has_3_5 && are_all_over && has(alarms, AlarmKind::NoSpace) {
        // Only the first alarm of a kind puts its protection in place.
        calls.splice(..0, of(AlarmKind::NoSpace).map(Call::Disarm));
        calls.push(Call::Raise(no_space));
    }
    calls
}

impl fmt::Display for AlarmKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            AlarmKind::NoSpace => "NOSPACE",
            AlarmKind::Corrupt => "CORRUPT",
        })
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, Alarm { member, kind }) = match *self {
            Call::Raise(alarm) => ("raise", alarm),
            Call::Disarm(alarm) => ("clear", alarm),
        };
        write!(f, "{verb} the {kind} alarm of member {member}")
    }
}
