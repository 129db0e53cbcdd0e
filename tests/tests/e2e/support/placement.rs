//! Where members and the controller run: their volumes, nodes, addresses and processes.

use e2e::prelude::*;

/// Three members, and no volume for a fourth.
pub async fn with_three_volumes(test: &Test) -> Result<Cluster> {
    for ordinal in 0..3 {
        test.cluster("demo").provide_volume(ordinal).await?;
    }
    test.ready_cluster(json!({"storage": {"storageClassName": Cluster::MANUAL_CLASS}}))
        .await
}

/// Three members, each tied to its node by its volume.
pub fn on_local_volumes(dead_member_timeout: Duration) -> Value {
    json!({
        "storage": {"storageClassName": "local"},
        "deadMemberTimeout": format!("{}s", dead_member_timeout.as_secs()),
    })
}

/// The two nodes that can die without taking the acting controller with them.
pub async fn spare_nodes() -> Result<Vec<usize>> {
    let taken = wait("a controller to hold the Lease", async || {
        let holder = controller_field("lease/etcd-controller", ".spec.holderIdentity").await?;
        let (pod, _) = holder.split_once('_').context("none does")?;
        controller_field(&format!("pod/{pod}"), ".spec.nodeName").await
    })
    .await?;
    Ok((1..=3).filter(|it| taken != format!("node{it}")).collect())
}

/// The members on this node.
pub async fn pods_on(cluster: &Cluster, node: usize) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for pod in 0..cluster.pods().await?.len() {
        if cluster.node(pod).await? == node {
            found.push(pod);
        }
    }
    Ok(found)
}

/// The one member on this node.
pub async fn pod_on(cluster: &Cluster, node: usize) -> Result<usize> {
    let found = pods_on(cluster, node).await?;
    ensure!(
        found.len() == 1,
        "node {node} holds pods {found:?} of {}",
        cluster.name
    );
    Ok(found[0])
}

/// Checks that every node has a member, and that none has a quorum.
pub async fn ensure_spread(cluster: &Cluster) -> Result<()> {
    let most = cluster.pods().await?.len() / 2;
    for node in 1..=3 {
        let found = pods_on(cluster, node).await?;
        ensure!(
            (1..=most).contains(&found.len()),
            "node {node} holds pods {found:?} of {}",
            cluster.name
        );
    }
    Ok(())
}

pub async fn wait_node(node: usize, ready: &str) -> Result<()> {
    let (name, condition) = (
        format!("node/node{node}"),
        format!("--for=condition=Ready={ready}"),
    );
    lab::kubectl(&["wait", &name, &condition, "--timeout=120s"])
        .await
        .map(drop)
}

/// The addresses of the first three pods, as an nftables set.
pub async fn addresses(demo: &Cluster) -> Result<String> {
    Ok(format!(
        "{{ {}, {}, {} }}",
        demo.ip(0).await?,
        demo.ip(1).await?,
        demo.ip(2).await?
    ))
}

/// A field of an object in the controller's namespace, by its JSONPath.
pub async fn controller_field(what: &str, path: &str) -> Result<String> {
    lab::kubectl(&[
        "-n",
        "etcd-system",
        "get",
        what,
        "-o",
        &format!("jsonpath={{{path}}}"),
    ])
    .await
}

/// A process of the container with this ID from a pod's status.
pub fn process_in(container: &str) -> Result<e2e::Process> {
    e2e::Process::all_in(container)?
        .next()
        .context("it has no process")
}
