//! What stops a cluster, a backup or a restore is named, with a step that works.

use e2e::store::says;

use super::*;
use crate::restore;
use crate::support::edits::{uids, wait_reason};

async fn quota(test: &Test, hard: Value) -> Result<String> {
    test.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "small"}, "spec": {"hard": hard}}))
        .await
}

#[test]
fn a_missing_class_a_full_quota_and_a_policy_are_quoted_within_a_minute() {
    e2e::shared(async |test| {
        let (plugin, claims) = (
            Plugin::new(test)?,
            "local.storageclass.storage.k8s.io/persistentvolumeclaims",
        );
        quota(test, json!({claims: 0})).await?;
        let label = "etcdlauncher.io/cluster";
        let others = format!("object.metadata.labels['{label}'] != 'denied'");
        deny_unless(test, "others", &others, &format!("{label}=denied")).await?;
        let of_class = |class| json!({"clusterSize": 1, "storage": {"storageClassName": class}});
        let typo = test.create_named("typo", of_class("netwrok")).await?;
        let full = test.create_named("full", of_class("local")).await?;
        test.create_named("denied", json!({"clusterSize": 1}))
            .await?;

        let (edit, retry, _) = tokio::try_join!(
            advice(&plugin, "typo", &["\"netwrok\" not found", NO_WAIT]),
            advice(&plugin, "full", &["exceeded quota: small", NO_WAIT]),
            advice(&plugin, "denied", &["breaks the rule others", NO_WAIT]),
        )?;
        ensure!(edit.contains("edit elcluster typo"), "{edit}");
        typo.patch(of_class("network")).await?;
        quota(test, json!({claims: 1})).await?;
        plugin.shell(&retry).await?.expect(0, &[])?;
        tokio::try_join!(typo.ready(), full.ready()).map(drop)
    });
}

#[test]
fn the_name_of_another_etcd_touches_nothing_and_no_advice_deletes_it() {
    e2e::shared(async |test| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data-demo-0"}, "spec": spec});
        test.apply(claim).await?;
        test.kubectl(&["create", "service", "clusterip", "demo", "--tcp=2379"])
            .await?;
        let theirs = async || {
            let all = "services,persistentvolumeclaims,statefulsets,secrets";
            let each = "-ojsonpath={range .items[*]}{.metadata.uid}{.metadata.labels}{.spec}{end}";
            test.kubectl(&["get", all, each]).await
        };
        let (before, plugin) = (theirs().await?, Plugin::new(test)?);
        let status = test
            .create(json!({}))
            .await?
            .wait_status_says(&["NameTaken", "another name"])
            .await?;
        ensure!(!status.text().contains("delete"), "{}", status.text());
        let withdraw = advice(&plugin, "demo", &[NO_WAIT]).await?;
        plugin.shell(&withdraw).await?.expect(0, &["etcdcluster"])?;
        ensure!(theirs().await? == before, "they changed from {before}");
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn an_exhausted_budget_is_named_and_becomes_degraded() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let (writer, pods) = (demo.writer().await?, uids(&demo).await?);
        // A pod may have only one budget, so ours is made to select none.
        let none = json!({"spec": {"selector": {"matchExpressions": [{"key": "none", "operator": "Exists"}]}}});
        test.kubectl(&[
            "patch",
            "pdb",
            "demo",
            "--type=merge",
            "-p",
            &none.to_string(),
        ])
        .await?;
        let members = "--selector=etcdlauncher.io/component=member";
        test.kubectl(&["create", "pdb", "freeze", members, "--min-available=3"])
            .await?;
        demo.patch(json!({"config": {"log-level": "warn"}})).await?;
        let named = "disruption budget freeze needs 3 healthy pods";
        wait_reason(&demo, "Progressing", "RollingOut", named).await?;
        wait_within(
            Duration::from_secs(150),
            "the wait to be too long",
            async || {
                ensure!(demo.status().await?.condition("Degraded")?.reason == "Stalled");
                Ok(())
            },
        )
        .await?;
        advice(&Plugin::new(test)?, "demo", &[named, NO_WAIT]).await?;
        ensure!(uids(&demo).await? == pods, "a pod was replaced");
        test.kubectl(&["delete", "pdb", "freeze"]).await?;
        demo.ready().await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_backup_and_a_restore_that_cannot_start_are_degraded_and_go_on_once_they_can() {
    e2e::shared(async |test| {
        let (demo, store) = (
            test.ready_cluster(json!({"clusterSize": 1})).await?,
            test.claim_store().await?,
        );
        let plugin = Plugin::new(test)?;
        let pod = |map| {
            let mount = json!({"name": "launcher", "volumeMounts": [{"name": "more", "mountPath": "/more"}]});
            json!({"spec": {"containers": [mount], "volumes": [{"name": "more", "configMap": {"name": map}}]}})
        };
        let goes_on = async |kind, name: &'static str| {
            let cause = format!("configmap \"{name}\" not found");
            let is_named = |it: &Value| {
                says(it, "Degraded", "PodWaiting", &cause)
                    && e2e::store::condition(it, "Degraded")["status"] == "True"
            };
            test.wait_resource(kind, name, "to quote the event", is_named)
                .await?;
            advice(&plugin, "demo", &[&cause, "it goes on"]).await?;
            test.kubectl(&["create", "configmap", name]).await
        };
        test.request(
            "EtcdBackup",
            "one",
            json!({"store": store, "podTemplate": pod("one")}),
        )
        .await?;
        goes_on("EtcdBackup", "one").await?;
        test.backup_succeeded("one").await?;
        let source =
            json!({"type": "Backup", "backup": {"name": "one", "podTemplate": pod("back")}});
        restore::ask(test, "back", source).await?;
        wait_reason(&demo, "Degraded", "Stalled", "the restore cannot go on").await?;
        goes_on("EtcdRestore", "back").await?;
        restore::succeeded(test, "back").await.map(drop)
    });
}
