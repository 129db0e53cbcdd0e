//! `delete-backups`: all that a directory holds of a former cluster, which retention leaves alone.

use anyhow::{Result, ensure};
use backup::{Store, StoreOptions};
use membership::ClusterId;
use serde_json::json;

use super::Limit;
use super::answer::Form;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The directory.
    #[arg(long, value_name = "URL")]
    from: String,

    /// The former cluster. That of the directory's newest backup is refused.
    #[arg(long, value_name = "HEX")]
    cluster_id: ClusterId,

    /// Only count them.
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(options: Options) -> Result<String> {
    let (store, id) = (
        Store::open(&options.from, &options.store)?,
        options.cluster_id,
    );
    let mut limit = Limit::new(options.store.timeout)?;
    let deleting = backup::delete_cluster(&store, id, options.dry_run);
    let (backups, segments) = limit.guard("deleting", deleting).await?;
    ensure!(
        backups + segments > 0 || !options.dry_run,
        "{} holds nothing of cluster {id}",
        store.url()
    );
    let were = if options.dry_run { "will be" } else { "were" };
    let text = format!(
        "{backups} backups and {segments} segments of changes of cluster {id} {were} deleted."
    );
    options
        .form
        .print(text, json!({"backups": backups, "segments": segments}))
}
