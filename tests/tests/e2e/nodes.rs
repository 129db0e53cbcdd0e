//! Nodes that die, and a control plane that does. Each test has the lab to itself, so each makes
//! one outage show as much as it can.

use e2e::Process;
use e2e::prelude::*;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim};
use kube::ResourceExt;
use kube::api::ListParams;

use crate::plugin::Plugin;
use crate::support::member::lose_volumes;
use crate::support::placement::{
    ensure_spread, on_local_volumes, pod_on, pods_on, spare_nodes, wait_node,
};

const TIMEOUT: Duration = Duration::from_secs(5);

/// What an eviction changes. The roster has a generation, so one that was withdrawn shows too.
#[derive(Debug, PartialEq)]
struct Holdings {
    roster: Option<String>,
    claims: Vec<Option<String>>,
}

impl Holdings {
    async fn of(cluster: &Cluster) -> Result<Self> {
        let name = format!("{}-roster", cluster.name);
        let files = cluster.api::<ConfigMap>().get(&name).await?.data;
        let roster = files.and_then(|mut files| files.remove("roster.yaml"));
        ensure!(roster.is_some(), "{name} holds no roster");
        let mut claims = Vec::new();
        let own =
            ListParams::default().labels(&format!("etcdlauncher.io/cluster={}", cluster.name));
        for claim in cluster.api::<PersistentVolumeClaim>().list(&own).await? {
            claims.push(
                claim
                    .uid()
                    .filter(|_| claim.metadata.deletion_timestamp.is_none()),
            );
        }
        Ok(Self { roster, claims })
    }

    async fn are_kept_by(&self, cluster: &Cluster) -> Result<()> {
        let now = Self::of(cluster).await?;
        ensure!(now == *self, "{self:?} became {now:?}");
        Ok(())
    }

    async fn outlast_the_timeout(&self, cluster: &Cluster) -> Result<()> {
        holds(2 * TIMEOUT, "nothing is evicted", async || {
            self.are_kept_by(cluster).await
        })
        .await
    }
}

const WAITS: [&str; 2] = ["NodeDown", "waits for a node"];

/// Of five members on three nodes, the dead node has two. There is room for one of them.
#[test]
fn alone_a_dead_node_loses_a_member_only_past_the_timeout_and_if_the_quorum_stays_spread() {
    e2e::exclusive(async |test| {
        let mut spec = on_local_volumes(TIMEOUT);
        let three = test.create_named("three", spec.clone()).await?;
        spec["clusterSize"] = 5.into();
        let five = test.create_named("five", spec).await?;
        tokio::try_join!(three.ready(), five.ready())?;
        tokio::try_join!(ensure_spread(&three), ensure_spread(&five))?;
        let writers = tokio::try_join!(three.writer(), five.writer())?;
        let spare = spare_nodes().await?;
        let node = spare[usize::from(pods_on(&five, spare[0]).await?.len() < 2)];
        let [doomed, spared] = pods_on(&five, node).await?[..] else {
            bail!("no spare node holds two of the five");
        };
        three.allow_restarts(pod_on(&three, node).await?);
        five.allow_restarts(spared);
        let (old_id, spared_id) = (five.member_id(doomed).await?, five.member_id(spared).await?);
        let members = three.members().await?;
        let (lost, kept) = (Holdings::of(&five).await?, Holdings::of(&three).await?);

        // First the pod is only Pending: its volume is on a node that is up, but cordoned.
        test.cordon(node).await?;
        five.delete_pod(doomed).await?;
        five.wait_status_says(&["Unschedulable"]).await?;
        lost.outlast_the_timeout(&five).await?;
        test.uncordon(node).await?;
        five.patch(json!({"deadMemberTimeout": "10m"})).await?;
        five.ready().await?;

        let etcd = five.etcd(doomed).await?;
        test.power_off(node).await?;
        ensure!(!etcd.is_alive(), "etcd outlived its node");
        three.wait_status_says(&WAITS).await?;
        five.wait_status_says(&["deadMemberTimeout"]).await?;
        lost.are_kept_by(&five).await?;

        five.patch(json!({"deadMemberTimeout": "5s"})).await?;
        let new_id = five.wait_replaced(doomed, old_id).await?;
        five.wait_status_says(&[&format!("pod {spared} waits for a node")])
            .await?;
        let claims = Holdings::of(&five).await?.claims;
        let replaced = (0..5).filter(|&pod| claims[pod] != lost.claims[pod]);
        ensure!(replaced.eq([doomed]), "{lost:?} became {claims:?}");
        let advice = ["bring its node back, or add one."];
        Plugin::new(test)?.ok("status three", &advice).await?;

        test.power_on(node).await?;
        tokio::try_join!(three.ready(), five.ready())?;
        kept.are_kept_by(&three).await?;
        ensure!(three.members().await? == members, "a member was replaced");
        ensure!(
            (five.member_id(doomed).await?, five.member_id(spared).await?) == (new_id, spared_id),
            "the members did not stay"
        );
        tokio::try_join!(ensure_spread(&three), ensure_spread(&five))?;
        tokio::try_join!(three.verify(writers.0), five.verify(writers.1)).map(drop)
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_members_on_network_volumes_or_on_none_wait_for_a_node_too() {
    e2e::exclusive(async |test| {
        let mut spec = json!({"deadMemberTimeout": "5s"});
        let network = test.create_named("network", spec.clone()).await?;
        spec["storage"] = json!({"ephemeral": true});
        let scratch = test.create_named("scratch", spec).await?;
        let (node, mut before) = (spare_nodes().await?[0], Vec::new());
        for cluster in [&network, &scratch] {
            cluster.ready().await?;
            cluster.allow_restarts(pod_on(cluster, node).await?);
            before.push((
                cluster,
                Holdings::of(cluster).await?,
                cluster.writer().await?,
            ));
        }
        test.power_off(node).await?;
        tokio::try_join!(
            network.wait_status_says(&WAITS),
            scratch.wait_status_says(&WAITS)
        )?;
        test.power_on(node).await?;
        for (cluster, holdings, writer) in before {
            cluster.ready().await?;
            holdings.are_kept_by(cluster).await?;
            ensure_spread(cluster).await?;
            cluster.verify(writer).await?;
        }
        Ok(())
    });
}

/// Unlike a power cut, this leaves the old etcd running, under the name of the new one.
#[test]
#[ignore = "long: make test-long"]
fn alone_an_evicted_member_that_returns_alive_does_no_harm() {
    e2e::exclusive(async |test| {
        // Two members on the controller's node and one on another leave a node for a successor.
        let [node, free] = spare_nodes().await?[..] else {
            bail!("two nodes should be spare");
        };
        tokio::try_join!(test.cordon(node), test.cordon(free))?;
        let mut spec = on_local_volumes(TIMEOUT);
        spec["clusterSize"] = 2.into();
        let demo = test.ready_cluster(spec).await?;
        test.uncordon(node).await?;
        demo.resize(3).await?;
        test.uncordon(free).await?;
        let writer = demo.writer().await?;
        let pod = pod_on(&demo, node).await?;
        demo.move_leader(pod).await?;
        let (old_id, old_launcher) = (demo.member_id(pod).await?, demo.launcher(pod).await?);
        let old_container = demo.container(pod).await?.container_id.unwrap_or_default();

        test.link_down(node).await?;
        demo.wait_replaced(pod, old_id).await?;
        demo.ready().await?;
        let members = demo.members().await?;
        // Its launcher restarts it once, to send its clients away.
        wait("the old pod to run an etcd", async || {
            Process::named("etcd", &old_container)?.context("none runs")
        })
        .await?;

        test.link_up(node).await?;
        wait("the kubelet to end the old pod", async || {
            ensure!(!old_launcher.is_alive(), "its launcher runs");
            Ok(())
        })
        .await?;
        demo.ready().await?;
        ensure!(
            demo.members().await? == members,
            "the old pod changed the members"
        );
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_nothing_is_evicted_while_two_of_three_nodes_are_dead() {
    e2e::exclusive(async |test| {
        let demo = test.ready_cluster(on_local_volumes(TIMEOUT)).await?;
        let writer = demo.writer().await?;
        let (members, holdings) = (demo.members().await?, Holdings::of(&demo).await?);
        let nodes = spare_nodes().await?;
        for &node in &nodes {
            demo.allow_restarts(pod_on(&demo, node).await?);
        }

        tokio::try_join!(test.power_off(nodes[0]), test.power_off(nodes[1]))?;
        tokio::try_join!(
            wait_node(nodes[0], "Unknown"),
            wait_node(nodes[1], "Unknown")
        )?;
        demo.wait_status_says(&["Available=False QuorumLost"])
            .await?;
        holdings.outlast_the_timeout(&demo).await?;

        tokio::try_join!(test.power_on(nodes[0]), test.power_on(nodes[1]))?;
        demo.ready().await?;
        holdings.are_kept_by(&demo).await?;
        ensure!(demo.members().await? == members, "a member was replaced");
        demo.verify(writer).await
    });
}

async fn lose_and_rejoin(cluster: &Cluster, pods: &[usize]) -> Result<()> {
    let before = lose_volumes(cluster, pods).await?;
    cluster.wait_voters(before.len()).await.map(drop)
}

#[test]
#[ignore = "long: make test-long"]
fn alone_lost_volumes_are_replaced_without_the_controller() {
    e2e::exclusive(async |test| {
        let three = test.create_named("three", json!({})).await?;
        let five = test.create_named("five", json!({"clusterSize": 5})).await?;
        tokio::try_join!(three.ready(), five.ready())?;
        let writers = tokio::try_join!(three.writer(), five.writer())?;
        three.move_leader(1).await?;

        test.stop_controller().await?;
        let seed_then_leader = async {
            lose_and_rejoin(&three, &[0]).await?;
            lose_and_rejoin(&three, &[three.leader().await?]).await
        };
        tokio::try_join!(seed_then_leader, lose_and_rejoin(&five, &[1, 3]))?;
        tokio::try_join!(three.verify(writers.0), five.verify(writers.1)).map(drop)
    });
}

#[test]
fn alone_a_killed_etcd_returns_without_the_api_server() {
    e2e::exclusive(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let members = demo.members().await?;
        let leader = demo.leader().await?;
        let (follower, mut client) = ((leader + 1) % 3, demo.client(leader).await?);
        let etcd = demo.etcd(follower).await?;

        test.stop_api().await?;
        let asked = lab::kubectl(&["get", "--raw", "/readyz", "--request-timeout=2s"]).await;
        ensure!(asked.is_err(), "the API server still answers");
        etcd.signal(Signal::KILL)?;
        let mut refused = Vec::new();
        wait("the member to serve again", async || {
            refused.extend(call(client.put("outage", "served", None)).await.err());
            ensure!(demo.etcd(follower).await? != etcd, "the old etcd runs");
            call(demo.client(follower).await?.get("outage", None)).await
        })
        .await?;
        ensure!(refused.is_empty(), "writes failed meanwhile: {refused:?}");
        writer.wait_for_writes(10).await?;

        test.start_api().await?;
        demo.ready().await?;
        ensure!(demo.members().await? == members, "a member was replaced");
        demo.verify(writer).await
    });
}
