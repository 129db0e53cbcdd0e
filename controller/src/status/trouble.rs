//! Finds what is wrong with a member, from its node, its pod and its report.

use membership::{Details, Etcd, Fault, Ordinal, Volume};

use super::restore::advice;
use super::{Note, Reason, Seen, pod};
use crate::pods;
use api::Role;

/// With less, the pod may page without end, and not be killed for it.
const LEAST_MEMORY: u64 = 32 << 20;

/// Why a member is not simply a healthy voter in a Ready pod.
pub struct Trouble {
    pub note: Note,
    /// Otherwise it is a stage that every member goes through.
    pub is_fault: bool,
}

impl Trouble {
    /// However long it lasts, it is no fault.
    pub fn is_on_purpose(&self) -> bool {
        matches!(self.note.reason, Reason::Hibernated | Reason::Defragmenting)
    }
}

pub fn stage(reason: Reason, message: impl AsRef<str>) -> Trouble {
    Trouble {
        note: Note::new(reason, message),
        is_fault: false,
    }
}

pub fn fault(reason: Reason, message: impl AsRef<str>) -> Trouble {
    Trouble {
        note: Note::new(reason, message),
        is_fault: true,
    }
}

pub fn of(seen: &Seen<'_>, ordinal: Ordinal, role: Option<Role>, healthy: bool) -> Option<Trouble> {
    let (report, details) = (
        seen.reports.pods.get(&ordinal),
        seen.reports.details.get(&ordinal),
    );
    if seen.is_hibernating() && !seen.view.pods.contains_key(&ordinal) {
        return Some(stage(Reason::Hibernated, "it has no pod; its data stays"));
    }
    let next = seen
        .findings
        .dead_members
        .wait
        .as_deref()
        .unwrap_or("it is replaced unless it answers again");
    if seen.is_evicted(ordinal) {
        if seen.members_to_move().is_some()
            && !seen.findings.dead_members.outages.contains_key(&ordinal)
        {
            return Some(stage(
                Reason::Leaving,
                "it leaves, and then joins again on a new volume",
            ));
        }
        return Some(fault(
            Reason::Evicted,
            format!("it is being replaced, because its node is dead; {next}"),
        ));
    }
    if let Some(outage) = seen
        .findings
        .dead_members
        .outages
        .get(&ordinal)
        .filter(|_| report.is_none())
    {
        let state = outage.since.map_or("is gone".into(), |since| {
            format!("has been down since {since}")
        });
        return Some(fault(
            Reason::NodeDown,
            format!("{} {state}; {next}", outage.what),
        ));
    }
    let Some(pod) = seen.view.pods.get(&ordinal) else {
        return Some(pod::missing(seen, ordinal));
    };
    if pods::is_terminating(pod) {
        return Some(stage(Reason::Terminating, "the pod is being deleted"));
    }
    if ordinal.0 >= seen.wanted_size()
        && (healthy || (role.is_none() && seen.reports.list.is_some()))
    {
        return Some(stage(
            Reason::Leaving,
            "it is beyond clusterSize; the member leaves first, then the pod",
        ));
    }
    if details
        .and_then(|details| details.store)
        .is_some_and(|store| store.defragmenting)
    {
        return Some(stage(
            Reason::Defragmenting,
            "it is out of the Service on purpose, while it is defragmented",
        ));
    }
    if healthy {
        return (!pods::is_ready(pod)).then(|| {
            stage(
                Reason::NotReady,
                "waiting for the kubelet to mark the pod Ready",
            )
        });
    }
    let limit = (seen.spec.resources.as_ref()).and_then(|it| it.limits.as_ref()?.memory.as_ref());
    if let Some(limit) = limit.filter(|it| it.bytes() < Some(LEAST_MEMORY) && pods::has_run(pod)) {
        let text = format!(
            "resources.limits.memory is {limit}, too little for etcd; raise it to 128Mi or more"
        );
        return Some(fault(Reason::OutOfMemory, text));
    }
    Some(match report.zip(details) {
        Some((report, details)) => from_report(seen, report, details, role),
        None => pod::silent(seen, ordinal, pod),
    })
}

fn from_report(
    seen: &Seen<'_>,
    report: &membership::Pod,
    details: &Details,
    role: Option<Role>,
) -> Trouble {
    let waiting = |otherwise: &str| details.waiting.clone().unwrap_or_else(|| otherwise.into());
    match details.fault {
        Some(Fault::DiskFull) => {
            let hint = details
                .kept_bytes
                .map(|_| ", such as with `kubectl etcd release`");
            let message =
                "its volume is full; its data is kept, and etcd is retried until you make room";
            return fault(
                Reason::DiskFull,
                format!("{message}{}", hint.unwrap_or_default()),
            );
        }
        Some(Fault::OutOfMemory) => return fault(Reason::OutOfMemory, OUT_OF_MEMORY),
        Some(Fault::VolumeInaccessible) => {
            return fault(
                Reason::VolumeUnusable,
                "its volume is read-only, forbidden to this user or failing; nothing is moved, so repair it or delete the claim and the pod",
            );
        }
        Some(Fault::Other) | None => {}
    }
    if let Some(old) = report
        .volume
        .cluster()
        .filter(|it| seen.replaced().contains(it))
    {
        let otherwise = membership::start::Wait::Replaced(old).to_string();
        return stage(Reason::Joining, waiting(&otherwise));
    }
    if let Some((found, pin)) = report
        .volume
        .cluster()
        .zip(seen.pin())
        .filter(|(found, pin)| found != pin)
    {
        return fault(
            Reason::ForeignData,
            membership::start::Wait::ForeignData {
                found,
                expected: pin,
            }
            .to_string(),
        );
    }
    if let Some(original) = (details.copy_of.as_ref()).filter(|_| report.prepared.is_none()) {
        return fault(Reason::Copied, copied(seen, original));
    }
    match (report.volume, report.etcd) {
        (Volume::Unusable | Volume::Unknown, _) => {
            fault(Reason::VolumeUnusable, waiting("its volume cannot be used"))
        }
        (Volume::Damaged { damage, .. }, _) => {
            fault(Reason::VolumeDamaged, waiting(&damage.to_string()))
        }
        (Volume::Empty, _) if role == Some(Role::Voter) => fault(
            Reason::VolumeLost,
            waiting("its volume is empty; it rejoins as a new member"),
        ),
        (Volume::Empty, _) => stage(Reason::Joining, waiting("it is starting as a new member")),
        (Volume::Member(_), Etcd::Stopped) if report.prepared.is_some() => stage(
            Reason::Restoring,
            waiting("it has prepared a new cluster's data"),
        ),
        (Volume::Member(_), Etcd::Stopping) => {
            stage(Reason::Terminating, "the launcher is stopping")
        }
        (Volume::Member(_), _) if details.disputed => fault(
            Reason::Disputed,
            "its data differs from a peer's; it serves no client until a majority of the voters has shown which is right, and nothing is set aside before that",
        ),
        (Volume::Member(_), Etcd::Learner { .. }) => stage(
            Reason::Joining,
            "it is a learner, and is promoted once it has caught up",
        ),
        (Volume::Member(_), _) if seen.reports.list.is_some() && role == Some(Role::Learner) => {
            stage(
                Reason::Joining,
                waiting("it is a learner, and is starting or catching up"),
            )
        }
        (Volume::Member(_), _) if seen.reports.list.is_some() && role.is_none() => stage(
            Reason::Joining,
            waiting("it is no voter yet; data of a former member is set aside first"),
        ),
        (Volume::Member(_), Etcd::Voter { .. }) => {
            stage(Reason::NoQuorum, "its etcd runs, and cannot reach a quorum")
        }
        (Volume::Member(_), Etcd::Stopped | Etcd::Starting | Etcd::Unknown)
            if details.restarts > 0 || details.waiting.is_some() =>
        {
            fault(
                Reason::EtcdFailing,
                waiting(
                    "etcd has exited, and is restarted with backoff; see lastFatal and the pod's log",
                ),
            )
        }
        (Volume::Member(_), Etcd::Stopped | Etcd::Starting | Etcd::Unknown) => stage(
            Reason::Starting,
            waiting("etcd is starting, and serves once it has reached a quorum"),
        ),
    }
}

fn copied(seen: &Seen<'_>, original: &str) -> String {
    let next = match seen.pin().filter(|_| !seen.has_quorum()) {
        Some(pin) => format!(
            "to make it a cluster of its own, {}",
            advice(seen, pin, true)
        ),
        None => "mount the right volume, or find out who made the copy".into(),
    };
    format!(
        "this is a copy of the cluster at {original}, and is never started because it would talk to the original; {next}"
    )
}

pub const OUT_OF_MEMORY: &str = "etcd was killed for lack of memory; its data is kept, and it is retried; raise resources.limits.memory";
