//! The processes in a pod, as the host sees them.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
pub use rustix::process::Signal;

use crate::{Cluster, wait};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
}

impl Process {
    pub fn all() -> Result<impl Iterator<Item = Process>> {
        let pids = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(pids.map(|pid| Process { pid }))
    }

    /// Those of a container, whose ID is as in its pod's status.
    pub fn all_in(container: &str) -> Result<impl Iterator<Item = Process>> {
        let (_, id) = container
            .split_once("://")
            .context("the container has not started")?;
        let is_inside = move |Process { pid }: &Process| {
            fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|it| it.contains(id))
        };
        Ok(Process::all()?.filter(is_inside))
    }

    /// A living one in a container.
    pub fn named(name: &str, container: &str) -> Result<Option<Process>> {
        Ok(Process::all_in(container)?
            .find(|it| it.status("Name").is_ok_and(|it| it == name) && it.is_alive()))
    }

    /// Sends SIGKILL, and waits until it is dead. Its files stay open until its last thread has ended.
    pub async fn kill(self) -> Result<()> {
        self.signal(Signal::KILL)?;
        wait("a process to die", async || {
            let has_others = self.status("Threads").is_ok_and(|count| count != "1");
            ensure!(!self.is_alive() && !has_others, "{self:?} is alive");
            Ok(())
        })
        .await
    }

    pub fn signal(self, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.pid).context("not a process ID")?;
        rustix::process::kill_process(pid, signal).with_context(|| format!("signalling {self:?}"))
    }

    /// A line of /proc/PID/status, such as `State` or `Uid`.
    pub fn status(self, field: &str) -> Result<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value
            .with_context(|| format!("{self:?} has no {field}"))?
            .trim()
            .to_owned())
    }

    pub fn is_alive(self) -> bool {
        self.status("State")
            .is_ok_and(|state| !state.starts_with('Z'))
    }

    pub fn resident_kib(self) -> Result<u64> {
        self.kib("VmRSS")
    }

    /// A size in /proc/PID/status, such as `VmHWM`.
    pub fn kib(self, field: &str) -> Result<u64> {
        Ok(self.status(field)?.trim_end_matches(" kB").parse()?)
    }

    /// The CPU time of its living threads. Unlike the times in `stat`, it is not sampled.
    pub fn cpu_time(self) -> Result<Duration> {
        let mut total = Duration::ZERO;
        for thread in fs::read_dir(format!("/proc/{}/task", self.pid))? {
            let times = fs::read_to_string(thread?.path().join("schedstat"))?;
            let running = times.split(' ').next().unwrap_or_default();
            total += Duration::from_nanos(running.parse()?);
        }
        Ok(total)
    }

    /// The bytes that it has read from a disk, and not from the page cache.
    pub fn disk_reads(self) -> Result<u64> {
        let counts = fs::read_to_string(format!("/proc/{}/io", self.pid))?;
        let bytes = counts
            .lines()
            .find_map(|it| it.strip_prefix("read_bytes: "));
        Ok(bytes.context("the kernel does not count reads")?.parse()?)
    }

    /// The `NAME=value` pairs of its environment.
    pub fn environment(self) -> Result<Vec<String>> {
        self.strings("environ")
    }

    pub fn arguments(self) -> Result<Vec<String>> {
        self.strings("cmdline")
    }

    fn strings(self, file: &str) -> Result<Vec<String>> {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.pid))?;
        Ok(text.split_terminator('\0').map(str::to_owned).collect())
    }
}

/// A process that is stopped until this is dropped.
pub struct Frozen(Process);

impl Frozen {
    pub fn new(process: Process) -> Result<Frozen> {
        process.signal(Signal::STOP).map(|()| Frozen(process))
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.signal(Signal::CONT).ok();
    }
}

impl Cluster {
    /// The launcher in this pod.
    pub async fn launcher(&self, ordinal: usize) -> Result<Process> {
        self.process(ordinal, "etcd-launcher").await
    }

    /// The etcd server in this pod; an error if none runs now.
    pub async fn etcd(&self, ordinal: usize) -> Result<Process> {
        self.process(ordinal, "etcd").await
    }

    async fn process(&self, ordinal: usize, name: &str) -> Result<Process> {
        let container = self.container(ordinal).await?.container_id;
        Process::named(name, &container.unwrap_or_default())?
            .with_context(|| format!("no {name} runs in {}", self.pod_name(ordinal)))
    }
}
