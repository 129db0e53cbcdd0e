//! The `EtcdBackupSchedule` resource. The doc comments here are what `kubectl explain` prints.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::crd::{self, condition_path};
use super::rules::{Rule, SPAN, lasts, matches, rule};
use super::{Span, Store, backup, free_form, time};
use crate::Window;

/// When backups are taken, and how long they are kept.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "etcdlauncher.io",
    version = "v1alpha1",
    kind = "EtcdBackupSchedule",
    shortname = "elschedule",
    namespaced,
    status = "EtcdBackupScheduleStatus",
    doc = "Takes backups of an EtcdCluster at set times, and prunes the old ones."
)]
#[serde(rename_all = "camelCase")]
pub struct EtcdBackupScheduleSpec {
    /// The EtcdCluster, in this namespace. Immutable.
    #[schemars(length(max = 52))]
    pub cluster_name: String,
    /// A cron line as a CronJob takes it, such as "0 3 * * *" or "@hourly".
    #[schemars(length(max = 128))]
    pub schedule: String,
    /// The time zone of the schedule, such as Europe/Berlin. Unset: UTC.
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
    /// Start no backups at the set times. The backup for beforeUpgrade is still taken.
    #[serde(default)]
    pub suspend: bool,
    /// Hold each upgrade to a newer minor version of etcd until a backup has succeeded.
    #[serde(default)]
    pub before_upgrade: bool,
    /// Where the backups go: under <url>/<namespace>/<cluster>/.
    pub store: Store,
    /// Also record every change, so that any second between the backups can be restored.
    pub continuous: Option<Continuous>,
    /// Run drills: restore the latest that is stored, start etcd on it, and compare its keys with
    /// the cluster's.
    pub verify: Option<Verify>,
    /// Which of this schedule's backups stay in the store. Unset: all.
    pub retention: Option<Retention>,
    /// How many EtcdBackups that succeeded are kept. It has no effect on the store. Unset: 10.
    #[schemars(range(max = 1000))]
    pub successful_backups_history_limit: Option<u32>,
    /// How many EtcdBackups that failed are kept. Unset: 3.
    #[schemars(range(max = 1000))]
    pub failed_backups_history_limit: Option<u32>,
    /// Merged over each Job's pod template, as kubectl patch would.
    #[serde(default)]
    #[schemars(schema_with = "free_form::job_template")]
    pub pod_template: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    /// Keep at most this many backups.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub count: Option<u32>,
    /// Delete backups that are older than this, such as 30d. The newest backup is always kept.
    pub max_age: Option<Span>,
    /// Beyond count and maxAge, keep the newest backup of each of this many days that have one.
    #[schemars(range(min = 1, max = 10_000))]
    pub daily: Option<u32>,
    /// The same for weeks, which begin on Monday.
    #[schemars(range(min = 1, max = 10_000))]
    pub weekly: Option<u32>,
    /// The same for months.
    #[schemars(range(min = 1, max = 10_000))]
    pub monthly: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Continuous {
    /// How often the changes are written to the store, at least 1s. Unset: 5s.
    pub interval: Option<Span>,
}

impl Continuous {
    pub fn interval(&self) -> Duration {
        (self.interval.as_ref().and_then(Span::duration)).unwrap_or(Duration::from_secs(5))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verify {
    /// When drills run, as a cron line in the schedule's timeZone. Unset: after each backup.
    #[schemars(length(max = 128))]
    pub schedule: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Recoverable {
    /// The ID of the cluster whose past this is.
    pub cluster_id: String,
    /// The earliest time.
    pub from: Time,
    /// The latest time. How far it is behind the present is the lag.
    pub to: Time,
    /// The earliest revision.
    pub from_revision: i64,
    /// The latest revision.
    pub to_revision: i64,
}

/// Status has whole seconds, so the times are rounded inwards.
impl From<Window> for Recoverable {
    fn from(window: Window) -> Recoverable {
        let from = time(window.from + Duration::from_millis(999));
        Recoverable {
            cluster_id: window.cluster_id,
            to: time(window.to).max(from.clone()),
            from,
            from_revision: window.from_revision,
            to_revision: window.to_revision,
        }
    }
}

impl Recoverable {
    pub fn window(&self) -> Window {
        Window {
            cluster_id: self.cluster_id.clone(),
            from: self.from.0,
            to: self.to.0,
            from_revision: self.from_revision,
            to_revision: self.to_revision,
        }
    }
}

/// The schedule's recent results and next run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdBackupScheduleStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// The EtcdBackup that is under way.
    pub active: Option<String>,
    /// The scheduled time of the last backup that was started.
    pub last_schedule_time: Option<Time>,
    /// When the last good backup was completed.
    pub last_success_time: Option<Time>,
    /// The URL of the last good backup.
    pub last_success_url: Option<String>,
    /// Why the last backup failed. Cleared when a backup succeeds.
    pub last_failure: Option<String>,
    /// What the last pruning could not free, because the bucket keeps versions of deleted objects.
    pub not_freed: Option<String>,
    /// Why pruning failed after the last good backup.
    pub prune_error: Option<String>,
    /// With continuous: the latest unbroken window, in which any time and revision can be restored.
    pub recoverable: Option<Recoverable>,
    /// What is missing between that window and an earlier one.
    pub gap: Option<String>,
    /// Why the window is not keeping up.
    pub recording_failure: Option<String>,
    /// When the last drill that has ended began, or else when verify was set.
    pub last_drill_time: Option<Time>,
    /// When a drill last succeeded.
    pub last_verified_time: Option<Time>,
    /// The backup that it restored. Retention keeps it.
    pub last_verified_url: Option<String>,
    /// Why the last drill failed, or the next cannot start. Cleared when a drill succeeds.
    pub drill_failure: Option<String>,
    /// When the next backup is due. It starts once the one before has ended.
    pub next_run_time: Option<Time>,
    /// When a backup became due, if none has succeeded since.
    pub due_since: Option<Time>,
    /// How many of its backups have succeeded.
    #[serde(default)]
    pub successes: u64,
    /// How many of its backups have failed.
    #[serde(default)]
    pub failures: u64,
    /// successes and failures include the backups that were scheduled up to this time.
    pub counted_through: Option<Time>,
    /// Ready and Degraded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

pub(super) fn definition() -> Value {
    let columns = json!([
        {"name": "Cluster", "type": "string", "jsonPath": ".spec.clusterName"},
        {"name": "Schedule", "type": "string", "jsonPath": ".spec.schedule"},
        {"name": "Last-Success", "type": "date", "jsonPath": ".status.lastSuccessTime"},
        {"name": "Next", "type": "string", "jsonPath": ".status.nextRunTime"},
        {"name": "State", "type": "string", "jsonPath": condition_path("Ready", "reason")},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "From", "type": "string", "jsonPath": ".status.recoverable.from", "priority": 1},
        {"name": "Lag", "type": "date", "jsonPath": ".status.recoverable.to", "priority": 1},
        {"name": "Verified", "type": "date", "jsonPath": ".status.lastVerifiedTime", "priority": 1},
    ]);
    let mut rules = backup::rules();
    rules.extend(
        ["schedule", "verify.schedule"]
            .into_iter()
            .flat_map(cron_rules),
    );
    rules.extend([
        rule(
            "spec.clusterName",
            "self == oldSelf",
            "clusterName is immutable",
        ),
        rule(
            "spec.timeZone",
            // Of an unknown zone, the API server's own database says so.
            format!(
                "{} && self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0",
                matches("self", "[A-Za-z][-+_A-Za-z0-9]*(/[-+_A-Za-z0-9]+)*")
            ),
            "timeZone must be a name from the time zone database, such as Europe/Berlin",
        ),
        rule(
            "spec.retention",
            "has(self.count) || has(self.maxAge) || has(self.daily) || has(self.weekly) || has(self.monthly)",
            "retention needs count or maxAge, or daily, weekly or monthly; to keep every backup, leave retention out",
        ),
        lasts("spec.retention.maxAge", 1, "30d"),
        lasts("spec.continuous.interval", 1, "5s"),
    ]);
    crd::of::<EtcdBackupSchedule>(columns, |_| {}, rules)
}

/// They let through a range that runs backwards and a date that never comes, which status names.
fn cron_rules(field: &str) -> Vec<Rule> {
    let check = |holds: String, message: String| {
        rule(
            &format!("spec.{field}"),
            holds,
            message.replace("schedule", field),
        )
    };
    let is = |pattern: &str| format!("self.matches(r'^{pattern}$')");
    let five_fields = is(r"\s*[^@=\s]+(\s+\S+){4}\s*");
    let duration = r"[-+]?(0|(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)";
    let descriptor = is(&format!(
        "@(yearly|annually|monthly|weekly|daily|midnight|hourly|every ({duration}|{SPAN}))"
    ));
    let mut rules = vec![
        check(
            "!self.contains('TZ')".into(),
            "schedule cannot have TZ or CRON_TZ; use timeZone".into(),
        ),
        check(
            format!("self.contains('TZ') || self.startsWith('@') || {five_fields}"),
            "schedule must have five fields: minute, hour, day of month, month and day of week".into(),
        ),
        check(
            format!("!self.startsWith('@') || {descriptor}"),
            "schedule must be @yearly, @monthly, @weekly, @daily, @hourly, or @every with a duration such as 1h30m or 2d".into(),
        ),
    ];
    let fields = [
        ("minute", "[1-5]?[0-9]", "", "0 to 59"),
        ("hour", "1?[0-9]|2[0-3]", "", "0 to 23"),
        ("day of month", "[12]?[1-9]|[123]0|31", "", "1 to 31"),
        (
            "month",
            "[1-9]|1[0-2]",
            "|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)",
            "1 to 12 or JAN to DEC",
        ),
        (
            "day of week",
            "[0-6]",
            "|(?i:sun|mon|tue|wed|thu|fri|sat)",
            "0 to 6 or SUN to SAT",
        ),
    ];
    rules.extend((fields.into_iter().enumerate()).map(|(before, (name, numbers, names, range))| {
        let value = format!("([+]?0*({numbers}){names})");
        let item = format!("([*?]|{value}(-{value})?)(/[+]?0*[1-9][0-9]*)?");
        let field = is(&format!(r"\s*(\S+\s+){{{before}}},*({item}(,+|,*\s[\s\S]*|$))+"));
        check(
            format!("!{five_fields} || {field}"),
            format!("the {name} in schedule must be * or {range}, optionally as a list, a range or with a step"),
        )
    }));
    rules
}
