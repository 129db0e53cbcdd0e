//! The launcher in a hand-written StatefulSet, with no controller.

use e2e::prelude::*;

use crate::support::disk::stay_empty;

#[test]
#[ignore = "long: make test-long"]
fn follows_each_size_under_any_user() {
    e2e::shared(async |test| {
        let user = 1_000_770_123;
        let etcd = test
            .standalone(1, |pod| {
                for field in ["runAsUser", "runAsGroup", "fsGroup"] {
                    pod["securityContext"][field] = json!(user);
                }
            })
            .await?;
        let writer = etcd.writer().await?;
        ensure!(
            etcd.etcd(0)
                .await?
                .status("Uid")?
                .starts_with(&user.to_string()),
            "etcd has another user"
        );
        for size in [5, 7, 3, 1] {
            test.resize_standalone(size).await?;
            etcd.verify_record(&writer.record()).await?;
        }
        etcd.verify_sizes(&[7, 1]).await?;
        etcd.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn etcd_variables_in_the_pod_are_ignored() {
    e2e::shared(async |test| {
        let etcd = test
            .standalone(1, |pod| {
                // The Service named etcd then sets ETCD_SERVICE_HOST, ETCD_PORT and more.
                pod["enableServiceLinks"] = json!(true);
                pod["containers"][0]["env"] = json!([
                    {"name": "ETCD_NAME", "value": "stray"},
                    {"name": "ETCD_DATA_DIR", "value": "/nowhere"},
                ]);
            })
            .await?;
        etcd.wait_voters(1).await?;
        let has = |variables: &[String], name| variables.iter().any(|it| it.starts_with(name));
        let outer = etcd.launcher(0).await?.environment()?;
        ensure!(
            has(&outer, "ETCD_NAME=") && has(&outer, "ETCD_SERVICE_HOST="),
            "the pod has only {outer:?}"
        );
        let inner = etcd.etcd(0).await?.environment()?;
        ensure!(!has(&inner, "ETCD_"), "etcd got {inner:?}");
        etcd.verify(etcd.writer().await?).await
    });
}

#[test]
fn a_cluster_is_founded_once_and_again_only_when_asked() {
    e2e::shared(async |test| {
        let etcd = test.standalone(1, |_| {}).await?;
        etcd.wait_voters(1).await?;
        let id = etcd.cluster_id().await?;
        test.kubectl(&["wait", "job/etcd-found", "--for=condition=Complete"])
            .await?;
        etcd.lose_volume(0).await?;
        // As a tool that keeps applying the manifest would.
        test.standalone(1, |_| {}).await?;
        stay_empty(&etcd, &[0], Duration::from_secs(4)).await?;
        ensure!(etcd.logs(0).await?.contains("run `etcd-launcher found`"));

        let found = ["/launcher/etcd-launcher", "found"];
        let mount = async |roster: &str, words: &str| {
            let patch = json!({"data": {"roster.yaml": roster}}).to_string();
            test.kubectl(&["patch", "configmap/etcd-roster", "-p", &patch])
                .await?;
            wait("the roster to be mounted", async || {
                let change = format!("roster={}", fastrand::u32(..));
                test.kubectl(&["annotate", "pod/etcd-0", "--overwrite", &change])
                    .await?;
                ensure!(etcd.logs(0).await?.contains(words));
                Ok(())
            })
            .await
        };
        mount(
            &format!("size: 1\n\"ClusterID\" : {id:x}\n"),
            "once the cluster's other members",
        )
        .await?;
        let refusal = etcd
            .exec(0, &found)
            .await
            .err()
            .context("it founded under a pin")?;
        ensure!(
            format!("{refusal:#}").contains("pins cluster"),
            "{refusal:#}"
        );

        mount("size: 1\nvolumeBytes: 9000000000\n", "9000000000").await?;
        let said = etcd.exec(0, &found).await?;
        etcd.wait_voters(1).await?;
        let new = etcd.cluster_id().await?;
        ensure!(new != id && said.contains(&format!("{new:x}")), "{said}");
        Ok(())
    });
}
