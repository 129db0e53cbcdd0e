//! The roster: what is wanted of a cluster.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::format::{self, FormatError, FormatVersion};
use crate::{ClusterId, MemberId, Ordinal, Version};

/// The most members a cluster can have.
pub const MAX_SIZE: u8 = 9;

/// The pod that founds a new cluster.
pub const SEED: Ordinal = Ordinal(0);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Roster {
    #[serde(default)]
    pub version: FormatVersion,
    /// The roster's tag. It rises with each write, so that equal rosters are the same roster.
    #[serde(default)]
    pub generation: u64,
    /// The pods below this ordinal are to be voters.
    #[serde(deserialize_with = "size")]
    pub size: u8,
    /// The pin. While it is set, no cluster is founded and no other cluster's data runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<ClusterId>,
    /// Set by the controller until it has pinned an ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<Seed>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "evictions", deserialize_with = "format::blank_as_empty")]
    pub dead_members: Vec<DeadMember>,
    /// The clusters that restores have replaced. Their members never run again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "format::blank_as_empty")]
    pub replaced: Vec<ClusterId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<Restore>,
    /// Whether etcd's authentication is to be on. Unset leaves it as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth: Option<bool>,
    /// The version that the members are to run. If it is an older minor version than their data's,
    /// the steward enables a downgrade.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd_version: Option<Version>,
    #[serde(default)]
    pub upkeep: Automatic,
    /// The size that was asked for each volume, whose file system may be larger.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume_bytes: Option<u64>,
}

/// The order to start a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seed {
    /// The pods below this ordinal had claims already, so they must report empty even if they
    /// are at or above the size.
    #[serde(default)]
    pub pods: u8,
    /// The cluster starts from a backup, by a restore order, and is not founded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_backup: bool,
}

/// The order to prepare a new cluster's data, and then to start it in the pinned one's place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Restore {
    /// No two orders share it.
    pub id: String,
    /// The UID of what asked for it.
    pub request: String,
    pub source: Source,
    pub seed: Ordinal,
    /// The highest revision that the old cluster was seen to have served.
    #[serde(default)]
    pub served: i64,
    /// The old cluster was last seen with authentication on, so the new one starts with it on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub auth: bool,
    /// The pin is the new cluster's, and the order can no longer be withdrawn.
    #[serde(default)]
    pub switched: bool,
    /// From the switch on: the name of the backup that the data was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Source {
    /// A snapshot that is delivered to the seed.
    Backup,
    /// The same, of another etcd that is only read.
    Copy,
    /// The same, of another etcd that is fenced.
    Move,
    /// The seed's own data.
    Survivor,
    Empty,
    /// A source of a later release, which this one does not prepare.
    #[serde(other)]
    Unknown,
}

impl Source {
    /// A Job sends its snapshot to the seed.
    pub fn is_delivered(self) -> bool {
        matches!(self, Source::Backup | Source::Copy | Source::Move)
    }
}

/// The order to give up a pod whose node is dead, or whose volume is outdated. While it stands, that
/// pod does not join.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeadMember {
    pub pod: Ordinal,
    /// The member to remove, if the pod has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<MemberId>,
    /// The UID of the claim to delete; with ephemeral storage, of the pod.
    pub claim: String,
    /// The member is out, and the replacement can no longer be withdrawn.
    #[serde(default)]
    pub out: bool,
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    u8::deserialize(deserializer).map_err(|_| {
        de::Error::custom(format_args!(
            "it must be a whole number from 1 to {MAX_SIZE}"
        ))
    })
}

/// The top level of a roster that a person has written. A misspelt pin would protect nothing, so any
/// spelling of its name counts, and if `STRICT`, a field that means nothing is refused.
struct ByHand<const STRICT: bool> {
    pin: Option<ClusterId>,
}

const OTHER_FIELDS: [&str; 11] = [
    "size",
    "upkeep",
    "etcdVersion",
    "volumeBytes",
    "auth",
    "evictions",
    "replaced",
    "restore",
    "seed",
    "generation",
    "version",
];

impl<'de, const STRICT: bool> Deserialize<'de> for ByHand<STRICT> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ByHand { pin: None })
    }
}

impl<'de, const STRICT: bool> de::Visitor<'de> for ByHand<STRICT> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a roster")
    }

    fn visit_map<M: de::MapAccess<'de>>(mut self, mut fields: M) -> Result<Self, M::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            if name
                .replace(['-', '_', ' '], "")
                .eq_ignore_ascii_case("clusterId")
            {
                let pin = fields.next_value::<Option<ClusterId>>()?;
                if self.pin.zip(pin).is_some_and(|(one, other)| one != other) {
                    return Err(de::Error::custom("clusterId is given twice"));
                }
                self.pin = self.pin.or(pin);
            } else if !STRICT || OTHER_FIELDS.contains(&name.as_str()) {
                fields.next_value::<de::IgnoredAny>()?;
            } else {
                return Err(de::Error::custom(format_args!(
                    "{name:.40?} is no field of a roster, which has clusterId, {}",
                    OTHER_FIELDS[..5].join(", ")
                )));
            }
        }
        Ok(self)
    }
}

impl Roster {
    /// What a user writes for a cluster without a controller.
    pub fn of_size(size: u8) -> Roster {
        Roster {
            version: FormatVersion,
            generation: 0,
            size,
            cluster_id: None,
            seed: None,
            dead_members: Vec::new(),
            replaced: Vec::new(),
            restore: None,
            auth: None,
            etcd_version: None,
            upkeep: Automatic::default(),
            volume_bytes: None,
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Roster, FormatError> {
        let mut roster: Roster = format::parse_yaml(bytes)?;
        // The controller always writes a generation, and may be of a later release with more fields.
        if roster.generation == 0 {
            roster.cluster_id = format::parse_yaml::<ByHand<true>>(bytes)?.pin;
        } else if roster.cluster_id.is_none() {
            roster.cluster_id = format::parse_yaml::<ByHand<false>>(bytes)?.pin;
        }
        if !(1..=MAX_SIZE).contains(&roster.size) {
            let size = roster.size;
            return Err(FormatError(format!(
                "size is {size}; it must be from 1 to {MAX_SIZE}"
            )));
        }
        Ok(roster)
    }

    pub fn render(&self) -> String {
        format::render(self)
    }

    /// Whether the two order the same membership. A launcher of an earlier release drops the
    /// fields that it does not know, so the rosters in reports are never compared whole.
    pub fn matches(&self, other: &Roster) -> bool {
        let key = |roster: &Roster| {
            (
                roster.generation,
                roster.size,
                roster.cluster_id,
                roster.seed.map(|seed| seed.pods),
            )
        };
        key(self) == key(other) && self.dead_members == other.dead_members
    }

    /// A controller is starting this cluster and has not recorded its ID yet.
    pub fn awaits_pin(&self) -> bool {
        self.seed.is_some() && self.cluster_id.is_none()
    }

    /// The cluster has yet to start, and is to do so from a backup.
    pub fn awaits_backup(&self) -> bool {
        self.awaits_pin() && self.seed.is_some_and(|seed| seed.from_backup)
    }

    /// The order that `pod` is to prepare data for, while nothing has been replaced yet.
    pub fn order_for(&self, pod: Ordinal) -> Option<&Restore> {
        (self.restore.as_ref()).filter(|order| order.seed == pod && !order.switched)
    }

    /// The pin names another cluster than this one.
    pub fn excludes(&self, cluster: ClusterId) -> bool {
        self.cluster_id.is_some_and(|pinned| pinned != cluster)
    }

    /// The pod is to be a member.
    pub fn wants(&self, pod: Ordinal) -> bool {
        pod.0 < self.size
            && !self
                .dead_members
                .iter()
                .any(|dead_member| dead_member.pod == pod)
    }

    /// How many pods have a say in whether a cluster exists already.
    pub fn witnesses(&self) -> u8 {
        self.size.max(self.seed.map_or(0, |seed| seed.pods))
    }
}

/// Which maintenance the steward does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Automatic {
    pub defragment: bool,
    /// Compact and defragment under a NOSPACE alarm, and clear it if that frees enough.
    pub clear_no_space: bool,
}

impl Default for Automatic {
    fn default() -> Automatic {
        Automatic {
            defragment: true,
            clear_no_space: true,
        }
    }
}
