//! The sandbox's network: a bridge without an uplink, a link to each pod, and ways to break those.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use e2e::Process;
use membership::Ordinal;

use crate::sandbox::execute;

/// This program's own address.
pub const HUB: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// The address of the clients that vanish.
pub const GUEST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

pub fn address(pod: Ordinal) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, 10 + pod.0)
}

pub async fn make_bridge() -> Result<()> {
    // Without an address of its own, a bridge takes a port's, and changes it as ports are added.
    execute("ip link add hub address 02:00:00:00:00:01 type bridge").await?;
    execute(&format!("ip address add {HUB}/24 dev hub")).await?;
    execute("ip link set hub up").await.map(drop)
}

/// Connects the network namespace of `process` to the bridge.
pub async fn plug_in(pod: Ordinal, process: Process) -> Result<()> {
    let (pid, address) = (process.pid, address(pod));
    execute(&format!(
        "ip link add pod{pod} up master hub type veth peer name eth0 netns {pid}"
    ))
    .await?;
    within(process, &format!("ip address add {address}/24 dev eth0")).await?;
    within(process, "ip link set eth0 up").await?;
    within(process, "ip link set lo up").await.map(drop)
}

pub async fn set_link(pod: Ordinal, up: bool) -> Result<()> {
    let state = if up { "up" } else { "down" };
    execute(&format!("ip link set pod{pod} {state}")).await?;
    Ok(())
}

/// The pod silently drops what its peers send. Probes and clients still reach it.
pub async fn partition(process: Process) -> Result<()> {
    let rules = format!(
        "nft add table ip cut ; add chain ip cut arriving {{ type filter hook input priority 0 ; }} ; \
         add rule ip cut arriving iifname eth0 ip saddr != {HUB} drop"
    );
    within(process, &rules).await.map(drop)
}

pub async fn end_partition(process: Process) -> Result<()> {
    within(process, "nft delete table ip cut").await.map(drop)
}

pub async fn set_guest(present: bool) -> Result<()> {
    let verb = if present { "add" } else { "delete" };
    execute(&format!("ip address {verb} {GUEST}/32 dev hub")).await?;
    Ok(())
}

/// The TCP states, as `ss` words them, of a pod's connections with these clients.
pub async fn states(process: Process, clients: &[SocketAddr]) -> Result<Vec<String>> {
    let state = |line: &str| {
        let mut words = line.split_whitespace();
        let (state, peer) = (words.next()?, words.nth(3)?.parse::<SocketAddr>().ok()?);
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        clients.contains(&peer).then(|| state.to_owned())
    };
    let list = within(process, "ss --no-header --tcp --numeric --all").await?;
    Ok(list.lines().filter_map(state).collect())
}

async fn within(process: Process, line: &str) -> Result<String> {
    execute(&format!("nsenter --target {} --net {line}", process.pid)).await
}
