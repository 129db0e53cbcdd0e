//! The controller's own life: takeovers, upgrades, and coming back to a restored namespace.

use e2e::prelude::*;
use e2e::{Frozen, PATIENCE, Process};
use membership::Report;
use transport::REPORT_PORT;

use crate::support::edits::{uids, wait_reason};
use crate::support::placement::{controller_field, process_in};

/// The pod that holds the Lease, once that is not `old`.
async fn holder_after(old: &str) -> Result<String> {
    wait("the Lease to change hands", async || {
        let identity = controller_field("lease/etcd-controller", ".spec.holderIdentity").await?;
        let (pod, _) = identity.split_once('_').context("nobody holds it")?;
        ensure!(pod != old, "{pod} holds it");
        Ok(pod.to_owned())
    })
    .await
}

async fn process_of(pod: &str) -> Result<Process> {
    let id = controller_field(
        &format!("pod/{pod}"),
        ".status.containerStatuses[0].containerID",
    )
    .await?;
    process_in(&id)
}

#[test]
#[ignore = "long: make test-long"]
fn alone_the_other_replica_takes_over_and_restarts_nothing() {
    e2e::exclusive(async |test| {
        test.start_controller().await?;
        let demo = test.cluster("demo");
        let manifest = demo.manifest(json!({"clusterSize": 1}));
        test.apply(&manifest).await?;
        let generation = demo.ready().await?.generation;
        let before = uids(&demo).await?;
        for _ in 0..10 {
            test.apply(&manifest).await?;
        }
        ensure!(
            demo.ready().await?.generation == generation,
            "the spec was written"
        );

        // A killed one would be restarted by its kubelet, and carry on.
        let first = holder_after("").await?;
        let frozen = Frozen::new(process_of(&first).await?)?;
        demo.resize(2).await?;
        let second = holder_after(&first).await?;
        drop(frozen);
        wait("the first to stand down", async || {
            let log = lab::kubectl(&["-n", "etcd-system", "logs", &first]).await?;
            let last = log
                .lines()
                .rfind(|line| line.contains("the lead has changed"));
            ensure!(
                last.is_some_and(|it| it.contains(r#""leading":false"#)),
                "{last:?}"
            );
            Ok(())
        })
        .await?;

        // Under a frozen successor, only a release can empty the Lease.
        let frozen = Frozen::new(process_of(&first).await?)?;
        process_of(&second).await?.signal(Signal::TERM)?;
        wait("the Lease to be released", async || {
            let lease = controller_field("lease/etcd-controller", ".spec").await?;
            let lease: Value = serde_json::from_str(&lease)?;
            let acquired = lease["acquireTime"].as_str().unwrap_or_default();
            let ended = controller_field(
                &format!("pod/{second}"),
                ".status.containerStatuses[0].lastState.terminated.finishedAt",
            )
            .await?;
            // Its container may be back already, and would not acquire anew what it still held.
            let regained = !ended.is_empty() && acquired[..19] >= ended[..19];
            ensure!(lease["holderIdentity"].is_null() || regained, "{lease}");
            Ok(())
        })
        .await?;
        drop(frozen);
        demo.resize(1).await?;
        ensure!(uids(&demo).await?[..1] == before, "the pod was replaced");
        ensure!(
            demo.status().await?.generation == generation + 2,
            "the spec was written"
        );
        demo.verify_no_restarts().await
    });
}

#[test]
fn a_launcher_is_watched_and_tells_of_a_new_leader_but_not_of_writes() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 2})).await?;
        let (writer, leader) = (demo.writer().await?, demo.leader().await?);
        let (target, launcher) = (
            demo.launcher_target(leader).await?,
            demo.launcher(leader).await?,
        );
        let lasting = async || {
            let table = std::fs::read_to_string(format!("/proc/{}/net/tcp6", launcher.pid))?;
            let rows = table
                .lines()
                .map(|it| Vec::from_iter(it.split_whitespace()));
            let open =
                rows.filter(|it| it[1].ends_with(&format!(":{REPORT_PORT:04X}")) && it[3] == "01");
            anyhow::Ok(Vec::from_iter(open.map(|it| it[2].to_owned())))
        };
        // The report still changes for a moment after the cluster is Ready.
        let watch = wait("watches that outlast the writes", async || {
            let before = lasting().await?;
            let report: Report = transport::get_json(&target, "/v1/report", PATIENCE).await?;
            let query = format!("digest={}", report.details.digest.context("no digest")?);
            let watch = transport::watch(&target, &query, PATIENCE).await?;
            writer.wait_for_writes(5).await?;
            let quiet = tokio::time::timeout(Duration::from_secs(5), watch.ended()).await;
            ensure!(quiet.is_err(), "ours has ended");
            let is_kept = lasting().await?.iter().any(|it| before.contains(it));
            ensure!(is_kept, "the controller keeps none");
            Ok(watch)
        })
        .await?;
        demo.move_leader(1 - leader).await?;
        tokio::time::timeout(PATIENCE, watch.ended()).await?;
        let name = Some(demo.pod_name(1 - leader));
        demo.wait_status("the new leader", |it| it.leader == name)
            .await?;
        demo.verify(writer).await
    });
}

const OWNED: &str = "statefulsets,services,configmaps,secrets,poddisruptionbudgets,pods";

#[test]
#[ignore = "long: make test-long"]
fn alone_a_newer_controller_takes_back_a_restored_namespace_and_caps_rollouts() {
    e2e::exclusive(async |test| {
        let chosen = json!({"clusterSize": 1, "launcherImage": lab::launcher_image()});
        let demo = test.create(json!({"clusterSize": 1})).await?;
        let other = test.create_named("other", chosen.clone()).await?;
        let (status, _) = tokio::try_join!(demo.ready(), other.ready())?;
        let writer = demo.writer().await?;
        let before = (uids(&demo).await?, uids(&other).await?);
        test.stop_controller().await?;

        let ours = "--selector=etcdlauncher.io/cluster=demo";
        let names = test.kubectl(&["get", OWNED, ours, "-o", "name"]).await?;
        let patch = ["patch", "--type=merge", "-p"];
        let mut disown = [&patch[..], &[r#"{"metadata":{"ownerReferences":null}}"#]].concat();
        disown.extend(names.lines());
        test.kubectl(&disown).await?;
        let forget = [
            r#"{"status":null}"#,
            "--subresource=status",
            "etcdcluster/demo",
        ];
        test.kubectl(&[&patch[..], &forget].concat()).await?;
        ensure!(demo.status().await.is_err(), "the status is still there");

        let _controller = tokio::process::Command::new(lab::file("dist/bin/etcd-controller"))
            .args([
                "--launcher-image=localhost/etcd-launcher:next",
                "--concurrent-rollouts=1",
            ])
            .args([
                "--namespace",
                &test.namespace,
                "--cluster-domain",
                &lab::domain(),
            ])
            .stderr(std::fs::File::create(
                lab::dir().join("log/newer-controller.log"),
            )?)
            .kill_on_drop(true)
            .spawn()?;
        ensure!(demo.ready().await?.cluster_id == status.cluster_id);
        let columns = "custom-columns=:.kind,:.metadata.name,:.metadata.ownerReferences[0].kind";
        let owners = test.kubectl(&["get", OWNED, ours, "-o", columns]).await?;
        let kept = |line: &&str| line.starts_with("Secret") && line.contains("demo-ca");
        let mut orphans = owners.lines().filter(|line| line.contains("<none>"));
        ensure!(orphans.all(|line| kept(&line)), "{owners}");
        let set = test
            .kubectl(&["get", "statefulset/demo", "-o", "yaml"])
            .await?;
        ensure!(
            set.contains("etcd-launcher:next"),
            "the template has the old launcher"
        );
        writer.wait_for_writes(40).await?;
        ensure!(uids(&demo).await? == before.0, "the pod was replaced");

        // The newer launcher does not exist, so this rollout is stuck and keeps its turn.
        let edit = json!({"config": {"snapshot-count": 5000}});
        demo.patch(edit.clone()).await?;
        demo.wait_status_says(&["etcd-launcher:next"]).await?;
        other.patch(edit).await?;
        wait_reason(&other, "Progressing", "AwaitingTurn", "waiting for a turn").await?;
        ensure!(uids(&other).await? == before.1, "it did not wait");
        demo.patch(chosen).await?;
        tokio::try_join!(demo.ready(), other.ready())?;
        ensure!(uids(&other).await? != before.1, "it never had its turn");
        demo.verify(writer).await
    });
}
