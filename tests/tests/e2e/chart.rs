//! The Helm chart in manifests/chart, under a running cluster. `make check` tests what it renders.

use std::path::Path;

use e2e::prelude::*;

use crate::support::edits::uids;

const HOME: &str = "--namespace=etcd-system";
const RELEASE: &str = "etcd-launcher";
/// Only the older chart's definition of an EtcdCluster has this annotation.
const OLDER: &str = "example.test/older";

fn path(file: &str) -> String {
    lab::file(file).display().to_string()
}

async fn helm(args: &[&str]) -> Result<String> {
    lab::run(&path("scripts/tools"), &[&["helm", HOME], args].concat()).await
}

async fn write_older_chart(dir: &Path) -> Result<()> {
    lab::run(
        "cp",
        &["-rT", &path("manifests/chart"), &dir.to_string_lossy()],
    )
    .await?;
    let crds = dir.join("files/crds/etcdclusters.yaml");
    let marked = format!("\n  annotations:\n    {OLDER}: marked\n");
    let text = std::fs::read_to_string(&crds)?.replacen("\n  annotations:\n", &marked, 1);
    Ok(std::fs::write(crds, text)?)
}

async fn definition_is_older() -> Result<bool> {
    let get = [
        "get",
        "crd/etcdclusters.etcdlauncher.io",
        "-o=jsonpath={.metadata.annotations}",
    ];
    Ok(lab::kubectl(&get).await?.contains(OLDER))
}

async fn wait_for_controllers(wanted: &[&str]) -> Result<()> {
    wait(
        &format!("controllers with the launchers {wanted:?}"),
        async || {
            let launchers = "-o=jsonpath={.items[*].spec.containers[0].env[0].value}";
            let launchers = lab::kubectl(&[HOME, "get", "pods", launchers]).await?;
            ensure!(
                launchers.split_whitespace().eq(wanted.iter().copied()),
                "they have {launchers}"
            );
            Ok(())
        },
    )
    .await
}

/// Only a controller that acts can make an edited cluster Ready.
async fn ensure_served(demo: &Cluster, timeout: &str) -> Result<()> {
    demo.patch(json!({"deadMemberTimeout": timeout})).await?;
    demo.ready().await.map(drop)
}

#[test]
#[ignore = "long: make test-long"]
fn alone_the_chart_is_installed_upgraded_and_uninstalled_under_a_running_cluster() {
    e2e::exclusive(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let (writer, pods) = (demo.writer().await?, uids(&demo).await?);
        let (launcher, next) = (lab::launcher_image(), "localhost/etcd-launcher:chart");
        lab::run(lab::SCRIPT, &["tag", &launcher, next]).await?;

        test.afterwards(&[&path("scripts/install")])?;
        test.afterwards(&[
            &path("scripts/tools"),
            "helm",
            HOME,
            "uninstall",
            "--ignore-not-found",
            "--wait",
            RELEASE,
        ])?;
        let ours = "deployment,serviceaccount,clusterrole,clusterrolebinding";
        lab::kubectl(&[HOME, "delete", ours, "etcd-controller"]).await?;
        lab::kubectl(&[HOME, "delete", "role,rolebinding", "etcd-controller-lease"]).await?;
        wait_for_controllers(&[]).await?;

        let older = tempfile::tempdir()?;
        write_older_chart(older.path()).await?;
        let older = older.path().to_string_lossy();
        helm(&[
            "install",
            RELEASE,
            &older,
            "--take-ownership",
            "--force-conflicts",
        ])
        .await?;
        ensure!(
            definition_is_older().await?,
            "the chart did not bring its definition"
        );
        ensure_served(&demo, "11m").await?;
        writer.wait_for_writes(10).await?;

        let values = format!("--set=replicas=1,image.launcher={next}");
        helm(&["upgrade", RELEASE, &path("manifests/chart"), &values]).await?;
        ensure!(
            !definition_is_older().await?,
            "the definition was not upgraded"
        );
        wait_for_controllers(&[next]).await?;
        ensure_served(&demo, "12m").await?;
        writer.wait_for_writes(10).await?;

        helm(&["uninstall", RELEASE]).await?;
        wait_for_controllers(&[]).await?;
        let kinds = "etcdclusters,etcdbackups,etcdbackupschedules,etcdrestores,etcdusers";
        test.kubectl(&["get", kinds]).await?;
        ensure!(demo.object().await?["metadata"]["deletionTimestamp"].is_null());
        writer.wait_for_writes(10).await?;

        ensure!(uids(&demo).await? == pods, "a pod was replaced");
        let record = writer.record();
        println!(
            "{} writes, {} failed",
            record.acknowledged.len(),
            record.failed
        );
        demo.verify(writer).await
    });
}
