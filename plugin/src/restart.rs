//! `restart`: marks the StatefulSet's template as `kubectl rollout restart` does.

use anyhow::Result;
use api::names::RESTARTED_AT;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::change::{self, Change, Progress};
use crate::cluster::{Cluster, Which};
use crate::kubectl::Kubectl;
use crate::members;
use crate::output::{self, Format, tell};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    change: Change,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let cluster = args.which.find(kubectl)?;
    cluster.ensure_awake()?;
    let patch = json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": cluster.name, "namespace": cluster.namespace},
        "spec": {"template": {"metadata": {"annotations": {RESTARTED_AT: Timestamp::now()}}}},
    });
    tell(format!(
        "The pods of {cluster} will restart one at a time, the leader last."
    ));
    let outage = change::outage(&cluster);
    outage.iter().for_each(tell);
    if args.change.dry_run {
        return change::show(format, &patch);
    }
    change::warn_if_unattended(&cluster, kubectl);
    if outage.is_some() {
        args.change.confirm(&cluster.name)?;
    }
    let before = cluster.pods(kubectl)?;
    let body = format!("--patch={patch}");
    kubectl.run(&[
        "patch",
        "statefulsets.apps",
        &cluster.name,
        "--type=merge",
        &body,
    ])?;
    if args.change.no_wait {
        return change::started(&cluster, format, &patch);
    }
    let look = || cluster.again_with_pods(kubectl);
    let (cluster, _) =
        (args.change).follow(&cluster, look, |it| progress(&it.0, &before, &it.1))?;
    let text = format!("Every pod has restarted, and {cluster} is Ready.");
    output::result(format, &cluster.object, &text)
}

fn progress(cluster: &Cluster, before: &[Pod], pods: &[Pod]) -> Progress {
    let is_new = |pod: &Pod| {
        before
            .iter()
            .all(|old| old.metadata.uid != pod.metadata.uid)
    };
    let is_through = pods.len() == cluster.spec().cluster_size as usize
        && pods.iter().all(|pod| is_new(pod) && members::is_ready(pod));
    change::rollout(cluster, is_through)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{healthy, pods};

    #[test]
    fn a_ready_status_is_not_enough_while_an_old_pod_is_left() {
        let before = pods(&[true; 3]);
        let mut now = before.clone();
        for index in 0..3 {
            assert_ne!(progress(&healthy(), &before, &now), Progress::Done);
            now[index].metadata.uid = Some(format!("new{index}"));
        }
        assert_eq!(progress(&healthy(), &before, &now), Progress::Done);
        assert_ne!(progress(&healthy(), &before, &now[1..]), Progress::Done);
    }
}
