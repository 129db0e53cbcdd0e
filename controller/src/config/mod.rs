//! Turns `spec.config` into etcd's flags, and refuses those that a member would not run with.

mod combinations;
pub mod quota;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;

use membership::{OWNED_FLAGS, Version, upkeep};
use serde_json::Value;

use api::{EtcdClusterSpec, Quantity};

/// On each line a flag, its type, and the minor versions that have it so. An end-to-end test checks
/// it against the binaries.
const TABLE: &str = include_str!("../flags.txt");
const QUOTA: &str = "quota-backend-bytes";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("config.{name} {cause}")]
pub struct Refusal {
    name: String,
    cause: String,
}

fn refuse<T>(name: &str, cause: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal {
        name: name.into(),
        cause: cause.into(),
    })
}

fn listed_type(name: &str, minor: &str) -> Option<&'static str> {
    TABLE.lines().find_map(|line| {
        let mut words = line.strip_prefix(name)?.strip_prefix(' ')?.split(' ');
        let kind = words.next().filter(|_| !name.contains(' '))?;
        words.any(|word| word == minor).then_some(kind)
    })
}

fn type_of(name: &str, version: Version) -> Result<&'static str, Refusal> {
    let minor = format!("{}.{}", version.major, version.minor);
    if OWNED_FLAGS.contains(&name) {
        return refuse(name, "is set by the launcher; remove it");
    }
    if let Some(kind) = listed_type(name, &minor) {
        return Ok(kind);
    }
    let tidy = name.trim().to_lowercase().replace('_', "-");
    let stem = tidy
        .trim_start_matches('-')
        .trim_start_matches("experimental-");
    let respelt = [stem.to_owned(), format!("experimental-{stem}")]
        .into_iter()
        .find(|other| listed_type(other, &minor).is_some());
    let advice = respelt.map_or("remove it".into(), |other| format!("write {other}"));
    refuse(name, format!("is no flag of etcd {minor}; {advice}"))
}

/// The words for a container's `args`.
pub fn flags(spec: &EtcdClusterSpec, version: Version) -> Result<Vec<String>, Refusal> {
    let mut given = BTreeMap::new();
    for (name, value) in &spec.config {
        let text = match value {
            Value::Null => continue,
            Value::String(text) => text.clone(),
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            Value::Array(_) | Value::Object(_) => {
                return refuse(name, "must be a string, a number or a boolean");
            }
        };
        let text = value::for_etcd(name, type_of(name, version)?, &text)
            .or_else(|cause| refuse(name, cause))?;
        given.insert(name.as_str(), text);
    }
    combinations::check(&given, spec, version)?;

    let mut flags = Vec::new();
    // The launcher measures its volume, but an emptyDir shows the whole of the node's disk.
    let limit = spec.storage.size.as_ref().and_then(Quantity::bytes);
    if let Some(bytes) = limit.filter(|_| spec.storage.ephemeral && !given.contains_key(QUOTA)) {
        flags.push(format!("--{QUOTA}={}", upkeep::fitting_quota(bytes)));
    }
    // The kubelet would expand $(NAME).
    let word = |(name, text): (_, String)| format!("--{name}={}", text.replace('$', "$$"));
    flags.extend(given.into_iter().map(word));
    Ok(flags)
}
