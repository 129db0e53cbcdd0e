//! What an EtcdRestore itself records of the switch to its new cluster.
//!
//! The switch is a write to the roster, which can be deleted before any status tells of it. So the
//! new ID is first written to the EtcdRestore, and stays until the order is known to be withdrawn.

use kube::ResourceExt;
use membership::Roster;
use membership::restore::{Change, Step, Wait};

use crate::runtime::{Outcome, Scope};
use api::EtcdRestore;

/// An annotation, since a namespace restore drops status. Empty once the order is withdrawn.
const SWITCHES_TO: &str = "etcdlauncher.io/switches-to";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Switch {
    NotBegun,
    /// The roster may have been given this cluster ID.
    Begun(String),
    Done(String),
}

impl Switch {
    pub fn of(restore: &EtcdRestore) -> Switch {
        let told = restore.status.as_ref().and_then(|it| it.cluster_id.clone());
        told.map_or_else(|| Switch::noted(restore), Switch::Done)
    }

    /// Without status, in which a failure has the ID of a switch that only began.
    pub fn noted(restore: &EtcdRestore) -> Switch {
        let noted = restore.annotations().get(SWITCHES_TO);
        (noted.filter(|id| !id.is_empty()).cloned()).map_or(Switch::NotBegun, Switch::Begun)
    }

    /// A roster that lacks the ID proves nothing: it may have been made anew from an old status.
    pub fn confirmed_by(self, roster: &Roster) -> Switch {
        let mut ids = roster.cluster_id.iter().chain(&roster.replaced);
        match self {
            Switch::Begun(id) if ids.any(|it| it.to_string() == id) => Switch::Done(id),
            Switch::NotBegun | Switch::Begun(_) | Switch::Done(_) => self,
        }
    }

    /// For an order that is not seen to have switched. A write that failed may yet have been
    /// applied, so a switch that has begun is either repeated or, by another write, ruled out.
    pub fn allows(&self, step: &Result<Step, Wait>) -> bool {
        match (self, step) {
            (Switch::NotBegun | Switch::Done(_), _) => true,
            (Switch::Begun(id), Ok(Step::WriteRoster { roster, change })) => {
                *change == Change::Switched
                    && roster.cluster_id.is_some_and(|it| it.to_string() == *id)
            }
            (Switch::Begun(_), Ok(Step::Refuse(_)) | Err(_)) => false,
        }
    }

    pub fn cluster_id(self) -> Option<String> {
        match self {
            Switch::NotBegun => None,
            Switch::Begun(id) | Switch::Done(id) => Some(id),
        }
    }

    /// What a failure means for the data.
    pub fn consequence(&self) -> String {
        match self {
            Switch::NotBegun => "nothing was replaced".into(),
            Switch::Begun(id) => format!(
                "this restore had begun to switch to the new cluster {id}, and may have replaced the data"
            ),
            Switch::Done(id) => format!("this restore has replaced the cluster with {id}"),
        }
    }
}

/// Whether the restore now names `cluster_id` as the one that it switches to.
pub async fn note(
    scope: Scope<'_>,
    restore: &EtcdRestore,
    cluster_id: Option<String>,
    out: &mut Outcome,
) -> bool {
    if Switch::of(restore).cluster_id() == cluster_id {
        return true;
    }
    let (store, id) = (&scope.cache.restores, cluster_id.unwrap_or_default());
    let written = scope.calls.annotate(store, restore, SWITCHES_TO, &id).await;
    out.check(written).is_some()
}

#[cfg(test)]
mod tests {
    use membership::restore::Refusal;
    use serde_json::{Value, json};

    use super::super::update::Update;
    use super::*;

    fn restore(noted: &str, status: Value) -> EtcdRestore {
        let restore = json!({
            "apiVersion": "etcdlauncher.io/v1alpha1", "kind": "EtcdRestore",
            "metadata": {"annotations": {SWITCHES_TO: noted}},
            "spec": {"clusterName": "demo", "replaces": "c1", "source": {"type": "Empty"}},
            "status": status,
        });
        serde_json::from_value(restore).unwrap()
    }

    fn roster(id: &str) -> Roster {
        let roster =
            json!({"version": 1, "generation": 2, "size": 1, "clusterId": id, "replaced": ["c0"]});
        Roster::parse(roster.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn a_failure_names_the_new_cluster_from_the_moment_that_the_switch_begins() {
        for (noted, told, id, words) in [
            ("", json!(null), None, "nothing was replaced"),
            ("c2", json!(null), Some("c2"), "may have replaced"),
            ("c2", json!({"clusterId": "c2"}), Some("c2"), "has replaced"),
            ("", json!({"clusterId": "c2"}), Some("c2"), "has replaced"),
        ] {
            let restore = restore(noted, told);
            let status = Update::failed(
                Switch::of(&restore),
                api::RestoreReason::Superseded,
                "cause",
            )
            .status(&restore);
            assert_eq!(status.cluster_id.as_deref(), id);
            assert!(status.conditions[0].message.contains(words), "{status:?}");
        }
    }

    #[test]
    fn a_roster_can_confirm_a_switch_but_not_rule_it_out() {
        let seen = |id: &str| Switch::Begun(id.into()).confirmed_by(&roster("c1"));
        assert_eq!(seen("c0"), Switch::Done("c0".into()));
        assert_eq!(seen("c1"), Switch::Done("c1".into()));
        assert_eq!(seen("c2"), Switch::Begun("c2".into()));
    }

    #[test]
    fn a_switch_that_has_begun_allows_only_its_own_repetition() {
        let switch_to = |id| {
            let (roster, change) = (roster(id), Change::Switched);
            Ok(Step::WriteRoster { roster, change })
        };
        let begun = Switch::Begun("c2".into());
        assert!(begun.allows(&switch_to("c2")));
        for step in [
            switch_to("c3"),
            Ok(Step::Refuse(Refusal::HasQuorum)),
            Err(Wait::NoSeed),
        ] {
            assert!(!begun.allows(&step) && Switch::NotBegun.allows(&step));
        }
    }
}
