//! The four conditions: Available, Progressing, Degraded, and Ready, which sums them up.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use membership::Volume;

use super::members::Member;
use super::progress::{PLANNED, progress};
use super::restore::advice;
use super::trouble::Trouble;
use super::{Note, Reason, Seen};
use crate::api::conditions::Update;
use crate::pods;

/// How long a member may stay in an ordinary stage before that counts as a fault.
const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

pub fn describe(seen: &Seen<'_>, members: &[Member]) -> Vec<Condition> {
    if seen.is_hibernating() {
        return asleep(seen);
    }
    let (available, quorum) = available(seen, members);
    let progress = progress(seen, members, &quorum);
    let lost = matches!(
        quorum.reason,
        Reason::QuorumLost | Reason::DataLost | Reason::NoReports
    )
    .then(|| quorum.clone());
    let degraded = lost.or_else(|| degradation(seen, members, progress.as_ref()));
    if seen.spec.paused {
        let paused = Note::new(
            Reason::Paused,
            "the controller only reports; nothing in the spec is carried out",
        );
        return vec![
            condition(seen, "Available", available, quorum),
            condition(
                seen,
                "Ready",
                Some(false),
                degraded.clone().unwrap_or(paused.clone()),
            ),
            condition(seen, "Progressing", Some(false), paused),
            flag(seen, "Degraded", degraded),
        ];
    }
    let unready = degraded.clone().or_else(|| progress.clone());

    // A rotation takes as long as its overlap, and the cluster is Ready between its restarts.
    let rotation = seen
        .findings
        .tls
        .as_ref()
        .and_then(|tls| tls.rotation.as_ref());
    let progress = progress.or(rotation.map(|stage| {
        Note::new(
            Reason::RotatingCA,
            format!("a CA is being replaced: {stage}"),
        )
    }));
    let ready = Note::new(
        Reason::Ready,
        "the cluster matches its spec, and every member is healthy",
    );
    vec![
        condition(seen, "Available", available, quorum),
        condition(
            seen,
            "Ready",
            Some(unready.is_none()),
            unready.unwrap_or(ready),
        ),
        flag(seen, "Progressing", progress),
        flag(seen, "Degraded", degraded),
    ]
}

fn asleep(seen: &Seen<'_>) -> Vec<Condition> {
    let stopping = (!seen.is_hibernated())
        .then(|| Note::new(Reason::Hibernating, "waiting for the pods to stop"));
    let state = stopping.clone().unwrap_or(Note::new(
        Reason::Hibernated,
        "there are no pods; the members and their data stay",
    ));
    vec![
        condition(seen, "Available", Some(false), state.clone()),
        condition(seen, "Ready", Some(false), state),
        flag(seen, "Progressing", stopping),
        flag(seen, "Degraded", seen.findings.problems.first().cloned()),
    ]
}

pub fn blocked(seen: &Seen<'_>, note: &Note) -> Vec<Condition> {
    vec![
        condition(seen, "Available", None, note.clone()),
        condition(seen, "Ready", Some(false), note.clone()),
        flag(seen, "Progressing", Some(note.clone())),
        flag(seen, "Degraded", None),
    ]
}

fn flag(seen: &Seen<'_>, kind: &str, note: Option<Note>) -> Condition {
    condition(
        seen,
        kind,
        Some(note.is_some()),
        note.unwrap_or(Note::new(Reason::AsExpected, "")),
    )
}

fn condition(seen: &Seen<'_>, kind: &str, holds: Option<bool>, note: Note) -> Condition {
    let update = Update {
        before: &seen.before.conditions,
        generation: seen.generation,
        now: seen.now,
    };
    update.condition(kind, holds, note.reason.word(), note.message)
}

pub fn was(seen: &Seen<'_>, kind: &str, reasons: &[Reason]) -> Option<Reason> {
    let before = seen.before.condition(kind)?;
    reasons
        .iter()
        .copied()
        .find(|reason| reason.word() == before.reason)
}

pub fn explain(member: &Member) -> Option<String> {
    Some(format!(
        "{}: {}",
        member.status.name,
        member.trouble.as_ref()?.note.message
    ))
}

pub fn is_faulty(seen: &Seen<'_>, member: &Member) -> bool {
    let overdue = member
        .status
        .since
        .as_ref()
        .is_some_and(|since| seen.now.duration_since(since.0) > PATIENCE);
    member
        .trouble
        .as_ref()
        .is_some_and(|trouble| trouble.is_fault || overdue)
}

fn available(seen: &Seen<'_>, members: &[Member]) -> (Option<bool>, Note) {
    let no = |reason, message: &str| (Some(false), Note::new(reason, message));
    let Some(pin) = seen.pin else {
        return no(Reason::Creating, "the first member has not started yet");
    };
    if seen.has_quorum() {
        return (
            Some(true),
            Note::new(Reason::HasQuorum, "the cluster has a quorum"),
        );
    }
    if let Some(wait) = seen
        .findings
        .restore
        .as_ref()
        .filter(|_| seen.findings.last_restore.is_some())
    {
        return no(Reason::Restoring, wait);
    }
    let volumes: Vec<_> = members
        .iter()
        .map(|member| {
            seen.reports
                .pods
                .get(&member.pod)
                .map(|report| report.volume)
        })
        .collect();
    if !volumes.is_empty() && volumes.iter().all(|volume| *volume == Some(Volume::Empty)) {
        let message = format!(
            "every volume of cluster {pin} is empty, and no empty cluster is started in its place; \
             put the volumes back, or {}; with the type Empty it starts without keys",
            advice(seen, pin, false)
        );
        return no(Reason::DataLost, &message);
    }
    // The kubelets still see pods pass a probe that needs a quorum.
    let vouched = |member: &Member| {
        seen.view
            .pods
            .get(&member.pod)
            .is_some_and(|pod| pods::is_ready(pod))
    };
    if seen.reports.pods.is_empty() && members.iter().any(vouched) {
        let cause = seen
            .reports
            .errors
            .values()
            .next()
            .map_or("there is no peer certificate", String::as_str);
        return (
            None,
            Note::new(
                Reason::NoReports,
                format!(
                    "pods are Ready, but the controller gets no report from port 2383 of any: {cause}"
                ),
            ),
        );
    }
    let never_up = seen.before.conditions.is_empty()
        || was(
            seen,
            "Available",
            &[
                Reason::AwaitingDeletion,
                Reason::Creating,
                Reason::Starting,
                Reason::Hibernating,
                Reason::Hibernated,
            ],
        )
        .is_some();
    if never_up && !members.iter().any(|member| is_faulty(seen, member)) {
        return no(
            Reason::Starting,
            &format!("waiting for the members of cluster {pin} to start"),
        );
    }
    if seen.spec.cluster_size <= 2
        && was(seen, "Progressing", &[Reason::RollingOut]).is_some()
        && !members.iter().any(|member| is_faulty(seen, member))
    {
        return no(
            Reason::RollingOut,
            "a cluster of one or two members has no quorum while a pod is replaced",
        );
    }
    let intact = volumes
        .iter()
        .filter(|volume| matches!(volume, Some(Volume::Member(held)) if held.cluster == pin))
        .count();
    let silent = volumes.iter().filter(|volume| volume.is_none()).count();
    let unasked = seen.findings.recovery.as_ref();
    let unasked = unasked.map(|wait| format!("; no automatic recovery yet: {wait}"));
    let message = format!(
        "no member reaches a quorum: of {} pods, {intact} report intact data and {silent} are silent; nothing is moved or \
         deleted, and the cluster resumes once a majority of its voters run on their data{}; if they never will, {}",
        members.len(),
        unasked.unwrap_or_default(),
        advice(seen, pin, intact > 0)
    );
    no(Reason::QuorumLost, &message)
}

fn degradation(seen: &Seen<'_>, members: &[Member], progress: Option<&Note>) -> Option<Note> {
    if let Some(problem) = seen.findings.problems.first() {
        return Some(problem.clone());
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
        let advice = upkeep.map(|wait| format!("; {wait}")).unwrap_or_default();
        return Some(Note::new(
            Reason::Alarm,
            format!(
                "etcd has raised the alarm {alarm}, and refuses writes until it is cleared{advice}"
            ),
        ));
    }
    if let Some(note) = upkeep
        .map(|wait| Note::new(Reason::UpkeepBlocked, wait))
        .or_else(|| seen.findings.cannot_grow.clone())
    {
        return Some(note);
    }
    let stranger = seen
        .reports
        .list
        .iter()
        .flat_map(|list| &list.members)
        .find(|member| member.pod.is_none())?;
    let message = format!(
        "member {} at {} belongs to no pod of this cluster; it is left alone, so remove it with etcdctl",
        stranger.id,
        stranger.peer_urls.join(", ")
    );
    Some(Note::new(Reason::UnknownMember, message))
}
