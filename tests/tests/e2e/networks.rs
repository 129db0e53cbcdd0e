//! Networks that refuse, or where somebody else answers at a peer's address.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use e2e::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::support::disk::{Files, halt, stay_empty};
use crate::support::member::{wait_exits, wait_fatal};

const FORBIDDEN: &str = "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

/// Without TLS, a stranger's answer gets as far as being read.
fn without_peer_tls() -> Value {
    json!({"tls": {"peer": {"mode": "Disabled"}}})
}

/// A server in the lab that gives every connection one answer, or else resets it.
struct Proxy {
    address: SocketAddr,
    accepted: Arc<AtomicUsize>,
}

impl Proxy {
    /// Listens, until the test ends, at the address by which the test reaches `pod`.
    async fn start(pod: IpAddr, answer: Option<&'static str>) -> Result<Proxy> {
        let route = UdpSocket::bind("0.0.0.0:0")?;
        route.connect((pod, transport::PEER_PORT))?;
        let listener = TcpListener::bind((route.local_addr()?.ip(), 0)).await?;
        let proxy = Proxy {
            address: listener.local_addr()?,
            accepted: Arc::default(),
        };
        let accepted = proxy.accepted.clone();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                accepted.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(async move {
                    // Closing with part of the request unread is what sends a reset.
                    stream.read_u8().await?;
                    if let Some(answer) = answer {
                        stream.write_all(answer.as_bytes()).await?;
                        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
                    }
                    std::io::Result::Ok(())
                });
            }
        });
        Ok(proxy)
    }
}

#[test]
#[ignore = "long: make test-long"]
fn a_cluster_forms_once_a_network_that_refuses_and_resets_works() {
    e2e::shared(async |test| {
        let demo = test.cluster("demo");
        demo.provide_volume(1).await?;
        demo.provide_volume(2).await?;
        demo.create(json!({"storage": {"storageClassName": Cluster::MANUAL_CLASS}}))
            .await?;
        let (one, two) = wait("two pods to have addresses", async || {
            Ok((demo.ip(1).await?, demo.ip(2).await?))
        })
        .await?;
        let traffic = format!("ip daddr {{ {one}, {two} }} tcp dport {{ 2380, 2383 }}");
        test.filter(&format!("{traffic} reject with tcp reset"))
            .await?;
        demo.provide_volume(0).await?;
        demo.wait_status_says(&["not founding a cluster until pod"])
            .await?;
        stay_empty(&demo, &[0, 1, 2], Duration::from_secs(20)).await?;

        let proxy = Proxy::start(one, None).await?;
        let seed = demo.ip(0).await?;
        test.redirect(&format!(
            "ip saddr {seed} {traffic} dnat ip to {}",
            proxy.address
        ))
        .await?;
        wait("the seed to try again and again", async || {
            ensure!(proxy.accepted.load(Ordering::Relaxed) >= 8, "it has not");
            Ok(())
        })
        .await?;
        stay_empty(&demo, &[0, 1, 2], Duration::ZERO).await?;

        test.unblock().await?;
        demo.ready().await?;
        demo.verify(demo.writer().await?).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn another_clusters_empty_pod_at_a_peers_address_is_ignored() {
    e2e::shared(async |test| {
        // Its other pods never start, so this one reports an empty volume for good.
        let other = test.cluster("other");
        other.provide_volume(2).await?;
        let mut spec = without_peer_tls();
        spec["storage"] = json!({"storageClassName": Cluster::MANUAL_CLASS});
        other.create(spec).await?;
        let demo = test.ready_cluster(without_peer_tls()).await?;
        let writer = demo.writer().await?;
        demo.move_leader(0).await?;
        let before = demo.members().await?;
        let stranger = wait("the stranger to answer", async || {
            other.probe(2, "/livez").await?;
            other.ip(2).await
        })
        .await?;

        let (zero, one, stale) = (demo.ip(0).await?, demo.ip(1).await?, demo.ip(2).await?);
        test.redirect(&format!(
            "ip saddr {{ {zero}, {one} }} ip daddr {stale} dnat ip to {stranger}"
        ))
        .await?;
        // The steward looks every 10 s at rest.
        holds(Duration::from_secs(12), "the members stay", async || {
            ensure!(demo.members().await? == before);
            Ok(())
        })
        .await?;
        wait("the leader's launcher to name the stranger", async || {
            ensure!(demo.logs(0).await?.contains(&other.fqdn(2)), "it has not");
            Ok(())
        })
        .await?;

        test.unblock().await?;
        demo.ready().await?;
        ensure!(demo.members().await? == before, "the members changed");
        demo.verify(writer).await
    });
}

#[test]
fn a_proxy_that_answers_403_gets_no_data_set_aside() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(without_peer_tls()).await?;
        let writer = demo.writer().await?;
        let (before, victim) = (demo.members().await?, (demo.leader().await? + 1) % 3);
        let (address, files) = (demo.ip(victim).await?, Files::of(&demo, victim).await?);
        let inventory = files.inventory()?;

        let proxy = Proxy::start(address, Some(FORBIDDEN)).await?;
        test.redirect(&format!(
            "ip saddr {address} tcp dport 2380 dnat ip to {}",
            proxy.address
        ))
        .await?;
        test.filter(&format!(
            "ip daddr {address} tcp dport 2380 reject with tcp reset"
        ))
        .await?;
        drop(halt(&demo, victim).await?);
        wait_fatal(&demo, victim, "permanently removed").await?;
        wait_exits(&demo, victim, 4).await?;

        test.unblock().await?;
        demo.ready().await?;
        ensure!(files.inventory()? == inventory, "its files changed");
        ensure!(demo.members().await? == before, "the members changed");
        demo.verify(writer).await
    });
}
