//! Too few nodes, nodes that the controller may not see, and one that dies under a Job.

use e2e::Frozen;
use kube::ResourceExt;

use super::*;
use crate::restore;
use crate::support::edits::wait_reason;
use crate::support::placement::{ensure_spread, on_local_volumes, pod_on, spare_nodes};

/// Replaces the verbs of the controller's rule for nodes.
async fn allow_nodes(test: &Test, verbs: &[&str]) -> Result<()> {
    let role: Value = serde_json::from_str(
        &lab::kubectl(&["get", "clusterrole/etcd-controller", "-ojson"]).await?,
    )?;
    let mut rules = role["rules"].as_array().into_iter().flatten();
    let at = rules
        .position(|it| it["resources"] == json!(["nodes"]))
        .context("no rule for nodes")?;
    let patch = |verbs| {
        format!(
            "-p={}",
            json!([{"op": "replace", "path": format!("/rules/{at}/verbs"), "value": verbs}])
        )
    };
    let command = [
        "kubectl",
        "patch",
        "clusterrole/etcd-controller",
        "--type=json",
    ];
    test.afterwards(&[&command[..], &[&patch(&["list", "watch"][..])]].concat())?;
    lab::kubectl(&[&command[1..], &[&patch(verbs)]].concat())
        .await
        .map(drop)
}

/// The API server counts a refused request under no resource, so this counts the lists that follow.
async fn node_lists() -> Result<u64> {
    let metrics = lab::kubectl(&["get", "--raw=/metrics"]).await?;
    let words = [
        "apiserver_request_total{",
        "resource=\"nodes\"",
        "verb=\"LIST\"",
    ];
    let lines = metrics
        .lines()
        .filter(|line| words.iter().all(|it| line.contains(it)));
    Ok(lines
        .filter_map(|it| it.rsplit(' ').next()?.parse::<u64>().ok())
        .sum())
}

#[test]
#[ignore = "long: make test-long"]
fn alone_members_on_one_node_are_spread_by_the_advice_once_nodes_can_be_read_again() {
    e2e::exclusive(async |test| {
        let plugin = Plugin::new(test)?;
        allow_nodes(test, &["list"]).await?;
        test.stop_controller().await?;
        test.start_controller().await?;
        tokio::try_join!(test.cordon(2), test.cordon(3))?;
        let (lists, start) = (node_lists().await?, Instant::now());
        let demo = test
            .ready_cluster(json!({"storage": {"storageClassName": "local"}}))
            .await?;
        let writer = demo.writer().await?;
        wait_reason(
            &demo,
            "Resilient",
            "SharedNode",
            "3 of 3 members are in the node node1",
        )
        .await?;
        plugin
            .ok("status", &["At risk:", "may not list and watch nodes"])
            .await?;
        let (lists, most) = (
            node_lists().await? - lists,
            2 * (4 + start.elapsed().as_secs() / 5),
        );
        ensure!(lists <= most, "two controllers made {lists} lists");

        allow_nodes(test, &["list", "watch"]).await?;
        tokio::try_join!(test.uncordon(2), test.uncordon(3))?;
        for pod in ["demo-2", "demo-1"] {
            let command = advice(
                &plugin,
                "demo",
                &[&format!("    kubectl etcd replace {pod}")],
            )
            .await?;
            plugin
                .shell(&format!("{command} --yes"))
                .await?
                .expect(0, &[])?;
        }
        demo.wait_condition("Resilient", true).await?;
        ensure_spread(&demo).await?;
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_jobs_leave_a_dead_node_and_a_member_that_cannot_be_placed_keeps_its_claim() {
    e2e::exclusive(async |test| {
        let mut spec = on_local_volumes(Duration::from_secs(5));
        let members = json!({"matchLabels": {"etcdlauncher.io/cluster": "spread"}});
        let rule = json!({"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": members});
        spec["podTemplate"] = json!({"spec": {"topologySpreadConstraints": [rule]}});
        spec["clusterSize"] = 5.into();
        let (spare, s3) = (spare_nodes().await?, test.s3().await?);
        let spread = test.create_named("spread", spec).await?;
        spread.ready().await?;
        // Of five members, one node has only one, which the others' hosts could take but for the rule.
        let lone = async |node| anyhow::Ok((node, pod_on(&spread, node).await?));
        let (node, pod) = match lone(spare[0]).await.or(lone(spare[1]).await) {
            Ok(found) => found,
            Err(_) => (
                spare[0],
                crate::support::placement::pods_on(&spread, spare[0]).await?[0],
            ),
        };
        (0..5).for_each(|pod| spread.allow_restarts(pod));
        let (writer, claim) = (spread.writer().await?, spread.claim(pod).await?.uid());
        let on = |operator| {
            let host = json!({"key": "kubernetes.io/hostname", "operator": operator, "values": [format!("node{node}")]});
            let term = json!({"weight": 100, "preference": {"matchExpressions": [host]}});
            json!({"spec": {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}}})
        };
        test.ready_cluster(json!({"clusterSize": 1, "podTemplate": on("NotIn")}))
            .await?;
        test.backup("first", &s3.store()).await?;

        let silent = Frozen::new(s3.process()?)?;
        test.request(
            "EtcdBackup",
            "second",
            json!({"store": s3.store(), "podTemplate": on("In")}),
        )
        .await?;
        let source =
            json!({"type": "Backup", "backup": {"name": "first", "podTemplate": on("In")}});
        restore::ask(test, "back", source).await?;
        wait("both Jobs to run on the doomed node", async || {
            let running = format!("--field-selector=spec.nodeName=node{node},status.phase=Running");
            let pods = test
                .kubectl(&[
                    "get",
                    "pods",
                    "-lbatch.kubernetes.io/job-name",
                    &running,
                    "-oname",
                ])
                .await?;
            ensure!(pods.lines().count() == 2, "{pods}");
            Ok(())
        })
        .await?;
        // The restore would leave the backup without the cluster that it is of.
        let (paused, resumed) = (json!({"paused": true}), json!({"paused": false}));
        test.cluster("demo").patch(paused).await?;
        test.power_off(node).await?;
        drop(silent);
        test.backup_succeeded("second").await?;
        test.cluster("demo").patch(resumed).await?;
        restore::succeeded(test, "back").await?;

        spread
            .wait_status_says(&[
                "waits for a node",
                "for 2, the pod's topologySpreadConstraints",
            ])
            .await?;
        let kept = spread.claim(pod).await?;
        ensure!(kept.uid() == claim && kept.metadata.deletion_timestamp.is_none());
        test.power_on(node).await?;
        spread.ready().await?;
        spread.verify(writer).await
    });
}
