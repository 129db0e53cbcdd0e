//! Asking for backups, schedules and restores, and waiting for their status.

use anyhow::{Context, Result, ensure};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::{Test, wait};

/// The API of one of our kinds in a namespace.
pub fn resources(client: &Client, namespace: &str, kind: &str) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("etcdlauncher.io", "v1alpha1", kind);
    Api::namespaced_with(client.clone(), namespace, &ApiResource::from_gvk(&kind))
}

/// A condition in a status, or null.
pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions
        .find(|it| it["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// Whether a condition has this reason, and these words in its message.
pub fn says(status: &Value, kind: &str, reason: &str, words: &str) -> bool {
    let found = condition(status, kind);
    found["reason"] == reason
        && found["message"]
            .as_str()
            .is_some_and(|it| it.contains(words))
}

impl Test {
    /// Makes or changes a Secret with these texts.
    pub async fn secret(&self, name: &str, texts: Value) -> Result<()> {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": texts});
        self.apply(secret).await.map(drop)
    }

    /// The API of one of our kinds in this namespace.
    pub fn resources(&self, kind: &str) -> Api<DynamicObject> {
        resources(&self.client, &self.namespace, kind)
    }

    /// Creates one of our resources, for the cluster `demo` unless the spec names another.
    pub async fn request(&self, kind: &str, name: &str, mut spec: Value) -> Result<()> {
        if spec["clusterName"].is_null() {
            spec["clusterName"] = "demo".into();
        }
        let object = json!({"apiVersion": "etcdlauncher.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let (api, object) = (self.resources(kind), serde_json::from_value(object)?);
        let created = api.create(&PostParams::default(), &object).await;
        created
            .map(drop)
            .with_context(|| format!("creating {kind} {name}"))
    }

    /// Waits for a status of one of our resources that passes the check.
    pub async fn wait_resource(
        &self,
        kind: &str,
        name: &str,
        what: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        wait(&format!("{kind} {name} {what}"), async || {
            let status = self.resources(kind).get(name).await?.data["status"].take();
            ensure!(check(&status), "its status is {status}");
            Ok(status)
        })
        .await
    }

    /// Waits until a backup or a restore has succeeded or failed, and returns its status.
    pub async fn ended(&self, kind: &str, name: &str) -> Result<Value> {
        let is_over = |it: &Value| it["phase"] == "Succeeded" || it["phase"] == "Failed";
        self.wait_resource(kind, name, "to end", is_over).await
    }

    pub async fn backup_ended(&self, name: &str) -> Result<Value> {
        self.ended("EtcdBackup", name).await
    }

    /// As [`Self::backup_ended`], and fails unless it succeeded.
    pub async fn backup_succeeded(&self, name: &str) -> Result<Value> {
        let status = self.backup_ended(name).await?;
        ensure!(status["phase"] == "Succeeded", "backup {name}: {status}");
        Ok(status)
    }

    /// Backs up the cluster `demo`, and returns the status of the EtcdBackup.
    pub async fn backup(&self, name: &str, store: &Value) -> Result<Value> {
        self.request("EtcdBackup", name, json!({"store": store}))
            .await?;
        self.backup_succeeded(name).await
    }
}
