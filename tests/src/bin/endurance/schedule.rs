//! The kinds of fault, and the order that a seed gives them.

use std::fmt;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillLeader,
    KillFollower,
    Freeze,
    LinkDown,
    Partition,
    LoseData,
    RemoveMember,
    MoveLeader,
    Renew,
    Stall,
    Garbage,
    Vanish,
}

const KINDS: [Kind; 12] = [
    Kind::KillLeader,
    Kind::KillFollower,
    Kind::Freeze,
    Kind::LinkDown,
    Kind::Partition,
    Kind::LoseData,
    Kind::RemoveMember,
    Kind::MoveLeader,
    Kind::Renew,
    Kind::Stall,
    Kind::Garbage,
    Kind::Vanish,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    /// Seeds the fault's own choices, such as its pod.
    pub seed: u64,
}

/// Endless rounds that each have every kind once, so that all parts of a run bear the same load.
pub fn faults(seed: u64) -> impl Iterator<Item = Fault> {
    let mut rng = Rng::with_seed(seed);
    let round = move || {
        let mut kinds = KINDS;
        rng.shuffle(&mut kinds);
        kinds.map(|kind| Fault {
            kind,
            seed: rng.u64(..),
        })
    };
    std::iter::repeat_with(round).flatten()
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Kind::KillLeader => "SIGKILL of the leader",
            Kind::KillFollower => "SIGKILL of a follower",
            Kind::Freeze => "SIGSTOP of an etcd",
            Kind::LinkDown => "link down",
            Kind::Partition => "partition",
            Kind::LoseData => "lost data directory",
            Kind::RemoveMember => "removed member",
            Kind::MoveLeader => "leader move",
            Kind::Renew => "renewed certificates",
            Kind::Stall => "clients that stall",
            Kind::Garbage => "clients that send garbage",
            Kind::Vanish => "clients that vanish",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_decides_the_order_and_every_round_has_every_kind() {
        let schedule = |seed| faults(seed).take(5 * KINDS.len()).collect::<Vec<_>>();
        assert_eq!(schedule(1), schedule(1));
        assert_ne!(schedule(1), schedule(2));
        for round in schedule(1).chunks(KINDS.len()) {
            let mut kinds: Vec<_> = round.iter().map(|fault| fault.kind).collect();
            kinds.sort();
            assert_eq!(kinds, KINDS);
        }
    }
}
