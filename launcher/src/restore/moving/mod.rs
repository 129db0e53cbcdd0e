//! The `move` command: the Jobs that take in the data of another etcd, the source.
//! [`membership::fence`] has the rules.

mod check;
mod send;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use membership::ClusterId;
use membership::alarms::{Alarm, Call};

use super::seed::{self, SeedOptions};
use crate::archive::access::Access;
use crate::archive::endpoint::Endpoint;
use crate::archive::source::{Search, Source};
use crate::archive::{self, Limit};
use crate::etcd::api::{list_alarms, set_alarm, within};
use crate::etcd::proto;

/// For one call to the source, or for silence within its snapshot.
const PATIENCE: Duration = Duration::from_secs(20);
/// A look at the source that took longer says nothing about the present.
const FRESH: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
#[command(mut_arg("to", |to| to.required(false)))]
pub struct Options {
    /// The source's client URLs, separated by commas.
    #[arg(long, value_name = "URL", value_delimiter = ',', required = true)]
    endpoints: Vec<Endpoint>,

    /// A directory with any of ca.crt, tls.crt, tls.key, username and password.
    #[arg(long, value_name = "DIR")]
    source_secret: Option<PathBuf>,

    /// Use only members of this cluster.
    #[arg(long, value_name = "HEX")]
    cluster_id: Option<ClusterId>,

    /// Fence the source, in the name of this request.
    #[arg(long, value_name = "UID")]
    fence: Option<String>,

    /// How long the whole command may take.
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = backup::parse_duration)]
    timeout: Duration,

    #[command(flatten)]
    seed: Option<SeedOptions>,

    /// With send: the ID of the restore order.
    #[arg(long, value_name = "ID", value_parser = seed::order_id, required_if_eq("step", "send"))]
    order: Option<String>,

    step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Step {
    /// Find what would stand in the way, and change nothing.
    Check,
    /// The same, and read one snapshot to estimate the pause.
    Measure,
    /// Send the source's snapshot to the seed.
    Send,
    /// Lift the request's fences.
    Lift,
    /// Count them.
    Look,
}

/// Returns what to print.
pub fn run(options: Options) -> Result<String> {
    archive::block_on(async {
        let mut limit = Limit::new(options.timeout)?;
        let search = Search {
            access: Access::of_secret(options.source_secret.as_deref(), &options.endpoints)?,
            endpoints: &options.endpoints,
            cluster: options.cluster_id,
            wait: Duration::from_secs(if options.cluster_id.is_some() { 30 } else { 3 }),
            idle_timeout: PATIENCE,
        };
        let fence = options.fence.as_deref();
        let seed = || options.seed.as_ref().context("--to is missing");
        match options.step {
            Step::Check | Step::Measure => {
                let checking = check::run(&search, seed()?, fence, options.step == Step::Measure);
                limit.guard("checking", checking).await
            }
            Step::Send => {
                let order = options.order.as_deref().unwrap_or_default();
                let mut mover = send::Mover::new(&options, &search, seed()?, order);
                let outcome = limit.guard("moving", mover.run()).await;
                mover.give_up_attempt().await;
                outcome
            }
            Step::Lift | Step::Look => {
                let request = fence.context("--fence is missing")?;
                let work = fences(&search, request, options.step == Step::Lift);
                limit.guard("looking for fences", work).await
            }
        }
    })
}

async fn fences(search: &Search<'_>, request: &str, lift: bool) -> Result<String> {
    let source = search.find(&[]).await?;
    let mut fences = list_alarms(&source.session.client).await?;
    fences.retain(|it| it.is_fence_of(request));
    for fence in fences.iter().filter(|_| lift) {
        set_alarm(&source.session.client, Call::Disarm(*fence)).await?;
    }
    Ok(serde_json::json!({"found": fences.len()}).to_string())
}

/// The alarms, the revision and that of the users.
async fn read(source: &Source) -> Result<(Vec<Alarm>, i64, Option<u64>)> {
    let session = &source.session;
    let auth = async {
        if source.version.starts_with("3.4.") {
            return Ok(None);
        }
        let state = within(PATIENCE, proto::auth_state(session.channel.clone())).await?;
        Ok(Some(state.revision))
    };
    tokio::try_join!(list_alarms(&session.client), session.revision(), auth)
}
