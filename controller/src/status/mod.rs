//! Status and events, as pure functions of what one pass saw.

mod availability;
mod conditions;
mod degradation;
mod events;
mod members;
mod progress;
mod reason;
mod restore;
#[cfg(test)]
mod tests;
mod trouble;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use membership::{ClusterId, Ordinal, Version, size};
use transport::CLIENT_PORT;

pub use events::{Happening, changes};
pub use reason::{Note, Reason};
pub use restore::{last_restore, origin};

use crate::api::{EtcdClusterSpec, EtcdClusterStatus, LastRestore, Role, TlsMode, TlsStatus};
use crate::names::{LAUNCHER_IMAGE, Names};
use crate::placement::Outage;
use crate::reports::Reports;
use crate::view::View;

/// What the steps of a pass ran into.
#[derive(Default)]
pub struct Findings {
    /// Why the pass did nothing at all.
    pub blocked: Option<Note>,
    /// Some object does not follow `deletionPolicy` yet.
    pub policy_pending: bool,
    /// The controller's launcher, unless the spec names one.
    pub launcher_image: Option<String>,
    pub problems: Vec<Note>,
    /// Unset if the size rule has just acted, or was not asked.
    pub size: Option<size::Wait>,
    /// What a restore waits for, if there is one.
    pub restore: Option<String>,
    /// Set while the roster has the order of a restore that has switched.
    pub last_restore: Option<LastRestore>,
    /// Why no automatic recovery has begun.
    pub recovery: Option<String>,
    /// What a rollout waits for, if there is one.
    pub rollout: Option<String>,
    /// What the replacement of a dead member waits for, if there is one.
    pub eviction: Option<String>,
    /// What a downgrade waits for before its rollout.
    pub downgrade: Option<String>,
    /// The backup that a minor upgrade waits for before its rollout.
    pub upgrade: Option<String>,
    /// What the growth of the volumes waits for.
    pub growth: Option<String>,
    pub cannot_grow: Option<Note>,
    pub outages: BTreeMap<Ordinal, Outage>,
    pub nodes_unknown: bool,
    /// A pod has yet to mount the current roster, hints or certificates.
    pub files_behind: bool,
    pub tls: Option<TlsStatus>,
}

pub struct Seen<'a> {
    pub names: &'a Names,
    pub spec: &'a EtcdClusterSpec,
    pub generation: Option<i64>,
    pub before: &'a EtcdClusterStatus,
    pub view: &'a View,
    pub reports: &'a Reports,
    pub findings: &'a Findings,
    pub pin: Option<ClusterId>,
    pub replaced: Vec<ClusterId>,
    pub now: Timestamp,
}

/// The same observation always gives the same status, so nothing is written while nothing changes.
pub fn describe(seen: &Seen<'_>) -> EtcdClusterStatus {
    if let Some(note) = &seen.findings.blocked {
        // What we see belongs to an earlier cluster, and its pin must not become ours.
        return EtcdClusterStatus {
            observed_generation: seen.observed_generation(),
            conditions: conditions::blocked(seen, note),
            ..seen.before.clone()
        };
    }
    let members: Vec<_> = seen
        .ordinals()
        .map(|pod| members::describe(seen, pod))
        .collect();
    let scheme = if seen.spec.tls.client.mode == TlsMode::Disabled {
        "http"
    } else {
        "https"
    };
    let voters = members
        .iter()
        .filter(|member| member.status.role == Some(Role::Voter));
    let leader = members.iter().find(|member| {
        member.status.healthy
            && seen
                .reports
                .pods
                .get(&member.pod)
                .is_some_and(|pod| pod.leads())
    });
    EtcdClusterStatus {
        observed_generation: seen.observed_generation(),
        cluster_id: seen.pin.map(|pin| pin.to_string()),
        current_version: seen.running_versions().iter().min().map(Version::to_string),
        replicas: seen.view.pods.len() as u32,
        selector: Some(seen.names.selector()),
        ready_members: members
            .iter()
            .filter(|member| member.status.healthy)
            .count() as u32,
        leader: leader.map(|member| member.status.name.clone()),
        endpoints: voters
            .map(|member| format!("{scheme}://{}:{CLIENT_PORT}", seen.names.fqdn(member.pod)))
            .collect(),
        outdated_launchers: seen.outdated_launchers(),
        tls: seen.findings.tls.clone(),
        auth_enabled: auth_enabled(seen),
        last_restore: (seen.findings.last_restore.clone())
            .or_else(|| seen.before.last_restore.clone()),
        replaced_cluster_ids: seen.replaced.iter().map(ClusterId::to_string).collect(),
        conditions: conditions::describe(seen, &members),
        members: members.into_iter().map(|member| member.status).collect(),
    }
}

/// It outlasts the members, so that a restore after their loss knows to turn auth on.
pub fn auth_enabled(seen: &Seen<'_>) -> Option<bool> {
    let leader = (seen.reports.pods.iter())
        .find(|(_, pod)| pod.leads() && pod.serves() && pod.volume.cluster() == seen.pin);
    let told = leader.and_then(|(pod, _)| seen.reports.details.get(pod)?.auth_enabled);
    told.or(seen.before.auth_enabled)
}

impl Seen<'_> {
    /// Users take it as the sign that they may delete the resource.
    fn observed_generation(&self) -> Option<i64> {
        if self.findings.policy_pending {
            self.before.observed_generation
        } else {
            self.generation
        }
    }

    fn outdated_launchers(&self) -> Vec<String> {
        let Some(ours) = &self.findings.launcher_image else {
            return Vec::new();
        };
        (self.view.pods.iter())
            .filter(|(_, pod)| pod.annotations().get(LAUNCHER_IMAGE) != Some(ours))
            .map(|(ordinal, _)| self.names.pod(ordinal))
            .collect()
    }

    fn ordinals(&self) -> impl Iterator<Item = Ordinal> + use<> {
        let listed = self
            .reports
            .list
            .as_ref()
            .map_or(0, |list| list.pods_needed());
        // Members outlast their pods in hibernation.
        let asleep = if self.is_hibernating() {
            self.before.members.len()
        } else {
            0
        };
        Ordinal::below(self.view.replicas().max(listed).max(asleep as u8))
    }

    fn is_hibernating(&self) -> bool {
        self.spec.hibernate && self.view.replicas() == 0
    }

    pub fn is_hibernated(&self) -> bool {
        self.is_hibernating() && self.view.pods.is_empty()
    }

    fn has_quorum(&self) -> bool {
        self.pin.is_some_and(|pin| self.reports.has_quorum(pin))
    }

    /// The version that last ran on a pod's data.
    fn version(&self, pod: Ordinal) -> Option<Version> {
        let in_status = || {
            self.before
                .member(&self.names.pod(pod))?
                .version
                .as_ref()?
                .parse()
                .ok()
        };
        self.reports
            .running_version(pod)
            .or_else(in_status)
            .or_else(|| self.view.claimed_version(pod))
    }

    /// The versions that the voters last ran; none for a cluster that has yet to start.
    pub fn running_versions(&self) -> Vec<Version> {
        let voters = self
            .ordinals()
            .filter(|pod| members::identity(self, *pod).1 == Some(Role::Voter));
        let versions: Vec<_> = voters.filter_map(|pod| self.version(pod)).collect();
        if !versions.is_empty() {
            return versions;
        }
        // Claims left by a shrink may be older, but none is newer than the cluster.
        let claimed = self
            .view
            .claims
            .keys()
            .filter_map(|pod| self.view.claimed_version(*pod))
            .max();
        let in_status = self
            .before
            .current_version
            .as_ref()
            .and_then(|version| version.parse().ok());
        in_status.or(claimed).into_iter().collect()
    }

    /// The reason that a condition last gave, if it is one of `reasons`.
    fn was(&self, kind: &str, reasons: &[Reason]) -> Option<Reason> {
        Reason::from_word(&self.before.condition(kind)?.reason).filter(|it| reasons.contains(it))
    }

    fn time(&self) -> Time {
        crate::api::time(self.now)
    }
}

/// Text from pods and servers is of any length, and status must stay small.
pub fn brief(text: &str) -> String {
    const MOST_BYTES: usize = 1000;
    let text = text.trim();
    match text.get(..text.floor_char_boundary(MOST_BYTES)) {
        Some(start) if start.len() < text.len() => format!("{start}..."),
        Some(_) | None => text.into(),
    }
}
