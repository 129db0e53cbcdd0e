//! What goes wrong, and what users do.

use membership::{Damage, Source};

use crate::Scenario;
use crate::world::etcd::{Entry, FOREIGN, Id, List, Role};
use crate::world::round::Round;
use crate::world::versions::Minor;
use crate::world::{At, Data, Life, PODS, Process, StatefulSet, Template, World, pods};

/// What a scenario's budgets pay for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Crash,
    Cut,
    PowerOff,
    Drain,
    Wipe,
    Damage,
    Corruption,
    /// A claim is deleted while its pod runs.
    Pruning,
    /// The user asks for the other version of etcd.
    Version,
    Hibernate,
    /// The user asks for the other storage class.
    Class,
    ForeignVolume,
    Election,
    Resize,
    Edit,
    Recreate,
    /// The roster or the StatefulSet is deleted.
    Deletion,
    /// The StatefulSet is scaled down by hand.
    Scale,
    /// A steward gives up on a learner.
    Stall,
    /// A pod is left with an old roster.
    StaleRoster,
    /// A member is left with an old list.
    Lag,
    /// One report of a round is older than the others, or lost.
    StaleReport,
    /// A client writes, which a member that is down or cut off misses.
    Write,
    /// The user applies an EtcdRestore.
    Restore,
    Recover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash(At),
    Cut(At),
    PowerOff(At),
    Drain(At),
    Wipe(At),
    /// A claim that no pod uses is deleted.
    DeleteClaim(At),
    Damage(At, Damage),
    /// Nobody notices until hashes are compared.
    Corrupt(At),
    Prune(At),
    Version(Minor),
    Hibernate,
    Class,
    /// `alone`: the volume is the only voter of its cluster, and so a quorum.
    ForeignVolume {
        at: At,
        alone: bool,
    },
    Elect(At),
    Resize(u8),
    Edit(Template),
    /// The resource is deleted and applied again. `marked`: the claims still name the cluster.
    Recreate {
        size: u8,
        marked: bool,
    },
    DeleteRoster,
    DeleteWorkload,
    Scale(u8),
    Write,
    Ask(Source),
}

impl Fault {
    pub fn kind(self) -> Kind {
        match self {
            Fault::Crash(_) => Kind::Crash,
            Fault::Cut(_) => Kind::Cut,
            Fault::PowerOff(_) => Kind::PowerOff,
            Fault::Drain(_) => Kind::Drain,
            Fault::Wipe(_) | Fault::DeleteClaim(_) => Kind::Wipe,
            Fault::Damage(..) => Kind::Damage,
            Fault::Corrupt(_) => Kind::Corruption,
            Fault::Prune(_) => Kind::Pruning,
            Fault::Version(_) => Kind::Version,
            Fault::Hibernate => Kind::Hibernate,
            Fault::Class => Kind::Class,
            Fault::ForeignVolume { .. } => Kind::ForeignVolume,
            Fault::Elect(_) => Kind::Election,
            Fault::Resize(_) => Kind::Resize,
            Fault::Edit(_) => Kind::Edit,
            Fault::Recreate { .. } => Kind::Recreate,
            Fault::DeleteRoster | Fault::DeleteWorkload => Kind::Deletion,
            Fault::Scale(_) => Kind::Scale,
            Fault::Write => Kind::Write,
            Fault::Ask(Source::Survivor) => Kind::Recover,
            Fault::Ask(
                Source::Backup | Source::Copy | Source::Move | Source::Empty | Source::Unknown,
            ) => Kind::Restore,
        }
    }
}

impl Scenario {
    /// The faults that can strike now, within the budgets.
    pub(crate) fn faults(&self, world: &World, mut found: impl FnMut(Fault)) {
        let affordable = self.affordable(world);
        if affordable == 0 {
            return;
        }
        let mut offer = |possible: bool, fault: Fault| {
            if possible && affordable & (1 << fault.kind() as u32) != 0 {
                found(fault);
            }
        };
        let has_foreign = world.cluster(FOREIGN).list != List::default();
        let has_corrupt = world.has_corruption();
        for at in pods() {
            let host = world.host(at);
            let is_up = host.life == Life::Up;
            let is_sound = host
                .data
                .is_some_and(|data| data.id.cluster != FOREIGN && data.damage.is_none());
            offer(is_up, Fault::Crash(at));
            offer(is_up, Fault::PowerOff(at));
            offer(is_up && !host.doomed, Fault::Drain(at));
            offer(is_up && !host.cut, Fault::Cut(at));
            offer(host.data.is_some() || host.ready.is_some(), Fault::Wipe(at));
            offer(
                host.claimed && host.life == Life::Absent,
                Fault::DeleteClaim(at),
            );
            offer(
                host.life != Life::Absent && host.claim_deleted.is_none(),
                Fault::Prune(at),
            );
            offer(is_sound, Fault::Damage(at, Damage::Wal));
            offer(is_sound, Fault::Damage(at, Damage::Database));
            for alone in [false, true] {
                // A lone member is a working cluster: without a pin, nothing says it is not ours.
                let possible = !alone || world.pin().is_some();
                offer(
                    possible && host.claimed && !self.ephemeral && !has_foreign,
                    Fault::ForeignVolume { at, alone },
                );
            }
            let Some(cluster) = world.serving(at) else {
                continue;
            };
            offer(
                world
                    .cluster(cluster)
                    .leader
                    .is_some_and(|leader| leader != at),
                Fault::Elect(at),
            );
            offer(is_sound && !has_corrupt, Fault::Corrupt(at));
        }
        for &size in self.sizes {
            offer(size != world.wanted, Fault::Resize(size));
            offer(
                true,
                Fault::Recreate {
                    size,
                    marked: false,
                },
            );
            offer(
                world.recorded.is_some(),
                Fault::Recreate { size, marked: true },
            );
        }
        for template in [Template::First, Template::Second, Template::Broken] {
            offer(template != world.template, Fault::Edit(template));
        }
        offer(world.cluster(world.latest()).quorum.is_some(), Fault::Write);
        for version in [Minor::Older, Minor::Newer] {
            offer(version != world.wanted_version, Fault::Version(version));
        }
        offer(!world.hibernate, Fault::Hibernate);
        offer(true, Fault::Class);
        for source in [Source::Backup, Source::Survivor] {
            offer(
                world.pin().is_some() && world.request.is_none(),
                Fault::Ask(source),
            );
        }
        offer(world.roster.value.is_some(), Fault::DeleteRoster);
        offer(world.workload.value.is_some(), Fault::DeleteWorkload);
        (0..world.replicas()).for_each(|replicas| offer(true, Fault::Scale(replicas)));
    }

    pub(crate) fn strike(&self, world: &mut World, fault: Fault) {
        match fault {
            Fault::Crash(at) => world.stop(at, Life::Crashed),
            Fault::PowerOff(at) => world.stop(at, Life::Off),
            Fault::Cut(at) => world.host_mut(at).cut = true,
            Fault::Drain(at) => world.terminate(at, self.ephemeral),
            Fault::Write => world.cluster_mut(world.latest()).log += 1,
            Fault::Ask(source) => world.request = world.pin().map(|pin| (pin, source)),
            Fault::Wipe(at) => {
                world.host_mut(at).wipe();
                world.restart_launcher(at);
            }
            Fault::DeleteClaim(at) => world.host_mut(at).delete_claim(),
            Fault::Damage(at, damage) => world.damage(at, damage),
            Fault::Corrupt(at) => {
                if let Some(data) = &mut world.host_mut(at).data {
                    data.corrupt = true;
                }
            }
            Fault::Prune(at) => {
                world.host_mut(at).claim_deleted = world.roster.value.map(|it| it.generation);
            }
            Fault::Version(version) => world.wanted_version = version,
            Fault::Hibernate => world.hibernate = true,
            Fault::Class => (world.class, world.has_moved) = (!world.class, true),
            Fault::ForeignVolume { at, alone } => world.mount_foreign(at, alone),
            Fault::Elect(at) => world.elect(at),
            Fault::Resize(size) => world.wanted = size,
            Fault::Edit(template) => world.template = template,
            Fault::Recreate { size, marked } => {
                world
                    .hosts
                    .iter_mut()
                    .for_each(|host| host.delete_pod(self.ephemeral));
                world.roster.set(None);
                world.workload.set(None);
                world.recorded = world.recorded.filter(|_| marked);
                world.wanted = size;
                world.rounds.clear();
            }
            Fault::DeleteRoster => world.roster.set(None),
            Fault::DeleteWorkload => world.workload.set(None),
            Fault::Scale(replicas) => {
                let set = world
                    .workload
                    .value
                    .map(|set| StatefulSet { replicas, ..set });
                world.workload.set(set);
            }
        }
    }
}

impl World {
    pub fn elect(&mut self, at: At) {
        if let Some(cluster) = self.serving(at) {
            self.cluster_mut(cluster).leader = Some(at);
        }
    }

    pub fn stop(&mut self, at: At, life: Life) {
        let host = self.host_mut(at);
        host.life = life;
        host.etcd = Process::Stopped;
    }

    fn damage(&mut self, at: At, damage: Damage) {
        if let Some(data) = &mut self.host_mut(at).data {
            data.damage = Some(damage);
        }
        self.restart_launcher(at);
    }

    fn mount_foreign(&mut self, at: At, alone: bool) {
        let serial = u8::MAX;
        let entry = Some(Entry {
            serial,
            role: Role::Voter,
        });
        // Its cluster had pods of the same names, and was adding one if it had no others.
        let others = if alone {
            List::default().with(
                (at + 1) % PODS as At,
                Some(Entry {
                    serial,
                    role: Role::Vacant,
                }),
            )
        } else {
            List([entry; PODS])
        };
        let list = others.with(at, entry);
        self.cluster_mut(FOREIGN).list = list;
        let host = self.host_mut(at);
        host.wipe();
        host.data = Some(Data::of(Id {
            cluster: FOREIGN,
            serial,
        }));
        host.view = list;
        self.restart_launcher(at);
    }

    /// A volume changes while its launcher is not looking, and the pod keeps its mounted roster.
    fn restart_launcher(&mut self, at: At) {
        self.host_mut(at).etcd = Process::Stopped;
        self.rounds
            .retain(|round: &Round| round.launcher() != Some(at));
    }
}
