//! The definition of `EtcdCluster`: its printer columns and its rules. `spec` and `status` have
//! the types.

use membership::MAX_SIZE;
use serde_json::{Value, json};

use super::crd::{self, condition_path, field};
use super::rules::{Rule, UNITS, is_span, lasts, matches, object_name, rule};
use super::version_rules::{version_changes, versions};
use super::{EtcdCluster, EtcdClusterSpec};

pub fn definition() -> Value {
    crd::of::<EtcdCluster>(columns(), loosen, rules())
}

fn columns() -> Value {
    let ready = |part| condition_path("Ready", part);
    json!([
        {"name": "Size", "type": "integer", "jsonPath": ".spec.clusterSize"},
        {"name": "Ready", "type": "integer", "jsonPath": ".status.readyMembers"},
        {"name": "Version", "type": "string", "jsonPath": ".status.currentVersion"},
        {"name": "Leader", "type": "string", "jsonPath": ".status.leader"},
        {"name": "State", "type": "string", "jsonPath": ready("reason")},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Cluster-ID", "type": "string", "jsonPath": ".status.clusterId", "priority": 1},
        {"name": "Message", "type": "string", "jsonPath": ready("message"), "priority": 1},
    ])
}

/// Lets an EtcdCluster go without a spec, and gives plain words to the usual mistakes of type.
fn loosen(schema: &mut Value) {
    if let Some(root) = schema.as_object_mut() {
        root.remove("required");
    }
    field(schema, "spec")["default"] = json!(EtcdClusterSpec::default());
    // As an integer, "three" would fail the type check before our rule could name the range.
    let size = field(schema, "spec.clusterSize");
    *size = json!({
        "description": size["description"],
        "default": size["default"],
        "x-kubernetes-int-or-string": true,
    });
    field(schema, "spec.version")["anyOf"] = crd::no_number("three numbers, such as 3.6.17");
}

fn rules() -> Vec<Rule> {
    let groups = [
        names(),
        size(),
        versions(),
        version_changes(),
        images(),
        storage(),
        resources(),
        durations(),
        security(),
        super::free_form::rules(),
        super::restore::backup_rules("spec.bootstrap.backup"),
    ];
    groups.into_iter().flatten().collect()
}

fn names() -> Vec<Rule> {
    let mut rules = vec![
        rule(
            "",
            "size(self.metadata.name) <= 52",
            "metadata.name must be at most 52 characters, because a StatefulSet of a longer name cannot label its pods",
        ),
        rule(
            "",
            matches("self.metadata.name", "[a-z][-a-z0-9]*"),
            "metadata.name must start with a letter and hold only a-z, 0-9 and '-', because it names a Service",
        ),
    ];
    let references = [
        "storage.storageClassName",
        "tls.client.secretName",
        "tls.peer.secretName",
        "tls.client.issuerRef.name",
        "tls.peer.issuerRef.name",
        "auth.rootPasswordSecretRef.name",
    ];
    rules.extend(references.map(|field| object_name(&format!("spec.{field}"))));
    rules
}

fn size() -> Vec<Rule> {
    let range = format!("clusterSize must be a whole number from 1 to {MAX_SIZE}");
    vec![
        rule(
            "spec.clusterSize",
            format!("type(self) == int && self >= 0 && self <= {MAX_SIZE}"),
            &range,
        ),
        rule(
            "spec.clusterSize",
            "type(self) != int || self != 0",
            format!("{range}; to stop all pods, set hibernate: true"),
        ),
        rule(
            "spec",
            "!self.storage.ephemeral || type(self.clusterSize) != int || self.clusterSize >= 3",
            "storage.ephemeral needs a clusterSize of at least 3, or one restart would lose the quorum for good",
        ),
    ]
}

fn images() -> Vec<Rule> {
    let repository = "([a-zA-Z0-9.-]+(:[0-9]+)?/)?[a-z0-9]+([._/-]+[a-z0-9]+)*";
    let image = format!("{repository}(:[a-zA-Z0-9_][a-zA-Z0-9_.-]*)?(@sha256:[0-9a-f]{{64}})?");
    let mut rules = vec![
        rule(
            "spec.imageRepository",
            matches("self", repository),
            "imageRepository must be a repository without tag or digest, such as gcr.io/etcd-development/etcd",
        ),
        rule(
            "spec",
            "!has(self.image) || !has(self.imageRepository)",
            "set image or imageRepository, not both",
        ),
        rule(
            "spec",
            "!has(self.image) || has(self.version)",
            "image needs version, which says what etcd it holds",
        ),
    ];
    rules.extend(["image", "launcherImage"].map(|field| {
        rule(
            &format!("spec.{field}"),
            matches("self", &image),
            format!("{field} must be an image reference: repository[:tag][@sha256:digest]"),
        )
    }));
    rules
}

fn at_least(quantity: &str, number: u64) -> String {
    format!(
        "type(self) == int ? self >= {number} : isQuantity(self) && !quantity(self).isLessThan(quantity('{quantity}'))"
    )
}

fn storage() -> Vec<Rule> {
    let size = |of: &str| {
        format!(
            "(!has({of}.size) ? quantity('8Gi') : type({of}.size) == int ? quantity('0').add(int({of}.size)) : quantity({of}.size))"
        )
    };
    let [old, new] = ["oldSelf", "self"].map(size);
    vec![
        rule(
            "spec.storage.size",
            at_least("256Mi", 256 << 20),
            "storage.size must be a quantity of at least 256Mi, such as 8Gi: etcd's log alone takes 128Mi",
        ),
        rule(
            "spec.storage",
            "!self.ephemeral || !has(self.storageClassName)",
            "storage.ephemeral cannot have a storageClassName",
        ),
        rule(
            "spec.storage.ephemeral",
            "self == oldSelf",
            "storage.ephemeral is immutable",
        ),
        rule(
            "spec.storage",
            format!(
                "!self.ephemeral || !has(self.size) || has(oldSelf.size) && !{new}.isLessThan({old})"
            ),
            "storage.size cannot be lowered with storage.ephemeral",
        ),
        rule(
            "spec",
            "!self.hibernate || !self.storage.ephemeral",
            "hibernate cannot be set with storage.ephemeral: the data would go with the pods",
        ),
    ]
}

fn resources() -> Vec<Rule> {
    let mut rules = Vec::new();
    for (name, least, number, example) in [
        ("cpu", "1m", 1, "500m"),
        ("memory", "1Mi", 1 << 20, "1Gi"),
        ("ephemeral-storage", "1Mi", 1 << 20, "1Gi"),
    ] {
        for side in ["requests", "limits"] {
            rules.push(rule(
                &format!("spec.resources.{side}.{name}"),
                at_least(least, number),
                format!("resources.{side}.{name} must be a quantity of at least {least}, such as {example}"),
            ));
        }
        let [request, limit] = ["requests", "limits"]
            .map(|side| format!("self.{side}.{}", name.replace('-', "__dash__")));
        let usable =
            |value: &str| format!("has({value}) && (type({value}) == int || isQuantity({value}))");
        let amount = |value: &str| {
            format!("(type({value}) == int ? quantity('0').add(int({value})) : quantity({value}))")
        };
        rules.push(rule(
            "spec.resources",
            format!(
                "!(has(self.requests) && has(self.limits) && {} && {} && {}.isGreaterThan({}))",
                usable(&request),
                usable(&limit),
                amount(&request),
                amount(&limit)
            ),
            format!("resources.requests.{name} must not exceed resources.limits.{name}"),
        ));
    }
    rules
}

fn durations() -> Vec<Rule> {
    let mut rules = vec![
        rule(
            "spec.deadMemberTimeout",
            format!("{} || {}", matches("self", "(?i)never"), is_span(5)),
            format!(
                "deadMemberTimeout must be Never, or a duration of at least 5s {UNITS}, such as 10m"
            ),
        ),
        lasts("spec.dnsCacheTime", 0, "30s"),
    ];
    rules.extend(
        [
            ("caLifetime", 30),
            ("certificateLifetime", 10),
            ("caOverlap", 0),
        ]
        .map(|(field, least)| lasts(&format!("spec.tls.{field}"), least, "30d")),
    );
    rules
}

fn security() -> Vec<Rule> {
    let host = "[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?";
    let mut rules = vec![
        rule(
            "spec.tls.client.clientCertificates",
            "self == oldSelf",
            "tls.client.clientCertificates is immutable",
        ),
        rule(
            "spec.tls.client.extraSANs.[]",
            matches(
                "self",
                &format!("(([*][.])?{host}([.]{host})*|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*)"),
            ),
            "each of tls.client.extraSANs must be a DNS name or an IP address, without scheme or port",
        ),
        rule(
            "spec.tls.client",
            "self.mode == 'Managed' || has(self.issuerRef) || !has(self.extraSANs) || size(self.extraSANs) == 0",
            "tls.client.extraSANs can be set only with mode Managed, or with issuerRef",
        ),
        rule(
            "spec.auth.rootPasswordSecretRef.key",
            matches("self", "[-._a-zA-Z0-9]+"),
            "auth.rootPasswordSecretRef.key must be a Secret's key: letters, digits, '-', '_' and '.'",
        ),
    ];
    for side in ["client", "peer"] {
        let (path, mode) = (format!("spec.tls.{side}"), |of| {
            format!("(has({of}.issuerRef) ? 'Provided' : {of}.mode)")
        });
        rules.push(rule(
            &path,
            format!("{} == {}", mode("self"), mode("oldSelf")),
            format!("tls.{side}.mode is immutable, and issuerRef counts as Provided"),
        ));
        rules.push(rule(
            &path,
            "has(self.issuerRef) || (self.mode == 'Provided') == has(self.secretName)",
            format!("tls.{side}.secretName must be set with mode Provided, and only then"),
        ));
        rules.push(rule(
            &path,
            "!has(self.issuerRef) || self.mode != 'Disabled' && !has(self.secretName)",
            format!("tls.{side}.issuerRef cannot be set with secretName, or with mode Disabled"),
        ));
    }
    rules
}
