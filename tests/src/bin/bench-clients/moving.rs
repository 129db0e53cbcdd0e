//! How long a fenced move refuses writes, against the same work done with etcd's own programs.

use std::process::Stdio;

use e2e::figures::Goal;
use e2e::go_client::GoClient;
use e2e::prelude::*;

pub async fn measure(test: &Test) -> Result<()> {
    let plugin = std::env::current_exe()?.with_file_name("kubectl-etcd");
    let move_in = format!(
        "{} -n {} move-in demo --from http://old:2379 --service old",
        plugin.display(),
        test.namespace
    );
    for megabytes in [10, 100, 1000] {
        let demo = test
            .create(json!({"tls": {"client": {"mode": "Disabled"}}}))
            .await?;
        let old = test.as_bitnami(lab::DEFAULT_ETCD, |_| {}).await?;
        demo.ready().await?;
        old.fill(megabytes * 1_000_000).await?;
        lab::run("sync", &[]).await?;
        // Under the same load as the move.
        let load = GoClient::start(&old).await?;
        let by_hand = by_hand(&old).await?;
        let plan = lab::run("sh", &["-c", &format!("{move_in} --dry-run 2>&1")]).await?;
        load.finish().await?;
        let (_, rest) = plan.split_once("pause for about ").context("no estimate")?;
        let estimate: f64 = rest.split(' ').next().unwrap_or_default().parse()?;
        let moving = async {
            lab::run("sh", &["-c", &format!("{move_in} --yes")])
                .await
                .map(drop)
        };
        let report = GoClient::during(&old, async {
            moving.await?;
            demo.ready().await.map(drop)
        })
        .await?;
        ensure!(report.losses.is_empty(), "{:?}", report.losses);
        let mut refusals = (report.incidents.iter())
            .filter(|it| it.error.as_ref().is_some_and(|it| it.contains("corrupt")))
            .map(|it| it.at);
        let first = refusals.next().context("no write met the fence")?;
        let pause = refusals.fold(first, f64::max) - first;
        println!(
            "{megabytes} MB: writes refused for {pause:.1} s, and {:.1} s from the first slow write to the last; \
             estimate {estimate} s; by hand {by_hand:.1} s\n{report}",
            report.pause()
        );
        Goal::AtMost(1.0).judge(
            "pause / (1.5 x by hand + 3 s)",
            Some(pause / (1.5 * by_hand + 3.0)),
        );
        Goal::AtMost(2.0).judge(
            "the estimate is off by",
            Some((pause / estimate).max(estimate / pause)),
        );
        for kinds in [
            "etcdclusters,etcdrestores",
            "statefulsets",
            "pvc",
            "service",
        ] {
            test.kubectl(&["delete", kinds, "--all", "--cascade=foreground"])
                .await?;
        }
    }
    Ok(())
}

/// In seconds, until the new etcd has taken a write.
async fn by_hand(old: &Cluster) -> Result<f64> {
    // The very programs that the source runs.
    let programs = format!("/proc/{}/root/usr/local/bin", old.etcd(0).await?.pid);
    let (directory, source) = (tempfile::tempdir_in(lab::dir())?, old.ip(0).await?);
    let begun = Instant::now();
    let line = format!(
        "cd {} && {programs}/etcdctl --endpoints={source}:2379 snapshot save db && {programs}/etcdutl snapshot restore db",
        directory.path().display()
    );
    lab::run("sh", &["-c", &line]).await?;
    let _etcd = tokio::process::Command::new(format!("{programs}/etcd"))
        .args(
            ["listen", "advertise"].map(|it| format!("--{it}-client-urls=http://127.0.0.1:23790")),
        )
        .arg("--listen-peer-urls=http://127.0.0.1:23800")
        .current_dir(&directory)
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    e2e::wait_closely("the restored etcd", async || {
        let address = "127.0.0.1:23790".parse()?;
        let target = transport::Target {
            address,
            name: "localhost".into(),
            tls: None,
        };
        call(e2e::connect(target, None).await?.put("first", "", None)).await
    })
    .await?;
    Ok(begun.elapsed().as_secs_f64())
}
