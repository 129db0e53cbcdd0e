//! Deleting an EtcdCluster, and creating one where another has been.

use e2e::prelude::*;

use crate::support::edits::{uids, wait_reason};
use crate::support::load::record_writes;

async fn written(test: &Test, spec: Value) -> Result<(Cluster, e2e::Record)> {
    let demo = test.ready_cluster(spec).await?;
    let record = record_writes(&demo, 10).await?;
    Ok((demo, record))
}

const CLAIM_AND_CA: [&str; 2] = ["persistentvolumeclaim/data-demo-0", "secret/demo-ca"];

/// The cluster's objects, and whether the garbage collector may yet delete any of them.
async fn objects(test: &Test) -> Result<(Vec<String>, bool)> {
    let kinds = "pvc,secrets,statefulsets,services,configmaps,pdb,pods";
    let get = [
        "get",
        kinds,
        "-l",
        "etcdlauncher.io/cluster=demo",
        "-o=json",
    ];
    let list: Value = serde_json::from_str(&test.kubectl(&get).await?)?;
    let (mut names, mut may_go) = (Vec::new(), false);
    for object in list["items"].as_array().context("no list")? {
        let (kind, meta) = (object["kind"].as_str(), &object["metadata"]);
        let (kind, name) = kind.zip(meta["name"].as_str()).context("no name")?;
        names.push(format!("{}/{name}", kind.to_lowercase()));
        may_go |= !meta["deletionTimestamp"].is_null()
            || (kind != "Pod" && !meta["ownerReferences"].is_null());
    }
    Ok((names, may_go))
}

/// Waits until exactly these objects are left, and are there to stay.
async fn wait_for_only(test: &Test, kept: &[&str]) -> Result<()> {
    wait(&format!("only {kept:?} to remain"), async || {
        let (left, may_go) = objects(test).await?;
        ensure!(left == kept, "these remain: {left:?}");
        ensure!(!may_go, "some have an owner, or are being deleted");
        Ok(())
    })
    .await
}

/// Deletes the resource as soon as status has observed the edit.
async fn delete_after(demo: &Cluster, edit: Value) -> Result<()> {
    demo.patch(edit).await?;
    e2e::wait_closely("the edit to be observed", async || {
        let status = demo.status().await?;
        ensure!(status.observed_generation == status.generation);
        Ok(())
    })
    .await?;
    demo.objects()
        .delete(&demo.name, &Default::default())
        .await?;
    Ok(())
}

#[test]
#[ignore = "long: make test-long"]
fn a_policy_that_was_observed_holds_while_paused_hibernated_or_refused() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 1, "deletionPolicy": "Delete"});
        let (demo, record) = written(test, spec.clone()).await?;
        for (state, reason) in [
            (json!({"paused": true}), "Paused"),
            (
                json!({"hibernate": true, "config": {"no-such-flag": 1}}),
                "ConfigRefused",
            ),
        ] {
            demo.patch(state).await?;
            demo.wait_status_says(&[reason]).await?;
            delete_after(&demo, json!({"deletionPolicy": "KeepVolumes"})).await?;
            wait_for_only(test, &CLAIM_AND_CA).await?;
            demo.create(spec.clone()).await?;
            demo.ready().await?;
        }

        let ((all, _), pods) = (objects(test).await?, uids(&demo).await?);
        delete_after(
            &demo,
            json!({"paused": true, "deletionPolicy": "KeepRunning"}),
        )
        .await?;
        wait_for_only(test, &Vec::from_iter(all.iter().map(String::as_str))).await?;
        demo.verify_record(&record).await?;
        ensure!(uids(&demo).await? == pods, "the pod was replaced");

        let paused = json!({"clusterSize": 1, "paused": true, "deletionPolicy": "KeepRunning"});
        demo.create(paused).await?;
        delete_after(&demo, json!({"deletionPolicy": "Delete"})).await?;
        wait_for_only(test, &[]).await
    });
}

/// Has the API server refuse the controller's changes to this test's claims, and returns the
/// kinds of the objects that do so. They have the namespace's name.
async fn refuse_claim_updates(test: &Test) -> Result<String> {
    const CONTROLLER: &str = "system:serviceaccount:etcd-system:etcd-controller";
    let name = &test.namespace;
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let both = "validatingadmissionpolicies,validatingadmissionpolicybindings";
    test.afterwards(&["kubectl", "delete", "--ignore-not-found", both, name])?;
    let claims = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["persistentvolumeclaims"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [claims]},
        "validations": [{"expression": format!("request.userInfo.username != '{CONTROLLER}'"), "message": "claims are frozen"}],
    });
    let binding = json!({
        "policyName": name,
        "validationActions": ["Deny"],
        "matchResources": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}},
    });
    test.apply(object("ValidatingAdmissionPolicy", policy))
        .await?;
    test.apply(object("ValidatingAdmissionPolicyBinding", binding))
        .await?;
    wait("the policy to be enforced", async || {
        let label = [
            "label",
            "pvc/data-demo-0",
            "a=b",
            "--dry-run=server",
            "--as",
            CONTROLLER,
        ];
        let refusal = test.kubectl(&label).await.err().context("it is not")?;
        ensure!(refusal.to_string().contains("claims are frozen"), refusal);
        Ok(both.to_owned())
    })
    .await
}

#[test]
fn a_policy_is_not_observed_while_a_write_for_it_fails() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 1, "deletionPolicy": "Delete"});
        let demo = test.ready_cluster(spec).await?;
        let kinds = refuse_claim_updates(test).await?;
        demo.patch(json!({"deletionPolicy": "KeepVolumes"})).await?;
        let status = wait("status to show the refusal", async || {
            let status = demo.status().await?;
            ensure!(status.text().contains("claims are frozen"), status.text());
            Ok(status)
        })
        .await?;
        ensure!(
            status.observed_generation < status.generation && !status.is("Ready"),
            "status has run ahead: {status:?}"
        );
        lab::kubectl(&["delete", &kinds, &test.namespace]).await?;
        wait_reason(&demo, "Ready", "Ready", "").await?;
        demo.delete().await?;
        wait_for_only(test, &CLAIM_AND_CA).await
    });
}

/// Runs `kubectl replace --force`, which deletes the resource and creates it again at once.
async fn replace_by_force(test: &Test, name: &str, spec: Value, times: usize) -> Result<()> {
    let policy = &spec["deletionPolicy"];
    let keeps_data =
        policy == "KeepRunning" || (policy == "KeepVolumes" && spec["storage"].is_null());
    let cluster = test.create_named(name, spec.clone()).await?;
    let manifest = cluster.manifest(spec).to_string();
    let replace = ["-n", &test.namespace, "replace", "--force", "-f", "-"];
    let mut id = cluster.ready().await?.cluster_id;
    for round in 1..=times {
        let record = record_writes(&cluster, 1).await?;
        lab::run_with_input("kubectl", &replace, &manifest).await?;
        let earlier = std::mem::replace(&mut id, cluster.ready().await?.cluster_id);
        ensure!(
            (earlier == id) == keeps_data,
            "in round {round}, {name} went from {earlier:?} to {id:?}"
        );
        if keeps_data {
            cluster.verify_record(&record).await?;
        }
    }
    cluster.verify(cluster.writer().await?).await
}

#[test]
#[ignore = "long: make test-long"]
fn a_forced_replace_ends_ready_under_every_policy() {
    e2e::shared(async |test| {
        let spec = |policy| json!({"clusterSize": 1, "deletionPolicy": policy});
        tokio::try_join!(
            replace_by_force(test, "delete", spec("Delete"), 5),
            replace_by_force(test, "volumes", spec("KeepVolumes"), 2),
            replace_by_force(test, "running", spec("KeepRunning"), 2),
        )
        .map(drop)
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_forced_replace_of_three_members_never_joins_the_earlier_pods() {
    e2e::shared(async |test| {
        let scratch = json!({"deletionPolicy": "KeepVolumes", "storage": {"ephemeral": true}});
        tokio::try_join!(
            replace_by_force(test, "delete", json!({"deletionPolicy": "Delete"}), 5),
            replace_by_force(test, "scratch", scratch, 3),
        )
        .map(drop)
    });
}

#[test]
#[ignore = "long: make test-long"]
fn the_data_returns_at_any_size() {
    e2e::shared(async |test| {
        let (demo, record) = written(test, json!({})).await?;
        for size in [3, 5, 1] {
            demo.delete().await?;
            demo.create(json!({"clusterSize": size})).await?;
            demo.resize(size).await?;
            demo.verify_record(&record).await?;
        }
        demo.verify(demo.writer().await?).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn the_data_returns_at_size_one_without_claim_zero() {
    e2e::shared(async |test| {
        let (demo, record) = written(test, json!({})).await?;
        let (member, claim) = (demo.member_id(0).await?, demo.claim(0).await?.metadata.uid);
        demo.delete().await?;
        demo.delete_claim(0).await?;
        demo.wait_claim_gone(0, claim).await?;
        demo.create(json!({"clusterSize": 1})).await?;
        demo.resize(1).await?;
        ensure!(
            demo.member_id(0).await? != member,
            "an empty volume ran under the old ID"
        );
        demo.verify_record(&record).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn deleting_the_claims_too_gives_a_fresh_cluster() {
    e2e::shared(async |test| {
        let (demo, record) = written(test, json!({})).await?;
        demo.delete().await?;
        test.kubectl(&["delete", "pvc", "-l", "etcdlauncher.io/cluster=demo"])
            .await?;
        demo.create(json!({})).await?;
        demo.ready().await?;
        let old = &record.acknowledged[0];
        ensure!(
            demo.cluster_id().await? != old.cluster_id,
            "the cluster ID is the old one"
        );
        ensure!(
            call(demo.any_client().await?.get(old.key.as_str(), None))
                .await?
                .kvs()
                .is_empty()
        );
        demo.verify(demo.writer().await?).await
    });
}

#[test]
fn another_tools_claim_is_refused_by_name() {
    e2e::shared(async |test| {
        test.apply(json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "data-demo-1", "labels": {"app": "other"}},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        }))
        .await?;
        let demo = test.cluster("demo");
        let before = demo.claim(1).await?.metadata;
        demo.create(json!({})).await?;
        ensure!(!demo.wait_status_says(&["data-demo-1"]).await?.is("Ready"));

        // A refused cluster delays no other.
        test.create_named("sound", json!({"clusterSize": 1}))
            .await?
            .ready()
            .await?;
        ensure!(
            demo.pods().await?.is_empty(),
            "pods were started over the claim"
        );
        ensure!(
            demo.claim(1).await?.metadata == before,
            "the claim was changed"
        );
        Ok(())
    });
}

#[test]
fn the_delete_policy_leaves_nothing() {
    e2e::shared(async |test| {
        let demo = test
            .ready_cluster(json!({"clusterSize": 1, "deletionPolicy": "Delete"}))
            .await?;
        demo.claim(0).await?;
        demo.delete().await?;
        wait_for_only(test, &[]).await
    });
}

#[test]
fn the_keep_running_policy_leaves_the_cluster_serving() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 1, "deletionPolicy": "KeepRunning"});
        let demo = test.ready_cluster(spec.clone()).await?;
        let (writer, pod) = (demo.writer().await?, demo.pod(0).await?.metadata.uid);
        test.kubectl(&["delete", "etcdcluster", "demo"]).await?;
        writer.wait_for_writes(60).await?;
        demo.create(spec).await?;
        demo.ready().await?;
        ensure!(
            demo.pod(0).await?.metadata.uid == pod,
            "the pod was replaced"
        );
        demo.verify(writer).await
    });
}
