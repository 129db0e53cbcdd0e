//! The flags that choose a backup, a moment in the recorded past, and some of its keys.

use anyhow::{Context, Result, ensure};
use api::Point;
use jiff::Timestamp;

use crate::cluster::{Cluster, name};
use crate::stores::{Known, Place, StoreFlags};
use crate::text::listed;

#[derive(Debug, Default, clap::Args)]
pub struct When {
    /// As it was at this time: RFC 3339, "2030-01-01 11:00 Europe/Berlin" or "10m ago"
    #[arg(long, value_name = "TIME", value_parser = time)]
    to_time: Option<Timestamp>,
    /// As it was at this revision
    #[arg(long, value_name = "N", conflicts_with = "to_time", value_parser = clap::value_parser!(i64).range(1..))]
    to_revision: Option<i64>,
}

pub fn time(text: &str) -> Result<Timestamp, String> {
    api::parse_time(text, Timestamp::now())
}

impl When {
    pub fn point(&self) -> Option<Point> {
        (self.to_time.map(Point::Time)).or(self.to_revision.map(Point::Revision))
    }
}

#[derive(Debug, clap::Args)]
pub struct Where {
    /// Use this schedule's directory [default: that of the cluster's schedule, or last backup]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["url", "settings"])]
    schedule: Option<String>,
    /// Use this backup or, ending in /, this directory
    #[arg(id = "url", long = "from", value_name = "URL")]
    from: Option<String>,
    #[command(flatten)]
    store: StoreFlags,
}

impl Where {
    pub fn is_given(&self) -> bool {
        self.schedule.is_some() || self.from.is_some()
    }

    pub fn place(&self, cluster: &Cluster, known: &Known) -> Result<Place> {
        let recording = known.recording().next().map(Place::of_schedule);
        let mut place = match (&self.from, &self.schedule, recording) {
            (Some(url), ..) => return Ok(known.at(url, &self.store)),
            (None, Some(schedule), _) => known.of_schedule(schedule)?,
            (None, None, Some(place)) => place,
            (None, None, None) => (known.usual().context("choose one with --schedule")?)
                .context("the cluster has no schedule or good backup; give a URL with --from")?,
        };
        place.store = place.store.of_cluster(&cluster.namespace, &cluster.name);
        Ok(place)
    }
}

#[derive(Debug, clap::Args)]
pub struct Moment {
    /// Use this EtcdBackup [default: the latest that is stored]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["schedule", "url", "settings"])]
    backup: Option<String>,
    #[command(flatten)]
    pub when: When,
    #[command(flatten)]
    place: Where,
}

impl Moment {
    pub fn place(&self, cluster: &Cluster, known: &Known) -> Result<Place> {
        let Some(wanted) = &self.backup else {
            return self.place.place(cluster, known);
        };
        let backup = known.good_backups().find(|it| name(&it.metadata) == wanted);
        let url = backup.and_then(|it| it.status.as_ref()?.url.clone());
        let (backup, url) = backup.zip(url).with_context(|| {
            let names = listed(known.good_backups().map(|it| name(&it.metadata)));
            format!("the cluster has no good EtcdBackup {wanted:?}; it has {names}")
        })?;
        let mut place = Place::of_backup(backup);
        place.store.url = url;
        Ok(place)
    }
}

#[derive(Debug, clap::Args)]
#[group(id = "selection")]
pub struct Selection {
    /// The keys that start with this
    #[arg(long)]
    prefix: Option<String>,
    /// This one key
    #[arg(long, conflicts_with_all = ["prefix", "kube_namespace"])]
    key: Option<String>,
    /// A kube-apiserver's keys for this namespace and all in it. --prefix is then its --etcd-prefix
    #[arg(long, value_name = "NAME")]
    kube_namespace: Option<String>,
}

impl Selection {
    pub fn flags(&self) -> Vec<String> {
        let all = [
            ("prefix", &self.prefix),
            ("key", &self.key),
            ("kube-namespace", &self.kube_namespace),
        ];
        let flag =
            |(flag, value): (&str, &Option<String>)| Some(format!("--{flag}={}", value.as_ref()?));
        all.into_iter().filter_map(flag).collect()
    }
}

pub fn ensure_past(point: Point, now: Timestamp) -> Result<()> {
    let is_future = matches!(point, Point::Time(time) if time > now);
    ensure!(!is_future, "{point} is in the future; it is now {now:.0}");
    Ok(())
}
