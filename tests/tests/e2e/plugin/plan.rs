//! What `kubectl etcd plan` says of an edit, against what the edit then does.

use std::collections::BTreeMap;

use e2e::prelude::*;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::Plugin;
use crate::support::edits::wait_reason;

type Uids = BTreeMap<String, Option<String>>;

async fn objects(demo: &Cluster) -> Result<[Uids; 2]> {
    let claims = demo
        .api::<PersistentVolumeClaim>()
        .list(&Default::default())
        .await?;
    let claims = claims.iter().map(|it| (it.name_any(), it.uid()));
    let pods = demo
        .pods()
        .await?
        .into_iter()
        .map(|it| (it.name_any(), it.uid()));
    Ok([pods.collect(), claims.collect()])
}

/// Makes the edit, checks that it does what its plan has said, and returns that plan.
pub async fn foreseen(test: &Test, demo: &Cluster, edit: Value) -> Result<Value> {
    let patch = format!("plan {} -p '{}'", demo.name, json!({"spec": edit}));
    let plan = Plugin::new(test)?.json(&patch).await?;
    let before = objects(demo).await?;
    let (mut gone, mut was_down) = ([Vec::new(), Vec::new()], false);
    demo.patch(edit.clone()).await?;
    let after = wait_within(
        Duration::from_secs(400),
        "the edit to be through",
        async || {
            let (status, now) = (demo.status().await?, objects(demo).await?);
            was_down |= !before[0].is_empty() && demo.serving().is_empty();
            for ((before, now), gone) in before.iter().zip(&now).zip(&mut gone) {
                for (name, _) in before
                    .iter()
                    .filter(|(name, uid)| now.get(*name) != Some(uid))
                {
                    if !gone.contains(name) {
                        gone.push(name.clone());
                    }
                }
            }
            let is_through = ["Ready", "Hibernated"].contains(&&*status.condition("Ready")?.reason)
                && status.tls["rotation"] != "TrustingBoth"
                && !now[1]
                    .keys()
                    .any(|it| !before[1].contains_key(it) && !now[0].contains_key(&it[5..]));
            ensure!(
                is_through && status.observed_generation == status.generation,
                "{}",
                status.text()
            );
            Ok(now)
        },
    )
    .await?;
    let [pods, claims] = gone;
    let (restarted, mut stopped): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|it| after[0].contains_key(it));
    stopped.sort_by(|a, b| b.cmp(a));
    let happened = json!({
        "started": Vec::from_iter(after[0].keys().filter(|it| !before[0].contains_key(*it))),
        "stopped": stopped,
        "restarted": restarted,
        "deletedVolumes": claims,
    });
    for (part, seen) in happened.as_object().into_iter().flatten() {
        ensure!(
            plan[part] == *seen,
            "{edit}: the plan was {plan}, but {happened}"
        );
    }
    ensure!(
        plan["interruption"].is_string() == was_down,
        "{edit}: {plan}, and it was down: {was_down}"
    );
    Ok(plan)
}

#[test]
fn what_is_refused_or_pending_is_told_and_a_rollout_names_its_field() {
    e2e::shared(async |test| {
        let (demo, plugin) = (
            test.ready_cluster(json!({"clusterSize": 1})).await?,
            Plugin::new(test)?,
        );
        let generation = demo.status().await?.generation;
        for (edit, words) in [
            (json!({"storage": {"ephemeral": true}}), "immutable"),
            (json!({"clustersize": 3}), "unknown field"),
            (json!({"config": {"heartbeat": 1}}), "ConfigRefused"),
            (
                json!({"podTemplate": {"spec": {"hostPID": true}}}),
                "PodSecurity",
            ),
            (
                json!({"serviceTemplate": {"spec": {"type": "Far"}}}),
                "refuses serviceTemplate",
            ),
            (
                json!({"tls": {"client": {"mode": "Disabled"}}}),
                "immutable",
            ),
        ] {
            plugin
                .fails(&format!("plan -p '{}'", json!({"spec": edit})), &[words])
                .await?;
        }
        let file = demo.manifest(json!({"clusterSize": 2}));
        let line = format!(
            "printf '\\xef\\xbb\\xbf%s\\r\\n' '{file}' | {}",
            plugin.line("plan -f -")
        );
        plugin
            .shell(&line)
            .await?
            .expect(0, &["Pods started:     demo-1", "not interrupted"])?;
        ensure!(
            demo.status().await?.generation == generation,
            "the plan has changed the spec"
        );

        demo.patch(json!({"paused": true, "config": {"heartbeat-interval": 150}}))
            .await?;
        wait_reason(&demo, "Ready", "Paused", "").await?;
        plugin.ok("status", &["etcd plan demo"]).await?;
        plugin
            .ok(
                "plan",
                &[
                    "Pods restarted:   demo-0",
                    "config",
                    "INTERRUPTED",
                    "while paused",
                ],
            )
            .await?;
        foreseen(test, &demo, json!({"paused": false})).await?;
        let events = demo.events().await?;
        let mut said = events.iter().filter_map(|it| it.message.as_deref());
        ensure!(
            said.any(|it| it.ends_with("demo-0, for a change of config")),
            "{events:?}"
        );
        test.kubectl(&["delete", "pvc/data-demo-0", "--wait=false"])
            .await?;
        let lost = ["Volumes deleted:  data-demo-0", "ClaimDeleted"];
        wait("the plan to know of the claim", async || {
            plugin
                .fails(r#"plan -p '{"spec": {"config": null}}'"#, &lost)
                .await
        })
        .await?;
        ensure!(
            !test
                .kubectl(&["get", "configmaps", "-oname"])
                .await?
                .contains("plan-")
        );
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn every_edit_of_the_pods_does_what_its_plan_says() {
    e2e::shared(async |test| {
        for (image, alias) in [
            (lab::etcd_image("3.7.4"), "localhost/planned:v3.7.4"),
            (lab::launcher_image(), "localhost/planned:launcher"),
        ] {
            lab::run(lab::SCRIPT, &["tag", &image, alias]).await?;
        }
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        for (turn, (field, value)) in [
            ("version", json!("3.7.4")),
            ("imageRepository", json!("localhost/planned")),
            ("launcherImage", json!("localhost/planned:launcher")),
            ("resources", json!({"requests": {"cpu": "60m"}})),
            ("config", json!({"heartbeat-interval": 150})),
            (
                "podTemplate",
                json!({"metadata": {"labels": {"team": "blue"}}}),
            ),
            ("clientGate", json!("Enabled")),
        ]
        .into_iter()
        .enumerate()
        {
            demo.move_leader(turn % 3).await?;
            let plan = foreseen(test, &demo, json!({field: value})).await?;
            ensure!(
                plan["fields"] == json!([field]) && plan["restarted"][2] == demo.pod_name(turn % 3),
                "{plan}"
            );
        }
        let down = json!({"version": "3.6.17", "imageRepository": null, "image": lab::etcd_image("3.6.17")});
        let plan = foreseen(test, &demo, down).await?;
        ensure!(
            plan["fields"] == json!(["image", "imageRepository", "version"]),
            "{plan}"
        );
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn every_other_edit_does_what_its_plan_says() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        for (edit, part, count) in [
            (
                json!({"storage": {"storageClassName": "local"}}),
                "deletedVolumes",
                3,
            ),
            (json!({"storage": {"size": "9Gi"}}), "deletedVolumes", 3),
            (json!({"clusterSize": 5}), "started", 2),
            (
                json!({"clusterSize": 3, "resources": {"requests": {"cpu": "60m"}}}),
                "stopped",
                2,
            ),
            (json!({"tls": {"caRevision": 1}}), "restarted", 3),
            (
                json!({"bootstrap": {"backup": {"name": "unheeded"}}, "dnsCacheTime": "1s"}),
                "restarted",
                0,
            ),
            (json!({"hibernate": true}), "stopped", 3),
            (json!({"hibernate": false}), "started", 3),
            (json!({"auth": {"enabled": true}}), "restarted", 0),
        ] {
            let plan = foreseen(test, &demo, edit).await?;
            ensure!(plan[part].as_array().map(Vec::len) == Some(count), "{plan}");
        }
        demo.verify(writer).await
    });
}
