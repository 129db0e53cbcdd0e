//! The names of a cluster's objects, labels and annotations.

use std::fmt::Display;

use kube::ResourceExt;
use membership::Ordinal;

pub const API_VERSION: &str = "etcdlauncher.io/v1alpha1";

pub const CLUSTER_LABEL: &str = "etcdlauncher.io/cluster";
pub const COMPONENT_LABEL: &str = "etcdlauncher.io/component";
/// On a recorder whose claim only one node can mount, and on the pods that must therefore join it.
pub const CLAIM_LABEL: &str = "etcdlauncher.io/claim";

/// On the pod and the claim that are added while the members move to other volumes.
pub const SPARE_LABEL: &str = "etcdlauncher.io/spare";
/// On a namespace: the other namespace whose EtcdUsers may put Secrets into it.
pub const ACCEPT_LABEL: &str = "etcdlauncher.io/accept-secrets-from";
/// On an EtcdUser's Secret: that user, its cluster and their namespace. The Secret does not have
/// [`CLUSTER_LABEL`], by which a cluster would take it for one of its own.
pub const USER_LABEL: &str = "etcdlauncher.io/user";
pub const USER_CLUSTER_LABEL: &str = "etcdlauncher.io/user-cluster";
pub const USER_NAMESPACE_LABEL: &str = "etcdlauncher.io/user-namespace";

/// On claims: the `class/size` that the spec asked for when they were made or last grown.
pub const STORAGE: &str = "etcdlauncher.io/storage";
/// On claims whose class has refused to expand them.
pub const CANNOT_EXPAND: &str = "etcdlauncher.io/cannot-expand";
/// On claims: the pinned cluster ID.
pub const CLUSTER_ID: &str = "etcdlauncher.io/cluster-id";
/// On claims, the etcd version that last ran there; on pods, the one that they were made for.
pub const VERSION: &str = "etcdlauncher.io/version";
/// On pods: a digest of the settings that only a restart can change.
pub const SETTINGS: &str = "etcdlauncher.io/settings";
/// On pods: `field=digest` for each of those settings that is in use, so that a rollout can name its cause.
pub const FIELDS: &str = "etcdlauncher.io/fields";
/// On a claim that may be deleted in spite of `deletionProtection`.
pub const EXPENDABLE: &str = "etcdlauncher.io/expendable";
/// On pods: the launcher image as we asked for it, since admission may rewrite the container's.
pub const LAUNCHER_IMAGE: &str = "etcdlauncher.io/launcher-image";
/// On pods: their user and group IDs are left to the platform, which has refused ours.
pub const ASSIGNED_IDS: &str = "etcdlauncher.io/assigned-ids";
/// On pods: changed to make the kubelet refresh mounted files at once.
pub const REFRESH: &str = "etcdlauncher.io/refresh";
/// On the StatefulSet: the tag of the roster that its replicas were set for.
pub const ROSTER_TAG: &str = "etcdlauncher.io/roster";
/// On every object that we render: a digest of what we rendered.
pub const RENDERED: &str = "etcdlauncher.io/rendered";
/// On the client Service: the user's template, which shows what to remove after its next edit.
pub const TEMPLATE: &str = "etcdlauncher.io/template";
/// On claims: the IDs of the clusters that restores have replaced, joined by commas.
pub const REPLACED: &str = "etcdlauncher.io/replaced";
/// On a backup or a restore that is over: its status. A namespace restore drops the real one, and
/// must not make it run again.
pub const OUTCOME: &str = "etcdlauncher.io/outcome";
/// On an EtcdRestore that may have fenced its source, until it is settled what becomes of the fence.
pub const FENCE_FINALIZER: &str = "etcdlauncher.io/fence";
/// On that EtcdRestore: what the checks found, for the Jobs that follow.
pub const SOURCE: &str = "etcdlauncher.io/source";
/// Set on the pod template by `kubectl rollout restart`.
pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    pub cluster: String,
    pub namespace: String,
    pub domain: String,
}

impl Names {
    pub fn new(cluster: &str, namespace: &str, domain: &str) -> Names {
        Names {
            cluster: cluster.into(),
            namespace: namespace.into(),
            domain: domain.into(),
        }
    }

    /// A name alone proves nothing: somebody else's object may have it.
    pub fn owns(&self, object: &impl ResourceExt) -> bool {
        object.labels().get(CLUSTER_LABEL) == Some(&self.cluster)
    }

    pub fn headless_service(&self) -> String {
        format!("{}-members", self.cluster)
    }

    pub fn members_secret(&self) -> String {
        format!("{}-members", self.cluster)
    }

    pub fn roster(&self) -> String {
        format!("{}-roster", self.cluster)
    }

    pub fn ca(&self) -> String {
        format!("{}-ca", self.cluster)
    }

    pub fn client_secret(&self) -> String {
        format!("{}-client", self.cluster)
    }

    pub fn pod(&self, ordinal: impl Display) -> String {
        format!("{}-{ordinal}", self.cluster)
    }

    pub fn claim(&self, ordinal: Ordinal) -> String {
        format!("data-{}", self.pod(ordinal))
    }

    pub fn fqdn(&self, ordinal: impl Display) -> String {
        let (pod, service) = (self.pod(ordinal), self.headless_service());
        format!("{pod}.{service}.{}.svc.{}", self.namespace, self.domain)
    }

    pub fn selector(&self) -> String {
        format!("{CLUSTER_LABEL}={},{COMPONENT_LABEL}=member", self.cluster)
    }

    pub fn ordinal_of_pod(&self, name: &str) -> Option<Ordinal> {
        Ordinal::in_name(name, &self.cluster)
    }

    pub fn ordinal_of_claim(&self, name: &str) -> Option<Ordinal> {
        self.ordinal_of_pod(name.strip_prefix("data-")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_names_have_an_ordinal() {
        let names = Names::new("demo", "apps", "corp.test");
        assert_eq!(names.ordinal_of_claim("data-demo-4"), Some(Ordinal(4)));
        for name in ["demo-1-0", "demo-01", "demo-+1", "demo", "other-0"] {
            assert_eq!(names.ordinal_of_pod(name), None, "{name}");
        }
    }
}
