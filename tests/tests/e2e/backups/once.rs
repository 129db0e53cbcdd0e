//! Single backups: into each kind of store, and of a cluster in each state.

use e2e::store::files;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;

use super::*;
use crate::support::member::wait_auth;

const KEY: &str = "a key of at least thirty-two bytes, for tests";

#[test]
fn a_backup_with_auth_on_waits_for_what_it_needs_and_never_runs_twice() {
    e2e::shared(async |test| {
        let s3 = test.s3_with_tls().await?;
        let store = with(
            &s3.store(),
            json!({"encryptionKeySecretRef": {"name": "keys", "key": "first"}}),
        );
        let name = format!("{}.{}", "a".repeat(45), "b".repeat(207));
        test.request(BACKUP, &name, json!({"store": store})).await?;
        wait_backup(test, &name, "Pending", "ClusterNotFound", "demo").await?;
        let demo = test
            .ready_cluster(json!({"clusterSize": 1, "auth": {"enabled": true}}))
            .await?;
        wait_auth(&demo, true).await?;
        let revision = mark(&demo, "written under auth").await?;
        wait_backup(
            test,
            &name,
            "Pending",
            "SecretNotFound",
            "Secret keys does not exist",
        )
        .await?;
        test.secret("keys", json!({"second": KEY})).await?;
        wait_backup(test, &name, "Pending", "SecretNotFound", "no key first").await?;
        test.secret("keys", json!({"first": KEY})).await?;

        let status = test.backup_succeeded(&name).await?;
        let url = text(&status, "url")?;
        ensure!(
            url.starts_with(&format!("s3://backups/etcd/{}/demo/", test.namespace)),
            "{url}"
        );
        ensure!(
            status["revision"] == revision,
            "{status} is not at {revision}"
        );
        ensure!(status["clusterId"].as_str() == demo.status().await?.cluster_id.as_deref());
        let key = tempfile::NamedTempFile::new()?;
        std::fs::write(&key, KEY)?;
        let flag = format!("--encryption-key={}", key.path().display());
        ensure_holds(&s3, url, "written under auth", &[&flag]).await?;
        ensure!(
            ensure_holds(&s3, url, "written", &[]).await.is_err(),
            "it is not encrypted"
        );
        wait_no_jobs(test).await?;
        wait("an event", async || {
            let about = "--field-selector=involvedObject.kind=EtcdBackup,reason=Succeeded";
            let events = test.kubectl(&["get", "events", about]).await?;
            ensure!(events.contains(url), "{events}");
            Ok(())
        })
        .await?;

        // What a tool that restores a namespace does.
        let mut object = json!(test.resources(BACKUP).get(&name).await?);
        object["metadata"] =
            json!({"name": name, "annotations": object["metadata"]["annotations"]});
        object["status"] = Value::Null;
        test.kubectl(&["delete", "etcdbackup", &name]).await?;
        test.apply(object).await?;
        let restored = test.backup_ended(&name).await?;
        ensure!(restored == status, "{restored} is not {status}");
        ensure!(s3.backups()? == [url], "it ran again");
        Ok(())
    });
}

#[test]
fn each_store_takes_a_backup_or_says_why_not_and_the_namespace_still_goes() {
    e2e::shared(async |test| {
        let demo = test.create(json!({"clusterSize": 1})).await?;
        let s3 = test.s3().await?;
        demo.ready().await?;
        mark(&demo, "written before the pause").await?;
        demo.patch(json!({"paused": true})).await?;
        demo.wait_status_says(&["Paused"]).await?;

        let endpoint = format!("http://{}:{}", S3::HOST, s3.address.port());
        let by_host = with(
            &s3.store(),
            json!({"endpoint": endpoint, "addressing": "Host"}),
        );
        test.request(
            BACKUP,
            "host",
            json!({"store": by_host, "podTemplate": s3.aliases()}),
        )
        .await?;
        let no_bucket = with(&s3.store(), json!({"url": "s3://absent"}));
        test.request(BACKUP, "bucket", json!({"store": no_bucket}))
            .await?;
        test.request(BACKUP, "claim", json!({"store": {"url": "pvc://backups"}}))
            .await?;
        wait_backup(test, "claim", "Pending", "ClaimNotFound", "backups").await?;
        test.claim_store().await?;

        let cases = [
            (
                "typo",
                json!({"nodeSelecter": {"a": "b"}}),
                "TemplateRefused",
                "nodeSelecter",
            ),
            (
                "account",
                json!({"serviceAccountName": "nobody"}),
                "PodRefused",
                "nobody",
            ),
            (
                "host-pid",
                json!({"hostPID": true}),
                "PodRefused",
                "PodSecurity",
            ),
            (
                "nowhere",
                json!({"nodeSelector": {"pool": "none"}}),
                "PodWaiting",
                "cannot be scheduled",
            ),
        ];
        for (name, pod, ..) in &cases {
            test.request(
                BACKUP,
                name,
                json!({"store": s3.store(), "podTemplate": {"spec": pod}}),
            )
            .await?;
        }
        let hasty = with(&s3.store(), json!({"timeout": "5s"}));
        test.request(
            BACKUP,
            "stuck",
            json!({"store": hasty, "podTemplate": {"spec": cases[3].1}}),
        )
        .await?;
        for (name, _, reason, words) in &cases {
            let phase = if *name == "typo" { "Failed" } else { "Pending" };
            wait_backup(test, name, phase, reason, words).await?;
        }
        test.kubectl(&["delete", "etcdbackup/nowhere"]).await?;
        let status = test.backup_ended("stuck").await?;
        ensure!(status["phase"] == "Failed", "{status}");
        wait_backup(test, "bucket", "Failed", "BackupFailed", "absent").await?;
        let status = test.backup_succeeded("host").await?;
        ensure_holds(&s3, text(&status, "url")?, "written before the pause", &[]).await?;
        let status = test.backup_succeeded("claim").await?;
        let path = text(&status, "url")?
            .trim_start_matches("pvc://backups/")
            .to_owned();
        let files = files(&test.claim_directory().await?)?;
        ensure!(files.contains(&path), "{path} is not among {files:?}");
        wait_no_jobs(test).await?;

        s3.process()?.signal(Signal::STOP)?;
        test.request(BACKUP, "hung", json!({"store": hasty}))
            .await?;
        test.request(BACKUP, "hanging", json!({"store": s3.store()}))
            .await?;
        let schedule = json!({"schedule": "@every 1s", "store": {"url": "pvc://absent"}});
        test.request(SCHEDULE, "waiting", schedule).await?;
        wait_schedule(test, "waiting", "ClaimNotFound", "absent").await?;
        let status = test.backup_ended("hung").await?;
        ensure!(status["phase"] == "Failed", "{status}");

        let namespaces = Api::<Namespace>::all(test.client.clone());
        namespaces
            .delete(&test.namespace, &Default::default())
            .await?;
        wait("the namespace to go", async || {
            let left = namespaces.get_opt(&test.namespace).await?;
            ensure!(left.is_none(), "{:?}", left.and_then(|it| it.status));
            Ok(())
        })
        .await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_hibernated_cluster_fails_a_backup_and_rests_its_schedule() {
    e2e::shared(async |test| {
        let plain = json!({"client": {"mode": "Disabled"}, "peer": {"mode": "Disabled"}});
        let demo = test
            .ready_cluster(json!({"clusterSize": 1, "tls": plain}))
            .await?;
        let store = test.claim_store().await?;
        demo.patch(json!({"hibernate": true})).await?;
        demo.wait_status_says(&["Hibernated"]).await?;
        test.request(
            SCHEDULE,
            "often",
            json!({"schedule": "@every 2s", "store": store}),
        )
        .await?;
        test.request(
            BACKUP,
            "asleep",
            json!({"store": with(&store, json!({"timeout": "5s"}))}),
        )
        .await?;
        wait_backup(test, "asleep", "Failed", "Hibernated", "gave up").await?;
        let status = wait_schedule(test, "often", "Hibernated", "").await?;
        ensure!(
            condition(&status, "Degraded")["status"] == "False",
            "{status}"
        );
        ensure!(runs(test, "often").await?.is_empty(), "it ran");
        demo.patch(json!({"hibernate": false})).await?;
        let status =
            (test.wait_resource(SCHEDULE, "often", "to run", |it| it["successes"] != 0)).await?;
        ensure!(status["failures"] == 0, "{status}");
        Ok(())
    });
}
