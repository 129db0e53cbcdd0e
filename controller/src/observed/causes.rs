//! Asks Kubernetes why a member's pod is not made, placed or started, or its volume not grown.

use jiff::Timestamp;
use kube::ResourceExt;
use membership::Ordinal;

use super::Observed;
use crate::pods;
use crate::runtime::Scope;
use crate::runtime::causes::Cause;

impl Observed<'_> {
    pub async fn read_causes(&mut self, scope: Scope<'_>) {
        for pod in Ordinal::below(self.view.replicas()) {
            let cause = self.cause(scope, pod).await;
            self.causes.extend(cause.map(|cause| (pod, cause)));
        }
    }

    async fn cause(&self, scope: Scope<'_>, ordinal: Ordinal) -> Option<Cause> {
        let Some(pod) = self.view.pods.get(&ordinal) else {
            let set = self.view.stateful_set.as_deref()?;
            let cause = scope.cause(set, self.missing_since(ordinal)?).await;
            return cause.filter(|it| it.is_warning);
        };
        let (made, claim) = (pod.creation_timestamp()?.0, self.view.claims.get(&ordinal));
        match pods::node(pod) {
            None => {
                scope
                    .cause(&**claim.filter(|it| !pods::is_bound(it))?, made)
                    .await
            }
            Some(_) if !pods::has_run(pod) => scope.cause(&**pod, made).await,
            Some(_) => scope.cause(&**claim?, self.growing_since()?).await,
        }
    }

    /// Since when status has told of this pod's absence.
    pub fn missing_since(&self, pod: Ordinal) -> Option<Timestamp> {
        let told = self.before.member(&self.names.pod(pod))?;
        Some(told.since.as_ref()?.0).filter(|_| !self.view.pods.contains_key(&pod))
    }

    fn growing_since(&self) -> Option<Timestamp> {
        let is_growing = self.before.reason("Progressing") == Some(api::Reason::GrowingVolumes);
        Some(self.before.condition("Progressing")?.last_transition_time.0).filter(|_| is_growing)
    }
}
