//! A handle on one cluster, and what it does with the EtcdCluster object.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Event;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use transport::Credentials;

use crate::etcd::ClientTls;
use crate::pods::is_serving;
use crate::status::Condition;
use crate::watch::PodWatch;
use crate::{Status, resources, wait};

/// Pods are named by their ordinal throughout.
#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    pub namespace: String,
    /// The kubeconfig's context, if this is not the lab.
    pub context: Option<String>,
    pub(crate) client: Client,
    pub(crate) watch: Arc<PodWatch>,
    pub(crate) tls: ClientTls,
    pub(crate) login: Option<(String, String)>,
    pub(crate) last_credentials: Arc<Mutex<Option<Credentials>>>,
    pub(crate) may_restart: Arc<Mutex<BTreeSet<usize>>>,
}

impl Cluster {
    pub(crate) fn new(client: Client, watch: Arc<PodWatch>, namespace: &str, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            context: None,
            client,
            watch,
            tls: ClientTls::Secret(format!("{name}-client")),
            login: None,
            last_credentials: Arc::default(),
            may_restart: Arc::default(),
        }
    }

    /// The API of one kind of object in this cluster's namespace.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// The API of this namespace's EtcdClusters.
    pub fn objects(&self) -> Api<DynamicObject> {
        resources(&self.client, &self.namespace, "EtcdCluster")
    }

    /// The EtcdCluster of this name with the given spec.
    pub fn manifest(&self, spec: Value) -> Value {
        json!({
            "apiVersion": "etcdlauncher.io/v1alpha1",
            "kind": "EtcdCluster",
            "metadata": {"name": self.name},
            "spec": spec,
        })
    }

    pub async fn create(&self, spec: Value) -> Result<()> {
        let object = serde_json::from_value(self.manifest(spec))?;
        let created = self.objects().create(&PostParams::default(), &object).await;
        created
            .map(drop)
            .with_context(|| format!("creating {}", self.name))
    }

    /// Merges these fields into the spec; `null` removes one.
    pub async fn patch(&self, spec: Value) -> Result<()> {
        let patch = Patch::Merge(json!({"spec": spec}));
        let patched = self
            .objects()
            .patch(&self.name, &PatchParams::default(), &patch)
            .await;
        patched
            .map(drop)
            .with_context(|| format!("patching {} with {spec}", self.name))
    }

    /// Sets `clusterSize`, and waits until the cluster is Ready with exactly that many voters.
    pub async fn resize(&self, size: usize) -> Result<Status> {
        self.patch(json!({"clusterSize": size})).await?;
        let status = self.ready().await?;
        let members = self.members().await?;
        ensure!(
            self.are_voters(&members, size),
            "Ready at size {size}, but etcd lists {members:?}"
        );
        Ok(status)
    }

    /// Deletes the EtcdCluster, and waits until its pods are gone.
    pub async fn delete(&self) -> Result<()> {
        self.objects()
            .delete(&self.name, &DeleteParams::default())
            .await?;
        self.wait_for_pods(0).await
    }

    /// The whole EtcdCluster.
    pub async fn object(&self) -> Result<Value> {
        Ok(serde_json::to_value(self.objects().get(&self.name).await?)?)
    }

    pub async fn status(&self) -> Result<Status> {
        let object = self.objects().get(&self.name).await?;
        let status = object
            .data
            .get("status")
            .context("there is no status yet")?;
        let mut status =
            serde_json::from_value::<Status>(status.clone()).context("reading the status")?;
        status.generation = object.metadata.generation.unwrap_or_default();
        Ok(status)
    }

    /// Waits for a status of the current generation that passes the check.
    pub async fn wait_status(&self, what: &str, check: impl Fn(&Status) -> bool) -> Result<Status> {
        wait(what, async || {
            let status = self.status().await?;
            ensure!(
                status.observed_generation == status.generation,
                "the status is of an older spec"
            );
            ensure!(check(&status), "the status says:\n{}", status.text());
            Ok(status)
        })
        .await
    }

    /// Waits until a condition has the given truth.
    pub async fn wait_condition(&self, kind: &str, truth: bool) -> Result<Condition> {
        let wanted = if truth { "True" } else { "False" };
        let check = |status: &Status| status.condition(kind).is_ok_and(|it| it.status == wanted);
        let status = self.wait_status(&format!("{kind}={wanted}"), check).await?;
        status.condition(kind).cloned()
    }

    /// Waits until the reasons and messages in status contain all of these.
    pub async fn wait_status_says(&self, words: &[&str]) -> Result<Status> {
        let check = |status: &Status| words.iter().all(|word| status.text().contains(word));
        self.wait_status(&format!("status to say {words:?}"), check)
            .await
    }

    /// Waits until the cluster is Ready at this generation. Status lags a fault, so every member's
    /// pod must be ready too, and etcd must list the same members.
    pub async fn ready(&self) -> Result<Status> {
        wait(&format!("{} to be Ready", self.name), async || {
            let status = self.status().await?;
            ensure!(
                status.observed_generation == status.generation,
                "the status is of an older spec"
            );
            ensure!(status.is("Ready"), "the status says:\n{}", status.text());
            let pods = self.pods().await?;
            let members = self.members().await?;
            ensure!(
                members.len() == status.members.len(),
                "etcd lists {members:?}, unlike status"
            );
            for member in &members {
                let id = |hex: &String| u64::from_str_radix(hex, 16) == Ok(member.id);
                let listed = status
                    .members
                    .iter()
                    .any(|it| it.id.as_ref().is_some_and(id));
                ensure!(
                    listed && !member.learner,
                    "etcd lists {member:?}, unlike status"
                );
                let pod = pods
                    .iter()
                    .find(|pod| pod.metadata.name.as_ref() == Some(&member.name));
                ensure!(
                    pod.is_some_and(is_serving),
                    "pod {} is not ready",
                    member.name
                );
            }
            Ok(status)
        })
        .await
    }

    /// The events about the EtcdCluster.
    pub async fn events(&self) -> Result<Vec<Event>> {
        let fields = format!(
            "involvedObject.kind=EtcdCluster,involvedObject.name={}",
            self.name
        );
        Ok(self
            .api::<Event>()
            .list(&ListParams::default().fields(&fields))
            .await?
            .items)
    }
}
