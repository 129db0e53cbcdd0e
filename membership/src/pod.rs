//! A pod's state, as the rules read it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ClusterId, Identity, Ordinal, Roster};

/// The part of a report that the rules read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pod {
    pub volume: Volume,
    pub etcd: Etcd,
    /// The roster mounted in the pod, if it could be read.
    #[serde(default)]
    pub roster: Option<Roster>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepared: Option<Prepared>,
}

/// A new cluster's data, complete and never run, beside what the volume holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Prepared {
    /// The ID of the restore order that it was made for.
    pub order: String,
    pub cluster: ClusterId,
    /// The name of the backup that it was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
}

/// The pods that answered under the right name. One that is absent is unknown, never empty.
pub type Pods = BTreeMap<Ordinal, Pod>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "state")]
pub enum Volume {
    Empty,
    Member(Identity),
    /// `identity` is unknown when the damage is in the log that holds it.
    Damaged {
        identity: Option<Identity>,
        damage: Damage,
    },
    /// It cannot be read, or is empty and cannot be written. That is neither empty nor damaged.
    Unusable,
    /// A state of a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Damage {
    Wal,
    Database,
    /// The log is shorter than this member has acknowledged.
    RolledBack,
    /// Its key space hashes differently from a peer's. Either of the two may be the wrong one.
    Inconsistent,
    /// etcd joined under another ID than the learner's that it was started as.
    WrongIdentity,
    /// It is written for a later etcd than the pod's, which the roster wants.
    TooNew,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "state")]
pub enum Etcd {
    Stopped,
    /// The process runs and does not answer clients.
    Starting,
    Learner {
        applied: u64,
    },
    /// `quorum`: it has just completed a linearizable read.
    Voter {
        leading: bool,
        quorum: bool,
    },
    /// The pod is terminating.
    Stopping,
    /// A state of a later release.
    #[serde(other)]
    Unknown,
}

impl Volume {
    pub fn identity(self) -> Option<Identity> {
        match self {
            Volume::Member(identity) => Some(identity),
            Volume::Damaged { identity, .. } => identity,
            Volume::Empty | Volume::Unusable | Volume::Unknown => None,
        }
    }

    pub fn cluster(self) -> Option<ClusterId> {
        self.identity().map(|identity| identity.cluster)
    }

    pub(crate) fn is_usable(self) -> bool {
        match self {
            Volume::Empty | Volume::Member(_) | Volume::Damaged { .. } => true,
            Volume::Unusable | Volume::Unknown => false,
        }
    }

    /// One word for status.
    pub fn state(self) -> &'static str {
        match self {
            Volume::Empty => "Empty",
            Volume::Member(_) => "Member",
            Volume::Damaged { .. } => "Damaged",
            Volume::Unusable => "Unusable",
            Volume::Unknown => "Unknown",
        }
    }
}

impl Pod {
    /// Its etcd is a voter with intact data that has just reached a quorum.
    pub fn serves(&self) -> bool {
        matches!(self.volume, Volume::Member(_))
            && matches!(self.etcd, Etcd::Voter { quorum: true, .. })
    }

    /// An etcd that is starting on an empty volume may be about to write a cluster's data.
    pub(crate) fn is_empty(&self) -> bool {
        self.volume == Volume::Empty && self.etcd == Etcd::Stopped
    }

    pub fn leads(&self) -> bool {
        matches!(self.etcd, Etcd::Voter { leading: true, .. })
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Damage::Wal => "its write-ahead log is missing or broken",
            Damage::Database => "its database is missing or broken",
            Damage::RolledBack => "its volume was put back to an older state",
            Damage::Inconsistent => "its data differs from another member's",
            Damage::WrongIdentity => "it joined under an unexpected member ID",
            Damage::TooNew => "its data is written for a later version of etcd",
            Damage::Other => "its data is damaged",
        })
    }
}
