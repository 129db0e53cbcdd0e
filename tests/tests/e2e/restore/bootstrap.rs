//! Starting a new cluster from a backup.

use e2e::Access;
use e2e::prelude::*;

use super::*;
use crate::support::member::replace;

#[test]
fn a_cluster_returns_in_another_namespace_from_the_bucket_alone() {
    e2e::shared(async |test| {
        let s3 = test.s3().await?;
        let doomed = Test::start("doomed", Access::Shared).await?;
        s3.admit(&doomed).await?;
        let old = doomed.ready_cluster(json!({"clusterSize": 1})).await?;
        let before = write_some(&old).await?;
        doomed.backup("last", &s3.store()).await?;
        let after = write_some(&old).await?;
        old.lose_volume(0).await?;
        let directory = format!("s3://backups/etcd/{}/demo/", doomed.namespace);
        drop(doomed);
        wait("the old namespace's objects to go", async || {
            ensure!(old.object().await.is_err() && old.pods().await?.is_empty());
            Ok(())
        })
        .await?;

        // Pod 1 has no volume for now, and the first URL is a slip.
        let source = |url: &str| json!({"backup": from_url(&s3.store(), url)["backup"]});
        test.cluster("demo").provide_volume(0).await?;
        let demo = test
            .create(json!({
                "clusterSize": 2,
                "storage": {"storageClassName": Cluster::MANUAL_CLASS},
                "bootstrap": source("s3://backups/elsewhere/"),
            }))
            .await?;
        demo.wait_status_says(&["until pod 1 has reported that it is empty"])
            .await?;
        demo.provide_volume(1).await?;
        let status = demo
            .wait_status_says(&["RestoreFailed", "elsewhere"])
            .await?;
        ensure!(status.cluster_id.is_none(), "an empty cluster was founded");
        demo.patch(json!({"bootstrap": source(&directory)})).await?;
        demo.ready().await?;
        let later = holds_exactly(&demo, &[&before], &[&after]).await?;
        let log = demo.logs(1).await?;
        ensure!(log.contains("joining as a learner") && !log.contains("prepared the new"));
        demo.verify_record(&later).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_seed_that_loses_its_volume_later_joins_and_does_not_restore() {
    e2e::shared(async |test| {
        let s3 = test.s3().await?;
        let old = test.create_named("old", json!({"clusterSize": 1})).await?;
        old.ready().await?;
        let before = write_some(&old).await?;
        let spec = json!({"clusterName": "old", "store": s3.store()});
        test.request("EtcdBackup", "first", spec).await?;

        // It is applied while its backup is still being taken.
        let spec = json!({"bootstrap": {"backup": {"name": "first"}}});
        let demo = test.ready_cluster(spec).await?;
        holds_exactly(&demo, &[&before], &[]).await?;
        let writer = demo.writer().await?;
        replace(&demo, 0).await?;
        demo.verify(writer).await
    });
}
