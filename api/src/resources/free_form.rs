//! The schemas and rules of `config`, `podTemplate` and `serviceTemplate`.
//!
//! They take any field, which keeps the definition small. Only those that a rule refuses are
//! declared, because CEL sees no others.

use membership::OWNED_FLAGS;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::rules::{Rule, rule};

const OPEN: &str = "x-kubernetes-preserve-unknown-fields";

/// Each field's name, its type, and why a template cannot set it.
pub type Closed = &'static [(&'static str, &'static str, &'static str)];

pub const CLOSED_IN_POD: Closed = &[
    ("hostname", "string", "a member is known by its pod's name"),
    ("subdomain", "string", "a member is known by its pod's name"),
    (
        "setHostnameAsFQDN",
        "boolean",
        "a member is known by its pod's name",
    ),
    (
        "hostNetwork",
        "boolean",
        "a member needs a name and ports of its own",
    ),
    ("restartPolicy", "string", "a member is always restarted"),
    ("activeDeadlineSeconds", "integer", "a member runs for ever"),
];
pub const CLOSED_IN_SERVICE: Closed = &[
    ("selector", "object", "the Service leads to the members"),
    ("externalName", "string", "the Service leads to the members"),
    (
        "publishNotReadyAddresses",
        "boolean",
        "clients would reach members that cannot serve",
    ),
];
pub const CLOSED_IN_CONTAINER: Closed = &[
    ("image", "string", "use version, image or launcherImage"),
    ("command", "array", "give etcd's flags in config"),
    ("args", "array", "give etcd's flags in config"),
    ("resources", "object", "use spec.resources"),
];
/// The pod's lists of containers, each with the one that is ours.
pub const CONTAINERS: [(&str, &str); 2] = [
    ("containers", "etcd"),
    ("initContainers", "install-launcher"),
];
pub const VOLUMES: [&str; 4] = ["data", "launcher", "roster", "secrets"];
pub const PREFIX: &str = "etcdlauncher.io/";

fn open(description: &str, properties: Value) -> Value {
    json!({"type": "object", "description": description, OPEN: true, "properties": properties})
}

fn closed(fields: Closed, verdict: &str) -> Value {
    let declare = |(name, kind, why): &(&'static str, &str, &str)| {
        let mut schema = json!({"type": kind, "description": format!("{verdict}: {why}.")});
        match *kind {
            "array" => schema["items"] = json!({"type": "string"}),
            "object" => schema[OPEN] = true.into(),
            _ => {}
        }
        (*name, schema)
    };
    fields.iter().map(declare).collect()
}

fn named_list(description: &str, mut properties: Value) -> Value {
    properties["name"] = json!({"type": "string", "maxLength": 63, "description": "Its name."});
    json!({"type": "array", "description": description, "maxItems": 64, "items": open("", properties)})
}

fn template(spec: Value) -> Schema {
    let texts = json!({
        "type": "object",
        "description": format!("Added to ours. Keys under {PREFIX} are refused."),
        "maxProperties": 128,
        "additionalProperties": {"type": "string"},
    });
    let metadata = json!({
        "type": "object",
        "description": "Labels and annotations.",
        "properties": {"labels": texts, "annotations": texts},
    });
    json_schema!({"type": "object", "properties": {"metadata": metadata, "spec": spec}})
}

pub fn pod_template(_: &mut SchemaGenerator) -> Schema {
    let mut properties = closed(CLOSED_IN_POD, "Refused");
    for (list, ours) in CONTAINERS {
        properties[list] = named_list(
            &format!("Merged by name; ours is {ours}."),
            closed(CLOSED_IN_CONTAINER, &format!("Refused for {ours}")),
        );
    }
    let description = format!("More volumes; ours are {}.", VOLUMES.join(", "));
    properties["volumes"] = named_list(&description, json!({}));
    template(open(
        "Any field of a pod's spec, but see those below.",
        properties,
    ))
}

pub fn job_template(_: &mut SchemaGenerator) -> Schema {
    let description =
        "Any field of a pod's spec, such as serviceAccountName. Our container is named launcher.";
    template(json!({"type": "object", "description": description, OPEN: true}))
}

pub fn service_template(_: &mut SchemaGenerator) -> Schema {
    let properties = closed(CLOSED_IN_SERVICE, "Refused");
    template(open(
        "Any field of a Service's spec but those below.",
        properties,
    ))
}

pub fn config(_: &mut SchemaGenerator) -> Schema {
    let refused = json!({"description": "Refused: the launcher sets it.", OPEN: true});
    let properties: Value = OWNED_FLAGS
        .iter()
        .map(|name| (*name, refused.clone()))
        .collect();
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties})
}

/// A template's labels and annotations keep clear of ours.
pub fn key_rules(template: &str) -> [Rule; 2] {
    ["labels", "annotations"].map(|part| {
        rule(
            &format!("spec.{template}.metadata.{part}"),
            format!("self.all(key, !key.startsWith('{PREFIX}'))"),
            format!("{template}.metadata.{part} cannot have a key under {PREFIX}"),
        )
    })
}

pub fn rules() -> Vec<Rule> {
    let mut rules = Vec::new();
    for name in OWNED_FLAGS {
        // A field without a type is hidden from the type checker, but not at run time.
        rules.push(rule(
            "spec.config",
            format!("!has(dyn(self).{})", name.replace('-', "__dash__")),
            format!("config.{name} is set by the launcher; remove it"),
        ));
    }
    for (template, fields) in [
        ("podTemplate", CLOSED_IN_POD),
        ("serviceTemplate", CLOSED_IN_SERVICE),
    ] {
        rules.extend(key_rules(template));
        rules.extend(fields.iter().map(|(name, _, why)| {
            rule(
                &format!("spec.{template}.spec"),
                format!("!has(self.{name})"),
                format!("{template}.spec.{name} cannot be set: {why}"),
            )
        }));
    }
    for (list, ours) in CONTAINERS {
        rules.extend(CLOSED_IN_CONTAINER.iter().map(|(name, _, why)| {
            rule(
                &format!("spec.podTemplate.spec.{list}.[]"),
                format!("!has(self.name) || self.name != '{ours}' || !has(self.{name})"),
                format!("podTemplate cannot set {name} of the container {ours}: {why}"),
            )
        }));
    }
    rules.push(rule(
        "spec.podTemplate.spec.volumes.[]",
        format!("!has(self.name) || !(self.name in {VOLUMES:?})"),
        format!(
            "podTemplate cannot have a volume named as one of ours: {}",
            VOLUMES.join(", ")
        ),
    ));
    rules
}
