//! `restore`: creates an EtcdRestore from a backup, or from nothing.

mod course;

use anyhow::{Context, Result, bail, ensure};
use etcd_controller::api::EtcdBackup;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::change::Change;
use crate::cluster::{BACKUPS, Cluster, Which, name};
use crate::kubectl::Kubectl;
use crate::output::Format;
use crate::stores::{Known, Place, StoreFlags};
use crate::{backups, text};

pub use course::{carry_out, news_of};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// From this EtcdBackup
    #[arg(
        long,
        value_name = "NAME",
        group = "source",
        conflicts_with = "settings"
    )]
    backup: Option<String>,
    /// From the cluster's last good backup
    #[arg(long, group = "source", conflicts_with = "settings")]
    latest: bool,
    /// From this backup or snapshot file. A URL that ends in / is the newest backup under it
    #[arg(id = "url", long = "from", value_name = "URL", group = "source")]
    from: Option<String>,
    /// Start over, with no keys
    #[arg(long, group = "source", conflicts_with = "settings")]
    empty: bool,
    #[command(flatten)]
    change: Change,
    #[command(flatten)]
    store: StoreFlags,
}

/// What the new cluster starts from, and what that means for the user.
#[derive(Debug, PartialEq)]
pub struct Plan {
    pub source: Value,
    pub text: String,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let (cluster, now) = (args.which.find(kubectl)?, Timestamp::now());
    let plan = if let Some(wanted) = &args.backup {
        named(&cluster, &kubectl.list(&[BACKUPS])?, wanted, now)?
    } else if let Some(url) = &args.from {
        let known = Known::read(&cluster, kubectl)?;
        from_place(&cluster, &known.at(url, &args.store))
    } else if args.latest {
        latest(&cluster, &Known::read(&cluster, kubectl)?, now)?
    } else {
        empty(&cluster)
    };
    carry_out(&cluster, &plan, &args.change, kubectl, format, || Ok(()))
}

fn named(cluster: &Cluster, all: &[EtcdBackup], wanted: &str, now: Timestamp) -> Result<Plan> {
    let Some(backup) = all.iter().find(|it| name(&it.metadata) == wanted) else {
        let good = all.iter().filter(|it| backups::is_good(it));
        let names = text::listed(good.map(|it| name(&it.metadata)));
        bail!("there is no EtcdBackup {wanted:?}; the good ones are: {names}");
    };
    let summary = backups::summary(backup, now);
    ensure!(
        backups::is_good(backup),
        "that is no good backup: {summary}"
    );
    let mut text = format!(
        "All data of {cluster} will be replaced with the backup {summary}.\n\
         Every write since then will be lost."
    );
    if backup.spec.cluster_name != cluster.name {
        let other = &backup.spec.cluster_name;
        text += &format!("\nThis is a backup of ANOTHER cluster, {other}.");
    }
    let source = json!({"type": "Backup", "backup": {"name": wanted}});
    Ok(Plan { source, text })
}

/// A schedule's store still has its backups when their resources are gone.
fn latest(cluster: &Cluster, known: &Known, now: Timestamp) -> Result<Plan> {
    let backup = known.good_backups().next();
    let successes = known.schedules.iter().filter_map(|it| {
        let status = it.status.as_ref()?;
        Some((
            status.last_success_time.as_ref()?.0,
            status.last_success_url.as_ref()?,
            it,
        ))
    });
    if let Some((time, url, schedule)) = successes.max_by_key(|it| it.0)
        && Some(time) > backup.and_then(backups::time)
    {
        let mut place = known.of_schedule(name(&schedule.metadata))?;
        place.store.url.clone_from(url);
        return Ok(from_place(cluster, &place));
    }
    if let Some(backup) = backup {
        return named(cluster, &known.backups, name(&backup.metadata), now);
    }
    let advice = || format!("{cluster} has no good EtcdBackup; name a backup with --from URL");
    let mut place = known.usual().with_context(advice)?.with_context(advice)?;
    place.store = place.store.of_cluster(&cluster.namespace, &cluster.name);
    Ok(from_place(cluster, &place))
}

fn from_place(cluster: &Cluster, place: &Place) -> Plan {
    let is_directory = place.store.url.ends_with('/');
    let which = if is_directory {
        "the newest backup under "
    } else {
        ""
    };
    Plan {
        source: json!({"type": "Backup", "backup": place.fields()}),
        text: format!(
            "All data of {cluster} will be replaced with {which}{place}.\n\
             Every write that it lacks will be lost."
        ),
    }
}

fn empty(cluster: &Cluster) -> Plan {
    Plan {
        source: json!({"type": "Empty"}),
        text: format!("{cluster} will start over EMPTY. Every key, user and role will be lost."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{backup, healthy, now, schedule, try_parse};

    #[test]
    fn exactly_one_source_is_needed() {
        try_parse("restore demo --from s3://b/ --secret s").unwrap();
        for line in [
            "restore",
            "restore --latest --empty",
            "restore --latest --secret s",
        ] {
            assert!(try_parse(line).is_err(), "{line}");
        }
    }

    #[test]
    fn only_a_good_backup_is_taken_and_a_foreign_one_is_pointed_out() {
        let mut all = [
            backup("a", "Succeeded", "s3://b"),
            backup("b", "Failed", "s3://b"),
        ];
        all[0].spec.cluster_name = "shop".into();
        let plan = |wanted| named(&healthy(), &all, wanted, now()).map_err(|it| it.to_string());
        assert!(plan("a").unwrap().text.ends_with("ANOTHER cluster, shop."));
        assert!(plan("b").unwrap_err().contains("b failed 2h ago"));
        assert!(plan("c").unwrap_err().ends_with("the good ones are: a"));
    }

    #[test]
    fn the_latest_is_the_last_good_resource_or_else_in_the_schedules_store() {
        let phases = [("a", "Succeeded"), ("b", "Succeeded"), ("c", "Failed")];
        let mut known = Known {
            schedules: vec![schedule("nightly", "s3://b/etcd/")],
            backups: phases
                .map(|(name, phase)| backup(name, phase, "s3://b"))
                .into(),
        };
        let source = |known: &Known| latest(&healthy(), known, now()).unwrap().source;
        assert_eq!(source(&known)["backup"], json!({"name": "b"}));
        let mut tidy = known.clone();
        let later =
            json!({"lastSuccessTime": "2026-01-02T02:00:00Z", "lastSuccessUrl": "s3://b/x"});
        tidy.schedules[0].status = Some(crate::samples::from(later));
        assert_eq!(source(&tidy)["backup"]["store"]["url"], "s3://b/x");
        known.backups.clear();
        let store = json!({"url": "s3://b/etcd/apps/demo/", "secretName": "nightly"});
        assert_eq!(source(&known)["backup"]["store"], store);
        assert!(latest(&healthy(), &Known::default(), now()).is_err());
    }
}
