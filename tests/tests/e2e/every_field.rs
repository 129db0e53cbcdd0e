//! Every field of the spec is changed and changed back. A field without a case fails the test.

use std::collections::{BTreeMap, BTreeSet};

use e2e::prelude::*;
use x509_parser::pem::Pem;

use crate::support::edits::{ensure_refused, wait_reason};

/// A field, its new value, where the effect shows, and words that are there only while it holds.
type Case = (&'static str, Value, &'static str, &'static str);

/// Each counts as one field.
const WHOLE: [&str; 6] = [
    "tls.client.issuerRef",
    "tls.peer.issuerRef",
    "bootstrap",
    "config",
    "podTemplate",
    "serviceTemplate",
];

fn base() -> Value {
    json!({"clusterSize": 1, "version": "3.6.17", "tls": {"caOverlap": "0s"}, "auth": {"enabled": false}})
}

fn pod_template() -> Value {
    let locked = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let linux = json!({"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]});
    json!({
        "metadata": {"labels": {"team": "blue"}, "annotations": {"note": "a: b"}},
        "spec": {
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [linux]}}},
            "topologySpreadConstraints": [{"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}],
            "tolerations": [{"key": "dedicated", "operator": "Exists"}],
            "securityContext": {"supplementalGroups": [77]},
            "imagePullSecrets": [{"name": "pull"}],
            "volumes": [{"name": "scratch", "emptyDir": {}}],
            "containers": [
                {"name": "etcd", "env": [{"name": "TEAM", "value": "blue"}], "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]},
                {"name": "sidecar", "image": "lab.test/pause:1", "securityContext": locked, "resources": {"limits": {"cpu": 1}, "requests": {"cpu": "1m"}}},
            ],
        },
    })
}

/// Each batch is one edit, with the reason that Ready ends on.
#[rustfmt::skip]
fn batches() -> Vec<(&'static str, Vec<Case>)> {
    let service = json!({"metadata": {"annotations": {"lb": "inner"}}, "spec": {"type": "NodePort"}});
    vec![
        ("Ready", vec![
            ("version", json!("3.7.4"), "status", r#""currentVersion":"3.7.4""#),
            ("image", json!("localhost/whole:1"), "pod", "localhost/whole:1"),
            ("launcherImage", json!("localhost/chosen:1"), "pod", "localhost/chosen:1"),
            ("resources.requests.cpu", json!("61m"), "pod", r#""cpu":"61m""#),
            ("resources.requests.memory", json!("131Mi"), "pod", "131Mi"),
            ("resources.requests.ephemeral-storage", json!("11Mi"), "pod", "11Mi"),
            ("resources.limits.cpu", json!(3), "process", "GOMAXPROCS=3"),
            ("resources.limits.memory", json!("500Mi"), "process", "GOMEMLIMIT=419430400"),
            ("resources.limits.ephemeral-storage", json!("901Mi"), "pod", "901Mi"),
            ("config", json!({"heartbeat-interval": 150, "enable-pprof": true}), "process", "--enable-pprof=true --heartbeat-interval=150"),
            ("podTemplate", pod_template(), "process", "TEAM=blue"),
            ("podTemplate", pod_template(), "pod", "sidecar"),
            ("podTemplate", pod_template(), "pod", r#""team":"blue""#),
            ("serviceTemplate", service.clone(), "service", "nodePort"),
            ("serviceTemplate", service, "service", r#""lb":"inner""#),
            ("deletionPolicy", json!("Delete"), "workload", r#""whenDeleted":"Delete""#),
            // What it refuses has a test of its own.
            ("deletionProtection", json!(true), "spec", r#""deletionProtection":true"#),
            // Only a dead node shows more of it, and those have tests of their own.
            ("deadMemberTimeout", json!("Never"), "spec", "Never"),
            ("quorumRecovery", json!("Automatic"), "spec", "Automatic"),
            // A cluster that has data takes no notice of it.
            ("bootstrap", json!({"backup": {"name": "unheeded"}}), "spec", "unheeded"),
            ("clientGate", json!("Enabled"), "process", "127.0.0.1:2384"),
            // Only a rollout of several members shows more of it.
            ("dnsCacheTime", json!("1m"), "spec", r#""dnsCacheTime":"1m""#),
            ("upkeep.defragment", json!(false), "roster", r#""defragment":false"#),
            ("upkeep.clearNoSpace", json!(false), "roster", r#""clearNoSpace":false"#),
        ]),
        ("Ready", vec![
            ("imageRepository", json!("localhost/mirror"), "pod", "localhost/mirror:v3.6.17"),
            ("tls.caRevision", json!(1), "certificates", "CA for 100 days"),
            ("tls.caLifetime", json!("2400h"), "certificates", "CA for 100 days"),
            ("tls.certificateLifetime", json!("240h"), "certificates", "leaf for 10 days"),
            ("tls.caOverlap", json!("1h"), "status", r#""rotation":"Overlap""#),
            ("tls.client.extraSANs", json!(["etcd.example.test"]), "certificates", "etcd.example.test"),
        ]),
        ("Ready", vec![
            // What the claims have already. Other values have tests of their own.
            ("storage.size", json!("8192Mi"), "spec", "8192Mi"),
            ("storage.storageClassName", json!("network"), "workload", r#""storageClassName":"network""#),
            ("clusterSize", json!(2), "members", "demo-1"),
            ("auth.enabled", json!(true), "auth", "Status: true"),
            ("auth.rootPasswordSecretRef.name", json!("root"), "password", "chosen"),
            ("auth.rootPasswordSecretRef.key", json!("word"), "password", "chosen"),
        ]),
        ("Hibernated", vec![("hibernate", json!(true), "workload", r#""replicas":0"#)]),
        ("Paused", vec![("paused", json!(true), "status", "only reports")]),
    ]
}

fn refusals() -> Vec<(&'static str, Value, &'static str)> {
    vec![
        ("storage.ephemeral", json!(true), "ephemeral is immutable"),
        (
            "tls.client.mode",
            json!("Disabled"),
            "tls.client.mode is immutable",
        ),
        (
            "tls.peer.mode",
            json!("Disabled"),
            "tls.peer.mode is immutable",
        ),
        (
            "tls.client.clientCertificates",
            json!("NotRequired"),
            "immutable",
        ),
        (
            "tls.client.issuerRef",
            json!({"name": "ca"}),
            "counts as Provided",
        ),
        (
            "tls.peer.issuerRef",
            json!({"name": "ca"}),
            "counts as Provided",
        ),
        ("tls.client.secretName", json!("mine"), "with mode Provided"),
        ("tls.peer.secretName", json!("mine"), "with mode Provided"),
    ]
}

fn leaves(path: &str, schema: &Value, found: &mut BTreeSet<String>) {
    match schema["properties"]
        .as_object()
        .filter(|_| !WHOLE.contains(&path))
    {
        Some(fields) => fields.iter().for_each(|(name, field)| {
            leaves(
                format!("{path}.{name}").trim_start_matches('.'),
                field,
                found,
            )
        }),
        None => drop(found.insert(path.into())),
    }
}

#[test]
fn each_has_a_case() -> Result<()> {
    let text = std::fs::read_to_string(lab::file("manifests/crds/etcdclusters.yaml"))?;
    let crd: Value = serde_saphyr::from_str(&text)?;
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let mut fields = BTreeSet::new();
    leaves("", schema, &mut fields);
    let changed = batches()
        .into_iter()
        .flat_map(|(_, cases)| cases)
        .map(|it| it.0);
    let covered = changed.chain(refusals().into_iter().map(|it| it.0));
    let odd = &fields ^ &covered.map(String::from).collect();
    ensure!(
        odd.is_empty(),
        "fields without a case, or cases without a field: {odd:?}"
    );
    Ok(())
}

fn set(spec: &mut Value, path: &str, value: &Value) {
    *path.split('.').fold(spec, |spec, name| &mut spec[name]) = value.clone();
}

async fn certificates(demo: &Cluster) -> Result<String> {
    let mut text = String::new();
    for (kind, key) in [("CA", "client.ca.crt"), ("leaf", "client.tls.crt")] {
        for pem in Pem::iter_from_buffer(&demo.secret("demo-members", key).await?) {
            let pem = pem?;
            let certificate = pem.parse_x509()?;
            let left = certificate
                .validity()
                .time_to_expiration()
                .unwrap_or_default();
            let (days, names) = (
                (left.whole_hours() + 12) / 24,
                certificate.subject_alternative_name()?,
            );
            text += &format!("{kind} for {days} days, {:?}\n", names.map(|it| it.value));
        }
    }
    Ok(text)
}

async fn look(test: &Test, demo: &Cluster, place: &str) -> Result<String> {
    let object = async |name: &str| {
        let text = test.kubectl(&["get", name, "-o", "json"]).await?;
        anyhow::Ok(serde_json::from_str::<Value>(&text)?)
    };
    Ok(match place {
        "spec" | "status" => demo.object().await?[place].to_string(),
        "pod" => {
            let pod = demo.pod(0).await?;
            json!([pod.metadata.labels, pod.spec]).to_string()
        }
        "process" => {
            let etcd = demo.etcd(0).await?;
            [etcd.arguments()?, etcd.environment()?].concat().join(" ")
        }
        "service" => object("service/demo").await?.to_string(),
        "workload" => object("statefulset/demo").await?["spec"].to_string(),
        "roster" => {
            test.kubectl(&[
                "get",
                "configmap/demo-roster",
                "-o",
                r"jsonpath={.data.roster\.yaml}",
            ])
            .await?
        }
        "certificates" => certificates(demo).await?,
        "members" => format!("{:?}", demo.members().await?),
        "auth" => demo.exec(0, &["etcdctl", "auth", "status"]).await?,
        "password" => String::from_utf8(demo.secret("demo-members", "auth.root-password").await?)?,
        _ => bail!("there is no place called {place}"),
    })
}

async fn wait_effects(test: &Test, demo: &Cluster, cases: &[Case], present: bool) -> Result<()> {
    wait(&format!("the effects to be there: {present}"), async || {
        let mut seen = BTreeMap::new();
        for (field, _, place, words) in cases {
            if !seen.contains_key(place) {
                seen.insert(place, look(test, demo, place).await?);
            }
            let text = &seen[place];
            ensure!(
                text.contains(words) == present,
                "{field}: {words} in {text}"
            );
        }
        Ok(())
    })
    .await
}

#[test]
#[ignore = "long: make test-long"]
fn each_is_changed_and_changed_back() {
    e2e::shared(async |test| {
        let demo = test.cluster("demo");
        test.apply(demo.manifest(base())).await?;
        for (image, alias) in [
            (lab::etcd_image("3.7.4"), "localhost/whole:1"),
            (lab::etcd_image("3.6.17"), "localhost/mirror:v3.6.17"),
            (lab::launcher_image(), "localhost/chosen:1"),
        ] {
            lab::run(lab::SCRIPT, &["tag", &image, alias]).await?;
        }
        test.kubectl(&[
            "create",
            "secret",
            "generic",
            "root",
            "--from-literal=word=chosen",
        ])
        .await?;
        demo.ready().await?;
        let writer = demo.writer().await?;
        for (field, value, words) in refusals() {
            let mut edit = json!({});
            set(&mut edit, field, &value);
            ensure_refused(&demo, edit, words).await?;
        }
        for (state, cases) in batches() {
            let mut spec = base();
            cases
                .iter()
                .for_each(|(field, value, ..)| set(&mut spec, field, value));
            for (spec, state, present) in [(spec, state, true), (base(), "Ready", false)] {
                test.apply(demo.manifest(spec)).await?;
                wait_reason(&demo, "Ready", state, "").await?;
                wait_effects(test, &demo, &cases, present).await?;
                wait_reason(&demo, "Ready", state, "").await?;
            }
        }
        demo.ready().await?;
        demo.verify(writer).await
    });
}
