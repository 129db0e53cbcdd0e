//! Chooses a store: one that the cluster's schedules and backups use, or one from flags.

use anyhow::{Context, Result, bail};
use api::{Addressing, EtcdBackup, EtcdBackupSchedule, SecretKey, Store};
use serde_json::{Value, json};

use crate::cluster::{Cluster, name};
use crate::kubectl::Kubectl;
use crate::output::compact;
use crate::parallel;
use crate::text::listed;

/// They go with the flag whose ID is `url`.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "settings", requires = "url")]
#[command(next_help_heading = "The store's settings")]
pub struct StoreFlags {
    /// The Secret with the credentials
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// The server, if it is not the cloud's own
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// S3's region
    #[arg(long)]
    region: Option<String>,
    /// Where S3 requests name the bucket
    #[arg(long, value_parser = ["path", "host"], ignore_case = true)]
    addressing: Option<String>,
    /// The CA of the server's certificate
    #[arg(long, value_name = "SECRET/KEY", value_parser = secret_key)]
    ca_secret: Option<SecretKey>,
    /// The key that backups are encrypted with
    #[arg(long, value_name = "SECRET/KEY", value_parser = secret_key)]
    encryption_key_secret: Option<SecretKey>,
    /// The Job's service account, for workload identity
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
}

fn secret_key(text: &str) -> Result<SecretKey, &'static str> {
    match text.split_once('/') {
        Some((name, key)) if !name.is_empty() && !key.is_empty() => Ok(SecretKey {
            name: name.into(),
            key: key.into(),
        }),
        _ => Err("give a Secret's name and a key in it, such as backup/key"),
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub store: Store,
    pub pod_template: Option<Value>,
    /// The object that its settings come from.
    pub origin: Option<String>,
}

impl Place {
    pub fn of_schedule(schedule: &EtcdBackupSchedule) -> Self {
        Self {
            store: schedule.spec.store.clone(),
            pod_template: schedule.spec.pod_template.clone(),
            origin: Some(format!("schedule {}", name(&schedule.metadata))),
        }
    }

    pub fn of_backup(backup: &EtcdBackup) -> Self {
        Self {
            store: backup.spec.store.clone(),
            pod_template: backup.spec.pod_template.clone(),
            origin: Some(format!("backup {}", name(&backup.metadata))),
        }
    }

    /// The fields that an EtcdBackup and a restore's source have in common.
    pub fn fields(&self) -> Value {
        let mut fields = json!({"store": compact(&self.store)});
        if let Some(template) = &self.pod_template {
            fields["podTemplate"] = template.clone();
        }
        fields
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.store.url)?;
        (self.origin.iter()).try_for_each(|origin| write!(f, ", with the settings of {origin}"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Known {
    pub schedules: Vec<EtcdBackupSchedule>,
    /// Oldest first.
    pub backups: Vec<EtcdBackup>,
}

impl Known {
    pub fn read(cluster: &Cluster, kubectl: &Kubectl) -> Result<Self> {
        let (schedules, backups) =
            parallel::both(|| cluster.schedules(kubectl), || cluster.backups(kubectl));
        Ok(Self {
            schedules: schedules?,
            backups: backups?,
        })
    }

    /// Newest first.
    pub fn good_backups(&self) -> impl Iterator<Item = &EtcdBackup> {
        self.backups.iter().rev().filter(|it| it.succeeded())
    }

    /// The schedules with continuous backup.
    pub fn recording(&self) -> impl Iterator<Item = &EtcdBackupSchedule> {
        (self.schedules.iter()).filter(|it| it.spec.continuous.is_some())
    }

    fn schedule_names(&self) -> String {
        listed(self.schedules.iter().map(|it| name(&it.metadata)))
    }

    pub fn of_schedule(&self, wanted: &str) -> Result<Place> {
        let found = (self.schedules.iter()).find(|it| name(&it.metadata) == wanted);
        found.map(Place::of_schedule).with_context(|| {
            let names = self.schedule_names();
            format!("the cluster has no schedule {wanted:?}; it has {names}")
        })
    }

    /// The schedules' store, or else that of the last good backup.
    pub fn usual(&self) -> Result<Option<Place>> {
        let Some(first) = self.schedules.first() else {
            return Ok(self.good_backups().next().map(Place::of_backup));
        };
        if (self.schedules.iter()).any(|it| it.spec.store != first.spec.store) {
            let names = self.schedule_names();
            bail!("the schedules {names} have different stores");
        }
        Ok(Some(Place::of_schedule(first)))
    }

    /// A URL within a known store has that store's settings, unless the flags name another server.
    pub fn at(&self, url: &str, flags: &StoreFlags) -> Place {
        let holds = |place: &Place| {
            let rest = url.strip_prefix(place.store.url.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                && (flags.endpoint.is_none() || flags.endpoint == place.store.endpoint)
        };
        let is_it = |it: &&EtcdBackup| it.status.iter().any(|it| it.url.as_deref() == Some(url));
        let mut place = (self.good_backups().filter(is_it).map(Place::of_backup))
            .chain(self.schedules.iter().map(Place::of_schedule))
            .chain(self.good_backups().map(Place::of_backup))
            .find(holds)
            .unwrap_or_default();
        let (flags, store) = (flags.clone(), place.store);
        let addressing = flags.addressing.map(|word| match &*word.to_lowercase() {
            "host" => Addressing::Host,
            _ => Addressing::Path,
        });
        place.store = Store {
            url: url.into(),
            secret_name: flags.secret.or(store.secret_name),
            endpoint: flags.endpoint.or(store.endpoint),
            region: flags.region.or(store.region),
            addressing: addressing.or(store.addressing),
            ca_secret_ref: flags.ca_secret.or(store.ca_secret_ref),
            encryption_key_secret_ref: (flags.encryption_key_secret)
                .or(store.encryption_key_secret_ref),
            ..store
        };
        if let Some(account) = flags.service_account {
            let template = place.pod_template.get_or_insert_default();
            template["spec"]["serviceAccountName"] = account.into();
        }
        place
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{backup, schedule};

    fn known() -> Known {
        Known {
            schedules: vec![schedule("nightly", "s3://b/etcd/")],
            backups: vec![
                backup("good", "Succeeded", "gs://old"),
                backup("typo", "Failed", "gs://odl"),
            ],
        }
    }

    #[test]
    fn the_usual_store_is_the_schedules_and_else_the_last_that_worked() {
        let mut known = known();
        assert_eq!(known.usual().unwrap().unwrap().store.url, "s3://b/etcd/");
        known.schedules.push(schedule("hourly", "s3://c"));
        let error = known.usual().unwrap_err().to_string();
        assert_eq!(error, "the schedules nightly, hourly have different stores");
        known.schedules.clear();
        assert_eq!(known.usual().unwrap().unwrap().store.url, "gs://old");
        assert_eq!(Known::default().usual().unwrap(), None);
    }

    #[test]
    fn only_a_url_within_a_known_store_gets_its_credentials() {
        let secret = |url, flags: &StoreFlags| known().at(url, flags).store.secret_name;
        let none = StoreFlags::default();
        assert_eq!(secret("s3://b/etcd/apps/demo/", &none).unwrap(), "nightly");
        assert_eq!(secret("s3://b/etcd", &none).unwrap(), "nightly");
        assert_eq!(secret("s3://b/etcd2", &none), None);
        let other_server = StoreFlags {
            endpoint: Some("https://other.test".into()),
            ..none
        };
        assert_eq!(secret("s3://b/etcd", &other_server), None);
    }

    #[test]
    fn flags_override_a_known_stores_settings() {
        let flags = StoreFlags {
            secret: Some("mine".into()),
            addressing: Some("Host".into()),
            service_account: Some("robot".into()),
            ..StoreFlags::default()
        };
        let expected = json!({
            "store": {"url": "s3://b/etcd/x", "secretName": "mine", "addressing": "Host"},
            "podTemplate": {"spec": {"priorityClassName": "low", "serviceAccountName": "robot"}},
        });
        assert_eq!(known().at("s3://b/etcd/x", &flags).fields(), expected);
    }
}
