//! The `EtcdUser` resource. The doc comments here are what `kubectl explain` prints.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::conditions;
use super::crd::{self, condition_path, field};
use super::rules::{LABEL, Rule, cluster_name, matches, object_name, rule};

/// The keys that a user's Secret can have.
const KEYS: [&str; 6] = [
    "ca.crt",
    "endpoints",
    "tls.crt",
    "tls.key",
    "username",
    "password",
];

/// The user, what it may do, and where its credentials go.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcdlauncher.io",
    version = "v1alpha1",
    kind = "EtcdUser",
    shortname = "eluser",
    namespaced,
    status = "EtcdUserStatus",
    doc = "A user and a role of this name in an EtcdCluster, and a Secret with which an application logs in as that user."
)]
#[serde(rename_all = "camelCase")]
pub struct EtcdUserSpec {
    /// The EtcdCluster, in this namespace. It must have auth on. Immutable.
    #[schemars(length(max = 52))]
    pub cluster_name: String,
    /// How the user logs in. Certificate needs managed client certificates that are required.
    /// Immutable.
    #[serde(default)]
    pub login: UserLogin,
    /// What the user may do: up to 64 entries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub permissions: Vec<Permission>,
    /// The user may do anything, also to other users and to the members.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub root: bool,
    /// The Secret that gets the credentials.
    #[serde(default)]
    pub secret: UserSecret,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UserLogin {
    #[default]
    Certificate,
    Password,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Permission {
    /// Every key that starts with this. The empty prefix covers all keys.
    #[schemars(length(max = 512))]
    pub prefix: Option<String>,
    /// One key.
    #[schemars(length(min = 1, max = 512))]
    pub key: Option<String>,
    /// What the user may do with them.
    pub access: Option<Access>,
    /// The same as root in the spec.
    pub root: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Access {
    Read,
    Write,
    ReadWrite,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserSecret {
    /// Its name. Unset: <name>-etcd.
    #[schemars(length(max = 253))]
    pub name: Option<String>,
    /// Its namespace, which must have the label etcdlauncher.io/accept-secrets-from=<this namespace>.
    /// Unset: this one.
    #[schemars(length(max = 63))]
    pub namespace: Option<String>,
    /// Other names for its keys, such as tls.crt: etcd-client.crt.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, String>,
}

/// Whether the login works.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdUserStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// The Secret that holds the credentials, as namespace/name.
    pub secret: Option<String>,
    /// When its certificate expires. It is renewed with a third of its life left.
    pub expiry_time: Option<Time>,
    /// Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl EtcdUser {
    /// The namespace and the name of its Secret.
    pub fn secret(&self) -> (String, String) {
        let UserSecret {
            name, namespace, ..
        } = self.spec.secret.clone();
        (
            namespace.or_else(|| self.namespace()).unwrap_or_default(),
            name.unwrap_or_else(|| format!("{}-etcd", self.name_any())),
        )
    }

    /// Where it was given credentials, once etcd had it as ours.
    pub fn issued_secret(&self) -> Option<(String, String)> {
        let (namespace, name) = self.status.as_ref()?.secret.as_ref()?.split_once('/')?;
        Some((namespace.into(), name.into()))
    }

    /// The condition Ready, if it is of this generation.
    pub fn readiness(&self) -> Option<&Condition> {
        let status = self.status.as_ref()?;
        conditions::find(&status.conditions, "Ready")
            .filter(|_| status.observed_generation == self.metadata.generation)
    }

    pub fn is_ready(&self) -> bool {
        self.readiness().is_some_and(|it| it.status == "True")
    }
}

fn rules() -> Vec<Rule> {
    let (keys, listed) = (format!("['{}']", KEYS.join("', '")), KEYS.join(", "));
    let immutable = |name| {
        rule(
            &format!("spec.{name}"),
            "self == oldSelf",
            format!("{name} is immutable; make a new EtcdUser"),
        )
    };
    vec![
        rule(
            "",
            "size(self.metadata.name) <= 63",
            "metadata.name must be at most 63 characters, because a certificate and a label hold it",
        ),
        rule(
            "",
            "self.metadata.name != 'root'",
            "metadata.name cannot be root; take another name, and set root: true",
        ),
        cluster_name(),
        immutable("clusterName"),
        immutable("login"),
        rule(
            "spec.permissions.[]",
            "has(self.root) ? !has(self.prefix) && !has(self.key) && !has(self.access) : has(self.access) && has(self.prefix) != has(self.key)",
            "each of permissions has access with either prefix or key, or has only root",
        ),
        object_name("spec.secret.name"),
        rule(
            "spec.secret.namespace",
            matches("self", LABEL),
            "secret.namespace must be a namespace's name: a-z, 0-9 and '-'",
        ),
        rule(
            "spec.secret.keys",
            format!("self.all(it, it in {keys})"),
            format!("secret.keys can rename only {listed}"),
        ),
        rule(
            "spec.secret.keys",
            format!(
                "self.all(it, {})",
                matches("self[it]", "[.]?[-_a-zA-Z0-9][-._a-zA-Z0-9]*")
            ),
            "each new name in secret.keys must be a Secret's key: letters, digits, '-', '_' and '.'",
        ),
        rule(
            "spec.secret.keys",
            format!(
                "self.all(it, (self[it] in self || !(self[it] in {keys})) && self.all(other, other == it || self[other] != self[it]))"
            ),
            "secret.keys gives two keys the same name",
        ),
    ]
}

fn bound(schema: &mut Value) {
    let keys = field(schema, "spec.secret.keys");
    keys["maxProperties"] = KEYS.len().into();
    keys["additionalProperties"]["maxLength"] = 253.into();
}

pub(super) fn definition() -> Value {
    let ready = |part| condition_path("Ready", part);
    let columns = json!([
        {"name": "Cluster", "type": "string", "jsonPath": ".spec.clusterName"},
        {"name": "Login", "type": "string", "jsonPath": ".spec.login"},
        {"name": "Secret", "type": "string", "jsonPath": ".status.secret"},
        {"name": "State", "type": "string", "jsonPath": ready("reason")},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "jsonPath": ready("message"), "priority": 1},
    ]);
    crd::of::<EtcdUser>(columns, bound, rules())
}
