//! Reads what goes into a report. It never asks for a Secret.

use anyhow::Result;
use serde_json::{Value, json};

use super::redact::OUR_CONTAINERS;
use crate::cluster::{self, BACKUPS, Cluster, RESTORES, SCHEDULES, USERS};
use crate::kubectl::{self, Kubectl};
use crate::output::compact;
use crate::{controller, parallel, status};

const LABELLED: [&str; 8] = [
    "pods",
    "statefulsets.apps",
    "persistentvolumeclaims",
    "services",
    "endpointslices.discovery.k8s.io",
    "configmaps",
    "poddisruptionbudgets.policy",
    "jobs.batch",
];
const AT_ONCE: usize = 6;
const LOG_LINES: &str = "--tail=10000";

/// Each file's path and content, or why it could not be read.
pub struct Gathered {
    pub objects: Vec<(String, Result<Value>)>,
    pub texts: Vec<(String, Result<String>)>,
}

/// A file, and the arguments of the kubectl that prints it.
type Query = (String, Vec<String>);

fn query(path: impl Into<String>, args: &[&str]) -> Query {
    (path.into(), args.iter().map(|it| it.to_string()).collect())
}

fn run(kubectl: &Kubectl, queries: &[Query]) -> Vec<(String, Result<String>)> {
    let run = |(path, args): &Query| {
        let args: Vec<_> = args.iter().map(String::as_str).collect();
        (path.clone(), kubectl.run(&args))
    };
    (queries
        .chunks(AT_ONCE)
        .flat_map(|some| parallel::each(some, run)))
    .collect()
}

pub fn gather(cluster: &Cluster, kubectl: &Kubectl) -> Gathered {
    let seen = status::observe(cluster, kubectl);
    let summary = status::summarize(&seen);
    let mut objects = vec![
        ("status.yaml".into(), Ok(compact(&summary))),
        (
            "objects/etcdcluster.yaml".into(),
            Ok(compact(&cluster.object)),
        ),
    ];
    let mut others = vec![
        query("versions.txt", &["version"]),
        query("nodes.txt", &["get", "nodes", "--output=wide"]),
    ];
    for (path, json) in run(kubectl, &object_queries(cluster, kubectl)) {
        let items = json.and_then(|json| kubectl::items::<Value>(&json));
        let items = items.map(|mut items| {
            items.retain(|it| path.starts_with("controller/") || concerns(it, &cluster.name));
            let pods = items.iter().filter(|it| it["kind"] == "Pod");
            others.extend(pods.flat_map(|pod| log_queries(&path, pod)));
            json!(items)
        });
        objects.push((path, items));
    }
    let mut texts = vec![("status.txt".to_owned(), Ok(status::page(&seen, &summary)))];
    for (path, text) in run(kubectl, &others) {
        let is_shared = path.starts_with("controller/");
        let own = |text: String| {
            if is_shared {
                own_lines(&text, &cluster.namespace)
            } else {
                text
            }
        };
        texts.push((path, text.map(own)));
    }
    Gathered { objects, texts }
}

fn object_queries(cluster: &Cluster, kubectl: &Kubectl) -> Vec<Query> {
    let get = |directory: &str, kind: &str, more: &[&str]| {
        let plural = kind.split('.').next().unwrap_or(kind);
        let args = [&["get", kind, "--output=json"], more].concat();
        query(format!("{directory}/{plural}.yaml"), &args)
    };
    let mut queries = Vec::from(LABELLED.map(|kind| get("objects", kind, &[&cluster.selector()])));
    queries.extend(
        [BACKUPS, SCHEDULES, RESTORES, USERS, "events"].map(|kind| get("objects", kind, &[])),
    );
    let leases = controller::leases(cluster, kubectl);
    let mut homes: Vec<_> = leases
        .iter()
        .map(|it| cluster::namespace(&it.metadata))
        .collect();
    if homes.is_empty() {
        homes.push(controller::USUAL_NAMESPACE);
    }
    let selector = format!("--selector={}", controller::LABEL);
    for home in homes {
        let directory = format!("controller/{home}");
        queries.push(get(&directory, "pods", &["--namespace", home, &selector]));
    }
    queries
}

/// An event outlives its object, so it goes by the name.
fn concerns(object: &Value, cluster: &str) -> bool {
    if let Some(name) = object["involvedObject"]["name"].as_str() {
        return [Some(name), name.strip_prefix("data-")]
            .iter()
            .flatten()
            .any(|name| {
                (name.strip_prefix(cluster))
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
            })
            || object["involvedObject"]["kind"]
                .as_str()
                .is_some_and(is_errand);
    }
    (object["spec"]["clusterName"].as_str()).is_none_or(|name| name == cluster)
}

/// Their names are the user's choice.
fn is_errand(kind: &str) -> bool {
    kind.starts_with("EtcdBackup") || kind == "EtcdRestore"
}

/// Only of our containers: there is no telling what a sidecar logs.
fn log_queries(beside: &str, pod: &Value) -> Vec<Query> {
    let directory = match beside.rsplit_once('/') {
        Some((directory, _)) if directory != "objects" => directory,
        _ => "logs",
    };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (name, namespace) = (
        text(&pod["metadata"]["name"]),
        text(&pod["metadata"]["namespace"]),
    );
    let lists =
        ["initContainerStatuses", "containerStatuses"].map(|it| pod["status"][it].as_array());
    let mut queries = Vec::new();
    for status in lists.into_iter().flatten().flatten() {
        let container = text(&status["name"]);
        if !OUR_CONTAINERS.contains(&container.as_str()) {
            continue;
        }
        let args = ["logs", &name, "-n", &namespace, "-c", &container, LOG_LINES];
        let stem = format!("{directory}/{name}.{container}");
        if status["state"]["waiting"].is_null() {
            queries.push(query(format!("{stem}.log"), &args));
        }
        if !status["lastState"]["terminated"].is_null() {
            let args = [&args[..], &["--previous"]].concat();
            queries.push(query(format!("{stem}.previous.log"), &args));
        }
    }
    queries
}

/// Without the lines about other namespaces.
fn own_lines(log: &str, namespace: &str) -> String {
    let is_own = |line: &&str| match line.split_once("\"namespace\":\"") {
        Some((_, rest)) => rest.split('"').next() == Some(namespace),
        None => true,
    };
    log.split_inclusive('\n').filter(is_own).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_clusters_are_left_out() {
        let event = |name| json!({"involvedObject": {"name": name}});
        for (object, expected) in [
            (event("demo"), true),
            (event("data-demo-1"), true),
            (event("demonstration"), false),
            (json!({"spec": {"clusterName": "shop"}}), false),
            (json!({"kind": "Pod"}), true),
        ] {
            assert_eq!(concerns(&object, "demo"), expected, "{object}");
        }
        let log = "{\"namespace\":\"apps\"}\n{\"namespace\":\"apps2\"}\nstarting\n";
        assert_eq!(
            own_lines(log, "apps"),
            "{\"namespace\":\"apps\"}\nstarting\n"
        );
    }

    #[test]
    fn a_crashed_containers_log_is_taken_and_a_sidecars_is_not() {
        let pod = json!({
            "metadata": {"name": "demo-0", "namespace": "apps"},
            "status": {"containerStatuses": [
                {"name": "etcd", "state": {"running": {}}, "lastState": {"terminated": {}}},
                {"name": "proxy", "state": {"running": {}}},
            ]},
        });
        let queries = log_queries("objects/pods.yaml", &pod);
        let paths: Vec<_> = queries.iter().map(|(path, _)| path).collect();
        assert_eq!(
            paths,
            ["logs/demo-0.etcd.log", "logs/demo-0.etcd.previous.log"]
        );
    }
}
