//! `fetch`: a backup as a plain snapshot file.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use backup::StoreOptions;
use futures::TryStreamExt;
use serde_json::json;

use super::Limit;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A backup or a plain snapshot, gzipped or not. Ending in /: that directory's newest backup,
    /// if all there are of one cluster.
    #[arg(long, value_name = "URL")]
    from: String,

    /// The file to create. It appears only once every check has passed.
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(Options { from, out, store }: Options) -> Result<String> {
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
        let (url, file) = save(&from, &store, &part).await?;
        let revision = backup::inspect_database(&part)?.revision;
        (file.sync_all().and_then(|()| fs::rename(&part, &out)))
            .with_context(|| format!("writing {}", out.display()))?;
        Ok(json!({"url": url, "revision": revision}).to_string())
    };
    let outcome = limit.guard("fetching the backup", fetch).await;
    let _ = fs::remove_file(&part);
    outcome
}

/// Returns the URL that was read, and the file, which is not synced.
pub async fn save(from: &str, store: &StoreOptions, path: &Path) -> Result<(String, File)> {
    let writing = || format!("writing {}", path.display());
    // A snapshot holds all the cluster's secrets.
    let created = (File::options().write(true).create_new(true).mode(0o600)).open(path);
    let mut file = created.with_context(writing)?;
    let mut download = backup::download(from, store).await?;
    while let Some(chunk) = download.snapshot.try_next().await? {
        file.write_all(&chunk).with_context(writing)?;
    }
    Ok((download.url, file))
}
