//! The conditions Available, Progressing, Degraded, and Ready, which sums them up.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::degradation::degradation;
use super::members::Member;
use super::progress::progress;
use super::{Note, Reason, Seen};
use api::conditions::Update;
use api::{EtcdClusterStatus, Outlook};

pub fn describe(
    seen: &Seen<'_>,
    members: &[Member],
    (available, quorum): (Option<bool>, Note),
) -> Vec<Condition> {
    if seen.is_hibernating() {
        return asleep(seen);
    }
    let progress = progress(seen, members, &quorum);
    let lost = matches!(
        quorum.reason,
        Reason::QuorumLost | Reason::DataLost | Reason::Copied | Reason::NoReports
    )
    .then(|| quorum.clone());
    let degraded = lost.or_else(|| degradation(seen, members, progress.as_ref()));
    if seen.spec.paused {
        let paused = Note::new(
            Reason::Paused,
            "the controller only reports; nothing in the spec is carried out but deletionPolicy",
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
    let rotation = seen.tls().and_then(|tls| tls.rotation.as_ref());
    let progress = progress.or(rotation.map(|stage| {
        Note::new(
            Reason::RotatingCA,
            format!("a CA is being replaced: {stage}"),
        )
    }));
    vec![
        condition(seen, "Available", available, quorum),
        condition(
            seen,
            "Ready",
            Some(unready.is_none()),
            unready.unwrap_or_else(|| ready(seen)),
        ),
        flag(seen, "Progressing", progress),
        flag(seen, "Degraded", degraded),
    ]
}

fn ready(seen: &Seen<'_>) -> Note {
    let mut message = "the cluster matches its spec, and every member is healthy".to_owned();
    let outdated = seen.outdated_launchers();
    if !outdated.is_empty() {
        message += &format!(
            "; an older launcher than the controller's still runs in {}; to replace the pods one at a time, \
             run `kubectl etcd restart {name}` or `kubectl rollout restart statefulset/{name}`",
            outdated.join(", "),
            name = seen.names.cluster
        );
    }
    Note::new(Reason::Ready, message)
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
        flag(seen, "Degraded", seen.findings.problems.first().cloned()),
    ]
}

/// Records since when `Progressing` has said the same, and makes that a fault once it is unusual.
pub fn notice_a_stall(seen: &Seen<'_>, status: &mut EtcdClusterStatus) {
    let awaited = |status: &EtcdClusterStatus| {
        let wait = (status.condition("Progressing")).filter(|it| it.status == "True")?;
        Some((Reason::from_word(&wait.reason)?, wait.message.clone()))
    };
    let wait = awaited(status);
    // A volume's driver may word the same failure differently each time.
    let gist = |(reason, message): (Reason, String)| match reason {
        Reason::GrowingVolumes => (reason, message.split(';').take(1).collect()),
        _ => (reason, message),
    };
    let is_unchanged = awaited(seen.before).map(gist) == wait.clone().map(gist);
    let unchanged = (seen.before.last_progress_time.clone()).filter(|_| is_unchanged);
    let since = unchanged.unwrap_or_else(|| seen.time());
    status.last_progress_time = wait.is_some().then(|| since.clone());
    if let Some((reason, message)) = wait
        && let outlook @ Outlook::Passes(usual) = reason.outlook()
        && outlook.needs_person(since.0, seen.now)
        && !status.is("Degraded")
    {
        let message = format!(
            "{} has not moved for over {usual:#}: {message}",
            reason.word()
        );
        let stalled = Note::new(Reason::Stalled, message);
        for it in &mut status.conditions {
            if ["Ready", "Degraded"].contains(&it.type_.as_str()) {
                *it = condition(
                    seen,
                    &it.type_,
                    Some(it.type_ == "Degraded"),
                    stalled.clone(),
                );
            }
        }
    }
}

fn flag(seen: &Seen<'_>, kind: &str, note: Option<Note>) -> Condition {
    condition(
        seen,
        kind,
        Some(note.is_some()),
        note.unwrap_or(Note::new(Reason::AsExpected, "")),
    )
}

pub fn condition(seen: &Seen<'_>, kind: &str, holds: Option<bool>, note: Note) -> Condition {
    let update = Update {
        before: &seen.before.conditions,
        generation: seen.resource.metadata.generation,
        now: seen.now,
    };
    update.condition(kind, holds, note.reason.word(), note.message)
}
