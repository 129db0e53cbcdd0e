//! A Job that runs one command of the launcher against a store.

use k8s_openapi::api::apps::v1::StatefulSet;
use serde_json::{Value, json};

use super::{CLAIMS, CONTAINER};
use crate::render::{job_pod, locked_container, locked_pod};
use crate::tls::pod_needs;
use api::names::{CLUSTER_LABEL, COMPONENT_LABEL, Names};
use api::{Addressing, EtcdCluster, Store};

/// How often a pod that was killed or evicted is replaced.
const REPEATS: u32 = 3;
/// The Job outlasts its command's own timeout, whose message says more.
const SPARE_SECONDS: u64 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Runs `backup`, with the members' client certificate and token key.
    Backup,
    /// Runs `deliver`, with the members' peer certificate.
    Restore,
}

impl Purpose {
    /// The value of [`COMPONENT_LABEL`].
    pub(super) fn component(self) -> &'static str {
        match self {
            Purpose::Backup => "backup",
            Purpose::Restore => "restore",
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
    /// Its URL is that of the directory to write to, or of the object to read.
    pub store: &'a Store,
    pub pod_template: Option<&'a Value>,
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
        if let Some(theirs) = self.pod_template {
            template = job_pod(&template, theirs, CONTAINER)?;
        }
        leave_dead_nodes(&mut template["spec"]);
        let mut job = json!({
            "metadata": {"name": self.name, "labels": labels},
            "spec": {
                "activeDeadlineSeconds": self.store.timeout().as_secs() + SPARE_SECONDS,
                "backoffLimit": REPEATS,
                // With a podFailurePolicy, a pod would be replaced only once it has stopped, which
                // one on a dead node never does. So the controller ends a Job that has failed.
                "template": template,
            },
        });
        job["metadata"]["labels"]["app.kubernetes.io/managed-by"] = "etcd-controller".into();
        Ok(job)
    }

    fn pod_spec(&self) -> Value {
        let mut wiring = Wiring::default();
        let command = match self.purpose {
            Purpose::Backup => "backup",
            Purpose::Restore => "deliver",
        };
        self.wire_store(&mut wiring);
        self.wire_members(&mut wiring);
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
        let Some(pod) = (self.members).and_then(|it| it.spec.as_ref()?.template.spec.as_ref())
        else {
            return (locked_pod(false), locked_container());
        };
        let etcd = pod.containers.iter().find(|it| it.name == "etcd");
        let own = etcd.and_then(|it| it.security_context.clone());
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

    fn wire_store(&self, wiring: &mut Wiring) {
        let store = self.store;
        let mut url = store.url.clone();
        if let Some(claim) = store.claim() {
            let read_only = self.purpose == Purpose::Restore;
            url = url.replacen("pvc://", &format!("file://{CLAIMS}"), 1);
            wiring.volumes.push(json!({"name": "store", "persistentVolumeClaim": {"claimName": claim, "readOnly": read_only}}));
            wiring.mounts.push(json!({"name": "store", "mountPath": format!("{CLAIMS}{claim}"), "readOnly": read_only}));
        }
        let place = match self.purpose {
            Purpose::Backup => "to",
            Purpose::Restore => "from",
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
        let (keys, flags): (&[&str], &[&str]) = match self.purpose {
            Purpose::Backup => (&["client.", "auth.token."], &["--client-tls=", "--auth="]),
            Purpose::Restore => (&["peer."], &["--peer-tls="]),
        };
        let starts = |text: &str, starts: &[&str]| starts.iter().any(|it| text.starts_with(it));
        let mut needs = pod_needs(self.names, &self.cluster.spec.tls, None);
        let Some(items) = (needs.volume.secret.as_mut()).and_then(|secret| secret.items.as_mut())
        else {
            return;
        };
        items.retain(|item| starts(&item.key, keys));
        // A volume without items would hold every key.
        if !items.is_empty() {
            wiring
                .flags
                .extend(needs.flags.into_iter().filter(|flag| starts(flag, flags)));
            wiring.volumes.push(json!(needs.volume));
            wiring.mounts.push(json!(needs.mount));
        }
    }
}
