//! Starting and stopping etcd, and backing off when it exits unasked.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use membership::{Damage, Fault};

use super::{Supervisor, publishing};
use crate::etcd::api::Api;
use crate::etcd::defaults;
use crate::etcd::diagnosis::{Cause, Ending};
use crate::etcd::flags::{self, Bootstrap};
use crate::etcd::process::Process;
use crate::node::{Node, Run};

/// A run that lasted this long starts the restart backoff over.
const STEADY_RUN: Duration = Duration::from_secs(30);
/// Damaged data is tried again in case the verdict was wrong, but not before the steward has had
/// time to replace the member.
const DAMAGE_PAUSE: Duration = Duration::from_secs(15);

impl Supervisor<'_> {
    /// An etcd that has ended but has not been reaped may have found damage.
    pub(super) fn may_start(&self) -> bool {
        self.node.state().run.is_none() && Instant::now() >= self.not_before
    }

    pub(super) async fn start_etcd(&mut self, bootstrap: Bootstrap<'_>) -> Result<()> {
        let Node {
            options,
            names,
            secrets,
            disk,
            version,
            ..
        } = &**self.node;
        let loaded = secrets.snapshot()?;
        let api = Api::open(
            secrets,
            loaded.token_key.clone(),
            names,
            names.me,
            Ipv4Addr::LOCALHOST.into(),
        )
        .await?;
        let quota = defaults::quota(&options.etcd_flags, disk.total_bytes()?);
        let is_joining = matches!(bootstrap, Bootstrap::Join { .. });
        let mut flags = flags::render(options, names, *version, &disk.data(), bootstrap);
        flags.extend(defaults::flags(&options.etcd_flags, quota));
        let process = Process::spawn(&options.etcd, &flags)?;
        tracing::info!("started etcd");
        self.started_at = Instant::now();
        let run = Arc::new(Run {
            process,
            api,
            loaded,
            quota,
        });
        if is_joining {
            tokio::spawn(publishing::restart_if_lost(self.node.clone(), run.clone()));
        }
        let mut state = self.node.state();
        (state.run, state.has_served, state.last_pulse) = (Some(run), false, None);
        Ok(())
    }

    pub(super) async fn stop_etcd(&mut self, reason: &str) {
        let run = self.node.state().run.clone();
        if let Some(run) = run {
            tracing::warn!(reason, "stopping etcd");
            run.process.stop().await;
            self.node.state().run = None;
        }
    }

    /// Records why etcd ended unasked, and when it may start again.
    pub(super) async fn reap(&mut self) -> Result<()> {
        let run = self.node.state().run.take_if(|run| run.process.has_ended());
        let Some(run) = run.filter(|run| !run.process.was_asked_to_stop()) else {
            return Ok(());
        };
        let Ending {
            status,
            fatal_line,
            cause,
        } = run.process.ended().await;
        if self.started_at.elapsed() > STEADY_RUN {
            self.restart_pace.reset();
        }
        if cause == Cause::Damage(Damage::RolledBack)
            && let Err(cause) = self.node.disk.mark_rolled_back()
        {
            tracing::warn!(%cause, "cannot record that the volume was rolled back");
        }
        let mut pause = self.restart_pace.pause();
        let mut state = self.node.state();
        state.restarts += 1;
        match cause {
            Cause::BadFlag => {
                anyhow::bail!("etcd refuses its flags: {}", fatal_line.unwrap_or(status))
            }
            Cause::OomKill => {
                (state.oom_kills, state.fault) = (state.oom_kills + 1, Some(Fault::OutOfMemory))
            }
            Cause::Shortage(fault) => state.fault = Some(fault),
            // On a full disk a write can be cut short without a word about space.
            Cause::Damage(_) if self.node.disk.is_full() => state.fault = Some(Fault::DiskFull),
            Cause::Damage(damage) => {
                (state.damage, pause) = (Some(damage), pause.max(DAMAGE_PAUSE))
            }
            Cause::Unknown => {}
        }
        tracing::warn!(status, cause = fatal_line, verdict = ?cause, pause = ?pause, "etcd has exited");
        state.last_fatal = fatal_line.or(state.last_fatal.take());
        self.not_before = Instant::now() + pause;
        Ok(())
    }
}
