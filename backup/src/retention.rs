//! Which of a schedule's backups go after a new one has succeeded.

use std::cmp::Reverse;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use object_store::ObjectStoreExt;

use crate::catalog::{self, Backup, Record};
use crate::format::Name;
use crate::store::{Store, explain};

/// Until then, metadata without its data may belong to an upload that is about to finish.
const LEFTOVERS_STAY: Duration = Duration::from_secs(24 * 3600);

/// A backup goes when it breaks either limit.
#[derive(Clone, Debug)]
pub struct Retention {
    pub schedule: String,
    pub count: Option<NonZeroU32>,
    pub age: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Pruned {
    pub count: usize,
    /// The size of those that the store keeps as old versions.
    pub versioned_bytes: u64,
    /// The URL of the schedule's oldest backup of this cluster that is left, once all is done.
    pub oldest_kept: Option<String>,
}

impl Retention {
    /// The schedule's records from old to new, each with whether it goes. `new` was just taken.
    fn judge(&self, mut records: Vec<Record>, new: Name, now: Timestamp) -> Vec<(Record, bool)> {
        records.retain(|record| record.metadata.schedule.as_ref() == Some(&self.schedule));
        // A cluster that was made again under the same name may be empty, and its backups must
        // not push out those that hold the data.
        records.retain(|record| record.name.cluster == new.cluster);
        // The new one comes first whatever the clocks said when the others were taken.
        records.sort_by_key(|record| Reverse((record.name == new, record.name)));
        let is_older = |name: Name, limit: Duration| {
            Duration::try_from(now.duration_since(name.time)).is_ok_and(|age| age > limit)
        };
        let (mut kept, mut verdicts) = (0, Vec::new());
        for record in records {
            let goes = if !record.is_whole {
                record.name != new && is_older(record.name, LEFTOVERS_STAY)
            } else if kept == 0 {
                false
            } else {
                self.count.is_some_and(|count| kept >= count.get())
                    || self.age.is_some_and(|age| is_older(record.name, age))
            };
            kept += u32::from(record.is_whole && !goes);
            verdicts.push((record, goes));
        }
        verdicts.sort_by_key(|(record, _)| record.name);
        verdicts
    }
}

/// It takes the new backup as proof of the success. `pruned` is right even if this is cut short.
pub async fn prune(
    store: &Store,
    retention: &Retention,
    new: &Backup,
    pruned: &mut Pruned,
) -> Result<()> {
    let new = (new.url.rsplit('/').next())
        .and_then(|file| Name::parse(file, Name::DATA))
        .context("the new backup has a foreign name")?;
    let read = async { catalog::records(store, store.entries().await?.objects).await };
    let records = (read.await).with_context(|| format!("listing {}", store.url()))?;
    let verdicts = retention.judge(records.read, new, Timestamp::now());
    let oldest_kept = (verdicts.iter()).find(|(record, goes)| record.is_whole && !goes);
    let mut refusal = Ok(());
    // One that is under a legal hold, say, must not keep all later ones.
    for (record, _) in verdicts.iter().filter(|(_, goes)| *goes) {
        let deleted = delete(store, record).await;
        pruned.count += usize::from(record.is_whole && deleted.is_ok());
        if record.is_whole && record.is_versioned && deleted.is_ok() {
            pruned.versioned_bytes += record.metadata.size_bytes;
        }
        refusal = refusal.and(deleted);
    }
    refusal?;
    let unjudged = (records.unreadable.into_iter()).filter(|(name, _)| name.cluster == new.cluster);
    if let Some((_, error)) = unjudged.min_by_key(|(name, _)| *name) {
        return Err(
            error.context("a backup stays until it can be read, or you delete its two objects")
        );
    }
    pruned.oldest_kept = oldest_kept.map(|(record, _)| store.location.url_of(&record.data));
    Ok(())
}

/// The metadata goes last, so that a crash leaves no data that belongs to no schedule.
async fn delete(store: &Store, record: &Record) -> Result<()> {
    for path in [record.data.clone(), store.child(&record.name.metadata())] {
        match store.objects.delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => {
                let url = store.location.url_of(&path);
                return Err(explain(error).context(format!("deleting {url}")));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use membership::ClusterId;
    use proptest::prelude::*;

    use super::*;
    use crate::Metadata;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn record(hours_old: i64, schedule: Option<&str>, is_whole: bool) -> Record {
        let time = NOW - SignedDuration::from_hours(hours_old);
        Record {
            is_versioned: false,
            name: Name::new(time, ClusterId(1)).unwrap(),
            data: Default::default(),
            metadata: Metadata {
                format: 1,
                time,
                cluster_id: ClusterId(1),
                revision: 1,
                etcd_version: String::new(),
                schedule: schedule.map(str::to_owned),
                encrypted: false,
                snapshot_bytes: 0,
                size_bytes: 0,
                sha256: String::new(),
            },
            is_whole,
        }
    }

    fn ours(hours_old: &[i64]) -> Vec<Record> {
        let whole = |hours: &i64| record(*hours, Some("ours"), true);
        hours_old.iter().map(whole).collect()
    }

    /// The first record is the new one. A limit of zero is none.
    fn doomed(count: u32, hours: u64, records: Vec<Record>) -> Vec<Record> {
        let retention = Retention {
            schedule: "ours".into(),
            count: NonZeroU32::new(count),
            age: (hours > 0).then(|| Duration::from_secs(hours * 3600)),
        };
        let new = records[0].name;
        let verdicts = retention.judge(records, new, NOW).into_iter();
        (verdicts.filter_map(|(record, goes)| goes.then_some(record))).collect()
    }

    fn ages(records: Vec<Record>) -> Vec<i64> {
        let age = |record: Record| NOW.duration_since(record.name.time).as_hours();
        records.into_iter().map(age).collect()
    }

    #[test]
    fn either_limit_prunes_and_the_oldest_goes_first() {
        assert_eq!(ages(doomed(2, 0, ours(&[0, 9, 3, 6]))), [9, 6]);
        assert_eq!(ages(doomed(0, 6, ours(&[0, 9, 3, 6]))), [9]);
        assert_eq!(ages(doomed(3, 4, ours(&[0, 9, 3, 6]))), [9, 6]);
        assert_eq!(ages(doomed(0, 0, ours(&[0, 9, 3, 6]))), [0; 0]);
    }

    #[test]
    fn the_new_backup_stays_though_it_took_long_or_others_claim_to_be_newer() {
        assert_eq!(ages(doomed(0, 1, ours(&[2, 5]))), [5]);
        assert_eq!(ages(doomed(1, 0, ours(&[0, -5]))), [-5]);
    }

    #[test]
    fn a_leftover_takes_no_good_backups_place_and_goes_after_a_day() {
        let mut records = ours(&[0, 50]);
        records.extend([1, 25].map(|hours| record(hours, Some("ours"), false)));
        assert_eq!(ages(doomed(2, 0, records)), [25]);
    }

    #[test]
    fn the_backups_of_an_earlier_cluster_of_the_same_name_stay() {
        let mut records = ours(&[0, 1, 50]);
        records[2].name = Name::new(records[2].name.time, ClusterId(2)).unwrap();
        assert_eq!(ages(doomed(1, 10, records)), [1]);
    }

    proptest! {
        #[test]
        fn a_good_backup_is_always_left_and_no_other_schedule_is_touched(
            records in prop::collection::vec((-5..60_i64, 0..3_usize, any::<bool>()), 1..12),
            count in 0..4_u32,
            hours in 0..30_u64,
        ) {
            let schedules = [Some("ours"), Some("theirs"), None];
            let records: Vec<_> = (records.into_iter())
                .map(|(age, schedule, whole)| record(age, schedules[schedule], whole))
                .collect();
            let is_ours = |record: &Record| record.metadata.schedule.as_deref() == Some("ours");
            let good = |all: &[Record]| all.iter().filter(|it| is_ours(it) && it.is_whole).count();
            let (new, before) = (records[0].name, good(&records));
            let doomed = doomed(count, hours, records);
            prop_assert!(doomed.iter().all(|record| is_ours(record) && record.name != new));
            prop_assert!(before == 0 || good(&doomed) < before);
        }
    }
}
