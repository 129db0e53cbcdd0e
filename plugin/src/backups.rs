//! `backups`: a cluster's EtcdBackups and schedules.

use anyhow::Result;
use api::pods::Purpose;
use api::{EtcdBackup, EtcdBackupSchedule, Phase};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Which, explain, name};
use crate::job::Job;
use crate::kubectl::Kubectl;
use crate::output::{self, Format};
use crate::past::Where;
use crate::stores::Known;
use crate::text::{self, or_dash};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// List what the store holds, with or without an EtcdBackup. Any flag below does the same
    #[arg(long)]
    stored: bool,
    #[command(flatten)]
    place: Where,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let cluster = &args.which.find(kubectl)?;
    let known = Known::read(cluster, kubectl)?;
    if args.stored || args.place.is_given() {
        let (place, purpose) = (&args.place.place(cluster, &known)?, Purpose::Look("list"));
        let stored = Job::on(cluster, kubectl, place, purpose).run(&[])?;
        return output::result(format, &stored, &describe_stored(&stored));
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": known.backups});
    output::result(format, &list, &describe(cluster, &known, Timestamp::now()))
}

fn describe_stored(all: &[Value]) -> String {
    let row = |it: &Value| {
        let word = |field: &str| or_dash(it[field].as_str());
        let size = or_dash(it["sizeBytes"].as_u64().map(text::bytes));
        [
            word("time"),
            word("clusterId"),
            it["revision"].to_string(),
            size,
            word("url"),
        ]
    };
    match all {
        [] => "It holds no backup.".into(),
        _ => text::table(
            ["TIME", "CLUSTER ID", "REVISION", "SIZE", "URL"],
            &Vec::from_iter(all.iter().map(row)),
        ),
    }
}

/// What the conditions of a backup or a restore say.
pub fn message(conditions: &[Condition]) -> String {
    let complete = conditions.iter().find(|it| it.type_ == "Complete");
    complete.map_or("waiting for the controller".into(), explain)
}

pub fn message_of(backup: &EtcdBackup) -> String {
    message(backup.status.as_ref().map_or(&[], |it| &it.conditions))
}

/// One line.
pub fn summary(backup: &EtcdBackup, now: Timestamp) -> String {
    let status = backup.status.clone().unwrap_or_default();
    let (name, when) = (name(&backup.metadata), age(backup, now));
    match status.phase {
        Phase::Succeeded => {
            let size = or_dash(status.size_bytes.map(text::bytes));
            let revision = or_dash(status.revision);
            format!("{name}, taken {when} at revision {revision}, {size}")
        }
        Phase::Failed => format!("{name} failed {when}: {}", message_of(backup)),
        Phase::Pending | Phase::Running => format!("{name}, begun {when}: {}", message_of(backup)),
    }
}

fn age(backup: &EtcdBackup, now: Timestamp) -> String {
    or_dash(backup.time().map(|it| text::when(it, now)))
}

/// One line.
pub fn schedule_summary(schedule: &EtcdBackupSchedule, now: Timestamp) -> String {
    let (spec, status) = (&schedule.spec, schedule.status.clone().unwrap_or_default());
    let mut line = format!("{} ({})", name(&schedule.metadata), spec.schedule);
    match status.next_run_time {
        _ if spec.suspend => line += " is suspended",
        Some(next) => line += &format!(" is due {}", text::when(next.0, now)),
        None => line += " has no next run",
    }
    if let Some(time) = status.last_success_time {
        line += &format!(", and last succeeded {}", text::when(time.0, now));
    }
    if let Some(time) = status.last_verified_time {
        line += &format!("; verified {}", text::when(time.0, now));
    }
    if let Some(it) = status.recoverable {
        let to = text::when(it.to.0, now);
        line += &format!("; any time from {} to {to} can be restored", it.from.0);
    }
    line.extend(status.gap.map(|gap| format!("; {gap}")));
    let is_trouble = |it: &&Condition| it.type_ == "Degraded" && it.status == "True";
    if let Some(trouble) = status.conditions.iter().find(is_trouble) {
        line += &format!("; {}", explain(trouble));
    }
    line
}

fn describe(cluster: &Cluster, known: &Known, now: Timestamp) -> String {
    let row = |backup: &EtcdBackup| {
        let status = backup.status.clone().unwrap_or_default();
        [
            name(&backup.metadata).into(),
            format!("{:?}", status.phase),
            age(backup, now),
            or_dash(status.cluster_id),
            or_dash(status.revision),
            or_dash(status.size_bytes.map(text::bytes)),
            status.url.unwrap_or_else(|| message_of(backup)),
        ]
    };
    let rows: Vec<_> = known.backups.iter().map(row).collect();
    let mut page = if rows.is_empty() {
        format!("{cluster} has no EtcdBackup. Its store may still hold backups: see --stored.\n")
    } else {
        let titles = [
            "NAME",
            "PHASE",
            "WHEN",
            "CLUSTER ID",
            "REVISION",
            "SIZE",
            "URL OR CAUSE",
        ];
        text::table(titles, &rows)
    };
    for schedule in &known.schedules {
        page += &format!("\nSchedule {}", schedule_summary(schedule, now));
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{backup, healthy, now, schedule};

    #[test]
    fn the_list_has_each_backups_url_or_cause() {
        let known = Known {
            schedules: vec![schedule("nightly", "s3://b")],
            backups: vec![
                backup("one", "Succeeded", "s3://b"),
                backup("two", "Failed", "s3://b"),
            ],
        };
        let expected = "\
NAME  PHASE      WHEN    REVISION  SIZE     URL OR CAUSE
one   Succeeded  2h ago  42        2.0 KiB  s3://b/apps/demo/one
two   Failed     2h ago  -         -        Failed: because

Schedule nightly (@daily) is due in 21h";
        assert_eq!(describe(&healthy(), &known, now()), expected);
    }
}
