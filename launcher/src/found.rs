//! The `found` command: tells pod 0 of a cluster without a controller to found it, this once.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use http::StatusCode;
use tokio::time::timeout;
use transport::REPORT_PORT;

use crate::names::Names;
use crate::runtime;
use crate::secrets::{Secrets, mounted};

pub const ROUTE: &str = "/v1/found";
/// The order is repeated until it is carried out, so it ends soon after the command does.
pub const ORDER_LASTS: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, Args)]
pub struct Options {
    /// The name of pod 0, such as etcd-0.etcd-members; under peer TLS, its full name. Unset: this pod.
    #[arg(long, value_name = "NAME")]
    to: Option<String>,

    /// A directory with the members' peer tls.crt, tls.key and ca.crt.
    #[arg(long, value_name = "DIR")]
    peer_tls: Option<PathBuf>,
}

/// Returns what to print.
pub fn run(options: Options) -> Result<String> {
    let name = match options.to {
        Some(name) => name,
        None => Names::of_this_pod(None).map(|(names, ..)| names.fqdn(names.me))?,
    };
    let secrets = Secrets {
        client: None,
        peer: mounted(options.peer_tls.as_ref()),
        auth: None,
    };
    let ask = async || {
        let lookup = timeout(
            DEADLINE,
            tokio::net::lookup_host((name.as_str(), REPORT_PORT)),
        );
        let found = lookup.await.ok().and_then(|it| it.ok()?.next());
        let address = found.with_context(|| format!("{name} has no address yet"))?;
        let target = secrets.peer_target(address, name.clone())?;
        anyhow::Ok(transport::post(&target, ROUTE, DEADLINE).await?)
    };
    let (mut repeats, mut waiting) = (transport::log::Repeats::new(), String::new());
    runtime::block_on(async {
        let asking = async {
            loop {
                waiting = match ask().await {
                    Ok(answer) => {
                        let text = format!("{:.500}", String::from_utf8_lossy(&answer.body).trim());
                        match answer.status {
                            StatusCode::OK => return Ok(text),
                            StatusCode::ACCEPTED => text,
                            status => bail!("{name} refuses ({status}): {text}"),
                        }
                    }
                    Err(cause) => format!("{cause:#}"),
                };
                if repeats.admit(&waiting) {
                    tracing::info!(cause = waiting, "not founded yet");
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        };
        let outcome = timeout(PATIENCE, asking).await;
        outcome.map_err(|_| anyhow!("no cluster was founded within {PATIENCE:?}: {waiting}"))?
    })
}
