//! This pod, as the launcher's tasks share it: its settings, its volume and what each task publishes.

mod observe;
mod state;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Result, anyhow};
use membership::{Roster, Version};
use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::{Notify, watch};

pub use observe::Health;
pub use state::{Diagnosis, RestoreFailure, Run, Service, Vouched};

use crate::gate::Gate;
use crate::names::Names;
use crate::options::RunOptions;
use crate::peers::Peers;
use crate::roster_file::RosterFile;
use crate::secrets::Secrets;
use crate::sync::lock;
use crate::users_file::UsersFile;
use crate::volume::Disk;

pub struct Local {
    pub options: RunOptions,
    pub version: Version,
    pub names: Names,
    /// Tells this launcher from that of another pod of the same name.
    pub instance: String,
    pub started: Instant,
    pub secrets: Secrets,
    pub disk: Disk,
    pub peers: Peers,
    pub gate: Option<Arc<Gate>>,
    pub wake_supervisor: Notify,
    pub wake_steward: Notify,
    pub steps: state::Steps,
    /// Held by whoever works in the volume's staging directory.
    pub staging: Arc<tokio::sync::Mutex<()>>,
    roster: Mutex<RosterFile>,
    users: Mutex<UsersFile>,

    /// Written by the supervisor.
    pub run: watch::Sender<Option<Arc<Run>>>,
    pub supervision: watch::Sender<state::Supervision>,
    /// Written by the supervisor, and cleared by the health check that finds a quorum.
    pub diagnosis: watch::Sender<Diagnosis>,
    /// Written by the health checks. The steward adds the cause.
    pub no_space: watch::Sender<Option<membership::NoSpace>>,
    /// Written by the steward.
    pub stewardship: watch::Sender<state::Stewardship>,
    /// Each written by the module of that job. The supervisor also ends a defragmentation.
    pub defragmentation: watch::Sender<state::Defragmentation>,
    pub restore_failure: watch::Sender<Option<RestoreFailure>>,
    pub vouched: watch::Sender<Option<Vouched>>,
    pub service: watch::Sender<Service>,
    pub disk_is_short: watch::Sender<bool>,
    pub told_to_found: watch::Sender<Option<Instant>>,
    /// When a readiness probe last passed.
    pub ready_at: watch::Sender<Option<Instant>>,
    pub is_stopping: watch::Sender<bool>,
}

/// 128 random bits, in hexadecimal.
pub fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| anyhow!("the kernel gave no random bytes"))?;
    Ok(format!("{:x}", u128::from_le_bytes(bytes)))
}

impl Local {
    pub fn new(
        options: RunOptions,
        version: Version,
        names: Names,
        secrets: Secrets,
        peers: Peers,
    ) -> Result<Local> {
        Ok(Local {
            instance: random_token()?,
            started: Instant::now(),
            secrets,
            disk: Disk::new(options.volume.clone()),
            roster: Mutex::new(RosterFile::new(options.roster.clone())),
            users: Mutex::new(UsersFile::beside(&options.roster)),
            gate: (options.client_gate.then(Gate::new).transpose()?).map(Arc::new),
            run: Default::default(),
            supervision: Default::default(),
            diagnosis: Default::default(),
            no_space: Default::default(),
            stewardship: Default::default(),
            defragmentation: Default::default(),
            restore_failure: Default::default(),
            vouched: Default::default(),
            service: Default::default(),
            disk_is_short: Default::default(),
            told_to_found: Default::default(),
            ready_at: Default::default(),
            is_stopping: Default::default(),
            wake_supervisor: Notify::new(),
            wake_steward: Notify::new(),
            steps: state::Steps::default(),
            staging: Arc::default(),
            options,
            version,
            names,
            peers,
        })
    }

    /// The current run, unless its process has ended.
    pub fn running(&self) -> Option<Arc<Run>> {
        (self.run.borrow().clone()).filter(|run| !run.process.has_ended())
    }

    /// Whoever first sees a new roster wakes the loops that act on it.
    pub fn roster(&self) -> Option<Roster> {
        let mut file = lock(&self.roster);
        if file.refresh() {
            file.roster()
                .inspect(|roster| self.peers.learn_from(roster));
            self.wake_supervisor.notify_one();
            self.wake_steward.notify_one();
            self.peers.wake.notify_one();
        }
        file.roster().cloned()
    }

    pub fn users(&self) -> Option<Arc<membership::users::Users>> {
        let mut file = lock(&self.users);
        if file.refresh() {
            self.wake_steward.notify_one();
        }
        file.users.clone()
    }

    pub fn roster_problem(&self) -> Option<String> {
        lock(&self.roster).problem().map(str::to_owned)
    }
}
