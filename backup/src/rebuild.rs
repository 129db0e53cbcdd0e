//! A data directory for a new cluster of one, built from a snapshot by etcdutl.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use membership::Version;

use crate::format::{hex, random};
use crate::snapshot::Facts;

pub struct Rebuild<'a> {
    pub etcdutl: &'a Path,
    pub snapshot: &'a Path,
    pub facts: &'a Facts,
    /// It must be empty or absent.
    pub data_dir: &'a Path,
    pub name: &'a str,
    pub peer_url: &'a str,
    /// The highest revision known to have been served, or 0. Unset, revisions and history go on from
    /// the snapshot's, which is right only if nothing was written after it.
    pub served: Option<i64>,
}

/// A run of etcdutl that has not started yet.
pub struct Invocation {
    pub command: Command,
    /// Where the new cluster's revisions start.
    pub revision: i64,
}

impl Rebuild<'_> {
    /// Blocks until etcdutl is done. Returns the new revision.
    pub fn run(&self) -> Result<i64> {
        let mut invocation = self.invocation()?;
        Rebuild::check(&invocation.command.output().context("running etcdutl")?)?;
        Ok(invocation.revision)
    }

    /// For a caller that must be able to stop etcdutl.
    pub fn invocation(&self) -> Result<Invocation> {
        check_versions(self.facts.version, Rebuild::version_of(self.etcdutl)?)?;
        let (name, url, mut revision) = (self.name, self.peer_url, self.facts.revision);
        let mut command = Command::new(self.etcdutl);
        // The hash was checked on the way here.
        command.args(["snapshot", "restore", "--skip-hash-check"]);
        if let Some(served) = self.served.map(|it| it.max(revision)) {
            revision = membership::first_revision(served, Timestamp::now().as_millisecond());
            ensure!(
                revision < i64::MAX / 2,
                "revision {served} leaves no room for further ones"
            );
            let bump = revision - self.facts.last_key_revision;
            command.args(["--mark-compacted", &format!("--bump-revision={bump}")]);
        }
        command
            .arg(format!("--name={name}"))
            .arg(format!("--initial-cluster={name}={url}"))
            .arg(format!("--initial-advertise-peer-urls={url}"))
            // The cluster's and the member's IDs are hashes of this and the URL.
            .arg(format!("--initial-cluster-token={}", hex(&random::<16>()?)))
            .args([Path::new("--data-dir"), self.data_dir])
            .args([Path::new("--"), self.snapshot])
            .stdin(Stdio::null());
        Ok(Invocation { command, revision })
    }

    /// Picks the cause of a failure out of etcdutl's log.
    pub fn check(output: &Output) -> Result<()> {
        if output.status.success() {
            return Ok(());
        }
        let log = String::from_utf8_lossy(&output.stderr);
        let is_cause = |line: &&str| {
            let marks = ["Error: ", "panic: ", "fatal error: ", "\tfatal\t"];
            marks.iter().any(|mark| line.contains(mark))
        };
        let cause = log.lines().find(is_cause).or(log.lines().last());
        let cause: String = cause.unwrap_or_default().chars().take(500).collect();
        bail!("etcdutl failed ({}): {cause}", output.status)
    }

    pub fn version_of(etcdutl: &Path) -> Result<Version> {
        let output = (Command::new(etcdutl).arg("version").output())
            .with_context(|| format!("cannot run {etcdutl:?}, which comes with etcd"))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let version = (text.lines())
            .find_map(|line| line.strip_prefix("etcdutl version:"))
            .with_context(|| format!("{etcdutl:?} is not etcdutl: it names no such version"))?;
        Ok(version.trim().parse()?)
    }
}

pub fn check_versions(data: Option<Version>, etcd: Version) -> Result<()> {
    let Some(data) = data else {
        return Ok(());
    };
    let from = format!("{}.{}", data.major, data.minor);
    ensure!(
        data <= etcd.minor_only(),
        "the data is from etcd {from}, which is newer than this etcd {etcd}; restore it with {from}"
    );
    ensure!(
        data.major == etcd.major && etcd.minor - data.minor <= 1,
        "the data is from etcd {from}, more than one minor version before this etcd {etcd}; \
         restore it with {from} or the next, then upgrade"
    );
    Ok(())
}
