//! What each of the launcher's tasks publishes, for the others and for the report.

use std::time::Instant;

use membership::steward::Step;
use membership::survivor::LogEnd;
use membership::{Damage, Fault, MemberList};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::watch;

use super::Health;
use crate::etcd::api::Api;
use crate::etcd::defaults::LogLimits;
use crate::etcd::process::Process;
use crate::secrets::Snapshot;

/// One run of etcd.
pub struct Run {
    pub process: Process,
    pub api: Api,
    pub loaded: Snapshot,
    pub quota: u64,
    pub log_limits: LogLimits,
    /// It serves no client, since its data differs from a peer's.
    pub is_disputed: bool,
    /// It has answered a client.
    pub has_served: watch::Sender<bool>,
    pub last_health: watch::Sender<Option<(Instant, Health)>>,
}

/// What the supervisor adds to the report.
#[derive(Default)]
pub struct Supervision {
    pub restarts: u32,
    pub oom_kills: u32,
    pub last_fatal: Option<String>,
    /// Why etcd is held back.
    pub waiting: Option<String>,
    /// The peer URL of the volume's member, if that is of another StatefulSet.
    pub copy_of: Option<String>,
}

/// What the supervisor finds out while etcd does not serve. It stands until etcd has a quorum again.
#[derive(Clone, Default)]
pub struct Diagnosis {
    /// Damage that only etcd could see.
    pub damage: Option<Damage>,
    /// The resource that etcd last died for want of.
    pub fault: Option<Fault>,
    pub log: Option<LogEnd>,
    pub view: Option<MemberList>,
}

/// What the steward adds to the report.
#[derive(Default)]
pub struct Stewardship {
    pub waiting: Option<String>,
    pub upkeep_blocked: Option<String>,
    pub users: membership::users::Progress,
}

/// Whether the pod has left the client Service on purpose.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Service {
    #[default]
    In,
    /// It is not ready, and still takes the clients that come.
    Leaving,
    /// The same since then, while a shrink removes other members first.
    AwaitsTurn(Instant),
    /// The gate, if there is one, refuses clients.
    Closed,
}

#[derive(Default)]
pub struct Defragmentation {
    pub is_running: bool,
    /// The compaction that the last one came after.
    pub after: Option<i64>,
    pub failure: Option<(Instant, String)>,
}

/// Of the last attempt to prepare a restore's data.
pub struct RestoreFailure {
    pub order: String,
    pub cause: String,
    pub at: Instant,
}

/// Counts the steward's changes to the member list.
pub struct Steps(pub Family<[(&'static str, &'static str); 1], Counter>);

impl Default for Steps {
    fn default() -> Steps {
        let steps = Steps(Family::default());
        // A series that begins at 1 would show no increase.
        for step in ["add", "promote", "remove", "hand_over"] {
            drop(steps.0.get_or_create(&[("step", step)]));
        }
        steps
    }
}

impl Steps {
    pub fn count(&self, step: Step) {
        let step = match step {
            Step::Add(_) => "add",
            Step::Promote(_) => "promote",
            Step::Remove { .. } => "remove",
            Step::HandOver { .. } => "hand_over",
            Step::Downgrade(_) => return,
        };
        self.0.get_or_create(&[("step", step)]).inc();
    }
}

/// A Job's word that the source of a move is as it was under this fence.
#[derive(Clone, Copy)]
pub struct Vouched {
    pub fence: membership::MemberId,
    pub until: Instant,
}
