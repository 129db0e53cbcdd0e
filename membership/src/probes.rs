//! The answers to the kubelet's probes.

use crate::{Pod, Volume};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unready {
    #[error("the volume holds no intact member")]
    NoMember,
    #[error("the volume holds a member of another cluster or pod")]
    Foreign,
    #[error("the controller has not pinned the cluster ID yet")]
    NotPinned,
    #[error("etcd is not a voter that completes a linearizable read")]
    NotServing,
}

/// `at_home`: etcd's member list has the volume's member under this pod's name.
pub fn readiness(pod: &Pod, at_home: bool) -> Result<(), Unready> {
    let Volume::Member(identity) = pod.volume else {
        return Err(Unready::NoMember);
    };
    let roster = pod.roster.as_ref();
    if roster.is_some_and(|roster| roster.excludes(identity.cluster)) {
        Err(Unready::Foreign)
    } else if !pod.serves() {
        Err(Unready::NotServing)
    } else if !at_home {
        Err(Unready::Foreign)
    } else if roster.is_some_and(|roster| roster.awaits_pin()) {
        Err(Unready::NotPinned)
    } else {
        Ok(())
    }
}

/// What a launcher knows of its running etcd when the kubelet asks for liveness.
#[derive(Clone, Copy, Debug)]
pub struct Liveness {
    /// This process has served clients.
    pub has_served: bool,
    /// It answers a local read, which needs no quorum.
    pub answers: bool,
    /// It is defragmenting or loading a snapshot, and both block reads.
    pub busy: bool,
}

impl Liveness {
    /// Only a stuck etcd fails liveness: a restart cures nothing else.
    pub fn is_stuck(self) -> bool {
        self.has_served && !self.answers && !self.busy
    }
}
