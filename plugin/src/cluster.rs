//! The cluster that a command is about, and the objects that belong to it.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use api::names::{API_VERSION, CLUSTER_LABEL, COMPONENT_LABEL};
use api::{
    EtcdBackup, EtcdBackupSchedule, EtcdCluster, EtcdClusterSpec, EtcdClusterStatus, EtcdRestore,
    Reason,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use serde_json::{Value, json};

use crate::kubectl::{self, Kubectl};
use crate::parallel;
use crate::text::listed;

pub const CLUSTERS: &str = "etcdclusters.etcdlauncher.io";
pub const BACKUPS: &str = "etcdbackups.etcdlauncher.io";
pub const SCHEDULES: &str = "etcdbackupschedules.etcdlauncher.io";
pub const USERS: &str = "etcdusers.etcdlauncher.io";
pub const RESTORES: &str = "etcdrestores.etcdlauncher.io";

#[derive(Clone, Debug, clap::Args)]
pub struct Which {
    /// The EtcdCluster, if the namespace has more than one
    #[arg(id = "etcd-cluster", value_name = "CLUSTER")]
    pub name: Option<String>,
}

impl Which {
    pub fn find(&self, kubectl: &Kubectl) -> Result<Cluster> {
        let all: Vec<EtcdCluster> = kubectl.list(&[CLUSTERS]).context("listing EtcdClusters")?;
        if all.is_empty() {
            let everywhere = kubectl.run_briefly(&["get", CLUSTERS, "-A", "--output=json"]);
            let others = everywhere.and_then(|json| kubectl::items(&json));
            bail!(elsewhere(&others.unwrap_or_default()));
        }
        let object = choose(all, self.name.as_deref())?;
        Ok(Cluster::new(object, kubectl.flags.to_paste()))
    }
}

fn choose(mut all: Vec<EtcdCluster>, wanted: Option<&str>) -> Result<EtcdCluster> {
    let names = listed(all.iter().map(|it| name(&it.metadata)));
    let namespace = (all.first()).map_or(String::new(), |it| namespace(&it.metadata).into());
    let Some(wanted) = wanted else {
        let only = all.pop().filter(|_| all.is_empty());
        return only.with_context(|| format!("name one of the clusters in {namespace}: {names}"));
    };
    // As kubectl takes it: elcluster/demo.
    let wanted = wanted.split_once('/').map_or(wanted, |(_, name)| name);
    let found = all.into_iter().find(|it| name(&it.metadata) == wanted);
    found
        .with_context(|| format!("namespace {namespace} has no cluster {wanted:?}; it has {names}"))
}

fn elsewhere(others: &[EtcdCluster]) -> String {
    if others.is_empty() {
        return "this namespace has no EtcdCluster; choose another with -n".into();
    }
    let line =
        |it: &EtcdCluster| format!("\n  {} -n {}", name(&it.metadata), namespace(&it.metadata));
    let lines: String = others.iter().map(line).collect();
    format!("this namespace has no EtcdCluster; others have:{lines}")
}

pub fn name(metadata: &ObjectMeta) -> &str {
    metadata.name.as_deref().unwrap_or_default()
}

pub fn namespace(metadata: &ObjectMeta) -> &str {
    metadata.namespace.as_deref().unwrap_or_default()
}

/// A condition's reason and message, on one line.
pub fn explain(condition: &Condition) -> String {
    match condition.message.as_str() {
        "" => condition.reason.clone(),
        message => format!("{}: {message}", condition.reason),
    }
}

#[derive(Clone, Debug)]
pub struct Cluster {
    pub object: EtcdCluster,
    pub name: String,
    pub namespace: String,
    /// The user's options, for the commands that we suggest.
    options: String,
}

impl Cluster {
    pub fn new(object: EtcdCluster, options: String) -> Self {
        Self {
            name: name(&object.metadata).into(),
            namespace: namespace(&object.metadata).into(),
            object,
            options,
        }
    }

    pub fn spec(&self) -> &EtcdClusterSpec {
        &self.object.spec
    }

    pub fn status(&self) -> &EtcdClusterStatus {
        static NONE: LazyLock<EtcdClusterStatus> = LazyLock::new(Default::default);
        self.object.status.as_ref().unwrap_or(&NONE)
    }

    /// Whether the status describes this generation of the spec.
    pub fn is_observed(&self) -> bool {
        self.status().observed_generation == self.object.metadata.generation
    }

    pub fn is_ready(&self) -> bool {
        self.is_observed() && self.status().is("Ready")
    }

    pub fn reason(&self, condition: &str) -> Option<Reason> {
        self.status().reason(condition)
    }

    /// What stands between it and Ready.
    pub fn awaited(&self) -> String {
        let ready = self.status().condition("Ready");
        match ready.filter(|it| self.is_observed() && it.status != "True") {
            Some(ready) => explain(ready),
            None => "waiting for the controller".into(),
        }
    }

    /// `kubectl etcd VERB`, for this cluster.
    pub fn plugin(&self, verb: &str, rest: &str) -> String {
        let line = self.kubectl(&format!("etcd {verb} {}", self.name));
        format!("{line} {rest}").trim_end().into()
    }

    pub fn kubectl(&self, words: &str) -> String {
        self.kubectl_in(&self.namespace, words)
    }

    pub fn kubectl_in(&self, namespace: &str, words: &str) -> String {
        format!("kubectl {words} -n {namespace}{}", self.options)
    }

    /// The command that sets a switch in the spec to false.
    pub fn switch_off(&self, field: &str) -> String {
        let (name, patch) = (&self.name, json!({"spec": {field: false}}));
        self.kubectl(&format!("patch elcluster {name} --type=merge -p '{patch}'"))
    }

    /// Fails if the controller would not carry out a change now.
    pub fn ensure_awake(&self) -> Result<()> {
        let (state, field) = match self.spec() {
            spec if spec.paused => ("paused", "paused"),
            spec if spec.hibernate => ("hibernated", "hibernate"),
            _ => return Ok(()),
        };
        let command = self.switch_off(field);
        bail!("{self} is {state}. First run:\n  {command}")
    }

    /// For a new object or file.
    pub fn dated_name(&self, now: Timestamp) -> String {
        format!("{}-{}", self.name, now.strftime("%Y%m%d-%H%M%S"))
    }

    /// A resource of ours that is about this cluster.
    pub fn resource(&self, kind: &str, name: &str, mut spec: Value) -> Value {
        spec["clusterName"] = json!(self.name);
        json!({
            "apiVersion": API_VERSION,
            "kind": kind,
            "metadata": {"name": name, "namespace": self.namespace},
            "spec": spec,
        })
    }

    pub fn again(&self, kubectl: &Kubectl) -> Result<Cluster> {
        let object = kubectl.get::<EtcdCluster>(CLUSTERS, &self.name)?;
        let object = object.filter(|it| it.metadata.uid == self.object.metadata.uid);
        let object = object.with_context(|| format!("{self} has been deleted"))?;
        Ok(Cluster::new(object, self.options.clone()))
    }

    pub fn again_with_pods(&self, kubectl: &Kubectl) -> Result<(Cluster, Vec<Pod>)> {
        let (cluster, pods) = parallel::both(|| self.again(kubectl), || self.pods(kubectl));
        Ok((cluster?, pods?))
    }

    pub fn selector(&self) -> String {
        format!("--selector={CLUSTER_LABEL}={}", self.name)
    }

    fn members(&self) -> String {
        format!("{},{COMPONENT_LABEL}=member", self.selector())
    }

    pub fn pods(&self, kubectl: &Kubectl) -> Result<Vec<Pod>> {
        kubectl.list(&["pods", &self.members()])
    }

    pub fn claims(&self, kubectl: &Kubectl) -> Result<Vec<PersistentVolumeClaim>> {
        kubectl.list(&["persistentvolumeclaims", &self.members()])
    }

    pub fn schedules(&self, kubectl: &Kubectl) -> Result<Vec<EtcdBackupSchedule>> {
        let mut all: Vec<EtcdBackupSchedule> = kubectl.list(&[SCHEDULES])?;
        all.retain(|it| it.spec.cluster_name == self.name);
        Ok(all)
    }

    pub fn users(&self, kubectl: &Kubectl) -> Result<Vec<api::EtcdUser>> {
        let mut all: Vec<api::EtcdUser> = kubectl.list(&[USERS])?;
        all.retain(|it| it.spec.cluster_name == self.name);
        Ok(all)
    }

    /// Oldest first.
    pub fn backups(&self, kubectl: &Kubectl) -> Result<Vec<EtcdBackup>> {
        let mut all: Vec<EtcdBackup> = kubectl.list(&[BACKUPS])?;
        all.retain(|it| it.spec.cluster_name == self.name);
        all.sort_by_key(EtcdBackup::time);
        Ok(all)
    }

    /// Oldest first.
    pub fn restores(&self, kubectl: &Kubectl) -> Result<Vec<EtcdRestore>> {
        let mut all: Vec<EtcdRestore> = kubectl.list(&[RESTORES])?;
        all.retain(|it| it.spec.cluster_name == self.name);
        all.sort_by_key(|it| it.metadata.creation_timestamp.clone());
        Ok(all)
    }
}

impl std::fmt::Display for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples;

    fn chosen(names: &[&str], wanted: Option<&str>) -> String {
        let named = |name: &&str| {
            let mut object = samples::healthy().object;
            object.metadata.name = Some(name.to_string());
            object
        };
        match choose(names.iter().map(named).collect(), wanted) {
            Ok(object) => name(&object.metadata).into(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn only_the_sole_cluster_is_taken_without_a_name() {
        assert_eq!(chosen(&["a"], None), "a");
        assert_eq!(chosen(&["a", "b"], Some("etcd/a")), "a");
        assert_eq!(
            chosen(&["a", "b"], None),
            "name one of the clusters in apps: a, b"
        );
        assert_eq!(
            chosen(&["a"], Some("b")),
            "namespace apps has no cluster \"b\"; it has a"
        );
    }

    #[test]
    fn a_paused_cluster_is_refused_with_the_way_out() {
        let mut demo = samples::healthy();
        demo.ensure_awake().unwrap();
        demo.object.spec.paused = true;
        let error = demo.ensure_awake().unwrap_err().to_string();
        assert!(error.ends_with(r#"-p '{"spec":{"paused":false}}' -n apps"#));
    }
}
