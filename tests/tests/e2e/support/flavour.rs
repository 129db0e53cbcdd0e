//! What must work alike under every cluster domain and IP family.

use e2e::prelude::*;

use super::member::replace;

pub fn ensure_family(family: &str) -> Result<()> {
    ensure!(
        lab::ip_family() == family,
        "this lab is {}",
        lab::ip_family()
    );
    Ok(())
}

/// Creates a cluster, grows it, restarts a pod and loses a volume, all with no setting.
pub async fn managed_life(test: &Test) -> Result<Cluster> {
    let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
    let writer = demo.writer().await?;
    demo.resize(3).await?;
    demo.delete_pod(0).await?;
    demo.ready().await?;
    replace(&demo, 1).await?;
    for (ordinal, member) in demo.members().await?.iter().enumerate() {
        ensure!(
            member.peer_urls == [format!("https://{}:2380", demo.fqdn(ordinal))],
            "{member:?}"
        );
    }
    let service = format!(
        "--endpoints=https://demo.{}.svc.{}:2379",
        test.namespace,
        lab::domain()
    );
    let answer = demo
        .exec(0, &["etcdctl", &service, "put", "through", "service"])
        .await?;
    ensure!(answer.trim() == "OK", "etcdctl said {answer}");
    demo.verify(writer).await?;
    Ok(demo)
}

/// Forms a cluster that has only DNS to find its pods by.
pub async fn standalone_forms(test: &Test) -> Result<()> {
    let etcd = test.standalone(3, |_| {}).await?;
    for (ordinal, member) in etcd.wait_voters(3).await?.iter().enumerate() {
        ensure!(
            member.peer_urls == [format!("http://{}:2380", etcd.fqdn(ordinal))],
            "{member:?}"
        );
    }
    etcd.verify(etcd.writer().await?).await
}
