//! The backup before a minor upgrade. The cluster's loop holds the upgrade, and this module's takes
//! the backup; each finds out from the cache what the other needs.

use kube::ResourceExt;
use membership::Version;

use super::runs::{self, Run};
use crate::runtime::cache::Cache;
use api::names::{Names, VERSION};
use api::{EtcdBackup, EtcdBackupSchedule, EtcdCluster, Phase};

/// Stands for one request to upgrade, so that no backup from before it counts.
pub(super) fn key(cluster: &EtcdCluster) -> String {
    let identity = format!(
        "{:?} {:?}",
        cluster.uid().unwrap_or_default(),
        cluster.metadata.generation.unwrap_or_default()
    );
    transport::digest(identity.as_bytes())[..7].into()
}

/// The key, while the spec asks for a newer minor version than the members and their template have.
pub(super) fn requested(cache: &Cache, names: &Names, cluster: &EtcdCluster) -> Option<String> {
    let minor = |text: &String| text.parse().ok().map(Version::minor_only);
    let wanted = minor(cluster.spec.version.as_ref()?)?;
    let running = minor(cluster.status.as_ref()?.current_version.as_ref()?)?;
    let set = cache.stateful_sets.get(&names.namespace, &names.cluster);
    let template = set.and_then(|set| {
        minor(
            set.spec
                .as_ref()?
                .template
                .metadata
                .as_ref()?
                .annotations
                .as_ref()?
                .get(VERSION)?,
        )
    });
    (wanted > running && Some(wanted) > template).then(|| key(cluster))
}

/// What the upgrade to `version` waits for, if anything.
pub fn wait(
    cache: &Cache,
    names: &Names,
    cluster: &EtcdCluster,
    version: Version,
) -> Option<String> {
    let schedules = cache.schedules.naming(&names.namespace, &names.cluster);
    let backups = cache.backups.naming(&names.namespace, &names.cluster);
    let key = key(cluster);
    let wait = schedules
        .iter()
        .find_map(|schedule| wait_for(schedule, &backups, &key))?;
    Some(format!("the upgrade to etcd {version} waits for {wait}"))
}

pub(super) fn wait_for(
    schedule: &EtcdBackupSchedule,
    backups: &[EtcdBackup],
    key: &str,
) -> Option<String> {
    let runs = Run::all(schedule, backups);
    if !schedule.spec.before_upgrade || is_covered(&runs, key) {
        return None;
    }
    let schedule = schedule.name_any();
    let name = runs::upgrade_name(&schedule, key);
    let way_out = format!(
        "to upgrade without a backup, set beforeUpgrade: false in EtcdBackupSchedule {schedule}"
    );
    Some(
        match runs.iter().find(|run| run.backup.name_any() == name) {
            Some(run) if run.phase() == Phase::Failed => format!(
                "the next backup of its schedule, because EtcdBackup {name} failed; delete that to try again now; {way_out}; the cause: {}",
                run.message()
            ),
            Some(_) | None => format!("EtcdBackup {name}; {way_out}"),
        },
    )
}

pub(super) fn is_covered(runs: &[Run<'_>], key: &str) -> bool {
    (runs.iter()).any(|run| run.upgrade == Some(key) && run.phase() == Phase::Succeeded)
}
