//! Decides whether a live object differs from what we render, and builds the patch that mends it.

use serde_json::{Value, json};

use api::names::{RENDERED, TEMPLATE};

/// Parts that are ours alone: whatever else is found in them is removed.
const EXCLUSIVE: [&str; 4] = ["/data", "/binaryData", "/spec/selector", "/spec/template"];

/// Marks an object with a digest of its spec, which shows changes that a comparison cannot: a
/// field that we no longer render looks just like one that the API server filled in.
pub fn stamp(desired: &mut Value) {
    if let Some(mut spec) = desired.get("spec").and_then(Value::as_object).cloned() {
        // Rendered only at creation.
        spec.remove("volumeClaimTemplates");
        let digest = transport::digest(json!(spec).to_string().as_bytes());
        desired["metadata"]["annotations"][RENDERED] = digest.into();
    }
}

/// The JSON merge patch that makes `live` hold `desired`, valid only for this revision of `live`.
pub fn between(live: &Value, desired: &Value) -> Option<Value> {
    let same_data = desired
        .get("data")
        .is_none_or(|data| covers(data, &live["data"]));
    if same_data && covers(live, desired) {
        return None;
    }
    let mut patch = desired.clone();
    for part in EXCLUSIVE {
        if let (Some(patch), Some(live)) = (patch.pointer_mut(part), live.pointer(part)) {
            remove_others(patch, live);
        }
    }
    let template = |object: &Value| {
        serde_json::from_str::<Value>(object["metadata"]["annotations"][TEMPLATE].as_str()?).ok()
    };
    if let (Some(earlier), Some(_)) = (template(live), template(desired)) {
        remove_others(&mut patch, &earlier);
    }
    patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    Some(patch)
}

/// Whether `live` has all that `desired` has. Defaults and other people's additions don't count.
fn covers(live: &Value, desired: &Value) -> bool {
    match desired {
        Value::Object(fields) => fields.iter().all(|(key, wanted)| {
            // The API server respells quantities. The stamp shows our own changes to them.
            ["resources", "sizeLimit"].contains(&key.as_str()) || covers(&live[key], wanted)
        }),
        Value::Array(wanted) => {
            let live = live.as_array().map_or(&[][..], Vec::as_slice);
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(l, w)| covers(l, w))
        }
        _ => live == desired,
    }
}

fn remove_others(patch: &mut Value, live: &Value) {
    if let (Some(patch), Some(live)) = (patch.as_object_mut(), live.as_object()) {
        for (key, value) in live {
            remove_others(patch.entry(key).or_insert(Value::Null), value);
        }
    }
}

/// The owners of `live`, with any EtcdCluster among them replaced by `owner`.
pub fn owners(live: &Value, owner: Option<&Value>) -> Value {
    let mut owners = live["metadata"]["ownerReferences"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    if !owner.is_some_and(|owner| owners.contains(owner)) {
        owners.retain(|other| other["kind"] != "EtcdCluster");
        owners.extend(owner.cloned());
    }
    json!(owners)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_and_foreign_annotations_cause_no_write() {
        let desired =
            json!({"metadata": {"ownerReferences": []}, "spec": {"ports": [{"port": 1}]}});
        let live = json!({
            "metadata": {"annotations": {"theirs": "x"}},
            "spec": {"ports": [{"port": 1, "protocol": "TCP"}], "clusterIP": "None"},
        });
        assert_eq!(between(&live, &desired), None);
    }

    #[test]
    fn a_patch_is_conditional_and_drops_keys_that_are_not_ours() {
        let live = json!({"metadata": {"resourceVersion": "7"}, "data": {"a": "1", "old": "2"}});
        assert_eq!(
            between(&live, &json!({"data": {"a": "1"}})),
            Some(json!({"metadata": {"resourceVersion": "7"}, "data": {"a": "1", "old": null}}))
        );
    }

    #[test]
    fn a_field_that_is_no_longer_rendered_is_a_change() {
        let mut live = json!({"spec": {"template": {"a": 1, "b": 2}}});
        let mut desired = json!({"spec": {"template": {"a": 1}}});
        stamp(&mut live);
        stamp(&mut desired);
        let patch = between(&live, &desired).unwrap();
        assert_eq!(patch["spec"]["template"], json!({"a": 1, "b": null}));
    }

    #[test]
    fn what_an_earlier_template_set_is_removed() {
        let with = |template: Value| json!({"metadata": {"annotations": {TEMPLATE: template.to_string()}}, "spec": {}});
        let patch = between(
            &with(json!({"spec": {"type": "NodePort"}})),
            &with(json!({})),
        );
        assert_eq!(patch.unwrap()["spec"], json!({"type": null}));
    }

    #[test]
    fn an_earlier_owner_is_replaced_and_other_owners_stay() {
        let (other, new) = (
            json!({"kind": "App"}),
            json!({"kind": "EtcdCluster", "uid": "2"}),
        );
        let live =
            json!({"metadata": {"ownerReferences": [{"kind": "EtcdCluster", "uid": "1"}, other]}});
        assert_eq!(owners(&live, Some(&new)), json!([other, new]));
        assert_eq!(owners(&live, None), json!([other]));
    }
}
