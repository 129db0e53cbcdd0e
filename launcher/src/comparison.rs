//! Compares the voters' hashes, for the steward and for a member whose own data is in dispute.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::join_all;
use membership::alarms::Call;
use membership::hashes::{Comparison, Hash};
use membership::{Etcd, MemberId, MemberList, Ordinal, Report};

use crate::node::{Node, Run};

/// A member that is in the middle of a compaction can hash differently for a moment.
const BEFORE_SECOND_LOOK: Duration = Duration::from_millis(300);
const SHORTEST_LIFE: Duration = Duration::from_secs(5);

/// A voter whose pod runs that very member, and its revision.
type Voter = (MemberId, Ordinal, i64);

/// The last comparison. Hashing reads a whole database and holds up its writes, so a comparison is
/// kept for twenty times as long as it took.
#[derive(Default)]
pub struct Comparer {
    last: Option<Last>,
}

struct Last {
    comparison: Comparison,
    /// Each voter, and whether it could be asked.
    voters: Vec<(MemberId, bool)>,
    until: Instant,
}

fn running(list: &MemberList, reports: &BTreeMap<Ordinal, Report>) -> Vec<Voter> {
    let voters = list.voters().filter_map(|voter| {
        let report = reports.get(&voter.pod?)?;
        let runs = report.pod.volume.identity() == Some(list.identity(voter))
            && matches!(report.pod.etcd, Etcd::Voter { .. });
        Some((
            voter.id,
            voter.pod?,
            report.details.revision.filter(|_| runs)?,
        ))
    });
    voters.collect()
}

fn attendance(list: &MemberList, reports: &BTreeMap<Ordinal, Report>) -> Vec<(MemberId, bool)> {
    let running = running(list, reports);
    let runs = |id| running.iter().any(|(member, ..)| *member == id);
    list.voters().map(|it| (it.id, runs(it.id))).collect()
}

impl Comparer {
    /// Unset if it is too old, or if other voters run by now.
    pub fn current(
        &self,
        list: &MemberList,
        reports: &BTreeMap<Ordinal, Report>,
    ) -> Option<&Comparison> {
        let last = self.last.as_ref()?;
        (Instant::now() < last.until && last.voters == attendance(list, reports))
            .then_some(&last.comparison)
    }

    pub async fn compare(
        &mut self,
        node: &Node,
        list: &MemberList,
        reports: &BTreeMap<Ordinal, Report>,
    ) -> &Comparison {
        let (voters, started) = (running(list, reports), Instant::now());
        let mut comparison = Comparison::of(&hashes(node, &voters).await, list);
        let took = started.elapsed();
        if comparison.shows_a_difference() {
            tokio::time::sleep(BEFORE_SECOND_LOOK).await;
            if Comparison::of(&hashes(node, &voters).await, list) == comparison {
                tracing::warn!(?comparison, "the voters' data differs");
            } else {
                comparison = Comparison::Inconclusive;
            }
        }
        let last = self.last.insert(Last {
            comparison,
            voters: attendance(list, reports),
            until: Instant::now() + SHORTEST_LIFE.max(20 * took),
        });
        &last.comparison
    }
}

/// etcd gives no fresh hash of a revision that it has compacted to, unless asked for its latest. So
/// voters that seem to be level are asked for that first.
async fn hashes(node: &Node, voters: &[Voter]) -> BTreeMap<MemberId, Hash> {
    let ask = async |revision| -> BTreeMap<MemberId, Hash> {
        let calls = voters.iter().map(|(member, pod, _)| async move {
            Some((*member, node.peers.hash(*pod, revision).await.ok()?))
        });
        join_all(calls).await.into_iter().flatten().collect()
    };
    let reported = voters.iter().map(|(.., revision)| *revision);
    let lowest = reported.clone().min().unwrap_or(0);
    if reported.max() == Some(lowest) {
        let latest = ask(0).await;
        if latest.values().all(|hash| hash.revision == lowest) {
            return latest;
        }
    }
    ask(lowest).await
}

pub async fn set_alarms(run: &Run, calls: &[Call]) -> Result<()> {
    for &call in calls {
        (run.api.set_alarm(call).await).with_context(|| format!("cannot {call}"))?;
        tracing::warn!(%call, "changed an alarm");
    }
    Ok(())
}
