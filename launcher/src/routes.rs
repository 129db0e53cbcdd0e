//! The launcher's two HTTP servers: probes and metrics in the clear, and reports under peer TLS.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Query, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use membership::{ClusterId, MemberList, Report, SEED, probes};
use serde::Deserialize;

use crate::etcd::vitals;
use crate::node::Node;
use crate::peers::Wake;
use crate::readiness;
use crate::restore::receive;

type Refusal = (StatusCode, String);

fn unavailable(reason: impl std::fmt::Display) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n"))
}

pub fn probes(node: Arc<Node>) -> Router {
    Router::new()
        .route("/livez", get(livez))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .with_state(node)
}

pub fn reports(node: Arc<Node>) -> Router {
    Router::new()
        .route("/v1/report", get(report))
        .route("/v1/members", get(members))
        .route("/v1/goodbye", post(goodbye))
        .route("/v1/defragment", post(defragment))
        .route(crate::found::ROUTE, post(found))
        .route(receive::ROUTE, post(receive::snapshot))
        .with_state(node)
}

async fn livez(State(node): State<Arc<Node>>) -> Result<&'static str, Refusal> {
    let Some(run) = node.running() else {
        return Ok("ok\n");
    };
    let has_served = node.state().has_served;
    if vitals::read(&run.process, has_served).await.is_stuck() && !run.process.has_ended() {
        tracing::warn!("etcd has stopped answering local reads; failing the liveness probe");
        return Err(unavailable("etcd has stopped answering local reads"));
    }
    Ok("ok\n")
}

async fn readyz(State(node): State<Arc<Node>>) -> Result<&'static str, Refusal> {
    readiness::probe(&node).await.map_err(unavailable)?;
    Ok("ok\n")
}

async fn metrics(State(node): State<Arc<Node>>) -> Result<impl IntoResponse, Refusal> {
    let text = crate::metrics::render(&node).await.map_err(unavailable)?;
    Ok(([(CONTENT_TYPE, transport::OPEN_METRICS)], text))
}

/// A launcher that asks for a report says who and where it is. That is a rumour until the pod at
/// that address has reported the same name.
#[derive(Deserialize)]
struct Caller {
    from: Option<String>,
    at: Option<IpAddr>,
    wake: Option<Wake>,
    /// The last cluster that it knows to be replaced.
    replaced: Option<ClusterId>,
}

async fn report(State(node): State<Arc<Node>>, Query(caller): Query<Caller>) -> Json<Report> {
    if let (Some(pod), Some(address)) = (
        caller.from.and_then(|name| node.names.ordinal_of(&name)),
        caller.at,
    ) {
        node.peers.hear_of(pod, address);
    }
    if (caller.replaced).is_some_and(|cluster| !node.peers.replaced().contains(&cluster)) {
        node.peers.bell.notify_one();
    }
    match caller.wake {
        Some(Wake::Steward) => node.steward_bell.notify_one(),
        Some(Wake::Supervisor) => node.supervisor_bell.notify_one(),
        Some(Wake::Nobody) | None => {}
    }
    Json(node.report().await)
}

async fn members(State(node): State<Arc<Node>>) -> Result<Json<MemberList>, Refusal> {
    let pulse = node.pulse().await;
    let list = node
        .home_list(&pulse)
        .ok_or_else(|| unavailable(probes::Unready::NotServing))?;
    if node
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

async fn goodbye(State(node): State<Arc<Node>>, Query(goodbye): Query<Goodbye>) -> StatusCode {
    if let Some(pod) = node.names.ordinal_of(&goodbye.from) {
        node.peers.take_goodbye(pod, goodbye.instance);
    }
    StatusCode::NO_CONTENT
}

#[derive(Deserialize)]
struct Order {
    compacted: Option<i64>,
}

async fn defragment(
    State(node): State<Arc<Node>>,
    Query(order): Query<Order>,
) -> Result<StatusCode, Refusal> {
    let has_begun = crate::defragment::begin(&node, order.compacted).await;
    Ok(match has_begun.map_err(unavailable)? {
        true => StatusCode::ACCEPTED,
        false => StatusCode::CONFLICT,
    })
}

async fn found(State(node): State<Arc<Node>>) -> (StatusCode, String) {
    if node.names.me != SEED {
        let text = format!("only {} founds a cluster", node.names.pod(SEED));
        return (StatusCode::CONFLICT, text);
    }
    if let Some(cluster) = node.volume().0.cluster() {
        return (
            StatusCode::OK,
            format!("the cluster exists; its clusterId is \"{cluster}\""),
        );
    }
    if let Some(pin) = node.roster().and_then(|roster| roster.cluster_id) {
        let text =
            format!("the roster pins cluster {pin}, so no other is founded; remove clusterId");
        return (StatusCode::CONFLICT, text);
    }
    let mut state = node.state();
    state.told_to_found = Some(Instant::now());
    node.supervisor_bell.notify_one();
    (
        StatusCode::ACCEPTED,
        state.waiting.clone().unwrap_or_default(),
    )
}
