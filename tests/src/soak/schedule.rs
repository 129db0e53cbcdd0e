//! Which faults happen, in what order and to whom: a pure function of the seed.
//!
//! Faults come in rounds. Those of one round overlap, and the cluster heals before the next. With
//! at least three members and at most one volume lost in a round, a quorum of volumes survives.

use std::time::Duration;

use fastrand::Rng;

pub const FIRST_SIZE: usize = 3;
const SIZES: [usize; 3] = [3, 4, 5];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    KillEtcd,
    Partition,
    DeletePod,
    Resize,
    WipeVolume,
    RestartController,
    PowerCut,
    LargeValues,
    ChangeUser,
    CorruptLeader,
    ChangeVersion,
    MoveStorage,
}

/// In percent. The kinds that take long to heal are rare, so that a run gets through more faults.
const WEIGHTS: [(Kind, u32); 12] = [
    (Kind::KillEtcd, 29),
    (Kind::Partition, 21),
    (Kind::DeletePod, 14),
    (Kind::Resize, 8),
    (Kind::WipeVolume, 7),
    (Kind::RestartController, 6),
    (Kind::PowerCut, 4),
    (Kind::LargeValues, 3),
    (Kind::ChangeUser, 3),
    (Kind::CorruptLeader, 2),
    (Kind::ChangeVersion, 2),
    (Kind::MoveStorage, 1),
];

impl Kind {
    fn is_lab_wide(self) -> bool {
        matches!(self, Kind::RestartController | Kind::PowerCut)
    }

    /// It replaces every pod, one after another.
    pub fn rolls(self) -> bool {
        matches!(self, Kind::ChangeVersion | Kind::MoveStorage)
    }

    fn may_overlap(self, other: Kind) -> bool {
        let is_bystander = |it| matches!(it, Kind::RestartController | Kind::ChangeUser);
        match (self, other) {
            // It takes a majority of sound copies to tell which one is corrupt.
            (Kind::CorruptLeader, other) | (other, Kind::CorruptLeader) => is_bystander(other),
            // A fault that picks a pod could find it gone.
            (first, other) if first.rolls() || other.rolls() => [first, other]
                .into_iter()
                .any(|it| is_bystander(it) || matches!(it, Kind::Resize | Kind::KillEtcd)),
            // The node may hold the other fault's victim, which would leave nothing to break.
            (Kind::PowerCut, other) | (other, Kind::PowerCut) => other == Kind::Resize,
            (Kind::KillEtcd | Kind::DeletePod, _) => true,
            _ => self != other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    /// How many pods after the leader its victim is, so that 0 hits the leader on a replay too.
    pub victim: usize,
    /// When it strikes, from the start of the round.
    pub delay: Duration,
    /// How long a partition or power cut goes on once it has been shown.
    pub length: Duration,
    /// A deleted pod gets no time to stop; a partition resets connections instead of stalling them.
    pub abrupt: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Round {
    pub faults: Vec<Fault>,
    /// The cluster's size once the round is over.
    pub size: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub(super) rounds: Vec<Round>,
    /// The history of each stage is judged by itself, so a run can be resumed at any of them.
    pub(super) rounds_in_a_stage: usize,
    /// The cluster has auth, a recorder and the official Go client, and is restored between stages.
    pub(super) is_full: bool,
}

impl Schedule {
    /// Without `lab_wide`, the nodes and the controller are left alone.
    pub fn random(seed: u64, faults: usize, lab_wide: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut schedule = Self {
            rounds: Vec::new(),
            rounds_in_a_stage: 30,
            is_full: true,
        };
        let mut left = faults;
        while left > 0 {
            let allowed = |kind: Kind| lab_wide || !kind.is_lab_wide();
            let first = draw(&mut rng, allowed);
            let mut kinds = vec![first];
            if left > 1 && rng.u8(..3) == 0 {
                kinds.push(draw(&mut rng, |it| allowed(it) && first.may_overlap(it)));
            }
            left -= kinds.len();
            schedule.push(&mut rng, &kinds);
        }
        schedule
    }

    /// One fault of each kind that needs no more than a plain cluster, in as few rounds as show them.
    pub fn one_of_each(seed: u64) -> Self {
        let rounds: [&[Kind]; _] = [
            &[Kind::Partition, Kind::KillEtcd],
            &[Kind::WipeVolume, Kind::RestartController],
            &[Kind::DeletePod, Kind::Resize],
            &[Kind::PowerCut],
        ];
        Self::of(seed, &rounds, false)
    }

    /// One of each other kind, in two stages, so that the move and the change of version follow a restore.
    pub fn one_of_each_other(seed: u64) -> Self {
        let rounds: [&[Kind]; _] = [
            &[Kind::LargeValues, Kind::KillEtcd],
            &[Kind::CorruptLeader, Kind::ChangeUser],
            // The user gets the recording a base of the newer version, which the next round leaves.
            &[Kind::MoveStorage, Kind::ChangeUser],
            &[Kind::ChangeVersion],
        ];
        Self {
            rounds_in_a_stage: 2,
            ..Self::of(seed, &rounds, true)
        }
    }

    fn of(seed: u64, rounds: &[&[Kind]], is_full: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut schedule = Self {
            rounds: Vec::new(),
            rounds_in_a_stage: rounds.len(),
            is_full,
        };
        for kinds in rounds {
            schedule.push(&mut rng, kinds);
        }
        schedule
    }

    pub(super) fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.rounds.iter().flat_map(|round| &round.faults)
    }

    fn push(&mut self, rng: &mut Rng, kinds: &[Kind]) {
        let before = self.rounds.last().map_or(FIRST_SIZE, |round| round.size);
        let mut size = before;
        while kinds.contains(&Kind::Resize) && size == before {
            size = SIZES[rng.usize(..SIZES.len())];
        }
        // Each fault gets a pod of its own, among those that stay.
        let mut victims: Vec<_> = (0..before.min(size)).collect();
        rng.shuffle(&mut victims);
        let faults = (0..).zip(kinds).zip(victims);
        let faults = faults.map(|((place, &kind), victim)| Fault {
            kind,
            victim,
            delay: Duration::from_millis(place * rng.u64(..1000)),
            length: Duration::from_millis(rng.u64(..1500)),
            abrupt: rng.bool(),
        });
        let faults = faults.collect();
        self.rounds.push(Round { faults, size });
    }
}

fn draw(rng: &mut Rng, allowed: impl Fn(Kind) -> bool) -> Kind {
    loop {
        let (kind, weight) = WEIGHTS[rng.usize(..WEIGHTS.len())];
        if allowed(kind) && rng.u32(..100) < weight {
            return kind;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_replays_its_schedule() {
        assert_eq!(
            Schedule::random(7, 200, true),
            Schedule::random(7, 200, true)
        );
        assert_ne!(
            Schedule::random(7, 200, true),
            Schedule::random(8, 200, true)
        );
        assert_eq!(Schedule::random(7, 200, true).faults().count(), 200);
    }

    #[test]
    fn every_kind_occurs_unless_it_is_left_out() {
        for (kind, _) in WEIGHTS {
            let occurs = |schedule: Schedule| schedule.faults().any(|it| it.kind == kind);
            assert!(occurs(Schedule::one_of_each(1)) || occurs(Schedule::one_of_each_other(1)));
            assert!(occurs(Schedule::random(1, 2000, true)));
            assert_eq!(
                occurs(Schedule::random(1, 2000, false)),
                !kind.is_lab_wide()
            );
        }
    }

    #[test]
    fn faults_overlap_but_never_destroy_a_quorum_of_volumes() {
        let rounds = Schedule::random(1, 10_000, true).rounds;
        assert!(rounds.iter().any(|round| round.faults.len() > 1));
        for round in rounds {
            let wipes = round.faults.iter().filter(|it| it.kind == Kind::WipeVolume);
            assert!(wipes.count() <= 1 && round.size >= 3, "{round:?}");
        }
    }
}
