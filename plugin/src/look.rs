//! `keys` and `history`: look into what is stored, before restoring it.

use anyhow::Result;
use api::Point;
use api::pods::Purpose;
use jiff::Timestamp;
use serde_json::Value;

use crate::cluster::Which;
use crate::job::Job;
use crate::kubectl::Kubectl;
use crate::output::{self, Format};
use crate::past::{self, Moment, Selection, Where};
use crate::stores::Known;

#[derive(Debug, clap::Args)]
pub struct KeysArgs {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    selection: Selection,
    /// How many parts of a key, between slashes, count beyond the prefix
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    depth: u8,
    /// How many of the largest prefixes are shown
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    limit: u16,
    #[command(flatten)]
    moment: Moment,
}

#[derive(Debug, clap::Args)]
pub struct HistoryArgs {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    selection: Selection,
    /// The earliest time to show: RFC 3339, "2030-01-01 11:00 Europe/Berlin" or "10m ago"
    #[arg(long, value_name = "TIME", default_value = "24h ago", value_parser = past::time)]
    since: Timestamp,
    /// The latest time to show
    #[arg(long, value_name = "TIME", value_parser = past::time)]
    to_time: Option<Timestamp>,
    /// How many of the latest revisions are shown
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    limit: u16,
    /// A former cluster's history, as from before a restore
    #[arg(long, value_name = "HEX")]
    cluster_id: Option<membership::ClusterId>,
    #[command(flatten)]
    place: Where,
}

pub fn keys(args: &KeysArgs, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let cluster = &args.which.find(kubectl)?;
    let place = &args
        .moment
        .place(cluster, &Known::read(cluster, kubectl)?)?;
    let mut flags = args.selection.flags();
    flags.extend([
        format!("--depth={}", args.depth),
        format!("--limit={}", args.limit),
    ]);
    flags.extend(args.moment.when.point().map(Point::flag));
    let purpose = Purpose::Look("keys");
    show(
        Job::on(cluster, kubectl, place, purpose).ask(&flags)?,
        format,
    )
}

pub fn history(args: &HistoryArgs, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let cluster = &args.which.find(kubectl)?;
    let place = &args.place.place(cluster, &Known::read(cluster, kubectl)?)?;
    let mut flags = args.selection.flags();
    flags.extend([
        format!("--since={}", args.since),
        format!("--limit={}", args.limit),
    ]);
    flags.extend(args.to_time.map(|time| Point::Time(time).flag()));
    flags.extend(args.cluster_id.map(|id| format!("--cluster-id={id}")));
    let purpose = Purpose::Look("history");
    show(
        Job::on(cluster, kubectl, place, purpose).ask(&flags)?,
        format,
    )
}

pub fn text_of(answer: &Value) -> &str {
    answer["text"].as_str().unwrap_or_default()
}

pub fn show(mut answer: Value, format: Option<Format>) -> Result<()> {
    let text = text_of(&answer).to_owned();
    answer["text"].take();
    output::result(format, &answer, &text)
}
