//! The loop that decides, by the start rule, whether and how etcd runs.

mod dispute;
mod outside;
mod publishing;
mod restoring;
mod runs;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use membership::start::{self, Meanwhile, Step, Wait};
use membership::{Damage, MemberList, Rules, Volume};

use crate::comparison::Comparer;
use crate::etcd::flags::{Bootstrap, StartCheck};
use crate::local::{Local, random_token};
use crate::pace::{Pace, Woken, sleep_or_wake};
use crate::peers::Wake;
use crate::{clients, found, raft_log};
use outside::Outside;

const WAITING: Duration = Duration::from_secs(1);
/// A member that serves is woken by its etcd's exit, a lost quorum, a new roster and word of a
/// restore. That leaves to the clock only its disk's room and its certificates.
const SERVING: Duration = Duration::from_secs(5);
/// etcd rereads the hosts file only every 5 s, so it pays to fill it before etcd's first look.
const FIRST_SURVEY: Duration = Duration::from_millis(300);

struct Supervisor<'a> {
    local: &'a Arc<Local>,
    started_at: Instant,
    /// etcd is not started before this.
    not_before: Instant,
    restart_pace: Pace,
    repeats: transport::log::Repeats,
    index_read_at: Option<Instant>,
    /// The volume was found to hold another pod's member, so it runs only on a quorum's word.
    misplaced: bool,
    /// The last turn found a member that serves, and no restore.
    at_rest: bool,
    /// For the next start.
    check: StartCheck,
    comparer: Comparer,
    /// The last run ended in a memory fault.
    has_faulted: bool,
}

/// Returns only on a fault that no retry can cure.
pub async fn supervise(local: &Arc<Local>) -> anyhow::Error {
    let mut supervisor = Supervisor {
        local,
        started_at: Instant::now(),
        not_before: Instant::now(),
        restart_pace: Pace::new(Duration::from_millis(200), Duration::from_secs(15)),
        repeats: transport::log::Repeats::new(),
        index_read_at: None,
        misplaced: false,
        at_rest: false,
        check: StartCheck::On,
        comparer: Comparer::default(),
        has_faulted: false,
    };
    let size = local.roster().map_or(0, |roster| roster.size);
    let _ = tokio::time::timeout(
        FIRST_SURVEY,
        local.peers.survey(local.peers.known(size), Wake::Nobody),
    )
    .await;

    let mut pace = Pace::new(Duration::from_millis(50), WAITING);
    loop {
        if let Err(fatal) = supervisor.reap().await {
            return fatal;
        }
        let was_running = local.running().is_some();
        if let Err(cause) = supervisor.turn().await {
            supervisor.explain(Some(format!("{cause:#}")), "");
        }
        let run = local.run.borrow().clone();
        let ended = async {
            match &run {
                Some(run) => drop(run.process.ended().await),
                None => std::future::pending().await,
            }
        };
        if was_running != run.is_some() {
            pace.reset();
        }
        let pause = if supervisor.at_rest {
            SERVING
        } else {
            pace.pause()
        };
        tokio::select! {
            woken = sleep_or_wake(pause, &local.wake_supervisor) => if woken == Woken::Early { pace.reset() },
            () = local.peers.wake_restore.notified() => pace.reset(),
            () = ended => pace.reset(),
        }
    }
}

impl Supervisor<'_> {
    /// Observe, decide, act.
    async fn turn(&mut self) -> Result<()> {
        let local = self.local;
        self.at_rest = false;
        crate::restore::housekeeping(local);
        let (volume, unusable) = local.volume();
        let (prepared, roster) = (local.disk.prepared(), local.roster());
        let is_replaced = (volume.cluster()).is_some_and(|it| local.peers.replaced().contains(&it));
        if is_replaced {
            // The rule says so too, but only after a look at peers that may be slow to answer.
            self.stop_replaced_etcd().await;
        }
        let run = local.running();
        let mut own_list = None;
        match (volume, &run) {
            // The first start is under way.
            (Volume::Empty, Some(_)) if prepared.is_none() => return Ok(()),
            (Volume::Empty, None) => local.diagnosis.send_modify(|it| it.damage = None),
            (Volume::Member(_), Some(run)) => {
                local.disk.end_first_start()?;
                if local
                    .secrets
                    .snapshot()
                    .is_ok_and(|mounted| run.loaded.is_locked_out_by(&mounted))
                {
                    self.stop_etcd("its CA bundle does not accept the certificates now mounted")
                        .await;
                    return Ok(());
                }
                if run.is_disputed {
                    self.settle_dispute(run).await?;
                }
                own_list = local.home_list(&local.recent_health().await).cloned();
            }
            (
                Volume::Damaged {
                    damage: Damage::WrongIdentity,
                    ..
                },
                Some(_),
            ) => {
                self.stop_etcd("it joined under an unexpected member ID")
                    .await;
            }
            _ => {}
        }

        // A member starts at once, asking no one; the peers matter only while it does not serve.
        let is_copy = run.is_none() && self.notice_copy(volume);
        let is_held = self.misplaced || is_copy || is_replaced || prepared.is_some();
        let is_due = run.is_none() && !is_held && Instant::now() >= self.not_before;
        let outside = match volume {
            Volume::Member(_) if is_due || own_list.is_some() => Outside::default(),
            _ => self.look_outside(volume, roster.as_ref()).await,
        };
        self.make_room(own_list.is_some() || outside.list.is_some())?;
        let told_to_found = *local.told_to_found.borrow();
        let decision = Rules::STRICT.start(&start::Observation {
            me: local.names.me,
            volume,
            is_copy,
            prepared: prepared.as_ref(),
            roster: roster.as_ref(),
            replaced: &local.peers.replaced(),
            peers: &outside.survey.pods(),
            list: outside.list.as_ref().or(own_list.as_ref()),
            views: &outside.views,
            recognized: outside.survey.recognizes(local.names.me, &local.instance),
            told_to_found: told_to_found.is_some_and(|at| at.elapsed() < found::ORDER_LASTS),
        });

        self.at_rest = own_list.is_some()
            && decision == Ok(Step::Run)
            && self.check == StartCheck::On
            && roster.is_some_and(|it| it.restore.is_none());
        match decision {
            Ok(Step::Run) if self.misplaced && outside.list.is_none() => Ok(()),
            Ok(step) => {
                self.misplaced = false;
                self.explain(None, "");
                self.take(step, volume, outside.list.as_ref()).await
            }
            Err(wait) => {
                let (text, cause) = match wait {
                    Wait::Unusable => (unusable.map(|(_, cause)| format!("{wait}: {cause}")), None),
                    Wait::NoRoster => (local.roster_problem(), None),
                    Wait::Silent(pod) => (None, outside.survey.silent.get(&pod)),
                    _ => (None, None),
                };
                self.explain(
                    Some(text.unwrap_or(wait.to_string())),
                    cause.map_or("", String::as_str),
                );
                self.wait(wait).await
            }
        }
    }

    async fn take(&mut self, step: Step, volume: Volume, list: Option<&MemberList>) -> Result<()> {
        let disk = &self.local.disk;
        match step {
            Step::SetAside => {
                self.stop_etcd("the cluster has gone on without this member")
                    .await;
                let copy = disk.set_aside()?;
                let member = volume
                    .identity()
                    .map(|identity| identity.member.to_string());
                tracing::warn!(member, path = %copy.display(), "set the data aside");
                self.start_over();
                Ok(())
            }
            Step::Keep => self.keep(volume).await,
            Step::Recover => self.recover().await,
            Step::Adopt => self.adopt().await,
            Step::Discard => {
                disk.clear_staging()?;
                tracing::info!(
                    "deleted the data that was prepared for a restore, which is called off"
                );
                self.local.wake_supervisor.notify_one();
                Ok(())
            }
            _ if !self.may_start() => Ok(()),
            Step::Run => {
                if let Err(cause) = raft_log::trim_if_full(self.local).await {
                    tracing::warn!(cause = format!("{cause:#}"), "did not trim the log");
                }
                self.start_etcd(Bootstrap::Never).await
            }
            Step::Found => {
                let token = random_token()?;
                self.local.told_to_found.send_replace(None);
                disk.begin(None)?;
                tracing::info!("founding a new cluster");
                self.start_etcd(Bootstrap::Found { token: &token }).await
            }
            // A learner keeps a client waiting and then refuses it, which ends its watches for good.
            Step::Join(_) if clients::may_still_arrive(self.local) => {
                let waiting = "waiting for the Service to let go of this pod before it joins";
                self.explain(Some(waiting.into()), "");
                Ok(())
            }
            Step::Join(identity) => {
                let list = list.context("joining without a member list")?;
                disk.begin(Some(identity.member))?;
                tracing::info!(cluster = %identity.cluster, member = %identity.member, "joining as a learner");
                self.start_etcd(Bootstrap::Join { identity, list }).await
            }
        }
    }

    async fn wait(&mut self, wait: Wait) -> Result<()> {
        self.misplaced |= matches!(wait, Wait::Misplaced(_));
        match wait.meanwhile() {
            Meanwhile::Stop => self.stop_etcd(&wait.to_string()).await,
            Meanwhile::Retry
                if self.may_start()
                    && matches!(self.local.disk.inspect(), Ok(Volume::Member(_))) =>
            {
                self.start_etcd(Bootstrap::Never).await?;
            }
            Meanwhile::Retry | Meanwhile::Leave => {}
        }
        Ok(())
    }

    /// Whether the volume's member has a peer URL that names no pod of this StatefulSet. Such a
    /// member's etcd never runs, so the list in its database is what a recovery goes by.
    fn notice_copy(&self, volume: Volume) -> bool {
        let local = self.local;
        let copied = volume.identity().and_then(|held| {
            let list = local.disk.members(held.cluster, &local.names)?;
            let own = list.get(held.member).filter(|own| own.pod.is_none())?;
            Some((own.peer_urls.join(", "), list))
        });
        let (copy_of, view) = copied.unzip();
        let is_copy = copy_of.is_some();
        (local.diagnosis).send_modify(|it| it.view = view.or(it.view.take()));
        local.supervision.send_modify(|it| it.copy_of = copy_of);
        is_copy
    }

    fn make_room(&self, has_quorum: bool) -> Result<()> {
        let (disk, replaced) = (&self.local.disk, self.local.peers.replaced());
        if !replaced.is_empty() {
            disk.keep_copy(&replaced)?;
        }
        let copy = disk.copy_bytes();
        if copy > 0 && start::releases_copy(disk.free_bytes()?, copy, disk.data_bytes(), has_quorum)
        {
            disk.release_copy()?;
            tracing::warn!(bytes = copy, "deleted the set-aside copy to make room");
        }
        Ok(())
    }

    fn explain(&mut self, waiting: Option<String>, cause: &str) {
        if let Some(text) = waiting.as_ref().filter(|text| self.repeats.admit(text)) {
            tracing::info!(cause = (!cause.is_empty()).then_some(cause), "{text}");
        }
        self.local
            .supervision
            .send_modify(|it| it.waiting = waiting);
    }
}
