//! Stopping the pod: pass leadership on, serve until the Service has let go, stop etcd. Membership
//! does not change.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use membership::Member;
use tokio::time::timeout;

use crate::local::{Local, Run};
use crate::peers::{Survey, Wake};
use crate::{clients, handover};

/// With etcd's own stop, it fits into a pod's default grace period of 30 s.
const DEADLINE: Duration = Duration::from_secs(15);
/// A peer that is slower than this is not waited for, since the grace period may be short.
const REPORT_DEADLINE: Duration = Duration::from_millis(1500);

pub async fn stop(local: &Arc<Local>) {
    local.is_stopping.send_replace(true);
    tokio::join!(stop_etcd(local), local.peers.say_goodbye(&local.instance));
}

async fn stop_etcd(local: &Arc<Local>) {
    let Some(run) = local.running() else { return };
    let list = local.health().await.list;
    if list.as_ref().is_some_and(|list| list.voters().count() > 1) {
        let prepare = async {
            let service = clients::until_none_arrive(clients::SERVICE_LAG);
            // etcd would hand over too, but only after draining its clients for up to 7 s.
            let (first, ()) = tokio::join!(hand_over(local, &run), service);
            // Leadership may have come to it meanwhile.
            first.or(hand_over(local, &run).await)
        };
        let outcome = timeout(DEADLINE, prepare).await.map_err(Into::into);
        if let Err(cause) = outcome.flatten() {
            tracing::warn!(cause = format!("{cause:#}"), "stopping as the leader");
        }
    }
    match list {
        Some(_) => clients::stop_etcd(&run).await,
        None => run.process.stop().await,
    }
    tracing::info!("etcd has stopped");
}

async fn hand_over(local: &Arc<Local>, run: &Run) -> Result<()> {
    let health = local.health().await;
    let (true, Some(me), Some(list)) = (health.leads(), health.member(), local.home_list(&health))
    else {
        return Ok(());
    };
    let others = (list.voters().filter_map(|voter| voter.pod)).filter(|pod| *pod != local.names.me);
    let ask = async |pod| {
        let report = timeout(REPORT_DEADLINE, local.peers.report(pod, Wake::Nobody)).await;
        Some((pod, report.ok()?.ok()?))
    };
    let answers = futures::future::join_all(others.map(ask)).await;
    let survey = Survey {
        reports: answers.into_iter().flatten().collect(),
        ..Survey::default()
    };
    let pods = survey.pods();
    let is_busy = |voter: &Member| voter.pod.is_some_and(|pod| survey.is_defragmenting(pod));
    // The lowest pod is the last to go in a shrink.
    let mut choices: Vec<_> = list.healthy_voters(&pods).collect();
    choices.sort_by_key(|voter| (is_busy(voter), voter.pod));
    let choices: Vec<_> = choices.iter().map(|voter| voter.id).collect();
    let to = handover::to(local, run, (me, list, &pods), &choices).await?;
    tracing::info!(%to, "handed leadership over");
    Ok(())
}
