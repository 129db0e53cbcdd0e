//! The state of the world. Everything is a small number, since a check copies and hashes millions
//! of these.

pub mod call;
pub mod convert;
mod corruption;
pub mod etcd;
pub mod restore;
pub mod round;
pub mod versions;

use membership::{Damage, Source};

use crate::world::etcd::{Cluster, FOREIGN, Id, List};
use crate::world::restore::{Ready, Task};
use crate::world::round::Round;
use crate::world::versions::Minor;

/// Numbered as in `docs/design.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Invariant {
    /// 1: no cluster is founded while a volume holds an earlier one.
    OneCluster,
    /// 2: no volume runs as a voter under another volume's ID.
    OwnIdentity,
    /// 3: no step costs a quorum, and the replicas never leave a voter out.
    QuorumKept,
    /// 4: no data is given up that a quorum does not hold.
    DataKept,
    /// 5, in part: a cluster that could go on does not come to rest short of its spec.
    NoDeadEnd,
    /// The pin names our cluster, and no other starts or grows under it.
    PinHolds,
}

pub const PODS: usize = 5;

/// A pod's ordinal.
pub type At = u8;

pub fn pods() -> std::ops::Range<At> {
    0..PODS as At
}

/// A set of pods.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Set(pub u8);

impl Set {
    pub const NONE: Set = Set(0);

    pub fn of(has: impl Fn(At) -> bool) -> Set {
        Set(pods().filter(|at| has(*at)).map(|at| 1 << at).sum())
    }

    pub fn has(self, at: At) -> bool {
        self.0 & (1 << at) != 0
    }

    pub fn count(self) -> u8 {
        self.0.count_ones() as u8
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = At> {
        pods().filter(move |at| self.has(*at))
    }
}

impl std::fmt::Debug for Set {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

/// What a volume really holds, which can be more than its launcher can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Data {
    pub id: Id,
    /// What the launcher finds wrong with it.
    pub damage: Option<Damage>,
    /// Its key space is wrong, whoever is blamed for that.
    pub corrupt: bool,
    /// Another volume ran under this ID before.
    pub heir: bool,
}

impl Data {
    pub fn of(id: Id) -> Data {
        Data {
            id,
            damage: None,
            corrupt: false,
            heir: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Life {
    #[default]
    Absent,
    /// Made from a template whose containers never start.
    Stuck,
    Up,
    Crashed,
    /// Its node has no power.
    Off,
    /// Its launcher has got SIGTERM.
    Terminating,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Process {
    #[default]
    Stopped,
    /// It has yet to take its ID from a peer. `asked` answered the launcher's check.
    Joining {
        expected: Id,
        asked: Set,
    },
    Running,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Template {
    #[default]
    First,
    Second,
    Broken,
}

/// A pod with its node, claim, launcher and etcd.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Host {
    pub life: Life,
    pub uid: u8,
    /// It is deleted in the API, which its launcher may have yet to learn.
    pub doomed: bool,
    pub template: Template,
    /// It is on the far side of the partition from the controller.
    pub cut: bool,
    pub mounted: Option<RosterState>,
    pub claimed: bool,
    /// The claim's UID.
    pub claim: u8,
    /// Which of two storage classes the claim has.
    pub class: bool,
    /// The claim goes with the pod. This is the roster's generation at its deletion.
    pub claim_deleted: Option<u8>,
    pub data: Option<Data>,
    /// The version of the pod's etcd, the one that its data is written for, and the last that ran.
    pub binary: Minor,
    pub stored: Minor,
    pub ran: Minor,
    pub etcd: Process,
    /// The member list as this member has applied it.
    pub view: List,
    /// It acknowledges entries but has not applied them.
    pub lagging: bool,
    /// How many member IDs have been made for this pod.
    pub serials: u8,
    /// How much of its cluster's log it has.
    pub log: u8,
    pub ready: Option<Ready>,
}

/// A roster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RosterState {
    pub generation: u8,
    pub size: u8,
    pub pin: Option<u8>,
    pub seed: Option<u8>,
    pub dead_member: Option<Order>,
    pub from_backup: bool,
    /// A bit for each replaced cluster.
    pub replaced: u8,
    pub task: Option<Task>,
    pub version: Minor,
}

impl RosterState {
    pub fn has_replaced(self, cluster: u8) -> bool {
        self.replaced & 1 << cluster != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Order {
    pub at: At,
    pub serial: Option<u8>,
    pub claim: u8,
    pub out: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StatefulSet {
    pub replicas: u8,
    pub tag: u8,
}

/// An object of the Kubernetes API, with its resource version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Object<T> {
    pub value: Option<T>,
    pub version: u8,
}

impl<T> Object<T> {
    pub fn set(&mut self, value: Option<T>) {
        self.value = value;
        self.version = self.version.wrapping_add(1);
    }
}

impl<T> Default for Object<T> {
    fn default() -> Self {
        Object {
            value: None,
            version: 0,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct World {
    /// The spec's `clusterSize`.
    pub wanted: u8,
    /// The spec's storage class, and whether that was ever changed.
    pub class: bool,
    pub has_moved: bool,
    /// The spec's `version`, and that of the StatefulSet's template.
    pub wanted_version: Minor,
    pub template_version: Minor,
    /// The spec's `hibernate`, and whether the controller has carried it out.
    pub hibernate: bool,
    pub asleep: bool,
    /// Without a controller: the user's order to found, which is given once.
    pub told_to_found: bool,
    /// The members' launchers are those of the last release, though the steward is not.
    pub last_release: bool,
    pub template: Template,
    pub roster: Object<RosterState>,
    pub workload: Object<StatefulSet>,
    /// The replicas as we last set them, whatever a user has done to the StatefulSet since.
    pub granted: u8,
    /// The cluster ID in status and on the claims.
    pub recorded: Option<u8>,
    pub hosts: [Host; PODS],
    /// The foreign cluster, then ours in the order in which they were founded or prepared.
    pub clusters: [Cluster; 5],
    pub founded: u8,
    /// The one that was last founded, or last switched to.
    pub current: u8,
    /// The EtcdRestore that is open: the cluster that it names, and its source.
    pub request: Option<(u8, Source)>,
    /// Logs are counted only where a survivor may be chosen, since they multiply the states.
    pub counts_logs: bool,
    /// The rounds that have begun and not ended, sorted.
    pub rounds: Vec<Round>,
    /// How much of each of the scenario's fault budgets is gone.
    pub spent: [u8; 4],
    pub broken: Option<Invariant>,
}

impl World {
    pub fn host(&self, at: At) -> &Host {
        &self.hosts[usize::from(at)]
    }

    pub fn host_mut(&mut self, at: At) -> &mut Host {
        &mut self.hosts[usize::from(at)]
    }

    pub fn replicas(&self) -> u8 {
        self.workload.value.map_or(0, |set| set.replicas)
    }

    pub fn pin(&self) -> Option<u8> {
        self.roster.value.and_then(|state| state.pin)
    }

    /// The cluster that should run, which has no members before the first founding.
    pub fn latest(&self) -> u8 {
        self.current.max(1)
    }

    /// What the volumes hold, mounted or not.
    pub fn held(&self) -> impl Iterator<Item = Data> {
        self.hosts.iter().filter_map(|host| host.data)
    }

    pub fn deleted_claims(&self) -> Set {
        Set::of(|at| self.host(at).claim_deleted.is_some())
    }

    pub fn outdated_claims(&self) -> Set {
        Set::of(|at| self.host(at).claimed && self.host(at).class != self.class)
    }

    pub fn holds_our_data(&self) -> bool {
        self.held().any(|data| data.id.cluster != FOREIGN)
    }

    /// The kubelet of each pod outside `behind` mounts it at once, unless it is behind already.
    pub fn write_roster(&mut self, state: RosterState, behind: Set) {
        let old = self.roster.value;
        for at in pods().filter(|at| !behind.has(*at)) {
            let host = self.host_mut(at);
            if host.mounted.is_some() && host.mounted == old {
                host.mounted = Some(state);
            }
        }
        if let (Some(pin), true) = (state.pin, state.task.is_some_and(|task| task.switched)) {
            self.current = pin;
        }
        self.roster.set(Some(state));
    }
}

impl Host {
    pub fn answers(&self) -> bool {
        matches!(self.life, Life::Up | Life::Terminating)
    }

    /// What etcd said of the data at a start is kept only in the launcher's memory.
    pub fn forget_verdict(&mut self) {
        if let Some(data) = &mut self.data {
            (data.damage).take_if(|it| matches!(it, Damage::Inconsistent | Damage::TooNew));
        }
    }

    pub fn erase(&mut self) {
        self.data = None;
        self.etcd = Process::Stopped;
        self.view = List::default();
        self.lagging = false;
        self.log = 0;
        self.stored = Minor::default();
    }

    /// The whole volume is lost.
    pub fn wipe(&mut self) {
        self.erase();
        self.ready = None;
    }

    pub fn delete_claim(&mut self) {
        self.wipe();
        self.claimed = false;
        self.class = false;
        self.claim_deleted = None;
        self.claim = self.claim.wrapping_add(1);
    }

    pub fn delete_pod(&mut self, ephemeral: bool) {
        if self.life == Life::Absent {
            return;
        }
        self.life = Life::Absent;
        self.uid = self.uid.wrapping_add(1);
        self.doomed = false;
        self.template = Template::default();
        self.mounted = None;
        self.etcd = Process::Stopped;
        self.binary = Minor::default();
        if ephemeral || self.claim_deleted.is_some() {
            self.delete_claim();
        }
    }
}
