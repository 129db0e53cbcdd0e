//! EtcdBackups and their schedules.

mod buckets;
pub mod continuous;
mod faults;
mod input;
mod once;
mod schedules;

use e2e::prelude::*;
use e2e::store::{S3, condition, says};
use kube::ResourceExt;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};

const BACKUP: &str = "EtcdBackup";
const SCHEDULE: &str = "EtcdBackupSchedule";

async fn wait_backup(
    test: &Test,
    name: &str,
    phase: &str,
    reason: &str,
    words: &str,
) -> Result<Value> {
    let what = format!("to be {phase} with {reason} and {words:?}");
    let check = |it: &Value| it["phase"] == phase && says(it, "Complete", reason, words);
    test.wait_resource(BACKUP, name, &what, check).await
}

async fn wait_schedule(test: &Test, name: &str, reason: &str, words: &str) -> Result<Value> {
    let what = format!("to say {reason} and {words:?}");
    test.wait_resource(SCHEDULE, name, &what, |it| says(it, "Ready", reason, words))
        .await
}

async fn edit(test: &Test, name: &str, spec: Value) -> Result<()> {
    let (api, patch) = (
        test.resources(SCHEDULE),
        Patch::Merge(json!({"spec": spec})),
    );
    api.patch(name, &PatchParams::default(), &patch).await?;
    Ok(())
}

/// Suspends a schedule, and returns its status once its last run is counted.
async fn settle(test: &Test, name: &str) -> Result<Value> {
    edit(test, name, json!({"suspend": true})).await?;
    let rests = |it: &Value| says(it, "Ready", "Suspended", "") && it["active"].is_null();
    test.wait_resource(SCHEDULE, name, "to rest", rests).await
}

/// A schedule's EtcdBackups, by name.
async fn runs(test: &Test, schedule: &str) -> Result<Vec<DynamicObject>> {
    let own = ListParams::default().labels(&format!("etcdlauncher.io/schedule={schedule}"));
    let mut runs = test.resources(BACKUP).list(&own).await?.items;
    runs.sort_by_key(ResourceExt::name_any);
    Ok(runs)
}

/// `base` with these fields added.
fn with(base: &Value, more: Value) -> Value {
    let mut all = base.clone();
    for (key, value) in more.as_object().into_iter().flatten() {
        all[key] = value.clone();
    }
    all
}

fn text<'a>(status: &'a Value, field: &str) -> Result<&'a str> {
    (status[field].as_str()).with_context(|| format!("no {field} in {status}"))
}

async fn wait_no_jobs(test: &Test) -> Result<()> {
    wait("the Jobs and their pods to go", async || {
        let ours = "--selector=etcdlauncher.io/component=backup";
        let left = test
            .kubectl(&["get", "jobs,pods", ours, "-o", "name"])
            .await?;
        ensure!(left.is_empty(), "these remain: {left}");
        Ok(())
    })
    .await
}

/// Writes a value that no earlier backup holds, and returns its revision.
async fn mark(demo: &Cluster, value: &str) -> Result<i64> {
    let put = wait("a write", async || {
        call(demo.any_client().await?.put("mark", value, None)).await
    })
    .await?;
    Ok(put.header().context("no header")?.revision())
}

/// Fetches a backup, which checks all of it, and looks for a value in the snapshot.
async fn ensure_holds(s3: &S3, url: &str, value: &str, flags: &[&str]) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let file = directory.path().join("snapshot.db");
    let (from, out) = (format!("--from={url}"), format!("--out={}", file.display()));
    s3.launcher(&[&["fetch", &from, &out], flags].concat())
        .await?;
    let snapshot = std::fs::read(file)?;
    let holds = snapshot
        .windows(value.len())
        .any(|it| it == value.as_bytes());
    ensure!(holds, "{url} lacks {value}");
    Ok(())
}
