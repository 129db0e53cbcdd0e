//! Looks at this pod: its volume and its etcd. Nothing here changes either.

use std::time::{Duration, Instant};

use membership::alarms::{Alarm, AlarmKind};
use membership::upkeep::Store;
use membership::{Damage, Details, Etcd, Fault, MemberId, MemberList, Pod, Report, Volume};

use crate::etcd::api::Status;
use crate::node::{Node, Run};

/// The kubelet and the peers allow 2 s and more for an answer.
const PULSE_DEADLINE: Duration = Duration::from_millis(1500);
/// The kubelet's readiness probe takes a pulse each second, which the loops then share.
const PULSE_KEEPS: Duration = Duration::from_millis(1500);

/// What the local etcd says of itself.
#[derive(Clone, Debug)]
pub struct Pulse {
    pub etcd: Etcd,
    pub status: Option<Status>,
    /// Read linearizably, after `status`.
    pub list: Option<MemberList>,
}

impl Pulse {
    fn of(etcd: Etcd) -> Pulse {
        Pulse {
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

impl Node {
    pub async fn pulse(&self) -> Pulse {
        let Some(run) = self.running() else {
            return Pulse::of(Etcd::Stopped);
        };
        let pulse = take_pulse(&run).await;
        if run.process.has_ended() {
            return Pulse::of(Etcd::Stopped);
        }
        if run.process.was_asked_to_stop() {
            return Pulse::of(Etcd::Stopping);
        }
        let mut state = self.state();
        state.has_served |= pulse.member().is_some();
        if pulse.list.is_some() {
            let blamed = |alarm: &Alarm| {
                alarm.kind == AlarmKind::Corrupt && Some(alarm.member) == pulse.member()
            };
            state.damage = pulse.alarms().any(blamed).then_some(Damage::Inconsistent);
            (state.fault, state.log, state.view) = (None, None, None);
        }
        let wastes_quota = |pulse: &Pulse| {
            (pulse.status.as_ref()).is_some_and(|status| sizes(status, &run).wastes_quota())
        };
        let is_news = |last: &Pulse| {
            !last.leads()
                || !last.alarms().eq(pulse.alarms())
                || (wastes_quota(&pulse) && !wastes_quota(last))
        };
        if pulse.leads()
            && state
                .last_pulse
                .as_ref()
                .is_none_or(|(_, last)| is_news(last))
        {
            self.steward_bell.notify_one();
        }
        let before = state.last_pulse.replace((Instant::now(), pulse.clone()));
        if pulse.list.is_none() && before.is_some_and(|(_, last)| last.list.is_some()) {
            self.supervisor_bell.notify_one();
        }
        pulse
    }

    /// A pulse that may be a moment old, and so is good for scheduling but not for a decision.
    pub async fn recent_pulse(&self) -> Pulse {
        let last = self.state().last_pulse.clone();
        match last.filter(|(at, _)| at.elapsed() < PULSE_KEEPS && self.running().is_some()) {
            Some((_, pulse)) => pulse,
            None => self.pulse().await,
        }
    }

    /// The pulse's list, if it has this etcd under this pod's name. A volume from elsewhere runs
    /// an etcd that may well have a quorum, and must not speak for this cluster.
    pub fn home_list<'a>(&self, pulse: &'a Pulse) -> Option<&'a MemberList> {
        let list = pulse.list.as_ref()?;
        (list.get(pulse.member()?)?.pod == Some(self.names.me)).then_some(list)
    }

    /// What the volume holds, and what keeps it from being used, if anything does.
    pub fn volume(&self) -> (Volume, Option<(Fault, String)>) {
        match (self.disk.inspect(), self.state().damage) {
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

    pub fn pod(&self, pulse: &Pulse) -> Pod {
        // The runtime has one thread, so etcd cannot be started between these reads: "empty and
        // stopped" describes one moment.
        let etcd = match (self.state().stopping, pulse.etcd) {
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

    pub async fn report(&self) -> Report {
        self.report_of(&self.pulse().await)
    }

    pub fn report_of(&self, pulse: &Pulse) -> Report {
        let auth_enabled = pulse.list.as_ref().and_then(|_| self.auth_enabled());
        let pod = self.pod(pulse);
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
        let mut alarms: Vec<_> = pulse.alarms().map(|alarm| alarm.kind.to_string()).collect();
        alarms.sort();
        alarms.dedup();
        let store = self.store(pulse);
        let order = pod.roster.as_ref().and_then(|it| it.restore.as_ref());
        let state = self.state();
        let details = Details {
            etcd_version: Some(self.version),
            waiting: state.waiting.clone(),
            steward: state.steward_waiting.clone().filter(|_| pulse.leads()),
            upkeep: state.upkeep_blocked.clone().filter(|_| pulse.leads()),
            store,
            storage_version: pulse
                .status
                .as_ref()
                .and_then(|status| status.storage_version),
            downgrade_target: pulse
                .status
                .as_ref()
                .and_then(|status| status.downgrade_target),
            fault: disk_fault.or(state.fault),
            restarts: state.restarts,
            oom_kills: state.oom_kills,
            last_fatal: state.last_fatal.clone(),
            last_index: state.log.map(|log| log.last),
            commit_index: state.log.map(|log| log.commit),
            last_term: state.log.and_then(|log| log.term),
            view: state.view.clone(),
            revision: pulse.status.as_ref().map(|status| status.revision),
            restore_failure: (state.restore_failure.as_ref())
                .filter(|failure| Some(&failure.order) == order.map(|order| &order.id))
                .map(|failure| failure.cause.clone()),
            kept_bytes: Some(self.disk.kept_bytes()).filter(|bytes| *bytes > 0),
            data_bytes: self.disk.data_bytes(),
            hints: self.peers.reload_hints(),
            peers: self.peers.found(),
            instance: Some(self.instance.clone()),
            peer_instances: self.peers.instances(),
            alarms,
            disputed: run.as_ref().is_some_and(|run| run.is_disputed),
            copy_of: state.copy_of.clone(),
            auth_enabled,
            tls,
        };
        Report::new(self.names.fqdn(self.names.me), pod, details)
    }

    fn store(&self, pulse: &Pulse) -> Option<Store> {
        let (run, disk_free) = (self.running()?, self.disk.free_bytes().ok()?);
        let state = self.state();
        // etcd does not answer while it defragments.
        let sizes = match &pulse.status {
            Some(status) => sizes(status, &run),
            None if state.defragmenting => Store::default(),
            None => return None,
        };
        Some(Store {
            quota: run.quota,
            disk_free,
            disk_is_short: state.disk_is_short,
            defragmenting: state.defragmenting,
            defragmented_after: state.defragmented_after,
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

async fn take_pulse(run: &Run) -> Pulse {
    let deadline = tokio::time::Instant::now() + PULSE_DEADLINE;
    let Ok(Ok(status)) = tokio::time::timeout_at(deadline, run.api.status()).await else {
        return Pulse::of(Etcd::Starting);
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
    Pulse {
        etcd,
        status: Some(status),
        list,
    }
}
