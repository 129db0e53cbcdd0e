//! Waiting for what becomes of members, and for what status says of them.

use e2e::prelude::*;
use e2e::{Member, Process};

/// Waits until status gives a member this reason, with a message and a time.
pub async fn wait_reason(
    cluster: &Cluster,
    ordinal: usize,
    reason: &str,
) -> Result<e2e::status::MemberStatus> {
    let status = cluster
        .wait_status(&format!("pod {ordinal} to show {reason}"), |status| {
            status.member(ordinal).is_ok_and(|it| it.reason == reason)
        })
        .await?;
    let member = status.member(ordinal)?.clone();
    ensure!(
        !member.healthy && member.since.is_some() && !member.message.is_empty(),
        "status does not explain {member:?}"
    );
    Ok(member)
}

/// Waits until status shows a fatal line of etcd with these words, and counts the restart.
pub async fn wait_fatal(cluster: &Cluster, ordinal: usize, words: &str) -> Result<()> {
    wait(&format!("status to show {words:?}"), async || {
        let status = cluster.status().await?;
        let member = status.member(ordinal)?;
        let shown = member
            .last_fatal
            .as_ref()
            .is_some_and(|it| it.contains(words));
        ensure!(shown && member.restarts > 0, "it shows {member:?}");
        Ok(())
    })
    .await
}

/// Waits until the pod's etcd has exited this many times in all.
pub async fn wait_exits(cluster: &Cluster, ordinal: usize, count: usize) -> Result<()> {
    wait(&format!("etcd to exit {count} times"), async || {
        let log = cluster.logs(ordinal).await?;
        let seen = log.matches("etcd has exited").count();
        ensure!(seen >= count, "it has exited {seen} times");
        Ok(())
    })
    .await
}

pub async fn wait_auth(cluster: &Cluster, on: bool) -> Result<()> {
    wait(&format!("auth to be {on}"), async || {
        let status = cluster.exec(0, &["etcdctl", "auth", "status"]).await?;
        ensure!(status.contains(&format!("Status: {on}")), "{status}");
        Ok(())
    })
    .await
}

pub async fn wait_new_launcher(cluster: &Cluster, ordinal: usize, old: Process) -> Result<()> {
    wait("a new launcher", async || {
        ensure!(cluster.launcher(ordinal).await? != old, "the old one runs");
        Ok(())
    })
    .await
}

/// Waits until the first three pods have mounted a roster of this size.
pub async fn wait_mounted(cluster: &Cluster, size: u8) -> Result<()> {
    wait(
        &format!("the pods to mount a roster of {size}"),
        async || {
            for ordinal in 0..3 {
                let pid = cluster.launcher(ordinal).await?.pid;
                let path = format!("/proc/{pid}/root/etc/etcd-launcher/roster/roster.yaml");
                let roster = membership::Roster::parse(&std::fs::read(path)?)?;
                ensure!(roster.size == size, "pod {ordinal} has not");
            }
            Ok(())
        },
    )
    .await
}

/// Takes the pod's volume, and waits until it is a new member of a Ready cluster.
pub async fn replace(cluster: &Cluster, ordinal: usize) -> Result<()> {
    let id = cluster.member_id(ordinal).await?;
    cluster.lose_volume(ordinal).await?;
    cluster.wait_replaced(ordinal, id).await?;
    cluster.ready().await.map(drop)
}

/// Takes these pods' volumes at once, and waits until each has rejoined as a new member. Returns
/// the members as they were before.
pub async fn lose_volumes(cluster: &Cluster, pods: &[usize]) -> Result<Vec<Member>> {
    let before = cluster.members().await?;
    futures::future::try_join_all(pods.iter().map(|&pod| cluster.lose_volume(pod))).await?;
    for &pod in pods {
        cluster.wait_replaced(pod, before[pod].id).await?;
    }
    Ok(before)
}
