//! A Job's calls to the launcher that is to prepare a restore's data.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::StatusCode;
use http_body_util::StreamBody;
use hyper::body::Frame;
use membership::fence::Fenced;
use membership::{MemberId, Report, Restore};
use tokio::time::sleep;
use transport::{REPORT_PORT, Target};

use super::receive::{ROUTE, VOUCH};
use crate::names::is_plain;
use crate::secrets::{Secrets, mounted};
use crate::sync::lock;

const DEADLINE: Duration = Duration::from_secs(3);
/// A rollout may just be replacing the pod, and DNS may then deny its name for 30 s more.
const LONGEST_ABSENCE: Duration = Duration::from_secs(120);
pub const MOST_UPLOADS: u32 = 5;
/// An upload to an address that has gone would hang for as long as TCP retries.
const MOST_MISSED_REPORTS: u32 = 5;

#[derive(Debug, clap::Args)]
pub struct SeedOptions {
    /// The full name of the pod that the roster's restore order names as its seed.
    #[arg(long, value_name = "FQDN")]
    pub to: String,

    /// That pod's address, which is tried before DNS.
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,

    /// A directory with the members' peer tls.crt, tls.key and ca.crt.
    #[arg(long, value_name = "DIR")]
    peer_tls: Option<PathBuf>,
}

pub fn order_id(text: &str) -> Result<String, &'static str> {
    (text.chars().all(is_plain).then(|| text.into()))
        .ok_or("an order's ID has only letters, digits, '-', '.' and '_'")
}

pub struct Seed {
    target: Target,
    pub report: Report,
}

pub enum Sent {
    Prepared,
    Busy,
    Lost(anyhow::Error),
}

pub struct Payload<'a> {
    pub order: &'a str,
    /// For status to tell where the data is from.
    pub origin: &'a str,
    pub fenced: Option<Fenced>,
    pub timeout: Duration,
}

impl Seed {
    pub async fn find(options: &SeedOptions) -> Result<Seed> {
        let secrets = Secrets {
            client: None,
            peer: mounted(options.peer_tls.as_ref()),
            auth: None,
        };
        let ask = async |address| {
            let target = secrets.peer_target(address, options.to.clone())?;
            report(&target).await.map(|report| Seed { target, report })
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

    /// For a caller that has no loop of its own.
    pub async fn wait_for(options: &SeedOptions) -> Result<Seed> {
        let pauses = ExponentialBuilder::new()
            .with_max_delay(DEADLINE)
            .with_total_delay(Some(LONGEST_ABSENCE))
            .without_max_times();
        let tell =
            |cause: &anyhow::Error, _| tracing::info!(cause = format!("{cause:#}"), "waiting");
        (|| Seed::find(options)).retry(pauses).notify(tell).await
    }

    /// As its roster has it.
    pub fn order(&self, id: &str) -> Option<&Restore> {
        let roster = self.report.pod.roster.as_ref()?;
        roster.restore.as_ref().filter(|order| order.id == id)
    }

    /// The order that it has data for.
    pub fn prepared(&self) -> Option<&str> {
        Some(&self.report.pod.prepared.as_ref()?.order)
    }

    pub async fn vouch(&self, fence: MemberId) -> Result<()> {
        let answer =
            transport::post(&self.target, &format!("{VOUCH}?fence={fence}"), DEADLINE).await?;
        ensure!(
            answer.status == StatusCode::OK,
            "the seed answers {}",
            answer.status
        );
        Ok(())
    }

    /// Fails with the snapshot's own error, or if the launcher refuses it.
    pub async fn upload(
        &self,
        payload: &Payload<'_>,
        snapshot: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<Sent> {
        let Payload { order, origin, .. } = *payload;
        let text = origin.replace(|it| !is_plain(it) && !" ,():/".contains(it), "_");
        let mut path = format!(
            "{ROUTE}?order={order}&origin={:.200}",
            text.replace(' ', "+")
        );
        if let Some(it) = payload.fenced {
            path += &format!("&fence={}&revision={}", it.fence, it.revision);
            path.extend(it.auth_revision.map(|auth| format!("&auth={auth}")));
        }
        let fault = Arc::new(Mutex::new(None));
        let noted = fault.clone();
        let frames = snapshot.map(move |chunk| {
            chunk.map(Frame::data).map_err(|cause| {
                *lock(&noted) = Some(cause);
                "the source has failed"
            })
        });
        let sent = transport::upload(
            &self.target,
            &path,
            StreamBody::new(frames),
            payload.timeout,
        );
        let answer = tokio::select! {
            answer = sent => answer.map_err(anyhow::Error::from),
            cause = self.loss() => Err(cause),
        };
        if let Some(cause) = lock(&fault).take() {
            return Err(cause);
        }
        let refused =
            |cause: &str| anyhow!("{} cannot restore {origin}: {cause}", self.target.name);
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
            Err(cause) => match report(&self.target)
                .await
                .map(|it| it.details.restore_failure)
            {
                Ok(Some(refusal)) => Err(refused(&refusal)),
                Ok(None) | Err(_) => Ok(Sent::Lost(cause)),
            },
        }
    }

    /// Returns once the launcher that gave the report is gone.
    async fn loss(&self) -> anyhow::Error {
        let mut missed = 0;
        loop {
            sleep(DEADLINE).await;
            match report(&self.target).await {
                Ok(now) if now.details.instance == self.report.details.instance => missed = 0,
                Ok(_) => return anyhow!("its launcher has restarted"),
                Err(cause) if missed + 1 == MOST_MISSED_REPORTS => return cause,
                Err(_) => missed += 1,
            }
        }
    }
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

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use axum::{Json, Router};
    use membership::{Details, Etcd, Pod, Volume};

    use super::*;

    #[tokio::test]
    async fn a_seed_that_is_away_at_first_is_waited_for() {
        let options = SeedOptions {
            to: "127.0.83.1".into(),
            address: None,
            peer_tls: None,
        };
        assert!(Seed::find(&options).await.is_err());
        let mut waiting = std::pin::pin!(Seed::wait_for(&options));
        let early = tokio::time::timeout(Duration::from_millis(200), &mut waiting).await;
        assert!(early.is_err(), "it has given up");

        let pod = Pod {
            volume: Volume::Empty,
            etcd: Etcd::Stopped,
            roster: None,
            prepared: None,
        };
        let report = Report::new(options.to.clone(), pod, Details::default());
        let routes = Router::new().route("/v1/report", get(async || Json(report)));
        let listener = tokio::net::TcpListener::bind((&*options.to, REPORT_PORT));
        let listener = listener.await.unwrap();
        tokio::spawn(transport::serve(
            listener,
            routes,
            transport::ServerTls::Plain,
        ));
        assert_eq!(waiting.await.unwrap().report.name, options.to);
    }
}
