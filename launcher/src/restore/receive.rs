//! The route on which a snapshot is delivered. It takes one only while the mounted roster orders it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::extract::{Query, State};
use backup::Inspector;
use futures::StreamExt;
use http::StatusCode;
use membership::fence::Fenced;
use membership::{MemberId, Source};
use serde::Deserialize;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::{Attempt, Database};
use crate::local::{Local, Vouched};
use crate::volume::Disk;

pub const ROUTE: &str = "/v1/upload/snapshot";
pub const VOUCH: &str = "/v1/vouch";
/// The controller asks for a report five times a second.
const VOUCH_LASTS: Duration = Duration::from_secs(1);
/// The sender retries a store that falters, and sends nothing meanwhile.
const PATIENCE: Duration = Duration::from_secs(120);
const CHECK_EVERY_BYTES: usize = 8 << 20;

#[derive(Deserialize)]
pub struct Delivery {
    order: String,
    origin: Option<String>,
    /// These three are the [`Fenced`] of a move.
    fence: Option<MemberId>,
    revision: Option<i64>,
    auth: Option<u64>,
}

#[derive(Deserialize)]
pub struct Vouch {
    fence: MemberId,
}

pub async fn vouch(State(local): State<Arc<Local>>, Query(Vouch { fence }): Query<Vouch>) {
    let until = Instant::now() + VOUCH_LASTS;
    local.vouched.send_replace(Some(Vouched { fence, until }));
}

/// The sender may well succeed at another try.
#[derive(Debug, thiserror::Error)]
#[error("the delivery broke off")]
struct BrokeOff;

/// Answers once the data is prepared, or has failed to be.
pub async fn snapshot(
    State(local): State<Arc<Local>>,
    Query(delivery): Query<Delivery>,
    body: Body,
) -> (StatusCode, String) {
    let fenced = (delivery.fence.zip(delivery.revision)).map(|(fence, revision)| Fenced {
        fence,
        revision,
        auth_revision: delivery.auth,
    });
    let begin = |source| Attempt::begin(&local, source);
    let attempt = match fenced {
        Some(_) => begin(Source::Move),
        None => begin(Source::Backup).or_else(|| begin(Source::Copy)),
    };
    let Some(attempt) = attempt.filter(|attempt| attempt.order.id == delivery.order) else {
        let text = "this pod is not waiting for a snapshot under that order";
        return (StatusCode::CONFLICT, text.into());
    };
    // A task of its own, so that the attempt keeps its turn if the connection is lost.
    let work = tokio::spawn(async move {
        let origin = delivery.origin.map(|name| format!("{name:.200}"));
        let database = async |staging: &Disk| {
            let database = store(&attempt, staging, body, origin).await?;
            if let Some(fenced) = fenced {
                let (then, now) = (fenced.revision, database.facts.revision);
                ensure!(then == now, membership::fence::Breach::Written(then, now));
                attempt.local.disk.note_fenced(fenced)?;
            }
            Ok(database)
        };
        let outcome = attempt.prepare(database).await;
        let (status, text) = match &outcome {
            Ok(()) => (StatusCode::OK, String::new()),
            Err(cause) if cause.is::<BrokeOff>() => {
                return (StatusCode::REQUEST_TIMEOUT, format!("{cause:#}"));
            }
            Err(cause) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{cause:#}")),
        };
        attempt.conclude(outcome);
        (status, text)
    });
    (work.await).unwrap_or_else(|cause| (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()))
}

async fn store(
    attempt: &Attempt,
    staging: &Disk,
    body: Body,
    origin: Option<String>,
) -> Result<Database> {
    let path = staging.path("snapshot");
    let writing = || format!("writing {}", path.display());
    let file = tokio::fs::File::create(&path).await.with_context(writing)?;
    let mut file = BufWriter::with_capacity(256 << 10, file);
    let (mut chunks, mut inspector) = (body.into_data_stream(), Inspector::default());
    let mut unchecked = CHECK_EVERY_BYTES;
    while let Some(chunk) =
        (tokio::time::timeout(PATIENCE, chunks.next()).await).context(BrokeOff)?
    {
        let chunk = chunk.context(BrokeOff)?;
        unchecked += chunk.len();
        if unchecked > CHECK_EVERY_BYTES {
            unchecked = 0;
            attempt.check_room(CHECK_EVERY_BYTES as u64)?;
            let (local, order) = (&attempt.local, &attempt.order);
            let stands = local.roster().and_then(|roster| roster.restore).as_ref() == Some(order);
            ensure!(stands, BrokeOff);
        }
        let (own, behind) = chunk.split_at(inspector.update(&chunk));
        inspector.check()?;
        file.write_all(own).await.with_context(writing)?;
        if !behind.is_empty() {
            break;
        }
    }
    file.flush().await.with_context(writing)?;
    Ok(Database {
        facts: inspector.finish()?,
        path,
        origin,
    })
}
