//! `delete-backups`: deletes a former cluster ID's backups from the store, and their EtcdBackups.

use anyhow::{Result, ensure};
use api::pods::Purpose;
use membership::ClusterId;

use crate::cluster::{BACKUPS, Which, name};
use crate::job::Job;
use crate::kubectl::Kubectl;
use crate::output::{Format, tell};
use crate::past::Where;
use crate::stores::Known;
use crate::{change, look};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// The former cluster's ID, as `backups --stored` shows it
    #[arg(long, value_name = "HEX")]
    cluster_id: ClusterId,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    place: Where,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let (cluster, id) = (&args.which.find(kubectl)?, args.cluster_id.to_string());
    let may_go = || {
        ensure!(
            cluster.again(kubectl)?.status().cluster_id.as_ref() != Some(&id),
            "{id} is the present ID of {cluster}; its backups go by retention"
        );
        ensure!(
            cluster
                .restores(kubectl)?
                .iter()
                .all(|it| it.phase().is_over()),
            "a restore of {cluster} is under way, and may need them"
        );
        Ok(())
    };
    may_go()?;
    let known = Known::read(cluster, kubectl)?;
    let (place, purpose) = (&args.place.place(cluster, &known)?, Purpose::DeleteBackups);
    let (job, flag) = (
        Job::on(cluster, kubectl, place, purpose),
        format!("--cluster-id={id}"),
    );
    let plan = job.ask(&[flag.clone(), "--dry-run".into()])?;
    if args.dry_run {
        return look::show(plan, format);
    }
    tell(format!("{} This cannot be undone.", look::text_of(&plan)));
    change::confirm(args.yes, &id)?;
    may_go()?;
    let done = job.ask(&[flag])?;
    let directory = place.store.url.trim_end_matches('/');
    for backup in known.good_backups() {
        let status = backup.status.clone().unwrap_or_default();
        let is_there = (status.url.as_ref().and_then(|it| it.rsplit_once('/'))).is_some_and(|it| {
            it.0 == directory && backup.spec.store.endpoint == place.store.endpoint
        });
        if is_there && status.cluster_id.as_ref() == Some(&id) {
            kubectl.run(&[
                "delete",
                BACKUPS,
                name(&backup.metadata),
                "--ignore-not-found",
            ])?;
        }
    }
    look::show(done, format)
}
