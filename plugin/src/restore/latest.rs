//! `restore --latest`: the newest backup, unless there is doubt whose backups are wanted.
//!
//! A cluster that was made again under its name may be empty, and the resources that recorded the
//! earlier one's backups may be gone. Only the store knows, so the restore names a directory, and
//! its Job refuses one that several clusters have written to.

use std::cmp::Reverse;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

use super::{Plan, from_place};
use crate::backups;
use crate::cluster::{Cluster, name};
use crate::stores::{Known, Place};
use crate::text::{self, or_dash};

/// A good backup that an EtcdBackup or a schedule's status knows of.
struct Record<'a> {
    url: &'a str,
    cluster_id: Option<&'a str>,
    time: Option<Timestamp>,
    size_bytes: Option<u64>,
    place: Place,
    /// The flag that restores it.
    flag: String,
    summary: String,
}

pub fn plan(cluster: &Cluster, known: &Known, now: Timestamp) -> Result<Plan> {
    let records = records(known, now);
    ensure_one_cluster(cluster, known, &records)?;
    let directory = |mut place: Place| {
        place.store = place.store.of_cluster(&cluster.namespace, &cluster.name);
        place
    };
    let last = records.first();
    let recorded = last.map(|record| {
        let mut place = record.place.clone();
        let end = record.url.rfind('/').map_or(0, |slash| slash + 1);
        place.store.url = record.url[..end].into();
        place
    });
    let scheduled = known.schedules.iter().map(Place::of_schedule);
    let mut places: Vec<Place> = Vec::new();
    for place in recorded.into_iter().chain(scheduled.map(directory)) {
        let is_same = |it: &Place| {
            (&it.store.url, &it.store.endpoint) == (&place.store.url, &place.store.endpoint)
        };
        if !places.iter().any(is_same) {
            places.push(place);
        }
    }
    ensure_one_store(cluster, &places, &records)?;
    let place = places.first().with_context(|| {
        format!("{cluster} has no good EtcdBackup; name a backup with --from URL")
    })?;
    let mut plan = from_place(cluster, place);
    if let Some(Record { summary, .. }) = last {
        plan.text += &format!("\nThe last one on record is {summary}.");
    }
    Ok(plan)
}

/// Newest first.
fn records(known: &Known, now: Timestamp) -> Vec<Record<'_>> {
    let of_backups = known.good_backups().filter_map(|backup| {
        let status = backup.status.as_ref()?;
        Some(Record {
            url: status.url.as_ref()?,
            cluster_id: status.cluster_id.as_deref(),
            time: backup.time(),
            size_bytes: status.size_bytes,
            place: Place::of_backup(backup),
            flag: format!("--backup {}", name(&backup.metadata)),
            summary: format!("the backup {}", backups::summary(backup, now)),
        })
    });
    let mut records: Vec<_> = of_backups.collect();
    let of_schedules = known.schedules.iter().filter_map(|schedule| {
        let status = schedule.status.as_ref()?;
        let url = status.last_success_url.as_ref()?;
        let time = status.last_success_time.as_ref()?.0;
        Some(Record {
            url,
            // An object's name is its time, its cluster ID and a random number.
            cluster_id: url.rsplit('-').nth(1),
            time: Some(time),
            size_bytes: None,
            place: Place::of_schedule(schedule),
            flag: format!("--from {url}"),
            summary: format!("{url}, taken {}", text::when(time, now)),
        })
    });
    for record in of_schedules {
        if records.iter().all(|it| it.url != record.url) {
            records.push(record);
        }
    }
    records.sort_by_key(|it| Reverse(it.time));
    records
}

fn ensure_one_cluster(cluster: &Cluster, known: &Known, records: &[Record]) -> Result<()> {
    let mut rows: Vec<[String; 5]> = Vec::new();
    for record in records {
        let id = or_dash(record.cluster_id);
        if rows.iter().all(|row| row[0] != id) {
            let same = records
                .iter()
                .filter(|it| it.cluster_id == record.cluster_id);
            // The backup alone would lack the changes that are recorded after it.
            let recorded = known.recording().find_map(|schedule| {
                let window = schedule.status.as_ref()?.recoverable.as_ref()?;
                let (name, end) = (name(&schedule.metadata), window.to_revision);
                (window.cluster_id == id).then(|| format!("--schedule {name} --to-revision {end}"))
            });
            let flag = recorded.as_ref().unwrap_or(&record.flag);
            rows.push(row(cluster, id, same.count(), Some(record), flag));
        }
    }
    if rows.len() > 1 {
        bail!(
            "{} clusters have been backed up as {cluster}, so the newest backup may be the wrong \
             one. Its ID is now {}. Choose one:\n{}",
            rows.len(),
            or_dash(cluster.status().cluster_id.as_ref()),
            table("CLUSTER ID", &rows)
        );
    }
    Ok(())
}

/// The Job reads only one. An earlier cluster's backups may be left in just the other, as when a
/// claim was lost with its namespace and a bucket was not.
fn ensure_one_store(cluster: &Cluster, places: &[Place], records: &[Record]) -> Result<()> {
    if places.len() < 2 {
        return Ok(());
    }
    let of_place = |place: &Place| {
        let url = &place.store.url;
        let mut there = records.iter().filter(|it| it.url.starts_with(url));
        let (count, mut flag) = (there.clone().count(), format!("--from {url}"));
        flag.extend((place.store.endpoint.iter()).map(|it| format!(" --endpoint {it}")));
        row(
            cluster,
            or_dash(place.origin.as_ref()),
            count,
            there.next(),
            &flag,
        )
    };
    let rows: Vec<_> = places.iter().map(of_place).collect();
    bail!(
        "{cluster} is backed up to {} stores, which may hold different clusters' backups. \
         Choose one:\n{}",
        rows.len(),
        table("STORE OF", &rows)
    )
}

fn row(
    cluster: &Cluster,
    title: String,
    count: usize,
    newest: Option<&Record>,
    flag: &str,
) -> [String; 5] {
    [
        title,
        count.to_string(),
        or_dash(newest.and_then(|it| it.time)),
        or_dash(newest.and_then(|it| it.size_bytes).map(text::bytes)),
        cluster.plugin("restore", flag),
    ]
}

fn table(title: &str, rows: &[[String; 5]]) -> String {
    let titles = [title, "BACKUPS ON RECORD", "NEWEST", "SIZE", "COMMAND"];
    text::table(titles, rows).trim_end().into()
}

#[cfg(test)]
mod tests {
    use api::{EtcdBackup, EtcdBackupSchedule};
    use serde_json::json;

    use super::*;
    use crate::samples::{backup, from, healthy, now, schedule};

    fn good(name: &str, cluster_id: &str) -> EtcdBackup {
        let mut backup = backup(name, "Succeeded", "s3://b");
        backup.status.as_mut().unwrap().cluster_id = Some(cluster_id.into());
        backup
    }

    fn succeeded(url: &str) -> EtcdBackupSchedule {
        let mut schedule = schedule("nightly", "s3://b");
        let status = json!({"lastSuccessTime": "2026-01-02T02:00:00Z", "lastSuccessUrl": url});
        schedule.status = Some(from(status));
        schedule
    }

    fn latest(schedules: &[EtcdBackupSchedule], backups: &[EtcdBackup]) -> Result<Plan, String> {
        let (schedules, backups) = (schedules.into(), backups.into());
        plan(&healthy(), &Known { schedules, backups }, now()).map_err(|it| it.to_string())
    }

    #[test]
    fn the_latest_is_left_to_the_store_of_the_last_good_backup_or_of_the_schedule() {
        let all = [
            good("a", "c1"),
            good("b", "c1"),
            backup("c", "Failed", "gs://typo"),
        ];
        let plan = latest(&[], &all).unwrap();
        assert_eq!(
            plan.source["backup"],
            json!({"store": {"url": "s3://b/apps/demo/"}})
        );
        assert!(plan.text.contains("on record is the backup b, taken 2h"));

        let url = "s3://b/apps/demo/20260102T020000.000Z-c1-9c1e44b0.backup";
        assert!(latest(&[succeeded(url)], &all).unwrap().text.contains(url));
        let plan = latest(&[schedule("nightly", "s3://b/etcd/")], &[]).unwrap();
        let store = json!({"url": "s3://b/etcd/apps/demo/", "secretName": "nightly"});
        assert_eq!(plan.source["backup"]["store"], store);
        assert!(latest(&[], &[]).unwrap_err().contains("--from URL"));
    }

    #[test]
    fn the_backups_of_several_clusters_are_listed_and_none_is_picked() {
        let all = [good("a", "c0"), good("b", "c0"), good("c", "c1")];
        let expected = "\
2 clusters have been backed up as apps/demo, so the newest backup may be the wrong one. Its ID is now c1. Choose one:
CLUSTER ID  BACKUPS ON RECORD  NEWEST                SIZE     COMMAND
c1          1                  2026-01-02T01:00:00Z  2.0 KiB  kubectl etcd restore demo -n apps --backup c
c0          2                  2026-01-02T01:00:00Z  2.0 KiB  kubectl etcd restore demo -n apps --backup b";
        assert_eq!(latest(&[], &all).unwrap_err(), expected);

        let url = "s3://b/apps/demo/20260102T020000.000Z-c1-9c1e44b0.backup";
        let error = latest(&[succeeded(url)], &all[..2]).unwrap_err();
        assert!(error.contains(&format!("--from {url}\nc0 ")), "{error}");
    }

    #[test]
    fn no_store_is_picked_among_several() {
        let schedules = [
            schedule("hourly", "s3://b"),
            schedule("nightly", "gs://far"),
        ];
        assert!(latest(&schedules[..1], &[good("a", "c1")]).is_ok());
        let error = latest(&schedules, &[good("a", "c1")]).unwrap_err();
        for flag in ["--from s3://b/apps/demo/", "--from gs://far/apps/demo/"] {
            assert!(error.contains(flag), "{error}");
        }
    }
}
