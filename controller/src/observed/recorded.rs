//! The facts that have no home but status once the pods or the roster are gone: the cluster's ID and
//! those that it replaced, each member's ID, role and version, whether auth was on, and the last
//! restore. Status gives each only where nothing fresher does.

use api::{LastRestore, Role};
use membership::{ClusterId, Ordinal, Version};

use super::{Observed, Reports};

impl Observed<'_> {
    /// Whether the spec has changed since status was written.
    pub fn is_edited(&self) -> bool {
        self.before.observed_generation != self.resource.metadata.generation
    }

    pub fn pin(&self) -> Option<ClusterId> {
        (self.view.roster().and_then(|roster| roster.cluster_id)).or_else(|| self.known_id())
    }

    pub fn replaced(&self) -> Vec<ClusterId> {
        (self.view.roster()).map_or_else(|| self.known_replaced(), |roster| roster.replaced.clone())
    }

    /// The ID that survives a lost roster: in status, or else on the claims, or in copied volumes.
    pub fn known_id(&self) -> Option<ClusterId> {
        let in_status = (self.before.cluster_id.as_ref()).and_then(|id| id.parse().ok());
        let replaced = self.known_replaced();
        (in_status.filter(|id| !replaced.contains(id)))
            .or_else(|| self.view.claimed_id(&replaced))
            .or_else(|| self.copied_id().filter(|id| !replaced.contains(id)))
    }

    /// A copy never runs, so it cannot be pinned by its quorum, and a recovery needs a pin.
    fn copied_id(&self) -> Option<ClusterId> {
        let Reports { pods, details, .. } = &self.reports;
        let all_heard = Ordinal::below(self.view.replicas()).all(|pod| pods.contains_key(&pod));
        let is_copy = |pod| details.get(pod).is_some_and(|it| it.copy_of.is_some());
        let mut held = (pods.iter())
            .filter_map(|(pod, report)| Some((report.volume.cluster()?, is_copy(pod))));
        let (id, _) = held.clone().next()?;
        (all_heard && held.all(|other| other == (id, true))).then_some(id)
    }

    pub fn known_replaced(&self) -> Vec<ClusterId> {
        let in_status = self.before.replaced_cluster_ids.iter();
        let in_status: Vec<_> = in_status.filter_map(|id| id.parse().ok()).collect();
        std::cmp::max_by_key(self.view.claims_replaced(), in_status, Vec::len)
    }

    /// The pods that exist or are members. Members outlast their pods in hibernation.
    pub fn ordinals(&self) -> impl Iterator<Item = Ordinal> + use<> {
        let listed = (self.reports.list.as_ref()).map_or(0, |list| list.pods_needed());
        let asleep = self
            .is_hibernating()
            .then_some(self.before.members.len() as u8);
        Ordinal::below(self.view.replicas().max(listed).max(asleep.unwrap_or(0)))
    }

    /// A member's ID and role: from the list, or else as they were last known.
    pub fn identity(&self, pod: Ordinal) -> (Option<String>, Option<Role>) {
        if let Some(list) = &self.reports.list {
            let role = |learner| if learner { Role::Learner } else { Role::Voter };
            return list
                .at(pod)
                .map(|it| (it.id.to_string(), role(it.learner)))
                .unzip();
        }
        let before = self.before.member(&self.names.pod(pod));
        let on_volume = (self.reports.pods.get(&pod))
            .and_then(|report| report.volume.identity())
            .filter(|held| Some(held.cluster) == self.pin());
        let id = (before.and_then(|member| member.id.clone()))
            .or(on_volume.map(|held| held.member.to_string()));
        (id, before.and_then(|member| member.role))
    }

    pub fn was_voter(&self, pod: Ordinal) -> bool {
        (self.before.member(&self.names.pod(pod))).is_some_and(|it| it.role == Some(Role::Voter))
    }

    /// The version that last ran on a pod's data.
    pub fn version(&self, pod: Ordinal) -> Option<Version> {
        let member = self.before.member(&self.names.pod(pod));
        (self.reports.running_version(pod))
            .or_else(|| member?.version.as_ref()?.parse().ok())
            .or_else(|| self.view.claimed_version(pod))
    }

    /// The versions that the voters last ran; none for a cluster that has yet to start.
    pub fn running_versions(&self) -> Vec<Version> {
        let voters = (self.ordinals()).filter(|pod| self.identity(*pod).1 == Some(Role::Voter));
        let versions: Vec<_> = voters.filter_map(|pod| self.version(pod)).collect();
        if !versions.is_empty() {
            return versions;
        }
        // Claims left by a shrink may be older, but none is newer than the cluster.
        let claimed = (self.view.claims.keys()).filter_map(|pod| self.view.claimed_version(*pod));
        let in_status = (self.before.current_version.as_ref()).and_then(|it| it.parse().ok());
        in_status.or(claimed.max()).into_iter().collect()
    }

    /// It outlasts the members, so that a restore after their loss knows to turn auth on.
    pub fn auth_enabled(&self) -> Option<bool> {
        let Reports { pods, details, .. } = &self.reports;
        let serving =
            (pods.iter()).filter(|(_, it)| it.serves() && it.volume.cluster() == self.pin());
        // A follower may lag, but an older launcher beside the leader does not say.
        let told =
            serving.filter_map(|(pod, it)| Some((it.leads(), details.get(pod)?.auth_enabled?)));
        told.max()
            .map(|(_, is_on)| is_on)
            .or(self.before.auth_enabled)
    }

    pub fn last_restore(&self) -> Option<&LastRestore> {
        self.before.last_restore.as_ref()
    }
}
