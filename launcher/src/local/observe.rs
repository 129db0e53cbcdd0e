//! Looks at this pod: its volume and its etcd. Nothing here changes either.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use membership::alarms::{Alarm, AlarmKind};
use membership::{
    Damage, Details, Etcd, Fault, MemberId, MemberList, NoSpace, Ordinal, Pod, Report, Store,
    Volume,
};

use super::{Diagnosis, Local, Run};
use crate::etcd::api::Status;
use crate::peers::Wake;

/// The kubelet and the peers allow 2 s and more for an answer.
const HEALTH_DEADLINE: Duration = Duration::from_millis(1500);
/// The kubelet's readiness probe takes a health check each second, which the loops then share.
const HEALTH_MAX_AGE: Duration = Duration::from_millis(1500);

/// What the local etcd says of itself.
#[derive(Clone, Debug)]
pub struct Health {
    pub etcd: Etcd,
    pub status: Option<Status>,
    /// Read linearizably, after `status`.
    pub list: Option<MemberList>,
}

impl Health {
    fn of(etcd: Etcd) -> Health {
        Health {
            etcd,
            status: None,
            list: None,
        }
    }

    pub fn member(&self) -> Option<MemberId> {
        self.status.as_ref().map(|status| status.member)
    }

    pub fn alarms(&self) -> impl Iterator<Item = &Alarm> {
        self.status.iter().flat_map(|status| &status.alarms)
    }

    pub fn leads(&self) -> bool {
        matches!(self.etcd, Etcd::Voter { leading: true, .. })
    }
}

impl Local {
    pub async fn health(&self) -> Health {
        let Some(run) = self.running() else {
            return Health::of(Etcd::Stopped);
        };
        let health = check_health(&run).await;
        if run.process.has_ended() {
            return Health::of(Etcd::Stopped);
        }
        if run.process.was_asked_to_stop() {
            return Health::of(Etcd::Stopping);
        }
        if health.member().is_some() {
            run.has_served.send_replace(true);
        }
        if health.list.is_some() {
            let blamed = |alarm: &Alarm| {
                alarm.kind == AlarmKind::Corrupt && Some(alarm.member) == health.member()
            };
            self.diagnosis.send_replace(Diagnosis {
                damage: health.alarms().any(blamed).then_some(Damage::Inconsistent),
                ..Diagnosis::default()
            });
            self.note_no_space(&health);
        }
        let wastes_quota = |health: &Health| {
            (health.status.as_ref()).is_some_and(|status| sizes(status, &run).wastes_quota())
        };
        let has_changed = |last: &Health| {
            !last.leads()
                || !last.alarms().eq(health.alarms())
                || (wastes_quota(&health) && !wastes_quota(last))
        };
        let before = (run.last_health).send_replace(Some((Instant::now(), health.clone())));
        if health.leads() && before.as_ref().is_none_or(|(_, last)| has_changed(last)) {
            self.wake_steward.notify_one();
        }
        if health.list.is_none() && before.is_some_and(|(_, last)| last.list.is_some()) {
            self.wake_supervisor.notify_one();
        }
        health
    }

    fn note_no_space(&self, health: &Health) {
        let is_raised = health.alarms().any(|it| it.kind == AlarmKind::NoSpace);
        let now = jiff::Timestamp::now().as_second();
        self.no_space.send_modify(|last| match last {
            Some(open) if open.end.is_none() => open.end = (!is_raised).then_some(now),
            _ if is_raised => {
                *last = Some(NoSpace {
                    start: now,
                    ..NoSpace::default()
                })
            }
            _ => {}
        });
    }

    /// A health check that may be a moment old, and so is good for scheduling but not for a decision.
    pub async fn recent_health(&self) -> Health {
        let last = self
            .running()
            .and_then(|run| run.last_health.borrow().clone());
        match last.filter(|(at, _)| at.elapsed() < HEALTH_MAX_AGE) {
            Some((_, health)) => health,
            None => self.health().await,
        }
    }

    /// The health check's list, if it has this etcd under this pod's name. A volume from elsewhere runs
    /// an etcd that may well have a quorum, and must not speak for this cluster.
    pub fn home_list<'a>(&self, health: &'a Health) -> Option<&'a MemberList> {
        let list = health.list.as_ref()?;
        (list.get(health.member()?)?.pod == Some(self.names.me)).then_some(list)
    }

    /// What the volume holds, and what keeps it from being used, if anything does.
    pub fn volume(&self) -> (Volume, Option<(Fault, String)>) {
        match (self.disk.inspect(), self.diagnosis.borrow().damage) {
            (Ok(Volume::Member(identity)), Some(damage)) => (
                Volume::Damaged {
                    identity: Some(identity),
                    damage,
                },
                None,
            ),
            (Ok(volume), _) => (volume, None),
            (Err(error), _) => (Volume::Unusable, Some((error.fault(), error.to_string()))),
        }
    }

    pub fn pod(&self, health: &Health) -> Pod {
        // The runtime has one thread, so etcd cannot be started between these reads: "empty and
        // stopped" describes one moment.
        let etcd = match (*self.is_stopping.borrow(), health.etcd) {
            (true, _) => Etcd::Stopping,
            (false, etcd) => etcd,
        };
        let etcd = if etcd == Etcd::Stopped && self.running().is_some() {
            Etcd::Starting
        } else {
            etcd
        };
        Pod {
            volume: self.volume().0,
            etcd,
            roster: self.roster(),
            prepared: self.disk.prepared(),
        }
    }

    /// This pod's report, and those of the `others` that answer.
    pub async fn reports(
        &self,
        health: &Health,
        others: impl IntoIterator<Item = Ordinal>,
        wake: Wake,
    ) -> BTreeMap<Ordinal, Report> {
        let mut reports = self.peers.survey(others, wake).await.reports;
        reports.insert(self.names.me, self.report_of(health));
        reports
    }

    pub fn report_of(&self, health: &Health) -> Report {
        let auth_enabled = health.list.as_ref().and_then(|_| self.auth_enabled());
        let pod = self.pod(health);
        let run = self.running();
        let loaded = run.as_ref().map(|run| &run.loaded);
        let tls = self
            .secrets
            .snapshot()
            .map(|mounted| mounted.digests(loaded))
            .unwrap_or_default();
        let unusable = (pod.volume == Volume::Unusable).then(|| self.volume().1);
        let disk_fault = (unusable.flatten().map(|(fault, _)| fault))
            .or_else(|| self.disk.is_full().then_some(Fault::DiskFull));
        let mut alarms: Vec<_> = health
            .alarms()
            .map(|alarm| match alarm.is_fence() {
                true => membership::fence::REPORTED.into(),
                false => alarm.kind.to_string(),
            })
            .collect();
        alarms.sort();
        alarms.dedup();
        let store = self.store(health);
        let fenced = pod.prepared.as_ref().and_then(|_| self.disk.fenced());
        let order = pod.roster.as_ref().and_then(|it| it.restore.as_ref());
        let (state, stewardship) = (self.supervision.borrow(), self.stewardship.borrow());
        let Diagnosis {
            fault, log, view, ..
        } = self.diagnosis.borrow().clone();
        let details = Details {
            etcd_version: Some(self.version),
            waiting: state.waiting.clone(),
            steward: stewardship.waiting.clone().filter(|_| health.leads()),
            upkeep: stewardship
                .upkeep_blocked
                .clone()
                .filter(|_| health.leads()),
            store,
            storage_version: health
                .status
                .as_ref()
                .and_then(|status| status.storage_version),
            downgrade_target: health
                .status
                .as_ref()
                .and_then(|status| status.downgrade_target),
            fault: disk_fault.or(fault),
            restarts: state.restarts,
            oom_kills: state.oom_kills,
            last_fatal: state.last_fatal.clone(),
            last_index: log.map(|log| log.last),
            commit_index: log.map(|log| log.commit),
            last_term: log.and_then(|log| log.term),
            view,
            revision: health.status.as_ref().map(|status| status.revision),
            restore_failure: (self.restore_failure.borrow().as_ref())
                .filter(|failure| Some(&failure.order) == order.map(|order| &order.id))
                .map(|failure| failure.cause.clone()),
            is_preparing: order.is_some() && self.staging.try_lock().is_err(),
            fenced,
            is_vouched: (self.vouched.borrow()).is_some_and(|it| {
                Some(it.fence) == fenced.map(|it| it.fence) && it.until > Instant::now()
            }),
            kept_bytes: Some(self.disk.kept_bytes()).filter(|bytes| *bytes > 0),
            data_bytes: self.disk.data_bytes(),
            hints: self.peers.reload_hints(),
            peers: self.peers.found(),
            instance: Some(self.instance.clone()),
            peer_instances: self.peers.instances(),
            alarms,
            no_space: self.no_space.borrow().clone(),
            disputed: run.as_ref().is_some_and(|run| run.is_disputed),
            copy_of: state.copy_of.clone(),
            auth_enabled,
            restores_fully: true,
            users: Some(membership::users::Progress {
                mounted: self.users().map(|it| it.generation),
                ..stewardship.users.clone()
            }),
            tls,
            digest: None,
        };
        Report::new(self.names.fqdn(self.names.me), pod, details)
    }

    fn store(&self, health: &Health) -> Option<Store> {
        let (run, disk_free) = (self.running(), self.disk.free_bytes().ok()?);
        let defragmentation = self.defragmentation.borrow();
        // etcd does not answer while it defragments, and may be restarted first.
        let sizes = match health.status.as_ref().zip(run.as_ref()) {
            Some((status, run)) => sizes(status, run),
            None if defragmentation.is_running => Store::default(),
            None => return None,
        };
        Some(Store {
            quota: run.map_or(0, |run| run.quota),
            disk_free,
            disk_is_short: *self.disk_is_short.borrow(),
            defragmenting: defragmentation.is_running,
            defragmented_after: defragmentation.after,
            ..sizes
        })
    }

    /// etcd commits a change of it at once, so its database tells. Asking etcd would write a raft entry.
    pub fn auth_enabled(&self) -> Option<bool> {
        self.disk.has_auth_on().ok()
    }
}

fn sizes(status: &Status, run: &Run) -> Store {
    Store {
        size: status.database_bytes,
        in_use: status.bytes_in_use,
        quota: run.quota,
        ..Store::default()
    }
}

async fn check_health(run: &Run) -> Health {
    let deadline = tokio::time::Instant::now() + HEALTH_DEADLINE;
    let Ok(Ok(status)) = tokio::time::timeout_at(deadline, run.api.status()).await else {
        return Health::of(Etcd::Starting);
    };
    let mut list = None;
    if !status.learner && status.leader.is_some() {
        list = tokio::time::timeout_at(deadline, run.api.members())
            .await
            .ok()
            .and_then(Result::ok);
    }
    let etcd = if status.learner {
        Etcd::Learner {
            applied: status.applied,
        }
    } else {
        Etcd::Voter {
            leading: status.leader == Some(status.member),
            quorum: list.is_some(),
        }
    };
    Health {
        etcd,
        status: Some(status),
        list,
    }
}
