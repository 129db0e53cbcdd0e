//! What a user asks for. The doc comments here are what `kubectl explain` prints.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BackupSource, EtcdClusterStatus, Quantity, Span, free_form};

/// The desired state of the cluster. Every field is optional.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcdlauncher.io",
    version = "v1alpha1",
    kind = "EtcdCluster",
    shortname = "elcluster",
    shortname = "etcd",
    namespaced,
    status = "EtcdClusterStatus",
    doc = "An etcd cluster, run as a StatefulSet of launchers.",
    scale(
        spec_replicas_path = ".spec.clusterSize",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    )
)]
#[serde(rename_all = "camelCase", default)]
pub struct EtcdClusterSpec {
    /// The number of voting members, from 1 to 9. An odd number is best.
    pub cluster_size: u32,
    /// The etcd version, such as 3.6.17. Unset: what the cluster runs now, or the controller's
    /// default for a new one. Minor versions change one at a time, up or down.
    #[schemars(length(max = 16))]
    pub version: Option<String>,
    /// Where etcd's images are, without a tag: `v<version>` is appended.
    /// Unset: gcr.io/etcd-development/etcd.
    #[schemars(length(max = 255))]
    pub image_repository: Option<String>,
    /// The full reference of the etcd image, instead of imageRepository. You must also set version;
    /// a pod fails if its etcd has a different version.
    #[schemars(length(max = 400))]
    pub image: Option<String>,
    /// The launcher's image. Unset: the controller's default. A new default restarts no running
    /// member; pods get it at their next restart.
    #[schemars(length(max = 400))]
    pub launcher_image: Option<String>,
    /// Each member's volume.
    pub storage: Storage,
    /// Resources of the etcd container. For a resource with neither a request nor a limit, the
    /// request is 50m for cpu and 128Mi for memory.
    pub resources: Option<Resources>,
    /// What deleting this resource leaves behind: the claims and CAs (KeepVolumes), nothing
    /// (Delete), or the running cluster (KeepRunning).
    pub deletion_policy: DeletionPolicy,
    /// Have the API server refuse to delete this resource, its claims or its namespace, and to restore
    /// over it. Repairs and recoveries go on.
    pub deletion_protection: bool,
    /// How long a member's node may be down or gone before the member and its volume are replaced:
    /// a duration of at least 5s, or Never. The member is not replaced if that would make a node
    /// the first to hold half of the members.
    pub dead_member_timeout: Span,
    /// What happens once a majority of the voters report their data lost: nothing until you apply an
    /// EtcdRestore (Manual), or a recovery from the survivor with the latest log (Automatic).
    pub quorum_recovery: QuorumRecovery,
    /// The data that a new cluster starts with. It has no effect on a cluster that has data. Unset:
    /// the cluster starts empty.
    pub bootstrap: Option<Bootstrap>,
    /// Transport security. Unset: mutual TLS everywhere, with certificates made by the controller.
    pub tls: Tls,
    /// etcd's own users and roles.
    pub auth: Option<Auth>,
    /// etcd's flags, without the leading dashes, such as heartbeat-interval: 200. Flags that the
    /// launcher sets itself are refused; kubectl explain lists them as this object's fields. A size
    /// may be a quantity, such as 8Gi. A flag or a value that etcd would reject is not rolled out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "free_form::config")]
    pub config: BTreeMap<String, Value>,
    /// Merged over the members' pod template, as kubectl patch would.
    #[schemars(schema_with = "free_form::pod_template")]
    pub pod_template: Option<Value>,
    /// Merged over the client Service, as kubectl patch would. externalIPs is refused unless the
    /// controller runs with --allow-external-ips.
    #[schemars(schema_with = "free_form::service_template")]
    pub service_template: Option<Value>,
    /// Whether clients reach etcd through a relay in the launcher, which makes their requests wait
    /// while the leader changes, so that planned operations fail none. A launcherImage from before this
    /// field does not start with it. Where auth.enabled is true and no client certificate is required,
    /// pods have the relay in any case, unless launcherImage is set.
    pub client_gate: ClientGate,
    /// How long DNS caches keep a pod's old address. A rollout waits so that one member's name always
    /// works. 0s turns the wait off, which suits clients that use only the Service.
    pub dns_cache_time: Span,
    /// Automatic maintenance: defragmentation, and clearing NOSPACE alarms.
    pub upkeep: Upkeep,
    /// Stop all pods. The members and their data stay.
    pub hibernate: bool,
    /// Stop the controller from changing the cluster, even to renew certificates. It still updates
    /// status and applies deletionPolicy.
    pub paused: bool,
}

impl Default for EtcdClusterSpec {
    fn default() -> Self {
        Self {
            cluster_size: 3,
            version: None,
            image_repository: None,
            image: None,
            launcher_image: None,
            storage: Storage::default(),
            resources: None,
            deletion_policy: DeletionPolicy::default(),
            deletion_protection: false,
            dead_member_timeout: Span("10m".into()),
            quorum_recovery: QuorumRecovery::default(),
            bootstrap: None,
            tls: Tls::default(),
            auth: None,
            config: BTreeMap::new(),
            pod_template: None,
            service_template: None,
            client_gate: ClientGate::default(),
            dns_cache_time: Span("30s".into()),
            upkeep: Upkeep::default(),
            hibernate: false,
            paused: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClientGate {
    #[default]
    Disabled,
    Enabled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QuorumRecovery {
    #[default]
    Manual,
    Automatic,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bootstrap {
    /// The backup to start from.
    pub backup: BackupSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Upkeep {
    /// Defragment a member when much of its database is unused. Members take turns, and the leader
    /// transfers leadership before its turn.
    pub defragment: bool,
    /// Under a NOSPACE alarm, defragment the members, compact all history if that is not enough,
    /// and clear the alarm once there is room.
    pub clear_no_space: bool,
}

impl Default for Upkeep {
    fn default() -> Self {
        Self {
            defragment: true,
            clear_no_space: true,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Storage {
    /// The size of each volume, at least 256Mi. Unset: 8Gi, or no limit if ephemeral. If it is
    /// lowered, or the class cannot expand volumes, the members move to new ones, one at a time.
    pub size: Option<Quantity>,
    /// The claims' storage class. Unset: the default class. If it changes, the members move to new
    /// volumes, one at a time.
    #[schemars(length(max = 253))]
    pub storage_class_name: Option<String>,
    /// Keep data in an emptyDir, which is lost with its pod. Needs a clusterSize of at least 3.
    /// Immutable.
    pub ephemeral: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// What the scheduler sets aside for each member.
    pub requests: Option<Amounts>,
    /// The most that each member may use.
    pub limits: Option<Amounts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Amounts {
    /// Cores, such as 2 or 500m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    /// Bytes of memory, such as 1Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    /// Bytes of the node's own disk, such as 1Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ephemeral_storage: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    KeepVolumes,
    Delete,
    KeepRunning,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Tls {
    /// TLS between clients and members.
    pub client: ClientTls,
    /// TLS between members, and for the launchers' reports.
    pub peer: PeerTls,
    /// How long a managed CA is valid. Unset: 3650d.
    pub ca_lifetime: Option<Span>,
    /// How long a managed certificate is valid. Unset: 365d.
    pub certificate_lifetime: Option<Span>,
    /// How long the old CA stays trusted after a rotation, so that clients have time to load their
    /// new certificates. Unset: 7d.
    pub ca_overlap: Option<Span>,
    /// Change this number to replace the managed CAs, and the key that signs auth tokens.
    pub ca_revision: Option<i64>,
}

impl Tls {
    pub const DEFAULT_OVERLAP_HOURS: i32 = 168;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClientTls {
    /// Who makes the certificates: the controller (Managed), you (Provided), or nobody (Disabled).
    /// Immutable.
    pub mode: TlsMode,
    /// With Provided: a Secret with tls.crt, tls.key and ca.crt.
    #[schemars(length(max = 253))]
    pub secret_name: Option<String>,
    /// Have cert-manager issue the certificate, from this issuer. The mode is then Provided.
    pub issuer_ref: Option<IssuerRef>,
    /// Whether clients must show a certificate. Immutable.
    pub client_certificates: ClientCertificates,
    /// More DNS names or IP addresses for the server certificate.
    #[serde(rename = "extraSANs", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 253)))]
    pub extra_sans: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PeerTls {
    /// Who makes the certificate: the controller (Managed), you (Provided), or nobody (Disabled).
    /// Immutable.
    pub mode: TlsMode,
    /// With Provided: a Secret with tls.crt, tls.key and ca.crt.
    #[schemars(length(max = 253))]
    pub secret_name: Option<String>,
    /// Have cert-manager issue the certificate, from this issuer. The mode is then Provided.
    pub issuer_ref: Option<IssuerRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IssuerRef {
    /// The issuer's name.
    #[schemars(length(max = 253))]
    pub name: String,
    /// Its kind, such as ClusterIssuer. Unset: Issuer.
    #[schemars(length(max = 63))]
    pub kind: Option<String>,
    /// Its API group. Unset: cert-manager.io.
    #[schemars(length(max = 253))]
    pub group: Option<String>,
}

impl ClientTls {
    pub fn mode(&self) -> TlsMode {
        (self.issuer_ref.as_ref()).map_or(self.mode, |_| TlsMode::Provided)
    }

    /// Of the clients' URLs.
    pub fn scheme(&self) -> &'static str {
        match self.mode {
            TlsMode::Disabled => "http",
            TlsMode::Managed | TlsMode::Provided => "https",
        }
    }

    /// Only then does etcd take a certificate's common name for the user.
    pub fn requires_certificates(&self) -> bool {
        self.mode != TlsMode::Disabled && self.client_certificates == ClientCertificates::Required
    }

    /// The controller makes the certificates with which clients log in.
    pub fn has_managed_logins(&self) -> bool {
        self.mode() == TlsMode::Managed && self.requires_certificates()
    }
}

impl PeerTls {
    pub fn mode(&self) -> TlsMode {
        (self.issuer_ref.as_ref()).map_or(self.mode, |_| TlsMode::Provided)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TlsMode {
    #[default]
    Managed,
    Provided,
    Disabled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClientCertificates {
    #[default]
    Required,
    NotRequired,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Auth {
    /// true creates the user root and turns etcd's access control on; false turns it off. Unset:
    /// etcd's setting is left as it is.
    pub enabled: Option<bool>,
    /// The password of etcd's user root. Unset: one is generated, and put into the Secret
    /// <name>-client.
    pub root_password_secret_ref: Option<SecretKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// A Secret in the cluster's namespace.
    #[schemars(length(max = 253))]
    pub name: String,
    /// The key in that Secret.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}
