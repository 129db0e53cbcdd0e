//! The `EtcdBackupSchedule` resource. The doc comments here are what `kubectl explain` prints.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::crd::{self, condition_path};
use super::rules::{Rule, SPAN, lasts, matches, rule};
use super::{Span, Store, backup, free_form};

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
    ]);
    let mut rules = backup::rules();
    rules.extend(cron_rules());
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
            "has(self.count) || has(self.maxAge)",
            "retention needs count or maxAge; to keep every backup, leave retention out",
        ),
        lasts("spec.retention.maxAge", 1, "30d"),
    ]);
    crd::of::<EtcdBackupSchedule>(columns, |_| {}, rules)
}

/// They let through a range that runs backwards and a date that never comes, which status names.
fn cron_rules() -> Vec<Rule> {
    let check = |holds: String, message: String| rule("spec.schedule", holds, message);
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
