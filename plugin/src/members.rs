//! What the members' pods show and say themselves, whether or not the controller runs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;

use crate::cluster::name;
use crate::kubectl::{self, Kubectl};
use crate::parallel;

pub const CONTAINER: &str = "etcd";

/// Ready means: a voter of this cluster that completes linearizable reads.
pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = (pod.status.iter()).flat_map(|it| it.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

pub fn is_running(pod: &Pod) -> bool {
    let mut containers = (pod.status.iter()).flat_map(|it| it.container_statuses.iter().flatten());
    containers.any(|it| it.name == CONTAINER && it.state.iter().any(|it| it.running.is_some()))
}

pub fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn find<'a>(pods: &'a [Pod], wanted: &str) -> Option<&'a Pod> {
    pods.iter().find(|pod| name(&pod.metadata) == wanted)
}

/// From `etcdctl endpoint status`, which leaves out what is zero.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Answer {
    pub header: Header,
    pub version: String,
    pub db_size: u64,
    pub db_size_in_use: u64,
    pub leader: u64,
    pub raft_term: u64,
    pub raft_index: u64,
    pub raft_applied_index: u64,
    pub is_learner: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Header {
    pub cluster_id: u64,
    pub member_id: u64,
}

impl Answer {
    pub fn is_led_voter(&self) -> bool {
        self.leader != 0 && !self.is_learner
    }
}

/// By pod: its answer, or why there is none.
pub type Answers = BTreeMap<String, Result<Answer, String>>;

/// From `etcdctl member list`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Listed {
    #[serde(rename = "ID")]
    pub id: u64,
    #[serde(rename = "isLearner")]
    pub is_learner: bool,
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// A member that is slow to answer leaves a gap in a table.
    Quick,
    /// It stops a change.
    Patient,
}

/// kubectl's arguments that run a command beside a pod's etcd.
pub fn exec<'a>(pod: &'a str, command: &[&'a str]) -> Vec<&'a str> {
    [&["exec", pod, "--container", CONTAINER, "--"], command].concat()
}

fn etcdctl(kubectl: &Kubectl, pod: &str, words: [&str; 2], pace: Pace) -> Result<String> {
    let start = exec(pod, &["etcdctl"]);
    let command = |timeouts: [&'static str; 2]| {
        [&start[..], &words, &timeouts, &["--write-out=json"]].concat()
    };
    match pace {
        Pace::Quick => kubectl.run_briefly(&command(["--dial-timeout=2s", "--command-timeout=2s"])),
        Pace::Patient => kubectl.run(&command(["--dial-timeout=15s", "--command-timeout=15s"])),
    }
}

fn read_answer(json: &str) -> Result<Answer> {
    #[derive(Deserialize)]
    struct Endpoint {
        #[serde(rename = "Status")]
        status: Answer,
    }
    let endpoint = kubectl::parse::<Vec<Endpoint>>(json)?.pop();
    Ok(endpoint.context("etcdctl printed no status")?.status)
}

/// Asks all running pods at once.
pub fn ask<'a>(kubectl: &Kubectl, pods: impl IntoIterator<Item = &'a Pod>, pace: Pace) -> Answers {
    let pods: Vec<_> = pods.into_iter().filter(|pod| is_running(pod)).collect();
    let ask = |pod: &&Pod| {
        let pod = name(&pod.metadata);
        let answer =
            etcdctl(kubectl, pod, ["endpoint", "status"], pace).and_then(|it| read_answer(&it));
        (pod.to_owned(), answer.map_err(|it| silence(&it)))
    };
    parallel::each(&pods, ask).into_iter().collect()
}

fn silence(error: &anyhow::Error) -> String {
    match format!("{error:#}") {
        cause if cause.contains("context deadline exceeded") => "its etcd does not answer".into(),
        cause => cause.replace('\n', "; "),
    }
}

/// The list is linearizable, so only a cluster with a quorum gives one.
pub fn list(kubectl: &Kubectl, pod: &str) -> Result<Vec<Listed>> {
    #[derive(Deserialize)]
    struct List {
        members: Vec<Listed>,
    }
    Ok(kubectl::parse::<List>(&etcdctl(kubectl, pod, ["member", "list"], Pace::Patient)?)?.members)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_without_a_leader_leaves_that_field_out() {
        let json = r#"[{"Endpoint":"127.0.0.1:2379","Status":{
            "header":{"cluster_id":18446744073709551615,"member_id":7,"revision":1,"raft_term":2},
            "version":"3.6.17","dbSize":20480,"raftIndex":9,"errors":["etcdserver: no leader"]}}]"#;
        let answer = read_answer(json).unwrap();
        assert_eq!(
            (answer.header.cluster_id, answer.db_size),
            (u64::MAX, 20480)
        );
        assert!(!answer.is_led_voter());
        assert!(read_answer("[]").is_err());
    }
}
