//! Values in `config` that etcd would reject.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use e2e::prelude::*;

/// Runs etcd with flags that end in one that it lacks, so that it never starts.
async fn complaint(etcd: &Path, flags: &[&str]) -> Result<String> {
    let flags = flags.iter().map(|name| format!("--{name}=0"));
    let mut command = tokio::process::Command::new(etcd);
    let output = command.args(flags).arg("--the-end").output().await?;
    Ok(String::from_utf8(output.stderr)?)
}

#[tokio::test]
async fn the_table_of_flags_is_what_the_binaries_accept() -> Result<()> {
    let table = std::fs::read_to_string(lab::file("controller/src/flags.txt"))?;
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|line| line.split(' ').collect())
        .collect();
    let cache = std::env::var("XDG_CACHE_HOME")
        .or_else(|_| std::env::var("HOME").map(|home| format!("{home}/.cache")))?;
    for version in lab::ETCD_VERSIONS {
        let etcd = PathBuf::from(format!("{cache}/etcd-launcher/etcd-v{version}/etcd"));
        // The help text is written by hand, so it only supplies candidates.
        let help = tokio::process::Command::new(&etcd)
            .arg("--help")
            .output()
            .await?;
        let help = String::from_utf8([help.stdout, help.stderr].concat())?;
        let helped = help
            .lines()
            .filter_map(|line| line.trim().strip_prefix("--"));
        let helped = helped.filter_map(|rest| rest.split([' ', '=', '\'', '\t']).next());
        let mut names: BTreeSet<_> = helped.chain(rows.iter().map(|row| row[0])).collect();
        names.retain(|name| !["version", "help", ""].contains(name));

        let (mut rest, mut accepted) = (Vec::from_iter(names), BTreeSet::new());
        while !rest.is_empty() {
            let said = complaint(&etcd, &rest).await?;
            let line = said.lines().next().unwrap_or_default();
            let blamed = |name: &&str| {
                line.ends_with(&format!(" -{name}")) || line.contains(&format!(" -{name}:"))
            };
            let at = rest.iter().position(blamed);
            ensure!(
                at.is_some() || line.ends_with("-the-end"),
                "etcd {version} says {line}"
            );
            let read: Vec<_> = rest.drain(..at.map_or(rest.len(), |at| at + 1)).collect();
            let unknown = at.is_some() && line.contains("not defined");
            accepted.extend(&read[..read.len() - usize::from(unknown)]);
        }
        let listed = rows.iter().filter(|row| row.contains(&&version[..3]));
        let listed: BTreeSet<_> = listed.map(|row| row[0]).collect();
        let wrong = &listed ^ &accepted;
        ensure!(
            wrong.is_empty(),
            "for etcd {version}, the table is wrong about {wrong:?}"
        );
    }
    Ok(())
}
