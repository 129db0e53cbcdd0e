//! The part of a report that explains. People and the controller's status read it; of the rules,
//! only those for upkeep, for versions, for choosing a survivor and for a move do.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::fence::Fenced;
use crate::survivor::{LocalState, LogEnd};
use crate::{MemberList, Ordinal, Store, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Details {
    pub etcd_version: Option<Version>,
    /// Why the launcher is not running etcd, when it holds it back.
    pub waiting: Option<String>,
    /// From the leader's pod: why the steward cannot take the next step.
    pub steward: Option<String>,
    /// From the leader's pod: upkeep that is due and that only the user can make possible.
    pub upkeep: Option<String>,
    /// etcd's database, if etcd answers.
    pub store: Option<Store>,
    /// The minor version that the data is written for, such as 3.6.0. etcd 3.5 does not say.
    pub storage_version: Option<Version>,
    /// The minor version of a downgrade that is enabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub downgrade_target: Option<Version>,
    /// A fault of the pod's resources, which is never taken for damage.
    pub fault: Option<Fault>,
    /// How often etcd has exited unasked since the container started.
    pub restarts: u32,
    pub oom_kills: u32,
    pub last_fatal: Option<String>,
    /// The last index in the write-ahead log. It is read only while there is no quorum.
    pub last_index: Option<u64>,
    /// The last index that the log knows to be committed, read together with `last_index`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_index: Option<u64>,
    /// The term of the log's last entry, read together with `last_index`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_term: Option<u64>,
    /// Without a quorum: the member list as this pod's etcd has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub view: Option<MemberList>,
    /// etcd's revision, if it answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    /// Why the data for the mounted roster's restore order could not be prepared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_failure: Option<String>,
    /// It is preparing that data.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_preparing: bool,
    /// In a fenced move: what the source was like when the prepared data was taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fenced: Option<Fenced>,
    /// A Job has just confirmed that it still is.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_vouched: bool,
    /// The size of the data that restores have set aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_bytes: Option<u64>,
    /// The size of the data directory, which shows a learner's progress before it answers.
    pub data_bytes: u64,
    /// The cluster's alarms, such as `NOSPACE`.
    pub alarms: Vec<String>,
    /// The last NOSPACE alarm that this launcher has seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_space: Option<NoSpace>,
    /// Its data differs from a peer's, and it serves no client until a majority of the voters
    /// has shown which of the two is right.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disputed: bool,
    /// The peer URL that the volume's member has, if that is of another StatefulSet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<String>,
    /// Whether etcd's authentication is on, if it has a quorum.
    pub auth_enabled: Option<bool>,
    /// The data that it prepares has auth on if the order says so, and a survivor's whole log. The
    /// launcher of `0f8c866` does neither.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restores_fully: bool,
    /// Unset for the launcher of `0f8c866`, which keeps no users.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<crate::users::Progress>,
    /// The digest of the mounted hints file.
    pub hints: Option<String>,
    pub tls: TlsDigests,
    /// Where this launcher has found its peers.
    pub peers: BTreeMap<Ordinal, IpAddr>,
    /// A random name for this run of the launcher. It tells two pods of one name apart.
    pub instance: Option<String>,
    /// The instance that this launcher takes each peer to be.
    pub peer_instances: BTreeMap<Ordinal, String>,
    /// Changes with the report and the member list, but not with every write. The launcher of
    /// `0f8c866` gives none, and cannot be watched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NoSpace {
    /// In seconds since 1970.
    pub start: i64,
    pub end: Option<i64>,
    /// From a steward: the prefix that was written most before the alarm, and its share in percent.
    pub cause: Option<(String, u8)>,
}

impl Details {
    pub fn local_state(&self, was_voter: bool) -> LocalState {
        let log = self.commit_index.zip(self.last_index);
        let term = self.last_term;
        LocalState {
            log: log.map(|(commit, last)| LogEnd { commit, last, term }),
            view: self.view.clone(),
            was_voter,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    DiskFull,
    OutOfMemory,
    /// The volume is read-only, forbidden to this user, or gives I/O errors.
    VolumeInaccessible,
    #[serde(other)]
    Other,
}

/// Digests of the files under a pod's Secret. Each is unset where that file is not in use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TlsDigests {
    /// The bundle that the running etcd loaded at its start. While etcd is stopped, the mounted
    /// one, which it will load.
    pub loaded_client_ca: Option<String>,
    pub loaded_peer_ca: Option<String>,
    /// Like the bundles, the public key of auth tokens is read only at etcd's start.
    pub loaded_token_key: Option<String>,
    pub mounted_client_ca: Option<String>,
    pub mounted_peer_ca: Option<String>,
    pub mounted_token_key: Option<String>,
    pub client_cert: Option<String>,
    pub peer_cert: Option<String>,
}
