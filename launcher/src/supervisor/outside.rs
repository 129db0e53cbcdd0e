//! What the supervisor asks of the other pods while its own etcd does not serve.

use std::time::{Duration, Instant};

use futures::future::join_all;
use membership::{Etcd, MAX_SIZE, MemberList, Roster, SEED, Volume};

use super::Supervisor;
use crate::peers::{Survey, Wake};
use crate::volume::Disk;

/// What the peers said, in the order in which the start rule needs it read.
#[derive(Default)]
pub struct Outside {
    pub survey: Survey,
    pub list: Option<MemberList>,
    pub views: Vec<MemberList>,
}

impl Supervisor<'_> {
    pub(super) async fn look_outside(
        &mut self,
        volume: Volume,
        roster: Option<&Roster>,
    ) -> Outside {
        let (local, peers) = (self.local, &self.local.peers);
        // Without a controller's seed order or a pin, data may sit in pods beyond the size.
        let may_found = volume == Volume::Empty && local.names.me == SEED;
        let count = match roster {
            Some(roster) if may_found && roster.seed.is_none() && roster.cluster_id.is_none() => {
                MAX_SIZE
            }
            Some(roster) => roster.witnesses(),
            None => 0,
        };
        let survey = peers.survey(peers.known(count), Wake::Steward).await;
        let voters = survey
            .reports
            .iter()
            .filter(|(_, report)| matches!(report.pod.etcd, Etcd::Voter { quorum: true, .. }));
        let list = peers.members(voters.map(|(pod, _)| *pod)).await;

        let mut views = Vec::new();
        match &list {
            Some(list)
                if volume == Volume::Empty
                    && list.at(local.names.me).is_some_and(|slot| slot.is_vacant()) =>
            {
                let others = list
                    .members
                    .iter()
                    .filter_map(|member| member.pod)
                    .filter(|pod| *pod != local.names.me);
                views.extend(
                    join_all(others.map(|pod| peers.view(pod)))
                        .await
                        .into_iter()
                        .flatten(),
                );
            }
            Some(_) => {}
            None => self.read_local_state(volume).await,
        }
        Outside {
            survey,
            list,
            views,
        }
    }

    /// Without a quorum, these show which member a recovery should start from.
    async fn read_local_state(&mut self, volume: Volume) {
        let local = self.local;
        let is_old = |at: Instant| at.elapsed() > Duration::from_secs(5);
        let is_due = self.index_read_at.is_none_or(is_old);
        if volume.identity().is_none() {
            local.diagnosis.send_modify(|it| it.log = None);
        } else if is_due || local.diagnosis.borrow().log.is_none() {
            self.read_log_end().await;
        }
        let is_copy = local.supervision.borrow().copy_of.is_some();
        if !is_copy && (is_due || local.diagnosis.borrow().view.is_none()) {
            let view = match local.running() {
                Some(_) => local.peers.view(local.names.me).await.ok(),
                None => None,
            };
            let view = view.filter(|view| !view.members.is_empty());
            local.diagnosis.send_modify(|it| it.view = view);
        }
    }

    async fn read_log_end(&mut self) {
        let disk = Disk::new(self.local.options.volume.clone());
        let log = tokio::task::spawn_blocking(move || disk.log_end())
            .await
            .ok()
            .flatten();
        self.local.diagnosis.send_modify(|it| it.log = log);
        self.index_read_at = Some(Instant::now());
    }
}
