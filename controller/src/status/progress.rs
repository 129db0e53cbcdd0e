//! Finds what a cluster is waiting for.

use membership::{MemberList, size};

use super::members::{Member, explain, is_faulty};
use super::{Note, Reason, Seen};
use crate::runtime::with_cause;
use api::Role;

/// Changes that end with pods coming up, during which an unhealthy member is no surprise.
pub const PLANNED: [Reason; 7] = [
    Reason::MovingVolumes,
    Reason::Restoring,
    Reason::Creating,
    Reason::Starting,
    Reason::ScalingUp,
    Reason::RollingOut,
    Reason::ScalingDown,
];

/// The first thing that stands between the cluster and its spec.
pub fn progress(seen: &Seen<'_>, members: &[Member], quorum: &Note) -> Option<Note> {
    let findings = seen.findings;
    if let Some(wait) = seen.restoring().and_then(|it| it.wait.as_ref()) {
        return Some(Note::new(Reason::Restoring, wait));
    }
    let troubled = members
        .iter()
        .find(|member| is_faulty(seen, member))
        .and_then(explain)
        .or_else(|| members.iter().find_map(explain));
    let ongoing = seen.was("Progressing", &PLANNED);
    let defragmenting = members
        .iter()
        .filter(|member| member.trouble.as_ref().is_some_and(|it| it.is_on_purpose()))
        .find_map(explain)
        .map(|message| Note::new(Reason::Defragmenting, message));
    let Some(list) = seen.reports.list.as_ref().filter(|_| seen.pin().is_some()) else {
        let reason = if matches!(quorum.reason, Reason::Creating | Reason::Starting) {
            quorum.reason
        } else {
            ongoing.unwrap_or(Reason::Recovering)
        };
        let wait = troubled.unwrap_or_else(|| "waiting for the member list".into());
        let message = with_cause(&wait, findings.downgrade.as_deref());
        return Some(Note::new(reason, message));
    };
    if let Some(left) = seen
        .members_to_move()
        .filter(|_| findings.dead_members.outages.is_empty())
    {
        let size = usize::from(seen.cluster_size());
        let wait = (troubled
            .as_deref()
            .or(findings.dead_members.wait.as_deref()))
        .unwrap_or("waiting for the spare member to leave");
        let message = format!(
            "{} of {size} claims are as storage asks; {wait}",
            size - left
        );
        return Some(Note::new(
            Reason::MovingVolumes,
            with_cause(&message, seen.reports.steward_waiting()),
        ));
    }
    if let Some(wait) = &findings.dead_members.wait {
        let message = with_cause(wait, seen.reports.steward_waiting());
        return Some(Note::new(Reason::ReplacingMember, message));
    }
    if let Some(note) = resizing(seen, members, list, troubled.as_deref()) {
        return Some(note);
    }
    if let Some(wait) = &findings.rollout {
        let message = with_cause(&wait.message, troubled.as_deref());
        return Some(Note::new(wait.reason, message));
    }
    if let Some(wait) = &findings.upgrade {
        return Some(Note::new(Reason::AwaitingBackup, wait));
    }
    if let Some(wait) = &findings.downgrade {
        return Some(Note::new(Reason::Downgrading, wait));
    }
    if defragmenting.is_some() {
        return defragmenting;
    }
    if let Some(troubled) = troubled {
        let reason = ongoing.or(seen.was("Progressing", &[Reason::ReplacingMember]));
        return Some(Note::new(reason.unwrap_or(Reason::Recovering), troubled));
    }
    if let Some(wait) = &findings.growth.wait {
        let cause = seen.causes.values().find(|it| it.is_warning);
        let cause = cause.or(seen.causes.values().next()).map(|it| &*it.text);
        return Some(Note::new(Reason::GrowingVolumes, with_cause(wait, cause)));
    }
    configuring(seen).map(|message| Note::new(ongoing.unwrap_or(Reason::Configuring), message))
}

fn resizing(
    seen: &Seen<'_>,
    members: &[Member],
    list: &MemberList,
    troubled: Option<&str>,
) -> Option<Note> {
    let wanted = seen.spec.cluster_size as usize;
    let steward = seen.reports.steward_waiting();
    let voters = members
        .iter()
        .take(wanted)
        .filter(|member| member.status.role == Some(Role::Voter))
        .count();
    if voters < wanted {
        // With a spec that has not changed, the missing member is one that was lost.
        let edited = seen.is_edited();
        let ongoing = seen.was(
            "Progressing",
            &[
                Reason::Creating,
                Reason::Starting,
                Reason::ScalingUp,
                Reason::Restoring,
            ],
        );
        let reason = ongoing.unwrap_or(if edited {
            Reason::ScalingUp
        } else {
            Reason::ReplacingMember
        });
        let parts = [
            Some(&*format!("{voters} of {wanted} members are voters")),
            troubled,
            steward,
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("; ");
        return Some(Note::new(reason, parts));
    }
    if members.len() > wanted
        || seen.view.pods.len() > wanted
        || list.pods_needed() as usize > wanted
    {
        let wait = seen
            .findings
            .size
            .filter(|wait| *wait != size::Wait::Settled)
            .map(|wait| wait.to_string());
        let wait = wait
            .as_deref()
            .unwrap_or(if list.pods_needed() as usize > wanted {
                "waiting for the surplus members to leave"
            } else {
                "waiting for the surplus pods to go"
            });
        return Some(Note::new(
            Reason::ScalingDown,
            steward.map_or(wait.into(), |steward| format!("{wait}; {steward}")),
        ));
    }
    None
}

fn configuring(seen: &Seen<'_>) -> Option<&'static str> {
    let auth = seen.spec.auth.as_ref().and_then(|auth| auth.enabled);
    if auth.is_some()
        && seen
            .reports
            .details
            .values()
            .any(|details| details.auth_enabled != auth)
    {
        return Some("waiting for the steward to apply auth.enabled");
    }
    if (seen.reports.details.values().flat_map(|it| &it.users)).any(|it| it.failure.is_some()) {
        return Some("waiting for the steward to apply the EtcdUsers; its log says what fails");
    }
    // A routine renewal is no reason to turn unready; an edit that has yet to arrive is.
    let settled = seen.before.is("Ready") && !seen.is_edited();
    if seen.findings.policy_pending && !settled {
        return Some("waiting for every object to follow deletionPolicy");
    }
    let behind = seen.findings.files_behind || seen.findings.size != Some(size::Wait::Settled);
    (behind && !settled)
        .then_some("waiting for the pods to mount the current roster and certificates")
}
