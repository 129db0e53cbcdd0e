//! Disconnects the clients of a member that has stopped serving. etcd would keep them, and their
//! watches would be silent while the others take writes.

use std::convert::Infallible;
use std::time::Duration;

use membership::{MemberList, clients};
use tokio::time::{Instant, sleep};

use crate::local::{Local, Run};
use crate::peers::Wake;
use crate::sockets;

/// Outlasts several elections. With the time to notice and to act, it stays under 30 s.
const PATIENCE: Duration = Duration::from_secs(15);
const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

pub async fn watch(local: &Local) -> Infallible {
    let (mut moved_at, mut applied, mut list) = (Instant::now(), None, None);
    loop {
        sleep(BETWEEN_LOOKS).await;
        let health = local.recent_health().await;
        let status = health.status.as_ref();
        // A member that is only slow goes on applying entries.
        let moves =
            status.is_some_and(|it| applied.replace(it.applied) != Some(it.applied) || it.learner);
        let stalled = (local.running())
            .filter(|run| *run.has_served.borrow() && health.list.is_none() && !moves);
        match stalled.zip(list.as_ref()) {
            Some(_) if moved_at.elapsed() < PATIENCE => {}
            Some((run, list)) => {
                if disconnect(local, &run, list, status.is_some()).await {
                    moved_at = Instant::now();
                }
            }
            None => moved_at = Instant::now(),
        }
        list = health.list.or(list);
    }
}

/// False if that is of no use yet.
async fn disconnect(local: &Local, run: &Run, list: &MemberList, etcd_answers: bool) -> bool {
    if list.voters().count() == 1 || sockets::clients(false).is_empty() {
        return false;
    }
    if let Some(gate) = &local.gate {
        tracing::warn!("disconnecting the clients, since this member cannot serve them");
        gate.disconnect();
        return true;
    }
    // One that does not answer is defragmenting, or is left to the liveness probe.
    if !etcd_answers {
        return false;
    }
    // Until it has a quorum, a restarted etcd does not even serve serializable reads.
    let voters = list.voters().filter_map(|voter| voter.pod);
    let pods = local.peers.survey(voters, Wake::Nobody).await.pods();
    let health = local.health().await;
    let restarts = (health.status.filter(|_| health.list.is_none())).is_some_and(|it| {
        clients::should_restart(local.names.me, it.leader.is_some(), list, &pods)
    });
    if restarts {
        tracing::warn!(
            "restarting etcd to disconnect the clients, since this member cannot serve them"
        );
        run.process.stop().await;
    }
    restarts
}
