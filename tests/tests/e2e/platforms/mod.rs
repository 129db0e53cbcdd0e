//! Other people's Kubernetes: policies, quotas, proxies, few nodes and tenants.

mod nodes;
mod policies;
mod stuck;
mod tenants;

use e2e::prelude::*;

use crate::plugin::Plugin;

const NO_WAIT: &str = "Next:\n";

/// Binds an admission policy to the pods that are created in the test's namespace.
async fn pod_policy(test: &Test, kind: &str, name: &str, mut spec: Value) -> Result<()> {
    let name = format!("{}-{name}", test.namespace);
    let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": test.namespace}});
    spec["matchConstraints"] = json!({"resourceRules": [pods], "namespaceSelector": here});
    let (mut binding, mut version) = (json!({"policyName": name}), "v1beta1");
    if kind == "Validating" {
        (binding["validationActions"], version) = (json!(["Deny"]), "v1");
    }
    for (suffix, spec) in [("", spec), ("Binding", binding)] {
        let kind = format!("{kind}AdmissionPolicy{suffix}");
        test.afterwards(&["kubectl", "delete", "--ignore-not-found", &kind, &name])?;
        let version = format!("admissionregistration.k8s.io/{version}");
        test.apply(
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}),
        )
        .await?;
    }
    Ok(())
}

/// Denies pods unless `holds`, and waits until that is in force for a bare pod with these labels.
async fn deny_unless(test: &Test, name: &str, holds: &str, labels: &str) -> Result<()> {
    let rule = json!({"expression": holds, "message": format!("breaks the rule {name}")});
    pod_policy(test, "Validating", name, json!({"validations": [rule]})).await?;
    wait("the policy to be in force", async || {
        let answer = try_pod(test, labels).await;
        let said = answer.unwrap_or_else(|refusal| refusal.to_string());
        ensure!(said.contains(&format!("rule {name}")), "{said}");
        Ok(())
    })
    .await
}

/// Returns the pod as admission leaves it.
async fn try_pod(test: &Test, labels: &str) -> Result<String> {
    let context = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    let own = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let container = json!({"name": "a", "image": "a", "securityContext": own});
    let pod = json!({"spec": {"securityContext": context, "containers": [container]}});
    let (pod, labels) = (format!("--overrides={pod}"), format!("--labels={labels}"));
    test.kubectl(&[
        "run",
        "a",
        "--image=a",
        "--dry-run=server",
        "-ojson",
        &pod,
        &labels,
    ])
    .await
}

/// Waits until the plugin's status of a cluster says all of these, and returns its last command.
async fn advice(plugin: &Plugin, cluster: &str, words: &[&str]) -> Result<String> {
    let ask = async || plugin.ok(&format!("status {cluster}"), words).await;
    let page = wait_within(Duration::from_secs(60), "the cause in status", ask).await?;
    ensure!(
        !page.contains("Next: wait") && !page.contains("etcd recover"),
        "{page}"
    );
    Ok(page.lines().last().unwrap_or_default().trim().into())
}
