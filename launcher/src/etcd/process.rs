//! etcd as a child process. Its log passes through to the launcher's own.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::watch;

use super::diagnosis::{Ending, Evidence};
use super::{binary, limits, oom};

/// An open watch keeps a stopping etcd draining for 7 s, during which it serves nobody. It has
/// synced all that it acknowledged, so killing it loses nothing.
pub const STOP_GRACE: Duration = Duration::from_secs(1);
const MAX_LINE: u64 = 64 * 1024;
const SNAPSHOT_LOADED: &str = r#""msg":"applied snapshot""#;

pub struct Process {
    pid: Pid,
    ending: watch::Receiver<Option<Ending>>,
    snapshots: watch::Receiver<()>,
    asked_to_stop: AtomicBool,
}

impl Process {
    pub fn spawn(path: &Path, flags: &[String], variables: &[(&str, &str)]) -> Result<Process> {
        let kills_before = oom::kills();
        let child = binary::command(path)
            .args(flags)
            .envs(limits::go_environment())
            .envs(variables.iter().copied())
            .stderr(Stdio::piped())
            .spawn()
            .context("starting etcd")?;
        let pid = Pid::from_child(&child);
        let (sender, ending) = watch::channel(None);
        let (loaded, snapshots) = watch::channel(());
        // A thread of its own, so that a stalled log collector cannot stall the probes.
        let watcher = std::thread::Builder::new()
            .spawn(move || sender.send(Some(follow(child, kills_before, &loaded))));
        if watcher.is_err() {
            let _ = kill_process(pid, Signal::KILL);
        }
        watcher.context("starting the thread that reads etcd's log")?;
        Ok(Process {
            pid,
            ending,
            snapshots,
            asked_to_stop: AtomicBool::new(false),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.ending.borrow().is_some()
    }

    /// The CPU time that it has had, in the kernel's ticks.
    pub fn cpu_ticks(&self) -> Option<u64> {
        let stat =
            std::fs::read_to_string(format!("/proc/{}/stat", self.pid.as_raw_nonzero())).ok()?;
        // User and system time are the 12th and 13th fields after the command's name.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        times.map(|ticks| ticks.parse::<u64>().ok()).sum()
    }

    pub async fn ended(&self) -> Ending {
        let mut ending = self.ending.clone();
        let seen = ending.wait_for(Option::is_some).await;
        seen.ok()
            .and_then(|ending| ending.clone())
            .unwrap_or_default()
    }

    /// Waits for its first snapshot from the leader. False if it ends without one.
    pub async fn loads_a_snapshot(&self) -> bool {
        self.snapshots.clone().changed().await.is_ok()
    }

    pub fn was_asked_to_stop(&self) -> bool {
        self.asked_to_stop.load(Ordering::Relaxed)
    }

    pub async fn stop(&self) {
        self.stop_after(tokio::time::sleep(STOP_GRACE)).await;
    }

    /// Sends SIGTERM, and SIGKILL once `grace` is over.
    pub async fn stop_after(&self, grace: impl Future<Output = ()>) {
        self.asked_to_stop.store(true, Ordering::Relaxed);
        self.signal(Signal::TERM);
        tokio::select! {
            _ = self.ended() => {}
            () = grace => self.signal(Signal::KILL),
        }
        self.ended().await;
    }

    pub fn signal(&self, signal: Signal) {
        if !self.has_ended() {
            // It fails only if the process has just ended.
            let _ = kill_process(self.pid, signal);
        }
    }
}

fn follow(mut child: Child, kills_before: u64, loaded: &watch::Sender<()>) -> Ending {
    let mut evidence = Evidence::default();
    if let Some(log) = child.stderr.take() {
        let (mut log, mut line) = (BufReader::new(log), Vec::new());
        while log
            .by_ref()
            .take(MAX_LINE)
            .read_until(b'\n', &mut line)
            .is_ok_and(|read| read > 0)
        {
            let _ = std::io::stderr().write_all(&line);
            evidence.note(&line);
            if str::from_utf8(&line).is_ok_and(|line| line.contains(SNAPSHOT_LOADED)) {
                loaded.send_replace(());
            }
            line.clear();
        }
    }
    let status = child
        .wait()
        .map_or_else(|error| error.to_string(), |status| status.to_string());
    evidence.conclude(status, oom::kills() > kills_before)
}
