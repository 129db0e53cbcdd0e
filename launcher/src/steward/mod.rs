//! The steward: while this pod's etcd leads, it takes one step from one observation, then looks
//! again.

mod auth;
mod joins;
mod upkeep;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::join_all;
use membership::alarms::{self, AlarmKind};
use membership::downgrade::Versions;
use membership::steward::{Observation, Removal, Step, Wait};
use membership::upkeep::{Wait as UpkeepWait, disks_are_short};
use membership::{MemberId, Ordinal, Pods, Rules, Version};

use crate::comparison::{Comparer, set_alarms};
use crate::etcd::api::{Api, Status};
use crate::etcd::error::Kind;
use crate::etcd::flags;
use crate::handover;
use crate::local::{Local, Run};
use crate::pace::{Pace, Woken, sleep_or_wake};
use crate::peers::Wake;
use crate::raft_log::PADDING;

/// A pod that needs the steward calls it, so looking unasked is only a safety net.
const AT_REST: Duration = Duration::from_secs(20);
/// The probes' health checks wake a new leader's steward sooner.
const LEADERSHIP_POLL: Duration = Duration::from_secs(5);
/// etcd refuses some changes until it has been connected to its peers for 5 s, and gives no sign
/// when that time is up.
const REFUSED_RETRY: Duration = Duration::from_millis(50);
const SNAPSHOT_POLL: Duration = Duration::from_secs(2);
const EAGER_REFUSALS: u32 = 100;
const BETWEEN_PADDINGS: Duration = Duration::from_secs(1);
/// etcd compares hashes only at a start and after a compaction, and an idle cluster has neither.
const BETWEEN_ROUTINE_COMPARISONS: Duration = Duration::from_secs(300);
/// Writes wait while a database is hashed, for about a second per gigabyte.
const LARGEST_FOR_ROUTINE: u64 = 128 << 20;

#[derive(Default)]
struct Steward {
    joins: joins::Joins,
    comparer: Comparer,
    compared_at: Option<Instant>,
    auth: auth::Keeper,
    upkeep: upkeep::Upkeep,
    users: users::Keeper,
    /// How far the last round got with them.
    users_left: Option<users::Work>,
    /// The last round took a step, which a waiting pod will want to hear of.
    took_a_step: bool,
    padded_at: Option<Instant>,
    /// The last member that was asked to send its clients away.
    left: Option<MemberId>,
}

enum Outcome {
    NotLeading,
    /// It has taken a step or compared the hashes, so it looks again at once.
    Took,
    Waits(Wait),
    /// The members match the roster.
    Idle(UpkeepWait),
    /// The same, and the user must do this about auth.
    AuthBlocked(&'static str),
}

pub async fn keep(local: &Arc<Local>) -> Infallible {
    let mut steward = Steward::default();
    let mut pace = Pace::new(Duration::from_millis(25), Duration::from_secs(2));
    let mut repeats = transport::log::Repeats::new();
    let mut refusals = 0;
    loop {
        let outcome = steward.round(local).await;
        refusals = if outcome.is_err() { refusals + 1 } else { 0 };
        let (pause, waiting) = match outcome {
            Ok(Outcome::NotLeading) => {
                steward = Steward::default();
                local
                    .stewardship
                    .send_modify(|it| (it.upkeep_blocked, it.users) = Default::default());
                while sleep_or_wake(LEADERSHIP_POLL, &local.wake_steward).await == Woken::OnTime
                    && !local.recent_health().await.leads()
                {}
                continue;
            }
            Ok(Outcome::Took) => {
                pace.reset();
                continue;
            }
            Ok(Outcome::Idle(UpkeepWait::Busy)) => (pace.pause(), None),
            Ok(Outcome::Idle(wait)) => {
                pace.reset();
                let blocked = wait.needs_user().then(|| wait.to_string());
                if let Some(text) = blocked.as_ref().filter(|text| repeats.admit(text)) {
                    tracing::warn!(cause = text, "upkeep is blocked");
                }
                local
                    .stewardship
                    .send_modify(|it| it.upkeep_blocked = blocked);
                match wait {
                    // Nobody calls when the reader is done.
                    UpkeepWait::Snapshot(_) => (SNAPSHOT_POLL, None),
                    _ => (AT_REST, local.roster_problem()),
                }
            }
            Ok(Outcome::AuthBlocked(advice)) => {
                local
                    .stewardship
                    .send_modify(|it| it.upkeep_blocked = Some(advice.into()));
                (AT_REST, None)
            }
            Ok(Outcome::Waits(wait)) => (pace.pause(), Some(wait.to_string())),
            Err(cause) if refusals < EAGER_REFUSALS => (REFUSED_RETRY, Some(format!("{cause:#}"))),
            Err(cause) => (pace.pause(), Some(format!("{cause:#}"))),
        };
        if let Some(text) = waiting.as_ref().filter(|text| repeats.admit(text)) {
            tracing::info!(cause = text, "the steward is waiting");
        }
        local.stewardship.send_modify(|it| it.waiting = waiting);
        let pause = match steward.users_left.take() {
            Some(users::Work::Left) => Duration::ZERO,
            Some(users::Work::Failed) => pause.min(Duration::from_secs(1)),
            Some(users::Work::Done) | None => pause,
        };
        // However often it is called, the steward does not spin.
        tokio::time::sleep(Duration::from_millis(20)).await;
        sleep_or_wake(pause, &local.wake_steward).await;
    }
}

impl Steward {
    async fn round(&mut self, local: &Arc<Local>) -> Result<Outcome> {
        let health = local.health().await;
        let (true, Some(run), Some(status)) = (health.leads(), local.running(), &health.status)
        else {
            return Ok(Outcome::NotLeading);
        };
        let list = local
            .home_list(&health)
            .context("the leader cannot read a member list that has this pod in it")?;

        let size = local.roster().map_or(0, |roster| roster.size);
        let mut asked: BTreeSet<_> = Ordinal::below(size).collect();
        asked.extend(list.members.iter().filter_map(|member| member.pod));
        let wake = if std::mem::take(&mut self.took_a_step) {
            Wake::Supervisor
        } else {
            Wake::Nobody
        };
        let reports = local.reports(&health, asked, wake).await;
        let pods: Pods = (reports.iter().map(|(pod, it)| (*pod, it.pod.clone()))).collect();
        let details: BTreeMap<_, _> =
            (reports.iter().map(|(pod, it)| (*pod, it.details.clone()))).collect();
        let stores = (details
            .iter()
            .filter_map(|(pod, it)| Some((*pod, it.store?))))
        .collect();
        let versions = Versions::of(list, &details);

        let comparison = self.comparer.current(list, &reports).cloned();
        let calls = alarms::next(&alarms::Observation {
            me: status.member,
            alarms: &status.alarms,
            list,
            comparison: comparison.as_ref(),
            disks_are_short: disks_are_short(list, &stores),
            has_3_5: versions.pods.values().any(|it| *it < Version::new(3, 6, 0)),
        });
        if !calls.is_empty() {
            return set_alarms(&run, &calls).await.map(|()| Outcome::Took);
        }
        let now = Instant::now();
        let seen = Observation {
            me: status.member,
            commit: status.commit,
            list,
            pods: &pods,
            stalled: self.joins.stalled(list, &reports, now),
            resting: &self.joins.resting(now),
            comparison: comparison.as_ref(),
            is_alarmed: alarms::has(&status.alarms, AlarmKind::Corrupt),
            versions: &versions,
        };
        let verdict = Rules::STRICT.steward(&seen);
        self.left.take_if(|_| verdict == Err(Wait::Settled));
        if comparison.is_none() && self.should_compare(verdict, status) {
            self.comparer.compare(local, list, &reports).await;
            self.compared_at = Some(now);
            return Ok(Outcome::Took);
        }
        let step = match verdict {
            Ok(step) => step,
            Err(wait) => {
                if seen.needs_an_entry()
                    && self.padded_at.is_none_or(|at| now - at > BETWEEN_PADDINGS)
                {
                    self.padded_at = Some(now);
                    run.api.pad_log(1).await;
                }
                let roster = list
                    .agreed_roster(&pods)
                    .filter(|roster| !roster.excludes(list.cluster));
                let Some(roster) = roster else {
                    return Ok(Outcome::Waits(wait));
                };
                self.users_left = Some(self.users.follow(local, &run, &details).await);
                let auth_advice = self.auth.follow(local, &run, roster.auth).await?;
                if wait != Wait::Settled {
                    return Ok(Outcome::Waits(wait));
                }
                let seen = upkeep::Seen {
                    status,
                    roster,
                    list,
                    pods: &pods,
                    stores: &stores,
                    knows_cause: (details.values().flat_map(|it| &it.no_space))
                        .any(|it| it.end.is_none() && it.cause.is_some()),
                };
                // Nobody calls when a follower mounts the roster that the leader already has.
                let is_ahead = local
                    .roster()
                    .is_some_and(|own| own.generation >= roster.generation && !own.matches(roster));
                return Ok(match self.upkeep.next(local, &run, &seen).await? {
                    None => Outcome::Took,
                    Some(UpkeepWait::Settled) if is_ahead => Outcome::Waits(Wait::NoAgreedRoster),
                    Some(wait @ UpkeepWait::Settled) => {
                        auth_advice.map_or(Outcome::Idle(wait), Outcome::AuthBlocked)
                    }
                    Some(wait) => Outcome::Idle(wait),
                });
            }
        };
        // A joiner that is sent the whole log dies of the entry that set the newer cluster version.
        if let Step::Add(pod) = step
            && versions
                .pods
                .get(&pod)
                .is_some_and(|it| *it < local.version.minor_only())
            && status.commit < run.log_limits.catchup_entries + 2 * PADDING as u64
        {
            anyhow::ensure!(
                run.api.pad_log(PADDING).await,
                "cannot make etcd trim its log"
            );
            return Ok(Outcome::Took);
        }
        if self.lets_clients_leave(local, step, &seen).await {
            return Ok(Outcome::Took);
        }
        take(local, &run, step, &seen)
            .await
            .with_context(|| format!("cannot {step} yet"))?;
        tracing::info!(%step, "the steward took a step");
        local.steps.count(step);
        local.stewardship.send_modify(|it| it.waiting = None);
        self.joins.record(step, list, now);
        self.took_a_step = true;
        Ok(Outcome::Took)
    }

    /// Gives a healthy voter time to send its clients away, once. True if that has outdated `seen`.
    async fn lets_clients_leave(
        &mut self,
        local: &Local,
        step: Step,
        seen: &Observation<'_>,
    ) -> bool {
        let Step::Remove {
            member,
            why: Removal::Surplus | Removal::Dead,
        } = step
        else {
            return false;
        };
        let voter = seen
            .list
            .healthy_voters(seen.pods)
            .find(|it| it.id == member);
        let has_left = self.left == Some(member);
        let Some(pod) = voter.and_then(|it| it.pod).filter(|_| !has_left) else {
            return false;
        };
        let waiting = format!("waiting for the clients of pod {pod} to move to other members");
        local
            .stewardship
            .send_modify(|it| it.waiting = Some(waiting));
        let next = membership::clients::next_to_leave(member, seen.me, seen.list, seen.pods);
        let next = join_all(next.into_iter().map(|it| local.peers.ask_to_await_turn(it)));
        if let (Err(cause), _) = tokio::join!(local.peers.ask_to_leave(pod), next) {
            tracing::info!(cause = format!("{cause:#}"), %pod, "its clients have not left");
        }
        self.left = Some(member);
        true
    }

    fn should_compare(&mut self, verdict: Result<Step, Wait>, status: &Status) -> bool {
        let since = self.compared_at.get_or_insert_with(Instant::now).elapsed();
        let is_routine = verdict == Err(Wait::Settled)
            && since > BETWEEN_ROUTINE_COMPARISONS
            && status.bytes_in_use <= LARGEST_FOR_ROUTINE;
        is_routine
            || verdict == Err(Wait::Uncompared)
            || (status.alarms.iter()).any(|it| it.kind == AlarmKind::Corrupt && !it.is_fence())
    }
}

async fn take(local: &Arc<Local>, run: &Run, step: Step, seen: &Observation<'_>) -> Result<()> {
    let Observation { me, list, pods, .. } = *seen;
    let change = async |api: &Api| match step {
        Step::Remove { member, .. } => api.remove(member).await,
        Step::Promote(member) => api.promote(member).await,
        Step::Add(pod) => {
            api.add_learner(&flags::peer_url(&local.options, &local.names, pod))
                .await
        }
        Step::HandOver { to } => handover::to(local, run, (me, list, pods), &[to])
            .await
            .map(drop),
        Step::Downgrade(call) => api.downgrade(call).await,
    };
    let refusal = match change(&run.api).await {
        Err(refusal) if Kind::of(&refusal) == Some(Kind::UnhealthyCluster) => refusal,
        outcome => return outcome,
    };
    // A late dial timeout to a peer's old address can leave the leader counting a healthy voter
    // as inactive for minutes. Each member judges by its own connections, so another may agree.
    let leaving = match step {
        Step::Remove { member, .. } => Some(member),
        Step::Promote(_) | Step::Add(_) | Step::HandOver { .. } | Step::Downgrade(_) => None,
    };
    let others = list
        .healthy_voters(pods)
        .filter(|voter| Some(voter.id) != leaving)
        .filter_map(|voter| voter.pod);
    for pod in others.filter(|pod| *pod != local.names.me) {
        match change(&voter_api(local, run, pod).await?).await {
            Err(again) if Kind::of(&again) == Some(Kind::UnhealthyCluster) => {}
            // After anything but a clear refusal, the observation is too old to act on.
            outcome => return outcome,
        }
    }
    Err(refusal)
}

async fn voter_api(local: &Local, run: &Run, pod: Ordinal) -> Result<Api> {
    let address = (local.peers.address(pod)?, transport::CLIENT_PORT).into();
    Api::open(
        &local.secrets,
        run.loaded.token_key.clone(),
        &local.names,
        pod,
        address,
    )
    .await
}
