//! What an EtcdRestore says when things are deleted just as it switches.

use e2e::Status;
use e2e::prelude::*;

use super::*;

const SWITCHES_TO: &str = "etcdlauncher.io/switches-to";

/// Has the API server refuse this namespace's writes for which the CEL `condition` holds, and
/// waits until it refuses `probe`.
async fn refuse(test: &Test, resources: &[&str], condition: &str, probe: Value) -> Result<()> {
    let (name, version) = (&test.namespace, "admissionregistration.k8s.io/v1");
    let kinds = "validatingadmissionpolicies,validatingadmissionpolicybindings";
    test.afterwards(&["kubectl", "delete", "--ignore-not-found", kinds, name])?;
    let rule = json!({
        "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources,
    });
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": format!("!({condition})"), "message": "held by the test"}],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (kind, spec) in [
        ("ValidatingAdmissionPolicy", policy),
        ("ValidatingAdmissionPolicyBinding", binding),
    ] {
        let object =
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        test.apply(object).await?;
    }
    wait("the policy to take effect", async || {
        let args = ["-n", name, "create", "--dry-run=server", "-f", "-"];
        let tried = lab::run_with_input("kubectl", &args, &probe.to_string()).await;
        let refusal = format!("{:#}", tried.err().context("the probe was admitted")?);
        ensure!(refusal.contains("held by the test"), "{refusal}");
        Ok(())
    })
    .await
}

pub async fn hold_the_switch(test: &Test) -> Result<()> {
    let switches =
        r#"object.?data.orValue({}).exists(key, object.data[key].contains('"switched":true'))"#;
    let probe = json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": "probe"}, "data": {"any": r#""switched":true"#},
    });
    refuse(test, &["configmaps"], switches, probe).await
}

pub async fn release_the_switch(test: &Test) -> Result<()> {
    let binding = [
        "delete",
        "validatingadmissionpolicybinding",
        &test.namespace,
    ];
    test.kubectl(&binding).await.map(drop)
}

/// Returns the new cluster's ID once it serves, while the restore's status has no word of it.
async fn switch_untold(test: &Test, name: &str) -> Result<String> {
    let demo = test.cluster("demo");
    let old = pin(&demo).await?;
    ask(test, name, json!({"type": "Empty"})).await?;
    let has_switched = |it: &Status| it.is("Available") && it.cluster_id.as_ref() != Some(&old);
    demo.wait_status("the new cluster", has_switched).await?;
    let status = test.resources(KIND).get(name).await?.data["status"].take();
    ensure!(status["clusterId"].is_null(), "it was told: {status}");
    pin(&demo).await
}

async fn admits(test: &Test, name: &str, reason: &str, id: &str) -> Result<()> {
    let status = ended(test, name).await?;
    ensure!(
        status["clusterId"] == id
            && says(&status, "Failed", reason, id)
            && !status.to_string().contains("nothing was replaced"),
        "{name} has made cluster {id}, and says {status}"
    );
    Ok(())
}

#[test]
fn a_restore_that_has_switched_says_so_though_the_roster_or_the_cluster_is_deleted() {
    e2e::shared(async |test| {
        // As if the controller crashed each time that it was about to tell.
        let tells = "object.?status.?clusterId.hasValue() && object.status.phase != 'Failed' || \
            object.metadata.?annotations[?'etcdlauncher.io/outcome'].orValue('').contains('Succeeded')";
        let probe = json!({
            "apiVersion": "etcdlauncher.io/v1alpha1", "kind": KIND,
            "metadata": {"name": "probe", "annotations": {"etcdlauncher.io/outcome": "Succeeded"}},
            "spec": {"clusterName": "demo", "replaces": "ab", "source": {"type": "Empty"}},
        });
        let demo = test.create(json!({"clusterSize": 1})).await?;
        refuse(test, &["etcdrestores", "etcdrestores/status"], tells, probe).await?;
        demo.ready().await?;

        let first = switch_untold(test, "first").await?;
        test.kubectl(&["delete", "configmap", "demo-roster"])
            .await?;
        admits(test, "first", "Superseded", &first).await?;
        demo.ready().await?;

        let second = switch_untold(test, "second").await?;
        demo.delete().await?;
        admits(test, "second", "ClusterNotFound", &second).await
    });
}

#[test]
fn a_switch_that_was_never_written_is_withdrawn_and_the_restore_goes_on() {
    e2e::shared(async |test| {
        let demo = test.create(json!({"clusterSize": 1})).await?;
        hold_the_switch(test).await?;
        demo.ready().await?;
        let before = write_some(&demo).await?;
        ask(test, "held", json!({"type": "Empty"})).await?;
        let noted = async || {
            let annotations = test.resources(KIND).get("held").await?.metadata.annotations;
            let id = annotations.and_then(|mut it| it.remove(SWITCHES_TO));
            id.filter(|id| !id.is_empty()).context("no switch is noted")
        };
        let first = wait("the switch to begin", noted).await?;

        // A seed that is going holds the switch up.
        demo.delete_pod(0).await?;
        let second = wait("another order's switch to begin", async || {
            let id = noted().await?;
            ensure!(id != first, "the first order still stands");
            Ok(id)
        })
        .await?;
        ensure!(missing(&demo, &before).await? == 0, "the data was replaced");
        release_the_switch(test).await?;
        ensure!(succeeded(test, "held").await?["clusterId"] == second);
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_a_pod_leaves_the_service_before_it_runs_a_learner() {
    e2e::exclusive(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 2})).await?;
        let (began, mut left) = (jiff::Timestamp::now(), [None; 2]);
        ask(test, "empty", json!({"type": "Empty"})).await?;
        let follow = async {
            loop {
                let serving = demo.serving();
                for (pod, at) in left.iter_mut().enumerate() {
                    if serving.iter().all(|it| it.0 != pod) {
                        at.get_or_insert_with(jiff::Timestamp::now);
                    }
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            outcome = succeeded(test, "empty") => drop(outcome?),
            () = follow => {}
        }
        let mut joins = 0;
        for (pod, left) in left.into_iter().enumerate() {
            let logs = demo.logs(pod).await?;
            for line in logs
                .lines()
                .filter(|it| it.contains("joining as a learner"))
            {
                let at = serde_json::from_str::<Value>(line)?["timestamp"].take();
                let at: jiff::Timestamp = at.as_str().context("no time")?.parse()?;
                if at > began {
                    joins += 1;
                    ensure!(
                        left.is_some_and(|it| it < at),
                        "pod {pod} joined at {at}, and left the Service at {left:?}"
                    );
                }
            }
        }
        ensure!(joins > 0, "no pod has joined");
        Ok(())
    });
}
