//! The words that a status gives as its reason, each with whether it passes by itself.

use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// All is well, or as the spec asks.
    Fine,
    /// It passes by itself, usually within this time.
    Passes(SignedDuration),
    NeedsPerson,
}

impl Outlook {
    /// Whether someone has to act on what began at `since`.
    pub fn needs_person(self, since: Timestamp, now: Timestamp) -> bool {
        match self {
            Outlook::Fine => false,
            Outlook::Passes(usual) => now.duration_since(since) > usual,
            Outlook::NeedsPerson => true,
        }
    }
}

const FINE: Outlook = Outlook::Fine;
const NEEDS_PERSON: Outlook = Outlook::NeedsPerson;

const fn minutes(count: i64) -> Outlook {
    Outlook::Passes(SignedDuration::from_mins(count))
}

/// An enum whose variants are written as they are named, in groups of one outlook.
macro_rules! reasons {
    ($(#[$about:meta])* $type:ident: $($outlook:expr => $($name:ident)+;)*) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type {
            $($($name,)+)*
        }

        impl $type {
            pub const ALL: &[$type] = &[$($($type::$name,)+)*];

            pub fn word(self) -> &'static str {
                match self {
                    $($($type::$name => stringify!($name),)+)*
                }
            }

            pub fn outlook(self) -> Outlook {
                match self {
                    $($($type::$name)|+ => $outlook,)*
                }
            }

            /// `None` for a word of another release.
            pub fn from_word(word: &str) -> Option<$type> {
                $type::ALL.iter().copied().find(|it| it.word() == word)
            }
        }
    };
}

reasons! {
    /// Of an EtcdCluster's conditions and members. `docs/api.md` explains each.
    Reason:
    FINE => Ready HasQuorum AsExpected Hibernated Paused TooFewMembers;
    // A change is under way. The time counts from when its message last changed.
    minutes(2) => AwaitingDeletion Creating Starting ScalingUp ScalingDown RollingOut Recovering
        Configuring Downgrading Hibernating;
    minutes(10) => GrowingVolumes MovingVolumes ReplacingMember;
    minutes(60) => Defragmenting AwaitingBackup Restoring;
    minutes(24 * 60) => AwaitingTurn;
    // It lasts for `tls.caOverlap`, and its restarts are rollouts.
    FINE => RotatingCA;
    // Something is wrong with the cluster, or with its certificates.
    NEEDS_PERSON => QuorumLost DataLost NoReports NameTaken VersionRefused RequestFailed Alarm
        UnknownMember MemberUnhealthy ConfigRefused TemplateRefused CannotGrow StorageRefused UpkeepBlocked
        RestoreFailed ClaimDeleted Copied Stalled InvalidSecret InvalidSAN
        UnknownFormat;
    // It would not get over the loss of a node or a zone.
    NEEDS_PERSON => SharedNode SharedZone NodesUnreadable;
    // A member is on its way, or is being replaced. The time counts from when it became unhealthy.
    minutes(2) => PodMissing Pending Joining Leaving Terminating NotReady NoQuorum Unreachable
        VolumeLost VolumeDamaged Disputed;
    minutes(15) => Evicted;
    // Something is wrong with a member.
    NEEDS_PERSON => PodRefused Unschedulable ContainerFailing NodeDown VolumeUnusable ForeignData
        DiskFull OutOfMemory EtcdFailing;
}

reasons! {
    /// Of an EtcdBackup or an EtcdBackupSchedule. `docs/backups.md` explains each.
    BackupReason:
    FINE => Succeeded Scheduled AsExpected Suspended;
    // The time counts from when the controller first saw the backup.
    minutes(60) => Starting;
    // `store.timeout` ends it.
    minutes(24 * 60) => Running;
    minutes(2) => ClusterUnavailable RequestFailed;
    // It cannot start, or it has failed.
    NEEDS_PERSON => ClusterNotFound Hibernated TemplateRefused SecretNotFound ClaimNotFound
        PodRefused PodWaiting BackupFailed JobDeleted;
    // Of a schedule.
    NEEDS_PERSON => InvalidSchedule Overdue PruneFailed ClockSkew NotRecording DrillFailed;
}

reasons! {
    /// Of an EtcdRestore. `docs/recovery.md` explains each.
    RestoreReason:
    FINE => Restored;
    // The time counts from when the controller first saw the restore.
    minutes(2) => Waiting;
    minutes(60) => Queued Preparing Starting;
    // It cannot start.
    NEEDS_PERSON => ClusterNotFound Hibernated StaleReplaces HasQuorum NoSurvivor BackupNotFound
        BackupFailed InvalidTime SourceRefused TemplateRefused SecretNotFound ClaimNotFound PodRefused PodWaiting;
    // It started, and failed.
    NEEDS_PERSON => DeliveryFailed PreparationFailed SeedLost Superseded OutcomeUnknown;
}

reasons! {
    /// Of an EtcdUser. `docs/users.md` explains each.
    UserReason:
    FINE => Ready;
    minutes(2) => Applying ClusterUnavailable RequestFailed;
    NEEDS_PERSON => ClusterNotFound Paused AuthOff CannotSign NamespaceRefused SecretTaken NameTaken
        OutdatedLauncher TooManyUsers;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_explain_every_reason() {
        let check = |page: &str, word: &str| assert!(page.contains(&format!("`{word}`")), "{word}");
        for reason in Reason::ALL {
            check(include_str!("../../../docs/api.md"), reason.word());
        }
        for reason in BackupReason::ALL {
            check(include_str!("../../../docs/backups.md"), reason.word());
        }
        for reason in RestoreReason::ALL {
            check(include_str!("../../../docs/recovery.md"), reason.word());
        }
        for reason in UserReason::ALL {
            check(include_str!("../../../docs/users.md"), reason.word());
        }
    }
}
