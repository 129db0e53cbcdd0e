//! A Job that runs one command of the launcher against a store.

use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use super::wiring::job_pod;
use super::{SECRETS, locked_container, locked_pod};
use crate::names::{CLAIM_LABEL, CLUSTER_LABEL, COMPONENT_LABEL, Names};
use crate::{Addressing, EtcdCluster, EtcdSource, Store, TlsMode};

pub const CONTAINER: &str = "launcher";
/// Each claim is mounted here under its name, so that a `pvc://` URL and its file URL differ only
/// in how they start.
pub const CLAIMS: &str = "/claims/";
/// An emptyDir, for the commands that unpack a backup.
const SCRATCH: &str = "launcher-scratch";
/// How often a pod that was killed or evicted is replaced.
const REPEATS: u32 = 3;
/// The Job outlasts its command's own timeout, whose message says more.
const SPARE_SECONDS: u64 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Backup,
    Record,
    Restore,
    /// It runs in the members' image, for its etcd.
    Drill,
    /// This command, which only reads the store.
    Look(&'static str),
    PutBack,
    DeleteBackups,
    /// Checks, fences or reads another etcd. The flags name the step.
    Move,
    /// Lifts the fence of a move that has failed.
    Lift,
}

impl Purpose {
    /// The value of [`COMPONENT_LABEL`].
    pub fn component(self) -> &'static str {
        match self {
            Purpose::Backup => "backup",
            Purpose::Record => "recorder",
            Purpose::Restore | Purpose::Move => "restore",
            Purpose::Lift => "fence",
            Purpose::Drill => "drill",
            Purpose::Look(_) | Purpose::PutBack | Purpose::DeleteBackups => "plugin",
        }
    }

    fn command(self) -> &'static str {
        match self {
            Purpose::Backup => "backup",
            Purpose::Record => "record",
            Purpose::Restore => "deliver",
            Purpose::Drill => "verify",
            Purpose::Look(command) => command,
            Purpose::PutBack => "put-back",
            Purpose::DeleteBackups => "delete-backups",
            Purpose::Move | Purpose::Lift => "move",
        }
    }

    fn calls_etcd(self) -> bool {
        matches!(
            self,
            Purpose::Backup | Purpose::Record | Purpose::Drill | Purpose::PutBack
        )
    }

    fn fills_the_store(self) -> bool {
        matches!(self, Purpose::Backup | Purpose::Record)
    }

    fn only_reads_the_store(self) -> bool {
        matches!(self, Purpose::Restore | Purpose::Look(_) | Purpose::PutBack)
    }
}

/// The value of [`CLAIM_LABEL`].
pub fn claim_label(claim: &str) -> String {
    format!("{claim:.63}").trim_end_matches(['-', '.']).into()
}

/// What a Job works on, besides the cluster.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// Its URL is that of the directory to write to, or of the object to read.
    Store(&'a Store),
    Etcd(&'a EtcdSource),
}

impl<'a> Subject<'a> {
    pub fn timeout(self) -> Duration {
        match self {
            Subject::Store(store) => store.timeout(),
            Subject::Etcd(_) => Store::default().timeout(),
        }
    }

    pub fn claim(self) -> Option<&'a str> {
        match self {
            Subject::Store(store) => store.claim(),
            Subject::Etcd(_) => None,
        }
    }
}

pub struct JobTemplate<'a> {
    pub names: &'a Names,
    pub cluster: &'a EtcdCluster,
    /// The Job's pod gets the security context of this one's pods.
    pub members: Option<&'a StatefulSet>,
    pub default_launcher_image: &'a str,
    /// The Job's name, of at most 63 characters.
    pub name: &'a str,
    pub purpose: Purpose,
    /// The command's flags, apart from those for the store and the certificates.
    pub flags: Vec<String>,
    pub subject: Subject<'a>,
    pub pod_template: Option<&'a Value>,
    /// The store is a claim that one node can mount, and a recorder keeps it mounted.
    pub shares_claim: bool,
}

#[derive(Default)]
struct Wiring {
    flags: Vec<String>,
    volumes: Vec<Value>,
    mounts: Vec<Value>,
}

impl Wiring {
    /// The path has the Secret's name in it, so the command's errors name the Secret too.
    fn secret(&mut self, flag: &str, name: &str, key: Option<&str>) {
        let directory = format!("/{flag}/{name}");
        let mut secret = json!({"secretName": name});
        let mut path = directory.clone();
        if let Some(key) = key {
            secret["items"] = json!([{"key": key, "path": key}]);
            path = format!("{path}/{key}");
        }
        self.flags.push(format!("--{flag}={path}"));
        self.volumes.push(json!({"name": flag, "secret": secret}));
        self.mounts
            .push(json!({"name": flag, "mountPath": directory, "readOnly": true}));
    }
}

/// The first pod with the label can go anywhere, since it matches its own term.
fn stay_together(template: &mut Value, label: &str) {
    template["metadata"]["labels"][CLAIM_LABEL] = label.into();
    let affinity = &mut template["spec"]["affinity"]["podAffinity"];
    let terms = &mut affinity["requiredDuringSchedulingIgnoredDuringExecution"];
    let ours = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {CLAIM_LABEL: label}}});
    let theirs = terms.as_array().cloned().unwrap_or_default();
    *terms = theirs.into_iter().chain([ours]).collect();
}

/// By default a pod stays on a dead node for five minutes.
fn leave_dead_nodes(spec: &mut Value) {
    let mut all = spec["tolerations"].as_array().cloned().unwrap_or_default();
    for key in [
        "node.kubernetes.io/unreachable",
        "node.kubernetes.io/not-ready",
    ] {
        if all.iter().all(|it| it["key"] != key) {
            all.push(json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 15}));
        }
    }
    spec["tolerations"] = all.into();
}

impl JobTemplate<'_> {
    /// Fails if the template is refused.
    pub fn render(&self) -> Result<Value, String> {
        let labels = json!({
            CLUSTER_LABEL: self.names.cluster,
            COMPONENT_LABEL: self.purpose.component(),
        });
        let mut template = json!({"metadata": {"labels": labels}, "spec": self.pod_spec()});
        if self.purpose.calls_etcd() {
            // The sample NetworkPolicy admits clients by it.
            template["metadata"]["labels"]["etcdlauncher.io/client-of"] = json!(self.names.cluster);
        }
        if let Some(theirs) = self.pod_template {
            template = job_pod(&template, theirs, CONTAINER)?;
        }
        leave_dead_nodes(&mut template["spec"]);
        if self.purpose == Purpose::Drill {
            self.run_beside_etcd(&mut template["spec"])?;
        }
        if let Some(claim) = self.subject.claim().filter(|_| self.shares_claim) {
            stay_together(&mut template, &claim_label(claim));
        }
        let mut job = json!({
            "metadata": {"name": self.name, "labels": labels},
            "spec": {
                "activeDeadlineSeconds": self.subject.timeout().as_secs() + SPARE_SECONDS,
                "backoffLimit": REPEATS,
                // With a podFailurePolicy, a pod would be replaced only once it has stopped, which
                // one on a dead node never does. So the controller ends a Job that has failed.
                "template": template,
            },
        });
        job["metadata"]["labels"]["app.kubernetes.io/managed-by"] = "etcd-controller".into();
        Ok(job)
    }

    /// As in a member, an init container brings the launcher into etcd's image.
    fn run_beside_etcd(&self, spec: &mut Value) -> Result<(), String> {
        let etcd = self.etcd().ok_or("the cluster has no StatefulSet")?;
        let mut containers = spec["containers"].as_array_mut().into_iter().flatten();
        let ours = (containers.find(|it| it["name"] == CONTAINER)).ok_or("no container is ours")?;
        let mut install = ours.clone();
        install["name"] = "install-launcher".into();
        install["args"] = json!(["install", format!("--to=/{SCRATCH}")]);
        ours["image"] = json!(etcd.image);
        ours["command"] = json!([format!("/{SCRATCH}/etcd-launcher")]);
        let theirs = spec["initContainers"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        spec["initContainers"] = theirs.into_iter().chain([install]).collect();
        Ok(())
    }

    fn member(&self) -> Option<&PodSpec> {
        self.members?.spec.as_ref()?.template.spec.as_ref()
    }

    fn etcd(&self) -> Option<&Container> {
        (self.member()?.containers.iter()).find(|it| it.name == "etcd")
    }

    fn pod_spec(&self) -> Value {
        let mut wiring = Wiring::default();
        let command = self.purpose.command();
        let unpacks = match self.subject {
            Subject::Store(store) => {
                self.wire_store(store, &mut wiring);
                !self.purpose.fills_the_store()
            }
            Subject::Etcd(source) => {
                wiring
                    .flags
                    .push(format!("--endpoints={}", source.endpoints.join(",")));
                if let Some(name) = &source.secret_name {
                    wiring.secret("source-secret", name, None);
                }
                false
            }
        };
        self.wire_members(&mut wiring);
        let scratch = unpacks.then(|| format!("/{SCRATCH}"));
        if let Some(path) = &scratch {
            wiring
                .volumes
                .push(json!({"name": SCRATCH, "emptyDir": {}}));
            wiring
                .mounts
                .push(json!({"name": SCRATCH, "mountPath": path}));
        }
        // Kubernetes would expand $(NAME).
        let flags = (wiring.flags.iter().chain(&self.flags)).map(|flag| flag.replace('$', "$$"));
        let args: Vec<_> = [command.to_owned()].into_iter().chain(flags).collect();
        let cluster = &self.cluster.spec;
        let (pod_context, container_context) = self.security_contexts();
        let mut spec = json!({
            "restartPolicy": "Never",
            // The webhooks for workload identity mount a token of their own.
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 15,
            "securityContext": pod_context,
            "containers": [{
                "name": CONTAINER,
                "image": cluster.launcher_image.as_deref().unwrap_or(self.default_launcher_image),
                "imagePullPolicy": "IfNotPresent",
                "args": args,
                "resources": {"requests": self.requests()},
                "securityContext": container_context,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": wiring.mounts,
            }],
            "volumes": wiring.volumes,
        });
        if let Some(path) = scratch {
            spec["containers"][0]["env"] = json!([{"name": "TMPDIR", "value": path}]);
        }
        let members = cluster.pod_template.as_ref().unwrap_or(&Value::Null);
        let pull_secrets = members["spec"]["imagePullSecrets"]
            .as_array()
            .into_iter()
            .flatten();
        let named = pull_secrets.filter_map(|it| Some(json!({"name": it["name"].as_str()?})));
        let pull_secrets: Vec<_> = named.collect();
        if !pull_secrets.is_empty() {
            spec["imagePullSecrets"] = pull_secrets.into();
        }
        spec
    }

    fn security_contexts(&self) -> (Value, Value) {
        let Some(pod) = self.member() else {
            return (locked_pod(false), locked_container());
        };
        let own = self.etcd().and_then(|it| it.security_context.clone());
        let shared = pod.security_context.clone();
        (
            json!(shared.unwrap_or_default()),
            json!(own.unwrap_or_default()),
        )
    }

    /// Beside a limit, Kubernetes defaults the request to it; ours might exceed it.
    fn requests(&self) -> Value {
        let theirs = self.pod_template.unwrap_or(&Value::Null);
        let mut containers = theirs["spec"]["containers"]
            .as_array()
            .into_iter()
            .flatten();
        let ours = containers.find(|it| it["name"] == CONTAINER);
        let limits = &ours.unwrap_or(&Value::Null)["resources"]["limits"];
        [("cpu", "50m"), ("memory", "64Mi")]
            .into_iter()
            .filter(|(name, _)| limits[*name].is_null())
            .collect()
    }

    fn wire_store(&self, store: &Store, wiring: &mut Wiring) {
        let mut url = store.url.clone();
        if let Some(claim) = store.claim() {
            let read_only = self.purpose.only_reads_the_store();
            url = url.replacen("pvc://", &format!("file://{CLAIMS}"), 1);
            wiring.volumes.push(json!({"name": "store", "persistentVolumeClaim": {"claimName": claim, "readOnly": read_only}}));
            wiring.mounts.push(json!({"name": "store", "mountPath": format!("{CLAIMS}{claim}"), "readOnly": read_only}));
        }
        let place = if self.purpose.fills_the_store() {
            "to"
        } else {
            "from"
        };
        let addressing = store.addressing.map(|addressing| match addressing {
            Addressing::Path => "path".to_owned(),
            Addressing::Host => "host".to_owned(),
        });
        // One part of an upload must be sent within the idle timeout, also over a slow link.
        let timeout = store.timeout().as_secs();
        let idle = (timeout / 12).max(30).min(timeout / 3).max(1);
        let values = [
            (place, Some(url)),
            ("endpoint", store.endpoint.clone()),
            ("region", store.region.clone()),
            ("addressing", addressing),
            ("timeout", Some(format!("{timeout}s"))),
            ("idle-timeout", Some(format!("{idle}s"))),
        ];
        let flags =
            (values.into_iter()).filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        wiring.flags.extend(flags);
        if let Some(name) = &store.secret_name {
            wiring.secret("credentials", name, None);
        }
        for (flag, reference) in [
            ("store-ca", &store.ca_secret_ref),
            ("encryption-key", &store.encryption_key_secret_ref),
        ] {
            if let Some(reference) = reference {
                wiring.secret(flag, &reference.name, Some(&reference.key));
            }
        }
    }

    /// What a member mounts, less all that this purpose can do without.
    fn wire_members(&self, wiring: &mut Wiring) {
        const TLS: &[&str] = &["ca.crt", "tls.crt", "tls.key"];
        let tls = &self.cluster.spec.tls;
        let token = Some(("auth", "auth", &["token.key", "token.pub"][..]));
        let client =
            (tls.client.mode != TlsMode::Disabled).then_some(("client-tls", "client", TLS));
        let peer = (tls.peer.mode != TlsMode::Disabled).then_some(("peer-tls", "peer", TLS));
        let parts = match self.purpose {
            Purpose::Restore | Purpose::Move => [peer, None],
            purpose if purpose.calls_etcd() => [token, client],
            _ => [None, None],
        };
        let mut items = Vec::new();
        for (flag, part, files) in parts.into_iter().flatten() {
            wiring.flags.push(format!("--{flag}={SECRETS}/{part}"));
            let item =
                |file| json!({"key": format!("{part}.{file}"), "path": format!("{part}/{file}")});
            items.extend(files.iter().map(item));
        }
        // A volume without items would hold every key.
        if !items.is_empty() {
            let secret = json!({"secretName": self.names.members_secret(), "items": items});
            wiring
                .volumes
                .push(json!({"name": "secrets", "secret": secret}));
            wiring
                .mounts
                .push(json!({"name": "secrets", "mountPath": SECRETS, "readOnly": true}));
        }
    }
}
