//! Restores and recoveries in the world: the order, and the data that its seed prepares and adopts.

use membership::Source;

use crate::world::etcd::Id;
use crate::world::{At, Data, Process, World};

/// Who has asked, in place of a UID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Asker {
    Bootstrap,
    Automatic,
    /// By an EtcdRestore that names this cluster.
    User(u8),
}

/// The roster's restore order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Task {
    /// The generation of the roster that first had it.
    pub id: u8,
    pub asker: Asker,
    pub source: Source,
    pub seed: At,
    pub switched: bool,
}

/// A new cluster's data on its seed's volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ready {
    pub task: u8,
    pub id: Id,
    /// How much of the old cluster's log a survivor's copy holds.
    pub log: u8,
}

impl Asker {
    pub fn uid(self) -> String {
        match self {
            Asker::Bootstrap => "bootstrap".into(),
            Asker::Automatic => "automatic".into(),
            Asker::User(cluster) => cluster.to_string(),
        }
    }

    pub fn of(uid: &str) -> Asker {
        match uid {
            "bootstrap" => Asker::Bootstrap,
            "automatic" => Asker::Automatic,
            _ => Asker::User(uid.parse().expect("the rules copy a request's UID")),
        }
    }
}

impl World {
    pub fn is_replaced(&self, cluster: u8) -> bool {
        (self.roster.value).is_some_and(|state| state.has_replaced(cluster))
    }

    /// The order that the pod would prepare data for.
    pub fn task_of(&self, at: At) -> Option<Task> {
        let host = self.host(at);
        let task = host.mounted?.task;
        task.filter(|task| task.seed == at && !task.switched && host.ready.is_none())
    }

    /// Each attempt makes a cluster of its own, and the world has room for only a few.
    pub fn may_prepare(&self) -> bool {
        usize::from(self.founded) + 1 < self.clusters.len()
    }

    pub fn prepare(&mut self, at: At) {
        let Some(task) = self.task_of(at) else { return };
        let id = self.new_cluster(at);
        let host = self.host_mut(at);
        let is_copy = task.source == Source::Survivor;
        host.ready = Some(Ready {
            task: task.id,
            id,
            log: if is_copy { host.log } else { 0 },
        });
        if is_copy {
            host.etcd = Process::Stopped;
        }
    }

    pub fn adopt(&mut self, at: At) {
        let Some(ready) = self.host_mut(at).ready.take() else {
            return;
        };
        let view = self.cluster(ready.id.cluster).list;
        let host = self.host_mut(at);
        host.erase();
        host.data = Some(Data::of(ready.id));
        host.view = view;
    }
}
