//! Tells from its Lease whether the controller runs.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;

use crate::cluster::{Cluster, namespace};
use crate::kubectl::{self, Kubectl};
use crate::parallel;

const LEASE: &str = "etcd-controller";
/// Selects its Deployment and its pods.
pub const LABEL: &str = "app.kubernetes.io/name=etcd-controller";
pub const USUAL_NAMESPACE: &str = "etcd-system";
const EXPIRY: SignedDuration = SignedDuration::from_secs(10);
/// A little more than the time between two renewals.
const RENEWAL: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Controller {
    Running,
    Down {
        namespace: String,
        since: Option<Timestamp>,
    },
    /// There is no Lease that the user may read.
    Unknown,
}

pub fn look(cluster: &Cluster, kubectl: &Kubectl) -> Controller {
    let first = leases(cluster, kubectl);
    match judge(&[], &first, Timestamp::now()) {
        // This machine's clock may be wrong, or another replica about to take over.
        Controller::Down { .. } => {
            std::thread::sleep(RENEWAL);
            judge(&first, &leases(cluster, kubectl), Timestamp::now())
        }
        verdict @ (Controller::Running | Controller::Unknown) => verdict,
    }
}

pub fn leases(cluster: &Cluster, kubectl: &Kubectl) -> Vec<Lease> {
    let named = format!("--field-selector=metadata.name={LEASE}");
    let list = |scope: &str| {
        let args = ["get", "leases.coordination.k8s.io", "-ojson", &named, scope];
        kubectl::items::<Lease>(&kubectl.run_briefly(&args)?)
    };
    list("--all-namespaces").unwrap_or_else(|_| {
        let scopes = [USUAL_NAMESPACE, &cluster.namespace].map(|it| format!("--namespace={it}"));
        parallel::each(&scopes, |scope| list(scope).unwrap_or_default()).concat()
    })
}

fn renewed(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

/// No object says which of several controllers has a cluster, so any that runs will do.
fn judge(before: &[Lease], leases: &[Lease], now: Timestamp) -> Controller {
    let is_live = |lease: &Lease| {
        let holder = (lease.spec.as_ref()).and_then(|it| it.holder_identity.as_deref());
        let is_recent = renewed(lease).is_some_and(|it| now.duration_since(it).abs() < EXPIRY);
        let has_moved = before.iter().any(|old| {
            old.metadata.namespace == lease.metadata.namespace && renewed(old) != renewed(lease)
        });
        holder.is_some_and(|it| !it.is_empty()) && (is_recent || has_moved)
    };
    if leases.iter().any(is_live) {
        return Controller::Running;
    }
    let last = leases.iter().max_by_key(|lease| renewed(lease));
    last.map_or(Controller::Unknown, |lease| Controller::Down {
        namespace: namespace(&lease.metadata).into(),
        since: renewed(lease),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples::{from, now};

    fn lease(holder: &str, time: &str) -> [Lease; 1] {
        [from(json!({
            "metadata": {"namespace": "ops"},
            "spec": {"holderIdentity": holder, "renewTime": format!("2026-01-02T{time}.000000Z")},
        }))]
    }

    #[test]
    fn a_released_or_expired_lease_means_down() {
        let is_down =
            |leases: &[Lease]| matches!(judge(&[], leases, now()), Controller::Down { .. });
        assert!(!is_down(&lease("a", "02:59:58")));
        assert!(is_down(&lease("", "02:59:58")));
        assert!(is_down(&lease("a", "02:59:00")));
        assert_eq!(judge(&[], &[], now()), Controller::Unknown);
    }

    #[test]
    fn a_lease_that_moves_is_live_under_any_clock() {
        let (before, after) = (lease("a", "01:00:00"), lease("a", "01:00:02"));
        assert_eq!(judge(&before, &after, now()), Controller::Running);
        assert_ne!(judge(&after, &after, now()), Controller::Running);
    }
}
