//! `restore`: the data directory of a new cluster of one. It is built aside and then renamed, so
//! that a run which fails or is killed can simply be repeated.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use backup::{Rebuild, StoreOptions};
use serde_json::json;

use super::endpoint::Endpoint;
use super::{Limit, Until, fetch};
use crate::names::is_plain;

const STAGING: &str = ".restore-";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A backup or a plain snapshot, compressed or not. Ending in /: that directory's newest backup,
    /// if all there are of one cluster.
    #[arg(long, value_name = "URL", required_unless_present = "from_database")]
    from: Option<String>,

    /// Instead: a stopped etcd's member/snap/db. It has no hash, and can lack the last writes.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from", "encryption_key", "to_time", "to_revision"])]
    from_database: Option<PathBuf>,

    /// etcd's --data-dir. It must be absent or empty, but for lost+found.
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    /// The member's name.
    #[arg(long, default_value = "default", value_parser = member_name)]
    name: String,

    /// The URL at which the members that join later reach this one.
    #[arg(long, value_name = "URL", default_value = "http://localhost:2380", value_parser = peer_url)]
    peer_url: String,

    /// The highest revision that the old cluster served, if known. The new one starts above it.
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(i64).range(0..))]
    served_revision: i64,

    /// The etcdutl of the etcd version that is to run.
    #[arg(long, value_name = "PATH", default_value = "etcdutl")]
    etcdutl: PathBuf,

    #[command(flatten)]
    until: Until,

    #[command(flatten)]
    store: StoreOptions,
}

/// etcdutl reads the name and the URL out of one list, which has no escapes.
fn member_name(text: &str) -> Result<String, &'static str> {
    (!text.is_empty() && text.chars().all(is_plain))
        .then(|| text.to_owned())
        .ok_or("expected letters, digits, '.', '-' and '_'")
}

fn peer_url(text: &str) -> Result<String, &'static str> {
    let is_whole = |url: Endpoint| url.to_string() == text && !text.contains([',', '&', '+', ';']);
    (text.parse().is_ok_and(is_whole))
        .then(|| text.to_owned())
        .ok_or("expected a URL with a port, such as https://etcd-0.example.com:2380")
}

pub async fn run(options: Options) -> Result<String> {
    let mut limit = Limit::new(options.store.timeout)?;
    Rebuild::version_of(&options.etcdutl).context("--etcdutl")?;
    let (directory, staging) = claim(&options.data_dir)
        .with_context(|| format!("--data-dir {}", options.data_dir.display()))?;
    let outcome = limit.guard("restoring", build(&options, &staging)).await;
    let _ = fs::remove_dir_all(&staging);
    let result = outcome?;
    directory.sync_all().context("syncing the data directory")?;
    Ok(result)
}

/// Returns the locked directory, and a new one within it to work in.
fn claim(data_dir: &Path) -> Result<(File, PathBuf)> {
    let create = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
    create(data_dir)?;
    let directory = File::open(data_dir)?;
    (directory.try_lock()).context("another restore may be at work there")?;
    let mut stale = Vec::new();
    for entry in fs::read_dir(data_dir)? {
        let name = entry?.file_name();
        if name.as_encoded_bytes().starts_with(STAGING.as_bytes()) {
            stale.push(data_dir.join(name));
        } else {
            ensure!(name == "lost+found", "it is not empty: it holds {name:?}");
        }
    }
    stale.iter().try_for_each(fs::remove_dir_all)?;
    // A new name, because the etcdutl of a killed run may still be writing under the old one.
    let now = jiff::Timestamp::now().as_microsecond();
    let staging = data_dir.join(format!("{STAGING}{now}"));
    create(&staging)?;
    Ok((directory, staging))
}

async fn build(options: &Options, staging: &Path) -> Result<String> {
    let (url, snapshot) = match (&options.from, &options.from_database) {
        (Some(from), _) => {
            let snapshot = staging.join("snapshot");
            let mut moment = options.until.find(from, &options.store).await?;
            fetch::save(&mut moment, &snapshot).await?;
            (moment.url, snapshot)
        }
        (None, database) => {
            let path = database.clone().context("--from is missing")?;
            ensure_stopped(&path).with_context(|| format!("reading {}", path.display()))?;
            (path.display().to_string(), path)
        }
    };
    let (facts, built) = (backup::inspect_database(&snapshot)?, staging.join("data"));
    let rebuild = Rebuild {
        etcdutl: &options.etcdutl,
        snapshot: &snapshot,
        facts: &facts,
        data_dir: &built,
        name: &options.name,
        peer_url: &options.peer_url,
        served: Some(options.served_revision),
    };
    let revision = run_etcdutl(&rebuild).await?;
    backup::clear_alarms(&built.join("member/snap/db")).context("clearing the alarms")?;
    fs::rename(built.join("member"), options.data_dir.join("member"))
        .context("moving the data into place")?;
    let from = facts.revision;
    Ok(json!({"url": url, "snapshotRevision": from, "revision": revision}).to_string())
}

/// Returns the new revision. etcdutl is killed if this is dropped.
pub async fn run_etcdutl(rebuild: &Rebuild<'_>) -> Result<i64> {
    let invocation = rebuild.invocation()?;
    let mut etcdutl = tokio::process::Command::from(invocation.command);
    let output = etcdutl.kill_on_drop(true).output().await;
    Rebuild::check(&output.context("running etcdutl")?).map(|()| invocation.revision)
}

/// etcd holds a lock on its database, of which a copy would be torn.
fn ensure_stopped(database: &Path) -> Result<()> {
    let lock = File::open(database)?.try_lock_shared();
    lock.context("an etcd is running on it: stop that, or take a backup instead")
}
