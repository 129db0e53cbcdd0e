//! What the steward knows of versions, so that a member can join at any point of a change.
//!
//! etcd refuses a joiner that is older than the cluster, and while a downgrade is enabled it
//! refuses every joiner (3.6 and 3.7). But it keeps the cluster's version for as long as a listed
//! member is silent or runs that version. So the steward enables the downgrade, adds the learner,
//! and cancels the downgrade again before the learner starts.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Damage, Details, MemberList, Ordinal, Pods, Roster, Version, Volume};

/// A call to etcd's downgrade API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Downgrade {
    /// Makes every member rewrite its data for this minor version.
    Enable(Version),
    Cancel,
}

/// All of these are minor versions, such as 3.6.0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Versions {
    /// The newest that a voter's data is written for. etcd 3.5 does not say.
    pub data: Option<Version>,
    /// That of a downgrade which is enabled. etcd ends one by itself once every member runs it.
    pub target: Option<Version>,
    /// That of the etcd in each pod that answers.
    pub pods: BTreeMap<Ordinal, Version>,
}

impl Versions {
    pub fn of(list: &MemberList, details: &BTreeMap<Ordinal, Details>) -> Versions {
        let voters = list.voters().filter_map(|voter| details.get(&voter.pod?));
        let binary = |it: &Details| it.etcd_version.map(Version::minor_only);
        Versions {
            data: voters.clone().filter_map(|it| it.storage_version).max(),
            target: voters.filter_map(|it| it.downgrade_target).max(),
            pods: (details.iter())
                .filter_map(|(pod, it)| Some((*pod, binary(it)?)))
                .collect(),
        }
    }

    /// The pod's etcd could not read the cluster's data.
    pub(crate) fn is_too_old(&self, pod: Ordinal) -> bool {
        (self.pods.get(&pod).zip(self.data)).is_some_and(|(binary, data)| *binary < data)
    }

    /// `is_joining`: the list has a learner that has yet to start.
    pub(crate) fn next(&self, roster: &Roster, is_joining: bool) -> Option<Downgrade> {
        let wanted = roster.etcd_version.map(Version::minor_only);
        match self.target {
            Some(target) => (is_joining || wanted > Some(target)).then_some(Downgrade::Cancel),
            None if is_joining => None,
            None => (wanted.filter(|wanted| Some(*wanted) < self.data)).map(Downgrade::Enable),
        }
    }
}

/// Whether a member whose etcd refuses its data as too new is to be replaced. No downgrade can go on
/// while it is down. Any other etcd than the roster's is a mistake, and the data waits for the right one.
pub fn replaces_newer_data(roster: &Roster, binary: Version) -> bool {
    roster.etcd_version.map(Version::minor_only) == Some(binary.minor_only())
}

/// Whether the pods must return to the newer etcd, and prepare the downgrade again.
///
/// While a downgrade is cancelled, the data moves on if every member still runs the newer etcd. A pod
/// that restarts just then cannot read it, and without a quorum its member cannot be replaced.
pub fn starts_over(pods: &Pods, list: Option<&MemberList>) -> bool {
    let is_too_new = |volume| {
        matches!(
            volume,
            Volume::Damaged {
                damage: Damage::TooNew,
                ..
            }
        )
    };
    list.is_none() && pods.values().any(|pod| is_too_new(pod.volume))
}

impl fmt::Display for Downgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Downgrade::Enable(to) => write!(f, "enable a downgrade to {}.{}", to.major, to.minor),
            Downgrade::Cancel => f.write_str("cancel etcd's downgrade"),
        }
    }
}

/// How many members have rewritten their data for `target`. An older etcd may start once all have.
pub fn prepared_members(
    target: Version,
    list: &MemberList,
    pods: &Pods,
    details: &BTreeMap<Ordinal, Details>,
) -> usize {
    let is_prepared = |pod| {
        // Under an earlier roster, the steward may be about to cancel an earlier downgrade.
        let told = pods.get(&pod)?.roster.as_ref()?.etcd_version? == target;
        // Just after an upgrade the data is still the older version's, and about to move on.
        let (details, minor) = (details.get(&pod)?, target.minor_only());
        Some(told && details.downgrade_target? == minor && details.storage_version? == minor)
    };
    let members = list.members.iter();
    members
        .filter(|it| it.pod.and_then(is_prepared) == Some(true))
        .count()
}
