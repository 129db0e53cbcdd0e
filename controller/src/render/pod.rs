//! A member's pod.

use membership::Version;
use serde_json::{Value, json};

use super::{HINTS_KEY, PORTS, ROSTER_KEY, WantedPods, member_labels};
use crate::tls::pod_needs;
use api::names::{
    ASSIGNED_IDS, FIELDS, LAUNCHER_IMAGE, Names, RESTARTED_AT, SETTINGS, SPARE_LABEL, VERSION,
};
use api::pods::{locked_container, locked_pod, wiring};
use api::{Amounts, ClientGate, EtcdClusterSpec, Quantity};

const ROSTER_DIR: &str = "/etc/etcd-launcher/roster";

pub struct Template<'a> {
    pub names: &'a Names,
    pub spec: &'a EtcdClusterSpec,
    pub version: Version,
    pub image: String,
    /// For etcd.
    pub flags: Vec<String>,
    pub default_launcher_image: &'a str,
    /// The platform gives the pod its user and group, as OpenShift does.
    pub has_assigned_ids: bool,
    /// From `kubectl rollout restart`.
    pub restarted_at: Option<String>,
}

impl Template<'_> {
    fn launcher_image(&self) -> &str {
        self.spec
            .launcher_image
            .as_deref()
            .unwrap_or(self.default_launcher_image)
    }

    fn has_gate(&self) -> bool {
        self.spec.client_gate == ClientGate::Enabled
    }

    /// Only the gate can have clients log in again after a change of users. A launcher that the user
    /// has named may be too old for it.
    fn needs_gate(&self) -> bool {
        let spec = self.spec;
        spec.auth
            .as_ref()
            .is_some_and(|it| it.enabled == Some(true))
            && !spec.tls.client.requires_certificates()
            && spec.launcher_image.is_none()
    }

    fn has_password_in_environment(&self) -> bool {
        let needs = pod_needs(self.names, &self.spec.tls, self.spec.auth.as_ref());
        needs.env.iter().any(|var| var.value_from.is_some())
    }

    /// The value of the annotation [`FIELDS`]. It decides nothing.
    fn fields(&self) -> String {
        let spec = self.spec;
        let fields = [
            ("version", json!(self.version)),
            ("image", json!(spec.image)),
            ("imageRepository", json!(spec.image_repository)),
            ("resources", json!(spec.resources)),
            (
                "config",
                json!(Some(&spec.config).filter(|it| !it.is_empty())),
            ),
            ("podTemplate", json!(spec.pod_template)),
            (
                "storage.size",
                json!(
                    spec.storage
                        .size
                        .as_ref()
                        .filter(|_| spec.storage.ephemeral)
                ),
            ),
            ("clientGate", json!(self.has_gate().then_some(true))),
            (
                "auth.enabled",
                json!(self.has_password_in_environment().then_some(true)),
            ),
            ("restartedAt", json!(self.restarted_at)),
        ];
        let set = fields.iter().filter(|(_, value)| !value.is_null());
        let entries = set.map(|(name, value)| {
            format!(
                "{name}={:.8}",
                transport::digest(value.to_string().as_bytes())
            )
        });
        Vec::from_iter(entries).join(",")
    }

    /// Covers the user's settings and not the rendered pod, so that a controller that renders
    /// them differently restarts nothing.
    fn settings(&self) -> String {
        let spec = self.spec;
        let login = self.has_password_in_environment();
        let modes = (
            spec.tls.client.mode(),
            spec.tls.client.client_certificates,
            spec.tls.peer.mode(),
        );
        let mut settings = json!([
            self.image,
            self.version,
            spec.resources,
            modes,
            login,
            self.restarted_at
        ]);
        // A setting counts only where it is used, so that a release that adds one restarts nothing.
        let limit = spec
            .storage
            .size
            .as_ref()
            .filter(|_| spec.storage.ephemeral);
        let flags = Some(&self.flags).filter(|flags| !flags.is_empty());
        let optional = [
            ("flags", json!(flags)),
            ("podTemplate", json!(spec.pod_template)),
            ("sizeLimit", json!(limit)),
            ("clientGate", json!(self.has_gate().then_some(true))),
        ];
        if let Some(settings) = settings.as_array_mut() {
            settings.extend(
                optional
                    .iter()
                    .filter(|(_, value)| !value.is_null())
                    .map(|entry| json!(entry)),
            );
        }
        transport::digest(settings.to_string().as_bytes())
    }

    pub fn wanted_pods(&self) -> Result<WantedPods, String> {
        let (settings, fields) = (self.settings(), self.fields());
        let ours = self.render(&settings, &fields);
        Ok(WantedPods {
            template: Some(match &self.spec.pod_template {
                Some(theirs) => wiring::pod(&ours, theirs)?,
                None => ours,
            }),
            settings,
            fields,
            launcher_image: self.launcher_image().into(),
            launcher_is_chosen: self.spec.launcher_image.is_some(),
            version: Some(self.version),
        })
    }

    fn render(&self, settings: &str, fields: &str) -> Value {
        let Template { names, spec, .. } = self;
        let tls = pod_needs(names, &spec.tls, spec.auth.as_ref());
        let mut labels = member_labels(names);
        labels["app.kubernetes.io/name"] = "etcd".into();
        let mut annotations = json!({
            SETTINGS: settings,
            FIELDS: fields,
            VERSION: self.version,
            LAUNCHER_IMAGE: self.launcher_image(),
            "kubectl.kubernetes.io/default-container": "etcd",
        });
        // An autoscaler leaves a node alone while a pod there has an emptyDir that this does not name.
        annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"] =
            json!(if spec.storage.ephemeral {
                "launcher,data"
            } else {
                "launcher"
            });
        if self.has_assigned_ids {
            annotations[ASSIGNED_IDS] = "true".into();
        }
        if let Some(time) = &self.restarted_at {
            annotations[RESTARTED_AT] = json!(time);
        }

        let mut volumes = vec![
            json!({"name": "launcher", "emptyDir": {}}),
            json!({"name": "roster", "configMap": {"name": names.roster()}}),
            json!(tls.volume),
        ];
        if spec.storage.ephemeral {
            volumes.push(json!({"name": "data", "emptyDir": {"sizeLimit": spec.storage.size.as_ref().map(Quantity::to_string)}}));
        }
        let mut args = vec![
            format!("--roster={ROSTER_DIR}/{ROSTER_KEY}"),
            format!("--hints={ROSTER_DIR}/{HINTS_KEY}"),
            format!("--etcd-version={}", self.version),
        ];
        args.extend(tls.flags);
        args.extend((self.has_gate() || self.needs_gate()).then(|| "--client-gate".into()));
        if !self.flags.is_empty() {
            args.push("--".into());
            args.extend(self.flags.iter().cloned());
        }

        let probe = |path, period, timeout| {
            json!({
                "httpGet": {"path": path, "port": "launcher"},
                "periodSeconds": period,
                "timeoutSeconds": timeout,
                "failureThreshold": 3,
            })
        };
        // A member that moves to a new volume is to stay where it was, even beside the spare.
        let others = json!({
            "matchLabels": member_labels(names),
            "matchExpressions": [{"key": SPARE_LABEL, "operator": "DoesNotExist"}],
        });
        let apart = |weight, topology| {
            json!({
                "weight": weight,
                "podAffinityTerm": {"topologyKey": topology, "labelSelector": others},
            })
        };
        let install = json!({
            "name": "install-launcher",
            "image": self.launcher_image(),
            "imagePullPolicy": "IfNotPresent",
            "args": ["install", "--to", "/launcher"],
            // The same as etcd's, so that the pod keeps its QoS class and asks for no more.
            "resources": resources(spec),
            "securityContext": locked_container(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "launcher", "mountPath": "/launcher"}],
        });
        let mut etcd = json!({
            "name": "etcd",
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["/launcher/etcd-launcher", "run"],
            "args": args,
            "env": tls.env,
            "ports": PORTS.map(|(name, port)| json!({"name": name, "containerPort": port})),
            "readinessProbe": probe("/readyz", 1, 2),
            "livenessProbe": probe("/livez", 5, 15),
            "resources": resources(spec),
            "securityContext": locked_container(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                {"name": "data", "mountPath": "/var/lib/etcd"},
                {"name": "launcher", "mountPath": "/launcher", "readOnly": true},
                {"name": "launcher", "mountPath": "/etc/hosts", "subPath": "hosts"},
                {"name": "roster", "mountPath": ROSTER_DIR, "readOnly": true},
                tls.mount,
            ],
        });
        if let Some(mounts) = etcd["volumeMounts"]
            .as_array_mut()
            .filter(|_| !spec.tls.client.has_managed_logins())
        {
            // The first directory on the PATH gets an etcdctl that logs in as root.
            mounts.push(json!({"name": "launcher", "mountPath": "/usr/local/sbin", "subPath": "bin", "readOnly": true}));
        }
        json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "securityContext": locked_pod(self.has_assigned_ids),
                "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
                    apart(100, "kubernetes.io/hostname"),
                    apart(50, "topology.kubernetes.io/zone"),
                ]}},
                "initContainers": [install],
                "containers": [etcd],
                "volumes": volumes,
            },
        })
    }
}

fn resources(spec: &EtcdClusterSpec) -> Value {
    let asked = spec.resources.clone().unwrap_or_default();
    let (mut requests, limits) = (
        asked.requests.unwrap_or_default(),
        asked.limits.unwrap_or_default(),
    );
    // Beside a limit, Kubernetes defaults the request to it; ours might exceed it.
    for (request, limit, default) in [
        (&mut requests.cpu, &limits.cpu, "50m"),
        (&mut requests.memory, &limits.memory, "128Mi"),
    ] {
        if limit.is_none() {
            request.get_or_insert(Quantity::Text(default.into()));
        }
    }
    let render = |amounts: Amounts| -> Value {
        let all = [
            ("cpu", amounts.cpu),
            ("memory", amounts.memory),
            ("ephemeral-storage", amounts.ephemeral_storage),
        ];
        all.into_iter()
            .filter_map(|(name, amount)| Some((name, amount?.to_string())))
            .collect()
    };
    json!({"requests": render(requests), "limits": render(limits)})
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    fn template<'a>(
        names: &'a Names,
        spec: &'a EtcdClusterSpec,
        launcher: &'a str,
    ) -> Template<'a> {
        Template {
            names,
            spec,
            version: Version::new(3, 6, 17),
            image: "etcd:v3.6.17".into(),
            flags: Vec::new(),
            default_launcher_image: launcher,
            has_assigned_ids: false,
            restarted_at: None,
        }
    }

    fn pod(template: &Template<'_>, state: &str) -> Pod {
        let mut pod = template.render(&template.settings(), &template.fields());
        let container = json!({"name": "etcd", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": {state: {}}});
        pod["status"] = json!({"containerStatuses": [container]});
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn a_newer_default_launcher_replaces_only_a_pod_that_does_not_run() {
        let (names, spec) = (
            Names::new("demo", "apps", "corp.test"),
            EtcdClusterSpec::default(),
        );
        let (old, new) = (
            template(&names, &spec, "launcher:1"),
            template(&names, &spec, "launcher:2"),
        );
        assert!(!new.wanted_pods().unwrap().outdates(&pod(&old, "running")));
        assert!(new.wanted_pods().unwrap().outdates(&pod(&old, "waiting")));
    }

    #[test]
    fn only_settings_of_the_pod_itself_outdate_it() {
        let (names, spec) = (
            Names::new("demo", "apps", "corp.test"),
            EtcdClusterSpec::default(),
        );
        let running = pod(&template(&names, &spec, "launcher:1"), "running");
        let outdates = |spec: Value| {
            template(&names, &serde_json::from_value(spec).unwrap(), "launcher:1")
                .wanted_pods()
                .unwrap()
                .outdates(&running)
        };
        assert!(outdates(json!({"launcherImage": "launcher:2"})));
        assert!(outdates(json!({"resources": {"limits": {"cpu": 1}}})));
        assert!(!outdates(json!({"launcherImage": "launcher:1"})));
        assert!(!outdates(
            json!({"clusterSize": 5, "deletionPolicy": "Delete", "auth": {"enabled": true}})
        ));
    }

    /// If this fails, a controller upgrade would restart every cluster.
    #[test]
    fn the_digest_of_default_settings_is_the_same_in_every_release() {
        let (names, spec) = (
            Names::new("demo", "apps", "corp.test"),
            EtcdClusterSpec::default(),
        );
        let digested =
            r#"["etcd:v3.6.17","3.6.17",null,["Managed","Required","Managed"],false,null]"#;
        assert_eq!(
            template(&names, &spec, "any").settings(),
            transport::digest(digested.as_bytes())
        );
    }

    #[test]
    fn a_template_that_is_misspelt_or_breaks_the_wiring_is_refused_by_name() {
        let etcd = |mut fields: Value| {
            fields["name"] = "etcd".into();
            json!({"containers": [fields]})
        };
        let mount = |path| json!({"volumeMounts": [{"name": "x", "mountPath": path}]});
        let verdict = |pod: Value| {
            let spec = serde_json::from_value(json!({"podTemplate": {"spec": pod}})).unwrap();
            template(&Names::new("demo", "apps", "corp.test"), &spec, "any")
                .wanted_pods()
                .err()
        };
        for (pod, words) in [
            (
                json!({"toleration": [{}]}),
                "podTemplate.spec.toleration is no field",
            ),
            (
                json!({"tolerations": [{"key": 1}]}),
                "spec.tolerations[0].key: invalid type",
            ),
            (
                json!({"volumes": [{"$patch": "replace"}]}),
                "volumes[launcher]",
            ),
            (
                etcd(json!({"$patch": "delete"})),
                "containers[etcd] cannot be removed",
            ),
            (etcd(json!({"livenessProbe": null})), "livenessProbe"),
            (
                etcd(json!({"ports": [{"containerPort": 2379, "name": "x"}]})),
                "ports[client]",
            ),
            (etcd(mount("/launcher")), "volumeMounts[/launcher]"),
            (etcd(mount("/var/lib/etcd/data")), "would hide"),
        ] {
            let refusal = verdict(pod).unwrap_or_default();
            assert!(refusal.contains(words), "{words}: {refusal}");
        }
        assert_eq!(verdict(etcd(mount("/launcher2"))), None);
        assert_eq!(
            verdict(etcd(json!({"livenessProbe": {"periodSeconds": 9}}))),
            None
        );
    }

    #[test]
    fn a_default_request_never_exceeds_a_limit() {
        let spec =
            serde_json::from_value(json!({"resources": {"limits": {"memory": "64Mi"}}})).unwrap();
        assert_eq!(
            resources(&spec),
            json!({"requests": {"cpu": "50m"}, "limits": {"memory": "64Mi"}})
        );
    }
}
