//! Generates `docs/reference.md` from the definitions. `make manifests` rewrites it.

use std::collections::BTreeMap;

use membership::OWNED_FLAGS;
use serde_json::Value;

use super::crd;

const WIDTH: usize = 120;
const INTRODUCTION: &str = "\
# API reference

<!-- Generated from the types in api/src/resources by `make manifests`. Do not edit. -->

Every resource is namespaced, and has the `apiVersion` `etcdlauncher.io/v1alpha1`. `kubectl explain` prints the same
descriptions. [api.md](api.md) explains conditions, reasons and events. A field that is *required* must be set whenever
the object around it is. Durations are in weeks, days, hours, minutes and seconds: `90s`, `1h30m`, `30d`.
";

/// The fields whose type is used in several places, and gets a section of its own.
const SHARED: [(&str, &str); 2] = [("backup", "BackupSource"), ("store", "Store")];
/// A store that is read from has more rules, which go with BackupSource.
const SOURCE_STORE: &str = "the store of a source";
/// They take any field of a Kubernetes type, or any flag. Their schemas declare only what is refused.
const OPEN: [&str; 3] = ["config", "podTemplate", "serviceTemplate"];

#[derive(Default)]
struct Section {
    rows: Vec<String>,
    messages: Vec<String>,
}

#[derive(Default)]
struct Reference {
    sections: BTreeMap<String, Section>,
}

fn add(list: &mut Vec<String>, text: String) {
    if !list.contains(&text) {
        list.push(text);
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn escape(text: &str) -> String {
    let (mut escaped, mut is_code) = (String::new(), false);
    for c in text.chars() {
        is_code ^= c == '`';
        if c == '|' || (!is_code && "<*[".contains(c)) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

fn code(value: &Value) -> String {
    format!("`{}`", value.as_str().map_or(value.to_string(), Into::into))
}

fn kind_of(name: &str, schema: &Value) -> String {
    if let Some((_, title)) = SHARED.iter().find(|(field, _)| *field == name) {
        return format!("[{title}](#{})", title.to_lowercase());
    }
    if let Some(choices) = schema["enum"].as_array() {
        return choices.iter().map(code).collect::<Vec<_>>().join(", ");
    }
    match schema["type"].as_str() {
        _ if name == "conditions" => "list of Condition".into(),
        Some("array") => format!("list of {}", kind_of("", &schema["items"])),
        _ if schema["format"] == "date-time" => "time".into(),
        Some(kind) => kind.into(),
        // Its schema takes text only so that a rule can refuse it in better words.
        None if name == "clusterSize" => "integer".into(),
        None => "quantity".into(),
    }
}

impl Reference {
    fn section(&mut self, title: &str) -> &mut Section {
        self.sections.entry(title.into()).or_default()
    }

    fn rules(&mut self, title: &str, schema: &Value) {
        let rules = schema["x-kubernetes-validations"].as_array();
        for message in (rules.into_iter().flatten()).filter_map(|it| it["message"].as_str()) {
            let is_about = |flag: &&str| message.starts_with(&format!("config.{flag} "));
            let message = if OWNED_FLAGS.iter().any(is_about) {
                let flags = OWNED_FLAGS.join(", ");
                format!("config cannot have a flag that the launcher sets: {flags}")
            } else if message.contains("must be an object's name") {
                continue;
            } else {
                // A shared type's rules are the same wherever it is used.
                let at = message.find(".backup.store.");
                at.map_or(message, |at| &message[at + ".backup.".len()..])
                    .into()
            };
            add(&mut self.section(title).messages, message);
        }
    }

    fn rules_within(&mut self, title: &str, schema: &Value) {
        self.rules(title, schema);
        let children = properties(schema).map(|(_, child)| child);
        for child in children.chain(schema.get("items")) {
            self.rules_within(title, child);
        }
    }

    fn object(&mut self, title: &str, prefix: &str, schema: &Value) {
        self.rules(title, schema);
        for (name, field) in properties(schema) {
            let required = (schema["required"].as_array()).filter(|_| !title.ends_with("status"));
            let default = match &field["default"] {
                _ if required.is_some_and(|all| all.iter().any(|it| it == name)) => {
                    "required".into()
                }
                Value::Null | Value::Object(_) => String::new(),
                default => code(default),
            };
            let meaning = escape(field["description"].as_str().unwrap_or_default());
            let kind = kind_of(name, field);
            let row = format!("| `{prefix}{name}` | {kind} | {default} | {meaning} |");
            add(&mut self.section(title).rows, row.replace("|  |", "| |"));
            if let Some((_, shared)) = SHARED.iter().find(|(field, _)| field == name) {
                let is_source = title == "BackupSource";
                self.object(if is_source { SOURCE_STORE } else { shared }, "", field);
            } else if OPEN.contains(&name.as_str()) || name == "conditions" {
                self.rules_within(title, field);
            } else if let Some(items) = field.get("items") {
                self.rules(title, field);
                self.object(title, &format!("{prefix}{name}[]."), items);
            } else {
                self.object(title, &format!("{prefix}{name}."), field);
            }
        }
    }

    fn table(&mut self, title: &str) -> String {
        let section = self.section(title);
        let rows = section.rows.join("\n");
        let mut text = format!("| Field | Type | Default | Meaning |\n|---|---|---|---|\n{rows}\n");
        if !section.messages.is_empty() {
            text += "\nThe API server checks these rules, and refuses in these words:\n\n";
            text.extend(section.messages.iter().map(|it| wrap("- ", &escape(it))));
        }
        text
    }
}

fn wrap(bullet: &str, text: &str) -> String {
    let mut lines = vec![bullet.to_owned()];
    for word in text.split(' ') {
        let length = lines.last().map_or(0, |line| line.chars().count());
        if length + word.len() > WIDTH {
            lines.push(" ".repeat(bullet.len()));
        }
        if let Some(line) = lines.last_mut() {
            *line += &format!("{word} ");
        }
    }
    let ended = |line: &String| format!("{}\n", line.trim_end());
    lines.iter().map(ended).collect()
}

fn page() -> String {
    let (mut reference, mut page) = (Reference::default(), INTRODUCTION.to_owned());
    for definition in crd::definitions() {
        let kind = definition["spec"]["names"]["kind"]
            .as_str()
            .unwrap_or_default();
        let schema = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let about = escape(schema["description"].as_str().unwrap_or_default());
        page += &format!("\n## {kind}\n\n{}", wrap("", &about));
        reference.rules(&format!("{kind} spec"), schema);
        for part in ["spec", "status"] {
            let title = format!("{kind} {part}");
            reference.object(&title, "", &schema["properties"][part]);
            page += &format!("\n### {title}\n\n{}", reference.table(&title));
        }
    }
    let mut more = reference.section(SOURCE_STORE).messages.clone();
    more.retain(|it| !reference.section("Store").messages.contains(it));
    reference.section("BackupSource").messages.extend(more);
    for (_, title) in SHARED {
        page += &format!("\n## {title}\n\n{}", reference.table(title));
    }
    page
}

#[test]
fn the_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference.md");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == page();
    assert!(
        is_current,
        "docs/reference.md is stale: run `make manifests`"
    );
}

#[test]
fn it_has_fields_defaults_and_rules_of_every_depth() {
    let page = page();
    for text in [
        "| `clusterSize` | integer | `3` | The number of voting members",
        "| `tls.client.mode` | `Managed`, `Provided`, `Disabled` | `Managed` |",
        "| `members[].since` | time | |",
        "| `replaces` | string | required |",
        "- podTemplate.spec.hostNetwork cannot be set",
    ] {
        assert!(page.contains(text), "{text}");
    }
    assert_eq!(page.matches("| `encryptionKeySecretRef.key` |").count(), 1);
}
