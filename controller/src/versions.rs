//! Which etcd version the pods are to run, judged against what the voters have run.

use membership::{Version, VersionError, downgrade};

use crate::observed::Reports;
use crate::runtime::with_cause;

pub const DEFAULT: Version = Version::new(3, 6, 17);
pub const DEFAULT_REPOSITORY: &str = "gcr.io/etcd-development/etcd";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub version: Version,
    /// Why `version` is not the one in the spec.
    pub refusal: Option<VersionError>,
}

/// While one voter is still on the older minor, etcd has not moved its data format, so an upgrade
/// can be taken back until then.
pub fn choose(wanted: Option<&str>, running: &[Version]) -> Choice {
    let held = running.iter().max().copied().unwrap_or(DEFAULT);
    let checked = wanted.map_or(Ok(held), |wanted| {
        let wanted: Version = wanted.parse()?;
        running
            .iter()
            .min()
            .unwrap_or(&wanted)
            .check_change(wanted)?;
        if held > wanted && !running.is_empty() {
            held.check_change(wanted)?;
        }
        Ok(wanted)
    });
    match checked {
        Ok(version) => Choice {
            version,
            refusal: None,
        },
        Err(refusal) => Choice {
            version: held,
            refusal: Some(refusal),
        },
    }
}

/// What a downgrade to `target` waits for, if an older etcd could not yet start on every member.
pub fn downgrade_wait(target: Version, reports: &Reports) -> Option<String> {
    let start = format!("preparing the downgrade to etcd {target}");
    let Some(list) = &reports.list else {
        return Some(format!("{start}: waiting for a quorum"));
    };
    let prepared = downgrade::prepared_members(target, list, &reports.pods, &reports.details);
    let all = list.members.len();
    (prepared < all).then(|| {
        let text = format!("{start}: {prepared} of {all} members have rewritten their data for it");
        with_cause(&text, reports.steward_waiting())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(wanted: Option<&str>, running: &[&str]) -> (String, bool) {
        let running: Vec<_> = running
            .iter()
            .map(|version| version.parse().unwrap())
            .collect();
        let choice = choose(wanted, &running);
        (choice.version.to_string(), choice.refusal.is_some())
    }

    #[test]
    fn an_unset_version_is_what_runs_or_else_the_default() {
        assert_eq!(outcome(None, &[]), (DEFAULT.to_string(), false));
        assert_eq!(outcome(None, &["3.5.36"]), ("3.5.36".into(), false));
        assert_eq!(outcome(None, &["3.6.17", "3.7.4"]), ("3.7.4".into(), false));
    }

    #[test]
    fn the_next_minor_waits_for_the_last_voter() {
        assert_eq!(
            outcome(Some("3.7.4"), &["3.6.17", "3.5.36"]),
            ("3.6.17".into(), true)
        );
        assert_eq!(
            outcome(Some("3.7.4"), &["3.6.17", "3.6.17"]),
            ("3.7.4".into(), false)
        );
    }

    #[test]
    fn a_downgrade_skips_no_minor_on_any_voter() {
        assert_eq!(
            outcome(Some("3.5.36"), &["3.6.17", "3.5.36"]),
            ("3.5.36".into(), false)
        );
        assert_eq!(
            outcome(Some("3.5.36"), &["3.6.17"]),
            ("3.5.36".into(), false)
        );
        assert!(outcome(Some("3.5.36"), &["3.6.17", "3.7.4"]).1);
    }
}
