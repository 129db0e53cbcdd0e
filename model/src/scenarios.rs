//! The scenarios. Each is small enough to explore to the end, and aims at one kind of race.

use membership::{Rules, Source};

use crate::goals::*;
use crate::scenario::fault::Fault;
use crate::scenario::fault::Kind::*;
use crate::scenario::{Scenario, Slow};
use crate::world::Template;
use crate::world::versions::Minor;

pub(crate) const BASE: Scenario = Scenario {
    name: "",
    rules: Rules::STRICT,
    sizes: &[3],
    running: true,
    prelude: &[],
    standalone: false,
    ephemeral: false,
    replaces_dead: false,
    versioned: false,
    first_version: Minor::Newer,
    last_release: false,
    restores: false,
    automatic: false,
    from_backup: false,
    budgets: &[],
    slow: &[],
    roster_first: false,
    open_rounds: 1,
    goals: &[],
};

macro_rules! scenarios {
    ($(#[$about:meta])* $list:ident: $($(#[$doc:meta])* $name:ident { $($field:ident: $value:expr,)* })*) => {
        $($(#[$doc])*
        pub const $name: Scenario = Scenario { name: stringify!($name), $($field: $value,)* ..BASE };)*
        $(#[$about])*
        pub const $list: &[Scenario] = &[$($name),*];
    };
}

scenarios! {
    /// The scenarios in which every invariant holds.
    SAFE:

    FOUNDING {
        running: false,
        budgets: &[(1, &[Wipe, Cut, Crash, StaleRoster])],
        slow: &[Slow::Launcher],
        goals: &[RECOVERED, REFOUNDED, DATA_LOST],
    }
    PINNING {
        sizes: &[2, 1],
        running: false,
        budgets: &[(1, &[Resize]), (1, &[Wipe, StaleRoster])],
        slow: &[Slow::Size],
        goals: &[RECOVERED, REFOUNDED, DATA_LOST],
    }
    STANDALONE_FOUNDING {
        running: false,
        standalone: true,
        budgets: &[(1, &[Wipe]), (1, &[Cut, StaleReport, ForeignVolume])],
        slow: &[Slow::Launcher],
        goals: &[RECOVERED, REPLACED, FOREIGN_BESIDE_OURS],
    }
    STANDALONE_RESIZING {
        sizes: &[3, 5],
        standalone: true,
        budgets: &[(2, &[Resize]), (2, &[Wipe, Cut, StaleRoster])],
        goals: &[RECOVERED, FIVE_VOTERS, REPLACED],
    }
    /// No pin, and a roster of one that names no witness.
    STANDALONE_OF_ONE {
        standalone: true,
        prelude: &[Fault::Resize(1)],
        budgets: &[(1, &[Wipe]), (1, &[Cut])],
        goals: &[RECOVERED, QUORUM_LOST],
    }
    RECREATION {
        sizes: &[3, 1],
        budgets: &[(1, &[Recreate]), (1, &[Wipe, Cut])],
        goals: &[RECOVERED, REPLACED],
    }
    RECREATION_WITH_FOREIGN_CLAIM {
        prelude: &[Fault::ForeignVolume { at: 0, alone: true }, Fault::Recreate { size: 3, marked: false }],
        budgets: &[(1, &[Wipe, Damage]), (1, &[Cut, Crash])],
        slow: &[Slow::Size],
        goals: &[RECOVERED, FOREIGN_BESIDE_OURS],
    }
    RECREATION_WITHOUT_THE_LAST_CLAIM {
        prelude: &[Fault::Recreate { size: 1, marked: false }, Fault::DeleteClaim(2)],
        budgets: &[(1, &[Cut, Crash])],
        slow: &[Slow::Size],
        goals: &[RECOVERED],
    }
    MEDDLING {
        budgets: &[(2, &[Deletion, Scale, Wipe])],
        goals: &[RECOVERED, QUORUM_LOST],
    }
    TWO_CONTROLLERS {
        sizes: &[1, 2],
        budgets: &[(3, &[Resize, StaleRoster])],
        slow: &[Slow::Size],
        goals: &[RECOVERED, LATE_SHRINK, REPLACED],
    }
    TWO_CONTROLLERS_READING_THE_ROSTER_FIRST {
        sizes: &[1, 2],
        budgets: &[(3, &[Resize, StaleRoster])],
        slow: &[Slow::Size],
        roster_first: true,
        goals: &[RECOVERED, LATE_SHRINK, REPLACED],
    }
    CONTROLLER_AND_STEWARD {
        sizes: &[1, 2],
        prelude: &[Fault::Resize(2)],
        budgets: &[(1, &[Resize])],
        slow: &[Slow::Size, Slow::Steward],
        open_rounds: 2,
        goals: &[RECOVERED, TWO_WRITES],
    }
    RESIZING_WITH_FAULTS {
        sizes: &[2, 1, 3],
        budgets: &[(2, &[Resize]), (1, &[Crash, Wipe])],
        goals: &[RECOVERED, QUORUM_LOST, REPLACED],
    }
    STALE_ROSTERS {
        sizes: &[3, 4],
        budgets: &[(2, &[Resize]), (3, &[StaleRoster])],
        slow: &[Slow::Steward],
        goals: &[RECOVERED],
    }
    FIVE_MEMBERS {
        sizes: &[5, 3],
        budgets: &[(1, &[Resize]), (2, &[Wipe, Cut])],
        goals: &[RECOVERED, REPLACED, QUORUM_LOST],
    }
    TWO_STEWARDS_REPLACING {
        budgets: &[(1, &[Wipe]), (2, &[Crash, Election, Stall, StaleReport, Damage])],
        slow: &[Slow::Steward],
        goals: &[RECOVERED, TWO_STEWARDS, QUORUM_LOST],
    }
    TWO_STEWARDS_SHRINKING {
        sizes: &[3, 1],
        prelude: &[Fault::Resize(1)],
        budgets: &[(1, &[Cut, Election, Wipe, Resize])],
        slow: &[Slow::Steward],
        goals: &[RECOVERED, TWO_STEWARDS],
    }
    TWO_STEWARDS_AMONG_FIVE {
        sizes: &[5],
        prelude: &[Fault::Wipe(4)],
        budgets: &[(1, &[Wipe, Cut, Election])],
        slow: &[Slow::Steward],
        open_rounds: 2,
        goals: &[RECOVERED, TWO_STEWARDS, TWO_WRITES],
    }
    STALE_VIEWS {
        prelude: &[Fault::Wipe(2)],
        budgets: &[(1, &[Lag]), (2, &[Cut, Wipe, Stall])],
        slow: &[Slow::Launcher],
        goals: &[RECOVERED, STRAYED],
    }
    BAD_VOLUMES {
        budgets: &[(2, &[Wipe, Damage, Corruption, ForeignVolume])],
        slow: &[Slow::Launcher],
        goals: &[RECOVERED, QUORUM_LOST, FOREIGN_BESIDE_OURS],
    }
    REPLACEMENT {
        replaces_dead: true,
        prelude: &[Fault::PowerOff(2)],
        budgets: &[(1, &[PowerOff, StaleRoster])],
        slow: &[Slow::DeadMember],
        goals: &[RECOVERED, DEAD_MEMBER_OUT, LATE_DELETE],
    }
    REPLACEMENT_OF_A_JOINER {
        replaces_dead: true,
        prelude: &[Fault::Wipe(2)],
        budgets: &[(2, &[Cut]), (2, &[StaleRoster])],
        goals: &[RECOVERED, DEAD_MEMBER_OUT],
    }
    REPLACEMENT_UNDER_STALE_ROSTERS {
        replaces_dead: true,
        prelude: &[Fault::Wipe(2), Fault::Cut(2)],
        budgets: &[(2, &[StaleRoster])],
        slow: &[Slow::DeadMember],
        goals: &[RECOVERED, DEAD_MEMBER_OUT, LATE_DELETE],
    }
    REPLACEMENTS_AMONG_FIVE {
        sizes: &[5],
        replaces_dead: true,
        prelude: &[Fault::PowerOff(4)],
        budgets: &[(1, &[PowerOff, Wipe, StaleRoster])],
        goals: &[RECOVERED, DEAD_MEMBER_OUT],
    }
    ROLLOUT {
        prelude: &[Fault::Edit(Template::Second)],
        budgets: &[(1, &[Crash, Drain, Edit, StaleReport])],
        slow: &[Slow::Rollout],
        goals: &[RECOVERED, ROLLED_OUT, STUCK_POD],
    }
    EPHEMERAL_ROLLOUT {
        ephemeral: true,
        prelude: &[Fault::Edit(Template::Second)],
        budgets: &[(1, &[Crash, Edit])],
        slow: &[Slow::Rollout],
        goals: &[RECOVERED, ROLLED_OUT, STUCK_POD],
    }
    EPHEMERAL_ROLLOUT_WHILE_FOUNDING {
        ephemeral: true,
        running: false,
        budgets: &[(1, &[Edit]), (1, &[Crash])],
        goals: &[RECOVERED, ROLLED_OUT],
    }
    ROLLOUT_WHILE_RESIZING {
        sizes: &[3, 4, 2],
        prelude: &[Fault::Edit(Template::Second)],
        budgets: &[(1, &[Resize]), (1, &[Crash])],
        goals: &[RECOVERED, ROLLED_OUT],
    }
}

scenarios! {
    /// The scenarios of restores and recoveries, in which every invariant holds too.
    RESTORING:

    BOOTSTRAP {
        running: false,
        restores: true,
        from_backup: true,
        budgets: &[(1, &[Wipe, Cut, Crash, StaleRoster])],
        slow: &[Slow::Restore],
        goals: &[RECOVERED],
    }
    BOOTSTRAP_OVER_KEPT_CLAIMS {
        restores: true,
        from_backup: true,
        prelude: &[Fault::Recreate { size: 3, marked: false }, Fault::DeleteClaim(0)],
        budgets: &[(1, &[Cut, Crash])],
        goals: &[RECOVERED],
    }
    RESTORE {
        restores: true,
        prelude: &[Fault::Ask(Source::Backup)],
        budgets: &[(1, &[Wipe, Cut, Crash, StaleRoster])],
        slow: &[Slow::Restore],
        goals: &[RESTORED, SECOND_ATTEMPT],
    }
    RESTORE_BEHIND_A_PARTITION {
        restores: true,
        prelude: &[Fault::Cut(1), Fault::Cut(2), Fault::Ask(Source::Backup)],
        budgets: &[(1, &[StaleRoster])],
        slow: &[Slow::Launcher],
        goals: &[RESTORED, OLD_QUORUM_BESIDE_NEW],
    }
    RESTORE_DURING_A_REPLACEMENT {
        restores: true,
        replaces_dead: true,
        prelude: &[Fault::PowerOff(1), Fault::Ask(Source::Backup)],
        goals: &[RESTORED, DEAD_MEMBER_OUT],
    }
    RESTORE_DURING_A_SHRINK {
        sizes: &[2, 1],
        restores: true,
        prelude: &[Fault::Resize(1), Fault::Ask(Source::Backup)],
        slow: &[Slow::Size],
        goals: &[RESTORED],
    }
    RECOVERY {
        restores: true,
        prelude: &[Fault::PowerOff(0), Fault::Write, Fault::PowerOff(2), Fault::Ask(Source::Survivor)],
        budgets: &[(1, &[Write]), (1, &[Cut, Crash, Wipe])],
        goals: &[RESTORED],
    }
    AUTOMATIC_RECOVERY {
        restores: true,
        automatic: true,
        prelude: &[Fault::Wipe(0)],
        budgets: &[(1, &[Wipe, Damage, Cut])],
        slow: &[Slow::Restore],
        goals: &[RESTORED, REPLACED],
    }
    AUTOMATIC_RECOVERY_NEVER_ON_SILENCE {
        restores: true,
        automatic: true,
        budgets: &[(2, &[Cut, Crash, Drain])],
        goals: &[RECOVERED, QUORUM_LOST],
    }
    AUTOMATIC_RECOVERY_OF_FOUR {
        sizes: &[4],
        restores: true,
        automatic: true,
        prelude: &[Fault::Crash(0), Fault::Write, Fault::Wipe(2), Fault::Wipe(3), Fault::Cut(1)],
        goals: &[RESTORED],
    }
}

scenarios! {
    /// The scenarios in which a member's data is corrupt.
    CORRUPTION:

    CORRUPT_LEADER {
        prelude: &[Fault::Corrupt(0)],
        budgets: &[(2, &[Crash, Wipe, Election])],
        goals: &[CORRUPT_LEADER_REPLACED],
    }
    CORRUPT_LEADER_UNDER_THE_LAST_RELEASE {
        last_release: true,
        prelude: &[Fault::Corrupt(0)],
        budgets: &[(2, &[Crash])],
        goals: &[CORRUPT_LEADER_REPLACED, SOUND_COPY_BLAMED],
    }
    CORRUPT_LEADER_OF_FIVE {
        sizes: &[5],
        last_release: true,
        prelude: &[Fault::Corrupt(0), Fault::Crash(4)],
        goals: &[CORRUPT_LEADER_REPLACED, SOUND_COPY_BLAMED],
    }
    CORRUPTION_WHILE_RESIZING {
        sizes: &[3, 1, 4],
        budgets: &[(1, &[Resize]), (1, &[Corruption]), (1, &[Crash])],
        goals: &[RECOVERED, CORRUPT_LEADER_REPLACED, CORRUPTION_COPIED],
    }
    CORRUPTION_WHILE_REPLACING {
        prelude: &[Fault::Wipe(2)],
        budgets: &[(1, &[Corruption])],
        goals: &[RECOVERED, CORRUPTION_COPIED],
    }
    CORRUPTION_BESIDE_A_DEAD_NODE {
        replaces_dead: true,
        prelude: &[Fault::Corrupt(0), Fault::PowerOff(2)],
        goals: &[CORRUPT_LEADER_REPLACED],
    }
}

scenarios! {
    /// The scenarios of upgrades and downgrades. A second change of version calls the first off.
    VERSIONS:

    DOWNGRADE {
        sizes: &[3, 4],
        versioned: true,
        prelude: &[Fault::Version(Minor::Older)],
        budgets: &[(1, &[Wipe, Resize, Crash, Drain, Version])],
        goals: &[DOWNGRADED, UPGRADED, JOIN_DURING_A_DOWNGRADE],
    }
    EPHEMERAL_DOWNGRADE {
        sizes: &[3, 4],
        versioned: true,
        ephemeral: true,
        prelude: &[Fault::Version(Minor::Older)],
        budgets: &[(1, &[Wipe, Resize, Crash, Version])],
        goals: &[DOWNGRADED, UPGRADED, JOIN_DURING_A_DOWNGRADE],
    }
    UPGRADE {
        sizes: &[3, 4],
        versioned: true,
        first_version: Minor::Older,
        prelude: &[Fault::Version(Minor::Newer)],
        budgets: &[(1, &[Wipe, Resize, Crash, Drain, Version])],
        goals: &[DOWNGRADED, UPGRADED],
    }
    EPHEMERAL_UPGRADE {
        sizes: &[3, 4],
        versioned: true,
        ephemeral: true,
        first_version: Minor::Older,
        prelude: &[Fault::Version(Minor::Newer)],
        budgets: &[(1, &[Wipe, Resize, Crash, Version])],
        goals: &[DOWNGRADED, UPGRADED],
    }
    DOWNGRADE_WITH_A_WIPE_AND_A_DRAIN {
        versioned: true,
        prelude: &[Fault::Version(Minor::Older)],
        budgets: &[(1, &[Wipe]), (1, &[Drain])],
        goals: &[DOWNGRADED, TOO_NEW],
    }
    VERSIONS_OF_ONE {
        sizes: &[1, 2],
        versioned: true,
        prelude: &[Fault::Version(Minor::Older)],
        budgets: &[(2, &[Version]), (1, &[Resize, Crash])],
        goals: &[DOWNGRADED, UPGRADED],
    }
}

scenarios! {
    /// The storage class is changed.
    STORAGE:

    STORAGE_OF_ONE {
        sizes: &[1],
        replaces_dead: true,
        prelude: &[Fault::Class],
        budgets: &[(1, &[Class, Crash, Cut, StaleRoster])],
        slow: &[Slow::DeadMember],
        goals: &[RECOVERED, MOVED, MOVED_BACK],
    }
    STORAGE_OF_THREE {
        replaces_dead: true,
        prelude: &[Fault::Class],
        budgets: &[(1, &[Class, PowerOff, Wipe])],
        goals: &[RECOVERED, MOVED, MOVED_BACK],
    }
    STORAGE_WITH_OTHER_EDITS {
        sizes: &[2, 1],
        replaces_dead: true,
        prelude: &[Fault::Class],
        budgets: &[(1, &[Resize, Edit])],
        goals: &[RECOVERED, MOVED, ROLLED_OUT],
    }
    STORAGE_DURING_A_RESTORE {
        sizes: &[1],
        replaces_dead: true,
        restores: true,
        prelude: &[Fault::Class],
        budgets: &[(1, &[Restore])],
        goals: &[RESTORED, MOVED],
    }
}

scenarios! {
    /// The scenarios in which claims are deleted while their pods run. A drain of such a pod is
    /// also how a user replaces its member.
    DELETED_CLAIMS:

    ROLLOUT_ON_DELETED_CLAIMS {
        prelude: &[Fault::Prune(0), Fault::Prune(1), Fault::Prune(2), Fault::Edit(Template::Second)],
        budgets: &[(1, &[Crash])],
        goals: &[ROLLED_OUT, CLAIMS_REPLACED],
    }
    ROLLOUT_ON_THE_ONLY_CLAIM {
        sizes: &[1, 2, 3],
        prelude: &[Fault::Prune(0), Fault::Edit(Template::Second)],
        budgets: &[(2, &[Resize])],
        goals: &[ROLLED_OUT, CLAIMS_REPLACED],
    }
    HIBERNATION_ON_DELETED_CLAIMS {
        prelude: &[Fault::Prune(0), Fault::Prune(1), Fault::Hibernate],
        budgets: &[(1, &[Drain])],
        goals: &[HIBERNATED],
    }
    SHRINK_ON_DELETED_CLAIMS {
        sizes: &[3, 1, 2],
        budgets: &[(1, &[Pruning]), (1, &[Resize]), (1, &[Drain])],
        goals: &[RECOVERED, REPLACED],
    }
}

scenarios! {
    /// The scenarios that break an invariant for want of something that no rule can know.
    LIMITS:

    /// The roster is the only record that a claim's deletion may be on its way.
    ROSTER_DELETED_DURING_A_REPLACEMENT {
        replaces_dead: true,
        prelude: &[Fault::PowerOff(2)],
        budgets: &[(1, &[Deletion])],
        slow: &[Slow::DeadMember],
    }
    /// Replicas that match the roster look like a finished shrink.
    SCALED_BY_HAND_DURING_A_SHRINK {
        prelude: &[Fault::Resize(1)],
        budgets: &[(1, &[Scale])],
    }
}

scenarios! {
    /// Wider bounds, which take too long for every commit.
    WIDE:

    WIDE_TWO_CONTROLLERS {
        sizes: &[1, 2],
        budgets: &[(3, &[Resize]), (1, &[StaleRoster])],
        slow: &[Slow::Size],
        goals: &[RECOVERED, LATE_SHRINK],
    }
    WIDE_STALE_ROSTERS {
        sizes: &[2, 4],
        prelude: &[Fault::Resize(4)],
        budgets: &[(1, &[Resize]), (3, &[StaleRoster])],
        slow: &[Slow::Steward],
        goals: &[RECOVERED],
    }
    WIDE_REPLACEMENT {
        replaces_dead: true,
        prelude: &[Fault::Wipe(2)],
        budgets: &[(1, &[Cut]), (2, &[StaleRoster])],
        slow: &[Slow::Steward, Slow::DeadMember],
        goals: &[RECOVERED, DEAD_MEMBER_OUT, LATE_DELETE],
    }
}
