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

/// The form of a [`super::Span`]. A lone `M` is left out, since it could mean months.
pub const SPAN: &str = "( *([0-9]{1,4}([.][0-9]{1,2})? *(?i:w|weeks?|d|days?)|[0-9]{1,6}([.][0-9]{1,2})? *(?i:h|hrs?|hours?)|[0-9]{1,6} *(m|(?i:mins?|minutes?|s|secs?|seconds?)))){1,5} *";
pub const UNITS: &str = "in w, d, h, m and s";

/// That `self` is a [`super::Span`] of at least `least` seconds, which is under a minute. CEL's own
/// durations have no days.
pub fn is_span(least: u8) -> String {
    let form = matches("self", SPAN);
    if least == 0 {
        return form;
    }
    let fewer = Vec::from_iter((0..least).map(|it| it.to_string())).join("|");
    let zeros = "( *[0.]+ *[a-z]+)*";
    let is_less = matches(
        "self",
        &format!("(?i){zeros}( *0*({fewer}) *s[a-z]*)?{zeros} *"),
    );
    format!("{form} && !{is_less}")
}

pub fn lasts(path: &str, least: u8, example: &str) -> Rule {
    let field = path.trim_start_matches("spec.");
    rule(
        path,
        is_span(least),
        format!("{field} must be a duration of at least {least}s {UNITS}, such as {example}"),
    )
}
