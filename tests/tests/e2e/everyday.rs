//! What a user meets first: kubectl, the pods, and the controller run from a workstation.

use e2e::prelude::*;

#[test]
fn kubectl_shows_scales_and_execs() {
    e2e::shared(async |test| {
        // The Service gets this name too, which must not confuse etcd.
        let etcd = test.create_named("etcd", json!({"clusterSize": 1})).await?;
        etcd.ready().await?;
        let table = test.kubectl(&["get", "etcdclusters"]).await?;
        let cells: Vec<_> = table.split_whitespace().collect();
        ensure!(
            cells.starts_with(&["NAME", "SIZE", "READY", "VERSION", "LEADER", "STATE"]),
            "{table}"
        );
        ensure!(
            cells[7..].starts_with(&["etcd", "1", "1", lab::DEFAULT_ETCD, "etcd-0"]),
            "{table}"
        );
        ensure!(
            test.kubectl(&["explain", "etcdcluster.spec.clusterSize"])
                .await?
                .contains("1 to 9")
        );

        test.kubectl(&["scale", "etcdcluster/etcd", "--replicas=2"])
            .await?;
        ensure!(etcd.ready().await?.ready_members == 2);
        let list = test
            .kubectl(&["exec", "etcd-0", "--", "etcdctl", "member", "list"])
            .await?;
        ensure!(list.lines().count() == 2, "{list}");
        wait("a warning about the even size", async || {
            let mut warnings = etcd.events().await?;
            warnings.retain(|it| it.type_.as_deref() == Some("Warning"));
            let even = warnings
                .iter()
                .filter(|it| it.reason.as_deref().is_some_and(|it| it.contains("Even")));
            ensure!(even.count() == 1, "the warnings are {warnings:?}");
            Ok(())
        })
        .await?;
        etcd.verify(etcd.writer().await?).await
    });
}

#[test]
fn pods_are_locked_down_and_a_settled_cluster_is_left_alone() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let launcher = demo.launcher(0).await?;
        ensure!(
            launcher.status("NSpid")?.ends_with("\t1"),
            "the launcher is not PID 1"
        );
        ensure!(
            !launcher.status("Uid")?.starts_with("0\t"),
            "the launcher is root"
        );
        ensure!(
            !launcher
                .environment()?
                .iter()
                .any(|it| it.starts_with("DEMO_")),
            "the pod has service links"
        );
        let root = std::path::PathBuf::from(format!("/proc/{}/root", launcher.pid));
        ensure!(root.join("usr/local/bin/etcd").exists());
        for absent in ["tmp", "bin/sh", "var/run/secrets/kubernetes.io"] {
            ensure!(!root.join(absent).exists(), "the pod has /{absent}");
        }

        let versions = async || {
            let objects = "etcdclusters,statefulsets,services,configmaps,secrets,pvc,pods";
            let columns =
                "custom-columns=KIND:.kind,NAME:.metadata.name,VERSION:.metadata.resourceVersion";
            test.kubectl(&["get", objects, "-o", columns]).await
        };
        let settled = wait("the writes to stop", async || {
            let before = versions().await?;
            tokio::time::sleep(Duration::from_secs(3)).await;
            ensure!(versions().await? == before, "they go on");
            Ok(before)
        })
        .await?;
        demo.writer().await?.wait_for_writes(200).await?;
        let now = versions().await?;
        ensure!(now == settled, "objects were written:\n{settled}\n{now}");
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_the_controller_runs_from_a_kubeconfig() {
    e2e::exclusive(async |test| {
        test.stop_controller().await?;
        let mut controller = tokio::process::Command::new(lab::file("dist/bin/etcd-controller"))
            .stderr(std::fs::File::create(
                lab::dir().join("log/outside-controller.log"),
            )?)
            .kill_on_drop(true)
            .spawn()?;
        let resize = async {
            let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
            let writer = demo.writer().await?;
            demo.resize(2).await?;
            demo.resize(1).await?;
            demo.verify(writer).await
        };
        tokio::select! {
            outcome = resize => outcome,
            status = controller.wait() => bail!("the controller ended: {status:?}"),
        }
    });
}
