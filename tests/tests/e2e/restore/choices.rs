//! Restoring "the newest backup" when several clusters have written under one name.

use e2e::prelude::*;

use super::*;
use crate::plugin::Plugin;

#[test]
#[ignore = "long: make test-long"]
fn the_backup_of_a_cluster_that_came_back_empty_is_never_picked_silently() {
    e2e::shared(async |test| {
        let (plugin, s3) = (Plugin::new(test)?, test.s3().await?);
        let spec = json!({"clusterSize": 1, "deletionPolicy": "Delete"});
        let demo = test.ready_cluster(spec.clone()).await?;
        let before = write_some(&demo).await?;
        let good = test.backup("good", &s3.store()).await?;
        let claim = demo.claim(0).await?.metadata.uid;
        demo.delete().await?;
        demo.wait_claim_gone(0, claim).await?;
        demo.create(spec).await?;
        demo.ready().await?;
        ensure!(missing(&demo, &before).await? > 0, "it is not empty");
        let empty = test.backup("empty", &s3.store()).await?;
        let text = |value: &Value| value.as_str().map(String::from).context("no text");
        let (good_id, empty_id) = (text(&good["clusterId"])?, text(&empty["clusterId"])?);
        let (good_url, empty_url) = (text(&good["url"])?, text(&empty["url"])?);

        let said = [&good_id, &empty_id, "--backup good", "--backup empty"];
        plugin.fails("restore demo --latest --yes", &said).await?;

        // Now only the store knows of the earlier cluster.
        test.kubectl(&["delete", "etcdbackup", "good"]).await?;
        let directory = format!("s3://backups/etcd/{}/demo/", test.namespace);
        let bootstrap = json!({"backup": from_url(&s3.store(), &directory)["backup"]});
        let spec = json!({"clusterSize": 1, "bootstrap": bootstrap});
        let fresh = test.create_named("fresh", spec).await?;
        let size = format!("{} bytes", good["sizeBytes"]);
        let choices = ["backups of 2 clusters", &good_url, &empty_url, &size];
        plugin
            .fails("restore demo --latest --yes", &choices)
            .await?;
        ensure!(pin(&demo).await? == empty_id, "the cluster was replaced");
        let status = fresh.wait_status_says(&choices).await?;
        ensure!(status.cluster_id.is_none(), "a cluster was founded");

        ask(test, "chosen", from_url(&s3.store(), &good_url)).await?;
        succeeded(test, "chosen").await?;
        holds_exactly(&demo, &[&before], &[]).await.map(drop)
    });
}
