//! The CustomResourceDefinitions: each a derived schema, plus rules and printer columns.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::rules::Rule;
use super::{backup, cluster, restore, schedule, user};

pub fn definitions() -> [Value; 5] {
    [
        cluster::definition(),
        backup::definition(),
        schedule::definition(),
        restore::definition(),
        user::definition(),
    ]
}

/// `adjust` may change the derived schema.
pub(super) fn of<K: CustomResourceExt>(
    columns: Value,
    adjust: fn(&mut Value),
    rules: Vec<Rule>,
) -> Value {
    let mut crd = json!(K::crd());
    let version = &mut crd["spec"]["versions"][0];
    version["additionalPrinterColumns"] = columns;
    let schema = &mut version["schema"]["openAPIV3Schema"];
    adjust(schema);
    tidy(schema);
    for rule in rules {
        let list = &mut field(schema, &rule.field)["x-kubernetes-validations"];
        let mut entries = list.as_array().cloned().unwrap_or_default();
        entries.push(json!({"rule": rule.holds, "message": rule.message}));
        *list = entries.into();
    }
    crd
}

/// An `anyOf` that answers a number with `wanted`. A value of the wrong type never reaches the rules,
/// and only an enum gets words of ours into the API server's message. `maximum` ignores strings.
pub(super) fn no_number(wanted: &str) -> Value {
    json!([{"enum": [wanted]}, {"maximum": -1}])
}

/// For a printer column.
pub(super) fn condition_path(kind: &str, part: &str) -> String {
    format!(".status.conditions[?(@.type==\"{kind}\")].{part}")
}

/// The schema at a dotted path, where `[]` stands for a list's items.
pub(super) fn field<'a>(schema: &'a mut Value, path: &str) -> &'a mut Value {
    path.split_terminator('.')
        .fold(schema, |schema, name| match name {
            "[]" => &mut schema["items"],
            name => &mut schema["properties"][name],
        })
}

/// Without `nullable` the API server treats a null as an absent field, so no rule meets one.
fn tidy(schema: &mut Value) {
    let Some(node) = schema.as_object_mut() else {
        return;
    };
    node.retain(|key, value| match key.as_str() {
        "nullable" => false,
        // Kubernetes knows no unsigned formats, and warns about them.
        "format" => !value.as_str().is_some_and(|f| f.starts_with("uint")),
        _ => !value.is_null(),
    });
    if let Some(Value::Array(choices)) = node.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(text)) = node.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    if let Some(default) = node.get_mut("default") {
        drop_nulls(default);
    }
    if let Some(items) = node.get_mut("items") {
        tidy(items);
    }
    if let Some(Value::Object(properties)) = node.get_mut("properties") {
        properties.values_mut().for_each(tidy);
    }
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            if !property["description"].is_string() {
                found.push(path.clone());
            }
            undescribed(&path, property, found);
            undescribed(&path, &property["items"], found);
        }
    }

    /// `kubectl apply` keeps a copy in an annotation, and those hold 256 KiB together.
    #[test]
    fn the_definition_is_small_enough_for_kubectl_apply() {
        for crd in definitions() {
            assert!(crd.to_string().len() < 128 << 10);
        }
    }

    /// A rule on a misspelt path would show up here too, as a field of its own.
    #[test]
    fn every_field_has_a_description() {
        let mut found = Vec::new();
        for crd in definitions() {
            undescribed(
                "",
                &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
                &mut found,
            );
        }
        assert_eq!(found, Vec::<String>::new());
    }
}
