//! `status`: the controller's account of a cluster, checked against what its pods say now.

mod advice;
mod page;
mod summary;

use anyhow::Result;
use api::{EtcdRestore, Reason};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;

use crate::cluster::{Cluster, name};
use crate::controller::{self, Controller};
use crate::kubectl::Kubectl;
use crate::members::{self, Answers, Pace};
use crate::output::{self, Format};
use crate::parallel::both;
use crate::stores::Known;

pub use page::page;
pub use summary::summarize;

pub struct Seen<'a> {
    pub cluster: &'a Cluster,
    pub now: Timestamp,
    pub controller: Controller,
    /// Each is the cause if it cannot be read: the rest is still worth showing.
    pub pods: Result<Vec<Pod>, String>,
    pub known: Result<Known, String>,
    pub restores: Result<Vec<EtcdRestore>, String>,
    pub users: Result<Vec<api::EtcdUser>, String>,
    pub answers: Answers,
}

pub fn run(cluster: &Cluster, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let seen = observe(cluster, kubectl);
    let summary = summarize(&seen);
    output::result(format, &summary, &page(&seen, &summary))
}

pub fn observe<'a>(cluster: &'a Cluster, kubectl: &Kubectl) -> Seen<'a> {
    let ask_pods = || {
        let pods = cluster.pods(kubectl);
        let asked = (pods.iter().flatten()).filter(|it| may_answer(cluster, it));
        let answers = members::ask(kubectl, asked, Pace::Quick);
        (pods, answers)
    };
    let read_backups = || {
        both(
            || Known::read(cluster, kubectl),
            || cluster.restores(kubectl),
        )
    };
    let read_rest = || {
        both(
            || (controller::look(cluster, kubectl), cluster.users(kubectl)),
            read_backups,
        )
    };
    let (((controller, users), (known, restores)), (pods, answers)) = both(read_rest, ask_pods);
    let cause = |error: anyhow::Error| format!("{error:#}");
    Seen {
        cluster,
        now: Timestamp::now(),
        controller,
        pods: pods.map_err(cause),
        known: known.map_err(cause),
        restores: restores.map_err(cause),
        users: users.map_err(cause),
        answers,
    }
}

/// Asking a pod on a dead node, or one without an etcd, would only run into the deadline.
fn may_answer(cluster: &Cluster, pod: &Pod) -> bool {
    let member = cluster.status().member(name(&pod.metadata));
    let reason = member.and_then(|it| it.reason());
    let is_mute = matches!(
        reason,
        Some(
            Reason::NodeDown
                | Reason::Evicted
                | Reason::VolumeLost
                | Reason::VolumeDamaged
                | Reason::Copied
        )
    );
    members::is_ready(pod) || !is_mute
}

#[cfg(test)]
impl<'a> Seen<'a> {
    /// The pods are as the status has them, and the healthy ones answer.
    fn of(cluster: &'a Cluster) -> Self {
        use crate::samples;
        let healthy: Vec<_> = cluster
            .status()
            .members
            .iter()
            .map(|it| it.healthy)
            .collect();
        let answering: Vec<_> = (0..3).filter(|n| healthy[*n as usize]).collect();
        Seen {
            cluster,
            now: samples::now(),
            controller: Controller::Running,
            pods: Ok(samples::pods(&healthy)),
            known: Ok(Known::default()),
            restores: Ok(Vec::new()),
            users: Ok(Vec::new()),
            answers: samples::answers(&answering, 1),
        }
    }
}
