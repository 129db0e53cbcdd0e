//! One member's entry in status.

use membership::Ordinal;

use super::pod::{last_failure, last_line};
use super::trouble::{self, Trouble};
use super::{Note, Reason, Seen, brief};
use crate::pods;
use api::MemberStatus;

pub struct Member {
    pub pod: Ordinal,
    pub status: MemberStatus,
    pub trouble: Option<Trouble>,
}

impl Member {
    pub fn note(&self, reason: Reason) -> Option<&Note> {
        Some(&self.trouble.as_ref()?.note).filter(|note| note.reason == reason)
    }
}

pub fn describe(seen: &Seen<'_>, ordinal: Ordinal) -> Member {
    let name = seen.names.pod(ordinal);
    let (before, pod) = (seen.before.member(&name), seen.view.pods.get(&ordinal));
    let (report, details) = (
        seen.reports.pods.get(&ordinal),
        seen.reports.details.get(&ordinal),
    );
    let (id, role) = seen.identity(ordinal);
    let healthy = match &seen.reports.list {
        Some(list) => list
            .at(ordinal)
            .is_some_and(|member| !member.learner && list.is_healthy(member, &seen.reports.pods)),
        None => {
            report.is_some_and(|report| report.serves() && report.volume.cluster() == seen.pin())
        }
    };
    let healthy = healthy && !details.is_some_and(|details| details.disputed);
    let trouble = trouble::of(seen, ordinal, role, healthy);

    let container = pod.and_then(|pod| pods::etcd(pod));
    let ended = pod.and_then(|pod| last_failure(pod));
    let container_restarts =
        container.map_or(0, |container| container.restart_count.unsigned_abs());
    let container_oom = ended.is_some_and(|ended| ended.reason.as_deref() == Some("OOMKilled"));
    let last_fatal = details
        .and_then(|details| details.last_fatal.as_deref())
        // A container that was killed has left no message, only the end of its log.
        .or_else(|| last_line(ended.filter(|_| !container_oom)?));
    let count = |number: u32| (number > 0).then_some(number);
    let without_quorum = seen.pin().is_some() && !seen.has_quorum();
    let status = MemberStatus {
        id,
        role,
        healthy,
        version: seen.version(ordinal).map(|version| version.to_string()),
        node: pod.and_then(|pod| pods::node(pod)).map(str::to_owned),
        reason: trouble
            .as_ref()
            .map(|trouble| trouble.note.reason.word().into()),
        message: trouble.as_ref().map(|trouble| trouble.note.message.clone()),
        since: trouble.as_ref().filter(|it| !it.is_on_purpose()).map(|_| {
            before
                .and_then(|member| member.since.clone())
                .unwrap_or_else(|| seen.time())
        }),
        restarts: count(
            details
                .map_or(0, |details| details.restarts)
                .saturating_add(container_restarts),
        ),
        oom_kills: count(
            details
                .map_or(0, |details| details.oom_kills)
                .saturating_add(container_oom.into()),
        ),
        last_fatal: last_fatal.map(brief),
        volume: report
            .filter(|_| without_quorum)
            .map(|report| report.volume.state().into()),
        last_index: details
            .filter(|_| without_quorum)
            .and_then(|details| details.last_index),
        kept_bytes: details.map_or_else(|| before?.kept_bytes, |details| details.kept_bytes),
        name,
    };
    Member {
        pod: ordinal,
        status,
        trouble,
    }
}

pub fn explain(member: &Member) -> Option<String> {
    Some(format!(
        "{}: {}",
        member.status.name,
        member.trouble.as_ref()?.note.message
    ))
}

pub fn is_faulty(seen: &Seen<'_>, member: &Member) -> bool {
    let since = member.status.since.as_ref().map_or(seen.now, |it| it.0);
    (member.trouble.as_ref())
        .is_some_and(|it| it.is_fault || it.note.reason.outlook().needs_person(since, seen.now))
}
