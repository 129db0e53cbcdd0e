//! Starting while cluster DNS denies every name.

use e2e::prelude::*;

async fn ensure_denied(name: &str) -> Result<()> {
    let found = lab::run("getent", &["hosts", &format!("{name}.")]).await;
    ensure!(found.is_err(), "DNS answered {found:?}");
    Ok(())
}

#[test]
fn a_managed_cluster_forms_without_dns() {
    e2e::shared(async |test| {
        test.deny_dns().await?;
        let demo = test.ready_cluster(json!({})).await?;
        ensure_denied(&demo.fqdn(0)).await?;
        demo.verify(demo.writer().await?).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_standalone_cluster_waits_for_dns_and_says_why() {
    e2e::shared(async |test| {
        test.deny_dns().await?;
        let etcd = test.standalone(3, |_| {}).await?;
        wait("pod 0 to run", async || etcd.launcher(0).await).await?;
        holds(
            Duration::from_secs(60),
            "no cluster is founded blind",
            async || {
                ensure!(etcd.etcd(0).await.is_err() && etcd.serving().is_empty());
                Ok(())
            },
        )
        .await?;
        ensure_denied(&etcd.fqdn(1)).await?;
        let log = etcd.logs(0).await?;
        ensure!(
            log.contains("DNS has no address for etcd-1"),
            "the log does not say why"
        );
        ensure!(log.lines().count() < 60, "the log is flooded");
        test.allow_dns().await?;
        etcd.wait_voters(3).await?;
        etcd.verify(etcd.writer().await?).await
    });
}
