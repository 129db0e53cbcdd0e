//! What a decided step does when it lands, however much later that is.

use crate::world::etcd::{Entry, Id, List, Role};
use crate::world::versions::Minor;
use crate::world::{
    At, Data, Invariant, Life, Process, RosterState, Set, StatefulSet, World, pods,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Call {
    Run(At),
    Halt(At),
    Found(At),
    /// With the peers whose lists the launcher checked.
    Join(At, Id, Set),
    SetAside(At),
    Keep(At),
    /// From a delivered backup, or from the pod's own data.
    Prepare(At),
    Adopt(At),
    Discard(At),
    /// The EtcdRestore that names this cluster is marked as over.
    EndRequest(u8),
    /// To this cluster.
    Add(At, u8),
    Promote((At, Id)),
    /// With whether it is removed as inconsistent.
    Remove((At, Id), bool),
    HandOver((At, Id)),
    /// Sets or clears this cluster's downgrade flag.
    Downgrade(u8, bool),
    WriteTemplate(Minor),
    Hibernate,
    /// Each of these carries its precondition: a resource version or a UID.
    WriteWorkload(StatefulSet, u8),
    WriteRoster(RosterState, u8),
    DeleteClaim(At, u8),
    DeletePod(At, u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Decision {
    pub call: Call,
    /// The verdict on what was true when the call was decided.
    pub breaks: Option<Invariant>,
}

impl Call {
    /// The launcher that carries it out by itself.
    pub fn launcher(self) -> Option<At> {
        match self {
            Call::Run(at)
            | Call::Halt(at)
            | Call::Found(at)
            | Call::Join(at, ..)
            | Call::SetAside(at)
            | Call::Keep(at)
            | Call::Prepare(at)
            | Call::Adopt(at)
            | Call::Discard(at) => Some(at),
            Call::EndRequest(_)
            | Call::Add(..)
            | Call::Promote(_)
            | Call::Remove(..)
            | Call::HandOver(_)
            | Call::WriteWorkload(..)
            | Call::WriteRoster(..)
            | Call::DeleteClaim(..)
            | Call::DeletePod(..)
            | Call::Downgrade(..)
            | Call::WriteTemplate(_)
            | Call::Hibernate => None,
        }
    }

    /// The cluster whose member list it changes.
    pub fn reconfigures(self) -> Option<u8> {
        match self {
            Call::Add(_, cluster) => Some(cluster),
            Call::Promote((_, id)) | Call::Remove((_, id), _) => Some(id.cluster),
            Call::Run(_)
            | Call::Halt(_)
            | Call::Found(_)
            | Call::Join(..)
            | Call::SetAside(_)
            | Call::Keep(_)
            | Call::Prepare(_)
            | Call::Adopt(_)
            | Call::Discard(_)
            | Call::EndRequest(_)
            | Call::HandOver(_)
            | Call::WriteWorkload(..)
            | Call::WriteRoster(..)
            | Call::DeleteClaim(..)
            | Call::DeletePod(..)
            | Call::Downgrade(..)
            | Call::WriteTemplate(_)
            | Call::Hibernate => None,
        }
    }
}

impl World {
    /// It can never take effect: what it names is gone, and no name is used twice.
    pub fn is_void(&self, call: Call) -> bool {
        match call {
            Call::Promote((at, id)) => self.role(at, id).is_none_or(|role| role == Role::Voter),
            Call::Remove((at, id), _) | Call::HandOver((at, id)) => self.role(at, id).is_none(),
            Call::WriteWorkload(_, version) => version != self.workload.version,
            Call::WriteRoster(_, version) => version != self.roster.version,
            Call::DeleteClaim(at, claim) => claim != self.host(at).claim,
            Call::DeletePod(at, uid) => uid != self.host(at).uid,
            Call::EndRequest(named) => self.request.is_none_or(|(open, _)| open != named),
            Call::Run(_)
            | Call::Halt(_)
            | Call::Found(_)
            | Call::Join(..)
            | Call::SetAside(_)
            | Call::Keep(_)
            | Call::Prepare(_)
            | Call::Adopt(_)
            | Call::Discard(_)
            | Call::Add(..)
            | Call::Downgrade(..)
            | Call::WriteTemplate(_)
            | Call::Hibernate => false,
        }
    }

    pub fn accepts(&self, call: Call) -> bool {
        let commits = |cluster| self.cluster(cluster).quorum.is_some();
        !self.is_void(call)
            && call.reconfigures().is_none_or(commits)
            && match call {
                // SIGTERM reaches a deleted pod before it gets through a whole start from nothing.
                Call::Found(at) | Call::Join(at, ..) if self.host(at).doomed => false,
                Call::Found(_) => self.founded < 2,
                Call::Prepare(at) => self.may_prepare() && self.task_of(at).is_some(),
                Call::Add(at, cluster) => {
                    let list = self.cluster(cluster).list;
                    list.at(at).is_none() && list.learner().is_none()
                }
                // etcd asks whether the learner once caught up, not whether it is alive.
                Call::Promote((at, id)) => self.role(at, id) == Some(Role::Learner),
                Call::HandOver((at, id)) => self.serving(at) == Some(id.cluster),
                Call::DeletePod(at, _) => !self.host(at).doomed,
                // A start that etcd refuses would be tried again and again, and hide a dead end.
                Call::Join(at, id, _) => self.admits(id.cluster, at),
                Call::Run(at) => !self.is_too_new(at) || self.verdict_on_newer_data(at).is_some(),
                Call::Downgrade(id, enables) => {
                    let cluster = self.cluster(id);
                    commits(id)
                        && cluster.downgrading != enables
                        && (!enables || cluster.version == Minor::Newer)
                }
                Call::Halt(_)
                | Call::WriteTemplate(_)
                | Call::Hibernate
                | Call::SetAside(_)
                | Call::Keep(_)
                | Call::Adopt(_)
                | Call::Discard(_)
                | Call::EndRequest(_)
                | Call::Remove(..)
                | Call::WriteWorkload(..)
                | Call::WriteRoster(..)
                | Call::DeleteClaim(..) => true,
            }
    }

    /// The pods in `behind` are slow to learn of the new roster or member list.
    pub fn land(&mut self, call: Call, behind: Set, ephemeral: bool) {
        if call.reconfigures().is_some() {
            behind
                .iter()
                .for_each(|at| self.host_mut(at).lagging = true);
        }
        match call {
            Call::Run(at) => self.run(at),
            Call::Downgrade(cluster, enables) => self.cluster_mut(cluster).downgrading = enables,
            Call::WriteTemplate(version) => self.template_version = version,
            Call::Hibernate => {
                let set = self
                    .workload
                    .value
                    .map(|set| StatefulSet { replicas: 0, ..set });
                self.workload.set(set);
                self.asleep = true;
            }
            Call::Halt(at) => self.host_mut(at).etcd = Process::Stopped,
            Call::Found(at) => self.found(at),
            Call::Join(at, expected, asked) => {
                self.host_mut(at).etcd = Process::Joining { expected, asked };
            }
            Call::SetAside(at) | Call::Keep(at) => self.host_mut(at).erase(),
            Call::Prepare(at) => self.prepare(at),
            Call::Adopt(at) => self.adopt(at),
            Call::Discard(at) => self.host_mut(at).ready = None,
            Call::EndRequest(_) => self.request = None,
            Call::Add(at, cluster) => {
                let serial = self.new_serial(at);
                self.entry(at, Id { cluster, serial }, Some(Role::Vacant));
            }
            Call::Promote((at, id)) => self.entry(at, id, Some(Role::Voter)),
            Call::Remove((at, id), _) => self.entry(at, id, None),
            Call::HandOver((at, id)) => self.cluster_mut(id.cluster).leader = Some(at),
            Call::WriteWorkload(set, _) => {
                self.granted = set.replicas;
                self.workload.set(Some(set));
            }
            Call::WriteRoster(state, _) => self.write_roster(state, behind),
            Call::DeleteClaim(at, _) => {
                let host = self.host_mut(at);
                host.delete_pod(false);
                host.delete_claim();
                // The next pod goes to a node that works.
                host.cut = false;
            }
            Call::DeletePod(at, _) => self.terminate(at, ephemeral),
        }
    }

    fn run(&mut self, at: At) {
        let damage = if self.is_too_new(at) {
            self.verdict_on_newer_data(at)
        } else {
            self.verdict_of_start_check(at)
        };
        let host = self.host_mut(at);
        match (&mut host.data, damage) {
            (Some(data), Some(_)) => data.damage = damage,
            (Some(_), None) | (None, _) => {
                host.forget_verdict();
                host.etcd = Process::Running;
            }
        }
    }

    pub fn terminate(&mut self, at: At, ephemeral: bool) {
        let host = self.host_mut(at);
        if matches!(host.life, Life::Up | Life::Off) {
            host.doomed = true;
        } else {
            host.delete_pod(ephemeral);
        }
    }

    pub fn entry(&mut self, at: At, id: Id, role: Option<Role>) {
        let serial = id.serial;
        let list = &mut self.cluster_mut(id.cluster).list;
        *list = list.with(at, role.map(|role| Entry { serial, role }));
        // A change reaches the members that committed it, even if it ends their quorum.
        let list = *list;
        self.cluster_mut(id.cluster).log += u8::from(self.counts_logs);
        for member in pods() {
            if self
                .in_touch(member)
                .is_some_and(|own| own.cluster == id.cluster)
            {
                let gone = member == at && role.is_none();
                self.host_mut(member).view = if gone { List::default() } else { list };
                self.host_mut(member).log = self.cluster(id.cluster).log;
            }
        }
    }

    /// A cluster whose only member is a voter in this pod.
    pub fn new_cluster(&mut self, at: At) -> Id {
        self.founded += 1;
        let id = Id {
            cluster: self.founded,
            serial: self.new_serial(at),
        };
        self.cluster_mut(id.cluster).version = self.host(at).binary;
        self.entry(at, id, Some(Role::Voter));
        id
    }

    fn found(&mut self, at: At) {
        let id = self.new_cluster(at);
        self.current = id.cluster;
        self.told_to_found = false;
        self.cluster_mut(id.cluster).leader = Some(at);
        let view = self.cluster(id.cluster).list;
        let host = self.host_mut(at);
        host.data = Some(Data::of(id));
        host.stored = host.binary;
        host.view = view;
        host.etcd = Process::Running;
    }
}
