//! Compares the voters' hashes, for the steward and for a member whose own data is in dispute.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::join_all;
use membership::alarms::{AlarmKind, Call};
use membership::hashes::{Comparison, Hash, compaction_to_compare};
use membership::{Etcd, MemberId, MemberList, Ordinal, Report, quorum};

use crate::local::{Local, Run};
use crate::page_cache;
use crate::peers::Wake;

/// A member that is in the middle of a compaction can hash differently, and then never twice alike.
const BEFORE_SECOND_LOOK: Duration = Duration::from_millis(300);
const LONGEST_DOUBT: Duration = Duration::from_secs(60);

/// A voter whose pod runs that very member, and its revision.
type Voter = (MemberId, Ordinal, i64);

/// The last comparison. Hashing reads a whole database and holds up its writes, so a comparison is
/// kept for twenty times as long as the hashing took.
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

fn answering(list: &MemberList, reports: &BTreeMap<Ordinal, Report>) -> Vec<(MemberId, bool)> {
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
        (Instant::now() < last.until && last.voters == answering(list, reports))
            .then_some(&last.comparison)
    }

    pub async fn compare(
        &mut self,
        local: &Local,
        list: &MemberList,
        reports: &BTreeMap<Ordinal, Report>,
    ) -> &Comparison {
        // As they were before the read: a voter that it slows down must not void the result.
        let asked = answering(list, reports);
        let fresher = read_ahead(local, list, reports).await;
        let reports = fresher.as_ref().unwrap_or(reports);
        let (voters, started) = (running(list, reports), Instant::now());
        let is_alarmed = (reports.values().flat_map(|it| &it.details.alarms))
            .any(|it| *it == AlarmKind::Corrupt.to_string());
        let first = hashes(local, &voters, list, is_alarmed).await;
        let (mut comparison, took) = (Comparison::of(&first, list), started.elapsed());
        if comparison.shows_a_difference() {
            tokio::time::sleep(BEFORE_SECOND_LOOK).await;
            if hashes(local, &voters, list, is_alarmed).await == first {
                tracing::warn!(?comparison, "the voters' data differs");
            } else {
                comparison = Comparison::Inconclusive;
            }
        }
        // A call that hung counts in `took`, and a repair waits for a conclusion.
        let life = match comparison {
            Comparison::Inconclusive => (20 * took).clamp(Duration::from_secs(1), LONGEST_DOUBT),
            Comparison::Majority { .. } | Comparison::Split => {
                (20 * took).max(Duration::from_secs(5))
            }
        };
        let last = self.last.insert(Last {
            comparison,
            voters: asked,
            until: Instant::now() + life,
        });
        &last.comparison
    }
}

/// Returns new reports if any voter has read its database, since the revisions have moved on by then.
async fn read_ahead(
    local: &Local,
    list: &MemberList,
    reports: &BTreeMap<Ordinal, Report>,
) -> Option<BTreeMap<Ordinal, Report>> {
    let reads = running(list, reports)
        .into_iter()
        .filter_map(|(_, pod, _)| {
            let store = reports[&pod].details.store?;
            page_cache::is_worthwhile(store.size, store.in_use)
                .then(|| page_cache::fill_at(local, pod))
        });
    if join_all(reads).await.is_empty() {
        return None;
    }
    let (health, pods) = (local.health().await, reports.keys().copied());
    Some(local.reports(&health, pods, Wake::Nobody).await)
}

type Hashes = BTreeMap<MemberId, Hash>;

async fn ask(local: &Local, voters: &[Voter], revision: i64) -> Hashes {
    let calls = voters.iter().map(|(member, pod, _)| async move {
        let hash = local.peers.hash(*pod, revision).await;
        let hash = hash.inspect_err(|error| tracing::info!(%pod, revision, "no hash: {error:#}"));
        Some((*member, hash.ok()?))
    });
    join_all(calls).await.into_iter().flatten().collect()
}

async fn hashes(local: &Local, voters: &[Voter], list: &MemberList, is_alarmed: bool) -> Hashes {
    let current = current_hashes(local, voters, list).await;
    if let Some(revision) = compaction_to_compare(&current, list, is_alarmed) {
        let kept = ask(local, voters, revision).await;
        if !Comparison::of(&kept, list).corrupt().is_empty() {
            return kept;
        }
    }
    current
}

/// The hashes of a recent revision that as many voters as possible still have.
async fn current_hashes(local: &Local, voters: &[Voter], list: &MemberList) -> Hashes {
    let mut reported: Vec<_> = voters.iter().map(|(.., revision)| *revision).collect();
    reported.sort_by_key(|revision| -revision);
    let lowest = reported.last().copied().unwrap_or(0);
    // etcd gives no fresh hash of a revision that it has compacted to, unless asked for its latest.
    if reported.first() == Some(&lowest) {
        let latest = ask(local, voters, 0).await;
        if latest.values().all(|hash| hash.revision == lowest) {
            return latest;
        }
    }
    let hashes = ask(local, voters, lowest).await;
    if Comparison::of(&hashes, list) != Comparison::Inconclusive {
        return hashes;
    }
    // The others have compacted that revision: one voter lags, or clients compact as they write.
    let latest = ask(local, voters, 0).await;
    let compacted = latest.values().map(|it| it.compacted).max();
    let of_a_quorum = reported.get(quorum(list.voters().count()) - 1).copied();
    match compacted.max(of_a_quorum) {
        Some(revision) if Comparison::of(&latest, list) == Comparison::Inconclusive => {
            ask(local, voters, revision).await
        }
        Some(_) | None => latest,
    }
}

pub async fn set_alarms(run: &Run, calls: &[Call]) -> Result<()> {
    for &call in calls {
        (run.api.set_alarm(call).await).with_context(|| format!("cannot {call}"))?;
        tracing::warn!(%call, "changed an alarm");
    }
    Ok(())
}
