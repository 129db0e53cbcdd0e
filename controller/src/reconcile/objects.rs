//! Keeps the objects around the StatefulSet: Services, certificates, the budget, marks on claims.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use membership::Ordinal;
use serde_json::{Value, json};

use super::Pass;
use crate::kubernetes::calls::Error;
use crate::kubernetes::patch;
use crate::names::{CLUSTER_ID, REPLACED, VERSION};
use crate::status::{Happening, Reason};
use crate::{render, tls};

impl Pass<'_> {
    /// Nothing is made for a new cluster until it is clear that all of it can be.
    pub(super) async fn names_are_free(&mut self) -> bool {
        let (calls, names) = (self.calls, self.names);
        let (roster, headless) = (names.roster(), names.headless_service());
        let checked = tokio::join!(
            calls.check_name::<StatefulSet>(&names.cluster),
            calls.check_name::<Service>(&names.cluster),
            calls.check_name::<Service>(&headless),
            calls.check_name::<ConfigMap>(&roster),
            calls.check_name::<PodDisruptionBudget>(&names.cluster),
        );
        let claims = self
            .claims_are_free(self.wanted_size().max(self.view.claimed()))
            .await;
        let refused = <[_; 5]>::from(checked)
            .into_iter()
            .filter_map(|result| self.note(result).is_none().then_some(()))
            .count();
        claims && refused == 0
    }

    /// A StatefulSet mounts any claim of the right name, whoever made it.
    pub(super) async fn claims_are_free(&mut self, replicas: u8) -> bool {
        if self.cluster.spec.storage.ephemeral {
            return true;
        }
        let (calls, names) = (self.calls, self.names);
        let new = Ordinal::below(replicas).skip(self.view.replicas().into());
        let unknown = new
            .filter(|pod| !self.view.claims.contains_key(pod))
            .map(|pod| names.claim(pod));
        let checks: Vec<_> = unknown
            .map(|name| async move { calls.check_name::<PersistentVolumeClaim>(&name).await })
            .collect();
        let checked = futures::future::try_join_all(checks).await;
        self.note(checked).is_some()
    }

    pub(super) async fn services(&mut self) {
        let (store, owner) = (&self.cache.services, self.owner());
        let desired =
            render::client_service(self.names, self.cluster.spec.service_template.as_ref())
                .unwrap_or_else(|refusal| {
                    self.problem(Reason::TemplateRefused, refusal);
                    render::held_client_service(self.names, self.view.client_service.is_some())
                });
        let (headless, client) = tokio::join!(
            self.calls.ensure(
                store,
                self.view.headless_service.as_ref(),
                render::headless_service(self.names),
                owner.as_ref()
            ),
            self.calls.ensure(
                store,
                self.view.client_service.as_ref(),
                desired,
                owner.as_ref()
            ),
        );
        self.note(headless);
        match client {
            Err(Error::Rejected { cause, .. }) if self.cluster.spec.service_template.is_some() => {
                self.problem(
                    Reason::TemplateRefused,
                    format!("the API server refuses serviceTemplate: {cause}"),
                );
            }
            outcome => drop(self.note(outcome)),
        }
    }

    /// Returns whether a pod would find all that it mounts.
    pub(super) async fn certificates(&mut self) -> bool {
        let references = |owner: Option<Value>| -> Vec<OwnerReference> {
            owner
                .into_iter()
                .filter_map(|owner| serde_json::from_value(owner).ok())
                .collect()
        };
        let (view, spec) = (&self.view, &self.cluster.spec);
        let size = view.replicas().max(self.wanted_size());
        let awake = if self.seen().is_hibernated() {
            0
        } else {
            view.replicas().max(1)
        };
        let members: Vec<_> = Ordinal::below(awake)
            .map(|pod| self.reports.tls(pod).cloned())
            .collect();
        let input = tls::Input {
            names: self.names,
            tls: &spec.tls,
            auth: spec.auth.as_ref(),
            size: size.into(),
            owners: &references(self.owner()),
            ca_owners: &references(self.data_owner()),
            members: &members,
            paused: spec.paused,
            now: self.now,
        };
        let stored = tls::Stored {
            ca: view.ca_secret.as_deref(),
            members: view.members_secret.as_deref(),
            client: view.client_secret.as_deref(),
            ca_config_map: view.ca_map.as_deref(),
        };
        let outcome = match tls::converge(self.calls, self.cache, input, stored).await {
            Ok(outcome) => outcome,
            Err(error) => {
                match error {
                    tls::Error::Call(error) => drop(self.note::<()>(Err(error))),
                    tls::Error::Making(_) => self.fail(error.to_string()),
                }
                self.findings.tls.clone_from(&self.before.tls);
                return false;
            }
        };
        if let Some(problem) = outcome.problem {
            self.problem(Reason::Certificates(problem.reason), problem.message);
        }
        for event in outcome.events {
            self.announce(Happening::normal(event.reason, event.message));
        }
        self.due = self.due.min(outcome.look_again);
        self.findings.tls = outcome.status;
        self.memory.tls = Some(outcome.wanted);
        outcome.pods_may_start
    }

    /// Without a member list, the budget keeps the number that it has.
    pub(super) async fn budget(&mut self) {
        let live = self.view.budget.as_ref();
        let size = self.wanted_size();
        // A learner counts, since it can be a ready voter before the next look.
        let listed = self
            .reports
            .list
            .as_ref()
            .map(|list| render::least_available(list.members.len(), size));
        let kept = live
            .and_then(|budget| json!(budget.spec)["minAvailable"].as_u64())
            .map(|least| least as usize);
        let planned = self
            .view
            .roster()
            .filter(|roster| roster.cluster_id.is_some())
            .map(|roster| render::least_available(roster.size.into(), size));
        if let Some(least) = listed.or(kept).or(planned) {
            let written = self
                .calls
                .ensure(
                    &self.cache.budgets,
                    live,
                    render::budget(self.names, least, self.cluster.spec.storage.ephemeral),
                    self.owner().as_ref(),
                )
                .await;
            self.note(written);
        }
    }

    /// Records on each claim what its pod reports to hold.
    pub(super) async fn mark_claims(&mut self) {
        let pin = self.pin();
        let replaced: Vec<_> = self.replaced().iter().map(ToString::to_string).collect();
        let order = self.view.roster().and_then(|roster| roster.restore);
        let seed = order.filter(|it| it.switched).map(|it| it.seed);
        for (pod, claim) in self.view.claims.clone() {
            let live = json!({"metadata": claim.metadata});
            let mut desired = json!({"metadata": {}});
            let held = self
                .reports
                .pods
                .get(&pod)
                .and_then(|it| it.volume.cluster());
            // The launchers finish a restore without us, so its seed's claim is marked at once.
            if pin.is_some() && (held == pin || Some(pod) == seed) {
                desired["metadata"]["annotations"][CLUSTER_ID] = json!(pin);
                if !replaced.is_empty() {
                    desired["metadata"]["annotations"][REPLACED] = replaced.join(",").into();
                }
                if let Some(version) = self.reports.running_version(pod) {
                    desired["metadata"]["annotations"][VERSION] = json!(version);
                }
            }
            if let Some(patch) = patch::between(&live, &desired)
                .filter(|_| claim.metadata.deletion_timestamp.is_none())
            {
                let written = self
                    .calls
                    .patch(&self.cache.claims, &claim.name_any(), patch)
                    .await;
                self.note(written);
            }
        }
    }
}
