//! Changes of version that must not happen.

use e2e::prelude::*;

use crate::support::edits::{ensure_refused, uids, wait_reason};

#[test]
fn a_way_that_etcd_does_not_allow_is_refused() {
    e2e::shared(async |test| {
        let demo = test
            .create(json!({"version": "3.5.30", "hibernate": true}))
            .await?;
        for (version, words) in [
            ("3.6.17", "only from 3.5.32"),
            ("3.7.4", "one minor version at a time"),
            ("3.5.1", "at least 3.5.26"),
        ] {
            ensure_refused(&demo, json!({"version": version}), words).await?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_dropped_flag_holds_an_upgrade_and_a_downgrade_can_be_called_off() {
    e2e::shared(async |test| {
        let [oldest, old, new] = lab::ETCD_VERSIONS;
        let config = json!({"experimental-compaction-batch-limit": 500});
        let demo = test
            .ready_cluster(json!({"version": old, "config": config}))
            .await?;
        let writer = demo.writer().await?;
        let before = uids(&demo).await?;
        demo.patch(json!({"version": new})).await?;
        wait_reason(
            &demo,
            "Degraded",
            "ConfigRefused",
            "experimental-compaction-batch-limit",
        )
        .await?;
        writer.wait_for_writes(20).await?;
        ensure!(uids(&demo).await? == before, "a pod was replaced");

        // A missing image stops the downgrade at its first pod, after the data was rewritten.
        let stored_for = async |minor: &str| {
            wait(&format!("the data to be written for {minor}"), async || {
                let status = call(demo.any_client().await?.status()).await?;
                ensure!(status.storage_version().starts_with(minor), "{status:?}");
                Ok(())
            })
            .await
        };
        demo.patch(json!({"version": oldest, "image": "localhost/absent:1"}))
            .await?;
        wait_reason(&demo, "Degraded", "MemberUnhealthy", "cannot be pulled").await?;
        stored_for("3.5").await?;
        demo.patch(json!({"version": old, "image": null})).await?;
        demo.ready().await?;
        stored_for("3.6").await?;

        demo.patch(json!({"version": oldest})).await?;
        let status = demo.ready().await?;
        ensure!(
            status.current_version.as_deref() == Some(oldest),
            "{status:?}"
        );
        demo.verify(writer).await
    });
}
