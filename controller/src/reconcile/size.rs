//! Carries out the size rule, by writing the StatefulSet and the roster.

use membership::size::{Observation, Step, Workload};
use membership::upkeep::Chores;
use membership::{MAX_SIZE, Pods, Roster, Rules};

use super::Pass;
use crate::render::{self, Blueprint};
use crate::status::{Happening, Note, Reason};

/// More than any change needs: replicas, roster, and the same again after a flip.
const MOST_STEPS: usize = 6;

impl Pass<'_> {
    pub(super) fn wanted_size(&self) -> u8 {
        u8::try_from(self.cluster.spec.cluster_size)
            .unwrap_or(MAX_SIZE)
            .clamp(1, MAX_SIZE)
    }

    /// A provided certificate that is at fault may lack the new pods' names. They could then never
    /// report, and would hold up the very change of certificate that repairs it.
    fn reachable_size(&self, roster: Option<&Roster>) -> u8 {
        let is_faulty = |note: &Note| note.reason == Reason::Certificates("InvalidSecret");
        match roster {
            Some(roster) if self.findings.problems.iter().any(is_faulty) => {
                self.wanted_size().min(roster.size)
            }
            Some(_) | None => self.wanted_size(),
        }
    }

    pub(super) async fn resize(&mut self, blueprint: &Blueprint) {
        let (mut wrote, nobody) = (false, Pods::new());
        for _ in 0..MOST_STEPS {
            let roster = self.view.roster();
            let step = Rules::STRICT.size(&Observation {
                wanted: self.reachable_size(roster.as_ref()),
                auth: self
                    .cluster
                    .spec
                    .auth
                    .as_ref()
                    .and_then(|auth| auth.enabled),
                etcd_version: blueprint.version,
                upkeep: Chores {
                    defragment: self.cluster.spec.upkeep.defragment,
                    clear_no_space: self.cluster.spec.upkeep.clear_no_space,
                },
                volume_bytes: render::volume_bytes(&self.cluster.spec),
                workload: self.view.workload(),
                roster: roster.as_ref(),
                claims: self.view.claimed(),
                deleted_claims: &self.deleted_claims(),
                known_id: self.known_id(),
                known_replaced: &self.known_replaced(),
                from_backup: self.cluster.spec.bootstrap.is_some(),
                // The rule needs reports that are newer than the objects. After a write of ours
                // they are not, so it gets none.
                pods: if wrote { &nobody } else { &self.reports.pods },
                list: self.reports.list.as_ref().filter(|_| !wrote),
            });
            let done = match step {
                Ok(Step::WriteWorkload(workload)) => {
                    self.claims_are_free(workload.replicas).await
                        && self.write_workload(blueprint, workload).await
                }
                Ok(Step::WriteRoster(new)) => {
                    let done = self.write_roster(&new).await;
                    if done {
                        self.announce_size(roster.map(|old| old.size), new.size);
                    }
                    done
                }
                Err(wait) => {
                    self.findings.size = (!wrote).then_some(wait);
                    false
                }
            };
            if !done {
                break;
            }
            (wrote, self.acted) = (true, true);
        }
        if let Some(workload) = self.view.workload().filter(|_| !self.stale) {
            self.write_workload(blueprint, workload).await;
        }
    }

    pub(super) async fn write_workload(
        &mut self,
        blueprint: &Blueprint,
        workload: Workload,
    ) -> bool {
        let live = self.view.stateful_set.as_ref();
        let desired = render::stateful_set(
            self.names,
            &self.cluster.spec,
            blueprint,
            workload,
            live.is_none(),
        );
        let written = self
            .calls
            .ensure(
                &self.cache.stateful_sets,
                live,
                desired,
                self.owner().as_ref(),
            )
            .await;
        self.note(written)
            .map(|set| self.view.stateful_set = Some(set))
            .is_some()
    }

    pub(super) async fn write_roster(&mut self, roster: &Roster) -> bool {
        self.write_roster_map(&roster.render()).await
    }

    /// Publishes the pods' addresses, and leaves the roster's text as it is.
    pub(super) async fn hints(&mut self) {
        if let Some(roster) = self.view.roster_file(render::ROSTER_KEY).map(str::to_owned) {
            self.write_roster_map(&roster).await;
        }
    }

    async fn write_roster_map(&mut self, roster: &str) -> bool {
        let desired = render::roster(self.names, roster, &self.view.hints().render());
        let written = self
            .calls
            .ensure(
                &self.cache.config_maps,
                self.view.roster_map(),
                desired,
                self.owner().as_ref(),
            )
            .await;
        self.note(written)
            .map(|map| self.view.set_roster_map(map))
            .is_some()
    }

    fn announce_size(&mut self, old: Option<u8>, new: u8) {
        if let Some(old) = old.filter(|old| *old != new) {
            self.announce(Happening::normal(
                "Resizing",
                format!("going from {old} to {new} members"),
            ));
        }
        if old != Some(new) && new.is_multiple_of(2) {
            let message = format!(
                "clusterSize {new} is even: it survives no more failures than {}, and has one more member that can fail",
                new - 1
            );
            self.announce(Happening::warning("EvenSize", message));
        }
    }
}
