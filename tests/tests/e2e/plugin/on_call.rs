//! The questions of someone on call, asked with the plugin alone.

use e2e::go_client::GoClient;
use e2e::prelude::*;

use super::Plugin;

#[test]
fn top_tells_live_keys_from_history_and_finds_the_writer() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 2, "auth": {"enabled": true}});
        let (demo, plugin) = (test.ready_cluster(spec).await?, Plugin::new(test)?);
        let mut client = demo.client(0).await?;
        let secret = "not-to-be-shown ".repeat(6400);
        for number in 0..120 {
            let key = if number < 100 {
                "/churn/a/same".into()
            } else {
                format!("/\x1b[2Jkept/b/{number}")
            };
            call(client.put(key, secret.as_str(), None)).await?;
        }
        let storm = holds(Duration::MAX, "the storm goes on", async || {
            call(client.put("/storm/lock/1", "", None)).await.map(drop)
        });
        let (top, page) = tokio::select! {
            outcome = storm => bail!("{outcome:?}"),
            both = async { tokio::try_join!(plugin.json("top"), plugin.ok("top --prefix /churn/a/", &[])) } => both?,
        };
        let [churn, kept, storm] = [0, 1, 2].map(|at| &top["keys"]["prefixes"][at]);
        let size = |it: &Value| it.as_u64().map(|bytes| bytes / secret.len() as u64);
        ensure!(
            churn["prefix"] == "/churn/a/"
                && churn["keys"] == 1
                && size(&churn["historyBytes"]) == Some(99),
            "{top}"
        );
        ensure!(
            kept["prefix"] == r"/\u{1b}[2Jkept/b/" && size(&kept["liveBytes"]) == Some(20),
            "{top}"
        );
        ensure!(
            storm["writesPerSecond"].as_f64() > Some(0.0) && churn["writesPerSecond"] == 0.0,
            "{top}"
        );
        ensure!(
            top["keysFrom"] != demo.pod_name(demo.leader().await?),
            "{top}"
        );
        ensure!(
            top["clients"][0]["sentBytesPerSecond"].as_f64() > Some(0.0),
            "{top}"
        );
        ensure!(
            top["members"][0]["syncSeconds"].as_f64() > Some(0.0),
            "{top}"
        );
        ensure!(
            page.contains("/churn/a/same") && !page.contains("kept"),
            "{page}"
        );
        ensure!(!format!("{top}{page}").contains("not-to-be-shown"));
        Ok(())
    });
}

#[test]
fn an_alarm_that_has_cleared_is_told_with_its_prefix_also_after_a_restart() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 1, "config": {"quota-backend-bytes": "16Mi"}});
        let (demo, plugin) = (test.ready_cluster(spec).await?, Plugin::new(test)?);
        let mut client = demo.client(0).await?;
        call(client.put("/registry/pods/a", vec![0; 1 << 20], None)).await?;
        let refusal = loop {
            if let Err(refusal) = call(client.put("/greedy/s3cret", vec![0; 50_000], None)).await {
                break format!("{refusal:#}");
            }
        };
        ensure!(refusal.contains("database space exceeded"), "{refusal}");
        let words = [
            "Ready, 1 of 1",
            "writes were refused for",
            "written to /greedy/\n",
            "of the quota of 16 MiB",
        ];
        plugin.wait_status(&words).await?;
        demo.roll().await?;
        plugin.wait_status(&words).await?;
        let mut events = demo.events().await?;
        events.retain(|it| it.reason.as_deref() == Some("WritesRefused"));
        ensure!(
            events.len() == 1 && format!("{events:?}").contains("/greedy/"),
            "{events:?}"
        );
        ensure!(demo.object().await?["status"]["lastNoSpace"]["count"] == 1);
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn status_has_one_leader_and_one_member_away_at_most_throughout_rollouts() {
    e2e::shared(async |test| {
        let (demo, plugin) = (test.ready_cluster(json!({})).await?, Plugin::new(test)?);
        let (load, mut away) = (GoClient::start(&demo).await?, 0);
        let look = holds(Duration::MAX, "status is one picture", async || {
            let status = plugin.json("status").await?;
            let members = status["members"].as_array().context("no members")?;
            let count = |field: &str| members.iter().filter(|it| it[field] == true).count();
            away += usize::from(count("healthy") == 2);
            ensure!(count("leader") <= 1 && count("healthy") >= 2, "{status}");
            Ok(())
        });
        let roll = async {
            for _ in 0..4 {
                demo.roll().await?;
            }
            anyhow::Ok(())
        };
        tokio::select! {
            outcome = look => outcome?,
            outcome = roll => outcome?,
        }
        load.finish().await?;
        ensure!(away > 0, "it never looked while a member was away");
        Ok(())
    });
}

#[test]
fn protection_refuses_deletions_and_restores_until_it_is_lifted_and_repairs_go_on() {
    e2e::shared(async |test| {
        let lift = r#"--patch={"spec": {"deletionProtection": false}}"#;
        test.afterwards(&[
            "kubectl",
            "-n",
            &test.namespace,
            "patch",
            "elcluster/demo",
            "--type=merge",
            lift,
        ])?;
        let spec = json!({"clusterSize": 1, "deletionProtection": true});
        let (demo, plugin) = (test.ready_cluster(spec).await?, Plugin::new(test)?);
        let namespace = format!("namespace/{}", test.namespace);
        let mut said = String::new();
        for object in ["elcluster/demo", "pvc/data-demo-0", &namespace] {
            let refusal = test
                .kubectl(&["delete", object, "--dry-run=server"])
                .await
                .err();
            said = format!(
                "{:#}",
                refusal.with_context(|| format!("{object} may be deleted"))?
            );
            ensure!(said.contains("demo has deletionProtection"), "{said}");
        }
        plugin
            .fails("restore --empty --yes", &["has deletionProtection"])
            .await?;
        let other = test
            .create_named("other", json!({"hibernate": true}))
            .await?;
        other.delete().await?;

        // The controller deletes claims, and so does `replace`.
        super::plan::foreseen(test, &demo, json!({"storage": {"size": "1Gi"}})).await?;
        demo.resize(3).await?;
        plugin
            .ok("replace demo-1 --yes", &["on a new volume"])
            .await?;

        let (_, command) = said.split_once("run: ").context("it names no step")?;
        plugin.shell(command).await?.expect(0, &["patched"])?;
        wait("the protection to be lifted", async || {
            test.kubectl(&[
                "delete",
                "elcluster/demo",
                "pvc/data-demo-0",
                &namespace,
                "--dry-run=server",
            ])
            .await
        })
        .await
        .map(drop)
    });
}
