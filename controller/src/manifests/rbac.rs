//! What the controller may do, and what a namespace's users may do with our resources.

use serde_json::{Value, json};

use super::NAME;

pub fn everywhere(home: &str) -> [Value; 2] {
    grant(NAME, None, home, [own_rules(), node_rules()].concat())
}

pub fn within(namespace: &str, home: &str) -> [Value; 2] {
    grant(NAME, Some(namespace), home, own_rules())
}

/// The one cluster-wide right that a confined controller can use.
pub fn nodes(home: &str) -> [Value; 2] {
    grant(&format!("{NAME}-nodes-{home}"), None, home, node_rules())
}

/// The account, and its right to the Lease.
pub fn account(home: &str) -> [Value; 3] {
    let [role, binding] = grant(&format!("{NAME}-lease"), Some(home), home, lease_rules());
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": NAME, "namespace": home}});
    [role, binding, account]
}

/// Added to Kubernetes' own roles. Nobody may write status, which the controller believes.
pub fn users() -> [Value; 2] {
    let all =
        "etcdclusters etcdclusters/scale etcdbackups etcdbackupschedules etcdrestores etcdusers";
    let role = |name: &str, into: &[&str], verbs| {
        let label = |it| {
            (
                format!("rbac.authorization.k8s.io/aggregate-to-{it}"),
                "true",
            )
        };
        let labels: Value = into.iter().map(label).collect();
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": format!("etcd-launcher-{name}"), "labels": labels},
            "rules": [rule("etcdlauncher.io", all, verbs)],
        })
    };
    [
        role("view", &["admin", "edit", "view"], "get list watch"),
        role(
            "edit",
            &["admin", "edit"],
            "create update patch delete deletecollection",
        ),
    ]
}

/// `resources` and `verbs` are separated by spaces.
fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let [resources, verbs] = [resources, verbs].map(|it| Vec::from_iter(it.split(' ')));
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

fn own_rules() -> Vec<Value> {
    // Of what we render we delete only workloads, but OwnerReferencesPermissionEnforcement asks
    // for that verb before it lets us change an object's owner, as deletionPolicy does.
    let rendered = "get list watch create patch delete";
    let ours = |resources, verbs| rule("etcdlauncher.io", resources, verbs);
    let core = |resources, verbs| rule("", resources, verbs);
    let statuses = "etcdclusters/status etcdbackups/status etcdbackupschedules/status etcdrestores/status etcdusers/status";
    vec![
        ours("etcdclusters etcdbackupschedules etcdusers", "list watch"),
        ours("etcdbackups", rendered),
        ours("etcdrestores", "list watch patch"),
        ours(statuses, "update"),
        rule("batch", "jobs", "get list watch create delete"),
        rule("apps", "statefulsets deployments", rendered),
        rule("policy", "poddisruptionbudgets", rendered),
        core("services", rendered),
        core("configmaps", "get list watch create update patch delete"),
        core("secrets", "get list watch create update delete"),
        core("persistentvolumeclaims", "get list watch patch delete"),
        // Pods are created only as a dry run, to learn whether a template would be admitted.
        core("pods", "list watch create patch delete"),
        core("pods/eviction", "create"),
        core("events", "list create"),
        // Whether it accepts a user's Secret. In a Role, this covers that Role's own namespace.
        core("namespaces", "get"),
        rule("cert-manager.io", "certificates", "get create patch delete"),
    ]
}

fn lease_rules() -> Vec<Value> {
    let lease = |verbs| rule("coordination.k8s.io", "leases", verbs);
    let mut own = lease("get update");
    own["resourceNames"] = json!([crate::runtime::lease::NAME]);
    vec![own, lease("create")]
}

/// Needed only to replace members on dead nodes.
fn node_rules() -> Vec<Value> {
    vec![
        rule("", "nodes", "list watch"),
        rule("", "persistentvolumes", "get"),
    ]
}

fn grant(name: &str, namespace: Option<&str>, home: &str, rules: Vec<Value>) -> [Value; 2] {
    let (kind, metadata) = match namespace {
        Some(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
        None => ("ClusterRole", json!({"name": name})),
    };
    let version = "rbac.authorization.k8s.io/v1";
    [
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
        json!({
            "apiVersion": version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": home}],
        }),
    ]
}
