//! Stopping the pod: turn unready, pass leadership on, stop etcd. Membership does not change.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use membership::{MemberId, Pods, steward};

use crate::local::{Local, Run};
use crate::peers::Wake;

const HANDOVER_DEADLINE: Duration = Duration::from_secs(5);

pub async fn stop(local: &Local) {
    local.is_stopping.send_replace(true);
    tokio::join!(stop_etcd(local), local.peers.say_goodbye(&local.instance));
}

async fn stop_etcd(local: &Local) {
    let Some(run) = local.running() else { return };
    // etcd would hand over too, but only after draining its clients for up to 7 s.
    match tokio::time::timeout(HANDOVER_DEADLINE, hand_over(local, &run)).await {
        Ok(Ok(None)) => {}
        Ok(Ok(Some(to))) => tracing::info!(%to, "handed leadership over"),
        Ok(Err(cause)) => tracing::warn!(cause = format!("{cause:#}"), "stopping as the leader"),
        Err(_) => tracing::warn!(cause = "the handover timed out", "stopping as the leader"),
    }
    run.process.stop().await;
    tracing::info!("etcd has stopped");
}

async fn hand_over(local: &Local, run: &Run) -> Result<Option<MemberId>> {
    let health = local.health().await;
    let (true, Some(me), Some(list)) = (health.leads(), health.member(), local.home_list(&health))
    else {
        return Ok(None);
    };
    let mut others: Vec<_> = list
        .voters()
        .filter(|voter| voter.id != me)
        .filter_map(|voter| voter.pod)
        .collect();
    if others.is_empty() {
        return Ok(None);
    }
    others.sort();
    let mut answers: FuturesUnordered<_> = others
        .iter()
        .map(|&pod| async move { (pod, local.peers.report(pod, Wake::Nobody).await) })
        .collect();
    let mut pods = Pods::new();
    while let Some((pod, answer)) = answers.next().await {
        pods.extend(answer.ok().map(|report| (pod, report.pod)));
        // The lowest pod is the first choice, so a healthy answer from it ends the wait.
        if pods.get(&others[0]).is_some_and(|lowest| lowest.serves()) {
            break;
        }
    }
    let to = steward::successor(me, list, &pods).context("no other voter is healthy")?;
    run.api.move_leader(to).await?;
    Ok(Some(to))
}
