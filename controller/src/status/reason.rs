//! The words that conditions and members give as their reason. `docs/api.md` explains each.

use crate::reasons::reasons;

reasons! {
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
    // A member is on its way.
    PodMissing Pending Joining Leaving Terminating NotReady NoQuorum
    // Something is wrong with a member.
    Unschedulable ContainerFailing NodeDown Evicted Unreachable VolumeLost VolumeDamaged
    VolumeUnusable ForeignData DiskFull OutOfMemory EtcdFailing Disputed;
    /// A word of the certificate logic.
    Certificates
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub reason: Reason,
    pub message: String,
}

impl Note {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Note {
        Note {
            reason,
            message: super::brief(message.as_ref()),
        }
    }
}
