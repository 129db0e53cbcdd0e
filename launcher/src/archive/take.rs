//! `backup`: find a source, stream its snapshot into the store, and then prune.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use api::Receipt;
use backup::{
    Backup, BadSource, Digest, Pruned, Retention, Store, StoreOptions, Tiers, Upload,
    parse_duration,
};
use clap::builder::NonEmptyStringValueParser;

use super::Limit;
use super::access::AccessOptions;
use super::source::Search;

const ATTEMPTS: usize = 3;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The directory that receives the backup: s3://, gs://, az:// or file://, or a path.
    #[arg(long, value_name = "URL")]
    to: String,

    /// Record the backup as this schedule's.
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    schedule: Option<String>,

    /// After a success, delete all but this many of the schedule's backups in the directory.
    #[arg(long, value_name = "N", requires = "schedule")]
    keep_count: Option<NonZeroU32>,

    /// After a success, delete those that are older than this, except the new one.
    #[arg(long, value_name = "DURATION", requires = "schedule", value_parser = parse_duration)]
    keep_age: Option<Duration>,

    #[command(flatten)]
    tiers: Tiers,

    /// Also read every key and store their digest, for `verify` to compare with.
    #[arg(long)]
    digest: bool,

    #[command(flatten)]
    etcd: AccessOptions,

    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(options: Options) -> Result<String> {
    let mut limit = Limit::new(options.store.timeout)?;
    let store = Store::open(&options.to, &options.store)?;
    let backup = take(&options, &store, &mut limit).await?;
    let (mut pruned, mut prune_error) = (Pruned::default(), None);
    if let Some(retention) = retention(&options) {
        let pruning = backup::prune(&store, &retention, &backup, &mut pruned);
        let outcome = limit.guard("pruning", pruning).await;
        prune_error = outcome.err().map(|error| format!("{error:#}"));
    }
    Ok(serde_json::to_string(&Receipt {
        pruned: pruned.count as u64,
        oldest_kept: pruned.oldest_kept,
        prune_error,
        not_freed: (pruned.versioned_bytes > 0).then(|| {
            format!(
                "the bucket keeps versions, so the {} bytes that were pruned take room until a lifecycle rule expires \
                 noncurrent versions and any lock on them has ended",
                pruned.versioned_bytes
            )
        }),
        ..serde_json::from_value(serde_json::to_value(backup)?)?
    })?)
}

fn retention(options: &Options) -> Option<Retention> {
    let retention = Retention {
        schedule: options.schedule.clone()?,
        count: options.keep_count,
        age: options.keep_age,
        tiers: options.tiers.clone(),
    };
    (!retention.keeps_all()).then_some(retention)
}

async fn take(options: &Options, store: &Store, limit: &mut Limit) -> Result<Backup> {
    let idle_timeout = options.store.idle_timeout;
    let mut search = Search::new(&options.etcd, idle_timeout)?;
    let mut failed = Vec::new();
    loop {
        let source = (limit.guard("looking for a current voter", search.find(&failed))).await?;
        search.cluster = Some(source.cluster);
        let from = source.endpoint.to_string();
        tracing::info!(from, leader = source.is_leader, "taking a snapshot");
        let origin = source.origin(options.schedule.as_deref()).await;
        let mut upload = Upload::new(store, origin)?;
        let doing = format!("copying a snapshot from {from} to {}", store.url());
        // A backup without a digest is better than none.
        let digest = async |revision| {
            let read = source.session.digest(revision, Digest::new(store));
            let read = async { tokio::time::timeout(options.store.timeout / 4, read).await? };
            let warn = |it: &_| tracing::warn!(cause = format!("{it:#}"), "took no digest");
            options.digest.then_some(read)?.await.inspect_err(warn).ok()
        };
        let sending = upload.send(source.snapshot(idle_timeout), digest);
        let error = match limit.guard(&doing, sending).await {
            Ok(backup) => return Ok(backup),
            Err(error) => error,
        };
        upload.abort().await;
        if !error.is::<BadSource>() {
            return Err(error);
        }
        failed.push(source.endpoint);
        if failed.len() == ATTEMPTS {
            return Err(error.context(format!("{ATTEMPTS} attempts failed, the last at {from}")));
        }
        tracing::warn!(from, cause = format!("{error:#}"), "starting over");
    }
}
