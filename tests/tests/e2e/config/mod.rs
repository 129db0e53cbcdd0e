//! Values in `config`: each works, or is refused by name before a pod runs with it.

pub mod binary;
mod table;

use e2e::prelude::*;
use k8s_openapi::api::apps::v1::StatefulSet;

use crate::support::edits::{uids, wait_reason};
use crate::support::load::put_megabytes;
use binary::LocalEtcd;

const QUOTA: &str = "quota-backend-bytes";

enum Verdict {
    /// etcd takes it as it is written, and so the flags must be just that.
    Kept,
    /// etcd would not take it; these flags say the same.
    Tidied(&'static str),
    /// etcd would not take it, and status says this.
    Refused(&'static str),
}
use Verdict::{Kept, Refused, Tidied};

/// The minor versions, a `config`, and what comes of it.
#[rustfmt::skip]
fn cases() -> Vec<(&'static str, Value, Verdict)> {
    let gcm = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
    vec![
        ("567", json!({
            "auto-compaction-mode": "revision", "auto-compaction-retention": "10000000", "backend-batch-limit": "+0x1_0",
            "cipher-suites": format!("{gcm},TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305"), "cors": "https://a.test:443, http://[::1]:80",
            "election-timeout": 500, "enable-pprof": "True", "grpc-keepalive-interval": "-1.5h.5m", "log-level": "Info",
            "max-concurrent-streams": 4_294_967_295_u32, "max-wals": "010", "metrics": "any", QUOTA: -1, "tls-min-version": "",
        }), Kept),
        ("5", json!({"experimental-initial-corrupt-check": true, "discovery-fallback": "proxy", "enable-v2": true}), Kept),
        ("6", json!({"feature-gates": "InitialCorruptCheck = F,", "experimental-enable-lease-checkpoint": true}), Kept),
        ("7", json!({"feature-gates": "AllAlpha=false,PriorityRequest=true", "log-level": "info", "auto-compaction-retention": ""}), Kept),
        ("6", json!({QUOTA: "8Gi"}), Tidied("--quota-backend-bytes=8589934592")),
        ("6", json!({QUOTA: "8.589934592e+09", "snapshot-count": "1e+06"}), Tidied("--quota-backend-bytes=8589934592 --snapshot-count=1000000")),
        ("6", json!({"auto-compaction-mode": "Periodic ", "auto-compaction-retention": " 1h", "enable-pprof": "yes", "max-request-bytes": "1.5Mi", "max-wals": " 08"}),
            Tidied("--auto-compaction-mode=periodic --auto-compaction-retention=1h --enable-pprof=true --max-request-bytes=1572864 --max-wals=8")),
        ("6", json!({"cipher-suites": format!(" {gcm}, ")}), Tidied("--cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256")),
        ("6", json!({"auto-compaction-retention": "30d", "corrupt-check-time": "1 week"}), Tidied("--auto-compaction-retention=2592000s --corrupt-check-time=604800s")),
        ("6", json!({QUOTA: "8GB"}), Refused("config.quota-backend-bytes must be a number of bytes, or a quantity")),
        ("6", json!({QUOTA: "500m"}), Refused("config.quota-backend-bytes must be a number of bytes")),
        ("6", json!({QUOTA: 1_u64 << 50}), Refused("config.quota-backend-bytes must be at most")),
        ("6", json!({"heartbeat-interval": "200ms"}), Refused("config.heartbeat-interval must be a whole number of milliseconds")),
        ("6", json!({"snapshot-count": -1}), Refused("config.snapshot-count must be at least 0")),
        ("6", json!({"max-txn-ops": 1.5}), Refused("config.max-txn-ops must be a whole number")),
        ("6", json!({"enable-pprof": "maybe"}), Refused("config.enable-pprof must be true or false")),
        ("6", json!({"grpc-keepalive-timeout": 20}), Refused("config.grpc-keepalive-timeout must be a duration")),
        ("6", json!({"cors": "https://a.test"}), Refused("config.cors must be * or a list of URLs that have a port")),
        ("6", json!({"logger": "capnslog"}), Refused("config.logger must be zap")),
        ("56", json!({"log-level": "warning"}), Refused("config.log-level must be debug, info, warn, error")),
        ("567", json!({"auto-compaction-retention": "a month"}), Refused("config.auto-compaction-retention must be")),
        ("567", json!({"auto-compaction-mode": "hourly"}), Refused("config.auto-compaction-mode must be periodic or revision")),
        ("567", json!({"heartbeat-interval": 250}), Refused("five times heartbeat-interval, but they are 1000 and 250 ms")),
        ("6", json!({"election-timeout": 60_000}), Refused("config.election-timeout must be at most 50000")),
        ("6", json!({"tls-min-version": "TLS1.1"}), Refused("config.tls-min-version must be TLS1.2 or TLS1.3")),
        ("6", json!({"tls-min-version": "TLS1.3", "tls-max-version": "TLS1.2"}), Refused("config.tls-min-version is above")),
        ("6", json!({"tls-min-version": "TLS1.3", "cipher-suites": gcm}), Refused("config.cipher-suites cannot be set with")),
        ("6", json!({"cipher-suites": "ECDHE-RSA-AES128-GCM-SHA256"}), Refused("not the name of a cipher suite")),
        ("7", json!({"cipher-suites": "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"}), Kept),
        ("56", json!({"cipher-suites": "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"}), Refused("which HTTP/2 requires")),
        ("6", json!({"enable-log-rotation": true}), Refused("config.enable-log-rotation needs a log file")),
        ("5", json!({"enable-v2": true, "v2-deprecation": "write-only"}), Refused("config.enable-v2 needs")),
        ("67", json!({"discovery-fallback": "proxy"}), Refused("config.discovery-fallback must be exit")),
        ("56", json!({"experimental-compact-hash-check-time": "0s"}), Refused("must be longer than 0")),
        ("7", json!({"enable-distributed-tracing": true, "distributed-tracing-sampling-rate": -1}), Refused("must be at least 0")),
        ("6", json!({"compaction-batch-limit": 5, "experimental-compaction-batch-limit": 5}), Refused("cannot be set beside compaction-batch-limit")),
        ("6", json!({"experimental-initial-corrupt-check": true}), Refused("config.experimental-initial-corrupt-check clashes with the feature gate")),
        ("6", json!({"experimental-compact-hash-check-enabled": false}), Refused("write feature-gates: CompactHashCheck=false")),
        ("6", json!({"experimental-stop-grpc-service-on-defrag": true, "feature-gates": "AllAlpha=true"}), Refused("which feature-gates sets")),
        ("6", json!({"feature-gates": "PriorityRequest=true"}), Refused("config.feature-gates has \"PriorityRequest\", which is none of")),
        ("6", json!({"feature-gates": "LeaseCheckpoint"}), Refused("must have LeaseCheckpoint=true or")),
        ("67", json!({"feature-gates": "LeaseCheckpointPersist=true"}), Refused("has LeaseCheckpointPersist without LeaseCheckpoint")),
        ("56", json!({"experimental-enable-lease-checkpoint-persist": true}), Refused("needs experimental-enable-lease-checkpoint")),
    ]
}

fn as_written(config: &Value) -> Vec<String> {
    let flags = config.as_object().into_iter().flatten();
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    (flags.map(|(name, value)| format!("--{name}={}", text(value)))).collect()
}

async fn template_flags(demo: &Cluster) -> Result<Vec<String>> {
    let set = json!(demo.api::<StatefulSet>().get(&demo.name).await?);
    let args = set["spec"]["template"]["spec"]["containers"][0]["args"].clone();
    let args: Vec<String> = serde_json::from_value(args)?;
    Ok(args
        .into_iter()
        .skip_while(|it| it != "--")
        .skip(1)
        .collect())
}

async fn starts(version: &str, flags: &[String]) -> Result<LocalEtcd> {
    let mut all = vec!["--auto-tls".to_owned()];
    // As the launcher does.
    if !version.starts_with("3.5") {
        all.push("--feature-gates=InitialCorruptCheck=true,CompactHashCheck=true".into());
    }
    LocalEtcd::start(version, &[&all, flags].concat()).await
}

async fn check(demo: &Cluster, version: &str, config: &Value, verdict: &Verdict) -> Result<()> {
    let (before, written) = (template_flags(demo).await?, as_written(config));
    let mut edit = demo.object().await?["spec"]["config"].take();
    for (name, _) in edit.as_object().cloned().unwrap_or_default() {
        edit[name] = Value::Null;
    }
    for (name, value) in config.as_object().context("no object")? {
        edit[name] = value.clone();
    }
    demo.patch(json!({"config": edit})).await?;

    let outcome = starts(version, &written).await.map(drop);
    let wanted = match verdict {
        Kept => outcome.map(|()| written)?,
        Tidied(flags) => {
            ensure!(outcome.is_err(), "etcd takes it as it is written");
            let flags: Vec<_> = flags.split(' ').map(String::from).collect();
            starts(version, &flags).await?;
            flags
        }
        Refused(words) => {
            ensure!(outcome.is_err(), "etcd takes it");
            wait_reason(demo, "Degraded", "ConfigRefused", words).await?;
            before
        }
    };
    let status = demo.wait_status("the edit to be seen", |_| true).await?;
    let flags = template_flags(demo).await?;
    ensure!(
        flags == wanted,
        "the flags are {flags:?}: {}",
        status.text()
    );
    Ok(())
}

/// The clusters sleep, so that no case costs a rollout. etcd's verdict comes from its binary.
#[test]
#[ignore = "long: make test-long"]
fn the_controller_and_etcd_agree_on_each_value() {
    e2e::shared(async |test| {
        let mut wrong = Vec::new();
        for version in lab::ETCD_VERSIONS {
            let (minor, mut spec) = (
                &version[2..3],
                json!({"clusterSize": 1, "version": version}),
            );
            // Its pod is never placed, so it has no data that a quota could be too small for.
            spec["podTemplate"] = json!({"spec": {"nodeSelector": {"absent": "true"}}});
            let demo = test.create_named(&format!("minor-{minor}"), spec).await?;
            demo.wait_for_pods(1).await?;
            demo.patch(json!({"hibernate": true})).await?;
            demo.wait_for_pods(0).await?;
            for (_, config, verdict) in cases().iter().filter(|case| case.0.contains(minor)) {
                let outcome = check(&demo, version, config, verdict).await;
                wrong.extend(
                    outcome
                        .err()
                        .map(|it| format!("{version}, {config}: {it:#}")),
                );
            }
        }
        ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
        Ok(())
    });
}

async fn runs_with(demo: &Cluster, quota: u64) -> Result<()> {
    let flag = format!("--{QUOTA}={quota}");
    wait(&format!("etcd to run with {flag}"), async || {
        let arguments = demo.etcd(0).await?.arguments()?;
        ensure!(arguments.contains(&flag), "it runs with {arguments:?}");
        demo.client(0).await.map(drop)
    })
    .await
}

#[test]
fn a_size_may_be_a_quantity_and_neither_a_clash_nor_a_quota_below_the_data_reaches_the_pod() {
    e2e::shared(async |test| {
        let demo = test
            .ready_cluster(json!({"clusterSize": 1, "config": {QUOTA: "8Gi"}}))
            .await?;
        runs_with(&demo, 8 << 30).await?;
        put_megabytes(&demo, 6).await?;
        let before = uids(&demo).await?;

        let clash = "experimental-initial-corrupt-check";
        demo.patch(json!({"config": {clash: true}})).await?;
        wait_reason(&demo, "Degraded", "ConfigRefused", clash).await?;
        demo.patch(json!({"config": {clash: null, QUOTA: "4Mi"}}))
            .await?;
        let words = "would lower the quota to 4194304 bytes, but a member's database has";
        wait_reason(&demo, "Degraded", "ConfigRefused", words).await?;
        for same in [json!("8.589934592e+09"), json!(8.589934592e9)] {
            demo.patch(json!({"config": {QUOTA: same}})).await?;
            demo.ready().await?;
        }
        ensure!(uids(&demo).await? == before, "the pod was replaced");

        demo.patch(json!({"config": {QUOTA: "64Mi"}})).await?;
        runs_with(&demo, 64 << 20).await?;
        demo.ready().await.map(drop)
    });
}

#[test]
#[ignore = "long: make test-long"]
fn data_beyond_its_quota_holds_up_no_edit_that_does_not_lower_it() {
    e2e::shared(async |test| {
        // A database has this size from the start.
        let spec =
            json!({"clusterSize": 1, "config": {QUOTA: 4096}, "upkeep": {"clearNoSpace": false}});
        let demo = test.create(spec).await?;
        demo.wait_status("a cluster ID", |it| it.cluster_id.is_some())
            .await?;
        runs_with(&demo, 4096).await?;
        let size = call(demo.client(0).await?.status()).await?.db_size();
        ensure!(size > 8192, "the database has only {size} bytes");

        demo.patch(json!({"config": {"max-txn-ops": 200}})).await?;
        wait("the other flag", async || {
            let arguments = demo.etcd(0).await?.arguments()?;
            ensure!(
                arguments.contains(&"--max-txn-ops=200".into()),
                "{arguments:?}"
            );
            Ok(())
        })
        .await?;
        demo.patch(json!({"config": {QUOTA: 8192}})).await?;
        runs_with(&demo, 8192).await
    });
}
