//! `move-in --service`: sends the source's clients to the new members.
//!
//! A Service steers only new connections, and a client has no reason to leave a fenced member. So the
//! source's pods are restarted as well.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use api::names::{CLUSTER_LABEL, COMPONENT_LABEL};
use api::{EtcdSource, SourceFacts, TlsMode};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use crate::cluster::{Cluster, name};
use crate::kubectl::Kubectl;
use crate::text::listed;

/// On the Service: its selector and ports as they were.
const BEFORE: &str = "etcdlauncher.io/before-move";
const CLIENT_PORT: i32 = 2379;

pub struct Redirect {
    name: String,
    before: Value,
    /// One patch, since the clients wait for it.
    forward: String,
    pods: Vec<String>,
}

impl Redirect {
    pub fn plan(
        cluster: &Cluster,
        kubectl: &Kubectl,
        wanted: &str,
        etcd: &EtcdSource,
        facts: &SourceFacts,
    ) -> Result<Redirect> {
        let service = kubectl.get::<Service>("services", wanted)?;
        let service = service.with_context(|| {
            format!("namespace {} has no Service {wanted:?}; a Service leads only to its own namespace's pods", cluster.namespace)
        })?;
        let mut redirect = Redirect::of(cluster, &service)?;
        takes_the_same_clients(cluster, etcd, facts)?;
        let labels: BTreeMap<String, String> =
            serde_json::from_value(redirect.before["selector"].clone())?;
        let selector =
            Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
        let pods: Vec<Pod> = kubectl.list(&["pods", &format!("--selector={selector}")])?;
        for pod in &pods {
            let mut volumes = pod.spec.iter().flat_map(|it| it.volumes.iter().flatten());
            let mut owners = pod.metadata.owner_references.iter().flatten();
            ensure!(
                volumes.any(|it| it.persistent_volume_claim.is_some())
                    && owners.any(|it| it.kind == "StatefulSet"),
                "pod {} is not a StatefulSet's with a claim, so restarting it could lose its data; \
                 go without --service, and point the clients here yourself",
                name(&pod.metadata)
            );
        }
        redirect.pods = pods.iter().map(|pod| name(&pod.metadata).into()).collect();
        let members = Vec::from_iter(api::pods::source::pods(facts, &cluster.namespace));
        let is_member = |pod: &&String| members.contains(&(&cluster.namespace, pod));
        if let Some(other) = redirect.pods.iter().find(|pod| !is_member(pod)) {
            bail!(
                "Service {wanted} leads to pod {other}, which no member of the source is named after"
            );
        }
        Ok(redirect)
    }

    fn of(cluster: &Cluster, service: &Service) -> Result<Redirect> {
        let (name, spec) = (
            name(&service.metadata),
            service.spec.clone().unwrap_or_default(),
        );
        ensure!(
            service
                .metadata
                .labels
                .as_ref()
                .is_none_or(|it| !it.contains_key(CLUSTER_LABEL)),
            "Service {name} is an EtcdCluster's, whose controller would point it back; go without --service"
        );
        ensure!(
            spec.cluster_ip.as_deref() != Some("None"),
            "Service {name} is headless. The source's members find each other by it, and its pods' \
             names cannot lead elsewhere; give such clients this cluster's endpoints"
        );
        ensure!(
            spec.selector.as_ref().is_some_and(|it| !it.is_empty()),
            "Service {name} has no selector, so its endpoints are yours to change"
        );
        let mut ports = spec.ports.clone().unwrap_or_default();
        let is_only = ports.len() == 1;
        let client = ports.iter_mut().find(|it| {
            let targets = [
                IntOrString::Int(CLIENT_PORT),
                IntOrString::String("client".into()),
            ];
            is_only
                || it.port == CLIENT_PORT
                || it
                    .target_port
                    .as_ref()
                    .is_some_and(|it| targets.contains(it))
        });
        let client = client.with_context(|| {
            format!("Service {name} has no port for clients, such as {CLIENT_PORT}")
        })?;
        client.target_port = Some(IntOrString::Int(CLIENT_PORT));
        let members = json!({CLUSTER_LABEL: cluster.name, COMPONENT_LABEL: "member"});
        let noted = (service
            .metadata
            .annotations
            .as_ref()
            .and_then(|it| it.get(BEFORE)))
        .filter(|_| json!(spec.selector) == members);
        let before = noted.map(|it| serde_json::from_str(it)).transpose()?;
        let before = before.unwrap_or(json!({"selector": spec.selector, "ports": spec.ports}));
        ensure!(
            before["selector"] != members,
            "Service {name} leads to {cluster} already"
        );
        // A merge keeps an old label unless it is null.
        let labels = spec
            .selector
            .iter()
            .flat_map(BTreeMap::keys)
            .map(String::as_str);
        let labels = labels.chain([CLUSTER_LABEL, COMPONENT_LABEL]);
        let selector = BTreeMap::from_iter(labels.map(|it| (it, &members[it])));
        let forward = json!({
            "metadata": {"annotations": {BEFORE: before.to_string()}},
            "spec": {"selector": selector, "ports": ports},
        });
        Ok(Redirect {
            name: name.into(),
            before,
            forward: forward.to_string(),
            pods: Vec::new(),
        })
    }

    pub fn describe(&self, cluster: &Cluster) -> String {
        format!(
            "Service {} will lead to the members of {cluster}. To end the connections that it has, these pods \
             are restarted, with their volumes: {}.\n\
             If Helm or Argo CD manages that Service, an upgrade or a sync points it back at the fenced source, \
             and removing the chart deletes it. Pause them, and move the clients to Service {} before you resume.",
            self.name,
            listed(&self.pods),
            cluster.name
        )
    }

    pub fn carry_out(&self, kubectl: &Kubectl) -> Result<()> {
        kubectl.run(&[
            "patch",
            "service",
            &self.name,
            "--type=merge",
            "--patch",
            &self.forward,
        ])?;
        let pods = Vec::from_iter(self.pods.iter().map(String::as_str));
        // A stopping etcd keeps its streams open for many seconds, in which short leases run out here.
        if !pods.is_empty() {
            kubectl.run(
                &[
                    &[
                        "delete",
                        "pods",
                        "--wait=false",
                        "--ignore-not-found",
                        "--grace-period=1",
                    ],
                    &pods[..],
                ]
                .concat(),
            )?;
        }
        Ok(())
    }

    pub fn undo(&self, cluster: &Cluster) -> String {
        let patch = patch(&self.before);
        let quoted = shlex::try_quote(&patch).unwrap_or_default();
        cluster.kubectl(&format!(
            "patch service {} --type=json --patch {quoted}",
            self.name
        ))
    }
}

/// A merge would keep the old selector's labels.
fn patch(spec: &Value) -> String {
    let replace =
        |field| json!({"op": "replace", "path": format!("/spec/{field}"), "value": spec[field]});
    json!(["selector", "ports"].map(replace)).to_string()
}

fn takes_the_same_clients(cluster: &Cluster, etcd: &EtcdSource, facts: &SourceFacts) -> Result<()> {
    let (spec, has_tls) = (
        cluster.spec(),
        etcd.endpoints.iter().any(|it| it.starts_with("https")),
    );
    let auth = spec.auth.clone().unwrap_or_default();
    let is_on = auth
        .enabled
        .or(cluster.status().auth_enabled.filter(|it| *it));
    let needed = match (has_tls, spec.tls.client.mode(), is_on) {
        (false, TlsMode::Managed | TlsMode::Provided, _) => {
            "tls.client.mode: Disabled, since they speak plain HTTP"
        }
        (true, TlsMode::Managed | TlsMode::Disabled, _) => {
            "tls.client.mode: Provided, with the source's CA and a certificate for the Service's names"
        }
        (_, _, Some(true)) if !facts.auth => "auth off, since they do not log in",
        (_, _, Some(false)) if facts.auth => {
            "auth.enabled true or unset, or anyone could read and write"
        }
        _ if auth.enabled == Some(true) && auth.root_password_secret_ref.is_none() => {
            "auth.rootPasswordSecretRef with the source's password, or root gets another"
        }
        _ => return Ok(()),
    };
    bail!("to take the same clients, {cluster} needs {needed}. Nothing was changed.")
}
