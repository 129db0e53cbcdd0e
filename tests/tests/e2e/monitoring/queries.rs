//! The queries in the shipped rules and dashboard.

use std::collections::BTreeSet;

use e2e::prelude::*;

use super::prometheus::shipped;

/// Every string under this key, at any depth.
fn strings<'a>(value: &'a Value, key: &str) -> Vec<&'a str> {
    let inner: Vec<_> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => Vec::new(),
    };
    let below = inner.into_iter().flat_map(|it| strings(it, key));
    value[key].as_str().into_iter().chain(below).collect()
}

/// Every name that is no function, keyword or label, with its matchers.
fn selectors(mut rest: &str) -> Vec<&str> {
    let after = |text: &str, end: char| text.find(end).map_or(text.len(), |at| at + 1);
    let mut found = Vec::new();
    while let Some(first) = rest.chars().next() {
        let word = rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        let (word, tail) = rest.split_at(word.unwrap_or(rest.len()));
        let length = match word {
            "" if first == '[' => after(rest, ']'),
            "" => first.len_utf8(),
            "by" | "without" | "on" | "ignoring" => after(rest, ')'),
            "and" | "or" | "unless" | "bool" | "offset" | "sum" | "min" | "max" | "group"
            | "count" => word.len(),
            _ if first.is_numeric() || tail.starts_with('(') => word.len(),
            _ => {
                let length = if tail.starts_with('{') {
                    after(rest, '}')
                } else {
                    word.len()
                };
                found.push(&rest[..length]);
                length
            }
        };
        rest = &rest[length..];
    }
    found
}

/// All that must find series: each selector of a rule or a panel, each panel's whole query, and
/// the choices of the dashboard's variables.
pub fn all(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let (rules, dashboard) = (shipped("rules.yaml")?, shipped("dashboard.json")?);
    let (rules, panels) = (strings(&rules, "expr"), strings(&dashboard, "expr"));
    let variables = strings(&dashboard["templating"], "query")
        .into_iter()
        .filter_map(|query| {
            let (series, label) = query
                .strip_prefix("label_values(")?
                .strip_suffix(')')?
                .rsplit_once(", ")?;
            Some(format!(
                "{series} and on ({label}) {{job=\"launcher\", {label}=\"${label}\"}}"
            ))
        });
    let mut queries: Vec<_> = variables.collect();
    ensure!(!rules.is_empty() && !panels.is_empty() && !queries.is_empty());
    let parts = rules.iter().chain(&panels).copied().flat_map(selectors);
    queries.extend(parts.chain(panels.iter().copied()).map(str::to_owned));
    let filled = queries.iter().map(|query| {
        query
            .replace("$namespace", &cluster.namespace)
            .replace("$name", &cluster.name)
            .replace("$__rate_interval", "1m")
    });
    Ok(filled.collect())
}

#[test]
fn the_selectors_of_a_query_are_found() {
    let query = r#"max by (a, b) (rate(x_total{c=~"d|e"}[$__rate_interval]) / y) > 0.5 unless on (a) z:w or time()"#;
    assert_eq!(selectors(query), [r#"x_total{c=~"d|e"}"#, "y", "z:w"]);
}
