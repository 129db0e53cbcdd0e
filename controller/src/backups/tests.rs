//! Backups and schedules over simulated time. Nothing but the stored objects is carried from one
//! pass to the next, so each reconciliation is also one after a restart.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::plan::{self, Plan};
use super::progress::{self, JobState};
use super::readers::Readers;
use super::runs::Run;
use super::timetable::Timetable;
use super::{Note, Reason, upgrade};
use crate::jobs::Outcome;
use crate::runtime::Event;
use api::names::OUTCOME;
use api::{
    EtcdBackup, EtcdBackupSchedule, EtcdBackupScheduleStatus, EtcdBackupStatus, EtcdCluster, Phase,
    time,
};

const HOUR: Duration = Duration::from_secs(3600);

fn at(minutes: i64) -> Timestamp {
    "2030-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minutes)
}

fn job(outcome: Outcome, waiting_since: Option<Timestamp>) -> JobState {
    JobState::Job {
        name: "job".into(),
        made: at(0),
        outcome,
        waiting_since,
    }
}

fn receipt(name: &str, mut more: Value) -> Outcome {
    let fields = json!({"url": format!("s3://b/{name}"), "revision": 7, "sizeBytes": 1, "sha256": "", "clusterId": "1", "etcdVersion": "3.6.17"});
    (more.as_object_mut().unwrap()).extend(fields.as_object().unwrap().clone());
    Outcome::Succeeded(more.to_string())
}

fn state(status: &EtcdBackupStatus) -> (Phase, &str) {
    (status.phase, &status.cause().unwrap().reason)
}

#[test]
fn a_backup_waits_for_a_while_from_when_it_was_first_seen() {
    let held = || JobState::Held(Note::new(Reason::SecretNotFound, "no Secret"));
    let first = progress::next(&Default::default(), held(), HOUR, at(500));
    assert_eq!(state(&first), (Phase::Pending, "SecretNotFound"));
    assert_eq!(progress::next(&first, held(), HOUR, at(510)), first);
    let last = progress::next(&first, held(), HOUR, at(511));
    assert_eq!(state(&last), (Phase::Failed, "SecretNotFound"));
    assert_eq!(
        last.cause().unwrap().message,
        "no Secret; gave up after 10m"
    );
    assert_eq!(
        progress::next(&first, held(), HOUR / 60, at(502)).phase,
        Phase::Failed
    );
}

#[test]
fn a_pod_that_replaces_another_gets_its_own_time_to_start() {
    let running = progress::next(
        &Default::default(),
        job(Outcome::Running(None), None),
        HOUR,
        at(0),
    );
    let stuck = || job(Outcome::Stuck("no node".into()), Some(at(30)));
    assert_eq!(
        state(&progress::next(&running, stuck(), HOUR, at(35))),
        (Phase::Running, "PodWaiting")
    );
    assert_eq!(
        state(&progress::next(&running, stuck(), HOUR, at(41))),
        (Phase::Failed, "PodWaiting")
    );
    assert_eq!(
        progress::next(&running, JobState::JobGone, HOUR, at(0)),
        running
    );
    assert_eq!(
        state(&progress::next(&running, JobState::JobGone, HOUR, at(1))),
        (Phase::Failed, "JobDeleted")
    );
}

#[test]
fn a_record_gives_the_status_back_to_its_own_backup_only() {
    let end = |outcome| progress::next(&Default::default(), job(outcome, None), HOUR, at(1));
    assert_eq!(end(Outcome::Succeeded("{}".into())).phase, Phase::Failed);
    let status = end(receipt("a", json!({})));
    let mut backup = EtcdBackup::new("one", Default::default());
    let record = progress::record(&backup, &status);
    assert_eq!(progress::ending(&backup), None);
    backup.annotations_mut().insert(OUTCOME.into(), record);
    let event = Event::normal("Succeeded", "revision 7 is in s3://b/a".into());
    assert_eq!(progress::ending(&backup), Some(event));
    assert_eq!(
        (status.revision, progress::recorded(&backup)),
        (Some(7), Some(status))
    );
    backup.metadata.name = Some("copy".into());
    assert_eq!(progress::recorded(&backup), None);
}

#[test]
fn a_cluster_is_backed_up_unless_it_is_known_to_have_no_quorum() {
    let verdict = |spec: Value, available: &str| {
        let condition = json!({"type": "Available", "status": available, "reason": "R", "message": "", "lastTransitionTime": at(0)});
        let mut cluster = EtcdCluster::new("demo", serde_json::from_value(spec).unwrap());
        cluster.status =
            serde_json::from_value(json!({"endpoints": ["e"], "conditions": [condition]})).unwrap();
        progress::source("demo", Some(&cluster))
            .err()
            .map(|it| it.reason)
    };
    assert_eq!(verdict(json!({"paused": true}), "True"), None);
    assert_eq!(verdict(json!({}), "Unknown"), None);
    assert_eq!(
        verdict(json!({}), "False"),
        Some(Reason::ClusterUnavailable)
    );
    assert_eq!(
        verdict(json!({"hibernate": true}), "True"),
        Some(Reason::Hibernated)
    );
}

/// An hourly schedule, made at minute 0.
struct World {
    schedule: EtcdBackupSchedule,
    backups: Vec<EtcdBackup>,
    cluster: Option<Reason>,
    upgrade: Option<&'static str>,
    needed: Vec<String>,
    events: Vec<String>,
}

impl World {
    fn new(mut spec: Value) -> World {
        (spec["clusterName"], spec["schedule"]) = ("demo".into(), "@hourly".into());
        spec["store"] = json!({"url": "s3://b"});
        let mut schedule = EtcdBackupSchedule::new("s", serde_json::from_value(spec).unwrap());
        schedule.metadata.creation_timestamp = Some(time(at(0)));
        let mut world = World {
            schedule,
            backups: Vec::new(),
            cluster: None,
            upgrade: None,
            needed: Vec::new(),
            events: Vec::new(),
        };
        world.pass(0);
        world
    }

    fn plan<T>(&self, minute: i64, ask: impl FnOnce(&Plan<'_>) -> T) -> T {
        ask(&Plan {
            schedule: &self.schedule,
            timetable: &Timetable::new(&self.schedule.spec.schedule, None),
            runs: Run::all(&self.schedule, &self.backups),
            cluster: self.cluster.map(|reason| Note::new(reason, "")),
            upgrade: self.upgrade,
            now: at(minute),
        })
    }

    /// The first write of a reconciliation, after which it may crash.
    fn start(&mut self, minute: i64) -> Option<String> {
        let backup = self.plan(minute, |plan| plan.start())?;
        let name = backup.name_any();
        assert!(!self.names().contains(&name), "{name} was made twice");
        self.backups.push(backup);
        Some(name)
    }

    /// Returns the name of the backup that it started.
    fn pass(&mut self, minute: i64) -> Option<String> {
        let started = self.start(minute);
        let status = self.plan(minute, |plan| plan.status(None));
        let event = plan::change(self.schedule.status.as_ref(), &status);
        self.events.extend(event.map(|it| it.reason));
        let spent = |plan: &Plan<'_>| {
            Vec::from_iter(
                plan.spent(&status, &self.needed)
                    .iter()
                    .map(|it| it.name_any()),
            )
        };
        let spent = self.plan(minute, spent);
        self.backups.retain(|it| !spent.contains(&it.name_any()));
        self.schedule.status = Some(status.clone());
        assert_eq!(
            self.plan(minute, |plan| plan.status(None)),
            status,
            "it does not rest"
        );
        started
    }

    fn end(&mut self, minute: i64, outcome: Outcome) {
        let status = progress::next(&Default::default(), job(outcome, None), HOUR, at(minute));
        self.backups.last_mut().unwrap().status = Some(status);
    }

    /// A run of one minute at this hour. It fails unless there are fields for its receipt.
    fn run(&mut self, hour: i64, result: Option<Value>) {
        self.pass(hour * 60).unwrap();
        let outcome = result.map(|more| receipt(&format!("{hour:02}"), more));
        self.end(
            hour * 60 + 1,
            outcome.unwrap_or(Outcome::Failed("no bucket".into())),
        );
        assert_eq!(self.pass(hour * 60 + 1), None);
    }

    fn names(&self) -> Vec<String> {
        self.backups.iter().map(|it| it.name_any()).collect()
    }

    fn hours(&self) -> Vec<i64> {
        let runs = Run::all(&self.schedule, &self.backups);
        (runs
            .iter()
            .map(|run| run.time.duration_since(at(0)).as_hours()))
        .collect()
    }

    fn status(&self) -> &EtcdBackupScheduleStatus {
        self.schedule.status.as_ref().unwrap()
    }

    fn reason(&self) -> &str {
        &self.status().conditions[0].reason
    }
}

fn good() -> Option<Value> {
    Some(json!({}))
}

#[test]
fn downtime_is_caught_up_once_and_runs_never_overlap() {
    let mut world = World::new(json!({}));
    assert_eq!(world.pass(59), None);
    assert_eq!(world.pass(200).unwrap(), "s-20300101-030000");
    assert_eq!(world.reason(), "Overdue");
    assert_eq!(world.pass(250), None);
    world.end(255, receipt("a", json!({})));
    assert_eq!(world.pass(255).unwrap(), "s-20300101-040000");
    assert_eq!(world.status().next_run_time, Some(time(at(300))));
    assert_eq!(world.events, ["Overdue", "Scheduled"]);
}

#[test]
fn a_crash_before_the_status_neither_repeats_a_run_nor_miscounts() {
    let mut world = World::new(json!({}));
    for hour in 1..=3 {
        world.start(hour * 60).unwrap();
        world.end(hour * 60 + 1, receipt("a", json!({})));
        assert_eq!(world.start(hour * 60 + 2), None);
    }
    for minute in [190, 191] {
        assert_eq!((world.pass(minute), world.status().successes), (None, 3));
    }
}

#[test]
fn a_lost_status_or_a_deleted_backup_repeats_nothing() {
    let mut world =
        World::new(json!({"successfulBackupsHistoryLimit": 0, "failedBackupsHistoryLimit": 0}));
    world.run(1, good());
    world.run(2, None);
    world.schedule.status = None;
    assert_eq!((world.pass(130), world.hours()), (None, vec![2]));
    world.backups.clear();
    assert_eq!((world.pass(131), world.reason()), (None, "BackupFailed"));
}

#[test]
fn days_of_failures_show_and_cost_no_good_backup() {
    let mut world = World::new(json!({"successfulBackupsHistoryLimit": 2}));
    (1..=3).for_each(|hour| world.run(hour, good()));
    (4..=75).for_each(|hour| world.run(hour, None));
    assert_eq!(world.hours(), [2, 3, 73, 74, 75]);
    let status = world.status();
    assert_eq!((status.successes, status.failures), (3, 72));
    assert_eq!(status.due_since, Some(time(at(240))));
    assert!(status.conditions[1].message.contains("no bucket"));
    world.run(76, Some(json!({"pruneError": "denied"})));
    world.run(77, good());
    assert_eq!(
        world.events,
        ["BackupFailed", "Overdue", "PruneFailed", "Scheduled"]
    );
}

#[test]
fn a_pruned_backup_goes_and_one_that_a_restore_names_outlasts_the_limit() {
    let mut world = World::new(json!({"successfulBackupsHistoryLimit": 2}));
    world.run(1, good());
    world.needed = world.names();
    world.run(2, good());
    world.run(3, Some(json!({"oldestKept": "s3://b/elsewhere/03"})));
    assert_eq!(world.hours(), [1, 2, 3]);
    world.run(4, Some(json!({"oldestKept": "s3://b/04"})));
    assert_eq!(world.hours(), [1, 4]);
    world.needed.clear();
    world.pass(250);
    assert_eq!(world.hours(), [4]);
}

#[test]
fn a_backup_of_an_earlier_cluster_id_is_not_taken_for_pruned() {
    let mut world = World::new(json!({}));
    (1..=2).for_each(|hour| world.run(hour, good()));
    world.backups[0].status.as_mut().unwrap().cluster_id = Some("earlier".into());
    world.run(3, Some(json!({"oldestKept": "s3://b/03"})));
    assert_eq!(world.hours(), [1, 3]);
}

#[test]
fn an_unfinished_restore_of_a_run_or_from_its_directory_holds_pruning() {
    let mut world = World::new(json!({}));
    world.run(1, good());
    let holds = |namespace: &str, backup: Value, phase: &str| {
        let restore = json!({
            "metadata": {"name": "r", "namespace": namespace},
            "spec": {"clusterName": "any", "replaces": "1", "source": {"type": "Backup", "backup": backup}},
            "status": {"phase": phase},
        });
        let restore = kube::core::DeserializeGuard(Ok(serde_json::from_value(restore).unwrap()));
        let cache = crate::runtime::cache::Cache::default();
        cache.restores.watched(&restore.into(), false);
        Readers::of(&cache, "apps").are_in("s", "s3://b/apps/demo/", &world.backups)
    };
    let (run, url) = (
        json!({"name": world.names()[0]}),
        |url| json!({"store": {"url": url}}),
    );
    assert!(holds("apps", run.clone(), "Running"));
    assert!(holds("other", url("s3://b/apps/demo/01"), "Pending"));
    assert!(!holds("apps", run.clone(), "Failed"));
    assert!(!holds("other", run, "Running"));
    assert!(!holds("apps", url("s3://b/apps/demo2/01"), "Running"));
}

#[test]
fn a_run_from_the_future_is_named() {
    let mut world = World::new(json!({}));
    world.run(1000, good());
    assert_eq!((world.pass(120), world.reason()), (None, "ClockSkew"));
    assert_eq!(world.status().conditions[1].status, "True");
    assert_eq!((world.pass(59_999), world.reason()), (None, "Scheduled"));
}

#[test]
fn a_rest_makes_nothing_overdue_and_ends_with_one_run() {
    for suspend in [true, false] {
        let mut world = World::new(json!({}));
        world.run(1, None);
        world.schedule.spec.suspend = suspend;
        world.cluster = (!suspend).then_some(Reason::Hibernated);
        assert_eq!(
            (world.pass(600), &world.status().next_run_time),
            (None, &None)
        );
        assert_eq!(world.status().conditions[1].status, "False");
        (world.schedule.spec.suspend, world.cluster) = (false, None);
        world.run(20, good());
        assert!(
            !world.events.contains(&"Overdue".into()),
            "{:?}",
            world.events
        );
    }
}

#[test]
fn an_upgrade_waits_for_a_backup_that_was_started_for_it() {
    let limits = json!({"beforeUpgrade": true, "failedBackupsHistoryLimit": 0});
    let mut world = World::new(limits);
    let wait = |world: &World| upgrade::wait_for(&world.schedule, &world.backups, "k");
    world.pass(60).unwrap();
    world.upgrade = Some("k");
    assert_eq!(world.pass(60), None);
    world.end(60, receipt("a", json!({})));
    assert!(wait(&world).is_some());
    for _ in 0..2 {
        world.backups.retain(|it| it.phase() != Phase::Failed);
        assert_eq!(world.pass(60).unwrap(), "s-upgrade-k");
        world.end(60, Outcome::Failed("no bucket".into()));
        assert_eq!(world.pass(60), None);
    }
    world.run(2, None);
    assert!(
        wait(&world)
            .unwrap()
            .contains("s-upgrade-k failed; delete that")
    );
    world.run(3, good());
    assert_eq!(wait(&world), None);
    assert_eq!((world.status().successes, world.status().failures), (2, 3));
}

#[test]
fn long_names_stay_apart_and_a_copy_is_no_run() {
    let mut names = Vec::new();
    for last in ["a", "b"] {
        let mut world = World::new(json!({}));
        world.schedule.metadata.name =
            Some(format!("{}.{}{last}", "x".repeat(35), "y".repeat(216)));
        names.extend(world.pass(60));
        let backup = &mut world.backups[0];
        assert!(backup.labels().values().all(|it| it.len() <= 63) && Run::of(backup).is_some());
        backup.metadata.name = Some("copy".into());
        assert!(Run::of(backup).is_none());
    }
    assert!(names[0] != names[1] && names[0].len() <= 63 && !names[0].contains(".-"));
}
