//! What the launcher's loops share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Result, anyhow};
use membership::survivor::LogEnd;
use membership::{Damage, Fault, MemberList, Roster, Version};
use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::Notify;

use crate::cli::RunOptions;
use crate::etcd::api::Api;
use crate::etcd::defaults::LogLimits;
use crate::etcd::process::Process;
use crate::names::Names;
use crate::observe::Pulse;
use crate::peers::Peers;
use crate::roster_file::RosterFile;
use crate::secrets::{Secrets, Snapshot};
use crate::volume::Disk;
use crate::{metrics, restore};

pub struct Node {
    pub options: RunOptions,
    pub version: Version,
    pub names: Names,
    /// Tells this launcher from that of another pod of the same name.
    pub instance: String,
    pub started: Instant,
    pub secrets: Secrets,
    pub disk: Disk,
    pub peers: Peers,
    pub supervisor_bell: Notify,
    pub steward_bell: Notify,
    pub steps: metrics::Steps,
    /// Held by whoever works in the volume's workshop.
    pub workshop: Arc<tokio::sync::Mutex<()>>,
    roster: Mutex<RosterFile>,
    state: Mutex<State>,
}

/// One run of etcd.
pub struct Run {
    pub process: Process,
    pub api: Api,
    pub loaded: Snapshot,
    pub quota: u64,
    pub log_limits: LogLimits,
    /// It serves no client, since its data differs from a peer's.
    pub is_disputed: bool,
}

#[derive(Default)]
pub struct State {
    pub run: Option<Arc<Run>>,
    /// The current run has answered a client.
    pub has_served: bool,
    pub has_been_ready: bool,
    pub last_pulse: Option<(Instant, Pulse)>,
    pub stopping: bool,
    /// Damage that only etcd could see. It stands until etcd serves again or the data is gone.
    pub damage: Option<Damage>,
    /// The resource that etcd last died for want of. It stands until etcd serves again.
    pub fault: Option<Fault>,
    pub restarts: u32,
    pub oom_kills: u32,
    pub last_fatal: Option<String>,
    /// Like `view`, it is read only while there is no quorum.
    pub log: Option<LogEnd>,
    pub view: Option<MemberList>,
    /// The peer URL of the volume's member, if that is of another StatefulSet.
    pub copy_of: Option<String>,
    pub told_to_found: Option<Instant>,
    pub disk_is_short: bool,
    pub restore_failure: Option<restore::Failure>,
    pub waiting: Option<String>,
    pub steward_waiting: Option<String>,
    pub upkeep_blocked: Option<String>,
    pub defragmenting: bool,
    pub defragmented_after: Option<i64>,
    pub defragment_failure: Option<(Instant, String)>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// 128 random bits, in hexadecimal.
pub fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| anyhow!("the kernel gave no random bytes"))?;
    Ok(format!("{:x}", u128::from_le_bytes(bytes)))
}

impl Node {
    pub fn new(
        options: RunOptions,
        version: Version,
        names: Names,
        secrets: Secrets,
        peers: Peers,
    ) -> Result<Node> {
        Ok(Node {
            instance: random_token()?,
            started: Instant::now(),
            secrets,
            disk: Disk::new(options.volume.clone()),
            roster: Mutex::new(RosterFile::new(options.roster.clone())),
            state: Mutex::default(),
            supervisor_bell: Notify::new(),
            steward_bell: Notify::new(),
            steps: metrics::Steps::default(),
            workshop: Arc::default(),
            options,
            version,
            names,
            peers,
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The current run, unless its process has ended.
    pub fn running(&self) -> Option<Arc<Run>> {
        self.state()
            .run
            .clone()
            .filter(|run| !run.process.has_ended())
    }

    /// Whoever first sees a new roster wakes the loops that act on it.
    pub fn roster(&self) -> Option<Roster> {
        let mut file = lock(&self.roster);
        if file.refresh() {
            file.roster()
                .inspect(|roster| self.peers.learn_from(roster));
            self.supervisor_bell.notify_one();
            self.steward_bell.notify_one();
            self.peers.bell.notify_one();
        }
        file.roster().cloned()
    }

    pub fn roster_problem(&self) -> Option<String> {
        lock(&self.roster).problem().map(str::to_owned)
    }
}
