//! `fetch`: a backup as a plain snapshot file.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use backup::{Moment, StoreOptions};
use serde_json::json;

use super::{Limit, Until};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A backup or a plain snapshot, compressed or not. Ending in /: that directory's newest backup,
    /// if all there are of one cluster.
    #[arg(long, value_name = "URL")]
    from: String,

    /// The file to create. It appears only once every check has passed.
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    #[command(flatten)]
    until: Until,

    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(
    Options {
        from,
        out,
        until,
        store,
    }: Options,
) -> Result<String> {
    let mut limit = Limit::new(store.timeout)?;
    ensure!(
        out.symlink_metadata().is_err(),
        "--out: {} exists already",
        out.display()
    );
    let part = out.with_added_extension("part");
    // From a run that was killed.
    let _ = fs::remove_file(&part);
    let fetch = async {
        let mut moment = until.find(&from, &store).await?;
        let file = save(&mut moment, &part).await?;
        let revision = backup::inspect_database(&part)?.revision;
        (file.sync_all().and_then(|()| fs::rename(&part, &out)))
            .with_context(|| format!("writing {}", out.display()))?;
        Ok(json!({"url": moment.url, "revision": revision}).to_string())
    };
    let outcome = limit.guard("fetching the backup", fetch).await;
    let _ = fs::remove_file(&part);
    outcome
}

/// The file is not synced.
pub async fn save(moment: &mut Moment, path: &Path) -> Result<File> {
    let name = path.display().to_string();
    // A snapshot holds all the cluster's secrets.
    let created = (File::options().write(true).create_new(true).mode(0o600)).open(path);
    let mut file = created.with_context(|| format!("writing {name}"))?;
    let beside = std::path::absolute(path)?.with_file_name("");
    let snapshot = moment.snapshot(&beside).await?;
    snapshot.save(&mut file, &name).await.map(|()| file)
}
