//! Stops all pods and brings them back. The roster stays as it is, and so do the members.

use membership::Rules;
use membership::size::Workload;
use membership::stopping::{Observation, Stop};

use super::Pass;
use crate::render::Blueprint;
use crate::status::Happening;

impl Pass<'_> {
    /// Once the replicas are 0, it is too late to keep the pods.
    pub(super) fn may_hibernate(&mut self) -> bool {
        let seen = Observation {
            ephemeral: self.cluster.spec.storage.ephemeral,
            deleted_claims: &self.deleted_claims(),
            pods: &self.reports.pods,
            list: self.reports.list.as_ref(),
        };
        let may = self.view.replicas() == 0 || Rules::STRICT.may_stop(Stop::All, &seen).is_ok();
        if !may {
            self.name_deleted_claims(Some("hibernation"));
        }
        may
    }

    pub(super) async fn hibernate(&mut self, blueprint: &Blueprint) {
        if !self.may_hibernate() {
            // The cluster must be able to grow, so that its members can be replaced.
            self.resize(blueprint).await;
            self.evict_the_dead().await;
            self.refresh_pods().await;
            return self.roll_out(blueprint).await;
        }
        if let Some(workload) = self.view.workload()
            && self
                .write_workload(
                    blueprint,
                    Workload {
                        replicas: 0,
                        ..workload
                    },
                )
                .await
            && workload.replicas > 0
        {
            let message = "stopping all pods; the members and their data stay";
            self.announce(Happening::normal("Hibernating", message.into()));
        }
    }

    /// Any claim may hold a voter, whatever the size has become meanwhile. Returns false if the
    /// cluster is still asleep.
    pub(super) async fn wake(&mut self, blueprint: &Blueprint) -> bool {
        let Some(workload) = self.view.workload().filter(|it| it.replicas == 0) else {
            return true;
        };
        let listed = self.view.roster().map_or(1, |roster| roster.witnesses());
        let replicas = listed.max(self.view.claimed());
        let woken = self.claims_are_free(replicas).await
            && self
                .write_workload(
                    blueprint,
                    Workload {
                        replicas,
                        ..workload
                    },
                )
                .await;
        if woken {
            self.announce(Happening::normal(
                "Waking",
                format!("starting {replicas} pods"),
            ));
        }
        woken
    }
}
