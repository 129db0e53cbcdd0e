//! What the pods are to be, and whether a live one is out of date.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use membership::Version;
use serde_json::Value;

use crate::pods;
use api::names::{FIELDS, LAUNCHER_IMAGE, SETTINGS};

#[derive(Clone)]
pub struct WantedPods {
    /// The pod template. Unset while a change is held, and the StatefulSet keeps the one it has.
    pub template: Option<Value>,
    /// A digest of the settings that only a restart can change.
    pub settings: String,
    /// The same, field by field.
    pub fields: String,
    pub launcher_image: String,
    /// The user has named the launcher's image.
    pub launcher_is_chosen: bool,
    /// For the roster. It is older than the template's while a downgrade is being prepared.
    pub version: Option<Version>,
}

impl WantedPods {
    pub fn outdates(&self, pod: &Pod) -> bool {
        // A launcher that nobody asked for replaces only one that does not run.
        let launcher_counts = self.launcher_is_chosen || !pods::is_running(pod);
        pod.annotations().get(SETTINGS) != Some(&self.settings)
            || (launcher_counts && self.has_another_launcher(pod))
    }

    /// What has changed, for a pod that it [outdates](Self::outdates).
    pub fn changes(&self, pod: &Pod) -> BTreeSet<String> {
        let mut changed = BTreeSet::new();
        if pod.annotations().get(SETTINGS) != Some(&self.settings) {
            if let Some(old) = pod
                .annotations()
                .get(FIELDS)
                .filter(|_| !self.fields.is_empty())
            {
                let [old, new] = [old, &self.fields].map(|it| BTreeSet::from_iter(it.split(',')));
                let entries = old
                    .symmetric_difference(&new)
                    .filter_map(|it| it.split_once('='));
                changed.extend(entries.map(|(name, _)| name.to_owned()));
            }
            if changed.is_empty() {
                changed.insert("spec".into());
            }
        }
        if self.has_another_launcher(pod) && (self.launcher_is_chosen || changed.is_empty()) {
            changed.insert("launcherImage".into());
        }
        changed
    }

    pub fn has_another_launcher(&self, pod: &Pod) -> bool {
        pod.annotations().get(LAUNCHER_IMAGE) != Some(&self.launcher_image)
    }
}
