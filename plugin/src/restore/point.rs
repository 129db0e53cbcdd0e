//! `restore --to-time` and `--to-revision`. Status has only the latest window, and is some seconds
//! old. So what lies before it is refused here, and the Job has the last word on the rest.

use anyhow::{Context, Result, bail, ensure};
use api::Point;
use jiff::Timestamp;
use serde_json::json;

use super::Plan;
use crate::cluster::{Cluster, name};
use crate::past::ensure_past;
use crate::stores::Known;

pub fn of_schedule(
    cluster: &Cluster,
    known: &Known,
    wanted: Option<&str>,
    point: Option<Point>,
    now: Timestamp,
) -> Result<Plan> {
    let schedule = match wanted {
        Some(wanted) => {
            known.of_schedule(wanted)?;
            (known.schedules.iter()).find(|it| name(&it.metadata) == wanted)
        }
        None => known.recording().next(),
    };
    let schedule = schedule.with_context(|| {
        let backups = cluster.plugin("backups", "");
        format!("no schedule of {cluster} has `continuous`, so only whole backups can be restored:\n  {backups}")
    })?;
    let (name, status) = (
        name(&schedule.metadata),
        schedule.status.clone().unwrap_or_default(),
    );
    if let Some((point, window)) = point.zip(status.recoverable.map(|it| it.window())) {
        let directory = schedule
            .spec
            .store
            .of_cluster(&cluster.namespace, &cluster.name);
        let other = cluster.plugin(
            "restore",
            &format!("--from {} {}", directory.url, point.flag()),
        );
        ensure!(
            ensure_past(point, now).is_ok(),
            "{point} is in the future, and so outside the window, which is {window}"
        );
        if window.begins_after(point) {
            bail!(
                "{point} is outside the window, which is {window}; nothing was changed.\n\
                 The store may hold an earlier one, from before a gap or a restore:\n  {other}"
            );
        }
    }
    Ok(Plan {
        source: json!({"type": "Backup", "backup": {"schedule": name}}),
        text: format!(
            "All data of {cluster} will be replaced with the latest that schedule {name} has stored.\n\
             Every write that it lacks will be lost."
        ),
    })
}

pub fn until(cluster: &Cluster, mut plan: Plan, point: Point, now: Timestamp) -> Result<Plan> {
    ensure_past(point, now)?;
    let backup = &mut plan.source["backup"];
    let origin = [
        &backup["schedule"],
        &backup["name"],
        &backup["store"]["url"],
    ];
    let origin = origin.iter().find_map(|it| it.as_str()).unwrap_or_default();
    plan.text = format!(
        "All data of {cluster} will go back to {point}, as recorded with {origin}.\n\
         Every write since then will be lost. To bring back only some keys, see put-back."
    );
    backup["until"] = match point {
        Point::Revision(revision) => json!({"revision": revision}),
        Point::Time(time) => json!({"time": time}),
    };
    Ok(plan)
}
