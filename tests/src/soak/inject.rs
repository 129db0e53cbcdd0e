//! Carries out a round of faults, shows that each one happened, and waits for the cluster to heal.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use etcd_client::{Client, GetOptions};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{sleep, timeout};
use transport::{PEER_PORT, REPORT_PORT};

use super::operations;
use super::schedule::{Fault, Kind, Round};
use crate::pods::ip_of;
use crate::{Cluster, Test, call, wait};

/// A read that takes longer is not coming back soon: etcd would sit on it for 7 s.
const READ_DEADLINE: Duration = Duration::from_secs(1);

/// Starts from `size` healthy voters, and ends with the round's. Returns what was done.
pub async fn play(test: &Test, cluster: &Cluster, size: usize, round: &Round) -> Result<String> {
    let (before, leader) = wait("every member", async || health(cluster, size).await).await?;
    let victim = |fault: &Fault| (leader + fault.victim) % size.min(round.size);
    let strikes = round.faults.iter().map(async |fault| {
        sleep(fault.delay).await;
        let pod = victim(fault);
        let role = if pod == leader { " (leader)" } else { "" };
        let name = format!("{}{role}", cluster.pod_name(pod));
        anyhow::Ok(match fault.kind {
            Kind::KillEtcd => {
                kill_etcd(cluster, pod).await?;
                format!("killed etcd in {name}")
            }
            Kind::Partition => {
                partition(test, cluster, pod, fault).await?;
                format!("cut off {name}")
            }
            Kind::DeletePod if fault.abrupt => {
                cluster.kill_pod(pod).await?;
                format!("killed {name}")
            }
            Kind::DeletePod => {
                cluster.delete_pod(pod).await?;
                format!("deleted {name}")
            }
            Kind::Resize => {
                cluster.patch(json!({"clusterSize": round.size})).await?;
                format!("resized from {size} to {}", round.size)
            }
            Kind::WipeVolume => {
                cluster.lose_volume(pod).await?;
                format!("wiped {name}")
            }
            Kind::RestartController => {
                restart_controller(test).await?;
                "restarted the controller".to_owned()
            }
            Kind::PowerCut => {
                cut_power(test, cluster, pod, fault.length).await?;
                format!("cut the power under {name}")
            }
            Kind::LargeValues => operations::write_large_values(cluster).await?,
            Kind::ChangeUser => operations::change_user(test).await?,
            Kind::CorruptLeader => {
                let witness = (leader + 1) % size;
                operations::corrupt(cluster, leader, witness).await?;
                // Its start compares it with its peers.
                kill_etcd(cluster, witness).await?;
                cluster.wait_replaced(leader, before[leader]).await?;
                format!("corrupted {} (leader)", cluster.pod_name(leader))
            }
            Kind::ChangeVersion => operations::change_version(cluster).await?,
            Kind::MoveStorage => operations::move_storage(cluster).await?,
        })
    });
    let report = try_join_all(strikes).await?.join(" and ");

    let has = |kind| round.faults.iter().any(|it| it.kind == kind);
    // A pod that comes back to a claim from before a move of the storage is moved in turn.
    if round.size > size || round.faults.iter().any(|it| it.kind.rolls()) {
        let settled = operations::settle(cluster).await;
        settled.with_context(|| format!("having {report}"))?;
    }
    // Members that come and go are the proof of a wipe, a move and a resize.
    let what = format!("the cluster to heal, having {report}");
    let (after, _) = wait(&what, async || health(cluster, round.size).await).await?;
    for (pod, (old, new)) in before.iter().zip(&after).enumerate() {
        let wiped =
            (round.faults.iter()).any(|it| it.kind == Kind::WipeVolume && victim(it) == pod);
        let is_lost =
            wiped || has(Kind::MoveStorage) || (has(Kind::CorruptLeader) && pod == leader);
        // In a downgrade, a member that cannot read its data is replaced.
        ensure!(
            is_lost == (old != new) || has(Kind::ChangeVersion),
            "{report}, and the member in pod {pod} went from {old:x} to {new:x}"
        );
    }
    Ok(report)
}

/// Each pod's member ID and the leader's pod, if exactly these pods are voters and all serve. It
/// asks etcd alone, since the kubelet's and the controller's verdicts come seconds later.
async fn health(cluster: &Cluster, size: usize) -> Result<(Vec<u64>, usize)> {
    let mut clients = try_join_all((0..size).map(|pod| read(cluster, pod))).await?;
    let list = call(clients[0].member_list()).await?;
    let members = list.members();
    let voter_in = |pod| {
        let name = cluster.pod_name(pod);
        let voter = members
            .iter()
            .find(|it| it.name() == name && !it.is_learner());
        voter.filter(|_| members.len() == size).map(|it| it.id())
    };
    let ids: Option<Vec<_>> = (0..size).map(voter_in).collect();
    let ids = ids.with_context(|| format!("etcd lists {members:?}"))?;
    let leader = call(clients[0].status()).await?.leader();
    let leader = ids.iter().position(|id| *id == leader);
    Ok((ids, leader.context("there is no leader")?))
}

/// A client of this pod that has just completed a linearizable read.
async fn read(cluster: &Cluster, pod: usize) -> Result<Client> {
    let name = cluster.pod_name(pod);
    let pods = cluster.watch.pods();
    let ip = pods.iter().find(|it| it.name_any() == name).and_then(ip_of);
    let attempt = async {
        let mut client = cluster
            .client_at(pod, ip.context("it has no address")?)
            .await?;
        client.get("e2e", None).await?;
        anyhow::Ok(client)
    };
    let answer = timeout(READ_DEADLINE, attempt).await;
    (answer.unwrap_or_else(|late| Err(late.into())))
        .with_context(|| format!("{name} does not serve"))
}

pub async fn kill_etcd(cluster: &Cluster, pod: usize) -> Result<()> {
    // The pod's status can lag a container that serves already.
    let etcd = wait("etcd's process", async || cluster.etcd(pod).await).await?;
    etcd.kill().await
}

/// Blocks by port, so that a peer that returns at a new address is cut off too, and clients are not.
async fn partition(test: &Test, cluster: &Cluster, pod: usize, fault: &Fault) -> Result<()> {
    let verdict = if fault.abrupt {
        "reject with tcp reset"
    } else {
        "drop"
    };
    let mut client = wait("a connection", async || cluster.client(pod).await).await?;
    let addresses = cluster.pod(pod).await?.status.and_then(|it| it.pod_ips);
    let mut rules = String::new();
    for address in addresses.into_iter().flatten().map(|it| it.ip) {
        let ip = if address.contains(':') { "ip6" } else { "ip" };
        for end in ["saddr", "daddr"] {
            for port in ["sport", "dport"] {
                let ports = format!("{{ {PEER_PORT}, {REPORT_PORT} }}");
                rules += &format!("{ip} {end} {address} tcp {port} {ports} {verdict}\n");
            }
        }
    }
    test.filter(&rules).await?;
    let local = GetOptions::new().with_serializable();
    call(client.get("e2e", Some(local)))
        .await
        .context("the member that is cut off is not up")?;
    ensure!(
        !matches!(
            timeout(READ_DEADLINE, client.get("e2e", None)).await,
            Ok(Ok(_))
        ),
        "the member still reaches a quorum"
    );
    sleep(fault.length).await;
    test.unblock().await
}

async fn restart_controller(test: &Test) -> Result<()> {
    let pods = Api::<Pod>::namespaced(test.client.clone(), "etcd-system");
    let old = pods.list(&ListParams::default()).await?.items;
    ensure!(!old.is_empty(), "the controller has no pod");
    for pod in &old {
        pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(1))
            .await?;
    }
    wait("the controller's pod to be replaced", async || {
        let now = pods.list(&ListParams::default()).await?.items;
        let is_new = |pod: &Pod| old.iter().all(|it| it.uid() != pod.uid());
        ensure!(!now.is_empty() && now.iter().all(is_new), "it has not been");
        Ok(())
    })
    .await
}

async fn cut_power(test: &Test, cluster: &Cluster, pod: usize, length: Duration) -> Result<()> {
    let node = cluster.node(pod).await?;
    let launcher = wait("the launcher's process", async || {
        cluster.launcher(pod).await
    })
    .await?;
    test.power_off(node).await?;
    ensure!(!launcher.is_alive(), "the launcher outlived its node");
    for other in cluster.pods().await? {
        let host = other.spec.as_ref().and_then(|it| it.node_name.clone());
        if host == Some(format!("node{node}")) {
            cluster.allow_restarts(cluster.ordinal(&other.name_any()).context("not a member")?);
        }
    }
    sleep(length).await;
    test.power_on(node).await
}
