//! Changes of version that must not happen, and the flags that each version knows.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use e2e::prelude::*;

use crate::support::edits::{ensure_refused, uids, wait_reason};

#[test]
fn a_way_that_etcd_does_not_allow_is_refused() {
    e2e::shared(async |test| {
        let demo = test
            .create(json!({"version": "3.5.30", "hibernate": true}))
            .await?;
        for (version, words) in [
            ("3.6.17", "only from 3.5.32"),
            ("3.7.4", "one minor version at a time"),
            ("3.5.1", "at least 3.5.26"),
        ] {
            ensure_refused(&demo, json!({"version": version}), words).await?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_dropped_flag_holds_an_upgrade_and_a_downgrade_can_be_called_off() {
    e2e::shared(async |test| {
        let [oldest, old, new] = lab::ETCD_VERSIONS;
        let config = json!({"experimental-compaction-batch-limit": 500});
        let demo = test
            .ready_cluster(json!({"version": old, "config": config}))
            .await?;
        let writer = demo.writer().await?;
        let before = uids(&demo).await?;
        demo.patch(json!({"version": new})).await?;
        wait_reason(
            &demo,
            "Degraded",
            "ConfigRefused",
            "experimental-compaction-batch-limit",
        )
        .await?;
        writer.wait_for_writes(20).await?;
        ensure!(uids(&demo).await? == before, "a pod was replaced");

        // A missing image stops the downgrade at its first pod, after the data was rewritten.
        let stored_for = async |minor: &str| {
            wait(&format!("the data to be written for {minor}"), async || {
                let status = call(demo.any_client().await?.status()).await?;
                ensure!(status.storage_version().starts_with(minor), "{status:?}");
                Ok(())
            })
            .await
        };
        demo.patch(json!({"version": oldest, "image": "localhost/absent:1"}))
            .await?;
        wait_reason(&demo, "Degraded", "MemberUnhealthy", "cannot be pulled").await?;
        stored_for("3.5").await?;
        demo.patch(json!({"version": old, "image": null})).await?;
        demo.ready().await?;
        stored_for("3.6").await?;

        demo.patch(json!({"version": oldest})).await?;
        let status = demo.ready().await?;
        ensure!(
            status.current_version.as_deref() == Some(oldest),
            "{status:?}"
        );
        demo.verify(writer).await
    });
}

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
