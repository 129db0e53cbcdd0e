//! Finds whether a cluster has a quorum, and why not.

use membership::{ClusterId, Volume, quorum};
use transport::REPORT_PORT;

use super::members::{Member, explain, is_faulty};
use super::restore::advice;
use super::{Note, Reason, Seen};
use crate::pods;
use api::{Role, SourceType};

/// `None` if there is no telling.
pub fn available(seen: &Seen<'_>, members: &[Member]) -> (Option<bool>, Note) {
    let no = |reason, message: &str| (Some(false), Note::new(reason, message));
    let Some(pin) = seen.pin() else {
        return no(Reason::Creating, "the first member has not started yet");
    };
    if seen.has_quorum() {
        return (
            Some(true),
            Note::new(Reason::HasQuorum, "the cluster has a quorum"),
        );
    }
    if let Some(wait) =
        (seen.restoring().filter(|it| it.last.is_some())).and_then(|it| it.wait.as_ref())
    {
        return no(Reason::Restoring, wait);
    }
    if let Some(copied) = members.iter().find_map(|it| it.note(Reason::Copied)) {
        return (Some(false), copied.clone());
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
                    "pods are Ready, but the controller gets no report from port {REPORT_PORT} of any: {cause}"
                ),
            ),
        );
    }
    let never_up = seen.before.conditions.is_empty()
        || seen
            .was(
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
        && seen.was("Progressing", &[Reason::RollingOut]).is_some()
        && !members.iter().any(|member| is_faulty(seen, member))
    {
        return no(
            Reason::RollingOut,
            "a cluster of one or two members has no quorum while a pod is replaced",
        );
    }
    if let Some(message) = starved(seen, members, pin) {
        return no(Reason::QuorumLost, &message);
    }
    let intact = volumes
        .iter()
        .filter(|volume| matches!(volume, Some(Volume::Member(held)) if held.cluster == pin))
        .count();
    let silent = volumes.iter().filter(|volume| volume.is_none()).count();
    let unasked = seen.restoring().and_then(|it| it.no_recovery.as_ref());
    let unasked = unasked.map(|wait| format!("; no automatic recovery yet: {wait}"));
    if is_held_up(seen, members, pin) {
        let faulty = members.iter().find(|member| is_faulty(seen, member));
        let message = format!(
            "no member reaches a quorum: of {} pods, {intact} report intact data and {silent} are silent; nothing suggests \
             that a majority has lost its data, and the cluster resumes once the members run and reach each other{}; {}",
            members.len(),
            unasked.unwrap_or_default(),
            faulty
                .or(members.first())
                .and_then(explain)
                .unwrap_or_default()
        );
        return no(Reason::QuorumLost, &message);
    }
    let message = format!(
        "no member reaches a quorum: of {} pods, {intact} report intact data and {silent} are silent; nothing is moved or \
         deleted, and the cluster resumes once a majority of its voters run on their data{}; if they never will, {}",
        members.len(),
        unasked.unwrap_or_default(),
        advice(seen, pin, intact > 0)
    );
    no(Reason::QuorumLost, &message)
}

/// The restore that would help, given the reason of Available.
pub fn last_resort(seen: &Seen<'_>, members: &[Member], reason: Reason) -> Option<SourceType> {
    let pin = seen.pin().filter(|_| !seen.is_hibernating())?;
    let is_intact =
        |it: &membership::Pod| matches!(it.volume, Volume::Member(held) if held.cluster == pin);
    let is_down = matches!(
        reason,
        Reason::QuorumLost | Reason::DataLost | Reason::Copied
    );
    let source = match seen.reports.pods.values().any(is_intact) {
        true => SourceType::Survivor,
        false => SourceType::Backup,
    };
    (is_down && starved(seen, members, pin).is_none() && !is_held_up(seen, members, pin))
        .then_some(source)
}

/// Whether a majority of the voters is stopped only by what would stop a restored cluster too, such
/// as a quota, an image or the network between running members.
fn is_held_up(seen: &Seen<'_>, members: &[Member], pin: ClusterId) -> bool {
    use Reason::*;
    let is_held = |member: &&Member| {
        let has = |reasons: &[Reason]| reasons.iter().any(|it| member.note(*it).is_some());
        match seen.reports.pods.get(&member.pod).map(|it| it.volume) {
            Some(Volume::Member(held)) if held.cluster == pin => {
                has(&[Starting, NoQuorum, Terminating, DiskFull, OutOfMemory])
            }
            Some(_) => false,
            None if is_kept_from_its_volume(seen, member) => false,
            // Without the nodes, there is no telling whether its volume's node is dead.
            None if has(&[Unschedulable, Terminating]) => seen.findings.nodes.is_some(),
            None => has(&[
                PodMissing,
                PodRefused,
                Pending,
                ContainerFailing,
                OutOfMemory,
            ]),
        }
    };
    // Only a recovery gets rid of a voter that was added by hand and has cost the quorum.
    let mut views = (seen.reports.details.values()).filter_map(|it| it.view.as_ref());
    let voters = (members.iter()).filter(|member| member.status.role != Some(Role::Learner));
    !views.any(|view| view.voters().any(|it| it.pod.is_none()))
        && voters.clone().filter(is_held).count() >= quorum(voters.count())
}

/// Its claim has had a volume, which Kubernetes cannot find, reach or mount. It may be gone.
fn is_kept_from_its_volume(seen: &Seen<'_>, member: &Member) -> bool {
    let claim = seen.view.claims.get(&member.pod);
    let volume = claim.and_then(|it| it.spec.as_ref()?.volume_name.as_ref());
    (volume.zip(member.status.message.as_ref())).is_some_and(|(volume, message)| {
        message.contains(volume)
            || (member.note(Reason::Unschedulable).is_some() && message.contains("volume"))
    })
}

/// What to say if a majority of the voters has its data, and lacks only disk or memory. A recovery
/// would lack the same.
fn starved(seen: &Seen<'_>, members: &[Member], pin: ClusterId) -> Option<String> {
    let has_data = |member: &&Member| match seen.reports.pods.get(&member.pod) {
        Some(report) => matches!(report.volume, Volume::Member(held) if held.cluster == pin),
        // The launcher was killed together with its etcd.
        None => member.note(Reason::OutOfMemory).is_some(),
    };
    let voters = (members.iter()).filter(|member| member.status.role != Some(Role::Learner));
    let intact: Vec<_> = voters.clone().filter(has_data).collect();
    let lacks = [
        (Reason::DiskFull, "the volume is full", "storage.size"),
        (
            Reason::OutOfMemory,
            "etcd is out of memory",
            "resources.limits.memory",
        ),
    ];
    let (causes, fields): (Vec<_>, Vec<_>) = (lacks.into_iter())
        .filter_map(|(reason, cause, field)| {
            let down = intact.iter().filter(|member| member.note(reason).is_some());
            let names: Vec<_> = down.map(|member| member.status.name.as_str()).collect();
            (!names.is_empty()).then(|| (format!("{cause} in {}", names.join(", ")), field))
        })
        .unzip();
    (!causes.is_empty() && intact.len() >= quorum(voters.count())).then(|| {
        format!(
            "no member reaches a quorum, because {}; a majority of the voters has its data, and the cluster \
             resumes with nothing lost once they can run, so raise {}",
            causes.join(" and "),
            fields.join(" and ")
        )
    })
}
