//! Continuous backup, restores to a point, drills, and the plugin's looks into the store.

use e2e::prelude::*;
use e2e::store::{files, says};
use etcd_client::{CompactionOptions, DeleteOptions, GetOptions, PutOptions, Txn, TxnOp};
use jiff::Timestamp;

use super::{SCHEDULE, edit, mark, text, wait_schedule, with};
use crate::plugin::Plugin;
use crate::restore;

const RECORDER: &str = "--selector=etcdlauncher.io/component=recorder";

/// Makes the schedule `nightly`, and waits for its window.
pub async fn record(test: &Test, store: &Value, more: Value) -> Result<()> {
    let spec = json!({"schedule": "@yearly", "store": store, "continuous": {"interval": "1s"}});
    test.request(SCHEDULE, "nightly", with(&spec, more)).await?;
    reaches(test, 1).await.map(drop)
}

/// Waits until status has this revision in its window.
async fn reaches(test: &Test, revision: i64) -> Result<Value> {
    let has = |it: &Value| it["recoverable"]["toRevision"].as_i64() >= Some(revision);
    (test.wait_resource(SCHEDULE, "nightly", "to record a revision", has)).await
}

/// Each key with its value, lease and revision of creation. Revision 0 is the present.
async fn keys(demo: &Cluster, revision: i64) -> Result<Vec<(Vec<u8>, Vec<u8>, i64, i64)>> {
    let all = GetOptions::new().with_all_keys().with_revision(revision);
    let mut client = demo
        .any_client()
        .await?
        .kv_client()
        .max_decoding_message_size(64 << 20);
    let answer = call(client.get("", Some(all))).await?;
    let all = answer.kvs().iter();
    Ok(all
        .map(|it| {
            (
                it.key().into(),
                it.value().into(),
                it.lease(),
                it.create_revision(),
            )
        })
        .collect())
}

fn until(point: Value) -> Value {
    json!({"type": "Backup", "backup": {"schedule": "nightly", "until": point}})
}

#[test]
fn a_deleted_prefix_is_found_and_restored_by_revision_and_by_time() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 1, "auth": {"enabled": true}});
        let (demo, plugin) = (test.ready_cluster(spec).await?, Plugin::new(test)?);
        test.secret("key", json!({"key": "0123456789abcdef".repeat(2)}))
            .await?;
        let key = json!({"encryptionKeySecretRef": {"name": "key", "key": "key"}});
        let store = with(&test.claim_store().await?, key);
        record(test, &store, json!({"verify": {"schedule": "@every 10s"}})).await?;
        let mut client = demo.any_client().await?;
        let lease = call(client.lease_grant(900, None)).await?.id();
        call(client.put("/shop/a", "1", Some(PutOptions::new().with_lease(lease)))).await?;
        call(client.put("/shop/b", "2", None)).await?;
        let revision = mark(&demo, "before").await?;
        let verified = |it: &Value| {
            it["lastVerifiedUrl"].is_string() && it["recoverable"]["toRevision"] == revision
        };
        test.wait_resource(SCHEDULE, "nightly", "to pass a drill", verified)
            .await?;
        edit(test, "nightly", json!({"verify": null})).await?;
        let (then, before) = (Timestamp::now(), keys(&demo, 0).await?);
        call(client.delete("/shop/", Some(DeleteOptions::new().with_prefix()))).await?;
        mark(&demo, "after").await?;

        let old = demo.status().await?.cluster_id.context("no ID")?;
        let window = ["outside the window", "(revision 1)"];
        plugin
            .fails("restore --yes --to-time '1h ago'", &window)
            .await?;
        plugin
            .fails("restore --yes --to-revision 999", &window)
            .await?;
        let history = plugin.json("history --prefix /shop/").await?;
        ensure!(
            history["changes"][2]["revision"] == revision + 1,
            "{history}"
        );
        let chosen = format!("changes up to revision {revision}");
        plugin
            .ok(
                &format!("restore --yes --to-revision {revision}"),
                &[&chosen],
            )
            .await?;
        ensure!(keys(&demo, 0).await? == before, "the keys differ");
        let ttl = call(demo.any_client().await?.lease_time_to_live(lease, None)).await?;
        ensure!(ttl.granted_ttl() == 900, "{ttl:?}");

        // The new cluster is recorded in turn, and the time picks the old one.
        reaches(test, mark(&demo, "later").await?).await?;
        restore::ask(test, "by-time", until(json!({"time": then}))).await?;
        let status = restore::succeeded(test, "by-time").await?;
        ensure!(says(&status, "Complete", "Restored", &chosen), "{status}");
        ensure!(keys(&demo, 0).await? == before, "the keys differ");
        plugin
            .ok(
                &format!("delete-backups --yes --cluster-id {old}"),
                &["were deleted"],
            )
            .await?;
        let left = files(&test.claim_directory().await?)?;
        ensure!(
            !left.is_empty() && !left.concat().contains(&old),
            "{left:?}"
        );
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn the_loss_of_every_volume_costs_at_most_two_intervals() {
    e2e::shared(async |test| {
        let (demo, s3) = (test.ready_cluster(json!({})).await?, test.s3().await?);
        record(test, &s3.store(), json!({})).await?;
        let writer = demo.writer().await?;
        demo.roll().await?;
        writer.wait_for_writes(60).await?;
        tokio::try_join!(
            demo.lose_volume(0),
            demo.lose_volume(1),
            demo.lose_volume(2)
        )?;
        demo.wait_status_says(&["DataLost"]).await?;
        let written = writer.stop().acknowledged;
        let status = wait_schedule(test, "nightly", "NotRecording", "nothing after").await?;
        ensure!(status["gap"].is_null(), "{status}");
        Plugin::new(test)?
            .ok("restore --latest --yes", &["is Ready"])
            .await?;
        let held = keys(&demo, 0).await?;
        let is_lost = |key: &str| held.iter().all(|it| it.0 != key.as_bytes());
        let (first, last) = (written.iter().find(|it| is_lost(&it.key)), written.last());
        let lost = first
            .zip(last)
            .map_or(Duration::ZERO, |(first, last)| last.at - first.at);
        ensure!(
            lost <= Duration::from_secs(2),
            "{lost:?} of writes are lost"
        );
        wait_schedule(test, "nightly", "Scheduled", "")
            .await
            .map(drop)
    });
}

#[test]
#[ignore = "long: make test-long"]
fn no_gap_is_silent_and_the_window_is_true() {
    e2e::shared(async |test| {
        let (demo, s3) = (
            test.ready_cluster(json!({"clusterSize": 1})).await?,
            test.s3().await?,
        );
        record(test, &s3.store(), json!({})).await?;
        let recorders = async || test.kubectl(&["get", "pods", RECORDER, "-o", "name"]).await;
        let first = recorders().await?;
        test.kubectl(&["delete", "pods", RECORDER, "--force"])
            .await?;
        reaches(test, mark(&demo, "killed").await?).await?;
        ensure!(recorders().await? != first, "the recorder was not replaced");
        test.kubectl(&["scale", "deployments", RECORDER, "--replicas=2"])
            .await?;
        let status = reaches(test, mark(&demo, "two").await?).await?;
        ensure!(
            recorders().await?.lines().count() == 2,
            "no second recorder"
        );
        ensure!(
            status["gap"].is_null() && status["recoverable"]["fromRevision"] == 1,
            "{status}"
        );

        // The recorder holds a few segments, and etcd a few more responses.
        let frozen = e2e::Frozen::new(s3.process()?)?;
        let good = status["recoverable"]["toRevision"].clone();
        let mut client = demo.any_client().await?;
        for _ in 0..3000 {
            call(client.put("large", vec![0; 20_000], None)).await?;
        }
        let compacted = mark(&demo, "away").await?;
        call(client.compact(compacted, Some(CompactionOptions::new().with_physical()))).await?;
        let status = wait_schedule(test, "nightly", "NotRecording", "nothing after").await?;
        ensure!(status["recoverable"]["toRevision"] == good, "{status}");
        drop(frozen);
        let last = mark(&demo, "back").await?;
        let status = reaches(test, last).await?;
        let from = status["recoverable"]["fromRevision"]
            .as_i64()
            .context("no window")?;
        ensure!(
            from >= compacted && text(&status, "gap")?.contains("nothing between"),
            "{status}"
        );
        let events = test
            .kubectl(&["get", "events", "--field-selector=reason=RecordingGap"])
            .await?;
        ensure!(events.contains("nothing between"), "{events}");

        let before = keys(&demo, 0).await?;
        restore::ask(test, "gap", until(json!({"revision": compacted - 1}))).await?;
        restore::failed(test, "gap", "DeliveryFailed", "outside the window").await?;
        let to = &status["recoverable"]["toRevision"];
        restore::ask(test, "end", until(json!({"revision": to}))).await?;
        restore::succeeded(test, "end").await?;
        ensure!(keys(&demo, 0).await? == before, "the keys differ");
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn large_revisions_fit_in_64_mib_and_an_altered_segment_is_refused() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 1, "config": {"max-txn-ops": 1000}});
        let (demo, store) = (test.ready_cluster(spec).await?, test.claim_store().await?);
        let limited = json!({"name": "launcher", "resources": {"limits": {"memory": "64Mi"}}});
        record(
            test,
            &store,
            json!({"podTemplate": {"spec": {"containers": [limited]}}}),
        )
        .await?;
        let mut client = demo.any_client().await?;
        let mut fill = async |count, prefix: &str, ttl| {
            let lease = call(client.lease_grant(ttl, None)).await?.id();
            for start in (0..count).step_by(1000) {
                let options = Some(PutOptions::new().with_lease(lease));
                let put = |at| TxnOp::put(format!("{prefix}{at}"), "", options.clone());
                call(
                    client.txn(Txn::new().and_then(Vec::from_iter((start..start + 1000).map(put)))),
                )
                .await?;
            }
            anyhow::Ok(())
        };
        fill(100_000, "many/", 900).await?;
        fill(10_000, "leased/", 30).await?;
        let full = mark(&demo, "full").await?;
        reaches(test, full).await?;
        // Applying this can outlast etcd's own timeout for an answer. The keys show that it was applied.
        let prefix = Some(DeleteOptions::new().with_prefix());
        call(client.delete("many/", prefix)).await.ok();
        reaches(test, full + 2).await?;
        ensure!(
            keys(&demo, full + 2).await?.len() == 1,
            "the lease has not expired"
        );
        let restarts = "-ojsonpath={.items[*].status.containerStatuses[*].restartCount}";
        ensure!(
            test.kubectl(&["get", "pods", RECORDER, restarts]).await? == "0",
            "it restarted"
        );

        let (root, old) = (test.claim_directory().await?, demo.cluster_id().await?);
        let deletion = format!("-{}.0-", full + 1);
        let mut holding = files(&root)?
            .into_iter()
            .filter(|it| it.contains(&deletion));
        let path = root.join(
            holding
                .next_back()
                .context("no segment begins with the deletion")?,
        );
        let sound = std::fs::read(&path)?;
        std::fs::write(&path, &sound[..sound.len() - 1])?;
        restore::ask(test, "across", until(json!({"revision": full + 2}))).await?;
        let good = format!("last good point is revision {full}");
        restore::failed(test, "across", "DeliveryFailed", &good).await?;
        ensure!(demo.cluster_id().await? == old, "the cluster was replaced");
        std::fs::write(&path, sound)?;

        let source = json!({"schedule": "nightly", "until": {"revision": full + 2}});
        let spec = json!({"clusterSize": 1, "bootstrap": {"backup": source}});
        let copy = test.create_named("copy", spec).await?;
        copy.ready().await?;
        ensure!(
            keys(&copy, 0).await? == keys(&demo, 0).await?,
            "the keys differ"
        );
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_drill_follows_each_backup_and_one_that_fails_is_told() {
    e2e::shared(async |test| {
        let (demo, store) = (
            test.ready_cluster(json!({"clusterSize": 1})).await?,
            test.claim_store().await?,
        );
        let spec = json!({"schedule": "@every 15s", "store": store, "verify": {}, "retention": {"daily": 1}});
        test.request(SCHEDULE, "nightly", spec).await?;
        let verified = |it: &Value| it["lastVerifiedUrl"].is_string();
        test.wait_resource(SCHEDULE, "nightly", "to pass a drill", verified)
            .await?;

        // Only a drill writes to TMPDIR.
        let broken = json!({"name": "launcher", "env": [{"name": "TMPDIR", "value": "/absent"}]});
        edit(
            test,
            "nightly",
            json!({"podTemplate": {"spec": {"containers": [broken]}}}),
        )
        .await?;
        let status = wait_schedule(test, "nightly", "DrillFailed", "TMPDIR").await?;
        let (url, count) = (
            text(&status, "lastVerifiedUrl")?,
            status["successes"].as_u64(),
        );
        mark(&demo, "later").await?;
        let two_more = |it: &Value| it["successes"].as_u64() > count.map(|it| it + 1);
        test.wait_resource(SCHEDULE, "nightly", "to prune", two_more)
            .await?;
        edit(
            test,
            "nightly",
            json!({"podTemplate": null, "suspend": true}),
        )
        .await?;
        let stored = files(&test.claim_directory().await?)?;
        let is_kept = stored.iter().any(|it| url.ends_with(it));
        ensure!(is_kept && stored.len() <= 9, "{url} among {stored:?}");
        edit(test, "nightly", json!({"suspend": false})).await?;
        wait_schedule(test, "nightly", "Scheduled", "")
            .await
            .map(drop)
    });
}
