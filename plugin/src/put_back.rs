//! `put-back`: shows which keys a backup would bring back, asks, and writes them.

use anyhow::{Context, Result, ensure};
use api::Point;
use api::pods::Purpose;

use crate::cluster::Which;
use crate::job::Job;
use crate::kubectl::Kubectl;
use crate::output::{Format, tell};
use crate::past::{Moment, Selection};
use crate::stores::Known;
use crate::{change, look};

#[derive(Debug, clap::Args)]
#[command(mut_group("selection", |group| group.required(true)))]
pub struct Args {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    selection: Selection,
    /// Also write the keys that exist with another value
    #[arg(long)]
    overwrite: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    moment: Moment,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let cluster = &args.which.find(kubectl)?;
    ensure!(
        cluster.status().is("Available"),
        "{cluster} does not serve, so no key can be written. See:\n  {}",
        cluster.plugin("status", "")
    );
    let mut place = args
        .moment
        .place(cluster, &Known::read(cluster, kubectl)?)?;
    let mut flags = [cluster.status().flags(), args.selection.flags()].concat();
    flags.extend(args.overwrite.then(|| "--overwrite".into()));
    let job = |place: &_, more: Vec<String>| {
        let purpose = Purpose::PutBack;
        Job::on(cluster, kubectl, place, purpose).ask(&[&flags[..], &more].concat())
    };
    let point = args.moment.when.point().map(Point::flag);
    let plan = job(
        &place,
        point.into_iter().chain(["--dry-run".into()]).collect(),
    )?;
    if plan["differing"] != 0 {
        tell("Keys that exist are written only with --overwrite.");
    }
    let has_writes = plan["created"] != 0 || plan["overwritten"] != 0;
    if !has_writes && plan["differing"] == 0 && plan["same"] == 0 {
        let words = args.selection.flags();
        let history = cluster.plugin("history", &shlex::try_join(words.iter().map(|it| &**it))?);
        anyhow::bail!(
            "{}\nGive an earlier --to-time or --backup. To find one:\n  {history}",
            look::text_of(&plan)
        );
    }
    if args.dry_run || !has_writes {
        return look::show(plan, format);
    }
    tell(look::text_of(&plan));
    change::confirm(args.yes, &cluster.name)?;
    // The store may have moved on while the question stood.
    place.store.url = plan["url"]
        .as_str()
        .context("the plan names no backup")?
        .into();
    let point = plan["revision"]
        .as_i64()
        .map(|it| Point::Revision(it).flag());
    look::show(job(&place, Vec::from_iter(point))?, format)
}
