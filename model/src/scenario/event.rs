//! What the kubelets, the StatefulSet and etcd do by themselves.

use membership::Source;

use crate::Scenario;
use crate::world::etcd::Role;
use crate::world::round::{Actor, Seen};
use crate::world::{At, Data, Life, Process, Set, Template, World, pods};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    StartPod(At),
    Signal(At),
    RemovePod(At),
    Mount(At),
    /// From this peer, if any answers.
    TakeId(At, Option<At>),
    Publish(At),
    CatchUp(At),
    Elect(At),
    /// A Job has delivered the backup, and the launcher has prepared data from it.
    Deliver(At),
    /// A periodic check, or a member whose check at start has failed, raises a CORRUPT alarm.
    Alarm(u8),
    /// The leader changes the cluster's version, or ends its downgrade.
    Version(u8),
    /// The controller copies the pin to status and the claims.
    Record,
}

impl World {
    pub fn events(&self, mut found: impl FnMut(Event)) {
        let mut offer = |possible: bool, event| {
            if possible {
                found(event);
            }
        };
        let (roster, has_corruption) = (self.roster.value, self.has_corruption());
        for at in pods() {
            let host = self.host(at);
            let is_surplus = at >= self.replicas();
            let (starts, goes) = match host.life {
                Life::Absent => (!is_surplus && roster.is_some(), false),
                Life::Crashed => (!host.doomed, is_surplus || host.doomed),
                Life::Up | Life::Stuck => (false, is_surplus),
                Life::Terminating => (false, true),
                Life::Off => (false, false),
            };
            offer(starts, Event::StartPod(at));
            offer(host.doomed && host.life == Life::Up, Event::Signal(at));
            offer(goes, Event::RemovePod(at));
            offer(
                host.mounted.is_some() && roster.is_some() && host.mounted != roster,
                Event::Mount(at),
            );
            offer(host.lagging, Event::CatchUp(at));
            let wants_backup = self
                .task_of(at)
                .is_some_and(|it| it.source == Source::Backup);
            offer(
                wants_backup && host.life == Life::Up && !host.cut && self.may_prepare(),
                Event::Deliver(at),
            );
            if let Process::Joining { .. } = host.etcd {
                let peers = self.peers_of(at);
                offer(peers == Set::NONE, Event::TakeId(at, None));
                peers
                    .iter()
                    .for_each(|peer| offer(true, Event::TakeId(at, Some(peer))));
            }
            if let Some(id) = self.in_touch(at) {
                // Who leads matters only if the copies differ.
                let has_source = !has_corruption || self.cluster(id.cluster).leader.is_some();
                offer(
                    has_source && self.role(at, id) == Some(Role::Vacant),
                    Event::Publish(at),
                );
                offer(
                    self.cluster(id.cluster).leader.is_none() && self.serving(at).is_some(),
                    Event::Elect(at),
                );
            }
        }
        for cluster in 1..=self.founded {
            offer(
                self.next_version(cluster).is_some(),
                Event::Version(cluster),
            );
            offer(
                has_corruption
                    && !self.cluster(cluster).alarmed
                    && self.differs(cluster, |at| self.in_touch(at).is_some()),
                Event::Alarm(cluster),
            );
        }
        offer(
            self.pin().is_some() && self.recorded != self.pin(),
            Event::Record,
        );
    }
}

impl Scenario {
    pub(crate) fn happen(&self, world: &mut World, event: Event) {
        let (roster, template) = (world.roster.value, world.template);
        match event {
            Event::StartPod(at) => {
                let binary = world.template_version;
                let class = world.class;
                let host = world.host_mut(at);
                if !host.claimed {
                    host.class = class;
                }
                if host.life == Life::Absent {
                    host.binary = binary;
                    host.mounted = roster;
                    host.template = template;
                    host.claimed = true;
                }
                if host.template == Template::Broken {
                    host.life = Life::Stuck;
                } else {
                    self.boot(world, at);
                }
            }
            Event::Signal(at) => world.stop(at, Life::Terminating),
            Event::RemovePod(at) => world.host_mut(at).delete_pod(self.ephemeral),
            Event::Mount(at) => world.host_mut(at).mounted = roster,
            Event::TakeId(at, peer) => world.take_id(at, peer),
            Event::Publish(at) => {
                if let Some(id) = world.running(at) {
                    // A joiner is a copy of the leader.
                    let leader = world.cluster(id.cluster).leader;
                    let corrupt = leader.is_some_and(|leader| world.is_corrupt(leader));
                    let data = &mut world.host_mut(at).data;
                    *data = data.map(|data| Data { corrupt, ..data });
                    world.entry(at, id, Some(Role::Learner));
                }
            }
            Event::Alarm(cluster) => world.cluster_mut(cluster).alarmed = true,
            Event::Version(id) => {
                if let Some(next) = world.next_version(id) {
                    let cluster = world.cluster_mut(id);
                    (cluster.version, cluster.downgrading) = next;
                }
            }
            Event::CatchUp(at) => world.host_mut(at).lagging = false,
            Event::Elect(at) => world.elect(at),
            Event::Deliver(at) => world.prepare(at),
            Event::Record => world.recorded = world.pin(),
        }
    }

    /// A launcher that finds data decides at once, asking no one.
    pub(crate) fn boot(&self, world: &mut World, at: At) {
        world.host_mut(at).life = Life::Up;
        world.host_mut(at).forget_verdict();
        if world.host(at).data.is_some() && world.host(at).ready.is_none() {
            let actor = Actor::Launcher(at);
            let mut seen = Seen::default();
            seen.read(world, actor, None);
            if let Some(decision) = self.decide(world, actor, &seen)
                && world.accepts(decision.call)
            {
                self.judge_and_land(world, decision, Set::NONE);
            }
        }
    }
}
