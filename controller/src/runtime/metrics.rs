//! The controller's own metrics, and the answer to a scrape.

use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::cache::Caches;
use super::object_metrics::Objects;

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
        if is_leader {
            all.register_collector(Box::new(Objects(caches.all())));
        }
        let mut text = String::new();
        encode(&mut text, &root).map(|()| text)
    }
}
