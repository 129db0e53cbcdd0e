//! The next steps, most urgent first, each with a command to paste.

use etcd_controller::api::{MemberStatus, Phase};
use serde::Serialize;

use super::Seen;
use super::summary::Summary;
use crate::cluster::{Cluster, name};
use crate::controller::{self, Controller};
use crate::recover::Remains;
use crate::{release, text};

#[derive(Debug, Serialize)]
pub struct Step {
    pub why: String,
    pub command: String,
}

fn step(why: impl Into<String>, command: String) -> Step {
    let why = why.into();
    Step { why, command }
}

pub fn advise(seen: &Seen<'_>, summary: &Summary<'_>) -> Vec<Step> {
    let cluster = seen.cluster;
    let controller = |namespace| {
        let ours = format!("-l {}", controller::LABEL);
        cluster.kubectl_in(namespace, &format!("describe deployments,pods {ours}"))
    };
    if let Controller::Down { namespace, .. } = &seen.controller {
        let why = "Bring the controller back. The members serve and heal without it.";
        return vec![step(why, controller(namespace.as_str()))];
    }
    if cluster.object.status.is_none() {
        let why = "If this lasts, check that a controller runs and watches this namespace.";
        return vec![step(why, controller(controller::USUAL_NAMESPACE))];
    }
    let mut steps = Vec::new();
    if cluster.spec().paused {
        steps.push(step(
            "Let the controller act again.",
            cluster.switch_off("paused"),
        ));
    } else if cluster.spec().hibernate {
        return vec![step(
            "To wake the cluster:",
            cluster.switch_off("hibernate"),
        )];
    }
    let is_restoring = (summary.open_restore).is_some_and(|it| !it.phase().is_over());
    if is_restoring {
        return steps;
    }
    let has_quorum = cluster.status().is("Available");
    let members = cluster.status().members.iter();
    let mend = members.filter_map(|member| for_member(cluster, member, has_quorum));
    match cluster.reason("Available") {
        "DataLost" => steps.extend(from_backup(seen, summary, "No data is left.")),
        "QuorumLost" => {
            let remains = Remains::of(cluster);
            if remains.may_resume() {
                steps.extend(mend);
                let is_cut_off = |it: &&MemberStatus| it.reason.as_deref() == Some("NoQuorum");
                if remains.absent.is_empty() && remains.survivors.iter().all(is_cut_off) {
                    steps.extend(remains.survivors.first().map(|it| {
                        let why = "Enough members run. See why they do not reach each other.";
                        step(why, cluster.kubectl(&format!("logs {} --tail=50", it.name)))
                    }));
                }
            }
            steps.extend(without_quorum(seen, summary, &remains));
        }
        _ if cluster.status().is("Degraded") => {
            steps.extend(for_cluster(cluster).into_iter().chain(mend))
        }
        _ => {}
    }
    if let Some(backup) = (summary.later_backup).filter(|it| it.phase() == Phase::Failed)
        && has_quorum
    {
        let why = format!(
            "Mend what made {} fail, and take a backup.",
            name(&backup.metadata)
        );
        steps.push(step(why, cluster.plugin("backup", "")));
    }
    let kept: u64 = release::kept(cluster).values().sum();
    if kept > 0 && cluster.is_ready() {
        let why = format!(
            "Once you trust the restored data, free the old: {}.",
            text::bytes(kept)
        );
        steps.push(step(why, cluster.plugin("release", "")));
    }
    steps
}

fn without_quorum(seen: &Seen<'_>, summary: &Summary<'_>, remains: &Remains<'_>) -> Vec<Step> {
    let lead = if remains.may_resume() {
        "A majority that comes back loses nothing. Only if none can:"
    } else {
        "A majority of the volumes is lost:"
    };
    match remains.survivors.first() {
        Some(best) => {
            let why = format!(
                "{lead} rebuild from {}. The last writes may be missing.",
                best.name
            );
            vec![step(why, seen.cluster.plugin("recover", ""))]
        }
        None if remains.may_resume() => from_backup(
            seen,
            summary,
            "Do not delete a claim. Only if no member can come back:",
        ),
        None => from_backup(seen, summary, "No member reports intact data."),
    }
}

fn from_backup(seen: &Seen<'_>, summary: &Summary<'_>, lead: &str) -> Vec<Step> {
    let restore = |rest| seen.cluster.plugin("restore", rest);
    let has_schedule = seen.known.iter().any(|it| !it.schedules.is_empty());
    if summary.last_good_backup.is_some() || has_schedule {
        return vec![step(
            format!("{lead} Restore the last backup."),
            restore("--latest"),
        )];
    }
    vec![
        step(
            format!("{lead} Restore a backup, if you have one."),
            restore("--from URL"),
        ),
        step("Or start over, with no keys.", restore("--empty")),
    ]
}

fn for_cluster(cluster: &Cluster) -> Option<Step> {
    let ctl = |words| cluster.plugin("ctl", words);
    let about = |verb| cluster.kubectl(&format!("{verb} etcd {}", cluster.name));
    Some(match cluster.reason("Degraded") {
        "MemberUnhealthy" => return None,
        "Alarm" => step("See which members have the alarm.", ctl("-- alarm list")),
        "UnknownMember" => step("Find that member, to remove it.", ctl("-- member list")),
        "VersionRefused" | "ConfigRefused" | "TemplateRefused" | "InvalidSAN" | "UpkeepBlocked" => {
            step("Change the spec as the message says.", about("edit"))
        }
        _ => step("See the cluster's events.", about("describe")),
    })
}

/// Nothing for what mends itself.
fn for_member(cluster: &Cluster, member: &MemberStatus, has_quorum: bool) -> Option<Step> {
    let pod = &member.name;
    let about = |why: &str, words: String| step(format!("{pod}: {why}"), cluster.kubectl(&words));
    let (edit, logs) = (
        format!("edit etcd {}", cluster.name),
        format!("logs {pod} --tail=50"),
    );
    Some(match member.reason.as_deref()? {
        "NodeDown" if has_quorum => about(
            "if its node is gone for good, you need not wait for deadMemberTimeout.",
            format!("etcd replace {pod} --force"),
        ),
        "NodeDown" => match &member.node {
            Some(node) => about("bring its node back.", format!("describe node {node}")),
            None => about(
                "bring its volume's node back.",
                format!("describe pod {pod}"),
            ),
        },
        "VolumeUnusable" | "ForeignData" if has_quorum => about(
            "repair its volume, or give it a new one.",
            format!("etcd replace {pod}"),
        ),
        "DiskFull" if member.kept_bytes.is_some() => about(
            "raise storage.size, or delete the data that restores have set aside.",
            format!("etcd release {}", cluster.name),
        ),
        "DiskFull" => about("raise storage.size.", edit),
        "OutOfMemory" => about("raise resources.limits.memory.", edit),
        "EtcdFailing" | "VolumeUnusable" | "ForeignData" => about("see what its log says.", logs),
        "NoQuorum" if has_quorum => about("see what its log says.", logs),
        "Joining" if member.last_fatal.is_some() => about("see why it cannot join.", logs),
        "Unschedulable" | "ContainerFailing" | "Pending" | "Unreachable" => about(
            "see what keeps it from answering.",
            format!("describe pod {pod}"),
        ),
        "PodMissing" => about(
            "see why it is not created.",
            format!("describe statefulset {}", cluster.name),
        ),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{backup, degraded, healthy, member, restore, try_parse, without_quorum};
    use crate::status::summarize;

    /// Each of our own commands among them must parse.
    fn commands(seen: &Seen<'_>) -> Vec<String> {
        let commands: Vec<_> = summarize(seen)
            .next
            .into_iter()
            .map(|it| it.command)
            .collect();
        for line in commands
            .iter()
            .filter_map(|it| it.strip_prefix("kubectl etcd "))
        {
            try_parse(line).unwrap();
        }
        commands
    }

    #[test]
    fn a_healthy_cluster_needs_nothing_but_a_release() {
        let mut demo = healthy();
        assert!(commands(&Seen::of(&demo)).is_empty());
        member(&mut demo, 0).kept_bytes = Some(1);
        assert_eq!(
            commands(&Seen::of(&demo)),
            ["kubectl etcd release demo -n apps"]
        );
    }

    #[test]
    fn recovery_comes_last_while_a_majority_may_return() {
        let recover = "kubectl etcd recover demo -n apps";
        let silent = without_quorum(["Empty", "40", ""]);
        let steps = commands(&Seen::of(&silent));
        assert_eq!(steps.last().unwrap(), recover);
        assert!(steps.contains(&"kubectl describe pod demo-2 -n apps".into()));
        let apart = without_quorum(["39", "40", "40"]);
        assert_eq!(
            commands(&Seen::of(&apart)),
            ["kubectl logs demo-1 --tail=50 -n apps", recover]
        );
        let wiped = without_quorum(["Empty", "40", "Empty"]);
        assert_eq!(commands(&Seen::of(&wiped)), [recover]);
    }

    #[test]
    fn lost_data_leads_to_a_backup_unless_a_restore_is_under_way() {
        let demo = degraded("DataLost", false);
        let mut seen = Seen::of(&demo);
        assert!(commands(&seen)[1].ends_with("--empty"));
        seen.known.as_mut().unwrap().backups = vec![backup("b", "Succeeded", "s3://b")];
        assert_eq!(
            commands(&seen),
            ["kubectl etcd restore demo -n apps --latest"]
        );
        seen.restores = Ok(vec![restore("Running")]);
        assert!(commands(&seen).is_empty());
    }

    #[test]
    fn a_member_is_replaced_only_under_a_quorum() {
        for (mut cluster, expected) in [
            (
                degraded("MemberUnhealthy", true),
                "kubectl etcd replace demo-0 --force -n apps",
            ),
            (
                without_quorum(["", "", "9"]),
                "kubectl describe node node0 -n apps",
            ),
        ] {
            member(&mut cluster, 0).reason = Some("NodeDown".into());
            assert_eq!(commands(&Seen::of(&cluster))[0], expected);
        }
    }

    #[test]
    fn a_stale_status_is_no_ground_for_a_recovery() {
        let lost = without_quorum(["Empty", "40", "Empty"]);
        let mut seen = Seen::of(&lost);
        seen.controller = Controller::Down {
            namespace: "ops".into(),
            since: None,
        };
        let steps = commands(&seen);
        assert!(
            steps.len() == 1 && steps[0].ends_with("-n ops"),
            "{steps:?}"
        );
    }
}
