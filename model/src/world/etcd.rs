//! etcd, as far as membership goes: a committed member list, a quorum, and a leader.
//!
//! `strict-reconfig-check` is left out, so that the rules have to be safe without it.

use membership::Damage;

use crate::world::versions::Minor;
use crate::world::{At, Data, Invariant, Life, PODS, Process, Set, World, pods};

/// The cluster that a wrongly mounted volume comes from.
pub const FOREIGN: u8 = 0;

/// A member of the pod that holds or lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub cluster: u8,
    pub serial: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// A learner that has not published its name.
    Vacant,
    Learner,
    Voter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry {
    pub serial: u8,
    pub role: Role,
}

/// A member list. etcd refuses a peer URL that it has already, so a pod has one entry at most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct List(pub [Option<Entry>; PODS]);

/// Lists are most of a state, and hashing them field by field is most of a check's time.
impl std::hash::Hash for List {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        let bits = |entry: Entry| u64::from(entry.serial) << 2 | (entry.role as u64 + 1);
        let entries = self.0.iter().map(|entry| entry.map_or(0, bits));
        hasher.write_u64(entries.fold(0, |all, entry| all << 10 | entry));
    }
}

impl List {
    pub fn at(&self, at: At) -> Option<Entry> {
        self.0[usize::from(at)]
    }

    pub fn with(mut self, at: At, entry: Option<Entry>) -> List {
        self.0[usize::from(at)] = entry;
        self
    }

    pub fn role(&self, at: At, serial: u8) -> Option<Role> {
        let entry = self.at(at).filter(|entry| entry.serial == serial);
        entry.map(|entry| entry.role)
    }

    pub fn voters(&self) -> Set {
        Set::of(|at| self.at(at).is_some_and(|entry| entry.role == Role::Voter))
    }

    pub fn learner(&self) -> Option<At> {
        pods().find(|at| self.at(*at).is_some_and(|entry| entry.role != Role::Voter))
    }

    /// Whether more than half of the voters are such that `counts`.
    pub fn majority(&self, counts: impl Fn(At, u8) -> bool) -> bool {
        let mut margin = 0;
        for (at, entry) in pods().zip(self.0) {
            if let Some(entry) = entry.filter(|entry| entry.role == Role::Voter) {
                margin += if counts(at, entry.serial) { 1 } else { -1 };
            }
        }
        margin > 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cluster {
    pub list: List,
    pub leader: Option<At>,
    /// Which side of the partition has a quorum, as [`World::replicate`] last found.
    pub quorum: Option<bool>,
    /// How many entries it has committed.
    pub log: u8,
    pub version: Minor,
    /// A downgrade to the older version is enabled.
    pub downgrading: bool,
    /// A CORRUPT alarm stands, whomever it names, so the steward compares hashes in each round.
    pub alarmed: bool,
}

impl World {
    pub fn cluster(&self, cluster: u8) -> &Cluster {
        &self.clusters[usize::from(cluster)]
    }

    pub fn cluster_mut(&mut self, cluster: u8) -> &mut Cluster {
        &mut self.clusters[usize::from(cluster)]
    }

    /// The member that the pod's etcd runs as. One that has learnt of its removal has exited.
    pub fn running(&self, at: At) -> Option<Id> {
        let host = self.host(at);
        let id = host.data?.id;
        (host.etcd == Process::Running && host.view.role(at, id.serial).is_some()).then_some(id)
    }

    pub fn role(&self, at: At, id: Id) -> Option<Role> {
        self.cluster(id.cluster).list.role(at, id.serial)
    }

    /// The member that the pod's etcd runs as, if it hears from a quorum and keeps up with it.
    pub fn in_touch(&self, at: At) -> Option<Id> {
        let host = self.host(at);
        self.running(at)
            .filter(|id| !host.lagging && self.cluster(id.cluster).quorum == Some(host.cut))
    }

    /// The cluster for which the pod completes a linearizable read.
    pub fn serving(&self, at: At) -> Option<u8> {
        let id = self.in_touch(at)?;
        (self.host(at).life == Life::Up && self.role(at, id) == Some(Role::Voter))
            .then_some(id.cluster)
    }

    /// The peers that show `at` their own member list.
    pub fn peers_of(&self, at: At) -> Set {
        let cut = self.host(at).cut;
        Set::of(|peer| peer != at && self.host(peer).cut == cut && self.running(peer).is_some())
    }

    /// Whether the pods outside `lost` hold undamaged data for a quorum.
    pub fn has_intact_quorum(&self, cluster: u8, lost: Set) -> bool {
        self.cluster(cluster).list.majority(|at, serial| {
            // Data that is too new is as good as any to a newer etcd.
            let data = self.host(at).data.map(|data| Data {
                damage: data.damage.filter(|it| *it != Damage::TooNew),
                ..data
            });
            !lost.has(at) && data == Some(Data::of(Id { cluster, serial }))
        })
    }

    /// Finds each cluster's quorum, and brings the members that hear from it up to date.
    pub fn replicate(&mut self) {
        for cluster in 0..=self.founded {
            let list = self.cluster(cluster).list;
            let quorum = [false, true].into_iter().find(|side| {
                list.majority(|at, serial| {
                    self.host(at).cut == *side && self.running(at) == Some(Id { cluster, serial })
                })
            });
            self.cluster_mut(cluster).quorum = quorum;
        }
        for at in pods() {
            if let Some(id) = self.in_touch(at) {
                let list = self.cluster(id.cluster).list;
                let is_listed = list.role(at, id.serial).is_some();
                self.host_mut(at).view = if is_listed { list } else { List::default() };
                self.host_mut(at).log = self.cluster(id.cluster).log;
                if is_listed {
                    self.host_mut(at).stored = self.cluster(id.cluster).version;
                    self.host_mut(at).ran = self.host(at).binary;
                }
            }
        }
        for cluster in 0..=self.founded {
            let leader = self.cluster(cluster).leader;
            self.cluster_mut(cluster).leader =
                leader.filter(|at| self.serving(*at) == Some(cluster));
            self.cluster_mut(cluster).alarmed =
                self.cluster(cluster).alarmed && self.differs(cluster, |_| true);
        }
    }

    pub fn new_serial(&mut self, at: At) -> u8 {
        let host = self.host_mut(at);
        host.serials = host.serials.wrapping_add(1);
        host.serials
    }

    /// A joining etcd takes its ID from `peer`'s list, or exits if that lacks its URL.
    pub fn take_id(&mut self, at: At, peer: Option<At>) {
        let Process::Joining { expected, asked } = self.host(at).etcd else {
            return;
        };
        self.host_mut(at).etcd = Process::Stopped;
        let Some(peer) = peer else { return };
        let view = self.host(peer).view;
        let (Some(theirs), Some(entry)) = (self.running(peer), view.at(at)) else {
            return;
        };
        if !self.admits(theirs.cluster, at) {
            return;
        }
        let id = Id {
            cluster: theirs.cluster,
            serial: entry.serial,
        };
        // The stated exception is a member that did not answer when the launcher asked.
        if entry.role == Role::Voter && asked.has(peer) && id.cluster == expected.cluster {
            self.broken = Some(Invariant::OwnIdentity);
        }
        let data = Data {
            damage: (id != expected).then_some(Damage::WrongIdentity),
            heir: id == expected && self.role(at, id).is_some_and(|role| role != Role::Vacant),
            ..Data::of(id)
        };
        let version = self.cluster(id.cluster).version;
        let host = self.host_mut(at);
        host.data = Some(data);
        host.stored = version;
        host.view = view;
        host.etcd = Process::Running;
    }
}
