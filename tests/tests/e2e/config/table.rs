//! The controller's table of flags, against the binaries.

use std::collections::BTreeSet;

use e2e::prelude::*;

use super::binary;

/// Values that tell the plain types apart, each with the types that take it.
const PROBES: [(&str, &[&str]); 4] = [
    ("true", &["bool", "text"]),
    ("-1", &["int", "text"]),
    ("4294967296", &["int", "uint", "text"]),
    ("1s", &["duration", "text"]),
];
const PLAIN_TYPES: [&str; 6] = ["bool", "int", "uint", "uint32", "duration", "text"];

/// Runs etcd with a last flag that it lacks, so that it never starts. Returns its first complaint.
async fn complaint(version: &str, names: &[&str], value: &str) -> Result<String> {
    let flags = names.iter().map(|name| format!("--{name}={value}"));
    let mut etcd = binary::command(version, "etcd")?;
    let said = String::from_utf8(etcd.args(flags).arg("--the-end").output().await?.stderr)?;
    let mut lines = said.lines().filter(|line| !line.starts_with('{'));
    Ok(lines.next().unwrap_or_default().into())
}

/// The flags for which etcd has no complaint with these words.
async fn passing<'a>(
    version: &str,
    mut rest: &[&'a str],
    value: &str,
    words: &str,
) -> Result<BTreeSet<&'a str>> {
    let mut passed = BTreeSet::from_iter(rest.iter().copied());
    while !rest.is_empty() {
        let line = complaint(version, rest, value).await?;
        let blamed = |name: &&str| {
            line.ends_with(&format!(" -{name}")) || line.contains(&format!(" -{name}:"))
        };
        let Some(at) = rest.iter().position(blamed) else {
            ensure!(line.ends_with("-the-end"), "etcd {version} says {line}");
            break;
        };
        if line.contains(words) {
            passed.remove(rest[at]);
        }
        rest = &rest[at + 1..];
    }
    Ok(passed)
}

#[tokio::test]
async fn the_table_of_flags_is_what_the_binaries_accept() -> Result<()> {
    let table = std::fs::read_to_string(lab::file("controller/src/flags.txt"))?;
    let all: Vec<Vec<_>> = table
        .lines()
        .map(|line| line.split(' ').collect())
        .collect();
    for version in lab::ETCD_VERSIONS {
        let rows = all.iter().filter(|row| row.contains(&&version[..3]));
        let of_types = |types: &[&str]| -> BTreeSet<_> {
            let rows = rows.clone().filter(|row| types.contains(&row[1]));
            rows.map(|row| row[0])
                .filter(|name| !membership::OWNED_FLAGS.contains(name))
                .collect()
        };
        let agree = |what: &str, listed: BTreeSet<&str>, found: BTreeSet<&str>| {
            let wrong = &listed ^ &found;
            ensure!(
                wrong.is_empty(),
                "for etcd {version}, the table is wrong about {what}: {wrong:?}"
            );
            Ok(())
        };

        // The help text is written by hand, so it only supplies candidates.
        let help = binary::command(version, "etcd")?
            .arg("--help")
            .output()
            .await?;
        let help = String::from_utf8([help.stdout, help.stderr].concat())?;
        let helped = help
            .lines()
            .filter_map(|line| line.trim().strip_prefix("--"));
        let helped = helped.filter_map(|rest| rest.split([' ', '=', '\'', '\t']).next());
        let mut names: BTreeSet<_> = helped.chain(all.iter().map(|row| row[0])).collect();
        names.retain(|name| !["version", "help", ""].contains(name));
        let known = passing(version, &Vec::from_iter(names), "0", "not defined").await?;
        agree("names", rows.clone().map(|row| row[0]).collect(), known)?;

        let plain = Vec::from_iter(of_types(&PLAIN_TYPES));
        for (value, types) in PROBES {
            let taken = passing(version, &plain, value, "invalid").await?;
            agree(&format!("the value {value}"), of_types(types), taken)?;
        }

        // This part of the help text is generated.
        let gates = help
            .lines()
            .filter_map(|line| line.split_once("=true|false ("));
        let listed = rows.clone().filter_map(|row| row[1].strip_prefix("gates:"));
        agree(
            "feature gates",
            listed.flat_map(|gates| gates.split('|')).collect(),
            gates.map(|(gate, _)| gate.trim()).collect(),
        )?;
    }
    Ok(())
}
