//! Status and events, as pure functions of what a reconciliation saw and found.

mod availability;
mod conditions;
mod degradation;
mod events;
mod members;
mod no_space;
mod pod;
mod progress;
mod resilience;
mod restore;
#[cfg(test)]
mod tests;
mod trouble;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use membership::{ClusterId, Ordinal, Version, size};
use transport::CLIENT_PORT;

pub use events::changes;

use crate::observed::Observed;
use crate::placement::Outage;
use crate::runtime::{Note, brief};
use api::names::LAUNCHER_IMAGE;
use api::{EtcdClusterStatus, LastRestore, Reason, Role, TlsStatus};

/// What the steps of a reconciliation found.
#[derive(Default)]
pub struct Findings {
    /// Why no step was taken.
    pub blocked: Option<Note>,
    /// Some object does not follow `deletionPolicy` yet.
    pub policy_pending: bool,
    /// The controller's launcher, unless the spec names one.
    pub launcher_image: Option<String>,
    pub problems: Vec<Note>,
    /// Unset if the size rule has just acted, or was not asked.
    pub size: Option<size::Wait>,
    /// Unset if the restore rule was not asked.
    pub restore: Option<Restoring>,
    /// What a rollout waits for, if there is one.
    pub rollout: Option<Note>,
    /// Unset while we may not read them.
    pub nodes: Option<Vec<Arc<Node>>>,
    pub dead_members: DeadMembers,
    /// What a downgrade waits for before its rollout.
    pub downgrade: Option<String>,
    /// The backup that a minor upgrade waits for before its rollout.
    pub upgrade: Option<String>,
    pub growth: Growth,
    /// A pod has yet to mount the current roster, hints or certificates.
    pub files_behind: bool,
    /// Unset if the certificates were not looked at.
    pub tls: Option<Option<TlsStatus>>,
}

#[derive(Default)]
pub struct Restoring {
    /// What a restore waits for, if there is one.
    pub wait: Option<String>,
    /// Set while the roster has the order of a restore that has switched.
    pub last: Option<LastRestore>,
    /// Why no automatic recovery has begun.
    pub no_recovery: Option<String>,
}

#[derive(Default)]
pub struct DeadMembers {
    /// What the replacement of one waits for.
    pub wait: Option<String>,
    pub outages: BTreeMap<Ordinal, Outage>,
}

/// How the growth of the volumes stands.
#[derive(Default)]
pub struct Growth {
    pub wait: Option<String>,
    pub refusal: Option<Note>,
}

pub struct Seen<'a> {
    pub cluster: &'a Observed<'a>,
    pub findings: &'a Findings,
    pub now: Timestamp,
}

impl<'a> Deref for Seen<'a> {
    type Target = Observed<'a>;

    fn deref(&self) -> &Observed<'a> {
        self.cluster
    }
}

/// The same observation always gives the same status, so nothing is written while nothing changes.
pub fn describe(seen: &Seen<'_>) -> EtcdClusterStatus {
    let mut status = at_this_moment(seen);
    conditions::notice_a_stall(seen, &mut status);
    status
}

fn at_this_moment(seen: &Seen<'_>) -> EtcdClusterStatus {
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
    let scheme = seen.spec.tls.client.scheme();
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
    let (available, spread) = (
        availability::available(seen, &members),
        resilience::of(seen),
    );
    EtcdClusterStatus {
        observed_generation: seen.observed_generation(),
        last_progress_time: None,
        last_resort: availability::last_resort(seen, &members, available.1.reason),
        member_to_move: spread.to_move.map(|pod| seen.names.pod(pod)),
        cluster_id: seen.pin().map(|pin| pin.to_string()),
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
        tls: seen.tls().cloned(),
        auth_enabled: seen.auth_enabled(),
        quota_bytes: (seen.reports.details.values())
            .filter_map(|it| Some(it.store?.quota).filter(|it| *it > 0))
            .min()
            .or(seen.before.quota_bytes),
        last_no_space: no_space::last(
            seen.before.last_no_space.as_ref(),
            seen.reports.details.values(),
            seen.now,
        ),
        last_restore: (seen
            .restoring()
            .and_then(|it| it.last.as_ref())
            .or(seen.last_restore()))
        .cloned(),
        replaced_cluster_ids: seen.replaced().iter().map(ClusterId::to_string).collect(),
        conditions: (conditions::describe(seen, &members, available).into_iter())
            .chain(spread.condition)
            .collect(),
        members: members.into_iter().map(|member| member.status).collect(),
    }
}

impl Seen<'_> {
    /// Users take it as the sign that they may delete the resource.
    fn observed_generation(&self) -> Option<i64> {
        if self.findings.policy_pending {
            self.before.observed_generation
        } else {
            self.resource.metadata.generation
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

    fn tls(&self) -> Option<&TlsStatus> {
        (self.findings.tls.as_ref().unwrap_or(&self.before.tls)).as_ref()
    }

    fn restoring(&self) -> Option<&Restoring> {
        self.findings.restore.as_ref()
    }

    /// The reason that a condition last gave, if it is one of `reasons`.
    fn was(&self, kind: &str, reasons: &[Reason]) -> Option<Reason> {
        self.before.reason(kind).filter(|it| reasons.contains(it))
    }

    fn time(&self) -> Time {
        api::time(self.now)
    }
}
