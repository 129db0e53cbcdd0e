//! The controller's metrics. Those of an object are read from the cache at each scrape, so they
//! are gone when it is.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::runtime::cache::{Cache, Caches};
use api::{EtcdBackupSchedule, EtcdCluster, Role};

type Labels = Vec<(&'static str, String)>;

/// What a reconciliation looks after.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Cluster,
    Backups,
    Users,
    Plans,
}

impl Kind {
    pub const ALL: [Kind; 4] = [Kind::Cluster, Kind::Backups, Kind::Users, Kind::Plans];

    fn labels(self) -> Labels {
        vec![("kind", format!("{self:?}").to_lowercase())]
    }
}

pub struct Metrics {
    passes: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
}

impl Default for Metrics {
    fn default() -> Metrics {
        let metrics = Metrics {
            passes: Family::default(),
            errors: Family::default(),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.005, 3.0, 8))
            }),
        };
        // A series that begins at 1 would show no increase.
        for labels in Kind::ALL.map(Kind::labels) {
            drop(metrics.passes.get_or_create(&labels));
            drop(metrics.errors.get_or_create(&labels));
            drop(metrics.durations.get_or_create(&labels));
        }
        metrics
    }
}

impl Metrics {
    pub fn passed(&self, kind: Kind, taken: Duration) {
        self.passes.get_or_create(&kind.labels()).inc();
        (self.durations.get_or_create(&kind.labels())).observe(taken.as_secs_f64());
    }

    pub fn error(&self, kind: Kind) {
        self.errors.get_or_create(&kind.labels()).inc();
    }

    /// Only the replica that leads tells of objects, so that each is counted once.
    pub fn render(&self, caches: &Caches, is_leader: bool) -> Result<String, std::fmt::Error> {
        let objects = Objects::default();
        for cache in caches.all().iter().filter(|_| is_leader) {
            let (clusters, schedules) = (cache.clusters.all(), cache.schedules.all());
            (clusters.iter().flat_map(|it| &it.0)).for_each(|it| objects.cluster(it, cache));
            (schedules.iter().flat_map(|it| &it.0)).for_each(|it| objects.schedule(it));
        }

        let mut root = Registry::default();
        let version = vec![("version", env!("CARGO_PKG_VERSION"))];
        root.register("etcd_controller", "The version", Info::new(version));
        let all = root.sub_registry_with_prefix("etcd_controller");
        let leads = ConstGauge::new(i64::from(is_leader));
        all.register("is_leader", "This replica acts", leads);
        all.register("reconciles", "Passes", self.passes.clone());
        let help = "Failed calls to the API server";
        all.register("reconcile_errors", help, self.errors.clone());
        let help = "The time that a pass takes";
        all.register("reconcile_duration_seconds", help, self.durations.clone());
        let if_true = "1 if the condition is True";
        all.register("cluster_condition", if_true, objects.cluster_conditions);
        all.register("cluster_members", "Members, by state", objects.members);
        all.register(
            "cluster_no_space_alarms",
            "NOSPACE alarms",
            objects.no_space,
        );
        let (help, time) = (
            "The time of its last good backup, or else of its creation",
            objects.backed_up,
        );
        all.register("cluster_backed_up_timestamp_seconds", help, time);
        let help = "A schedule's good backups";
        all.register("backup_successes", help, objects.successes);
        let help = "A schedule's failed backups";
        all.register("backup_failures", help, objects.failures);
        let (help, time) = ("When the last good backup ended", objects.last_success);
        all.register("backup_last_success_timestamp_seconds", help, time);
        let (help, time) = (
            "The earliest time that can be restored",
            objects.recoverable_from,
        );
        all.register("backup_recoverable_from_timestamp_seconds", help, time);
        let (help, time) = (
            "The latest time that can be restored",
            objects.recoverable_to,
        );
        all.register("backup_recoverable_to_timestamp_seconds", help, time);
        let (help, time) = ("When a drill last succeeded", objects.last_verified);
        all.register("backup_last_verified_timestamp_seconds", help, time);
        let help = "1 if the schedule's recording or its drills fail";
        all.register("backup_failing", help, objects.failing);
        all.register("schedule_condition", if_true, objects.schedule_conditions);
        let mut text = String::new();
        encode(&mut text, &root).map(|()| text)
    }
}

/// The labels are names of objects and words of ours, so none needs escaping.
#[derive(Default)]
struct Objects {
    cluster_conditions: Family<Labels, Gauge>,
    members: Family<Labels, Gauge>,
    no_space: Family<Labels, Counter>,
    backed_up: Family<Labels, Gauge>,
    successes: Family<Labels, Counter>,
    failures: Family<Labels, Counter>,
    last_success: Family<Labels, Gauge>,
    recoverable_from: Family<Labels, Gauge>,
    recoverable_to: Family<Labels, Gauge>,
    last_verified: Family<Labels, Gauge>,
    failing: Family<Labels, Gauge>,
    schedule_conditions: Family<Labels, Gauge>,
}

fn labels(object: &impl ResourceExt, more: &[(&'static str, &str)]) -> Labels {
    let own = [
        ("namespace", object.namespace().unwrap_or_default()),
        ("name", object.name_any()),
    ];
    let word = |text: &str| text.replace(|letter: char| !letter.is_ascii_alphanumeric(), "");
    (own.into_iter()
        .chain(more.iter().map(|(key, value)| (*key, word(value)))))
    .collect()
}

fn conditions(family: &Family<Labels, Gauge>, object: &impl ResourceExt, all: &[Condition]) {
    for it in all {
        let labels = labels(object, &[("condition", &it.type_), ("reason", &it.reason)]);
        family
            .get_or_create(&labels)
            .set((it.status == "True").into());
    }
}

impl Objects {
    fn cluster(&self, cluster: &EtcdCluster, cache: &Cache) {
        let (status, own) = (
            cluster.status.clone().unwrap_or_default(),
            labels(cluster, &[]),
        );
        let alarms = status.last_no_space.as_ref().map_or(0, |it| it.count);
        self.no_space.get_or_create(&own).inc_by(alarms);
        let (namespace, name) = (cluster.namespace().unwrap_or_default(), cluster.name_any());
        let backups = cache.backups.naming(&namespace, &name).into_iter();
        let schedules = cache
            .schedules
            .naming(&namespace, &name)
            .into_iter()
            .filter_map(|it| it.status);
        let times = (backups
            .filter(|it| it.succeeded())
            .map(|it| it.status?.completion_time))
        .chain(schedules.flat_map(|it| [it.last_success_time, it.recoverable.map(|it| it.to)]))
        .chain([cluster.creation_timestamp()]);
        if let Some(time) = times.flatten().max() {
            self.backed_up.get_or_create(&own).set(time.0.as_second());
        }
        conditions(&self.cluster_conditions, cluster, &status.conditions);
        let roles = status.members.iter().map(|it| it.role);
        let with = |role| roles.clone().filter(|it| *it == Some(role)).count() as i64;
        for (state, count) in [
            ("wanted", cluster.spec.cluster_size.into()),
            ("voter", with(Role::Voter)),
            ("learner", with(Role::Learner)),
            ("healthy", status.ready_members.into()),
        ] {
            let labels = labels(cluster, &[("state", state)]);
            self.members.get_or_create(&labels).set(count);
        }
    }

    fn schedule(&self, schedule: &EtcdBackupSchedule) {
        let status = schedule.status.clone().unwrap_or_default();
        let spec = &schedule.spec;
        for (part, is_on, failure) in [
            (
                "recording",
                spec.continuous.is_some(),
                &status.recording_failure,
            ),
            ("drills", spec.verify.is_some(), &status.drill_failure),
        ] {
            if is_on {
                let labels = labels(schedule, &[("part", part)]);
                self.failing
                    .get_or_create(&labels)
                    .set(failure.is_some().into());
            }
        }
        let labels = labels(schedule, &[]);
        conditions(&self.schedule_conditions, schedule, &status.conditions);
        self.successes
            .get_or_create(&labels)
            .inc_by(status.successes);
        self.failures.get_or_create(&labels).inc_by(status.failures);
        let (from, to) = status.recoverable.map(|it| (it.from, it.to)).unzip();
        for (family, time) in [
            (&self.last_success, status.last_success_time),
            (&self.recoverable_from, from),
            (&self.recoverable_to, to),
            (&self.last_verified, status.last_verified_time),
        ] {
            if let Some(time) = time {
                family.get_or_create(&labels).set(time.0.as_second());
            }
        }
    }
}
