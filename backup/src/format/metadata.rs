//! The names of a backup's two objects, and the small one that describes the other.

use std::fmt;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use membership::{ClusterId, Version};
use serde::{Deserialize, Serialize};

use super::{FORMAT, random};

pub(crate) const TIME: &str = "%Y%m%dT%H%M%S%.3fZ";
const LARGEST: u64 = 1 << 16;
const DAMAGED: &str = "its metadata is damaged";

/// What the two names share. Names sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub time: Timestamp,
    pub cluster: ClusterId,
    /// Not every store can refuse to overwrite, so no name is ever chosen twice.
    chance: u32,
}

impl Name {
    pub const DATA: &str = ".backup";
    pub const METADATA: &str = ".json";
    /// A third object, which a drill leaves.
    pub const VERIFIED: &str = ".verified";

    pub fn new(time: Timestamp, cluster: ClusterId) -> Result<Name> {
        Ok(Name {
            time: Timestamp::from_millisecond(time.as_millisecond())?,
            cluster,
            chance: u32::from_le_bytes(random()?),
        })
    }

    /// None for any file that is not ours.
    pub fn parse(file: &str, suffix: &str) -> Option<Name> {
        let stem = file.strip_suffix(suffix)?;
        let mut fields = stem.split('-');
        let name = Name {
            time: parse_time(fields.next()?)?,
            cluster: fields.next()?.parse().ok()?,
            chance: u32::from_str_radix(fields.next()?, 16).ok()?,
        };
        (name.to_string() == stem).then_some(name)
    }

    pub fn data(self) -> String {
        format!("{self}{}", Name::DATA)
    }

    pub fn metadata(self) -> String {
        format!("{self}{}", Name::METADATA)
    }

    pub fn verified(self) -> String {
        format!("{self}{}", Name::VERIFIED)
    }
}

pub(crate) fn parse_time(text: &str) -> Option<Timestamp> {
    (Offset::UTC.to_timestamp(DateTime::strptime(TIME, text).ok()?)).ok()
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = self.time.strftime(TIME);
        write!(f, "{time}-{}-{:08x}", self.cluster, self.chance)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub format: u8,
    pub time: Timestamp,
    pub cluster_id: ClusterId,
    pub revision: i64,
    pub etcd_version: String,
    /// The minor version inside the data. During a change of version it is not the member's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_version: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    pub encrypted: bool,
    pub snapshot_bytes: u64,
    /// Of the object as it is stored, like `sha256`.
    pub size_bytes: u64,
    pub sha256: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<u32>,
    /// The recorder took it, because its changes had no base.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub base: bool,
    /// As it was just before the snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<AuthState>,
    /// Of the keys as the cluster gave them at this revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

/// It changes with every user, role and password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuthState {
    pub enabled: bool,
    pub revision: u64,
}

impl Metadata {
    /// Before the object is read into memory.
    pub(crate) fn check_length(length: u64) -> Result<()> {
        ensure!(
            length <= LARGEST,
            "{DAMAGED}: it has {length} bytes, and at most {LARGEST} are read"
        );
        Ok(())
    }

    pub(crate) fn parse(json: &[u8]) -> Result<Metadata> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }
        let Versioned { format } = serde_json::from_slice(json).context(DAMAGED)?;
        ensure!(
            format <= FORMAT.into(),
            "it is in format {format}, which needs a newer etcd-launcher"
        );
        serde_json::from_slice(json).context(DAMAGED)
    }
}
