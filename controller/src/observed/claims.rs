//! How the claims compare with `spec.storage`.
//!
//! A claim is outdated only by an edit: it records what the spec asked of it, and one that was made
//! or expanded by hand stays as it is.

use api::names::{CANNOT_EXPAND, SPARE_LABEL, STORAGE};
use api::{EtcdClusterSpec, Quantity};
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::ResourceExt;
use membership::upkeep::fitting_quota;
use membership::{Ordinal, storage};

use super::Observed;
use crate::{pods, render};

pub fn class(claim: &Claim) -> Option<&str> {
    claim.spec.as_ref()?.storage_class_name.as_deref()
}

pub fn request(claim: &Claim) -> Option<&str> {
    let requests = claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?;
    Some(&requests.get("storage")?.0)
}

fn bytes(quantity: Option<&str>) -> Option<u64> {
    Quantity::Text(quantity?.into()).bytes()
}

/// It has never had a volume.
pub fn is_pending(claim: &Claim) -> bool {
    claim
        .spec
        .as_ref()
        .is_some_and(|it| it.volume_name.is_none())
        && !pods::is_bound(claim)
}

pub fn is_short(claim: &Claim, spec: &EtcdClusterSpec) -> bool {
    bytes(request(claim)) < render::volume_bytes(spec)
}

/// Whether it has to be replaced even if it can grow.
pub fn is_of_another_kind(claim: &Claim, spec: &EtcdClusterSpec) -> bool {
    let asked = claim.annotations().get(STORAGE);
    let Some((asked_class, asked_size)) = asked.and_then(|it| it.split_once('/')) else {
        return false;
    };
    let has_another_class = match spec.storage.storage_class_name.as_deref() {
        Some(wanted) => asked_class != wanted && class(claim) != Some(wanted),
        None => !asked_class.is_empty(),
    };
    has_another_class
        || bytes(Some(asked_size)).min(bytes(request(claim))) > render::volume_bytes(spec)
}

pub fn is_outdated(claim: &Claim, spec: &EtcdClusterSpec) -> bool {
    let marks = claim.annotations();
    let cannot_grow = marks.contains_key(CANNOT_EXPAND) || is_pending(claim);
    is_of_another_kind(claim, spec)
        || (marks.contains_key(STORAGE) && cannot_grow && is_short(claim, spec))
}

/// It is outdated and holds nothing, so it is deleted and made again.
pub fn is_to_be_remade(claim: &Claim, spec: &EtcdClusterSpec) -> bool {
    is_pending(claim) && is_outdated(claim, spec)
}

impl Observed<'_> {
    pub fn claim_template(&self) -> Option<&Claim> {
        let set = self.view.stateful_set.as_ref()?.spec.as_ref()?;
        set.volume_claim_templates.as_ref()?.first()
    }

    /// Whether the StatefulSet makes the claims that the spec asks for.
    pub fn has_claim_template(&self) -> bool {
        self.claim_template().is_some_and(|it| {
            class(it) == self.spec.storage.storage_class_name.as_deref()
                && bytes(request(it)) == render::volume_bytes(self.spec)
        })
    }

    /// Those that have a volume.
    pub fn outdated_claims(&self) -> Vec<Ordinal> {
        let mut claims = Vec::from_iter(&self.view.claims);
        claims.retain(|(_, it)| is_outdated(it, self.spec) && !is_pending(it));
        claims.into_iter().map(|(pod, _)| *pod).collect()
    }

    pub fn has_spare(&self) -> bool {
        let claim = self.view.claims.get(&Ordinal(self.cluster_size()));
        claim.is_some_and(|it| it.labels().contains_key(SPARE_LABEL))
    }

    /// How many members have yet to move to other volumes, unless no move is under way.
    pub fn members_to_move(&self) -> Option<usize> {
        let outdated = self.outdated_claims().into_iter();
        let count = outdated.filter(|pod| pod.0 < self.cluster_size()).count();
        (count > 0 || self.has_spare()).then_some(count)
    }

    /// Why the members may not move to the volumes that the spec asks for.
    pub fn storage_refusal(&self) -> Option<String> {
        let (size, wanted) = (
            render::claim_size(self.spec),
            render::volume_bytes(self.spec)?,
        );
        let outdated = self.outdated_claims();
        let mut members = (self.reports.details.iter()).filter(|(pod, _)| outdated.contains(pod));
        if let Some((pod, _)) = members.find(|(_, it)| it.kept_bytes.is_some()) {
            return Some(format!(
                "the volume of {} holds data that a restore has set aside, which would go with it; run `kubectl etcd release`",
                self.names.pod(pod)
            ));
        }
        self.lowers_storage().then_some(())?;
        let stores = self.reports.details.values().filter_map(|it| it.store);
        let (store, room) = (
            stores.max_by_key(|it| it.size)?,
            fitting_quota(wanted) / 10 * 9,
        );
        (store.size > room).then(|| {
            format!(
                "storage.size {size} has room for a database of {room} bytes, but a member's has {} bytes, {} of them in use; \
                 give a larger size, or first delete keys, compact and defragment",
                store.size, store.in_use
            )
        })
    }

    /// Whether a volume that may hold data is larger than the spec asks for.
    pub fn lowers_storage(&self) -> bool {
        let is_larger =
            |it: &Claim| !is_pending(it) && bytes(request(it)) > render::volume_bytes(self.spec);
        let mut claims = self
            .view
            .claims
            .iter()
            .filter(|(pod, _)| pod.0 < self.cluster_size());
        self.pin().is_some() && claims.any(|(_, it)| is_larger(it))
    }

    /// The size for the roster, from which the members take their quota. It is lowered only once the
    /// data is seen to fit.
    pub fn volume_bytes(&self) -> Option<u64> {
        let (wanted, held) = (
            render::volume_bytes(self.spec),
            self.view.roster().and_then(|it| it.volume_bytes),
        );
        let is_measured =
            (self.reports.details.values()).any(|it| it.store.is_some_and(|it| it.size > 0));
        let is_held = held > wanted
            && self.lowers_storage()
            && (!is_measured || self.storage_refusal().is_some());
        if is_held { held } else { wanted }
    }

    /// Whether new claims may be made as the spec asks.
    pub fn is_storage_accepted(&self) -> bool {
        self.volume_bytes() == render::volume_bytes(self.spec)
    }

    pub fn with_storage<T>(&self, rule: impl FnOnce(storage::Observation<'_>) -> T) -> T {
        let mut unready = self.deleted_claims();
        let pods = self.view.pods.iter();
        unready.extend(
            pods.filter(|(_, it)| self.is_leaving(it) || !pods::is_ready(it))
                .map(|(pod, _)| pod),
        );
        let outdated = &self.outdated_claims();
        rule(storage::Observation {
            size: self.cluster_size(),
            outdated,
            has_template: !outdated.is_empty()
                && self.has_claim_template()
                && self.is_storage_accepted()
                && self.storage_refusal().is_none(),
            has_spare: self.has_spare(),
            unready: &unready,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn outdated(asked: Option<&str>, (class, size): (&str, &str), storage: Value) -> bool {
        let marks = asked.map(|it| json!({STORAGE: it}));
        let claim = json!({
            "metadata": {"annotations": marks},
            "spec": {"storageClassName": class, "volumeName": "v", "resources": {"requests": {"storage": size}}},
        });
        let spec = serde_json::from_value(json!({"storage": storage})).unwrap();
        is_outdated(&serde_json::from_value(claim).unwrap(), &spec)
    }

    #[test]
    fn only_an_edit_outdates_a_claim() {
        let (fast, small) = (json!({"storageClassName": "fast"}), json!({"size": "1Gi"}));
        assert!(outdated(Some("/8Gi"), ("slow", "8Gi"), fast.clone()));
        assert!(outdated(Some("fast/8Gi"), ("fast", "8Gi"), json!({})));
        assert!(outdated(Some("/8Gi"), ("slow", "8Gi"), small.clone()));

        // The default class is named, a claim grows in place, or someone has expanded or made it.
        assert!(!outdated(Some("/8Gi"), ("fast", "8Gi"), fast.clone()));
        assert!(!outdated(Some("/1Gi"), ("slow", "1Gi"), json!({})));
        assert!(!outdated(Some("/1024Mi"), ("slow", "50Gi"), small));
        assert!(!outdated(Some("/1Gi"), ("slow", "50Gi"), json!({})));
        assert!(!outdated(None, ("slow", "50Gi"), fast));
    }
}
