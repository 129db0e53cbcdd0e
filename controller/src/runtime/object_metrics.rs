//! The metrics of each cluster and schedule. They are read from the cache at each scrape, so they are
//! gone when their object is, and written out one by one, since a large fleet has tens of thousands.

use std::fmt;
use std::sync::Arc;

use api::{EtcdBackupSchedule, EtcdCluster, Role};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;
use kube::core::DeserializeGuard;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::cache::Cache;
use super::store::Store;
use super::stored::Stored;

pub struct Objects(pub Vec<Arc<Cache>>);

/// The labels beside the object's name, and the value.
type Series = Vec<(Vec<(&'static str, String)>, i64)>;
/// The name, the help, the type, and an object's series.
type Metric<K> = (
    &'static str,
    &'static str,
    MetricType,
    fn(&K, &Cache) -> Series,
);

const IF_TRUE: &str = "1 if the condition is True.";

const OF_CLUSTERS: [Metric<EtcdCluster>; 4] = [
    ("cluster_condition", IF_TRUE, Gauge, |it, _| {
        conditions(it.status.iter().flat_map(|it| &it.conditions))
    }),
    ("cluster_members", "Members, by state.", Gauge, members),
    (
        "cluster_no_space_alarms",
        "NOSPACE alarms.",
        Counter,
        |it, _| {
            count(
                it.status
                    .as_ref()
                    .and_then(|it| Some(it.last_no_space.as_ref()?.count)),
            )
        },
    ),
    (
        "cluster_backed_up_timestamp_seconds",
        "The time of its last good backup, or else of its creation.",
        Gauge,
        backed_up,
    ),
];

const OF_SCHEDULES: [Metric<EtcdBackupSchedule>; 8] = [
    (
        "backup_successes",
        "A schedule's good backups.",
        Counter,
        |it, _| count(it.status.as_ref().map(|it| it.successes)),
    ),
    (
        "backup_failures",
        "A schedule's failed backups.",
        Counter,
        |it, _| count(it.status.as_ref().map(|it| it.failures)),
    ),
    (
        "backup_last_success_timestamp_seconds",
        "When the last good backup ended.",
        Gauge,
        |it, _| time(it.status.clone().and_then(|it| it.last_success_time)),
    ),
    (
        "backup_recoverable_from_timestamp_seconds",
        "The earliest time that can be restored.",
        Gauge,
        |it, _| time(it.status.clone().and_then(|it| Some(it.recoverable?.from))),
    ),
    (
        "backup_recoverable_to_timestamp_seconds",
        "The latest time that can be restored.",
        Gauge,
        |it, _| time(it.status.clone().and_then(|it| Some(it.recoverable?.to))),
    ),
    (
        "backup_last_verified_timestamp_seconds",
        "When a drill last succeeded.",
        Gauge,
        |it, _| time(it.status.clone().and_then(|it| it.last_verified_time)),
    ),
    (
        "backup_failing",
        "1 if the schedule's recording or its drills fail.",
        Gauge,
        failing,
    ),
    ("schedule_condition", IF_TRUE, Gauge, |it, _| {
        conditions(it.status.iter().flat_map(|it| &it.conditions))
    }),
];

impl fmt::Debug for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Objects")
    }
}

impl Collector for Objects {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        self.write(&mut encoder, &OF_CLUSTERS, |cache| &cache.clusters)?;
        self.write(&mut encoder, &OF_SCHEDULES, |cache| &cache.schedules)
    }
}

impl Objects {
    /// The labels are names of objects and words of ours, so none needs escaping.
    fn write<K: ResourceExt>(
        &self,
        encoder: &mut DescriptorEncoder<'_>,
        metrics: &[Metric<K>],
        store: fn(&Cache) -> &Store<DeserializeGuard<K>>,
    ) -> fmt::Result
    where
        DeserializeGuard<K>: Stored,
    {
        for &(name, help, kind, series) in metrics {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for cache in &self.0 {
                for object in store(cache).all().iter().flat_map(|it| &it.0) {
                    let namespace = object.namespace().unwrap_or_default();
                    let own = [("namespace", namespace), ("name", object.name_any())];
                    for (more, value) in series(object, cache) {
                        let labels = [&own[..], &more].concat();
                        let one = family.encode_family(&labels)?;
                        match kind {
                            Counter => ConstCounter::new(value.unsigned_abs()).encode(one)?,
                            _ => ConstGauge::new(value).encode(one)?,
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

fn count(count: Option<u64>) -> Series {
    vec![(Vec::new(), count.unwrap_or(0).cast_signed())]
}

fn time(time: Option<Time>) -> Series {
    Vec::from_iter(time.map(|it| (Vec::new(), it.0.as_second())))
}

fn conditions<'a>(all: impl Iterator<Item = &'a Condition>) -> Series {
    let word = |text: &str| text.replace(|letter: char| !letter.is_ascii_alphanumeric(), "");
    let labels =
        |it: &Condition| vec![("condition", word(&it.type_)), ("reason", word(&it.reason))];
    all.map(|it| (labels(it), (it.status == "True").into()))
        .collect()
}

fn members(cluster: &EtcdCluster, _: &Cache) -> Series {
    let status = cluster.status.as_ref();
    let members = status.iter().flat_map(|it| &it.members);
    let with = |role| members.clone().filter(|it| it.role == Some(role)).count() as i64;
    let states = [
        ("wanted", cluster.spec.cluster_size.into()),
        ("voter", with(Role::Voter)),
        ("learner", with(Role::Learner)),
        ("healthy", status.map_or(0, |it| it.ready_members.into())),
    ];
    Vec::from(states.map(|(state, count)| (vec![("state", state.into())], count)))
}

fn backed_up(cluster: &EtcdCluster, cache: &Cache) -> Series {
    let (namespace, name) = (cluster.namespace().unwrap_or_default(), cluster.name_any());
    let backups = cache.backups.naming(&namespace, &name).into_iter();
    let schedules =
        (cache.schedules.naming(&namespace, &name).into_iter()).filter_map(|it| it.status);
    let times = (backups.filter(|it| it.succeeded()))
        .map(|it| it.status?.completion_time)
        .chain(schedules.flat_map(|it| [it.last_success_time, it.recoverable.map(|it| it.to)]))
        .chain([cluster.creation_timestamp()]);
    time(times.flatten().max())
}

fn failing(schedule: &EtcdBackupSchedule, _: &Cache) -> Series {
    let (spec, status) = (&schedule.spec, schedule.status.clone().unwrap_or_default());
    let parts = [
        (
            "recording",
            spec.continuous.is_some(),
            status.recording_failure.is_some(),
        ),
        (
            "drills",
            spec.verify.is_some(),
            status.drill_failure.is_some(),
        ),
    ];
    (parts.into_iter().filter(|(_, is_on, _)| *is_on))
        .map(|(part, _, fails)| (vec![("part", part.into())], fails.into()))
        .collect()
}
