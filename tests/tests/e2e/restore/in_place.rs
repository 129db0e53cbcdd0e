//! Restoring a running cluster from a backup, from a plain snapshot, or to nothing.

use std::io::Write;

use e2e::prelude::*;
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, WatchOptions};
use kube::api::{Patch, PatchParams};

use super::*;

#[test]
fn a_bad_source_leaves_the_running_cluster_as_it_was() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        let writer = demo.writer().await?;
        let mut store = test.claim_store().await?;
        let keys = json!({"right": "r".repeat(32), "wrong": "w".repeat(32)});
        test.secret("keys", keys).await?;
        store["encryptionKeySecretRef"] = json!({"name": "keys", "key": "right"});
        let backup = test.backup("good", &store).await?;
        let url = backup["url"].as_str().context("no URL")?;
        let path = url
            .strip_prefix("pvc://backups/")
            .context("another claim")?;
        let path = test.claim_directory().await?.join(path);
        let (whole, id) = (std::fs::read(&path)?, pin(&demo).await?);

        let stray = json!({"clusterName": "other", "replaces": id, "source": from_backup("good")});
        test.request(KIND, "stray", stray).await?;
        let stale = json!({"replaces": "abc", "source": from_backup("good")});
        test.request(KIND, "stale", stale).await?;
        failed(test, "stale", "StaleReplaces", &id).await?;
        ask(test, "needless", json!({"type": "Survivor"})).await?;
        failed(test, "needless", "HasQuorum", "nothing to recover").await?;

        // These queue behind one another.
        let mut wrong = store.clone();
        wrong["encryptionKeySecretRef"]["key"] = "wrong".into();
        ask(test, "wrong-key", from_url(&wrong, url)).await?;
        ask(test, "missing", from_url(&store, "pvc://backups/none.db")).await?;
        ask(test, "unknown", from_backup("never-taken")).await?;
        failed(test, "wrong-key", "DeliveryFailed", "key").await?;
        failed(test, "missing", "DeliveryFailed", "none.db").await?;
        failed(test, "unknown", "BackupNotFound", "never-taken").await?;
        failed(test, "stray", "ClusterNotFound", "other").await?;

        let mut altered = whole.clone();
        altered[whole.len() / 2] ^= 1;
        for (name, bytes) in [
            ("truncated", &whole[..whole.len() - 9]),
            ("altered", &altered),
        ] {
            std::fs::write(&path, bytes)?;
            ask(test, name, from_backup("good")).await?;
            failed(test, name, "DeliveryFailed", "nothing was replaced").await?;
        }

        // A failed restore whose status is dropped does not run again, though it would now succeed.
        std::fs::write(&path, whole)?;
        let (params, nothing) = (
            PatchParams::default(),
            Patch::Merge(json!({"status": null})),
        );
        let stripped = test
            .resources(KIND)
            .patch_status("altered", &params, &nothing)
            .await?;
        ensure!(stripped.data["status"].is_null(), "{stripped:?}");
        failed(test, "altered", "DeliveryFailed", "nothing was replaced").await?;

        ensure!(demo.ready().await?.cluster_id == Some(id), "the ID changed");
        let workshop = demo.volume(0).await?.join("restore");
        wait("the volume to be tidied", async || {
            ensure!(!workshop.exists(), "{} is there", workshop.display());
            Ok(())
        })
        .await?;
        demo.verify(writer).await
    });
}

#[test]
fn revisions_never_go_back_and_watchers_start_over() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let s3 = test.s3().await?;
        let before = write_some(&demo).await?;
        test.backup("first", &s3.store()).await?;
        let (after, old) = (write_some(&demo).await?, pin(&demo).await?);

        let throughout = demo.writer().await?;
        ask(test, "once", from_backup("first")).await?;
        succeeded(test, "once").await?;
        throughout.wait_for_writes(1).await?;
        let seen = throughout.stop().acknowledged;
        let step_back = seen
            .windows(2)
            .find(|pair| pair[1].revision <= pair[0].revision);
        ensure!(step_back.is_none(), "a client saw {step_back:?}");
        let between = holds_exactly(&demo, &[&before], &[&after]).await?;

        // As a client does that has lost its connection.
        let last = after.acknowledged.last().context("no write")?.revision;
        let resume = WatchOptions::new()
            .with_prefix()
            .with_start_revision(last + 1);
        let mut watch = call(demo.any_client().await?.watch("", Some(resume))).await?;
        let compacted = loop {
            let answer = call(watch.message()).await?.context("the watch ended")?;
            ensure!(
                answer.events().is_empty(),
                "the watch went on as if nothing had happened"
            );
            if answer.canceled() {
                break answer.compact_revision();
            }
        };
        ensure!(compacted > last, "the watch was not told to start over");

        for pod in 0..3 {
            let kept = demo.volume(pod).await?.join(format!("replaced-{old}"));
            ensure!(
                kept.join("member/snap/db").exists(),
                "pod {pod} lost its old data"
            );
        }
        let said = demo.release(1).await?;
        ensure!(said.contains(&old), "{said}");
        ensure!(
            !demo
                .volume(1)
                .await?
                .join(format!("replaced-{old}"))
                .exists()
        );

        ask(test, "twice", from_backup("first")).await?;
        succeeded(test, "twice").await?;
        holds_exactly(&demo, &[&before], &[&after, &between]).await?;
        let told = &demo.object().await?["status"];
        let message = told["lastRestore"]["message"].as_str().unwrap_or_default();
        ensure!(
            message.contains(".backup") && told["replacedClusterIds"][0] == old,
            "{told}"
        );
        Ok(())
    });
}

/// What `etcdctl snapshot save` writes.
async fn snapshot(cluster: &Cluster) -> Result<Vec<u8>> {
    let file = "/var/lib/etcd/saved.db";
    cluster
        .exec(0, &["etcdctl", "snapshot", "save", file])
        .await?;
    Ok(std::fs::read(cluster.volume(0).await?.join("saved.db"))?)
}

#[test]
fn a_gzipped_snapshot_with_an_alarm_is_restored_through_a_crash() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        let (store, volume) = (test.claim_store().await?, demo.volume(0).await?);
        // A claim has no directory until a pod has used it.
        test.backup("opener", &store).await?;
        std::fs::create_dir(volume.join("lost+found"))?;
        let before = write_some(&demo).await?;
        let mut client = demo.client(0).await?;
        for key in 0..6 {
            call(client.put(format!("bulk/{key}"), vec![b'x'; 1_000_000], None)).await?;
        }
        let mut alarm = AlarmOptions::new();
        alarm.with_member(demo.member_id(0).await?);
        demo.patch(json!({"upkeep": {"clearNoSpace": false}}))
            .await?;
        demo.ready().await?;
        call(client.alarm(AlarmAction::Activate, AlarmType::Nospace, Some(alarm))).await?;
        ensure!(
            call(client.put("a", "b", None)).await.is_err(),
            "there is no alarm"
        );
        let file = std::fs::File::create(test.claim_directory().await?.join("plain.db.gz"))?;
        let mut zipped = flate2::write::GzEncoder::new(file, flate2::Compression::fast());
        zipped.write_all(&snapshot(&demo).await?)?;
        zipped.finish()?;

        // The delivery stalls after 2 MB, so that the kill is sure to come halfway.
        let (ip, id) = (demo.ip(0).await?, pin(&demo).await?);
        test.filter(&format!(
            "ip daddr {ip} tcp dport 2383 ct bytes > 2000000 drop"
        ))
        .await?;
        ask(test, "plain", from_url(&store, "pvc://backups/plain.db.gz")).await?;
        wait("a part of the snapshot to arrive", async || {
            ensure!(std::fs::metadata(volume.join("restore/snapshot"))?.len() > 0);
            Ok(())
        })
        .await?;
        ensure!(pin(&demo).await? == id, "the restore was not held up");
        demo.allow_restarts(0);
        demo.launcher(0).await?.signal(Signal::KILL)?;
        test.unblock().await?;

        succeeded(test, "plain").await?;
        ensure!(demo.restarts(0).await? == 1, "the launcher was not killed");
        holds_exactly(&demo, &[&before], &[]).await.map(drop)
    });
}

#[test]
fn a_snapshot_with_more_padding_than_the_volume_holds_is_restored() {
    e2e::shared(async |test| {
        test.cluster("demo").provide_small_volume(0, 400).await?;
        let storage = json!({"storageClassName": Cluster::MANUAL_CLASS});
        let spec = json!({"clusterSize": 1, "storage": storage});
        let demo = test.ready_cluster(spec).await?;
        let store = test.claim_store().await?;
        // A claim has no directory until a pod has used it.
        test.backup("opener", &store).await?;
        let before = write_some(&demo).await?;
        let gzip = |bytes: &[u8]| {
            let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            zipped.write_all(bytes).and_then(|()| zipped.finish())
        };
        let (mut stream, mut plain) = (call(demo.client(0).await?.snapshot()).await?, Vec::new());
        while let Some(chunk) = call(stream.message()).await? {
            plain.extend(chunk.blob());
        }
        let parts = [gzip(&plain)?, gzip(&[0; 1 << 20])?.repeat(500)];
        let path = test.claim_directory().await?.join("padded.db.gz");
        std::fs::write(path, parts.concat())?;
        let after = write_some(&demo).await?;

        ask(
            test,
            "padded",
            from_url(&store, "pvc://backups/padded.db.gz"),
        )
        .await?;
        succeeded(test, "padded").await?;
        holds_exactly(&demo, &[&before], &[&after]).await.map(drop)
    });
}

#[test]
#[ignore = "long: make test-long"]
fn each_version_restores_each_source_but_not_a_newer_etcds_backup() {
    e2e::shared(async |test| {
        let s3 = test.s3().await?;
        let mut newer: Option<String> = None;
        for version in lab::ETCD_VERSIONS.into_iter().rev() {
            let name = |what: &str| format!("{what}-{version}");
            let spec = json!({"clusterSize": 2, "version": version, "deletionPolicy": "Delete"});
            let demo = test.ready_cluster(spec).await?;
            let first = write_some(&demo).await?;
            if let Some(newer) = &newer {
                ask(test, &name("newer"), from_backup(newer)).await?;
                failed(test, &name("newer"), "DeliveryFailed", &version[..3]).await?;
            }
            test.backup(&name("backup"), &s3.store()).await?;
            newer = Some(name("backup"));

            ask(test, &name("empty"), json!({"type": "Empty"})).await?;
            succeeded(test, &name("empty")).await?;
            let second = holds_exactly(&demo, &[], &[&first]).await?;
            ask(test, &name("back"), from_backup(&name("backup"))).await?;
            succeeded(test, &name("back")).await?;
            let third = holds_exactly(&demo, &[&first], &[&second]).await?;

            // The survivor is restarted too, so its etcd never gets as far as serving.
            demo.lose_volume(0).await?;
            demo.delete_pod(1).await?;
            demo.wait_status_says(&["QuorumLost", "1 report intact"])
                .await?;
            ask(
                test,
                &name("recover"),
                json!({"type": "Survivor", "member": "demo-1"}),
            )
            .await?;
            succeeded(test, &name("recover")).await?;
            holds_exactly(&demo, &[&first, &third], &[]).await?;
            demo.delete().await?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_claim_of_the_replaced_cluster_does_not_confuse_a_recreated_one() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 2, "auth": {"enabled": true}});
        let demo = test.ready_cluster(spec).await?;
        let password = String::from_utf8(demo.secret("demo-client", "password").await?)?;
        let demo = demo.with_login("root", &password);
        let s3 = test.s3().await?;
        let before = write_some(&demo).await?;
        test.backup("first", &s3.store()).await?;
        demo.resize(1).await?;
        let old = pin(&demo).await?;
        ask(test, "back", from_backup("first")).await?;
        ensure!(ended(test, "back").await?["phase"] == "Succeeded");
        demo.ready().await?;
        let (after, new) = (
            holds_exactly(&demo, &[&before], &[]).await?,
            pin(&demo).await?,
        );

        demo.delete().await?;
        demo.create(json!({"clusterSize": 2, "auth": {"enabled": true}}))
            .await?;
        ensure!(
            demo.ready().await?.cluster_id == Some(new),
            "the ID changed"
        );
        ensure!(
            demo.volume(1)
                .await?
                .join(format!("replaced-{old}"))
                .exists()
        );
        demo.verify_record(&after).await
    });
}

#[test]
fn a_malformed_restore_is_refused_at_apply() {
    e2e::shared(async |test| {
        let empty = json!({"type": "Empty"});
        let both = json!({"name": "a", "store": {"url": "s3://bucket/a.db"}});
        for (replaces, source, words) in [
            ("XYZ", empty.clone(), "status.clusterId"),
            ("ab", json!({"type": "Backup"}), "source.backup must be set"),
            (
                "ab",
                json!({"type": "Backup", "backup": both}),
                "only one of them",
            ),
            (
                "ab",
                json!({"type": "Empty", "member": "demo-0"}),
                "only with type Survivor",
            ),
            (
                "ab",
                json!({"type": "Survivor", "member": "other-0"}),
                "one of the cluster's pods",
            ),
            ("ab", from_url(&json!({}), "ftp://host/a.db"), "store.url"),
        ] {
            let spec = json!({"replaces": replaces, "source": source});
            let refusal = test.request(KIND, "bad", spec).await.err();
            let refusal = format!("{:#}", refusal.with_context(|| format!("{source} passed"))?);
            ensure!(refusal.contains(words), "{words}: {refusal}");
        }
        test.request(KIND, "fine", json!({"replaces": "ab", "source": empty}))
            .await?;
        let edit = Patch::Merge(json!({"spec": {"replaces": "cd"}}));
        let edited = test
            .resources(KIND)
            .patch("fine", &PatchParams::default(), &edit)
            .await;
        ensure!(edited.is_err_and(|it| it.to_string().contains("cannot be changed")));
        Ok(())
    });
}
