//! The rules keep the invariants, and the checks notice when a guard is taken away.

use std::env::{self, VarError};
use std::ops::Range;

use membership::{Guard, Rules};
use model::scenarios::*;
use model::{Ending, Invariant, Scenario, moving, simulate};

const SEEDS: u64 = 10_000;

/// `MODEL_SCENARIO` picks those whose name begins with it.
fn is_chosen(scenario: &Scenario) -> bool {
    env::var("MODEL_SCENARIO")
        .ok()
        .is_none_or(|start| scenario.name.starts_with(&start))
}

fn assert_safe(scenarios: &[Scenario]) {
    let mut failures = Vec::new();
    for scenario in scenarios.iter().filter(|it| is_chosen(it)) {
        let (name, outcome) = (scenario.name, scenario.check());
        if let Some(counterexample) = outcome.counterexample {
            failures.push(format!("in {name}, {counterexample}"));
        } else if !outcome.unseen.is_empty() {
            failures.push(format!("{name} never reaches: {:?}", outcome.unseen));
        }
        println!("{name}: {} states", outcome.states);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn no_reachable_state_breaks_an_invariant() {
    assert_safe(SAFE);
}

#[test]
fn no_restore_or_recovery_breaks_an_invariant() {
    assert_safe(RESTORING);
}

#[test]
fn a_corrupt_minority_never_prevails() {
    assert_safe(CORRUPTION);
}

#[test]
fn a_change_of_version_ends_and_can_be_called_off() {
    assert_safe(VERSIONS);
}

#[test]
fn deleted_claims_take_no_quorum_along() {
    assert_safe(DELETED_CLAIMS);
}

#[test]
fn a_change_of_storage_ends_and_can_be_reverted() {
    assert_safe(STORAGE);
}

#[test]
fn a_fenced_move_has_one_writable_side_and_loses_no_write() {
    let (states, broken) = moving::check(Rules::STRICT);
    println!("a fenced move: {states} states");
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
#[ignore = "too slow for every commit"]
fn no_state_within_wider_bounds_breaks_an_invariant() {
    assert_safe(WIDE);
}

/// When one of these stops failing, `docs/design.md` can promise more.
#[test]
fn what_is_not_promised_does_happen() {
    let cases = [
        (ROSTER_DELETED_DURING_A_REPLACEMENT, Invariant::DataKept),
        (SCALED_BY_HAND_DURING_A_SHRINK, Invariant::NoDeadEnd),
    ];
    assert_eq!(cases.len(), LIMITS.len(), "a limit has no case");
    for (scenario, invariant) in cases {
        let found = scenario.check().counterexample;
        assert_eq!(
            found.map(|found| found.invariant),
            Some(invariant),
            "in {}",
            scenario.name
        );
    }
}

fn number_from(name: &str) -> Option<u64> {
    let number = match env::var(name) {
        Err(VarError::NotPresent) => return None,
        text => text.ok().and_then(|text| text.parse().ok()),
    };
    assert!(number.is_some(), "{name} must be a whole number");
    number
}

/// `MODEL_SEED` replays one run, and `MODEL_SEEDS` says how many to make.
fn seeds() -> Range<u64> {
    match number_from("MODEL_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number_from("MODEL_SEEDS").unwrap_or(SEEDS),
    }
}

#[test]
fn after_a_storm_the_cluster_falls_silent_and_meets_its_spec() {
    let (mut converged, mut survived, mut beyond_repair) = (0, 0, 0);
    for seed in seeds() {
        match simulate(Rules::STRICT, seed) {
            Ok(Ending::Converged { faults }) => {
                converged += 1;
                survived += faults;
            }
            Ok(Ending::BeyondRepair) => beyond_repair += 1,
            Err(failure) => panic!("{failure}\nreplay it with MODEL_SEED={seed}"),
        }
    }
    println!(
        "{converged} runs converged after {survived} faults; {beyond_repair} lost a quorum of volumes"
    );
    if converged + beyond_repair >= 1000 {
        assert!(
            beyond_repair * 20 < converged,
            "too few runs show a recovery"
        );
        assert!(survived > converged * 5, "the storms are too mild");
    }
}

enum Check {
    /// This property of a fenced move breaks.
    Moving(&'static str),
    Breaks(Invariant, Scenario),
    Simulation,
    /// Nothing breaks without it, as `docs/design.md` explains, even in the likeliest scenario.
    Redundant(Scenario),
}

fn check_for(guard: Guard) -> Check {
    use Check::*;
    use Guard::*;
    use Invariant::*;
    match guard {
        OnlySeedFounds => Breaks(OneCluster, FOUNDING),
        FoundOnlyIfAllEmpty | ReplicasCoverClaims => Breaks(OneCluster, RECREATION),
        JoinOnlyVacantLearner => Breaks(OwnIdentity, FOUNDING),
        JoinOnlyIfPeersAgree => Breaks(OwnIdentity, STALE_VIEWS),
        PromoteOnlyLive => Breaks(QuorumKept, FOUNDING),
        StewardAwaitsPin => Breaks(QuorumKept, PINNING),
        RemovalKeepsQuorum | ReplicasCoverMembers => Breaks(QuorumKept, RESIZING_WITH_FAULTS),
        MajorityRoster | ShrinkAwaitsRoster => Breaks(QuorumKept, STALE_ROSTERS),
        TagBeforeGrowing | ShrinkRespectsTag => Breaks(QuorumKept, TWO_CONTROLLERS),
        StewardOnlyPinnedCluster => Breaks(PinHolds, PINNING),
        RestartAwaitsTermination => Breaks(QuorumKept, ROLLOUT),
        RestartOutOfTurnOnlyIdle | RestartAwaitsResize | RestartKeepsQuorum => {
            Breaks(QuorumKept, ROLLOUT_WHILE_RESIZING)
        }
        SetAsideOnlyIfUnlisted => Breaks(DataKept, BAD_VOLUMES),
        FoundOnlyOnOrder => Breaks(OneCluster, STANDALONE_OF_ONE),
        BlameNeedsMajority => Breaks(DataKept, CORRUPT_LEADER_UNDER_THE_LAST_RELEASE),
        ResizeAwaitsHashes => Breaks(DataKept, CORRUPT_LEADER),
        JoinAwaitsDowngrade | JoinCancelsDowngrade => Breaks(NoDeadEnd, DOWNGRADE),
        HibernationKeepsData => Breaks(DataKept, HIBERNATION_ON_DELETED_CLAIMS),
        ShrinkKeepsData => Breaks(DataKept, SHRINK_ON_DELETED_CLAIMS),
        SetAsideOnlyOwnCluster | SetAsideAwaitsPin => {
            Breaks(DataKept, RECREATION_WITH_FOREIGN_CLAIM)
        }
        MoveAwaitsSpare | MoveAwaitsOthers => Breaks(DataKept, STORAGE_OF_THREE),
        DeleteOnlyIfOut => Breaks(DataKept, REPLACEMENT),
        DeleteAwaitsRoster => Breaks(DataKept, REPLACEMENT_UNDER_STALE_ROSTERS),
        RestartKeepsData | RestartCountsLearner => {
            Breaks(DataKept, EPHEMERAL_ROLLOUT_WHILE_FOUNDING)
        }
        DeadMemberStaysOut => Breaks(NoDeadEnd, REPLACEMENT),
        WithdrawIfRejoined => Breaks(NoDeadEnd, REPLACEMENT_OF_A_JOINER),
        RunOnlyPinnedCluster | JoinOnlyPinnedCluster | PinOnlyUncontested | PinAwaitsClaims => {
            Breaks(PinHolds, RECREATION_WITH_FOREIGN_CLAIM)
        }
        FoundOnlyWithoutBackup => Breaks(DataKept, BOOTSTRAP),
        BootstrapOnlyIfAllEmpty => Breaks(OneCluster, BOOTSTRAP_OVER_KEPT_CLAIMS),
        ReplaceOnlyNamedCluster | AdoptOnlyPinned | AdoptAwaitsStop => Breaks(OneCluster, RESTORE),
        KeepAwaitsQuorum => Breaks(DataKept, RESTORE),
        SeedIsWanted => Breaks(NoDeadEnd, RESTORE_DURING_A_SHRINK),
        RecoverOnlyWithoutQuorum => Breaks(QuorumKept, RECOVERY),
        SurvivorHasLatestLog | SurvivorStaysDown => Breaks(DataKept, RECOVERY),
        AutomaticNeedsLostMajority => Breaks(OneCluster, AUTOMATIC_RECOVERY_NEVER_ON_SILENCE),
        AutomaticHearsEveryPod => Breaks(DataKept, AUTOMATIC_RECOVERY_OF_FOUR),
        AddOnlyEmpty | ShrinkAwaitsPin | DeadMemberOnlyPinnedCluster => Simulation,
        FoundOnlyUnpinned => Redundant(RECREATION),
        SwitchOnlyVouched | FenceStillStands | OwnFenceOnlyUnsent | LiftOnlyIfOver
        | LiftOnlyUnswitched => Moving(moving::ONE_WRITABLE_SIDE),
        SourceIsUnchanged => Moving(moving::NO_LOST_WRITE),
        LiftAwaitsJob => Moving(moving::NOT_LEFT_FENCED),
        JoinKeepsQuorum => Redundant(TWO_STEWARDS_REPLACING),
        DeadMemberKeepsQuorum => Redundant(REPLACEMENT),
    }
}

#[test]
fn taking_any_guard_away_is_noticed() {
    let mut wrong = Vec::new();
    for &guard in Guard::ALL {
        let rules = Rules::without(guard);
        let as_expected = match check_for(guard) {
            Check::Breaks(invariant, scenario) => {
                let found = scenario.under(rules).check().counterexample;
                let found = found.map(|found| found.invariant);
                println!("{guard:?}: {found:?} in {}", scenario.name);
                found == Some(invariant)
            }
            Check::Moving(property) => moving::check(rules).1.contains_key(property),
            Check::Simulation => {
                let failure = (0..SEEDS).find_map(|seed| simulate(rules, seed).err());
                println!(
                    "{guard:?}: {:?}",
                    failure.as_ref().map(|failure| failure.summary())
                );
                failure.is_some()
            }
            Check::Redundant(scenario) => {
                println!("{guard:?}: redundant");
                scenario.under(rules).check().counterexample.is_none()
            }
        };
        if !as_expected {
            wrong.push(guard);
        }
    }
    assert!(wrong.is_empty(), "not as `check_for` says: {wrong:?}");
}
