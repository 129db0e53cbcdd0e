//! The words that a status gives as its reason.

/// An enum whose variants are written as they are named.
macro_rules! reasons {
    ($(#[$about:meta])* $type:ident: $($name:ident)*) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type {
            $($name,)*
        }

        impl $type {
            pub const ALL: &[$type] = &[$($type::$name,)*];

            pub fn word(self) -> &'static str {
                match self {
                    $($type::$name => stringify!($name),)*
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
    // All is well.
    Ready HasQuorum AsExpected
    // A change is under way.
    AwaitingDeletion Creating Starting ScalingUp ScalingDown RollingOut ReplacingMember Recovering
    Configuring RotatingCA Downgrading GrowingVolumes Defragmenting Hibernating AwaitingBackup
    Restoring
    // The cluster rests, as asked.
    Hibernated Paused
    // Something is wrong with the cluster.
    QuorumLost DataLost NoReports NameTaken VersionRefused RequestFailed Alarm UnknownMember
    MemberUnhealthy ConfigRefused TemplateRefused CannotGrow UpkeepBlocked RestoreFailed
    ClaimDeleted Copied
    // Something is wrong with its certificates.
    InvalidSecret InvalidSAN UnknownFormat
    // A member is on its way.
    PodMissing Pending Joining Leaving Terminating NotReady NoQuorum
    // Something is wrong with a member.
    Unschedulable ContainerFailing NodeDown Evicted Unreachable VolumeLost VolumeDamaged
    VolumeUnusable ForeignData DiskFull OutOfMemory EtcdFailing Disputed
}

reasons! {
    /// Of an EtcdBackup or an EtcdBackupSchedule. `docs/backups.md` explains each.
    BackupReason:
    // All is well with a backup.
    Starting Running Succeeded
    // It cannot start.
    ClusterNotFound ClusterUnavailable Hibernated TemplateRefused SecretNotFound ClaimNotFound
    PodRefused PodWaiting RequestFailed
    // It started, and failed.
    BackupFailed JobDeleted
    // Of a schedule.
    Scheduled AsExpected Suspended InvalidSchedule Overdue PruneFailed ClockSkew
}

reasons! {
    /// Of an EtcdRestore. `docs/recovery.md` explains each.
    RestoreReason:
    // All is well.
    Queued Waiting Preparing Starting Restored
    // It cannot start.
    ClusterNotFound Hibernated StaleReplaces HasQuorum NoSurvivor BackupNotFound BackupFailed
    TemplateRefused SecretNotFound ClaimNotFound PodRefused
    // It started, and failed.
    DeliveryFailed PreparationFailed SeedLost Superseded OutcomeUnknown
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
    }
}
