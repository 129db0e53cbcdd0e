//! The CEL rules on `spec.version`, made from the limits that the controller checks too.

use membership::Version;

use super::rules::{Rule, matches, rule};

const VERSION: &str = "[1-9][.](0|[1-9][0-9]?)[.](0|[1-9][0-9]{0,2})";

fn in_minor(value: &str, of: Version) -> String {
    format!("{value}.startsWith('{}.{}.')", of.major, of.minor)
}

fn part(value: &str, index: u8) -> String {
    format!("int({value}.split('.')[{index}])")
}

pub fn versions() -> Vec<Rule> {
    let valid = matches("self", VERSION);
    let minors = Version::FLOORS
        .map(|(floor, _)| format!("{}.{}", floor.major, floor.minor))
        .join(", ");
    let known = Version::FLOORS
        .map(|(floor, _)| in_minor("self", floor))
        .join(" || ");
    let mut rules = vec![
        rule(
            "spec.version",
            &valid,
            "version must be three numbers such as 3.6.17, without a 'v'",
        ),
        rule(
            "spec.version",
            format!("!{valid} || {known}"),
            format!("version must be a patch of a supported etcd: {minors}"),
        ),
    ];
    rules.extend(Version::FLOORS.map(|(floor, reason)| {
        rule(
            "spec.version",
            format!(
                "!{valid} || !{} || {} >= {}",
                in_minor("self", floor),
                part("self", 2),
                floor.patch
            ),
            format!("version must be at least {floor}: {reason}"),
        )
    }));
    rules
}

/// A change is judged against what runs, so that an upgrade that never took hold can be reverted.
/// Until something runs, it is judged against the earlier spec.
pub fn version_changes() -> Vec<Rule> {
    let to = "self.spec.version";
    let changed = format!(
        "has({to}) && {} && (!has(oldSelf.spec.version) || oldSelf.spec.version != {to})",
        matches(to, VERSION)
    );
    let runs = "has(oldSelf.status) && has(oldSelf.status.currentVersion)";
    let bases = [
        ("oldSelf.status.currentVersion", runs.to_owned()),
        (
            "oldSelf.spec.version",
            format!("!({runs}) && has(oldSelf.spec.version)"),
        ),
    ];
    let mut rules = Vec::new();
    for (from, applies) in bases {
        let mut forbid = |case: String, message: String| {
            rules.push(rule(
                "",
                format!("!({changed} && {applies} && {case})"),
                message,
            ));
        };
        let (old, new) = (part(from, 1), part(to, 1));

        forbid(format!("({new} > {old} + 1 || {new} < {old} - 1)"), "spec.version cannot skip a minor version: go up or down one minor version at a time, and wait for each".into());
        for step in Version::UPGRADE_FLOORS {
            forbid(
                format!(
                    "{new} == {old} + 1 && {} && {} < {}",
                    in_minor(from, step),
                    part(from, 2),
                    step.patch
                ),
                format!(
                    "spec.version can go to {}.{} only from {step} or a later patch: upgrade to that first, and wait for it",
                    step.major,
                    step.minor + 1
                ),
            );
        }
    }
    rules
}
