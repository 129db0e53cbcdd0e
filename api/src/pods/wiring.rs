//! Applies a user's template, and refuses by name what is misspelt or would break our wiring.
//!
//! The CRD refuses the plain cases at apply. This judges the merged result, so it also catches
//! what a null or a directive removes.

use k8s_openapi::api::core::v1::{PodTemplateSpec, Service};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::merge::merge;
use crate::free_form::{
    CLOSED_IN_CONTAINER, CLOSED_IN_POD, CLOSED_IN_SERVICE, CONTAINERS, Closed, PREFIX, VOLUMES,
};

type Verdict = Result<(), String>;

const CLOSED_IN_JOB: Closed = &[
    (
        "restartPolicy",
        "string",
        "the Job decides what is repeated",
    ),
    ("activeDeadlineSeconds", "integer", "use store.timeout"),
];
const CLOSED_IN_JOB_CONTAINER: Closed = &[
    ("image", "string", "use the cluster's launcherImage"),
    ("command", "array", "the controller gives the command"),
    ("args", "array", "the controller gives the command"),
    (
        "terminationMessagePath",
        "string",
        "the result is read from the default one",
    ),
];

pub fn pod(ours: &Value, theirs: &Value) -> Result<Value, String> {
    let merged = merge(ours, theirs);
    check::<PodTemplateSpec>(ours, &merged, CLOSED_IN_POD)
        .and_then(|()| pod_spec(&ours["spec"], &merged["spec"]))
        .map_err(|cause| format!("podTemplate.{cause}"))?;
    Ok(merged)
}

/// `name` is that of our container.
pub(super) fn job_pod(ours: &Value, theirs: &Value, name: &str) -> Result<Value, String> {
    let merged = merge(ours, theirs);
    check::<PodTemplateSpec>(ours, &merged, CLOSED_IN_JOB)
        .and_then(|()| job_spec(&ours["spec"], &merged["spec"], name))
        .map_err(|cause| format!("podTemplate.{cause}"))?;
    Ok(merged)
}

pub fn service(ours: &Value, theirs: &Value) -> Result<Value, String> {
    let merged = merge(ours, theirs);
    check::<Service>(ours, &merged, CLOSED_IN_SERVICE)
        .and_then(|()| {
            keeps(
                "spec",
                "ports",
                "name",
                &ours["spec"],
                &merged["spec"],
                false,
            )
        })
        .map_err(|cause| format!("serviceTemplate.{cause}"))?;
    Ok(merged)
}

fn check<K: Serialize + DeserializeOwned>(ours: &Value, merged: &Value, closed: Closed) -> Verdict {
    let typed: K = serde_path_to_error::deserialize(merged).map_err(|error| error.to_string())?;
    if let Some(path) = dropped(merged, &json!(typed)) {
        return Err(format!(
            "{} is no field that this controller knows",
            &path[1..]
        ));
    }
    for part in ["labels", "annotations"] {
        let (ours, merged) = (&ours["metadata"][part], &merged["metadata"][part]);
        let mut keys = [ours, merged]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten();
        if let Some((key, _)) =
            keys.find(|(key, _)| key.starts_with(PREFIX) && ours[key] != merged[key])
        {
            return Err(format!(
                "metadata.{part}[{key}] is ours, and cannot be changed"
            ));
        }
    }
    unchanged("spec", closed, &ours["spec"], &merged["spec"])
}

/// The path of the first field that reading `given` into its type has lost.
fn dropped(given: &Value, read: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => (fields.iter())
            .find_map(|(key, value)| Some(format!(".{key}{}", dropped(value, &read[key])?))),
        Value::Array(items) => (items.iter().enumerate())
            .find_map(|(at, item)| Some(format!("[{at}]{}", dropped(item, &read[at])?))),
        _ => None,
    }
    .filter(|_| !read.is_null())
    .or_else(|| (read.is_null() && !given.is_null()).then(String::new))
}

fn unchanged(path: &str, closed: Closed, ours: &Value, merged: &Value) -> Verdict {
    match closed.iter().find(|(name, ..)| ours[name] != merged[name]) {
        Some((name, _, why)) => Err(format!("{path}.{name} cannot be set: {why}")),
        None => Ok(()),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn item<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    items(list)
        .find(|item| item[key] == name)
        .unwrap_or(&Value::Null)
}

/// Each of our items is still in the list: `exactly`, or with more fields.
fn keeps(
    path: &str,
    list: &str,
    key: &str,
    ours: &Value,
    merged: &Value,
    exactly: bool,
) -> Verdict {
    for our in items(&ours[list]) {
        let name = our[key].as_str().unwrap_or_default();
        let found = item(&merged[list], key, name);
        let mut fields = our.as_object().into_iter().flatten();
        let is_tcp = found.get("protocol").is_none_or(|it| it == "TCP");
        if found != our && (exactly || !is_tcp || fields.any(|(key, value)| found[key] != *value)) {
            return Err(format!(
                "{path}.{list}[{name}] is ours, and cannot be changed"
            ));
        }
    }
    Ok(())
}

fn pod_spec(ours: &Value, merged: &Value) -> Verdict {
    if merged["dnsPolicy"] == "Default" {
        return Err("spec.dnsPolicy cannot be Default: members need the cluster's DNS".into());
    }
    let volume = |spec, name| item(spec, "name", name);
    if let Some(name) = (VOLUMES.into_iter())
        .find(|name| volume(&ours["volumes"], name) != volume(&merged["volumes"], name))
    {
        return Err(format!(
            "spec.volumes[{name}] is ours, and cannot be changed"
        ));
    }
    CONTAINERS.into_iter().try_for_each(|(list, name)| {
        let [ours, merged] = [ours, merged].map(|spec| item(&spec[list], "name", name));
        container(
            &format!("spec.{list}[{name}]"),
            CLOSED_IN_CONTAINER,
            ours,
            merged,
        )
    })
}

fn job_spec(ours: &Value, merged: &Value, name: &str) -> Verdict {
    if merged["dnsPolicy"] == "Default" {
        return Err("spec.dnsPolicy cannot be Default: the Job needs the cluster's DNS".into());
    }
    keeps("spec", "volumes", "name", ours, merged, true)?;
    if let Some(other) =
        items(&merged["containers"]).find(|it| it["image"].is_null() && it["name"] != name)
    {
        let other = other["name"].as_str().unwrap_or_default();
        return Err(format!(
            "spec.containers[{other}] has no image; ours is named {name}"
        ));
    }
    let [ours, merged] = [ours, merged].map(|spec| item(&spec["containers"], "name", name));
    container(
        &format!("spec.containers[{name}]"),
        CLOSED_IN_JOB_CONTAINER,
        ours,
        merged,
    )
}

fn container(path: &str, closed: Closed, ours: &Value, merged: &Value) -> Verdict {
    if merged.is_null() {
        return Err(format!("{path} cannot be removed"));
    }
    unchanged(path, closed, ours, merged)?;
    if merged.get("restartPolicy").is_some() {
        return Err(format!("{path}.restartPolicy cannot be set"));
    }
    keeps(path, "ports", "name", ours, merged, false)?;
    keeps(path, "volumeMounts", "mountPath", ours, merged, true)?;
    for probe in ["readinessProbe", "livenessProbe"] {
        if ours[probe]["httpGet"] != merged[probe]["httpGet"] {
            return Err(format!(
                "{path}.{probe} must ask the launcher; only its timing can be set"
            ));
        }
    }
    let places = |container| items(container).filter_map(|mount| mount["mountPath"].as_str());
    for place in places(&merged["volumeMounts"]) {
        let is_inside = |our: &&str| {
            place
                .strip_prefix(our)
                .is_some_and(|it| it.starts_with('/'))
        };
        if let Some(our) = places(&ours["volumeMounts"]).find(is_inside) {
            return Err(format!(
                "{path}.volumeMounts[{place}] would hide a part of {our}"
            ));
        }
    }
    Ok(())
}
