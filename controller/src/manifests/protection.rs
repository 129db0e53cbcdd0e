//! The admission policies behind `deletionProtection`.

use api::names::{API_VERSION, CLUSTER_LABEL, COMPONENT_LABEL, EXPENDABLE};
use serde_json::{Value, json};

use super::NAME;

pub fn policies() -> Vec<Value> {
    let rule = |group, resource, operation| json!({"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": [operation]});
    let member = json!({"matchLabels": {COMPONENT_LABEL: "member"}});
    let is_spared = format!(
        "oldObject.metadata.labels[?'{CLUSTER_LABEL}'].orValue('') != params.metadata.name \
         || oldObject.metadata.?annotations[?'{EXPENDABLE}'].orValue('') == 'true' \
         || request.userInfo.username.matches('^system:serviceaccount:[^:]+:{NAME}$')"
    );
    let is_harmless =
        "object.spec.clusterName != params.metadata.name || object.spec.source.type == 'Survivor'";
    let of = |rule| json!({"resourceRules": [rule]});
    let mut claims = of(rule("", "persistentvolumeclaims", "DELETE"));
    claims["objectSelector"] = member;
    [
        policy(
            "clusters",
            "oldObject",
            of(rule("etcdlauncher.io", "etcdclusters", "DELETE")),
            "false",
        ),
        policy("claims", "params", claims, &is_spared),
        policy(
            "restores",
            "params",
            of(rule("etcdlauncher.io", "etcdrestores", "CREATE")),
            is_harmless,
        ),
        policy(
            "namespaces",
            "params",
            of(rule("", "namespaces", "DELETE")),
            "false",
        ),
    ]
    .concat()
}

/// `cluster` is the variable that holds the EtcdCluster. As `params`, it is each one in the namespace.
fn policy(what: &str, cluster: &str, constraints: Value, is_allowed: &str) -> [Value; 2] {
    let (name, version) = (
        format!("{what}.deletion-protection.etcdlauncher.io"),
        "admissionregistration.k8s.io/v1",
    );
    let message = format!(
        r#"'the EtcdCluster ' + {cluster}.metadata.name + ' has deletionProtection; to lift it, run: kubectl -n ' + {cluster}.metadata.namespace + ' patch elcluster ' + {cluster}.metadata.name + " --type=merge -p '" + '{{"spec": {{"deletionProtection": false}}}}' + "'""#
    );
    let mut policy = json!({
        "matchConstraints": constraints,
        "validations": [{
            "expression": format!("!{cluster}.?spec.?deletionProtection.orValue(false) || {is_allowed}"),
            "messageExpression": message,
            "reason": "Forbidden",
        }],
    });
    let mut binding = json!({"policyName": name, "validationActions": ["Deny"]});
    if cluster == "params" {
        policy["paramKind"] = json!({"apiVersion": API_VERSION, "kind": "EtcdCluster"});
        // Or else nobody could delete a namespace while the API server does not know our kind.
        policy["failurePolicy"] = "Ignore".into();
        binding["paramRef"] = json!({"selector": {}, "parameterNotFoundAction": "Allow"});
    }
    [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        .map(|(kind, spec)| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}))
}
