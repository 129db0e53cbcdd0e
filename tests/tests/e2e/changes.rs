//! Edits that go wrong, and edits that stop a cluster or its controller on purpose.

use e2e::prelude::*;

use crate::support::edits::{ensure_refused, uids, wait_reason};

fn pod(spec: Value) -> Value {
    json!({"podTemplate": {"spec": spec}})
}

#[test]
fn a_change_that_cannot_work_costs_no_pod() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        let before = uids(&demo).await?;
        let ours = json!({"metadata": {"labels": {"etcdlauncher.io/cluster": "other"}}});
        for (edit, words) in [
            (json!({"config": {"data-dir": "/tmp"}}), "config.data-dir"),
            (
                json!({"config": {"force-new-cluster": true}}),
                "config.force-new-cluster",
            ),
            (json!({"podTemplate": ours}), "podTemplate.metadata.labels"),
            (
                json!({"serviceTemplate": {"spec": {"selector": {"a": "b"}}}}),
                "spec.selector",
            ),
            (pod(json!({"hostNetwork": true})), "spec.hostNetwork"),
            (
                pod(json!({"containers": [{"name": "etcd", "args": ["x"]}]})),
                "args of the container etcd",
            ),
            (
                pod(json!({"volumes": [{"name": "data", "emptyDir": {}}]})),
                "a volume named",
            ),
        ] {
            ensure_refused(&demo, edit, words).await?;
        }

        let service = json!({"serviceTemplate": {"spec": {"sessionAffinity": "Sometimes"}}});
        let etcd = json!({"name": "etcd", "readinessProbe": {"httpGet": {"path": "/"}}});
        let template = "TemplateRefused";
        for (edit, reason, words) in [
            (
                json!({"config": {"hartbeat-interval": 200}}),
                "ConfigRefused",
                "hartbeat-interval",
            ),
            (
                pod(json!({"toleration": []})),
                template,
                "podTemplate.spec.toleration",
            ),
            (
                pod(json!({"containers": [etcd]})),
                template,
                "readinessProbe",
            ),
            (
                pod(json!({"containers": [{"name": "bare"}]})),
                template,
                "the API server",
            ),
            (
                pod(json!({"securityContext": {"runAsUser": 0}})),
                template,
                "PodSecurity",
            ),
            (
                pod(json!({"priorityClassName": "absent"})),
                template,
                "PriorityClass",
            ),
            (service, template, "Sometimes"),
        ] {
            demo.patch(edit).await?;
            wait_reason(&demo, "Degraded", reason, words).await?;
            demo.patch(json!({"config": null, "podTemplate": null, "serviceTemplate": null}))
                .await?;
        }

        // What needs no new template goes on meanwhile.
        demo.patch(json!({"clusterSize": 2, "config": {"absent": 1}}))
            .await?;
        demo.wait_voters(2).await?;
        demo.patch(json!({"config": null})).await?;
        demo.ready().await?;
        ensure!(uids(&demo).await?[..1] == before, "the pod was replaced");
        demo.verify_no_restarts().await
    });
}

#[test]
fn a_bad_image_or_setting_stops_at_one_pod_and_a_revert_heals_it() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let writer = demo.writer().await?;
        for (edit, words) in [
            (
                json!({"imageRepository": "localhost/absent"}),
                "cannot be pulled",
            ),
            (
                pod(
                    json!({"containers": [{"name": "etcd", "env": [{"name": "GOMEMLIMIT", "value": "much"}]}]}),
                ),
                "GOMEMLIMIT",
            ),
        ] {
            let before = uids(&demo).await?;
            demo.patch(edit).await?;
            wait_reason(&demo, "Degraded", "MemberUnhealthy", words).await?;
            writer.wait_for_writes(40).await?;
            demo.patch(json!({"imageRepository": null, "podTemplate": null}))
                .await?;
            demo.ready().await?;
            let after = uids(&demo).await?;
            let replaced: Vec<_> = (0..3).filter(|it| before[*it] != after[*it]).collect();
            ensure!(
                replaced.len() == 1,
                "these pods were replaced: {replaced:?}"
            );
            demo.allow_restarts(replaced[0]);
        }
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_paused_cluster_is_only_watched_and_a_hibernated_one_keeps_its_members() {
    e2e::shared(async |test| {
        let scratch = json!({"hibernate": true, "storage": {"ephemeral": true}});
        let refusal = test
            .create_named("scratch", scratch)
            .await
            .err()
            .context("accepted")?;
        ensure!(
            format!("{refusal:#}").contains("hibernate cannot"),
            "{refusal:#}"
        );

        let demo = test
            .ready_cluster(json!({"deadMemberTimeout": "5s"}))
            .await?;
        let writer = demo.writer().await?;
        let (members, pods) = (demo.members().await?, uids(&demo).await?);
        demo.patch(json!({"paused": true, "hibernate": true}))
            .await?;
        wait_reason(&demo, "Ready", "Paused", "").await?;
        demo.move_leader(2).await?;
        demo.wait_status("the new leader", |it| {
            it.leader.as_deref() == Some("demo-2")
        })
        .await?;
        ensure!(uids(&demo).await? == pods, "a paused cluster was changed");

        demo.patch(json!({"paused": false})).await?;
        wait_reason(&demo, "Ready", "Hibernated", "").await?;
        ensure!(demo.pods().await?.is_empty(), "pods remain");
        ensure!(
            demo.status().await?.members.len() == 3,
            "status lost the members"
        );

        // Pod 0 alone would never reach the quorum that the shrink needs.
        demo.patch(json!({"hibernate": false, "clusterSize": 1}))
            .await?;
        demo.resize(1).await?;
        ensure!(
            demo.members().await? == members[..1],
            "pod 0 is another member"
        );
        demo.verify(writer).await
    });
}

#[test]
fn ephemeral_storage_gets_a_quota_that_fits_its_limit() {
    e2e::shared(async |test| {
        let storage = json!({"ephemeral": true, "size": "1448M"});
        let demo = test.create(json!({"storage": storage})).await?;
        let flags = wait("etcd to run", async || demo.etcd(0).await?.arguments()).await?;
        ensure!(
            flags.contains(&"--quota-backend-bytes=400000000".into()),
            "{flags:?}"
        );
        ensure_refused(&demo, json!({"storage": {"size": "1G"}}), "lowered").await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_the_second_of_two_drains_waits_and_a_lone_member_holds_up_none() {
    e2e::exclusive(async |test| {
        // A pod on a local volume stays away until its node is uncordoned.
        let demo = test
            .create(json!({"storage": {"storageClassName": "local"}}))
            .await?;
        let lone = test.create_named("lone", json!({"clusterSize": 1})).await?;
        tokio::try_join!(demo.ready(), lone.ready())?;
        let writer = demo.writer().await?;
        let (before, lone_before) = (uids(&demo).await?, uids(&lone).await?);
        let first = lone.node(0).await?;
        let nodes = [first, first % 3 + 1];
        let drain = async |node: usize| test.drain(node).await.map(|()| node);
        let drains = nodes.map(|node| Box::pin(drain(node)));
        let (drained, _, mut rest) = futures::future::select_all(drains).await;
        let mut second = rest.pop().context("there were two")?;
        tokio::select! {
            outcome = &mut second => bail!("the second drain did not wait: {outcome:?}"),
            // kubectl asks again every 5 s, and these take 6 s.
            outcome = writer.wait_for_writes(120) => outcome?,
        }
        ensure!(demo.serving().len() == 2, "{:?} serve", demo.serving());
        test.uncordon(drained?).await?;
        test.uncordon(second.await?).await?;
        tokio::try_join!(demo.ready(), lone.ready())?;
        let after = uids(&demo).await?;
        ensure!((0..3).filter(|it| before[*it] != after[*it]).count() == 2);
        ensure!(
            uids(&lone).await? != lone_before,
            "the lone member was not drained"
        );
        demo.verify(writer).await
    });
}
