//! `release`: has each launcher delete the data that restores have set aside.

use api::{MemberStatus, Reason};
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::change::{self, Change, Progress};
use crate::cluster::{Cluster, Which, name};
use crate::kubectl::Kubectl;
use crate::output::{self, Format, tell};
use crate::{members, parallel, text};

const COMMAND: [&str; 2] = ["/launcher/etcd-launcher", "release"];

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    change: Change,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let cluster = args.which.find(kubectl)?;
    let kept = kept(&cluster);
    let order = json!({"command": COMMAND, "keptBytes": kept});
    if kept.is_empty() {
        let text = format!("No member of {cluster} reports data that a restore has set aside.");
        return output::result(format, &order, &text);
    }
    tell(plan(&cluster, has_quorum(&cluster, kubectl)?)?);
    if args.change.dry_run {
        return change::show(format, &order);
    }
    change::warn_if_unattended(&cluster, kubectl);
    args.change.confirm(&cluster.name)?;
    let now = cluster.again(kubectl)?;
    plan(&now, has_quorum(&now, kubectl)?)?;
    ensure!(
        now.status().cluster_id == cluster.status().cluster_id,
        "{cluster} has been restored again meanwhile; nothing was changed"
    );
    let pods: Vec<_> = kept.keys().copied().collect();
    let failures = parallel::each(&pods, |pod| {
        let error = kubectl.run(&members::exec(pod, &COMMAND)).err()?;
        Some(format!("\n{pod}: {error:#}"))
    });
    let failures: String = failures.into_iter().flatten().collect();
    ensure!(failures.is_empty(), "not all was released:{failures}");
    if !args.change.no_wait {
        (args.change).follow(
            &cluster,
            || cluster.again(kubectl),
            |it| progress(it, &pods),
        )?;
    }
    let total = text::bytes(kept.values().sum());
    output::result(format, &order, &format!("Released {total}."))
}

/// The bytes that each pod keeps.
pub fn kept(cluster: &Cluster) -> BTreeMap<&str, u64> {
    let members = cluster.status().members.iter();
    (members.filter_map(|it| Some((it.name.as_str(), it.kept_bytes?)))).collect()
}

/// From the pods themselves: the status may be stale.
fn has_quorum(cluster: &Cluster, kubectl: &Kubectl) -> Result<bool> {
    let pods = cluster.pods(kubectl)?;
    let mut failure = None;
    for pod in pods.iter().filter(|pod| members::is_ready(pod)) {
        match members::list(kubectl, name(&pod.metadata)) {
            Ok(_) => return Ok(true),
            Err(error) => failure = Some(error.context("asking a member whether it has a quorum")),
        }
    }
    failure.map_or(Ok(false), Err)
}

fn plan(cluster: &Cluster, has_quorum: bool) -> Result<String> {
    let last_line = if has_quorum {
        "The data that it serves now is not touched."
    } else {
        // Then this may be what brings the quorum back.
        let is_full =
            |it: &MemberStatus| it.kept_bytes.is_some() && it.reason() == Some(Reason::DiskFull);
        ensure!(
            cluster.status().members.iter().any(is_full),
            "{cluster} has no quorum, so the data that was set aside may be all that is left"
        );
        "The cluster has NO QUORUM now. Raising storage.size makes room too, and deletes nothing."
    };
    let size = |(pod, bytes)| format!("{pod} ({})", text::bytes(bytes));
    Ok(format!(
        "The data that {cluster} had before its restores will be deleted for good, on {}.\n\
         {last_line}",
        text::listed(kept(cluster).into_iter().map(size))
    ))
}

fn progress(cluster: &Cluster, pods: &[&str]) -> Progress {
    if kept(cluster).keys().any(|pod| pods.contains(pod)) {
        return Progress::Waiting("waiting for the status to show it".into());
    }
    Progress::Done
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{healthy, member, without_quorum};

    #[test]
    fn old_data_is_released_only_under_a_quorum_or_on_a_full_disk() {
        let (mut well, mut lost) = (healthy(), without_quorum(["", "", "7"]));
        for cluster in [&mut well, &mut lost] {
            member(cluster, 2).kept_bytes = Some(3 << 20);
        }
        assert!(plan(&well, true).unwrap().contains("on demo-2 (3.0 MiB)."));
        assert!(plan(&well, false).is_err() && plan(&lost, false).is_err());
        member(&mut lost, 2).reason = Some("DiskFull".into());
        assert!(plan(&lost, false).unwrap().contains("NO QUORUM"));
        assert_ne!(progress(&well, &["demo-2"]), Progress::Done);
        assert_eq!(progress(&healthy(), &["demo-2"]), Progress::Done);
    }
}
