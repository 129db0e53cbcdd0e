//! Corruption that only a comparison shows. Copies of a corrupt key space hash alike.

use membership::Damage;

use crate::world::etcd::Role;
use crate::world::{At, Set, World};

impl World {
    pub fn is_corrupt(&self, at: At) -> bool {
        self.host(at).data.is_some_and(|data| data.corrupt)
    }

    pub fn has_corruption(&self) -> bool {
        self.held().any(|data| data.corrupt)
    }

    /// Whether the voters among `counts` hold both sound and corrupt data.
    pub fn differs(&self, cluster: u8, counts: impl Fn(At) -> bool) -> bool {
        let voters = Set::of(|at| {
            self.host(at).data.is_some_and(|data| {
                data.id.cluster == cluster && self.role(at, data.id) == Some(Role::Voter)
            }) && counts(at)
        });
        voters.iter().any(|at| self.is_corrupt(at)) && voters.iter().any(|at| !self.is_corrupt(at))
    }

    /// etcd's check at start blames whoever starts. A launcher of this release then runs etcd all
    /// the same, for no client, and so gives its hash. One of the last release keeps it down.
    pub fn verdict_of_start_check(&self, at: At) -> Option<Damage> {
        let differs = |peer| self.is_corrupt(peer) != self.is_corrupt(at);
        (self.last_release && self.peers_of(at).iter().any(differs)).then_some(Damage::Inconsistent)
    }

    /// Whether etcd would now start on data that it has refused. Any other damage here is real.
    pub fn would_start_now(&self, at: At) -> bool {
        let data = self.host(at).data;
        data.is_some_and(|it| it.damage == Some(Damage::Inconsistent))
            && self.verdict_of_start_check(at).is_none()
    }
}
