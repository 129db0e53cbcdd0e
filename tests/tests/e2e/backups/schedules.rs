//! Schedules: retention, failures, upgrades, and the controller's downtime.

use jiff::Timestamp;

use super::*;
use crate::support::edits::{uids, wait_reason};

/// Waits until the schedule `often` has counted so many, and has a run under way.
async fn wait_run_after(test: &Test, field: &str, least: u64) -> Result<Value> {
    let what = format!("to run after {least} {field}");
    let runs = |it: &Value| it[field].as_u64() >= Some(least) && it["active"].is_string();
    test.wait_resource(SCHEDULE, "often", &what, runs).await
}

fn of_phase<'a>(runs: &'a [DynamicObject], phase: &str) -> Vec<&'a Value> {
    let statuses = runs.iter().map(|it| &it.data["status"]);
    statuses.filter(|it| it["phase"] == phase).collect()
}

#[test]
fn a_schedule_prunes_only_its_own_backups_and_only_after_a_success() {
    e2e::shared(async |test| {
        let demo = test.create(json!({"clusterSize": 1})).await?;
        let s3 = test.s3().await?;
        demo.ready().await?;
        let by_hand = test.backup("by-hand", &s3.store()).await?;
        let spec = json!({
            "schedule": "@every 2s",
            "store": s3.store(),
            "retention": {"count": 2},
            "failedBackupsHistoryLimit": 1,
        });
        test.request(SCHEDULE, "often", spec).await?;
        wait_run_after(test, "successes", 2).await?;
        let good = settle(test, "often").await?;
        let kept = wait("the pruned backups' resources to go", async || {
            let runs = runs(test, "often").await?;
            let mut statuses = of_phase(&runs, "Succeeded");
            ensure!(statuses.len() == 2, "there are {statuses:?}");
            ensure!(text(statuses[0], "completionTime")? <= text(statuses[1], "startTime")?);
            statuses.insert(0, &by_hand);
            let urls = statuses.iter().map(|it| Ok(text(it, "url")?.to_owned()));
            urls.collect::<Result<Vec<_>>>()
        })
        .await?;
        ensure!(s3.backups()? == kept, "{:?} is not {kept:?}", s3.backups());
        ensure!(
            good["failures"] == 0 && good["lastSuccessUrl"] == kept[2],
            "{good}"
        );

        // Under this retention, one success would prune all that there is.
        let wrong =
            json!({"AWS_ACCESS_KEY_ID": "backups", "AWS_SECRET_ACCESS_KEY": "not-the-password"});
        test.secret("wrong", wrong).await?;
        let retention = json!({"count": 1, "maxAge": "1s"});
        let failing =
            json!({"suspend": false, "retention": retention, "store": {"secretName": "wrong"}});
        edit(test, "often", failing).await?;
        let bad = wait_run_after(test, "failures", 1).await?;
        ensure!(
            says(&bad, "Degraded", "BackupFailed", "s3://backups"),
            "{bad}"
        );
        ensure!(!bad.to_string().contains("not-the-password"), "{bad}");
        let bad = settle(test, "often").await?;
        ensure!(
            bad["successes"] == good["successes"] && s3.backups()? == kept,
            "{bad}"
        );
        wait("the older failures to go", async || {
            let runs = runs(test, "often").await?;
            let counts = ["Succeeded", "Failed"].map(|it| of_phase(&runs, it).len());
            ensure!(counts == [2, 1], "there are {counts:?}");
            Ok(())
        })
        .await?;

        let forget = [
            "patch",
            "etcdbackupschedule/often",
            "--type=merge",
            "--subresource=status",
            "-p",
            r#"{"status":null}"#,
        ];
        test.kubectl(&forget).await?;
        let recalled = wait_schedule(test, "often", "Suspended", "").await?;
        for field in ["lastScheduleTime", "lastSuccessTime", "lastFailure"] {
            ensure!(recalled[field] == bad[field], "{recalled} is not {bad}");
        }

        edit(
            test,
            "often",
            json!({"suspend": false, "store": {"secretName": "s3"}}),
        )
        .await?;
        wait_run_after(test, "successes", 0).await?;
        let last = settle(test, "often").await?;
        ensure!(last["lastFailure"].is_null(), "{last}");
        test.kubectl(&["delete", "etcdbackupschedule/often"])
            .await?;
        let left = s3.backups()?;
        ensure!(
            left == [&kept[0], text(&last, "lastSuccessUrl")?],
            "{left:?}"
        );
        let runs = runs(test, "often").await?;
        ensure!(
            !runs.is_empty() && runs.iter().all(|it| it.owner_references().is_empty()),
            "{runs:?}"
        );
        Ok(())
    });
}

#[test]
fn a_minor_upgrade_waits_for_a_backup_that_succeeds() {
    e2e::shared(async |test| {
        let [_, old, new] = lab::ETCD_VERSIONS;
        let demo = test
            .create(json!({"clusterSize": 1, "version": old}))
            .await?;
        let store = json!({"url": "pvc://backups", "timeout": "5s"});
        let spec =
            json!({"schedule": "@yearly", "suspend": true, "beforeUpgrade": true, "store": store});
        test.request(SCHEDULE, "guard", spec).await?;
        wait_schedule(test, "guard", "Suspended", "").await?;
        demo.ready().await?;
        let (before, revision) = (uids(&demo).await?, mark(&demo, "old").await?);

        demo.patch(json!({"version": new})).await?;
        wait_reason(
            &demo,
            "Progressing",
            "AwaitingBackup",
            "failed; delete that",
        )
        .await?;
        ensure!(uids(&demo).await? == before, "a pod was replaced");

        test.claim_store().await?;
        edit(test, "guard", json!({"store": {"timeout": null}})).await?;
        let is_seen = |it: &Value| it["observedGeneration"] == 2;
        test.wait_resource(SCHEDULE, "guard", "to take the edit", is_seen)
            .await?;
        let name = runs(test, "guard")
            .await?
            .first()
            .context("no backup")?
            .name_any();
        test.kubectl(&["delete", "etcdbackup", &name]).await?;
        let status = test.backup_succeeded(&name).await?;
        ensure!(
            status["etcdVersion"] == old && status["revision"] == revision,
            "{status}"
        );
        demo.wait_status(new, |it| it.current_version.as_deref() == Some(new))
            .await?;
        ensure!(runs(test, "guard").await?.len() == 1, "it took another");
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_a_schedule_outlasts_restarts_and_catches_up_once() {
    const PERIOD: i64 = 15;
    e2e::exclusive(async |test| {
        test.ready_cluster(json!({"clusterSize": 1})).await?;
        let spec = json!({
            "schedule": format!("@every {PERIOD}s"),
            "store": test.claim_store().await?,
            "successfulBackupsHistoryLimit": 100,
        });
        test.request(SCHEDULE, "often", spec).await?;
        let mut restarts = 0;
        while restarts < 3
            || test.resources(SCHEDULE).get("often").await?.data["status"]["lastSuccessTime"]
                .is_null()
        {
            ensure!(restarts < 30, "no backup succeeded between the restarts");
            test.stop_controller().await?;
            test.start_controller().await?;
            restarts += 1;
        }

        let times = async || {
            let runs = runs(test, "often").await?;
            let time = |run: &DynamicObject| {
                Ok(run.annotations()["etcdlauncher.io/scheduled-for"]
                    .parse::<Timestamp>()?
                    .as_second())
            };
            runs.iter().map(time).collect::<Result<Vec<_>>>()
        };
        test.stop_controller().await?;
        let before = times().await?;
        let last = *before.last().context("no run")?;
        wait("three times to be missed", async || {
            ensure!(Timestamp::now().as_second() > last + 3 * PERIOD);
            Ok(())
        })
        .await?;
        test.start_controller().await?;
        wait_run_after(test, "successes", before.len() as u64).await?;
        let status = settle(test, "often").await?;
        let after = times().await?;
        ensure!(
            after[before.len()] >= last + 3 * PERIOD,
            "{before:?}, then {after:?}"
        );
        ensure!(
            status["successes"] == after.len() && status["failures"] == 0,
            "{status}"
        );
        let stored = e2e::store::files(&test.claim_directory().await?)?;
        let backups = stored.iter().filter(|it| it.ends_with(".backup"));
        ensure!(backups.count() == after.len(), "{stored:?} for {after:?}");
        Ok(())
    });
}
