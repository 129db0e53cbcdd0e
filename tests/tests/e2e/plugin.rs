//! `kubectl etcd`, run through kubectl as a user would.

mod on_call;
pub mod plan;
mod runner;

use e2e::prelude::*;
use kube::ResourceExt;

pub use runner::Plugin;

#[test]
fn shows_completes_execs_and_reports_no_secret() {
    e2e::shared(async |test| {
        let plugin = Plugin::new(test)?;
        plugin.fails("status", &["no EtcdCluster"]).await?;
        let demo = test.cluster("demo");
        test.secret("root", json!({"password": "planted-password"}))
            .await?;
        // Applied, so that an annotation holds a copy of it all.
        test.apply(demo.manifest(json!({
            "clusterSize": 1,
            "auth": {"enabled": true, "rootPasswordSecretRef": {"name": "root", "key": "password"}},
            "podTemplate": {
                "metadata": {"annotations": {"agent.example.com/login": "planted-annotation"}},
                "spec": {"containers": [{"name": "etcd", "env": [{"name": "API_KEY", "value": "planted-variable"}]}]},
            },
        })))
        .await?;
        let id = demo.ready().await?.cluster_id.context("no ID")?;

        let words = [
            "Auth:         on",
            "Ready, 1 of 1",
            "Leader",
            lab::DEFAULT_ETCD,
            "KiB",
            &id,
            "expires in 36",
        ];
        plugin.wait_status(&words).await?;
        ensure!(plugin.json("status demo").await?["clusterId"] == id);
        plugin
            .fails("status dome", &["\"dome\"; it has demo"])
            .await?;
        plugin
            .fails("status --as=nobody", &["nobody", "forbidden"])
            .await?;
        plugin.fails("replace demo-0 --yes", &["no quorum"]).await?;
        let recover = async || plugin.fails("recover", &["has a quorum"]).await;
        wait("status to show the quorum", recover).await?;

        let put = format!("printf 'a b' | {}", plugin.line("ctl -- put key"));
        plugin.shell(&put).await?.expect(0, &["OK"])?;
        ensure!(plugin.value("key").await? == "a b");
        // What etcdctl exits with when its flags are at odds.
        let bad = plugin.line("ctl -- get key --prefix --from-key");
        plugin.shell(&bad).await?.expect(128, &["--prefix"])?;

        let complete = format!("kubectl __complete etcd replace -n {} ''", test.namespace);
        wait("a completion", async || {
            plugin.shell(&complete).await?.expect(0, &["demo-0\n:4"])
        })
        .await?;
        let script = "source <(kubectl etcd completion bash) && complete -p kubectl-etcd";
        plugin.shell(script).await?.expect(0, &["complete"])?;

        let stored = demo.object().await?.to_string();
        ensure!(stored.matches("planted-variable").count() == 2, "{stored}");
        let files = plugin.report("").await?;
        for (name, words) in [
            ("status.txt", "demo-0"),
            ("objects/pods.yaml", "API_KEY"),
            ("objects/events.yaml", "involvedObject"),
            ("logs/demo-0.etcd.log", "ready to serve client requests"),
            ("controller/etcd-system/pods.yaml", "etcd-controller"),
        ] {
            let has = files.get(name).is_some_and(|it| it.contains(words));
            ensure!(
                has,
                "{name} lacks {words:?}: {:?}",
                files.get("missing.txt")
            );
        }
        // The second is the start of any PEM file in a Secret.
        for secret in ["planted", "LS0tLS1CRUdJTi", "PRIVATE KEY", "kind: Secret"] {
            let leak = files.iter().find(|(_, content)| content.contains(secret));
            ensure!(leak.is_none(), "{secret} is in {leak:?}");
        }

        let role = [
            "create",
            "role",
            "look",
            "--verb=get,list",
            "--resource=etcdclusters,pods",
        ];
        test.kubectl(&role).await?;
        test.kubectl(&[
            "create",
            "rolebinding",
            "look",
            "--role=look",
            "--user=guest",
        ])
        .await?;
        let little = ["1 of 1", "Cannot read:  backups", "pods/exec"];
        wait("a guest's status", async || {
            plugin.ok("status --as guest", &little).await
        })
        .await?;
        let files = plugin.report("--as guest").await?;
        ensure!(files["missing.txt"].contains("logs/demo-0.etcd.log"));
        ensure!(files["objects/pods.yaml"].contains("demo-0"));
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn backs_up_restores_after_asking_and_releases() {
    e2e::shared(async |test| {
        let plugin = Plugin::new(test)?;
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        test.claim_store().await?;
        plugin.ok("ctl -- put key old", &[]).await?;
        plugin.fails("backup", &["--to s3://"]).await?;
        plugin
            .fails("backup --to ftp://x", &["store.url must start with"])
            .await?;
        let backup = plugin
            .json("backup --to pvc://backups/etcd --name first")
            .await?;
        let url = backup["status"]["url"].as_str().context("no URL")?;
        plugin.ok("backups", &["first", "Succeeded", url]).await?;
        plugin
            .ok("backup --dry-run", &["url: pvc://backups/etcd"])
            .await?;
        plugin.ok("ctl -- put key new", &[]).await?;

        let (old_id, restore) = (demo.cluster_id().await?, plugin.line("restore --latest"));
        plugin
            .fails("restore --backup frist", &["good ones are: first"])
            .await?;
        plugin
            .fails("restore --latest", &["will be lost", "--yes"])
            .await?;
        plugin
            .answering(&restore, "y")
            .await?
            .expect(1, &["nothing was changed"])?;
        let printed = plugin.json("restore --empty --dry-run").await?;
        ensure!(
            printed["spec"]["replaces"] == format!("{old_id:x}"),
            "{printed}"
        );
        let made = test
            .kubectl(&["get", "etcdrestores,etcdbackups", "-o", "name"])
            .await?;
        ensure!(made.lines().count() == 1, "these were made: {made}");

        let said = ["backup first", "Type demo to go on", "is Ready"];
        plugin.answering(&restore, "demo").await?.expect(0, &said)?;
        ensure!(plugin.value("key").await? == "old" && demo.cluster_id().await? != old_id);

        let release = plugin
            .wait_status(&["Last restore", "etcd release"])
            .await?;
        let count = async || anyhow::Ok(std::fs::read_dir(demo.volume(0).await?)?.count());
        let before = count().await?;
        // It does nothing while the pod is unready or its report is late.
        let ask = async || {
            plugin
                .shell(&release)
                .await?
                .expect(1, &["Context: ", "--yes"])
        };
        wait("release to ask", ask).await?;
        let agree = async || plugin.ok("release --yes", &["Released"]).await;
        wait("release to act", agree).await?;
        ensure!(count().await? < before && plugin.value("key").await? == "old");
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn restarts_and_rotates_the_cas() {
    e2e::shared(async |test| {
        let plugin = Plugin::new(test)?;
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        let pod = demo.pod(0).await?.uid();
        plugin
            .fails("restart", &["does not serve", "--yes"])
            .await?;
        plugin
            .ok("restart --yes", &["Every pod has restarted"])
            .await?;
        ensure!(demo.pod(0).await?.uid() != pod, "the pod is the same");

        let certificate = demo.secret("demo-client", "tls.crt").await?;
        let rotated = plugin.json("rotate-ca --yes").await?;
        ensure!(
            rotated["status"]["tls"]["rotation"] == "Overlap",
            "{rotated}"
        );
        ensure!(demo.secret("demo-client", "tls.crt").await? != certificate);
        demo.verify(demo.writer().await?).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn replaces_a_member_and_recovers_a_lost_quorum() {
    e2e::shared(async |test| {
        let plugin = Plugin::new(test)?;
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        let (member, claim) = (demo.member_id(1).await?, demo.claim(1).await?.uid());
        // It refuses while a member is slow to answer, and a dry run tells when none is.
        let may_replace = async || {
            plugin
                .ok("replace demo-1 --dry-run", &["data-demo-1"])
                .await
        };
        wait("the others to be healthy", may_replace).await?;
        ensure!(demo.claim(1).await?.metadata.deletion_timestamp.is_none());
        plugin
            .ok("replace demo-1 --yes", &["a voter again"])
            .await?;
        ensure!(demo.member_id(1).await? != member && demo.claim(1).await?.uid() != claim);
        demo.ready().await?;
        plugin
            .ok("ctl --member demo-2 -- put key kept", &[])
            .await?;
        demo.verify(writer).await?;

        for ordinal in [0, 1] {
            demo.delete_claim(ordinal).await?;
        }
        test.kubectl(&["delete", "pods", "demo-0", "demo-1"])
            .await?;
        let said = [
            "QuorumLost",
            "A majority of the volumes is lost: rebuild from demo-2",
        ];
        let recover = plugin.wait_status(&said).await?;
        plugin.fails("replace demo-2 --yes", &["no quorum"]).await?;
        plugin
            .fails("recover --member demo-0 --yes", &["these are: demo-2"])
            .await?;
        let said = ["demo-2 at raft index", "is Ready"];
        plugin.answering(&recover, "demo").await?.expect(0, &said)?;
        ensure!(plugin.value("key").await? == "kept");
        demo.verify(demo.writer().await?).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn restores_from_a_url_or_nothing_and_reports_failures() {
    e2e::shared(async |test| {
        let (plugin, s3) = (Plugin::new(test)?, test.s3().await?);
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        let schedule = json!({"schedule": "@yearly", "store": s3.store()});
        test.request("EtcdBackupSchedule", "yearly", schedule)
            .await?;
        plugin.ok("ctl -- put key kept", &[]).await?;
        let backup = plugin.json("backup").await?;
        let url = backup["status"]["url"].as_str().context("no URL")?;

        let missing = format!("restore --from {url}.typo --yes");
        plugin
            .fails(&missing, &["the restore failed", ".typo"])
            .await?;
        plugin.ok("restore --empty --yes", &["EMPTY"]).await?;
        ensure!(plugin.value("key").await?.is_empty());
        test.kubectl(&["delete", "etcdbackups", "--all"]).await?;
        let said = [
            "the newest backup and any later changes under",
            "schedule yearly",
        ];
        plugin.ok("restore --latest --yes", &said).await?;
        ensure!(plugin.value("key").await? == "kept");

        plugin.ok("restart --yes --no-wait", &["Started"]).await?;
        plugin
            .fails("restart --yes --timeout=0", &["not done after"])
            .await?;
        plugin
            .ok("rotate-ca --yes --overlap 0s", &["no longer trusted"])
            .await?;
        let bundle = String::from_utf8(demo.secret("demo-client", "ca.crt").await?)?;
        ensure!(bundle.matches("BEGIN CERTIFICATE").count() == 1, "{bundle}");
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_status_and_replace_work_with_no_controller_and_a_dead_node() {
    e2e::exclusive(async |test| {
        let plugin = Plugin::new(test)?;
        let demo = test.ready_cluster(json!({})).await?;
        let (writer, member) = (demo.writer().await?, demo.member_id(1).await?);
        test.stop_controller().await?;
        plugin
            .wait_status(&["STALE", "the controller is down", "3 of 3"])
            .await?;
        test.power_off(demo.node(1).await?).await?;
        plugin
            .wait_status(&["last known as Ready, 2 of 3", "Leader"])
            .await?;
        plugin.fails("replace demo-0 --yes", &["no quorum"]).await?;
        plugin
            .fails("replace demo-1 --yes", &["is down", "--force"])
            .await?;
        plugin
            .ok("replace demo-1 --yes --force", &["a voter again"])
            .await?;
        ensure!(demo.member_id(1).await? != member);
        demo.verify_on(&[0, 1, 2], &writer.stop()).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_recover_does_not_wait_for_a_dead_node() {
    e2e::exclusive(async |test| {
        let plugin = Plugin::new(test)?;
        let demo = test.ready_cluster(json!({})).await?;
        plugin
            .ok("ctl --member demo-2 -- put key kept", &[])
            .await?;
        test.power_off(demo.node(0).await?).await?;
        plugin
            .wait_status(&["NodeDown", "replace demo-0 --force"])
            .await?;
        demo.lose_volume(1).await?;
        let said = [
            "QuorumLost",
            "VolumeLost",
            "bring its node back",
            "rebuild from demo-2",
        ];
        plugin.wait_status(&said).await?;
        let said = ["later data on demo-0", "serves, with"];
        let outcome = plugin.ok("recover --yes", &said).await?;
        let replace = outcome.lines().last().unwrap_or_default();
        plugin
            .answering(replace, "demo-0")
            .await?
            .expect(0, &["a voter again"])?;
        ensure!(demo.ready().await?.ready_members == 3 && plugin.value("key").await? == "kept");
        Ok(())
    });
}
