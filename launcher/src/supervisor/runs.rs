//! Starting and stopping etcd, and backing off when it exits unasked.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use membership::{Damage, Fault, Source, downgrade};
use transport::ETCD_METRICS_PORT;

use super::{Supervisor, publishing};
use crate::etcd::api::Api;
use crate::etcd::defaults::{self, LogLimits};
use crate::etcd::diagnosis::{Cause, Ending};
use crate::etcd::flags::{self, Bootstrap, StartCheck};
use crate::etcd::process::{Process, STOP_GRACE};
use crate::etcd::{limits, liveness};
use crate::local::{Local, Run};
use crate::volume::{Disk, DiskError};

/// A run that lasted this long starts the restart backoff over.
const STEADY_RUN: Duration = Duration::from_secs(30);
/// Damaged data is tried again in case the verdict was wrong, but not before the steward has had
/// time to replace the member.
const DAMAGE_PAUSE: Duration = Duration::from_secs(15);
/// An etcd that takes longer than this to open its database may have a failing disk.
const SLOW_START: Duration = Duration::from_secs(10);
/// The source's clients wait for the replaced etcd to stop. It commits its database every 100 ms.
const IN_A_MOVE: Duration = Duration::from_millis(150);

/// Reads all of etcd's files, off the runtime's thread. Unset if the check itself did not finish.
async fn check_files(local: &Local) -> Option<Result<(), DiskError>> {
    let disk = Disk::new(local.options.volume.clone());
    let check = tokio::task::spawn_blocking(move || disk.check_files());
    check.await.ok()
}

/// On some kernels, mapping a file that cannot be read never returns, so etcd hangs and does not
/// exit. It goes on by itself once the disk works again.
async fn explain_slow_start(local: Arc<Local>, run: Arc<Run>) {
    let has_ended = tokio::time::timeout(SLOW_START, run.process.ended());
    if has_ended.await.is_ok()
        || *run.has_served.borrow()
        || liveness::applied(ETCD_METRICS_PORT).await.is_some()
    {
        return;
    }
    if let Some(Err(error)) = check_files(&local).await {
        tracing::warn!(cause = %error, "etcd does not start, and the volume is failing");
        (local.diagnosis).send_modify(|it| it.fault = Some(error.fault()));
    }
}

impl Supervisor<'_> {
    /// An etcd that has ended but has not been reaped may have found damage.
    pub(super) fn may_start(&self) -> bool {
        self.local.run.borrow().is_none() && Instant::now() >= self.not_before
    }

    pub(super) async fn start_etcd(&mut self, bootstrap: Bootstrap<'_>) -> Result<()> {
        let Local {
            options,
            names,
            secrets,
            disk,
            version,
            ..
        } = &**self.local;
        let loaded = secrets.snapshot()?;
        let api = Api::open(
            secrets,
            loaded.token_key.clone(),
            names,
            names.me,
            (Ipv4Addr::LOCALHOST, flags::client_port(options)).into(),
        )
        .await?;
        let (given, disk_bytes) = (&options.etcd_flags, disk.total_bytes()?);
        let quota = defaults::quota(given, disk_bytes);
        let asked = self.local.roster().and_then(|roster| roster.volume_bytes);
        let volume_bytes = asked.map_or(disk_bytes, |asked| asked.min(disk_bytes));
        let log_limits = LogLimits::new(given, volume_bytes, limits::memory());
        let is_joining = matches!(bootstrap, Bootstrap::Join { .. });
        let mut flags = flags::render(
            options,
            names,
            *version,
            &disk.data(),
            bootstrap,
            self.check,
        );
        flags.extend(defaults::flags(given, quota));
        flags.extend(log_limits.flags(given, *version));
        let process = Process::spawn(&options.etcd, &flags, &[])?;
        let is_disputed = self.check == StartCheck::Disputed;
        if !is_disputed {
            self.check = StartCheck::On;
        }
        tracing::info!("started etcd");
        self.started_at = Instant::now();
        let run = Arc::new(Run {
            process,
            api,
            loaded,
            quota,
            log_limits,
            is_disputed,
            has_served: Default::default(),
            last_health: Default::default(),
        });
        if is_joining {
            tokio::spawn(publishing::restart_if_lost(self.local.clone(), run.clone()));
        } else {
            tokio::spawn(explain_slow_start(self.local.clone(), run.clone()));
        }
        self.local.run.send_replace(Some(run));
        Ok(())
    }

    pub(super) async fn stop_etcd(&mut self, reason: &str) {
        self.stop_within(STOP_GRACE, reason).await;
    }

    pub(super) async fn stop_replaced_etcd(&mut self) {
        let order = self.local.roster().and_then(|it| it.restore);
        let is_move = order.is_some_and(|it| it.source == Source::Move);
        let grace = if is_move { IN_A_MOVE } else { STOP_GRACE };
        self.stop_within(grace, "a restore has replaced its cluster")
            .await;
    }

    async fn stop_within(&mut self, grace: Duration, reason: &str) {
        let run = self.local.run.borrow().clone();
        if let Some(run) = run {
            tracing::warn!(reason, "stopping etcd");
            run.process.stop_after(tokio::time::sleep(grace)).await;
            self.local.run.send_replace(None);
        }
    }

    /// etcd's last words count as damage only if the volume bears them out.
    async fn check_verdict(&mut self, cause: Cause) -> Cause {
        let local = self.local;
        let has_faulted = std::mem::replace(&mut self.has_faulted, cause == Cause::MemoryFault);
        match cause {
            Cause::Damage(Damage::Inconsistent) => return cause,
            Cause::Damage(Damage::TooNew) => {
                let replaces = |roster| downgrade::replaces_newer_data(&roster, local.version);
                return if local.roster().is_some_and(replaces) {
                    cause
                } else {
                    Cause::Unknown
                };
            }
            Cause::Damage(_) | Cause::MemoryFault => {}
            Cause::BadFlag | Cause::OomKill | Cause::Shortage(_) | Cause::Unknown => return cause,
        }
        // On a full disk a write can be cut short without a word about space.
        if local.disk.is_full() {
            return Cause::Shortage(Fault::DiskFull);
        }
        match check_files(local).await {
            Some(Ok(())) if cause != Cause::MemoryFault => cause,
            // An I/O error may have passed. A truncated database makes every start fault.
            Some(Ok(())) if has_faulted => Cause::Damage(Damage::Database),
            Some(Ok(())) | None => Cause::Unknown,
            Some(Err(error)) => {
                self.has_faulted = false;
                tracing::warn!(cause = %error, "the volume is failing");
                Cause::Shortage(error.fault())
            }
        }
    }

    /// Records why etcd ended unasked, and when it may start again.
    pub(super) async fn reap(&mut self) -> Result<()> {
        let mut run = None;
        (self.local.run).send_modify(|it| run = it.take_if(|run| run.process.has_ended()));
        let Some(run) = run.filter(|run| !run.process.was_asked_to_stop()) else {
            return Ok(());
        };
        let ending = run.process.ended().await;
        let is_damaged = self.local.diagnosis.borrow().damage.is_some();
        let shown = ending.line_for_status(is_damaged || self.check == StartCheck::Disputed);
        let Ending {
            status,
            fatal_line,
            cause,
        } = ending;
        self.has_faulted &= self.started_at.elapsed() < STEADY_RUN;
        let cause = self.check_verdict(cause).await;
        if self.started_at.elapsed() > STEADY_RUN {
            self.restart_pace.reset();
        }
        if cause == Cause::Damage(Damage::RolledBack)
            && let Err(cause) = self.local.disk.mark_rolled_back()
        {
            tracing::warn!(%cause, "cannot record that the volume was rolled back");
        }
        let mut pause = self.restart_pace.pause();
        let diagnosis = &self.local.diagnosis;
        match cause {
            Cause::BadFlag => {
                anyhow::bail!("etcd refuses its flags: {}", fatal_line.unwrap_or(status))
            }
            Cause::OomKill => diagnosis.send_modify(|it| it.fault = Some(Fault::OutOfMemory)),
            Cause::Shortage(fault) => diagnosis.send_modify(|it| it.fault = Some(fault)),
            Cause::Damage(Damage::Inconsistent) => self.check = StartCheck::Disputed,
            Cause::Damage(damage) => {
                diagnosis.send_modify(|it| it.damage = Some(damage));
                pause = pause.max(DAMAGE_PAUSE);
            }
            Cause::MemoryFault | Cause::Unknown => {}
        }
        tracing::warn!(status, cause = fatal_line, verdict = ?cause, pause = ?pause, "etcd has exited");
        self.local.supervision.send_modify(|it| {
            it.restarts += 1;
            it.oom_kills += u32::from(cause == Cause::OomKill);
            it.last_fatal = shown.or(it.last_fatal.take());
        });
        self.not_before = Instant::now() + pause;
        Ok(())
    }
}
