//! Whether the local etcd is alive and how far it is, read from its plain metrics port. That needs no
//! certificate and no user, so neither can make a working etcd look stuck.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use membership::probes::Liveness;
use transport::{ETCD_METRICS_PORT, Response, Target};

use super::process::Process;

/// Two of these fit into the liveness probe's period.
const DEADLINE: Duration = Duration::from_secs(2);

const BUSY_GAUGES: [&str; 2] = [
    "etcd_disk_defrag_inflight",
    "etcd_server_snapshot_apply_in_progress_total",
];

pub async fn read(process: &Process, has_served: bool) -> Liveness {
    let ticks = process.cpu_ticks();
    let mut liveness = Liveness {
        has_served,
        answers: true,
        busy: false,
    };
    if has_served && get("/livez").await.is_err_and(|error| error.is_timeout()) {
        // A defragmentation that ended in between is no reason for a restart either.
        let (metrics, again) = tokio::join!(get("/metrics"), get("/livez"));
        liveness.answers = again.is_ok();
        liveness.busy = match metrics {
            Ok(metrics) => is_busy(&String::from_utf8_lossy(&metrics.body)),
            // One that answers nothing at all, and yet runs, is starved of CPU.
            Err(_) => process.cpu_ticks() > ticks,
        };
    }
    liveness
}

async fn get(path: &str) -> Result<Response, transport::Error> {
    get_from(ETCD_METRICS_PORT, path).await
}

async fn get_from(port: u16, path: &str) -> Result<Response, transport::Error> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    transport::get(
        &Target {
            address,
            name: "localhost".into(),
            tls: None,
        },
        path,
        DEADLINE,
    )
    .await
}

fn is_busy(metrics: &str) -> bool {
    (BUSY_GAUGES.iter()).any(|name| gauge(metrics, name).is_some_and(|value| value != 0.0))
}

pub async fn metrics() -> Result<String, transport::Error> {
    Ok(String::from_utf8_lossy(&get("/metrics").await?.body).into_owned())
}

pub fn gauge(metrics: &str, name: &str) -> Option<f64> {
    let mut values = metrics.lines().filter_map(|line| line.strip_prefix(name));
    values.find_map(|value| value.strip_prefix(' ')?.parse().ok())
}

/// How far etcd has applied its log. One without a quorum answers no client, but does tell this.
pub async fn applied(metrics_port: u16) -> Option<u64> {
    let metrics = get_from(metrics_port, "/metrics").await.ok()?;
    let metrics = String::from_utf8_lossy(&metrics.body);
    gauge(&metrics, "etcd_server_proposals_applied_total").map(|index| index as u64)
}

/// Whether a client, such as a backup, is reading a snapshot.
pub async fn sends_a_snapshot() -> Result<bool, transport::Error> {
    let [started, handled] = calls(&[r#"grpc_method="Snapshot""#]).await?;
    Ok(started > handled)
}

pub async fn has_watch_streams() -> Result<bool, transport::Error> {
    let [started, handled] = calls(&[r#"grpc_method="Watch""#]).await?;
    Ok(started > handled)
}

/// Whether any call that is not a stream is under way.
pub async fn has_unary_calls() -> Result<bool, transport::Error> {
    let [started, handled] = calls(&[r#"grpc_type="unary""#]).await?;
    Ok(started > handled)
}

/// Whether anyone has used its keys since it started.
pub async fn has_had_clients() -> Result<bool, transport::Error> {
    let [started, _] = calls(&[
        "etcdserverpb.KV",
        "etcdserverpb.Watch",
        "etcdserverpb.Lease",
    ])
    .await?;
    Ok(started > 0.0)
}

/// How many gRPC calls with one of these labels have started, and how many have ended.
async fn calls(labels: &[&str]) -> Result<[f64; 2], transport::Error> {
    let metrics = metrics().await?;
    Ok(
        ["grpc_server_started_total{", "grpc_server_handled_total{"].map(|counter| {
            let lines = (metrics.lines()).filter(|line| {
                line.starts_with(counter) && labels.iter().any(|it| line.contains(it))
            });
            (lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())).sum()
        }),
    )
}
