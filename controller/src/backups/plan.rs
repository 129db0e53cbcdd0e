//! What a schedule starts, says and deletes, as pure functions of what is stored and of the time.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::runs::{self, Run};
use super::timetable::Timetable;
use super::{Note, Reason, since, upgrade};
use crate::runtime::{Event, with_cause};
use api::conditions::{self, Update};
use api::{EtcdBackup, EtcdBackupSchedule, EtcdBackupScheduleStatus as Status, Phase, time};

const SUCCESSES_KEPT: u32 = 10;
const FAILURES_KEPT: u32 = 3;
/// Clocks may differ by this much without anything being wrong.
const SKEW: std::time::Duration = std::time::Duration::from_secs(300);

pub struct Plan<'a> {
    pub schedule: &'a EtcdBackupSchedule,
    pub timetable: &'a Result<Timetable, String>,
    pub runs: Vec<Run<'a>>,
    /// Why the cluster cannot be backed up now.
    pub cluster: Option<Note>,
    /// The key of an upgrade that waits for this schedule.
    pub upgrade: Option<&'a str>,
    pub now: Timestamp,
}

impl<'a> Plan<'a> {
    pub fn active(&self) -> Option<&Run<'a>> {
        self.runs.iter().find(|run| !run.phase().is_over())
    }

    fn cluster_is(&self, reason: Reason) -> Option<&Note> {
        self.cluster.as_ref().filter(|note| note.reason == reason)
    }

    /// Why no backup is owed. A hibernated cluster's data does not change.
    fn rest(&self) -> Option<Note> {
        let suspended = || Note::new(Reason::Suspended, "no backup is started at the set times");
        (self.schedule.spec.suspend.then(suspended))
            .or(self.cluster_is(Reason::Hibernated).cloned())
    }

    fn last_started(&self) -> Option<Timestamp> {
        let stored = (self.schedule.status.as_ref()).and_then(|it| it.last_schedule_time.as_ref());
        stored
            .map(|it| it.0)
            .max(self.runs.last().map(|run| run.time))
    }

    /// Nothing from before a schedule was made is caught up.
    fn base(&self) -> Timestamp {
        let made = self.schedule.creation_timestamp().map(|it| it.0);
        self.last_started().max(made).unwrap_or(self.now)
    }

    /// The EtcdBackup to make now.
    pub fn start(&self) -> Option<EtcdBackup> {
        let is_absent =
            [Reason::ClusterNotFound, Reason::Hibernated].map(|it| self.cluster_is(it).is_some());
        if self.active().is_some() || is_absent.contains(&true) {
            return None;
        }
        let schedule = self.schedule.name_any();
        if let Some(key) = self
            .upgrade
            .filter(|key| !upgrade::is_covered(&self.runs, key))
        {
            let name = runs::upgrade_name(&schedule, key);
            if !self.runs.iter().any(|run| run.backup.name_any() == name) {
                let second = self.now.as_second().max(self.base().as_second() + 1);
                let time = Timestamp::from_second(second).ok()?;
                return Some(runs::make(self.schedule, &name, time, Some(key)));
            }
        }
        let timetable = self
            .timetable
            .as_ref()
            .ok()
            .filter(|_| self.rest().is_none())?;
        let time = timetable.due(self.base(), self.now)?;
        Some(runs::make(
            self.schedule,
            &runs::timed_name(&schedule, time),
            time,
            self.upgrade,
        ))
    }

    /// `obstacle` is what would keep a backup from starting.
    pub fn status(&self, obstacle: Option<Note>) -> Status {
        let before = self.schedule.status.clone().unwrap_or_default();
        let mut status = before.clone();
        self.count(&mut status);
        let rest = self.rest();
        let timetable = self.timetable.as_ref().ok().filter(|_| rest.is_none());
        let next = timetable.and_then(|it| it.next(self.base()));
        status.observed_generation = self.schedule.metadata.generation;
        status.active = self.active().map(|run| run.backup.name_any());
        status.last_schedule_time = self.last_started().map(Time);
        status.next_run_time = next.map(Time);

        let is_owed = status.active.is_some()
            || status.last_failure.is_some()
            || next.is_some_and(|it| it <= self.now);
        if is_owed && rest.is_none() {
            // From the time that was announced, so that neither a rest nor an edit makes it late.
            let announced = before
                .next_run_time
                .as_ref()
                .map_or(self.now, |it| it.0.min(self.now));
            let last_success = status
                .last_success_time
                .as_ref()
                .map_or(announced, |it| it.0);
            status
                .due_since
                .get_or_insert(time(announced.max(last_success)));
        } else {
            status.due_since = None;
        }

        let invalid =
            (self.timetable.as_ref().err()).map(|cause| Note::new(Reason::InvalidSchedule, cause));
        // A suspension stops no recorder, and mends no backup.
        let note = |reason, cause: &Option<String>| Some(Note::new(reason, cause.as_ref()?));
        let trouble = (invalid
            .or_else(|| self.trouble(&status, obstacle).filter(|_| rest.is_none())))
        .or(note(Reason::NotRecording, &status.recording_failure))
        .or(note(Reason::DrillFailed, &status.drill_failure));
        let unready = trouble.clone().or(rest);
        let update = Update {
            before: &before.conditions,
            generation: self.schedule.metadata.generation,
            now: self.now,
        };
        let condition = |kind, holds, note: Note| {
            update.condition(kind, Some(holds), note.reason.word(), note.message)
        };
        let scheduled = with_cause(
            "backups are taken at the set times",
            status.not_freed.as_deref(),
        );
        let scheduled = Note::new(
            Reason::Scheduled,
            with_cause(&scheduled, status.gap.as_deref()),
        );
        status.conditions = vec![
            condition("Ready", unready.is_none(), unready.unwrap_or(scheduled)),
            condition(
                "Degraded",
                trouble.is_some(),
                trouble.unwrap_or(Note::new(Reason::AsExpected, "")),
            ),
        ];
        status
    }

    /// The counts and the mark are written together, so each run is counted once.
    fn count(&self, status: &mut Status) {
        let mark = status.counted_through.as_ref().map(|it| it.0);
        let new = self.runs.iter().filter(|run| Some(run.time) > mark);
        for run in new.take_while(|run| run.phase().is_over()) {
            status.counted_through = Some(Time(run.time));
            match run.status().filter(|it| it.phase == Phase::Succeeded) {
                Some(backup) => {
                    status.successes += 1;
                    status.last_success_time = backup.completion_time.clone();
                    status.last_success_url = backup.url.clone();
                    status.prune_error = backup.prune_error.clone();
                    if backup.pruned.is_some() {
                        status.not_freed = backup.not_freed.clone();
                    }
                    (status.last_failure, status.due_since) = (None, None);
                }
                None => {
                    status.failures += 1;
                    let name = run.backup.name_any();
                    status.last_failure =
                        Some(format!("EtcdBackup {name} failed: {}", run.message()));
                }
            }
        }
    }

    fn trouble(&self, status: &Status, obstacle: Option<Note>) -> Option<Note> {
        if let Some(note) = self
            .cluster_is(Reason::ClusterNotFound)
            .cloned()
            .or(obstacle)
        {
            return Some(note);
        }
        if since(self.now, self.base()) > SKEW {
            let message = format!(
                "no backup starts before {}, when this schedule last ran or was made, and the controller's clock is behind that; \
                 set the clock right, or else delete the schedule and its EtcdBackups from the future, and apply it again",
                self.base()
            );
            return Some(Note::new(Reason::ClockSkew, message));
        }
        let timeout = self.schedule.spec.store.timeout();
        if let Some(due) =
            (status.due_since.as_ref()).filter(|due| since(due.0, self.now) > timeout)
        {
            let cause = status
                .last_failure
                .as_deref()
                .or(self.active().map(Run::message));
            let cause = cause
                .filter(|it| !it.is_empty())
                .map(|it| format!("; {it}"))
                .unwrap_or_default();
            let message = format!(
                "a backup has been due since {}, and none has succeeded{cause}",
                due.0
            );
            return Some(Note::new(Reason::Overdue, message));
        }
        let unpruned = |cause| {
            Note::new(
                Reason::PruneFailed,
                format!("the last backup is good, but older ones were not pruned: {cause}"),
            )
        };
        (status
            .last_failure
            .as_ref()
            .map(|cause| Note::new(Reason::BackupFailed, cause)))
        .or(status.prune_error.as_ref().map(unpruned))
    }

    /// The EtcdBackups to delete, given the status that is stored. `needed` are named by restores.
    pub fn spent(&self, stored: &Status, needed: &[String]) -> Vec<&'a EtcdBackup> {
        let spec = &self.schedule.spec;
        let mut successes = spec
            .successful_backups_history_limit
            .unwrap_or(SUCCESSES_KEPT);
        let mut failures = spec.failed_backups_history_limit.unwrap_or(FAILURES_KEPT);
        let mark = stored.counted_through.as_ref().map(|it| it.0);
        let counted =
            (self.runs.iter().rev()).filter(|run| Some(run.time) <= mark && run.phase().is_over());
        let is_spent = |(age, run): &(usize, &Run<'a>)| {
            let name = run.backup.name_any();
            if self.runs.iter().any(|later| has_pruned(later, run)) {
                return !needed.contains(&name);
            }
            let room = if run.phase() == Phase::Succeeded {
                &mut successes
            } else {
                &mut failures
            };
            let fits = *room > 0;
            *room = room.saturating_sub(1);
            let holds_upgrade = self.upgrade.is_some_and(|key| {
                upgrade::is_covered(&[**run], key) || name == runs::upgrade_name(run.schedule, key)
            });
            // The latest says what has been run, should the status be lost.
            !(fits || *age == 0 || holds_upgrade || needed.contains(&name))
        };
        counted
            .enumerate()
            .filter(is_spent)
            .map(|(_, run)| run.backup)
            .collect()
    }
}

/// The names of the objects in a directory sort by time, and a backup prunes only those of its own
/// cluster ID.
fn has_pruned(later: &Run<'_>, run: &Run<'_>) -> bool {
    let oldest = later
        .status()
        .and_then(|it| it.oldest_kept.as_deref()?.rsplit_once('/'));
    let object = run
        .status()
        .and_then(|it| it.url.as_deref()?.rsplit_once('/'));
    let (one, other) = (&later.backup.spec.store, &run.backup.spec.store);
    // Azure's account is in the Secret, and not in the URL.
    let same_account = !one.url.starts_with("az://") || one.secret_name == other.secret_name;
    let id = |run: &Run<'_>| run.status()?.cluster_id.clone();
    later.time > run.time
        && id(later) == id(run)
        && one.endpoint == other.endpoint
        && same_account
        && (oldest.zip(object))
            .is_some_and(|(oldest, object)| object.0 == oldest.0 && object.1 < oldest.1)
}

/// The event that a new status deserves: one for each change of its reason.
pub fn change(before: Option<&Status>, after: &Status) -> Option<Event> {
    let ready = conditions::find(&after.conditions, "Ready")?;
    let was = before.and_then(|it| conditions::find(&it.conditions, "Ready"));
    if was.map_or(Reason::Scheduled.word(), |it| &it.reason) == ready.reason {
        return None;
    }
    let is_degraded = conditions::find(&after.conditions, "Degraded")?.status == "True";
    let kind = if is_degraded {
        Event::warning
    } else {
        Event::normal
    };
    Some(kind(&ready.reason, ready.message.clone()))
}

/// The events for a new gap in the recording, and for a drill that has succeeded.
pub fn news(before: Option<&Status>, after: &Status) -> impl Iterator<Item = Event> {
    let gap = (after.gap.clone()).filter(|_| before.is_none_or(|it| it.gap != after.gap));
    let is_new = before.is_some_and(|it| it.last_verified_time != after.last_verified_time);
    let verified = after.last_verified_url.as_ref().filter(|_| is_new);
    let verified =
        verified.map(|url| Event::normal("Verified", format!("a drill has restored {url}")));
    (gap.map(|gap| Event::warning("RecordingGap", gap))
        .into_iter())
    .chain(verified)
}
