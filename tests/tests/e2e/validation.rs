//! Bad input is refused at apply, with the field and the limit.

use e2e::prelude::*;
use kube::api::{Patch, PatchParams};

/// Applies the manifest as a dry run, and returns what would be stored.
async fn try_apply(cluster: &Cluster, manifest: Value) -> Result<Value> {
    let params = PatchParams::apply("test")
        .force()
        .dry_run()
        .validation_strict();
    Ok(cluster
        .objects()
        .patch(&cluster.name, &params, &Patch::Apply(manifest))
        .await?
        .data)
}

async fn ensure_refused(cluster: &Cluster, cases: &[(Value, &[&str])]) -> Result<()> {
    let mut wrong = Vec::new();
    for (spec, words) in cases {
        match try_apply(cluster, cluster.manifest(spec.clone())).await {
            Ok(_) => wrong.push(format!("{spec} was accepted")),
            Err(error) if words.iter().all(|word| error.to_string().contains(word)) => {}
            Err(error) => wrong.push(format!("the refusal of {spec} lacks {words:?}: {error}")),
        }
    }
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

#[test]
fn size_defaults_to_three_and_keeps_to_its_range() {
    e2e::shared(async |test| {
        let demo = test.cluster("demo");
        let mut bare = demo.manifest(json!({}));
        ensure!(try_apply(&demo, bare.clone()).await?["spec"]["clusterSize"] == 3);
        bare.as_object_mut()
            .context("not an object")?
            .remove("spec");
        ensure!(try_apply(&demo, bare).await?["spec"]["clusterSize"] == 3);
        for size in [1, 9] {
            try_apply(&demo, demo.manifest(json!({"clusterSize": size}))).await?;
        }
        let range: &[&str] = &["clusterSize", "1 to 9"];
        let cases = [
            (
                json!({"clusterSize": 0}),
                &["clusterSize", "1 to 9", "hibernate"][..],
            ),
            (json!({"clusterSize": -1}), range),
            (json!({"clusterSize": 10}), range),
            (json!({"clusterSize": "three"}), range),
            (json!({"clusterSize": "3"}), range),
            (
                json!({"clusterSize": 2, "storage": {"ephemeral": true}}),
                &["ephemeral", "at least 3"],
            ),
        ];
        ensure_refused(&demo, &cases).await
    });
}

#[test]
fn bad_fields_are_refused() {
    e2e::shared(async |test| {
        let demo = test.cluster("demo");
        for version in ["3.5.26", "3.6.6", "3.7.1"] {
            try_apply(&demo, demo.manifest(json!({"version": version}))).await?;
        }
        for span in [
            "30d",
            "2W",
            "1d 12h",
            "1.5h",
            "90 Minutes",
            "30s1h",
            "never",
        ] {
            try_apply(&demo, demo.manifest(json!({"deadMemberTimeout": span}))).await?;
        }
        let memory = json!({"requests": {"memory": "2Gi"}, "limits": {"memory": "1Gi"}});
        let cases = [
            (json!({"version": "3.5.25"}), &["version", "3.5.26"][..]),
            (json!({"version": "3.6.5"}), &["version", "3.6.6"]),
            (json!({"version": "3.7.0"}), &["version", "3.7.1"]),
            (json!({"version": "3.4.37"}), &["version", "3.5"]),
            (json!({"version": "v3.6.17"}), &["version", "three numbers"]),
            (json!({"version": "3.6"}), &["version", "such as 3.6.17"]),
            (json!({"version": "3.6.17-rc"}), &["version"]),
            (
                json!({"deadMemberTimeout": "10M"}),
                &["deadMemberTimeout", "such as 10m"],
            ),
            (
                json!({"deadMemberTimeout": "0d 4s"}),
                &["deadMemberTimeout", "at least 5s"],
            ),
            (json!({"version": "latest"}), &["version", "three numbers"]),
            (
                json!({"storage": {"size": "lots"}}),
                &["storage.size", "quantity"],
            ),
            (
                json!({"storage": {"size": "-1Gi"}}),
                &["storage.size", "at least"],
            ),
            (
                json!({"storage": {"size": "8m"}}),
                &["storage.size", "at least"],
            ),
            (
                json!({"storage": {"storageClassName": "Fast Disk"}}),
                &["storageClassName"],
            ),
            (
                json!({"resources": {"limits": {"cpu": "fast"}}}),
                &["limits.cpu", "quantity"],
            ),
            (
                json!({"resources": memory}),
                &["requests.memory", "limits.memory"],
            ),
            (json!({"image": "etcd:v3.6.17"}), &["image", "version"]),
            (
                json!({"imageRepository": "etcd:v3.6.17"}),
                &["imageRepository", "tag"],
            ),
            (json!({"launcherImage": "a b"}), &["launcherImage"]),
            (
                json!({"deletionPolicy": "Keep"}),
                &["deletionPolicy", "KeepVolumes"],
            ),
            (
                json!({"deadMemberTimeout": "soon"}),
                &["deadMemberTimeout", "Never"],
            ),
            (
                json!({"tls": {"peer": {"mode": "Provided"}}}),
                &["secretName"],
            ),
            (json!({"clustersize": 3}), &["clustersize"]),
        ];
        ensure_refused(&demo, &cases).await
    });
}

#[test]
fn a_name_must_suit_the_derived_objects() {
    e2e::shared(async |test| {
        for (name, word) in [
            ("a.b", "Service"),
            ("1st", "Service"),
            (&"x".repeat(53), "52"),
        ] {
            ensure_refused(
                &test.cluster(name),
                &[(json!({}), &["metadata.name", word])],
            )
            .await?;
        }
        let longest = test
            .create_named(&"x".repeat(52), json!({"clusterSize": 1}))
            .await?;
        longest.resize(1).await?;
        longest.resize(2).await?;
        longest.verify(longest.writer().await?).await
    });
}

#[test]
fn edits_that_cannot_be_carried_out_are_refused() {
    e2e::shared(async |test| {
        let storage = json!({"size": "1Gi", "storageClassName": Cluster::MANUAL_CLASS});
        let spec = json!({"clusterSize": 1, "version": "3.7.4", "storage": storage});
        let demo = test.create(spec.clone()).await?;
        let with = |field: &str, value: Value| {
            let mut spec = spec.clone();
            spec[field] = value;
            spec
        };
        let cases = [
            (
                with("tls", json!({"client": {"issuerRef": {"name": "ca"}}})),
                &["tls.client.mode", "immutable"][..],
            ),
            (
                with("tls", json!({"peer": {"mode": "Disabled"}})),
                &["tls.peer.mode", "immutable"],
            ),
            (with("version", json!("3.5.36")), &["version", "down"]),
        ];
        ensure_refused(&demo, &cases).await?;
        for replicas in ["--replicas=0", "--replicas=10"] {
            let scaled = test.kubectl(&["scale", "etcdcluster/demo", replicas]).await;
            ensure!(
                scaled
                    .as_ref()
                    .is_err_and(|it| it.to_string().contains("1 to 9")),
                "{scaled:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_number_in_place_of_text_is_told_what_to_write() {
    e2e::shared(async |test| {
        for (spec, words) in [
            (json!({"version": 3.6}), "three numbers, such as 3.6.17"),
            (json!({"deadMemberTimeout": 600}), "with its unit"),
            (json!({"resources": {"requests": {"cpu": 0.5}}}), "500m"),
        ] {
            let refusal = test.apply(test.cluster("demo").manifest(spec)).await.err();
            let refusal = refusal.context("it was accepted")?.to_string();
            ensure!(refusal.contains(words), "{refusal}");
        }
        Ok(())
    });
}
