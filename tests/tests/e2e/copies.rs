//! A cluster whose objects and volumes are copied to another namespace.

use e2e::prelude::*;

use crate::support::disk::halt;
use crate::support::load::record_writes;

/// As a backup tool does it: without status, owners or anything else that the server fills in.
async fn copy_objects(test: &Test, kinds: &str, to: &str) -> Result<()> {
    let mut list: Value = serde_json::from_str(&test.kubectl(&["get", kinds, "-o=json"]).await?)?;
    let items = list["items"].as_array_mut().context("no list")?;
    items.retain(|it| it["metadata"]["name"].to_string().contains("demo"));
    for item in items {
        let old = item["metadata"].take();
        let mut annotations = old["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|key, _| key.starts_with("etcdlauncher.io/"));
        item["metadata"] =
            json!({"name": old["name"], "labels": old["labels"], "annotations": annotations});
        let fields = item.as_object_mut().context("no object")?;
        fields.remove("status");
        if item["kind"] == "PersistentVolumeClaim" {
            item["spec"]["volumeName"] = Value::Null;
        }
    }
    lab::run_with_input(
        "kubectl",
        &["-n", to, "create", "-f", "-"],
        &list.to_string(),
    )
    .await
    .map(drop)
}

async fn keeps_to_itself(test: &Test, size: usize, mode: &str) -> Result<()> {
    for pod in 0..size {
        test.cluster("demo").provide_volume(pod).await?;
    }
    let spec = json!({
        "clusterSize": size,
        "storage": {"storageClassName": Cluster::MANUAL_CLASS},
        "tls": {"client": {"mode": mode}, "peer": {"mode": mode}},
    });
    let demo = test.ready_cluster(spec).await?;
    let copied = record_writes(&demo, 5).await?;
    demo.verify_record(&copied).await?;
    let namespace = format!("{}-copy", test.namespace);
    lab::kubectl(&["create", "namespace", &namespace]).await?;
    test.afterwards(&["kubectl", "delete", "namespace", &namespace, "--wait=false"])?;
    let copy = demo.namesake_in(&namespace);
    for pod in 0..size {
        copy.provide_copy(pod, &halt(&demo, pod).await?.files.data())
            .await?;
        demo.wait_voters(size).await?;
    }
    let (id, writer) = (demo.ready().await?.cluster_id, demo.writer().await?);
    copy_objects(
        test,
        "secrets,configmaps,persistentvolumeclaims",
        &namespace,
    )
    .await?;
    copy_objects(test, "etcdclusters", &namespace).await?;

    copy.wait_status_says(&["Copied", &test.namespace, "kubectl etcd recover demo"])
        .await?;
    let restore = json!({
        "apiVersion": "etcdlauncher.io/v1alpha1", "kind": "EtcdRestore", "metadata": {"name": "own"},
        "spec": {"clusterName": "demo", "replaces": id, "source": {"type": "Survivor"}},
    });
    for pod in 0..size {
        let log = wait("the launcher to say so", async || {
            let log = copy.logs(pod).await?;
            ensure!(log.contains("is a copy"), "{log}");
            Ok(log)
        })
        .await?;
        ensure!(
            !log.contains("started etcd"),
            "pod {pod} of the copy ran etcd"
        );
    }
    lab::run_with_input(
        "kubectl",
        &["-n", &namespace, "create", "-f", "-"],
        &restore.to_string(),
    )
    .await?;
    ensure!(
        copy.ready().await?.cluster_id != id,
        "the copy has the original's ID"
    );
    let last = copied.acknowledged.last().context("no write")?;
    ensure!(
        call(copy.any_client().await?.get(&*last.key, None))
            .await?
            .count()
            == 1
    );
    ensure!(demo.ready().await?.cluster_id == id);
    for pod in 0..size {
        // etcd logs each peer that connects under a cluster ID of its own, or as a member it knows.
        let log = demo.logs(pod).await?;
        let (_, since) = log.rsplit_once("started etcd").context("no start")?;
        ensure!(
            !since.contains("cluster ID mismatch"),
            "the copy reached pod {pod}"
        );
    }
    demo.verify(writer).await
}

#[test]
fn a_copy_never_talks_to_the_original_and_can_be_made_a_cluster_of_its_own() {
    e2e::shared(async |test| keeps_to_itself(test, 2, "Disabled").await);
}

#[test]
#[ignore = "long: make test-long"]
fn a_copy_under_tls_says_that_it_is_one() {
    e2e::shared(async |test| keeps_to_itself(test, 3, "Managed").await);
}
