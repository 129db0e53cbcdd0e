//! The parts of CEL rules, which refuse at apply what the controller could not carry out.
//!
//! They keep to what Kubernetes 1.30 offers and can cost: no bindings, and no computed string as
//! the input of another function.

pub struct Rule {
    /// The dotted path of the schema node that `self` stands for.
    pub field: String,
    pub holds: String,
    pub message: String,
}

pub fn rule(field: &str, holds: impl Into<String>, message: impl Into<String>) -> Rule {
    Rule {
        field: field.into(),
        holds: holds.into(),
        message: message.into(),
    }
}

pub fn matches(value: &str, pattern: &str) -> String {
    format!("{value}.matches('^{pattern}$')")
}

pub const LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";

/// For a field that refers to another object.
pub fn object_name(path: &str) -> Rule {
    let field = path.trim_start_matches("spec.");
    rule(
        path,
        matches("self", &format!("{LABEL}([.]{LABEL})*")),
        format!("{field} must be an object's name: a-z, 0-9, '-' and '.'"),
    )
}

pub fn cluster_name() -> Rule {
    rule(
        "spec.clusterName",
        matches("self", LABEL),
        "clusterName must be the name of an EtcdCluster: a-z, 0-9 and '-'",
    )
}

pub fn immutable(what: &str) -> Rule {
    rule(
        "spec",
        "self == oldSelf",
        format!("the spec of {what} cannot be changed; make a new one"),
    )
}

/// That `self` is a [`super::Span`] of at least `least`.
pub fn is_span(least: &str) -> String {
    let form = matches("self", "([0-9]{1,6}[hms]){1,3}");
    format!("{form} && duration(self) >= duration('{least}')")
}

pub fn lasts(path: &str, least: &str, example: &str) -> Rule {
    let field = path.trim_start_matches("spec.");
    rule(
        path,
        is_span(least),
        format!("{field} must be a duration of at least {least} in h, m and s, such as {example}"),
    )
}
