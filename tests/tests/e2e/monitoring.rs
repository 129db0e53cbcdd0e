//! manifests/monitoring under a real Prometheus, and the runbook for a lost quorum.
//!
//! The lab has no Prometheus Operator, so `make check` only compares each PodMonitor and the
//! PrometheusRule with what runs here.

mod prometheus;
mod queries;

use e2e::prelude::*;
use etcd_client::{AlarmAction, AlarmOptions, AlarmType};

use crate::plugin::Plugin;
use prometheus::Prometheus;

fn alert(name: &str, cluster: &str) -> String {
    format!(r#"ALERTS{{alertname="{name}", name="{cluster}"}}"#)
}

fn firing(alert: &str) -> String {
    alert.replace('}', r#", alertstate="firing"}"#)
}

/// Runs the shell blocks in the alert's section at a terminal, and types the name that is asked for.
async fn follow_runbook(test: &Test, alert: &Value) -> Result<()> {
    let label = |name: &str| {
        alert[name]
            .as_str()
            .with_context(|| format!("{alert} has no {name}"))
    };
    let page = std::fs::read_to_string(lab::file("docs/monitoring.md"))?;
    let (_, section) = page
        .split_once(&format!("\n### {}\n", label("alertname")?))
        .context("it has no runbook")?;
    let section = section.split("\n##").next().unwrap_or_default();
    let blocks = section
        .split("```sh\n")
        .skip(1)
        .filter_map(|it| it.split("```").next());
    let commands = (blocks.collect::<String>())
        .replace("demo", label("name")?)
        .replace("apps", label("namespace")?);
    ensure!(!commands.is_empty(), "its runbook has no commands");
    let script = format!("set -ex\n{commands}");
    let ran = Plugin::new(test)?
        .answering(&script, label("name")?)
        .await?;
    let seen = ran.expect(0, &[])?;
    println!("{seen}");
    Ok(())
}

/// Each state lasts until Prometheus has seen it, because no pod starts until it is given a volume.
async fn lose_the_quorum_and_recover(
    test: &Test,
    demo: &Cluster,
    prometheus: &Prometheus,
) -> Result<()> {
    prometheus
        .wait_for(r#"etcd_controller_cluster_condition{name="demo", reason="Creating"}"#)
        .await?;
    for ordinal in 0..3 {
        demo.provide_volume(ordinal).await?;
    }
    let old = demo.ready().await?.cluster_id;

    demo.lose_volume(0).await?;
    prometheus
        .wait_for(&alert("EtcdMemberDown", "demo"))
        .await?;
    let lost = firing(&alert("EtcdQuorumLost", "demo"));
    ensure!(!prometheus.ever_found(&lost).await?, "it fired too early");
    // Two members make this quorum, so the survivor has the write.
    wait("a write", async || {
        call(demo.client(2).await?.put("last", "write", None)).await
    })
    .await?;

    demo.lose_volume(1).await?;
    for ordinal in 0..2 {
        demo.provide_volume(ordinal).await?;
    }
    let fired = prometheus.wait_for(&lost).await?;
    ensure!(fired["severity"] == "critical", "{fired}");
    // This alone would do without the controller.
    prometheus
        .wait_for(r#"count(etcd_launcher_has_quorum{name="demo"} == 0) == 3"#)
        .await?;
    let reported = |status: &e2e::Status| {
        let volumes = status.members.iter().map(|it| it.volume.as_deref());
        volumes.eq(["Empty", "Empty", "Member"].map(Some))
    };
    demo.wait_status("two empty volumes", reported).await?;

    follow_runbook(test, &fired).await?;

    ensure!(
        demo.ready().await?.cluster_id != old,
        "it is the old cluster"
    );
    let kept = wait("a read", async || {
        call(demo.client(0).await?.get("last", None)).await
    })
    .await?;
    ensure!(kept.count() == 1, "the last write is gone");
    prometheus
        .wait_for_none(&alert("EtcdQuorumLost", "demo"))
        .await
}

async fn back_up_raise_an_alarm_and_hibernate(test: &Test, prometheus: &Prometheus) -> Result<()> {
    let spec = json!({"clusterSize": 1, "upkeep": {"clearNoSpace": false}});
    let small = test.create_named("small", spec).await?;
    small.ready().await?;
    let schedule = json!({"clusterName": "small", "schedule": "* * * * *", "store": test.claim_store().await?});
    test.request("EtcdBackupSchedule", "often", schedule)
        .await?;
    let idle = json!({
        "clusterName": "small", "schedule": "@yearly", "suspend": true, "store": {"url": "pvc://backups/idle"},
        "continuous": {}, "verify": {"schedule": "@yearly"},
    });
    test.request("EtcdBackupSchedule", "idle", idle).await?;
    prometheus
        .wait_for(r#"count(etcd_controller_backup_failing{name="idle"}) == 2"#)
        .await?;
    test.kubectl(&["delete", "etcdbackupschedule", "idle"])
        .await?;
    wait("its minute to come", async || {
        let backups = test.kubectl(&["get", "etcdbackups", "-o=name"]).await?;
        ensure!(!backups.is_empty(), "there is no backup");
        Ok(())
    })
    .await?;
    prometheus
        .wait_for(r#"etcd_controller_backup_successes_total{name="often"} > 0"#)
        .await?;

    wait("the alarm to be raised", async || {
        let mut options = AlarmOptions::new();
        options.with_member(small.member_id(0).await?);
        call(
            small
                .client(0)
                .await?
                .alarm(AlarmAction::Activate, AlarmType::Nospace, Some(options)),
        )
        .await
    })
    .await?;
    prometheus
        .wait_for(&alert("EtcdWritesRefused", "small"))
        .await?;

    prometheus
        .wait_for(&firing(&alert("EtcdWritesWereRefused", "small")))
        .await?;

    small.patch(json!({"hibernate": true})).await?;
    prometheus
        .wait_for(r#"etcd_controller_cluster_condition{name="small", reason="Hibernated"}"#)
        .await?;
    prometheus
        .wait_for(r#"etcd_controller:cluster_resting{name="small"}"#)
        .await?;
    prometheus
        .wait_for_none(r#"ALERTS{name=~"small|often"}"#)
        .await
}

#[test]
#[ignore = "long: make test-long"]
fn every_query_finds_series_and_the_runbook_of_a_lost_quorum_recovers_it() {
    e2e::shared(async |test| {
        let prometheus = Prometheus::start(test)?;
        let demo = test
            .create(json!({"storage": {"storageClassName": Cluster::MANUAL_CLASS}}))
            .await?;
        tokio::try_join!(
            lose_the_quorum_and_recover(test, &demo, &prometheus),
            back_up_raise_an_alarm_and_hibernate(test, &prometheus),
        )?;

        for alert in
            "WritesWereRefused QuotaFilling QuotaFullSoon DiskSlow FrequentElections BackupTooOld"
                .split(' ')
        {
            let labels = json!({"alertname": format!("Etcd{alert}"), "name": "demo", "namespace": test.namespace});
            follow_runbook(test, &labels).await?;
        }

        let queries = queries::all(&demo)?;
        let mut empty = queries.clone();
        wait("every query to have found series", async || {
            for query in empty.clone() {
                if prometheus.ever_found(&query).await? {
                    empty.remove(&query);
                }
            }
            ensure!(empty.is_empty(), "these have not: {empty:#?}");
            Ok(())
        })
        .await?;
        println!("{} queries found series", queries.len());

        let evaluated = prometheus.rules().await?;
        ensure!(
            !evaluated.is_empty() && evaluated.iter().all(|rule| rule["health"] == "ok"),
            "{evaluated:#?}"
        );
        Ok(())
    });
}
