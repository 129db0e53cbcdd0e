//! The `deliver` command: streams a backup from its store to the launcher that is to restore it.
//!
//! So the members need neither the store's credentials nor a restart.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use backup::StoreOptions;
use clap::Args;
use tokio::time::sleep;
use transport::log::Repeats;

use super::seed::{self, MOST_UPLOADS, Payload, Seed, Sent};
use crate::archive::Until;
use crate::runtime;

#[derive(Debug, Args)]
pub struct Options {
    /// The backup or snapshot file. One that ends in / stands for the newest backup under it, if
    /// all there are of one cluster.
    #[arg(long, value_name = "URL")]
    from: String,

    #[command(flatten)]
    seed: seed::SeedOptions,

    /// The ID of the restore order.
    #[arg(long, value_name = "ID", value_parser = seed::order_id)]
    order: String,

    #[command(flatten)]
    until: Until,

    #[command(flatten)]
    store: StoreOptions,
}

/// Returns what to print.
pub fn run(options: Options) -> Result<String> {
    let (limit, mut waiting) = (options.store.timeout, String::new());
    runtime::block_on(async {
        let outcome = tokio::time::timeout(limit, deliver(&options, &mut waiting)).await;
        outcome.map_err(|_| anyhow!("the delivery did not end within {limit:?}: {waiting}"))?
    })
}

async fn deliver(options: &Options, waiting: &mut String) -> Result<String> {
    let (to, mut repeats, mut uploads) = (&options.seed.to, Repeats::new(), 0);
    loop {
        let setback = match Seed::find(&options.seed).await {
            Ok(seed) => {
                let order = seed.order(&options.order);
                if seed.prepared() == Some(&options.order) || order.is_some_and(|it| it.switched) {
                    return Ok(serde_json::json!({"deliveredTo": to}).to_string());
                }
                if order.is_some() && seed.prepared().is_none() {
                    *waiting = format!("sending the snapshot to {to}");
                    match upload(options, &seed).await? {
                        Sent::Prepared => continue,
                        Sent::Busy => anyhow!("{to} is busy with another delivery"),
                        Sent::Lost(cause) if uploads + 1 == MOST_UPLOADS => {
                            bail!("{MOST_UPLOADS} deliveries to {to} broke off: {cause:#}")
                        }
                        Sent::Lost(cause) => {
                            uploads += 1;
                            cause
                        }
                    }
                } else {
                    anyhow!("the roster in {to} does not have the order yet")
                }
            }
            Err(cause) => cause,
        };
        *waiting = format!("{setback:#}");
        if repeats.admit(waiting) {
            tracing::info!(cause = *waiting, "not delivered yet; trying again");
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Fails if the source is at fault or the launcher refuses it, which no other try would change.
async fn upload(options: &Options, seed: &Seed) -> Result<Sent> {
    let mut moment = options.until.find(&options.from, &options.store).await?;
    let download = moment.snapshot(&std::env::temp_dir()).await?;
    tracing::info!(url = download.url, to = options.seed.to, "delivering");
    let payload = Payload {
        order: &options.order,
        origin: &moment.describe(),
        fenced: None,
        timeout: options.store.timeout,
    };
    seed.upload(&payload, download.snapshot).await
}
