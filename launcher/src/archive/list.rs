//! `list`: the complete backups in a store.

use anyhow::Result;
use backup::{Backup, Store, StoreOptions};

use super::{Limit, answer};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The directory to list, with all those below it.
    #[arg(long, value_name = "URL")]
    from: String,

    /// Print a line of JSON for each backup, instead of a table.
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(options: Options) -> Result<String> {
    let mut limit = Limit::new(options.store.timeout)?;
    let store = Store::open(&options.from, &options.store)?;
    let doing = format!("listing {}", store.url());
    let backups = limit.guard(&doing, backup::list(&store)).await?;
    if options.json {
        let lines: Result<Vec<_>, _> = backups.iter().map(serde_json::to_string).collect();
        return Ok(lines?.join("\n"));
    }
    Ok(table(&backups))
}

fn table(backups: &[Backup]) -> String {
    let titles = "TIME CLUSTER REVISION ETCD BYTES ENCRYPTED SCHEDULE URL";
    let rows = backups.iter().map(|Backup { url, metadata }| {
        vec![
            format!("{:.0}", metadata.time),
            metadata.cluster_id.to_string(),
            metadata.revision.to_string(),
            metadata.etcd_version.escape_debug().to_string(),
            metadata.size_bytes.to_string(),
            (if metadata.encrypted { "yes" } else { "no" }).to_owned(),
            (metadata.schedule.as_deref().unwrap_or("-").escape_debug()).to_string(),
            url.clone(),
        ]
    });
    answer::table(titles, rows)
}
