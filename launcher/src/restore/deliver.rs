//! The `deliver` command: streams a backup from its store to the launcher that is to restore it.
//!
//! So the members need neither the store's credentials nor a restart.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use backup::StoreOptions;
use clap::Args;
use futures::StreamExt;
use http::StatusCode;
use http_body_util::StreamBody;
use hyper::body::Frame;
use membership::Report;
use tokio::time::sleep;
use transport::log::Repeats;
use transport::{REPORT_PORT, Target};

use super::receive::ROUTE;
use crate::archive::Until;
use crate::names::is_plain;
use crate::runtime;
use crate::secrets::{Secrets, mounted};
use crate::sync::lock;

const DEADLINE: Duration = Duration::from_secs(3);
const MOST_UPLOADS: u32 = 5;
/// An upload to an address that has gone would hang for as long as TCP retries.
const MOST_MISSED_REPORTS: u32 = 5;

#[derive(Debug, Args)]
pub struct Options {
    /// The backup or snapshot file. One that ends in / stands for the newest backup under it, if
    /// all there are of one cluster.
    #[arg(long, value_name = "URL")]
    from: String,

    /// The full name of the pod that the roster's restore order names as its seed.
    #[arg(long, value_name = "FQDN")]
    to: String,

    /// That pod's address, which is tried before DNS.
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,

    /// The ID of the restore order.
    #[arg(long, value_name = "ID", value_parser = order)]
    order: String,

    /// A directory with the members' peer tls.crt, tls.key and ca.crt.
    #[arg(long, value_name = "DIR")]
    peer_tls: Option<PathBuf>,

    #[command(flatten)]
    until: Until,

    #[command(flatten)]
    store: StoreOptions,
}

fn order(text: &str) -> Result<String, &'static str> {
    (text.chars().all(is_plain).then(|| text.into()))
        .ok_or("an order's ID has only letters, digits, '-', '.' and '_'")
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
    let (mut repeats, mut uploads) = (Repeats::new(), 0);
    loop {
        let setback = match find(options).await {
            Ok((target, report)) => {
                let pod = &report.pod;
                let order = pod.roster.as_ref().and_then(|it| it.restore.as_ref());
                let order = order.filter(|order| order.id == options.order);
                let prepared = pod.prepared.as_ref().map(|data| &data.order);
                if prepared == Some(&options.order) || order.is_some_and(|it| it.switched) {
                    return Ok(serde_json::json!({"deliveredTo": options.to}).to_string());
                }
                if order.is_some() && prepared.is_none() {
                    *waiting = format!("sending the snapshot to {}", options.to);
                    match upload(options, &target, &report).await? {
                        Sent::Prepared => continue,
                        Sent::Busy => anyhow!("{} is busy with another delivery", options.to),
                        Sent::Lost(cause) if uploads + 1 == MOST_UPLOADS => {
                            bail!(
                                "{MOST_UPLOADS} deliveries to {} broke off: {cause:#}",
                                options.to
                            )
                        }
                        Sent::Lost(cause) => {
                            uploads += 1;
                            cause
                        }
                    }
                } else {
                    anyhow!("the roster in {} does not have the order yet", options.to)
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

async fn find(options: &Options) -> Result<(Target, Report)> {
    let secrets = Secrets {
        client: None,
        peer: mounted(options.peer_tls.as_ref()),
        auth: None,
    };
    let ask = async |address| {
        let target = secrets.peer_target(address, options.to.clone())?;
        report(&target).await.map(|report| (target, report))
    };
    if let Some(address) = options.address
        && let Ok(found) = ask(SocketAddr::new(address, REPORT_PORT)).await
    {
        return Ok(found);
    }
    let lookup = tokio::net::lookup_host((options.to.as_str(), REPORT_PORT));
    let looking = || format!("looking up {}", options.to);
    let found = tokio::time::timeout(3 * DEADLINE, lookup).await;
    let first = found.with_context(looking)?.with_context(looking)?.next();
    ask(first.with_context(looking)?).await
}

async fn report(target: &Target) -> Result<Report> {
    let report: Report = transport::get_json(target, "/v1/report", DEADLINE).await?;
    ensure!(
        report.name == target.name,
        "{} is another pod's",
        target.address
    );
    Ok(report)
}

enum Sent {
    Prepared,
    Busy,
    Lost(anyhow::Error),
}

/// Fails if the source is at fault or the launcher refuses it, which no other try would change.
async fn upload(options: &Options, target: &Target, before: &Report) -> Result<Sent> {
    let mut moment = options.until.find(&options.from, &options.store).await?;
    let download = moment.snapshot(&std::env::temp_dir()).await?;
    tracing::info!(url = download.url, to = options.to, "delivering");
    let name = download.url.rsplit('/').next().unwrap_or_default();
    let origin = (moment
        .describe()
        .replace(|it| !is_plain(it) && !" ,()".contains(it), "_"))
    .replace(' ', "+");
    let path = format!("{ROUTE}?order={}&origin={origin:.200}", options.order);

    let fault = Arc::new(Mutex::new(None));
    let noted = fault.clone();
    let frames = download.snapshot.map(move |chunk| {
        chunk.map(Frame::data).map_err(|cause| {
            *lock(&noted) = Some(cause);
            "the source has failed"
        })
    });
    let sent = transport::upload(
        target,
        &path,
        StreamBody::new(frames),
        options.store.timeout,
    );
    let answer = tokio::select! {
        answer = sent => answer.map_err(anyhow::Error::from),
        cause = loss(target, before) => Err(cause),
    };
    if let Some(cause) = lock(&fault).take() {
        return Err(cause);
    }
    let refused = |cause: &str| anyhow!("{} cannot restore {name}: {cause}", options.to);
    match answer {
        Ok(answer) => {
            let text = String::from_utf8_lossy(&answer.body);
            match answer.status {
                StatusCode::OK => Ok(Sent::Prepared),
                StatusCode::CONFLICT => Ok(Sent::Busy),
                StatusCode::UNPROCESSABLE_ENTITY => Err(refused(&text)),
                status => Ok(Sent::Lost(anyhow!("{status}: {text}"))),
            }
        }
        // An answer that comes before the end of the body can be lost in a reset.
        Err(cause) => match report(target).await.map(|it| it.details.restore_failure) {
            Ok(Some(refusal)) => Err(refused(&refusal)),
            Ok(None) | Err(_) => Ok(Sent::Lost(cause)),
        },
    }
}

/// Returns once the launcher that gave `before` is gone.
async fn loss(target: &Target, before: &Report) -> anyhow::Error {
    let mut missed = 0;
    loop {
        sleep(DEADLINE).await;
        match report(target).await {
            Ok(now) if now.details.instance == before.details.instance => missed = 0,
            Ok(_) => return anyhow!("its launcher has restarted"),
            Err(cause) if missed + 1 == MOST_MISSED_REPORTS => return cause,
            Err(_) => missed += 1,
        }
    }
}
