//! The gate's throughput and latency against a cluster without one, and its memory.

use e2e::figures::{Goal, Samples};
use e2e::go_client::GoClient;
use e2e::prelude::*;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The machine's speed drifts, so many short turns compare better than a few long ones.
const BURSTS: usize = 20;
const BURST_MS: f64 = 400.0;
const WORKERS: usize = 64;

pub async fn measure(test: &Test) -> Result<()> {
    let gated = (test.create_named("gated", json!({"clientGate": "Enabled"}))).await?;
    let direct = test.create_named("direct", json!({})).await?;
    tokio::try_join!(gated.ready(), direct.ready())?;
    let mut clients = Vec::new();
    for cluster in [&gated, &direct] {
        let (leader, burst) = (
            cluster.fqdn(cluster.leader().await?),
            format!("--burst={BURST_MS}ms"),
        );
        clients.push(GoClient::with(cluster, &leader, &[&burst]).await?);
    }
    for (kind, workers) in [("put", WORKERS), ("get", WORKERS), ("put", 1), ("get", 1)] {
        let (mut counts, mut ratios) = ([0.0; 2], Samples::default());
        for turn in 0..BURSTS {
            let mut pair = [0.0; 2];
            for side in [turn % 2, 1 - turn % 2] {
                pair[side] = f64::from(clients[side].burst(kind, workers).await?);
                counts[side] += pair[side];
            }
            ratios.add(pair[0] / pair[1]);
        }
        let [with, without] = counts.map(|it| it * 1000.0 / (BURSTS as f64 * BURST_MS));
        println!("{kind} by {workers}: {with:.0} a second with the gate, {without:.0} without");
        ratios.print("  the ratio in each turn", "");
        match workers {
            1 => println!(
                "  the gate adds {:.3} ms to {:.3}",
                1e3 / with - 1e3 / without,
                1e3 / without
            ),
            _ => Goal::AtLeast(0.9).judge("  with / without", Some(with / without)),
        }
    }
    for client in clients {
        let report = client.finish().await?;
        ensure!(report.failed() == 0, "{report:?}");
    }
    direct.delete().await?;
    memory(&gated).await
}

async fn memory(cluster: &Cluster) -> Result<()> {
    let launcher = cluster.launcher(0).await?;
    let show = |when: &str| {
        let [all, own] =
            [launcher.resident_kib()?, launcher.kib("RssAnon")?].map(|it| it as f64 / 1024.0);
        let files = std::fs::read_dir(format!("/proc/{}/fd", launcher.pid))?.count();
        println!("{when}: {files} open files, {own:.2} MiB anonymous");
        Goal::AtMost(12.0).judge("  the launcher's resident memory, MiB", Some(all));
        anyhow::Ok(())
    };
    show("At rest")?;

    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;
    let (target, mut open) = (cluster.target(0, 2379).await?, Vec::new());
    let connect =
        async || transport::connect(&target, &[b"http/1.1"], Duration::from_secs(5)).await;
    for _ in 0..5000 {
        open.push(connect().await?);
    }
    show("With 5,000 connections")?;
    open.clear();

    cluster.fill(20_000_000).await?;
    let snapshot =
        b"POST /v3/maintenance/snapshot HTTP/1.1\r\nHost: etcd\r\nContent-Length: 2\r\n\r\n{}";
    for _ in 0..20 {
        let (mut stream, mut status) = (connect().await?, [0; 12]);
        stream.write_all(snapshot).await?;
        tokio::time::timeout(e2e::PATIENCE, stream.read_exact(&mut status)).await??;
        ensure!(&status == b"HTTP/1.1 200");
        open.push(stream);
    }
    // Time enough for etcd to send all of it, if the gate would take it.
    tokio::time::sleep(Duration::from_secs(5)).await;
    show("With 20 clients that do not read their snapshots")
}
