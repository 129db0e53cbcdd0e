//! The reads and writes around a [`plan`].

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;

use super::{
    Input, Outcome, Stored,
    advance::{Sources, password_ref},
    cert_manager::{self, State},
    plan::{Write, plan},
    subjects::Side,
};
use crate::runtime::cache::Cache;
use crate::runtime::calls::{self, Calls};
use api::{Reason, TlsMode};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Call(#[from] calls::Error),
    #[error("making keys and certificates: {0}")]
    Making(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writes {
    All,
    /// It only says what would come of them.
    None,
}

/// Brings the four objects in line with the spec. It may be cut off and repeated at any point.
pub async fn converge(
    calls: Calls<'_>,
    cache: &Cache,
    input: Input<'_>,
    cached: Stored<'_>,
    writes: Writes,
) -> Result<Outcome, Error> {
    let provided = Side::BOTH.map(|side| {
        (side.secret_name(input.tls, input.names))
            .filter(|_| side.mode(input.tls) == TlsMode::Provided)
    });
    let (client, peer, password) = tokio::try_join!(
        source(calls, provided[0].as_deref()),
        source(calls, provided[1].as_deref()),
        source(calls, password_ref(input).map(|it| it.name.as_str())),
    )?;
    let (mut sources, mut states) = (
        Sources {
            client,
            peer,
            password,
        },
        Vec::new(),
    );
    if writes == Writes::None {
        return Ok(plan(input, cached, &sources)?.outcome);
    }
    for (side, secret) in [
        (Side::Client, &mut sources.client),
        (Side::Peer, &mut sources.peer),
    ] {
        if let Some(issuer) = side.issuer(input.tls).filter(|_| !input.paused) {
            let state = cert_manager::request(calls, input, side, issuer, secret.as_ref()).await?;
            secret
                .take_if(|_| matches!(&state, State::Stuck(it) if it.reason == Reason::NameTaken));
            states.push(state);
        }
    }
    let mut outcome = write(calls, cache, input, cached, &sources).await?;
    for state in states {
        match state {
            State::Issued => {}
            State::Awaited => outcome.look_again = outcome.look_again.min(Duration::from_secs(1)),
            State::Stuck(note) => outcome.problem = outcome.problem.or(Some(note)),
        }
    }
    Ok(outcome)
}

async fn write(
    calls: Calls<'_>,
    cache: &Cache,
    input: Input<'_>,
    cached: Stored<'_>,
    sources: &Sources,
) -> Result<Outcome, Error> {
    let names = input.names;
    let from_cache = plan(input, cached, sources)?;
    if from_cache.writes.is_empty() {
        return Ok(from_cache.outcome);
    }

    // The cache may be behind, and never shows an object without our label. The ledger is read
    // last, so it is no older than any view: a view's precondition then keeps it from going back.
    let (ca_name, members_name, client_name) =
        (names.ca(), names.members_secret(), names.client_secret());
    let (members, client, ca_config_map) = tokio::try_join!(
        calls.get(&members_name),
        calls.get(&client_name),
        calls.get(&ca_name),
    )?;
    let ca = calls.get(&ca_name).await?;
    let stored = Stored {
        ca: ca.as_ref(),
        members: members.as_ref(),
        client: client.as_ref(),
        ca_config_map: ca_config_map.as_ref(),
    };
    let fresh = plan(input, stored, sources)?;
    for write in &fresh.writes {
        match write {
            Write::Secret(secret) => calls.put(&cache.secrets, secret).await?,
            Write::ConfigMap(map) => calls.put(&cache.config_maps, map).await?,
        }
    }
    Ok(fresh.outcome)
}

async fn source(calls: Calls<'_>, name: Option<&str>) -> Result<Option<Secret>, calls::Error> {
    match name {
        Some(name) => calls.get(name).await,
        None => Ok(None),
    }
}
