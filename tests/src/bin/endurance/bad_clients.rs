//! Clients that misbehave on both ports of every launcher. It is always the launcher that has to
//! end their connections.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use membership::Ordinal;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::time::timeout;
use transport::{MAX_HEAD_BYTES, PROBE_PORT, REPORT_PORT, Stream, Target};

use crate::cluster::{Cluster, DEADLINE, PATIENCE, until};
use crate::{network, pod};

/// Of each kind, on each launcher. Enough to fill its ports would leave megabytes of freed memory
/// with the allocator, and a leak could hide in that.
const CLIENTS: usize = 4;

const HALF_A_HEAD: &[u8] = b"GET /readyz HTTP/1.1\r\nHost: demo";
const HALF_A_BODY: &[u8] = b"GET /readyz HTTP/1.1\r\nHost: demo\r\nContent-Length: 99\r\n\r\nhalf";
/// The start of a TLS record of 512 bytes.
const HALF_A_HELLO: &[u8] = &[22, 3, 1, 2, 0, 1];

/// How a client can begin on a port: the way to connect, and what it then sends.
fn beginnings(cluster: &Cluster, pod: Ordinal) -> [(Target, &'static [u8]); 6] {
    let (plain, tls) = (
        cluster.target(pod, PROBE_PORT),
        cluster.target(pod, REPORT_PORT),
    );
    let raw = Target {
        tls: None,
        ..tls.clone()
    };
    [
        (plain.clone(), b""),
        (plain.clone(), HALF_A_HEAD),
        (plain, HALF_A_BODY),
        (raw, HALF_A_HELLO),
        (tls.clone(), HALF_A_HEAD),
        (tls, HALF_A_BODY),
    ]
}

pub async fn stall(cluster: &Cluster) -> Result<()> {
    let mut streams = Vec::new();
    for (target, bytes) in pod::ordinals().flat_map(|pod| beginnings(cluster, pod)) {
        for _ in 0..CLIENTS {
            streams.push(send(&target, bytes).await?);
        }
    }
    all_are_closed(streams).await
}

pub async fn send_garbage(cluster: &Cluster, rng: &mut Rng) -> Result<()> {
    let mut streams = Vec::new();
    for (target, start) in pod::ordinals().flat_map(|pod| beginnings(cluster, pod)) {
        for _ in 0..CLIENTS {
            let mut garbage = vec![0; rng.usize(1..2 * MAX_HEAD_BYTES)];
            rng.fill(&mut garbage);
            streams.push(send(&target, &[start, &garbage].concat()).await?);
        }
    }
    all_are_closed(streams).await
}

/// Their address goes away in mid-request, so the launchers get neither a FIN nor a reset.
pub async fn vanish(cluster: &Cluster) -> Result<()> {
    network::set_guest(true).await?;
    let (mut streams, mut pods) = (Vec::new(), Vec::new());
    for pod in &cluster.pods {
        let mut clients = Vec::new();
        for (port, bytes) in
            [(PROBE_PORT, HALF_A_HEAD), (REPORT_PORT, HALF_A_HELLO)].repeat(CLIENTS)
        {
            let socket = TcpSocket::new_v4()?;
            socket.bind((network::GUEST, 0).into())?;
            let address = cluster.target(pod.ordinal, port).address;
            let mut stream = timeout(PATIENCE, socket.connect(address)).await??;
            timeout(PATIENCE, stream.write_all(bytes)).await??;
            clients.push(stream.local_addr()?);
            streams.push(stream);
        }
        pods.push((pod.launcher, clients));
    }
    network::set_guest(false).await?;
    drop(streams);

    for (launcher, clients) in &pods {
        let left = network::states(*launcher, clients).await?.len();
        ensure!(left > 0, "a pod has learnt that its clients are gone");
    }
    until("the launchers to give up their clients", async || {
        for (launcher, clients) in &pods {
            let states = network::states(*launcher, clients).await?;
            ensure!(!states.contains(&"ESTAB".into()), "they are {states:?}");
        }
        Ok(())
    })
    .await
}

async fn send(target: &Target, bytes: &[u8]) -> Result<Stream> {
    let connect = async || Ok(transport::connect(target, &[b"http/1.1"], DEADLINE).await?);
    let mut stream = until("a connection", connect).await?;
    // The launcher may hang up before it has had all of it.
    let _ = timeout(PATIENCE, stream.write_all(bytes)).await?;
    Ok(stream)
}

async fn all_are_closed(streams: Vec<impl AsyncRead + Unpin>) -> Result<()> {
    let ends = async {
        for mut stream in streams {
            // A reset is an end too.
            let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
        }
    };
    (timeout(PATIENCE, ends).await).context("a launcher keeps a bad client's connection open")
}
