//! A schedule's EtcdBackups. Annotations tie them to it, and no owner does: they outlive it, as
//! their objects in the store do, and a namespace restore loses nothing of the tie.

use jiff::Timestamp;
use kube::ResourceExt;

use api::names::CLUSTER_LABEL;
use api::{EtcdBackup, EtcdBackupSchedule, EtcdBackupSpec, EtcdBackupStatus, Phase};

/// The schedule's name. As a label, it is shortened if it has to be.
const SCHEDULE: &str = "etcdlauncher.io/schedule";
/// The time that the backup was started for. Each run of a schedule has a later one than the last.
const TIME: &str = "etcdlauncher.io/scheduled-for";
/// The key of the upgrade that was waiting when the backup was started.
const UPGRADE: &str = "etcdlauncher.io/before-upgrade";

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub backup: &'a EtcdBackup,
    pub schedule: &'a str,
    pub time: Timestamp,
    pub upgrade: Option<&'a str>,
}

impl<'a> Run<'a> {
    pub fn of(backup: &'a EtcdBackup) -> Option<Run<'a>> {
        let annotation = |key| backup.annotations().get(key).map(String::as_str);
        let run = Run {
            backup,
            schedule: annotation(SCHEDULE)?,
            time: annotation(TIME)?.parse().ok()?,
            upgrade: annotation(UPGRADE),
        };
        // A copy under another name is the user's own backup: it neither prunes nor is pruned.
        let name = backup.name_any();
        let is_for = |key| name == upgrade_name(run.schedule, key);
        (name == timed_name(run.schedule, run.time) || run.upgrade.is_some_and(is_for))
            .then_some(run)
    }

    /// The earliest first.
    pub fn all(schedule: &EtcdBackupSchedule, backups: &'a [EtcdBackup]) -> Vec<Run<'a>> {
        let name = schedule.name_any();
        let mut runs: Vec<_> = (backups.iter().filter_map(Run::of))
            .filter(|run| run.schedule == name)
            .collect();
        runs.sort_by_key(|run| run.time);
        runs
    }

    pub fn phase(&self) -> Phase {
        self.backup.phase()
    }

    pub fn status(&self) -> Option<&'a EtcdBackupStatus> {
        self.backup.status.as_ref()
    }

    pub fn message(&self) -> &'a str {
        (self.status().and_then(EtcdBackupStatus::cause)).map_or("", |it| &it.message)
    }
}

fn shortened(name: &str, most: usize) -> String {
    if name.len() <= most {
        return name.into();
    }
    let start: String = name.chars().take(most - 11).collect();
    let digest = transport::digest(name.as_bytes());
    format!("{}-{}", start.trim_end_matches(['-', '.']), &digest[..10])
}

/// Names follow from what a run is for, so that making one twice fails.
pub fn timed_name(schedule: &str, time: Timestamp) -> String {
    format!(
        "{}-{}",
        shortened(schedule, 47),
        time.strftime("%Y%m%d-%H%M%S")
    )
}

pub fn upgrade_name(schedule: &str, key: &str) -> String {
    format!("{}-upgrade-{key}", shortened(schedule, 47))
}

pub fn make(
    schedule: &EtcdBackupSchedule,
    name: &str,
    time: Timestamp,
    upgrade: Option<&str>,
) -> EtcdBackup {
    let spec = EtcdBackupSpec {
        cluster_name: schedule.spec.cluster_name.clone(),
        store: schedule.spec.store.clone(),
        pod_template: schedule.spec.pod_template.clone(),
    };
    let mut backup = EtcdBackup::new(name, spec);
    backup.labels_mut().extend([
        (CLUSTER_LABEL.into(), schedule.spec.cluster_name.clone()),
        (SCHEDULE.into(), shortened(&schedule.name_any(), 63)),
    ]);
    let annotations = backup.annotations_mut();
    annotations.extend([
        (SCHEDULE.into(), schedule.name_any()),
        (TIME.into(), time.to_string()),
    ]);
    annotations.extend(upgrade.map(|key| (UPGRADE.into(), key.into())));
    backup
}
