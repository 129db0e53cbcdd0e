//! `backup`: creates an EtcdBackup.

use anyhow::{Context, Result};
use api::{EtcdBackup, Phase};
use jiff::Timestamp;

use crate::change::{self, Change, Progress};
use crate::cluster::{BACKUPS, Which};
use crate::kubectl::Kubectl;
use crate::output::{self, Format, tell};
use crate::stores::{Known, Place, StoreFlags};
use crate::{backups, text};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Without --schedule or --to, it uses the store of the cluster's \
                        schedule, or else of its last good backup."
)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Use this schedule's store
    #[arg(long, value_name = "NAME", conflicts_with_all = ["url", "settings"])]
    schedule: Option<String>,
    /// Use this store: s3://, gs://, az:// or pvc://claim/prefix
    #[arg(id = "url", long = "to", value_name = "URL")]
    to: Option<String>,
    /// The EtcdBackup's name, instead of one with the time
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    change: Change,
    #[command(flatten)]
    store: StoreFlags,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let cluster = args.which.find(kubectl)?;
    let place = choose(args, &Known::read(&cluster, kubectl)?)?;
    let dated = || cluster.dated_name(Timestamp::now());
    let name = args.name.clone().unwrap_or_else(dated);
    let resource = cluster.resource("EtcdBackup", &name, place.fields());
    if args.change.dry_run {
        kubectl.send(&["create", "--dry-run=server"], &resource)?;
        return change::show(format, &resource);
    }
    change::warn_if_unattended(&cluster, kubectl);
    kubectl.send(&["create"], &resource)?;
    tell(format!("EtcdBackup {name} backs up {cluster} to {place}."));
    if args.change.no_wait {
        return change::started(&cluster, format, &resource);
    }
    let look = || kubectl.get::<EtcdBackup>(BACKUPS, &name);
    let done = (args.change).follow(&cluster, look, |it| progress(it.as_ref()))?;
    let done = done.context("the EtcdBackup is gone")?;
    let url = text::or_dash(done.status.as_ref().and_then(|it| it.url.as_ref()));
    let summary = backups::summary(&done, Timestamp::now());
    output::result(format, &done, &format!("Backup {summary}:\n  {url}"))
}

fn choose(args: &Args, known: &Known) -> Result<Place> {
    match (&args.to, &args.schedule) {
        (Some(url), _) => Ok(known.at(url, &args.store)),
        (None, Some(schedule)) => known.of_schedule(schedule),
        (None, None) => (known.usual().context("choose one with --schedule")?).context(
            "the cluster has no schedule or good backup to take a store from; \
             give one, such as --to s3://bucket/prefix --secret NAME",
        ),
    }
}

fn progress(backup: Option<&EtcdBackup>) -> Progress {
    let Some(backup) = backup else {
        return Progress::Failed("the EtcdBackup has been deleted".into());
    };
    let message = backups::message_of(backup);
    match backup.phase() {
        Phase::Succeeded => Progress::Done,
        Phase::Failed => Progress::Failed(format!("the backup failed: {message}")),
        Phase::Pending | Phase::Running => Progress::Waiting(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{backup, try_parse};

    #[test]
    fn a_stores_settings_need_its_url() {
        try_parse("backup --to s3://b --secret s --ca-secret ca/pem").unwrap();
        for line in [
            "backup --secret s",
            "backup --schedule nightly --secret s",
            "backup --schedule nightly --to s3://b",
            "backup --to s3://b --ca-secret ca",
        ] {
            assert!(try_parse(line).is_err(), "{line}");
        }
    }

    #[test]
    fn a_failed_or_deleted_backup_ends_the_wait() {
        let of = |phase| progress(Some(&backup("b", phase, "s3://b")));
        assert_eq!(of("Succeeded"), Progress::Done);
        assert_eq!(of("Running"), Progress::Waiting("Running: because".into()));
        assert!(matches!(of("Failed"), Progress::Failed(cause) if cause.ends_with("because")));
        assert!(matches!(progress(None), Progress::Failed(_)));
    }
}
