//! Which of a schedule's backups go after a new one has succeeded.

use std::cmp::Reverse;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use membership::ClusterId;
use object_store::ObjectStoreExt;

use crate::Position;
use crate::catalog::{self, Backup, Record};
use crate::format::Name;
use crate::store::{Store, explain};

/// Until then, metadata without its data may belong to an upload that is about to finish.
const LEFTOVERS_STAY: Duration = Duration::from_secs(24 * 3600);

/// A backup goes when it breaks either limit, unless a tier keeps it or it is the last verified.
#[derive(Clone, Debug)]
pub struct Retention {
    pub schedule: String,
    pub count: Option<NonZeroU32>,
    pub age: Option<Duration>,
    pub tiers: Tiers,
}

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Tiers {
    /// Also keep the newest backup of each of the last N days that have one.
    #[arg(long, value_name = "N", requires = "schedule")]
    keep_daily: Option<NonZeroU32>,

    /// The same for weeks, which begin on Monday.
    #[arg(long, value_name = "N", requires = "schedule")]
    keep_weekly: Option<NonZeroU32>,

    /// The same for months.
    #[arg(long, value_name = "N", requires = "schedule")]
    keep_monthly: Option<NonZeroU32>,

    /// Where those days begin [default: UTC]
    #[arg(long, value_name = "NAME", value_parser = api::time_zone)]
    time_zone: Option<TimeZone>,
}

impl Tiers {
    /// Each with the format of a time that tells its periods apart.
    fn all(&self) -> impl Iterator<Item = (NonZeroU32, &'static str)> {
        let counts = [self.keep_daily, self.keep_weekly, self.keep_monthly];
        (counts.into_iter().zip(["%F", "%G %V", "%Y %m"])).filter_map(|(n, it)| Some((n?, it)))
    }

    /// `names` has the newest first.
    fn keep(&self, names: &[Name]) -> Vec<Name> {
        let zone = self.time_zone.clone().unwrap_or(TimeZone::UTC);
        let of_tier = |(count, period): (NonZeroU32, &str)| {
            let mut newest = names.to_vec();
            newest.dedup_by_key(|it| zone.to_datetime(it.time).strftime(period).to_string());
            newest.into_iter().take(count.get() as usize)
        };
        self.all().flat_map(of_tier).collect()
    }
}

#[derive(Debug, Default)]
pub struct Pruned {
    pub count: usize,
    /// The size of those that the store keeps as old versions.
    pub versioned_bytes: u64,
    /// The URL of the schedule's backup from which on none is gone, once all is done.
    pub oldest_kept: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Recent,
    /// It stays, though later ones may go.
    Spared,
    Goes,
}

impl Retention {
    pub fn keeps_all(&self) -> bool {
        !self.has_limits() && self.tiers.all().next().is_none()
    }

    fn has_limits(&self) -> bool {
        self.count.is_some() || self.age.is_some()
    }

    /// The schedule's records from old to new, each with its verdict. `new` was just taken.
    fn judge<'a>(
        &self,
        all: &'a [Record],
        new: Name,
        now: Timestamp,
    ) -> Vec<(&'a Record, Verdict)> {
        let mut records = Vec::from_iter(all);
        records.retain(|record| record.metadata.schedule.as_ref() == Some(&self.schedule));
        // A cluster that was made again under the same name may be empty, and its backups must
        // not push out those that hold the data.
        records.retain(|record| record.name.cluster == new.cluster);
        // The new one comes first whatever the clocks said when the others were taken.
        records.sort_by_key(|record| Reverse((record.name == new, record.name)));
        let is_older = |name: Name, limit: Duration| {
            Duration::try_from(now.duration_since(name.time)).is_ok_and(|age| age > limit)
        };
        // The recorder's bases come in bursts, which must not push the others out either.
        let counts = |record: &Record| record.is_whole && !record.metadata.base;
        let counted = records.iter().filter(|it| counts(it)).map(|it| it.name);
        let mut spared = self.tiers.keep(&Vec::from_iter(counted));
        let verified = records.iter().find(|it| it.is_whole && it.is_verified);
        spared.extend(verified.map(|it| it.name));

        let (mut kept, mut verdicts) = (0, Vec::new());
        for record in records {
            let goes = if !record.is_whole {
                record.name != new && is_older(record.name, LEFTOVERS_STAY)
            } else if kept == 0 {
                false
            } else {
                !self.has_limits()
                    || self.count.is_some_and(|count| kept >= count.get())
                    || self.age.is_some_and(|age| is_older(record.name, age))
            };
            kept += u32::from(counts(record) && !goes);
            let verdict = match goes {
                false => Verdict::Recent,
                true if spared.contains(&record.name) => Verdict::Spared,
                true => Verdict::Goes,
            };
            verdicts.push((record, verdict));
        }
        verdicts.sort_by_key(|(record, _)| record.name);
        verdicts
    }
}

fn name_in(url: &str) -> Result<Name> {
    (url.rsplit('/').next())
        .and_then(|file| Name::parse(file, Name::DATA))
        .with_context(|| format!("{url} is none of our backups"))
}

/// It takes the new backup as proof of the success. `pruned` is right even if this is cut short.
pub async fn prune(
    store: &Store,
    retention: &Retention,
    new: &Backup,
    pruned: &mut Pruned,
) -> Result<()> {
    let (new, records) = (name_in(&new.url)?, catalog::records_in(store).await?);
    let verdicts = retention.judge(&records.read, new, Timestamp::now());
    let (mut refusal, mut gone) = (Ok(()), Vec::new());
    // One that is under a legal hold, say, must not keep all later ones.
    for (record, _) in verdicts.iter().filter(|it| it.1 == Verdict::Goes) {
        let deleted = delete(store, record).await;
        if record.is_whole && deleted.is_ok() {
            pruned.count += 1;
            pruned.versioned_bytes += record.metadata.size_bytes * u64::from(record.is_versioned);
            gone.push(record.name);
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
    // Another schedule's backups need their changes too. One taken by hand would hold them for ever.
    let bases = (records.read.iter())
        .filter(|it| it.is_whole && it.name.cluster == new.cluster && !gone.contains(&it.name))
        .filter(|it| it.metadata.schedule.is_some() || it.metadata.base);
    if let Some(oldest) = bases.map(|it| it.metadata.revision).min() {
        delete_segments(store, new.cluster, Position::after(oldest)).await?;
    }
    let is_intact = |(record, verdict): &&(&Record, Verdict)| {
        let is_after = |name: &Name| *name > record.name;
        record.is_whole
            && (*verdict == Verdict::Recent || !gone.iter().any(is_after))
            && *verdict != Verdict::Goes
    };
    let oldest_kept = verdicts.iter().find(is_intact);
    pruned.oldest_kept = oldest_kept.map(|(record, _)| store.location.url_of(&record.data));
    Ok(())
}

/// Returns how many ended before this position.
async fn delete_segments(store: &Store, cluster: ClusterId, before: Position) -> Result<usize> {
    let mut spent = store.segments(cluster, Position::default()).await?;
    spent.retain(|it| it.end < before);
    spent.sort_unstable();
    store.delete_segments(cluster, &spent).await?;
    Ok(spent.len())
}

/// The metadata goes last, so that a crash leaves no data that belongs to no schedule.
async fn delete(store: &Store, record: &Record) -> Result<()> {
    if record.is_verified {
        store.delete(&store.child(&record.name.verified())).await?;
    }
    store.delete(&record.data).await?;
    store.delete(&store.child(&record.name.metadata())).await
}

/// Keeps the backup at this URL from being pruned, until a later one is verified.
pub async fn mark_verified(store: &Store, url: &str) -> Result<()> {
    let (path, time) = (store.child(&name_in(url)?.verified()), Timestamp::now());
    let written = store.objects.put(&path, format!("{time}\n").into()).await;
    (written.map(drop).map_err(explain)).with_context(|| format!("writing to {}", store.url()))
}

/// Deletes all that a directory holds of a former cluster. Returns the counts of backups and segments.
pub async fn delete_cluster(
    store: &Store,
    cluster: ClusterId,
    dry_run: bool,
) -> Result<(usize, usize)> {
    let mut objects = store.entries().await?.objects;
    let name = |it: &object_store::ObjectMeta| {
        let mut suffixes = [Name::DATA, Name::METADATA, Name::VERIFIED].into_iter();
        suffixes.find_map(|suffix| catalog::name_of(&it.location, suffix))
    };
    let records = catalog::records_in(store).await?.read;
    let newest = records.iter().filter(|it| it.is_whole).map(|it| it.name);
    let newest = newest
        .max()
        .context("there is no backup in this directory")?;
    ensure!(
        newest.cluster != cluster,
        "the newest backup here is of cluster {cluster}; first take one of the present cluster"
    );
    objects.retain(|it| name(it).is_some_and(|it| it.cluster == cluster));
    let is_data = |it: &&object_store::ObjectMeta| it.location.as_ref().ends_with(Name::DATA);
    let backups = objects.iter().filter(is_data).count();
    if dry_run {
        return Ok((
            backups,
            store.segments(cluster, Position::default()).await?.len(),
        ));
    }
    let segments = delete_segments(store, cluster, Position::after(i64::MAX)).await?;
    objects.sort_by(|a, b| a.location.cmp(&b.location));
    for object in objects {
        store.delete(&object.location).await?;
    }
    Ok((backups, segments))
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
            is_verified: false,
            name: Name::new(time, ClusterId(1)).unwrap(),
            data: Default::default(),
            metadata: Metadata {
                format: 1,
                time,
                cluster_id: ClusterId(1),
                revision: 1,
                etcd_version: String::new(),
                storage_version: None,
                schedule: schedule.map(str::to_owned),
                encrypted: false,
                snapshot_bytes: 0,
                size_bytes: 0,
                sha256: String::new(),
                key_id: None,
                base: false,
                auth: None,
                digest: None,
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
        doomed_under(Tiers::default(), count, hours, records)
    }

    fn doomed_under(tiers: Tiers, count: u32, hours: u64, records: Vec<Record>) -> Vec<Record> {
        let retention = Retention {
            schedule: "ours".into(),
            count: NonZeroU32::new(count),
            age: (hours > 0).then(|| Duration::from_secs(hours * 3600)),
            tiers,
        };
        let verdicts = retention.judge(&records, records[0].name, NOW).into_iter();
        let goes = verdicts.filter(|it| it.1 == Verdict::Goes && !retention.keeps_all());
        goes.map(|it| it.0.clone()).collect()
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

    #[test]
    fn a_tier_keeps_the_newest_of_each_period_in_its_time_zone() {
        // It is 08:00 UTC on Friday the 15th of January.
        let hours = [0, 7, 9, 20, 33, 24 * 5, 24 * 6, 24 * 20, 24 * 21, 24 * 60];
        let left = |[daily, weekly, monthly]: [u32; 3], zone: &str, count| {
            let tiers = Tiers {
                keep_daily: NonZeroU32::new(daily),
                keep_weekly: NonZeroU32::new(weekly),
                keep_monthly: NonZeroU32::new(monthly),
                time_zone: api::time_zone(zone).ok(),
            };
            let gone = ages(doomed_under(tiers, count, 0, ours(&hours)));
            Vec::from_iter(hours.into_iter().filter(|it| !gone.contains(it)))
        };
        assert_eq!(left([3, 0, 0], "UTC", 0), [0, 9, 33]);
        assert_eq!(left([2, 0, 0], "America/New_York", 0), [0, 7]);
        assert_eq!(left([0, 2, 0], "UTC", 2), [0, 7, 24 * 5]);
        assert_eq!(left([0, 0, 12], "UTC", 1), [0, 24 * 20, 24 * 60]);
    }

    #[test]
    fn the_last_verified_backup_stays_and_the_recorders_bases_push_none_out() {
        let mut records = ours(&[0, 1, 2, 3, 4, 5, 6, 7]);
        for at in [1, 2, 4] {
            records[at].metadata.base = true;
        }
        (records[6].is_verified, records[7].is_verified) = (true, true);
        assert_eq!(ages(doomed(2, 0, records)), [7, 5, 4]);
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
