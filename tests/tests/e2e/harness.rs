//! The checks that end every test must be able to fail.

use e2e::prelude::*;

use crate::support::load::record_writes;

#[test]
fn a_lost_write_and_a_restart_are_caught() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        let record = record_writes(&demo, 5).await?;
        demo.verify_record(&record).await?;

        let key = record.acknowledged[2].key.as_str();
        call(demo.client(0).await?.delete(key, None)).await?;
        let verdict = demo.verify_record(&record).await;
        ensure!(
            verdict
                .as_ref()
                .is_err_and(|it| it.to_string().contains(key)),
            "{verdict:?}"
        );

        demo.launcher(0).await?.signal(Signal::KILL)?;
        wait("the restart", async || {
            ensure!(demo.restarts(0).await? == 1, "none is counted");
            Ok(())
        })
        .await?;
        demo.kill_pod(0).await?;
        ensure!(
            demo.verify_no_restarts().await.is_err(),
            "the restart was forgotten with its pod"
        );
        demo.allow_restarts(0);
        demo.verify_no_restarts().await
    });
}
