//! Causes one fault, waits until the launchers show that it has happened, and ends it.

use std::fs;

use anyhow::{Context, Result, ensure};
use e2e::{Signal, call};
use fastrand::Rng;
use membership::{Etcd, MemberId, Ordinal};

use crate::cluster::{Cluster, Health, until};
use crate::pod::{self, SIZE};
use crate::schedule::{Fault, Kind};
use crate::{bad_clients, network};

/// Gives the pod that it struck, unless it struck all.
pub async fn inject(cluster: &Cluster, health: &Health, fault: Fault) -> Result<Option<Ordinal>> {
    let mut rng = Rng::with_seed(fault.seed);
    let any = Ordinal(rng.u8(..SIZE));
    let follower = Ordinal((health.leader.0 + rng.u8(1..SIZE)) % SIZE);
    let (pod, outcome) = match fault.kind {
        Kind::KillLeader => (Some(health.leader), kill(cluster, health.leader).await),
        Kind::KillFollower => (Some(follower), kill(cluster, follower).await),
        Kind::Freeze => (Some(any), freeze(cluster, any).await),
        Kind::LinkDown => (Some(any), link_down(cluster, any).await),
        Kind::Partition => (Some(any), partition(cluster, any).await),
        Kind::LoseData => (Some(any), lose_data(cluster, health, any).await),
        Kind::RemoveMember => (Some(any), remove_member(cluster, health, any).await),
        Kind::MoveLeader => (Some(follower), move_leader(cluster, follower).await),
        Kind::Renew => (None, renew(cluster).await),
        Kind::Stall => (None, bad_clients::stall(cluster).await),
        Kind::Garbage => (None, bad_clients::send_garbage(cluster, &mut rng).await),
        Kind::Vanish => (None, bad_clients::vanish(cluster).await),
    };
    outcome.map(|()| pod)
}

async fn kill(cluster: &Cluster, pod: Ordinal) -> Result<()> {
    let restarts = async || Ok(cluster.report(pod).await?.details.restarts);
    let before = until("a report", restarts).await?;
    cluster.pod(pod).etcd()?.signal(Signal::KILL)?;
    until("the launcher to count the exit", async || {
        ensure!(restarts().await? > before, "it still counts {before}");
        Ok(())
    })
    .await
}

async fn freeze(cluster: &Cluster, pod: Ordinal) -> Result<()> {
    let etcd = cluster.pod(pod).etcd()?;
    etcd.signal(Signal::STOP)?;
    until("the liveness probe to fail", async || {
        let status = cluster.probe(pod, "/livez").await?;
        ensure!(status == 503, "it gets {status}");
        Ok(())
    })
    .await?;
    etcd.signal(Signal::CONT)
}

async fn link_down(cluster: &Cluster, pod: Ordinal) -> Result<()> {
    network::set_link(pod, false).await?;
    let peers = pod::ordinals().filter(|peer| *peer != pod);
    let peers: Vec<_> = peers.collect();
    until("a peer to give up the pod's address", async || {
        let (one, other) = tokio::try_join!(cluster.report(peers[0]), cluster.report(peers[1]))?;
        let known = [one, other].map(|report| report.details.peers.contains_key(&pod));
        ensure!(known.contains(&false), "both still have it");
        Ok(())
    })
    .await?;
    network::set_link(pod, true).await
}

async fn partition(cluster: &Cluster, pod: Ordinal) -> Result<()> {
    let launcher = cluster.pod(pod).launcher;
    network::partition(launcher).await?;
    until("the pod to report its log for a recovery", async || {
        let report = cluster.report(pod).await?;
        let etcd = report.pod.etcd;
        let is_cut_off = matches!(etcd, Etcd::Voter { quorum: false, .. });
        ensure!(is_cut_off, "its etcd is {etcd:?}");
        report.details.commit_index.context("it has not read it")
    })
    .await?;
    network::end_partition(launcher).await
}

/// The data goes in one rename while etcd is frozen, so neither etcd nor the launcher sees half of it.
async fn lose_data(cluster: &Cluster, health: &Health, pod: Ordinal) -> Result<()> {
    let (etcd, volume) = (cluster.pod(pod).etcd()?, &cluster.pod(pod).volume);
    etcd.signal(Signal::STOP)?;
    fs::rename(volume.join("data"), volume.join("lost"))?;
    etcd.signal(Signal::KILL)?;
    rejoined(cluster, pod, health.member(pod)?).await?;
    Ok(fs::remove_dir_all(volume.join("lost"))?)
}

/// Unlike lost data, this makes the launcher set a member's data aside.
async fn remove_member(cluster: &Cluster, health: &Health, pod: Ordinal) -> Result<()> {
    let (member, peer) = (health.member(pod)?, Ordinal((pod.0 + 1) % SIZE));
    // etcd refuses until the members have been connected for 5 s.
    until("etcd to remove the member", async || {
        if cluster.members(peer).await?.get(member).is_some() {
            call(cluster.client(peer).await?.member_remove(member.0)).await?;
        }
        Ok(())
    })
    .await?;
    rejoined(cluster, pod, member).await
}

async fn rejoined(cluster: &Cluster, pod: Ordinal, old: MemberId) -> Result<()> {
    until("the pod to serve under a new ID", async || {
        ensure!(cluster.probe(pod, "/readyz").await? == 200, "it is unready");
        let now = cluster.report(pod).await?.pod;
        let is_new = now.volume.identity().is_some_and(|it| it.member != old);
        ensure!(is_new && now.serves(), "it reports {now:?}");
        Ok(())
    })
    .await
}

async fn move_leader(cluster: &Cluster, to: Ordinal) -> Result<()> {
    until("the leadership to move", async || {
        let health = cluster.healthy().await?;
        if health.leader != to {
            let mut leader = cluster.client(health.leader).await?;
            call(leader.move_leader(health.member(to)?.0)).await?;
        }
        ensure!(cluster.report(to).await?.pod.leads(), "another pod leads");
        Ok(())
    })
    .await
}

async fn renew(cluster: &Cluster) -> Result<()> {
    let issued = cluster.secrets.renew()?;
    let digests = [issued.client, issued.peer].map(|it| Some(it.cert_digest()));
    until("the pods to report the new certificates", async || {
        for pod in pod::ordinals() {
            let tls = cluster.report(pod).await?.details.tls;
            let reported = [tls.client_cert, tls.peer_cert];
            ensure!(reported == digests, "{} has others", pod::name(pod));
        }
        Ok(())
    })
    .await
}
