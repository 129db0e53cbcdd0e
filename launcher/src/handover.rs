//! Moving leadership. etcd drops the proposals that come meanwhile, so the gates hold them back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use membership::{MemberId, MemberList, Ordinal, Pods, clients};
use tokio::time::{Instant, sleep, timeout};

use crate::gate::LONGEST_HOLD;
use crate::local::{Local, Run};
use crate::peers::Wake;
use crate::sockets;

/// etcd learns a restarted peer's address within 5 s.
const CONNECTS_WITHIN: Duration = Duration::from_secs(7);
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
/// Leaves the rest of a hold to the move itself.
const HOLD_DEADLINE: Duration = Duration::from_millis(250);
const CALM_WITHIN: Duration = Duration::from_secs(4);
const CALM_COMMITS: usize = 8;
const LEADER_POLL: Duration = Duration::from_millis(10);

/// Hands leadership to the first of `choices` that is ready for it, or in the end to the first.
/// `pods` are those that answer.
pub async fn to(
    local: &Arc<Local>,
    run: &Run,
    (me, list, pods): (MemberId, &MemberList, &Pods),
    choices: &[MemberId],
) -> Result<MemberId> {
    let first = *choices.first().context("no other voter is healthy")?;
    let voters = list.voters().filter_map(|voter| voter.pod);
    let others: Vec<_> = (voters.filter(|pod| *pod != local.names.me))
        .filter(|pod| pods.contains_key(pod))
        .collect();
    let start = Instant::now();
    let to = loop {
        let answers = join_all(others.iter().map(|pod| local.peers.connections(*pod))).await;
        let mut connections: BTreeMap<_, _> = (others.iter().zip(answers))
            .filter_map(|(pod, answer)| Some((*pod, answer.ok()?)))
            .collect();
        connections.insert(local.names.me, self::connections(local));
        let is_ready = |it: &&MemberId| clients::is_ready_to_lead(**it, list, pods, &connections);
        match choices.iter().find(is_ready) {
            Some(ready) => break *ready,
            None if start.elapsed() > CONNECTS_WITHIN => break first,
            None => sleep(BETWEEN_LOOKS).await,
        }
    };
    if start.elapsed() > BETWEEN_LOOKS {
        let pod = list
            .get(to)
            .and_then(|it| it.pod)
            .context("it has no pod")?;
        let report = local.peers.report(pod, Wake::Nobody).await?;
        ensure!(
            report.pod.serves(),
            "pod {pod} has stopped serving meanwhile"
        );
    }
    if local.gate.is_some() {
        let theirs = (others.iter()).map(|pod| local.peers.ask_to_hold(*pod, me, HOLD_DEADLINE));
        // A gate that does not answer is not waited for.
        let _ = tokio::join!(join_all(theirs), timeout(HOLD_DEADLINE, hold(local, me)));
    } else {
        let _ = timeout(CALM_WITHIN, calm_moment(run)).await;
    }
    run.api.move_leader(to).await.map(|()| to)
}

/// A handover drops what is proposed during about two commits, and a drain makes those slow for a
/// while. So this times commits, and returns once the last few were nearly as quick as the best.
async fn calm_moment(run: &Run) {
    let mut times = Vec::new();
    let is_calm = |times: &[Duration]| {
        let limit = times.iter().min().map(|best| 3 * *best);
        times.len() >= 3 * CALM_COMMITS
            && (times.iter().rev().take(CALM_COMMITS)).all(|it| Some(*it) < limit)
    };
    while !is_calm(&times) {
        sleep(LEADER_POLL).await;
        let asked = Instant::now();
        run.api.pad_log(1).await;
        times.push(asked.elapsed());
    }
}

/// The pods whose present address this pod's etcd has dialled.
pub fn connections(local: &Local) -> BTreeSet<Ordinal> {
    let (dialled, found) = (sockets::peers(), local.peers.found().into_iter());
    (found.filter_map(|(pod, address)| dialled.contains(&address).then_some(pod))).collect()
}

/// Holds this pod's clients until its etcd has another leader than `leader`. Returns once what they
/// had sent before is committed.
pub async fn hold(local: &Arc<Local>, leader: MemberId) {
    let (Some(gate), Some(run)) = (local.gate.clone(), local.running()) else {
        return;
    };
    if !gate.hold() {
        return;
    }
    let (start, watched) = (Instant::now(), run.clone());
    tokio::spawn(async move {
        let has_moved = async {
            let is_next = |it: Option<MemberId>| it.is_some_and(|it| it != leader);
            while !(watched.api.status().await).is_ok_and(|status| is_next(status.leader)) {
                sleep(LEADER_POLL).await;
            }
        };
        let has_moved = timeout(LONGEST_HOLD, has_moved).await.is_ok();
        gate.release();
        tracing::info!(took = ?start.elapsed(), has_moved, "held the clients for a handover");
    });
    // Proposals are committed in order. The second covers requests that etcd was still reading.
    for _ in 0..2 {
        run.api.pad_log(1).await;
    }
}
