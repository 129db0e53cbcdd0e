//! Bad input is refused at apply where that is possible, and else named in status.

use k8s_openapi::api::batch::v1::CronJob;
use kube::api::PostParams;

use super::*;

/// A valid resource with `spec` over it. No cluster of its name exists, so it never runs.
fn manifest(kind: &str, spec: Value) -> Value {
    let mut base = json!({"clusterName": "absent", "store": {"url": "pvc://backups"}});
    if kind == SCHEDULE {
        base["schedule"] = "@daily".into();
    }
    json!({"apiVersion": "etcdlauncher.io/v1alpha1", "kind": kind, "metadata": {"name": "it"}, "spec": with(&base, spec)})
}

/// Applies it as a dry run, and returns the refusal.
async fn refusal(test: &Test, kind: &str, spec: &Value) -> Option<String> {
    let params = PatchParams::apply("test")
        .force()
        .dry_run()
        .validation_strict();
    let patch = Patch::Apply(manifest(kind, spec.clone()));
    match test
        .resources(kind)
        .patch("it", &params, &patch)
        .await
        .err()?
    {
        kube::Error::Api(status) => Some(status.message),
        other => Some(other.to_string()),
    }
}

/// A case without words must be accepted.
async fn ensure_verdicts(test: &Test, kind: &str, cases: &[(Value, &str)]) -> Result<()> {
    let mut wrong = Vec::new();
    for (spec, words) in cases {
        match refusal(test, kind, spec).await {
            None if words.is_empty() => {}
            Some(refusal) if !words.is_empty() && refusal.contains(words) => {}
            other => wrong.push(format!("{spec}: expected {words:?}, got {other:?}")),
        }
    }
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

#[test]
fn a_bad_store_and_any_edit_of_a_backup_are_refused() {
    e2e::shared(async |test| {
        let url = |url: &str| json!({"store": {"url": url}});
        let s3 = |more| json!({"store": with(&json!({"url": "s3://b"}), more)});
        let endpoint = |endpoint: &str| s3(json!({"endpoint": endpoint}));
        let secret = |key| json!({"name": "s", "key": key});
        let cases = [
            (url("s3://my.bucket/a=1/.b/c..d/"), ""),
            (url("gs://my_bucket"), ""),
            (url("az://container/"), ""),
            (url("pvc://my.claim/etcd"), ""),
            (url("https://bucket.example.com"), "must start with s3://"),
            (url("file:///etc"), "must start with s3://"),
            (url("s3://"), "name a bucket"),
            (url("s3://host:9000/bucket"), "store.endpoint"),
            (url("s3://key:secret@bucket"), "store.secretName"),
            (url("pvc://My_Claim"), "name a claim"),
            (url(&format!("pvc://{}", "c".repeat(254))), "name a claim"),
            (url("pvc://claim/../etc"), "'..'"),
            (url("pvc://claim/a/.."), "'..'"),
            (url("s3://b/a//b"), "empty"),
            (url("s3://b/$(HOME)"), "may hold only"),
            (url("s3://b/a b"), "may hold only"),
            (url("s3://b/%2e%2e"), "may hold only"),
            (endpoint("http://[fd00::1]:65535/account/"), ""),
            (endpoint("minio:9000"), "store.endpoint must"),
            (endpoint("https://minio:65536"), "store.endpoint must"),
            (endpoint("https://key:secret@minio"), "store.endpoint must"),
            (s3(json!({"region": "eu west"})), "store.region must"),
            (s3(json!({"secretName": "../s3"})), "store.secretName must"),
            (
                s3(json!({"caSecretRef": secret("..")})),
                "caSecretRef.key must",
            ),
            (
                s3(json!({"encryptionKeySecretRef": secret("a/b")})),
                "encryptionKeySecretRef.key must",
            ),
            (
                s3(json!({"endpoint": "http://minio", "caSecretRef": secret("ca")})),
                "https://",
            ),
            (
                s3(json!({"url": "gs://b", "region": "eu"})),
                "only with an s3://",
            ),
            (
                s3(json!({"url": "pvc://c", "secretName": "s"})),
                "with a pvc://",
            ),
            (s3(json!({"timeout": "1d"})), ""),
            (s3(json!({"timeout": "1y"})), "store.timeout must"),
            (s3(json!({"timeout": "4s"})), "at least 5s"),
            (json!({"clusterName": "Demo"}), "clusterName must"),
            (
                json!({"podTemplate": {"metadata": {"labels": {"etcdlauncher.io/component": "member"}}}}),
                "cannot have a key under",
            ),
        ];
        ensure_verdicts(test, BACKUP, &cases).await?;

        let pod = |account, value| {
            let container = json!({"name": "launcher", "env": [{"name": "A", "value": value}]});
            json!({"podTemplate": {"spec": {"serviceAccountName": account, "containers": [container]}}})
        };
        test.apply(manifest(BACKUP, pod("a", "1"))).await?;
        let more = json!({"podTemplate": {"spec": {"priorityClassName": "high"}}});
        let edits = [
            (pod("a", "1"), ""),
            (pod("b", "1"), "cannot be changed"),
            (pod("a", "2"), "cannot be changed"),
            (more, "cannot be changed"),
            (url("pvc://other"), "cannot be changed"),
        ];
        ensure_verdicts(test, BACKUP, &edits).await
    });
}

#[test]
fn a_bad_schedule_is_refused_or_named_in_status() {
    e2e::shared(async |test| {
        let line = |line| json!({"schedule": line});
        let zone = |zone| json!({"timeZone": zone});
        let cases = [
            (line("0 0 3 * * *"), "five fields"),
            (line("CRON_TZ=UTC 0 3 * * *"), "use timeZone"),
            (line("0 24 * * *"), "the hour in schedule"),
            (line("0 3 * * 7"), "the day of week in schedule"),
            (line("@every 1d"), ""),
            (line("@every 1M"), "@every with a duration"),
            (zone("America/Argentina/Buenos_Aires"), ""),
            (zone("Etc/GMT+3"), ""),
            (zone("Mars/Olympus"), "timeZone must"),
            (zone("+01:00"), "timeZone must"),
            (zone("Local"), "timeZone must"),
            (json!({"retention": {}}), "count or maxAge"),
            (json!({"retention": {"count": 0}}), "retention.count"),
            (json!({"retention": {"maxAge": "30d"}}), ""),
            (json!({"retention": {"maxAge": "0w"}}), "such as 30d"),
            (
                json!({"failedBackupsHistoryLimit": -1}),
                "failedBackupsHistoryLimit",
            ),
            (json!({"store": {"url": "ftp://host"}}), "store.url must"),
        ];
        ensure_verdicts(test, SCHEDULE, &cases).await?;

        test.apply(manifest(SCHEDULE, line("0 0 30 feb *"))).await?;
        wait_schedule(test, "it", "InvalidSchedule", "no such time ever comes").await?;
        ensure_verdicts(
            test,
            SCHEDULE,
            &[(json!({"clusterName": "other"}), "immutable")],
        )
        .await?;
        edit(
            test,
            "it",
            json!({"schedule": "0 3 * * *", "timeZone": "Asia/Kolkata"}),
        )
        .await?;
        let status = wait_schedule(test, "it", "ClusterNotFound", "absent").await?;
        ensure!(
            text(&status, "nextRunTime")?.ends_with("T21:30:00Z"),
            "{status}"
        );
        ensure!(
            condition(&status, "Degraded")["status"] == "True",
            "{status}"
        );
        Ok(())
    });
}

/// The API server's verdict on a CronJob is the reference, but for days and weeks after `@every`.
#[test]
fn a_schedule_takes_the_lines_that_a_cron_job_takes() {
    let lines = "*/5 1-3,22 ? JAN-mar mon,FRI|5/15 */23 31 12 0-6/2|007 +1 10,20,30 * ?| 0\t0  1 1 * \
        |0,,5, 0 * * *|@annually|@midnight|@every 1.5h30m|@every 500ms|@every -1s|@every 0\
        |60 * * * *|* * 0 * *|* * 32 * *|* * * 0 *|* * * 13 *|* * * * 7|* * * mon *|* * * * monday\
        |* * * *|* * * * * *|*/0 * * * *|*/-1 * * * *|1/2/3 * * * *|1-2-3 * * * *|/5 * * * *\
        |-1 * * * *|5-1 * * * *|* * * * sat-sun|0 0 L * *|0 0 1W * *|0 0 * * 1#2|0 0 * * 5L\
        |H * * * *|@reboot|@DAILY|@daily 5|@every|@every 5|TZ=UTC * * * * *";
    e2e::shared(async |test| {
        let dry = PostParams {
            dry_run: true,
            ..Default::default()
        };
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
        let mut accepted = 0;
        for (number, line) in lines.split('|').enumerate() {
            let spec =
                json!({"schedule": line, "jobTemplate": {"spec": {"template": {"spec": pod}}}});
            let job = serde_json::from_value(json!({"metadata": {"name": "it"}, "spec": spec}))?;
            let theirs = test.api::<CronJob>().create(&dry, &job).await;
            let spec = json!({"schedule": line, "clusterName": "absent", "store": {"url": "pvc://backups"}});
            let name = format!("line-{number}");
            let mut ours = test.request(SCHEDULE, &name, spec).await;
            if ours.is_ok() {
                let status = test
                    .wait_resource(SCHEDULE, &name, "to have a status", Value::is_object)
                    .await?;
                if says(&status, "Ready", "InvalidSchedule", "") {
                    ours = Err(anyhow::anyhow!("{status}"));
                }
            }
            ensure!(
                ours.is_ok() == theirs.is_ok(),
                "{line:?}: we say {ours:?}, and a CronJob {:?}",
                theirs.err()
            );
            accepted += usize::from(ours.is_ok());
        }
        ensure!(accepted == 11, "{accepted} were accepted");
        Ok(())
    });
}
