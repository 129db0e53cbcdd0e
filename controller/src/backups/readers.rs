//! The backups that a restore or a new cluster has yet to read, which must stay until it has.

use kube::ResourceExt;

use super::runs::Run;
use crate::runtime::cache::Cache;
use api::EtcdBackup;

#[derive(Default)]
pub struct Readers {
    /// EtcdBackups of one namespace.
    pub names: Vec<String>,
    /// Of the same.
    schedules: Vec<String>,
    /// From every namespace that the cache holds, since any can read a bucket.
    urls: Vec<String>,
}

impl Readers {
    pub fn of(cache: &Cache, namespace: &str) -> Readers {
        let (restores, clusters) = (cache.restores.all(), cache.clusters.all());
        let restores = (restores.iter().filter_map(|it| it.0.as_ref().ok()))
            .filter(|it| !it.phase().is_over())
            .filter_map(|it| Some((it.namespace()?, it.spec.source.backup.as_ref()?)));
        let clusters = (clusters.iter().filter_map(|it| it.0.as_ref().ok()))
            .filter(|it| it.status.as_ref().is_none_or(|it| it.cluster_id.is_none()))
            .filter_map(|it| Some((it.namespace()?, &it.spec.bootstrap.as_ref()?.backup)));
        let mut readers = Readers::default();
        for (home, source) in restores.chain(clusters) {
            if home == namespace {
                readers.names.extend(source.name.clone());
                readers.schedules.extend(source.schedule.clone());
            }
            (readers.urls).extend(source.store.iter().map(|it| it.url.clone()));
        }
        readers
    }

    /// Whether the pruning of a schedule's `directory` could take what one of them needs.
    pub fn are_in(&self, schedule: &str, directory: &str, backups: &[EtcdBackup]) -> bool {
        let mut runs = backups.iter().filter_map(Run::of);
        runs.any(|run| run.schedule == schedule && self.names.contains(&run.backup.name_any()))
            || self.schedules.iter().any(|it| it == schedule)
            || self.urls.iter().any(|url| url.starts_with(directory))
    }
}
