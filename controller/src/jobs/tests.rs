use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use serde_json::{Value, json};

use super::outcome::judge;
use super::*;
use api::EtcdCluster;
use api::names::Names;

fn render(
    purpose: Purpose,
    cluster: Value,
    store: Value,
    pod: Option<Value>,
) -> Result<Value, String> {
    let job = JobTemplate {
        names: &Names::new("demo", "apps", "corp.test"),
        cluster: &EtcdCluster::new("demo", serde_json::from_value(cluster).unwrap()),
        members: None,
        shares_claim: false,
        default_launcher_image: "launcher:1",
        name: "job",
        purpose,
        flags: vec!["--note=$(HOME)".into()],
        subject: Subject::Store(&serde_json::from_value(store).unwrap()),
        pod_template: pod.map(|spec| json!({"spec": spec})).as_ref(),
    }
    .render()?;
    serde_json::from_value::<Job>(job.clone()).unwrap();
    Ok(job["spec"]["template"]["spec"].clone())
}

fn member_keys(pod: &Value) -> Option<Vec<&str>> {
    let mut volumes = pod["volumes"].as_array()?.iter();
    let volume = volumes.find(|it| it["secret"]["secretName"] == "demo-members")?;
    let items = volume["secret"]["items"].as_array().unwrap().iter();
    Some(items.map(|it| it["key"].as_str().unwrap()).collect())
}

#[test]
fn a_job_gets_only_the_keys_of_its_purpose() {
    let pod = |purpose, tls| {
        render(
            purpose,
            json!({"tls": tls}),
            json!({"url": "s3://b/"}),
            None,
        )
        .unwrap()
    };
    let plain = json!({"client": {"mode": "Disabled"}, "peer": {"mode": "Disabled"}});
    let token = ["auth.token.key", "auth.token.pub"];
    let client = ["client.ca.crt", "client.tls.crt", "client.tls.key"];
    assert_eq!(
        member_keys(&pod(Purpose::Backup, json!({}))).unwrap(),
        [&token[..], &client].concat()
    );
    assert_eq!(
        member_keys(&pod(Purpose::Backup, plain.clone())).unwrap(),
        token
    );
    assert_eq!(
        member_keys(&pod(Purpose::Restore, json!({}))).unwrap(),
        ["peer.ca.crt", "peer.tls.crt", "peer.tls.key"]
    );
    assert_eq!(member_keys(&pod(Purpose::Restore, plain)), None);
}

#[test]
fn a_claim_becomes_a_file_url_and_text_stays_text() {
    let store = json!({
        "url": "pvc://safe/a/b.db",
        "encryptionKeySecretRef": {"name": "keys", "key": "k1"},
        "timeout": "2m",
    });
    let cluster = json!({
        "launcherImage": "launcher:2",
        "podTemplate": {"spec": {"imagePullSecrets": [{"name": "registry"}], "priorityClassName": "high"}},
    });
    let pod = render(Purpose::Restore, cluster, store, None).unwrap();
    let args = json!([
        "deliver",
        "--from=file:///claims/safe/a/b.db",
        "--timeout=120s",
        "--idle-timeout=30s",
        "--encryption-key=/encryption-key/keys/k1",
        "--peer-tls=/etc/etcd-launcher/secrets/peer",
        "--note=$$(HOME)",
    ]);
    assert_eq!(pod["containers"][0]["args"], args);
    assert_eq!(pod["containers"][0]["image"], "launcher:2");
    assert_eq!(
        pod["volumes"][0]["persistentVolumeClaim"],
        json!({"claimName": "safe", "readOnly": true})
    );
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "registry"}]));
    assert_eq!(pod.get("priorityClassName"), None);
}

#[test]
fn the_idle_timeout_follows_the_whole_one() {
    for (timeout, idle) in [("1h", "300s"), ("3m", "30s"), ("30s", "10s"), ("5s", "1s")] {
        let store = json!({"url": "s3://b/", "timeout": timeout});
        let pod = render(Purpose::Backup, json!({}), store, None).unwrap();
        let args = pod["containers"][0]["args"].as_array().unwrap();
        assert!(
            args.contains(&format!("--idle-timeout={idle}").into()),
            "{args:?}"
        );
    }
}

#[test]
fn a_template_is_merged_unless_it_is_misspelt_or_breaks_the_wiring() {
    let merged = |pod| {
        render(
            Purpose::Backup,
            json!({}),
            json!({"url": "s3://b/", "secretName": "s3"}),
            Some(pod),
        )
    };
    let ours = |mut fields: Value| {
        fields["name"] = CONTAINER.into();
        json!({"containers": [fields]})
    };
    for (pod, words) in [
        (
            json!({"serviceAcount": "x"}),
            "podTemplate.spec.serviceAcount is no field",
        ),
        (
            json!({"restartPolicy": "OnFailure"}),
            "restartPolicy cannot be set",
        ),
        (
            json!({"volumes": [{"name": "credentials", "emptyDir": {}}]}),
            "volumes[credentials]",
        ),
        (
            json!({"containers": [{"name": "backup", "env": []}]}),
            "ours is named launcher",
        ),
        (ours(json!({"args": ["run"]})), "args cannot be set"),
        (
            ours(json!({"terminationMessagePath": "/x"})),
            "terminationMessagePath",
        ),
        (ours(json!({"$patch": "delete"})), "cannot be removed"),
    ] {
        let refusal = merged(pod).unwrap_err();
        assert!(refusal.contains(words), "{words}: {refusal}");
    }
    let pod = merged(ours(json!({"resources": {"limits": {"memory": "32Mi"}}}))).unwrap();
    assert_eq!(
        pod["containers"][0]["resources"],
        json!({"requests": {"cpu": "50m"}, "limits": {"memory": "32Mi"}})
    );
}

#[test]
fn any_name_gives_a_short_job_name_of_its_own() {
    let long = format!("{}.{}", "a".repeat(45), "b".repeat(207));
    let [one, other] = ["1", "2"].map(|uid| name(&long, uid));
    assert!(one != other && one.len() <= 57 && !one.contains('.') && !one.contains("--"));
}

const START: &str = "2030-01-01T00:00:00Z";

/// How a Job with a deadline of 100 s fares, with these statuses, `seconds` after all were made.
fn after(seconds: i64, job: Value, pods: &[Value]) -> Outcome {
    let metadata = |name| json!({"name": name, "creationTimestamp": START});
    let job = json!({"metadata": metadata("job"), "spec": {"activeDeadlineSeconds": 100, "template": {}}, "status": job});
    let spec =
        json!({"containers": [], "volumes": [{"name": "v", "secret": {"secretName": "s3"}}]});
    let pod = |status| json!({"metadata": metadata("pod"), "spec": spec, "status": status});
    let pods: Vec<_> = (pods.iter())
        .map(|it| Arc::new(serde_json::from_value(pod(it)).unwrap()))
        .collect();
    let now = START.parse::<Timestamp>().unwrap() + jiff::SignedDuration::from_secs(seconds);
    judge(&serde_json::from_value(job).unwrap(), &pods, now)
}

fn in_state(state: Value) -> Value {
    let ours = json!({"name": CONTAINER, "image": "launcher:1", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    json!({"containerStatuses": [ours]})
}

fn exited(code: i32, message: &str) -> Value {
    in_state(json!({"terminated": {"exitCode": code, "message": message}}))
}

fn ended(kind: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": kind, "status": "True", "reason": reason, "lastTransitionTime": START}]})
}

fn waits_for(outcome: Outcome, words: &str) -> bool {
    matches!(outcome, Outcome::Running(Some(text)) if text.contains(words))
}

fn fails_with(outcome: Outcome, words: &str) -> bool {
    matches!(outcome, Outcome::Failed(text) if text.contains(words))
}

#[test]
fn the_command_decides_before_the_job_knows() {
    let result = exited(0, "{\"url\":\"file:///claims/safe/x\"}\n");
    assert_eq!(
        after(1, json!({}), &[exited(137, ""), result]),
        Outcome::Succeeded("{\"url\":\"pvc://safe/x\"}".into())
    );
    assert_eq!(
        after(1, json!({}), &[exited(1, "no bucket")]),
        Outcome::Failed("no bucket".into())
    );
}

#[test]
fn a_killed_or_evicted_pod_is_no_failure_until_the_job_gives_up() {
    let mut evicted = exited(1, "stopped");
    evicted["conditions"] = json!([{"type": "DisruptionTarget", "status": "True"}]);
    assert!(waits_for(
        after(1, json!({}), &[evicted]),
        "another follows"
    ));
    let killed = [in_state(
        json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}),
    )];
    assert!(waits_for(after(1, json!({}), &killed), "out of memory"));
    assert!(fails_with(
        after(1, ended("FailureTarget", "BackoffLimitExceeded"), &killed),
        "out of memory"
    ));
}

#[test]
fn a_job_that_ends_waits_a_while_for_news_of_its_pod() {
    let running = [in_state(json!({"running": {}}))];
    for verdict in [ended("Complete", ""), ended("Failed", "Other")] {
        assert_eq!(after(1, verdict.clone(), &running), Outcome::Running(None));
        assert!(fails_with(after(60, verdict, &[]), "its pod"));
    }
}

#[test]
fn the_deadline_holds_without_the_job_controller() {
    let running = [in_state(json!({"running": {}}))];
    assert_eq!(after(100, json!({}), &running), Outcome::Running(None));
    assert!(fails_with(after(120, json!({}), &running), "store.timeout"));
}

#[test]
fn what_keeps_a_pod_from_running_is_named() {
    let waiting = |reason| in_state(json!({"waiting": {"reason": reason, "message": "no key k"}}));
    let unplaced = json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "0/3 nodes"}]});
    assert_eq!(
        after(1, json!({}), &[waiting("ContainerCreating")]),
        Outcome::Running(None)
    );
    for (seconds, pods, words) in [
        (31, vec![unplaced], "0/3 nodes"),
        (1, vec![waiting("ImagePullBackOff")], "launcher:1"),
        (1, vec![waiting("CreateContainerConfigError")], "no key k"),
        (31, vec![waiting("ContainerCreating")], "Secret s3"),
        (31, vec![], "has no pod"),
    ] {
        assert!(
            matches!(after(seconds, json!({}), &pods), Outcome::Stuck(it) if it.contains(words)),
            "{words}"
        );
    }
}

#[test]
fn events_tell_a_slow_start_from_a_stuck_one_and_from_a_refused_replacement() {
    let is_stuck = |verdict: &Outcome, is_warning, seconds| {
        let cause = crate::runtime::causes::Cause {
            text: "why".into(),
            is_warning,
        };
        let age = Some(jiff::SignedDuration::from_secs(seconds));
        matches!(super::outcome::in_light_of(verdict.clone(), Some(cause), age), Outcome::Stuck(it) if it.ends_with("why"))
    };
    let (late, lost) = (
        Outcome::Stuck("late".into()),
        Outcome::Running(Some("lost".into())),
    );
    assert!(
        !is_stuck(&late, false, 40) && is_stuck(&late, false, 130) && is_stuck(&late, true, 40)
    );
    assert!(!is_stuck(&lost, false, 130) && is_stuck(&lost, true, 40));
}
