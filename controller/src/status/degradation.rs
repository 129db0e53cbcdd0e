//! Finds what is wrong with a cluster, apart from its quorum.

use super::members::{Member, explain, is_faulty};
use super::progress::PLANNED;
use super::trouble::Trouble;
use super::{Note, Reason, Seen};
use crate::runtime::with_cause;

pub fn degradation(seen: &Seen<'_>, members: &[Member], progress: Option<&Note>) -> Option<Note> {
    if let Some(problem) = seen.findings.problems.first() {
        return Some(problem.clone());
    }
    if let Some(copy) = members.iter().find(|it| it.note(Reason::Copied).is_some()) {
        return explain(copy).map(|message| Note::new(Reason::Copied, message));
    }
    let planned = progress.is_some_and(|note| PLANNED.contains(&note.reason));
    let unwell = |member: &&Member| {
        let excused = planned || member.trouble.as_ref().is_some_and(Trouble::is_on_purpose);
        is_faulty(seen, member) || (!excused && !member.status.healthy)
    };
    let unwell: Vec<_> = members.iter().filter(unwell).filter_map(explain).collect();
    if !unwell.is_empty() {
        return Some(Note::new(Reason::MemberUnhealthy, unwell.join("; ")));
    }
    let upkeep = seen
        .reports
        .details
        .values()
        .find_map(|details| details.upkeep.as_deref());
    if let Some(alarm) = seen
        .reports
        .details
        .values()
        .flat_map(|details| &details.alarms)
        .min()
    {
        let text = match &**alarm {
            membership::fence::REPORTED => {
                "a move has fenced this cluster, so it refuses writes. Once the \
                 new cluster serves, delete this one; to go back, see docs/moving-in.md"
                    .into()
            }
            _ => {
                format!("etcd has raised the alarm {alarm}, and refuses writes until it is cleared")
            }
        };
        let advice = seen.reports.steward_waiting().or(upkeep);
        return Some(Note::new(Reason::Alarm, with_cause(&text, advice)));
    }
    if let Some(note) = upkeep
        .map(|wait| Note::new(Reason::UpkeepBlocked, wait))
        .or_else(|| seen.findings.growth.refusal.clone())
    {
        return Some(note);
    }
    let unknown = seen
        .reports
        .list
        .iter()
        .flat_map(|list| &list.members)
        .find(|member| member.pod.is_none())?;
    let message = format!(
        "member {} at {} belongs to no pod of this cluster; it is left alone, so remove it with etcdctl",
        unknown.id,
        unknown.peer_urls.join(", ")
    );
    Some(Note::new(Reason::UnknownMember, message))
}
