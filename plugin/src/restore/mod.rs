//! `restore`: creates an EtcdRestore from a backup, or from nothing.

mod latest;
mod point;
mod progress;

use anyhow::{Result, bail, ensure};
use api::EtcdBackup;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::change::Change;
use crate::cluster::{BACKUPS, Cluster, Which, name};
use crate::kubectl::Kubectl;
use crate::output::Format;
use crate::past::When;
use crate::stores::{Known, Place, StoreFlags};
use crate::{backups, text};

pub use progress::{carry_out, follow, message_of, resource};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("source"))]
#[command(group = clap::ArgGroup::new("any").required(true).multiple(true)
    .args(["backup", "latest", "url", "schedule", "empty", "to_time", "to_revision"]))]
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
    /// From the newest backup and all changes recorded since, unless several clusters have been
    /// backed up under this name
    #[arg(long, group = "source", conflicts_with_all = ["settings", "to_time", "to_revision"])]
    latest: bool,
    /// From this schedule's backups and changes
    #[arg(
        long,
        value_name = "NAME",
        group = "source",
        conflicts_with = "settings"
    )]
    schedule: Option<String>,
    /// From this backup or snapshot file. A URL that ends in / is the newest backup under it
    #[arg(id = "url", long = "from", value_name = "URL", group = "source")]
    from: Option<String>,
    /// The file in --from is a copy of a stopped etcd's member/snap/db, which has no hash to check
    #[arg(long, requires = "url")]
    bare_database: bool,
    /// Start over, with no keys
    #[arg(long, group = "source", conflicts_with_all = ["settings", "to_time", "to_revision"])]
    empty: bool,
    #[command(flatten)]
    when: When,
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
    let point = args.when.point();
    let plan = if let Some(wanted) = &args.backup {
        named(&cluster, &kubectl.list(&[BACKUPS])?, wanted, now)?
    } else if let Some(url) = &args.from {
        let known = Known::read(&cluster, kubectl)?;
        let mut plan = from_place(&cluster, &known.at(url, &args.store));
        if args.bare_database {
            plan.source["backup"]["bareDatabase"] = true.into();
        }
        plan
    } else if args.latest {
        let look = || latest::plan(&cluster, &Known::read(&cluster, kubectl)?, now);
        let plan = look()?;
        return carry_out(&cluster, &plan, &args.change, kubectl, format, || {
            ensure!(
                look()? == plan,
                "the latest backup is no longer the one that was shown; nothing was changed"
            );
            Ok(())
        });
    } else if args.empty {
        empty(&cluster)
    } else {
        let known = Known::read(&cluster, kubectl)?;
        point::of_schedule(&cluster, &known, args.schedule.as_deref(), point, now)?
    };
    let plan = match point {
        Some(point) => point::until(&cluster, plan, point, now)?,
        None if args.backup.is_some()
            && Known::read(&cluster, kubectl)?.recording().count() > 0 =>
        {
            Plan {
                text: plan.text
                    + "\nThe changes recorded since are NOT restored. For those, add --to-time.",
                ..plan
            }
        }
        None => plan,
    };
    carry_out(&cluster, &plan, &args.change, kubectl, format, || Ok(()))
}

fn named(cluster: &Cluster, all: &[EtcdBackup], wanted: &str, now: Timestamp) -> Result<Plan> {
    let Some(backup) = all.iter().find(|it| name(&it.metadata) == wanted) else {
        let good = all.iter().filter(|it| it.succeeded());
        let names = text::listed(good.map(|it| name(&it.metadata)));
        bail!("there is no EtcdBackup {wanted:?}; the good ones are: {names}");
    };
    let summary = backups::summary(backup, now);
    ensure!(backup.succeeded(), "that is no good backup: {summary}");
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

fn from_place(cluster: &Cluster, place: &Place) -> Plan {
    let is_directory = place.store.url.ends_with('/');
    let which = if is_directory {
        "the newest backup and any later changes under "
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
    use crate::samples::{backup, healthy, now, try_parse};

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
}
