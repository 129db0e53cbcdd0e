//! Nodes that die, and a control plane that does. Each test has the lab to itself, so each makes
//! one outage show as much as it can.

use e2e::prelude::*;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use crate::support::member::lose_volumes;
use crate::support::placement::{on_local_volumes, pod_on, spare_nodes, wait_node};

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
        for pod in 0..3 {
            let claim = cluster.claim(pod).await?;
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

#[test]
fn alone_only_a_node_that_stays_dead_past_the_timeout_loses_its_member() {
    e2e::exclusive(async |test| {
        let hasty = test
            .create_named("hasty", on_local_volumes(TIMEOUT))
            .await?;
        let patient = on_local_volumes(Duration::from_secs(600));
        let patient = test.create_named("patient", patient).await?;
        tokio::try_join!(hasty.ready(), patient.ready())?;
        let writers = tokio::try_join!(hasty.writer(), patient.writer())?;
        let node = spare_nodes().await?[0];
        let (doomed, spared) = (pod_on(&hasty, node).await?, pod_on(&patient, node).await?);
        let old_id = hasty.member_id(doomed).await?;
        let members = patient.members().await?;
        let (lost, kept) = (Holdings::of(&hasty).await?, Holdings::of(&patient).await?);

        // First the pod is only Pending: its volume is on a node that is up, but cordoned.
        test.cordon(node).await?;
        hasty.delete_pod(doomed).await?;
        hasty.wait_status_says(&["Unschedulable"]).await?;
        lost.outlast_the_timeout(&hasty).await?;
        test.uncordon(node).await?;
        hasty.ready().await?;
        ensure!(
            hasty.member_id(doomed).await? == old_id,
            "a Pending pod lost its member"
        );

        let etcd = hasty.etcd(doomed).await?;
        test.power_off(node).await?;
        ensure!(!etcd.is_alive(), "etcd outlived its node");
        let new_id = hasty.wait_replaced(doomed, old_id).await?;
        hasty.ready().await?;
        ensure!(
            hasty.node(doomed).await? != node,
            "the new member is on the dead node"
        );
        let claims = Holdings::of(&hasty).await?.claims;
        let replaced = (0..3).filter(|&pod| claims[pod] != lost.claims[pod]);
        ensure!(replaced.eq([doomed]), "{lost:?} became {claims:?}");
        patient.wait_status_says(&["deadMemberTimeout"]).await?;

        test.power_on(node).await?;
        patient.allow_restarts(spared);
        tokio::try_join!(hasty.ready(), patient.ready())?;
        kept.are_kept_by(&patient).await?;
        ensure!(
            patient.members().await? == members,
            "a member was replaced before its timeout"
        );
        ensure!(
            hasty.member_id(doomed).await? == new_id,
            "the new member did not stay"
        );
        tokio::try_join!(hasty.verify(writers.0), patient.verify(writers.1)).map(drop)
    });
}

/// Unlike a power cut, this leaves the old etcd running, under the name of the new one.
#[test]
#[ignore = "long: make test-long"]
fn alone_an_evicted_member_that_returns_alive_does_no_harm() {
    e2e::exclusive(async |test| {
        let demo = test.ready_cluster(on_local_volumes(TIMEOUT)).await?;
        let writer = demo.writer().await?;
        let node = spare_nodes().await?[0];
        let pod = pod_on(&demo, node).await?;
        demo.move_leader(pod).await?;
        let (old_id, old_etcd) = (demo.member_id(pod).await?, demo.etcd(pod).await?);
        let old_launcher = demo.launcher(pod).await?;

        test.link_down(node).await?;
        demo.wait_replaced(pod, old_id).await?;
        demo.ready().await?;
        let members = demo.members().await?;
        ensure!(old_etcd.is_alive(), "the old etcd has stopped already");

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
