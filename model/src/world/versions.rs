//! Versions: what etcd does about them, as in its `etcdserver/version` package, and what the
//! controller waits for before it rolls an older one out.

use membership::downgrade::replaces_newer_data;
use membership::{Damage, Version};

use crate::world::convert;
use crate::world::etcd::Id;
use crate::world::{At, World, pods};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Minor {
    Older,
    #[default]
    Newer,
}

impl Minor {
    pub fn version(self) -> Version {
        match self {
            Minor::Older => Version::new(3, 6, 0),
            Minor::Newer => Version::new(3, 7, 0),
        }
    }
}

impl World {
    /// The version and the downgrade flag that the leader would change the cluster's to. It changes
    /// neither unless every listed member answers.
    pub fn next_version(&self, id: u8) -> Option<(Minor, bool)> {
        let cluster = self.cluster(id);
        if (cluster.version, cluster.downgrading) == (Minor::Newer, false) {
            return None;
        }
        let side = self.host(cluster.leader?).cut;
        let all_run = |minor| {
            pods().all(|at| {
                cluster.list.at(at).is_none_or(|entry| {
                    let (host, serial) = (self.host(at), entry.serial);
                    self.running(at)
                        == Some(Id {
                            cluster: id,
                            serial,
                        })
                        && (host.cut, host.binary) == (side, minor)
                })
            })
        };
        match (cluster.version, cluster.downgrading) {
            (Minor::Newer, _) => all_run(Minor::Newer).then_some((Minor::Older, true)),
            (Minor::Older, true) => all_run(Minor::Older).then_some((Minor::Older, false)),
            (Minor::Older, false) => all_run(Minor::Newer).then_some((Minor::Newer, false)),
        }
    }

    pub fn admits(&self, cluster: u8, joiner: At) -> bool {
        let cluster = self.cluster(cluster);
        !cluster.downgrading && self.host(joiner).binary >= cluster.version
    }

    pub fn is_too_new(&self, at: At) -> bool {
        let host = self.host(at);
        host.data.is_some() && host.stored > host.binary
    }

    /// What the launcher makes of an etcd that refuses its data as too new.
    pub fn verdict_on_newer_data(&self, at: At) -> Option<Damage> {
        let host = self.host(at);
        replaces_newer_data(&convert::roster(host.mounted?), host.binary.version())
            .then_some(Damage::TooNew)
    }
}
