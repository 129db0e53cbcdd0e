//! Objects for the unit tests: the cluster `demo` in the namespace `apps`, at 3 a.m.

use api::{EtcdBackup, EtcdBackupSchedule, EtcdRestore, MemberStatus};
use clap::Parser;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cli::Cli;
use crate::cluster::Cluster;
use crate::members::{Answer, Answers};

pub fn now() -> Timestamp {
    "2026-01-02T03:00:00Z".parse().unwrap()
}

pub fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub fn try_parse(line: &str) -> Result<Cli, clap::Error> {
    Cli::try_parse_from(shlex::split(&format!("kubectl-etcd {line}")).unwrap())
}

pub fn parse(line: &str) -> Cli {
    try_parse(line).unwrap()
}

fn condition(kind: &str, holds: bool, reason: &str) -> Value {
    json!({
        "type": kind,
        "status": if holds { "True" } else { "False" },
        "reason": reason,
        "message": "because",
        "lastTransitionTime": "2026-01-02T02:55:00Z",
    })
}

fn cluster(conditions: Value) -> Cluster {
    let members = [0, 1, 2].map(|n| {
        json!({
            "name": format!("demo-{n}"), "id": format!("{}", n + 1), "role": "Voter",
            "healthy": true, "version": "3.6.17", "node": format!("node{n}"),
        })
    });
    let object = json!({
        "apiVersion": "etcdlauncher.io/v1alpha1",
        "kind": "EtcdCluster",
        "metadata": {"name": "demo", "namespace": "apps", "generation": 1},
        "spec": {},
        "status": {
            "observedGeneration": 1, "clusterId": "c1", "currentVersion": "3.6.17",
            "leader": "demo-0", "members": members, "conditions": conditions,
            "tls": {"nextExpiry": "2026-02-01T03:00:00Z"},
        },
    });
    Cluster::new(from(object), String::new())
}

pub fn healthy() -> Cluster {
    cluster(json!([
        condition("Available", true, "HasQuorum"),
        condition("Ready", true, "Ready"),
    ]))
}

pub fn degraded(reason: &str, available: bool) -> Cluster {
    let mut cluster = cluster(json!([
        condition(
            "Available",
            available,
            if available { "HasQuorum" } else { reason }
        ),
        condition("Ready", false, reason),
        condition("Degraded", true, reason),
    ]));
    cluster.object.status.as_mut().unwrap().last_resort = match reason {
        _ if available => None,
        "DataLost" => Some(api::SourceType::Backup),
        _ => Some(api::SourceType::Survivor),
    };
    cluster
}

pub fn member(cluster: &mut Cluster, ordinal: usize) -> &mut MemberStatus {
    &mut cluster.object.status.as_mut().unwrap().members[ordinal]
}

/// Each volume is a last index, `Empty`, or nothing for a silent pod.
pub fn without_quorum(volumes: [&str; 3]) -> Cluster {
    let mut cluster = degraded("QuorumLost", false);
    cluster.object.status.as_mut().unwrap().leader = None;
    for (ordinal, volume) in volumes.into_iter().enumerate() {
        let member = member(&mut cluster, ordinal);
        let (reason, state) = match volume {
            "" => ("Unreachable", None),
            "Empty" => ("VolumeLost", Some("Empty")),
            _ => ("NoQuorum", Some("Member")),
        };
        member.healthy = false;
        member.reason = Some(reason.into());
        member.message = Some("because".into());
        member.volume = state.map(String::from);
        member.last_index = volume.parse().ok();
    }
    cluster
}

pub fn copied() -> Cluster {
    let mut cluster = degraded("Copied", false);
    for ordinal in 0..3 {
        let member = member(&mut cluster, ordinal);
        (member.healthy, member.reason) = (false, Some("Copied".into()));
        (member.volume, member.last_index) = (Some("Member".into()), Some(40));
    }
    cluster
}

pub fn pods(ready: &[bool]) -> Vec<Pod> {
    let pod = |(n, ready): (usize, &bool)| {
        let container = json!({
            "name": "etcd", "image": "", "imageID": "", "ready": ready, "restartCount": 0,
            "state": {"running": {}},
        });
        from(json!({
            "metadata": {"name": format!("demo-{n}"), "uid": format!("pod{n}")},
            "spec": {"nodeName": format!("node{n}"), "containers": []},
            "status": {
                "conditions": [{"type": "Ready", "status": if *ready { "True" } else { "False" }}],
                "containerStatuses": [container],
            },
        }))
    };
    ready.iter().enumerate().map(pod).collect()
}

/// The member of pod N has the ID N + 1, and is N entries behind.
pub fn answers(ordinals: &[u64], leader: u64) -> Answers {
    let answer = |n: &u64| {
        let answer: Answer = from(json!({
            "header": {"cluster_id": 0xc1, "member_id": n + 1}, "version": "3.6.17",
            "dbSize": 20480, "dbSizeInUse": 16384, "leader": leader,
            "raftIndex": 50 - n, "raftAppliedIndex": 50 - n,
        }));
        (format!("demo-{n}"), Ok(answer))
    };
    ordinals.iter().map(answer).collect()
}

fn resource<T: DeserializeOwned>(kind: &str, name: &str, spec: Value, status: Value) -> T {
    let mut object = healthy().resource(kind, name, spec);
    object["status"] = status;
    from(object)
}

pub fn backup(name: &str, phase: &str, url: &str) -> EtcdBackup {
    let mut status = json!({
        "phase": phase,
        "completionTime": "2026-01-02T01:00:00Z",
        "conditions": [condition("Complete", phase == "Succeeded", phase)],
    });
    if phase == "Succeeded" {
        status["url"] = json!(format!("{url}/apps/demo/{name}"));
        (status["revision"], status["sizeBytes"]) = (json!(42), json!(2048));
    }
    resource("EtcdBackup", name, json!({"store": {"url": url}}), status)
}

pub fn schedule(name: &str, url: &str) -> EtcdBackupSchedule {
    let spec = json!({
        "schedule": "@daily",
        "store": {"url": url, "secretName": name},
        "podTemplate": {"spec": {"priorityClassName": "low"}},
    });
    let status = json!({"nextRunTime": "2026-01-03T00:00:00Z"});
    resource("EtcdBackupSchedule", name, spec, status)
}

pub fn restore(phase: &str) -> EtcdRestore {
    let spec = json!({"replaces": "c1", "source": {"type": "Empty"}});
    let status = json!({
        "phase": phase,
        "conditions": [condition("Complete", phase == "Succeeded", phase)],
    });
    resource("EtcdRestore", "again", spec, status)
}
