//! The launcher's two HTTP servers: probes and metrics in the clear, and reports under peer TLS.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Query, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use membership::{ClusterId, MemberId, MemberList, Ordinal, Report, SEED, probes};
use serde::Deserialize;

use crate::etcd::liveness;
use crate::local::Local;
use crate::peers::Wake;
use crate::restore::receive;
use crate::{clients, handover, page_cache, readiness, watch};

type Refusal = (StatusCode, String);

fn unavailable(reason: impl std::fmt::Display) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n"))
}

pub fn probes(local: Arc<Local>) -> Router {
    Router::new()
        .route("/livez", get(livez))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .with_state(local)
}

pub fn reports(local: Arc<Local>) -> Router {
    Router::new()
        .route("/v1/report", get(report))
        .route(transport::WATCH, get(watch::route))
        .route("/v1/members", get(members))
        .route("/v1/goodbye", post(goodbye))
        .route("/v1/connections", get(connections))
        .route("/v1/hold", post(hold))
        .route("/v1/leave", post(leave))
        .route("/v1/await-turn", post(await_turn))
        .route("/v1/reconnect", post(reconnect))
        .route("/v1/defragment", post(defragment))
        .route("/v1/cache-database", post(cache_database))
        .route(crate::found::ROUTE, post(found))
        .route(receive::ROUTE, post(receive::snapshot))
        .route(receive::VOUCH, post(receive::vouch))
        .with_state(local)
}

async fn livez(State(local): State<Arc<Local>>) -> Result<&'static str, Refusal> {
    let Some(run) = local.running() else {
        return Ok("ok\n");
    };
    let has_served = *run.has_served.borrow();
    if liveness::read(&run.process, has_served).await.is_stuck() && !run.process.has_ended() {
        tracing::warn!("etcd has stopped answering local reads; failing the liveness probe");
        return Err(unavailable("etcd has stopped answering local reads"));
    }
    Ok("ok\n")
}

async fn readyz(State(local): State<Arc<Local>>) -> Result<&'static str, Refusal> {
    readiness::probe(&local).await.map_err(unavailable)?;
    Ok("ok\n")
}

async fn metrics(State(local): State<Arc<Local>>) -> Result<impl IntoResponse, Refusal> {
    let text = crate::metrics::render(&local).await.map_err(unavailable)?;
    Ok(([(CONTENT_TYPE, transport::OPEN_METRICS)], text))
}

/// A launcher that asks for a report says who and where it is. That is unverified until the pod at
/// that address has reported the same name.
#[derive(Deserialize)]
struct Caller {
    from: Option<String>,
    at: Option<IpAddr>,
    wake: Option<Wake>,
    /// The last cluster that it knows to be replaced.
    replaced: Option<ClusterId>,
}

async fn report(State(local): State<Arc<Local>>, Query(caller): Query<Caller>) -> Json<Report> {
    let is_peer = caller.from.is_some();
    if let (Some(pod), Some(address)) = (
        caller.from.and_then(|name| local.names.ordinal_of(&name)),
        caller.at,
    ) {
        local.peers.hear_of(pod, address);
    }
    if (caller.replaced).is_some_and(|cluster| !local.peers.replaced().contains(&cluster)) {
        local.peers.wake.notify_one();
    }
    match caller.wake {
        Some(Wake::Steward) => local.wake_steward.notify_one(),
        Some(Wake::Supervisor) => local.wake_supervisor.notify_one(),
        Some(Wake::Nobody) | None => {}
    }
    let health = local.health().await;
    let mut report = local.report_of(&health);
    // Only the controller watches.
    if !is_peer {
        report.details.digest = Some(watch::digest(report.clone(), health.list.as_ref()));
    }
    Json(report)
}

async fn members(State(local): State<Arc<Local>>) -> Result<Json<MemberList>, Refusal> {
    let health = local.health().await;
    let list = local
        .home_list(&health)
        .ok_or_else(|| unavailable(probes::Unready::NotServing))?;
    if local
        .roster()
        .is_some_and(|roster| roster.excludes(list.cluster))
    {
        return Err(unavailable(probes::Unready::Foreign));
    }
    Ok(Json(list.clone()))
}

#[derive(Deserialize)]
struct Goodbye {
    from: String,
    instance: String,
}

async fn goodbye(State(local): State<Arc<Local>>, Query(goodbye): Query<Goodbye>) -> StatusCode {
    if let Some(pod) = local.names.ordinal_of(&goodbye.from) {
        local.peers.take_goodbye(pod, goodbye.instance);
    }
    StatusCode::NO_CONTENT
}

async fn connections(State(local): State<Arc<Local>>) -> Json<BTreeSet<Ordinal>> {
    Json(handover::connections(&local))
}

#[derive(Deserialize)]
struct Hold {
    leader: MemberId,
}

async fn hold(State(local): State<Arc<Local>>, Query(hold): Query<Hold>) -> StatusCode {
    handover::hold(&local, hold.leader).await;
    StatusCode::NO_CONTENT
}

async fn reconnect(State(local): State<Arc<Local>>) -> StatusCode {
    clients::reconnect(&local).await;
    StatusCode::NO_CONTENT
}

async fn leave(State(local): State<Arc<Local>>) -> Result<StatusCode, Refusal> {
    // Once it has begun to stop etcd, it must go on whatever becomes of the caller.
    let left = tokio::spawn(async move { clients::leave(&local).await }).await;
    left.map_err(unavailable)?.map_err(unavailable)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn await_turn(State(local): State<Arc<Local>>) -> Result<StatusCode, Refusal> {
    clients::await_turn(local).await.map_err(unavailable)?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Order {
    compacted: Option<i64>,
}

async fn defragment(
    State(local): State<Arc<Local>>,
    Query(order): Query<Order>,
) -> Result<StatusCode, Refusal> {
    let has_begun = crate::defragment::begin(&local, order.compacted).await;
    Ok(match has_begun.map_err(unavailable)? {
        true => StatusCode::ACCEPTED,
        false => StatusCode::CONFLICT,
    })
}

async fn cache_database(State(local): State<Arc<Local>>) -> Result<StatusCode, Refusal> {
    page_cache::fill(&local).await.map_err(unavailable)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn found(State(local): State<Arc<Local>>) -> (StatusCode, String) {
    if local.names.me != SEED {
        let text = format!("only {} founds a cluster", local.names.pod(SEED));
        return (StatusCode::CONFLICT, text);
    }
    if let Some(cluster) = local.volume().0.cluster() {
        return (
            StatusCode::OK,
            format!("the cluster exists; its clusterId is \"{cluster}\""),
        );
    }
    if let Some(pin) = local.roster().and_then(|roster| roster.cluster_id) {
        let text =
            format!("the roster pins cluster {pin}, so no other is founded; remove clusterId");
        return (StatusCode::CONFLICT, text);
    }
    local.told_to_found.send_replace(Some(Instant::now()));
    local.wake_supervisor.notify_one();
    (
        StatusCode::ACCEPTED,
        local
            .supervision
            .borrow()
            .waiting
            .clone()
            .unwrap_or_default(),
    )
}
