//! Merges a user's template over what we render, as Kubernetes' strategic merge patch does.

use serde_json::{Map, Value};

const DIRECTIVE: &str = "$patch";

/// The key by which a list's items are matched. Of the lists that we render, only these have one.
fn merge_key(field: &str, ours: &[Value]) -> Option<&'static str> {
    match field {
        "containers" | "initContainers" | "volumes" | "env" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "ports" if ours.iter().any(|port| port.get("port").is_some()) => Some("port"),
        "ports" => Some("containerPort"),
        _ => None,
    }
}

pub fn merge(ours: &Value, theirs: &Value) -> Value {
    field("", "", ours, theirs)
}

fn field(parent: &str, name: &str, ours: &Value, theirs: &Value) -> Value {
    match theirs {
        Value::Object(fields) => {
            let directive = theirs[DIRECTIVE].as_str();
            let mut merged = match (directive, ours) {
                (Some("delete"), _) => return Map::new().into(),
                (None, Value::Object(ours)) => ours.clone(),
                _ => Map::new(),
            };
            let is_applied = |key: &str| key == DIRECTIVE && directive == Some("replace");
            for (key, value) in fields.iter().filter(|(key, _)| !is_applied(key)) {
                let under = merged.remove(key).unwrap_or_default();
                if !value.is_null() {
                    merged.insert(key.clone(), field(name, key, &under, value));
                }
            }
            merged.into()
        }
        Value::Array(items) => list(name, ours.as_array().map_or(&[], Vec::as_slice), items),
        // The API takes a bare number for a quantity, and our types do not.
        Value::Number(number)
            if ["requests", "limits", "overhead"].contains(&parent)
                || ["sizeLimit", "divisor"].contains(&name) =>
        {
            number.to_string().into()
        }
        _ => theirs.clone(),
    }
}

fn list(name: &str, ours: &[Value], theirs: &[Value]) -> Value {
    let is_replace = |item: &Value| {
        item[DIRECTIVE] == "replace" && item.as_object().is_some_and(|it| it.len() == 1)
    };
    let given = (theirs.iter()).filter(|item| !is_replace(item) && item[DIRECTIVE] != "delete");
    let Some(key) = merge_key(name, ours).filter(|_| !theirs.iter().any(is_replace)) else {
        return given
            .map(|item| field("", "", &Value::Null, item))
            .collect();
    };
    let mut untouched = (ours.iter().enumerate())
        .filter(|(_, our)| !theirs.iter().any(|item| item[key] == our[key]))
        .peekable();
    let mut merged = Vec::new();
    // As with kubectl, new items go before those that the patch does not name.
    for item in given {
        let place = ours.iter().position(|our| our[key] == item[key]);
        while let Some((_, our)) = untouched.next_if(|(at, _)| Some(*at) < place) {
            merged.push(our.clone());
        }
        merged.push(field(
            "",
            "",
            place.map_or(&Value::Null, |at| &ours[at]),
            item,
        ));
    }
    merged.extend(untouched.map(|(_, our)| our.clone()));
    merged.into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keyed_lists_merge_and_others_are_replaced() {
        let ours = json!({"containers": [{"name": "a"}, {"name": "b", "args": [1], "x": 1}]});
        let theirs = json!({"containers": [{"name": "c"}, {"name": "b", "args": [2]}]});
        assert_eq!(
            merge(&ours, &theirs),
            json!({"containers": [{"name": "c"}, {"name": "a"}, {"name": "b", "args": [2], "x": 1}]})
        );
    }

    #[test]
    fn null_and_directives_remove_what_is_ours() {
        let ours = json!({"a": 1, "b": {"x": 1}, "c": {"x": 1}, "env": [{"name": "E"}]});
        let theirs = json!({
            "a": null,
            "b": {"$patch": "replace", "y": 2},
            "c": {"$patch": "delete"},
            "env": [{"name": "E", "$patch": "delete"}],
            "limits": {"cpu": 1},
        });
        assert_eq!(
            merge(&ours, &theirs),
            json!({"b": {"y": 2}, "c": {}, "env": [], "limits": {"cpu": "1"}})
        );
    }
}
