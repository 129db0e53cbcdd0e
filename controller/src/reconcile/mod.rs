//! One pass over one cluster: observe, ask the rules, act, and write status.
//!
//! A failed write is noted and the pass goes on, so that a refused Service, say, stops no repair.

mod blueprint;
mod evictions;
mod hibernation;
mod objects;
mod owners;
mod pace;
mod refresh;
mod restore;
mod rollout;
mod size;
mod slots;
mod storage;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::{Client, ResourceExt};
use membership::{ClusterId, Ordinal, SEED};
use transport::log::Repeats;

pub use restore::tend_strays;
pub use slots::Slots;

use crate::admission::{Admission, Seat};
use crate::api::{DeletionPolicy, EtcdCluster, EtcdClusterStatus, TlsMode};
use crate::kubernetes::cache::{Cache, Caches};
use crate::kubernetes::calls::{Calls, Error};
use crate::kubernetes::nodes::Nodes;
use crate::metrics::{Kind, Metrics};
use crate::names::Names;
use crate::reports::Reports;
use crate::status::{self, Findings, Happening, Note, Reason};
use crate::view::View;
use crate::{pods, tls};

/// What all clusters share.
pub struct Context {
    pub client: Client,
    pub launcher_image: String,
    pub domain: String,
    pub nodes: Nodes,
    pub caches: Caches,
    pub metrics: Metrics,
    pub admission: Admission,
    pub evictions: Slots,
    pub rollouts: Slots,
}

impl Context {
    /// Frees what a cluster holds of the caps.
    pub fn release(&self, uid: &str) {
        self.evictions.release(uid);
        self.rollouts.release(uid);
    }
}

/// What is carried from one pass to the next. Losing it only delays a step.
#[derive(Default)]
pub struct Memory {
    pace: pace::Pace,
    quorum: evictions::QuorumClock,
    /// When each pod's node was first seen to be gone.
    gone_since: BTreeMap<Ordinal, Timestamp>,
    /// The UID of the pod that we last replaced, which the cache may still show as running.
    replaced: Option<String>,
    tls: Option<tls::Wanted>,
    nudged: BTreeMap<Ordinal, Instant>,
    failures: Repeats,
    growth: storage::Growth,
    seed_silent_since: Option<Instant>,
    /// The policy that the last pass found every object to follow.
    applied_policy: Option<DeletionPolicy>,
}

struct Pass<'a> {
    context: &'a Context,
    seat: &'a Seat,
    cache: &'a Cache,
    calls: Calls<'a>,
    names: &'a Names,
    cluster: &'a EtcdCluster,
    before: EtcdClusterStatus,
    memory: &'a mut Memory,
    now: Timestamp,
    view: View,
    reports: Reports,
    findings: Findings,
    events: Vec<Happening>,
    /// The latest moment for the next pass, if something is due sooner than the pace.
    due: Duration,
    /// Something was written, so there will soon be news.
    acted: bool,
    /// A write lost a race, so this pass's findings are incomplete.
    stale: bool,
    restores_are_told: bool,
}

/// Returns how long to wait before the next pass, unless a watch has news sooner.
pub async fn reconcile(
    context: &Context,
    seat: &Seat,
    cache: &Cache,
    names: &Names,
    cluster: &EtcdCluster,
    memory: &mut Memory,
) -> Duration {
    let mut pass = Pass {
        context,
        seat,
        cache,
        calls: context.calls(names),
        names,
        cluster,
        before: cluster.status.clone().unwrap_or_default(),
        memory,
        now: Timestamp::now(),
        view: View::of(cache, names),
        reports: Reports::default(),
        findings: Findings {
            launcher_image: Some(&context.launcher_image)
                .filter(|_| cluster.spec.launcher_image.is_none())
                .cloned(),
            ..Findings::default()
        },
        events: Vec::new(),
        due: Duration::MAX,
        acted: false,
        stale: false,
        restores_are_told: false,
    };
    if !pass.put_back().await {
        return pace::MOVING;
    }
    pass.act().await;
    pass.hold_restores().await;
    pass.tell().await
}

impl Pass<'_> {
    async fn act(&mut self) {
        self.findings.policy_pending = !self.apply_deletion_policy().await;
        if let Some(object) =
            (self.view).leftover(&self.cluster.uid().unwrap_or_default(), self.now)
        {
            self.findings.blocked = Some(Note::new(
                Reason::AwaitingDeletion,
                format!("waiting for the earlier {object} to be deleted"),
            ));
            return;
        }
        if self.cluster.spec.paused {
            self.stand_by();
            self.fetch_reports().await;
            self.certificates().await;
            return;
        }
        if self.view.stateful_set.is_none() && !self.names_are_free().await {
            return;
        }
        // Before the reports, which can be slow just when the pods need a new address most.
        self.services().await;
        self.hints().await;
        self.refresh_pods().await;

        self.fetch_reports().await;
        let pods_may_start = self.certificates().await;
        let Some(blueprint) = self.blueprint().await else {
            return;
        };
        self.view.follow_status(self.cache, self.names);
        if self.cluster.spec.hibernate {
            self.stand_by();
            self.hibernate(&blueprint).await;
            self.budget().await;
            self.mark_claims().await;
            return;
        }
        if (pods_may_start || self.view.stateful_set.is_some()) && self.wake(&blueprint).await {
            self.resize(&blueprint).await;
        }
        self.restore().await;
        self.evict_the_dead().await;
        self.refresh_pods().await;
        self.budget().await;
        self.mark_claims().await;
        self.roll_out(&blueprint).await;
        self.grow_volumes().await;
    }

    /// Gives up the cluster's turns, and forgets a quorum that nobody is watching.
    fn stand_by(&mut self) {
        self.context
            .release(&self.cluster.uid().unwrap_or_default());
        self.memory.quorum = evictions::QuorumClock::default();
    }

    async fn fetch_reports(&mut self) {
        let credentials = self
            .view
            .members_secret
            .as_deref()
            .and_then(tls::peer_credentials);
        if credentials.is_none() && self.cluster.spec.tls.peer.mode != TlsMode::Disabled {
            return;
        }
        let addresses = self
            .view
            .pods
            .iter()
            .filter_map(|(ordinal, pod)| Some((*ordinal, *pods::addresses(pod).first()?)));
        let reports = Reports::fetch(self.names, addresses.collect(), credentials, self.pin());
        self.reports = self.seat.await_pods(reports).await;
    }

    /// Writes status and events, and returns the time until the next pass.
    async fn tell(mut self) -> Duration {
        if self.stale {
            // Some write is outstanding, so this generation is not Ready yet.
            self.findings.size = None;
        }
        let status = status::describe(&self.seen());
        let changed = status != self.before;
        let stage = self.stage(&status);
        // After a lost race the next pass follows at once, and knows better. Status waits for
        // only one.
        if changed && (!self.stale || self.memory.pace.lost_the_last_race()) {
            let happenings = status::changes(&self.before, &status);
            let updated = EtcdCluster {
                status: Some(status),
                ..self.cluster.clone()
            };
            let written = self
                .calls
                .write_status(&self.cache.clusters, &updated)
                .await;
            if self.note(written).is_some() {
                self.events.extend(happenings);
            }
        }
        for happening in std::mem::take(&mut self.events) {
            tracing::info!(reason = %happening.reason, "{}", happening.message);
            let published = self
                .calls
                .publish(&happening.event(self.cluster, self.now))
                .await;
            self.note(published);
        }
        let moved = self.acted || changed;
        self.memory.pace.recall(self.last_transition());
        self.memory
            .pace
            .next(Instant::now(), stage, moved, self.stale)
            .min(self.due)
    }

    fn last_transition(&self) -> Option<Instant> {
        let conditions = self.before.conditions.iter();
        let latest = conditions.map(|it| it.last_transition_time.0).max()?;
        Instant::now().checked_sub(self.now.duration_since(latest).try_into().ok()?)
    }

    fn stage(&self, status: &EtcdClusterStatus) -> pace::Stage {
        if (status.is("Ready") && !self.findings.files_behind)
            || self.cluster.spec.paused
            || self.seen().is_hibernated()
        {
            pace::Stage::AtRest {
                fleet: self.context.caches.cluster_count(),
            }
        } else if status.cluster_id.is_none() && self.reports.pods.contains_key(&SEED) {
            pace::Stage::Founding
        } else {
            pace::Stage::Changing
        }
    }

    fn seen(&self) -> status::Seen<'_> {
        status::Seen {
            names: self.names,
            spec: &self.cluster.spec,
            generation: self.cluster.metadata.generation,
            before: &self.before,
            view: &self.view,
            reports: &self.reports,
            findings: &self.findings,
            pin: self.pin(),
            replaced: self.replaced(),
            now: self.now,
        }
    }

    /// The ID that survives a lost roster: in status, or else on the claims, or in copied volumes.
    fn known_id(&self) -> Option<ClusterId> {
        let in_status = self
            .before
            .cluster_id
            .as_ref()
            .and_then(|id| id.parse().ok());
        let replaced = self.known_replaced();
        (in_status.filter(|id| !replaced.contains(id)))
            .or_else(|| self.view.claimed_id(&replaced))
            .or_else(|| self.copied_id().filter(|id| !replaced.contains(id)))
    }

    /// A copy never runs, so it cannot be pinned by its quorum, and a recovery needs a pin.
    fn copied_id(&self) -> Option<ClusterId> {
        let Reports { pods, details, .. } = &self.reports;
        let all_heard = Ordinal::below(self.view.replicas()).all(|pod| pods.contains_key(&pod));
        let is_copy = |pod| details.get(pod).is_some_and(|it| it.copy_of.is_some());
        let mut held = (pods.iter())
            .filter_map(|(pod, report)| Some((report.volume.cluster()?, is_copy(pod))));
        let (id, _) = held.clone().next()?;
        (all_heard && held.all(|other| other == (id, true))).then_some(id)
    }

    fn known_replaced(&self) -> Vec<ClusterId> {
        let in_status = self.before.replaced_cluster_ids.iter();
        let in_status: Vec<_> = in_status.filter_map(|id| id.parse().ok()).collect();
        let on_claims = self.view.claims_replaced();
        if in_status.len() >= on_claims.len() {
            in_status
        } else {
            on_claims
        }
    }

    fn replaced(&self) -> Vec<ClusterId> {
        (self.view.roster()).map_or_else(|| self.known_replaced(), |roster| roster.replaced)
    }

    fn pin(&self) -> Option<ClusterId> {
        self.view
            .roster()
            .and_then(|roster| roster.cluster_id)
            .or_else(|| self.known_id())
    }

    /// Keeps a call's failure for status.
    fn note<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(Error::Stale(_)) => self.stale = true,
            Err(error @ Error::Foreign { .. }) => {
                self.problem(Reason::NameTaken, error.to_string())
            }
            Err(
                error @ (Error::Failed { .. } | Error::Throttled { .. } | Error::Rejected { .. }),
            ) => self.fail(error.to_string()),
        }
        None
    }

    fn fail(&mut self, cause: String) {
        self.context
            .call_failed(Kind::Cluster, &mut self.memory.failures, &cause);
        self.problem(Reason::RequestFailed, cause);
    }

    fn problem(&mut self, reason: Reason, message: String) {
        self.findings.problems.push(Note::new(reason, message));
    }

    fn announce(&mut self, happening: Happening) {
        self.acted = true;
        self.events.push(happening);
    }
}
