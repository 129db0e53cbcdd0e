//! The next steps, most urgent first, each with a command to paste.

use api::{MemberStatus, Phase, Reason};
use serde::Serialize;

use super::Seen;
use super::summary::Summary;
use crate::cluster::{Cluster, name};
use crate::controller::{self, Controller};
use crate::recover::Survivors;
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
        Some(Reason::DataLost) => steps.extend(from_backup(seen, summary, "No data is left.")),
        Some(Reason::Copied) => steps.push(step(
            "Make this copy a cluster of its own. The original is not touched.",
            cluster.plugin("recover", ""),
        )),
        Some(Reason::QuorumLost) if Survivors::of(cluster).is_starved() => steps.extend(mend),
        Some(Reason::QuorumLost) => {
            let left = Survivors::of(cluster);
            if left.may_resume() {
                steps.extend(mend);
                let is_cut_off = |it: &&MemberStatus| it.reason() == Some(Reason::NoQuorum);
                if left.absent.is_empty() && left.survivors.iter().all(is_cut_off) {
                    steps.extend(left.survivors.first().map(|it| {
                        let why = "Enough members run. See why they do not reach each other.";
                        step(why, cluster.kubectl(&format!("logs {} --tail=50", it.name)))
                    }));
                }
            }
            steps.extend(without_quorum(seen, summary, &left));
        }
        _ if cluster.reason("Degraded") == Some(Reason::ClaimDeleted) => {
            steps.extend(mend.chain(for_deleted_claims(cluster)))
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
    if !summary.outdated_launchers.is_empty() && cluster.is_ready() {
        let why = "When it suits you, take up the newer launcher. The pods restart one at a time.";
        steps.push(step(why, cluster.plugin("restart", "")));
    }
    steps
}

/// The condition's message names the claims.
fn for_deleted_claims(cluster: &Cluster) -> Vec<Step> {
    let mut steps = Vec::new();
    if cluster.spec().cluster_size < 3 {
        steps.push(step(
            "Stop no pod. First grow to three members, so that one can be replaced.",
            cluster.kubectl(&format!("scale etcd {} --replicas=3", cluster.name)),
        ));
    }
    let said = (cluster.status().condition("Degraded")).map_or("", |it| &it.message);
    let words = || said.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    for MemberStatus { name, .. } in &cluster.status().members {
        if words().any(|word| word.strip_prefix("data-") == Some(name)) {
            steps.push(step(
                format!(
                    "{name}: its data goes when its pod stops. Replace such members one at a time."
                ),
                cluster.kubectl(&format!("etcd replace {name}")),
            ));
        }
    }
    steps
}

fn without_quorum(seen: &Seen<'_>, summary: &Summary<'_>, left: &Survivors<'_>) -> Vec<Step> {
    let lead = if left.may_resume() {
        "A majority that comes back loses nothing. Only if none can:"
    } else {
        "A majority of the volumes is lost:"
    };
    match left.survivors.first() {
        Some(best) => {
            let why = format!(
                "{lead} rebuild from {}. The last writes may be missing.",
                best.name
            );
            vec![step(why, seen.cluster.plugin("recover", ""))]
        }
        None if left.may_resume() => from_backup(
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
        Some(Reason::MemberUnhealthy | Reason::Copied) => return None,
        Some(Reason::Alarm) => step("See which members have the alarm.", ctl("-- alarm list")),
        Some(Reason::UnknownMember) => {
            step("Find that member, to remove it.", ctl("-- member list"))
        }
        Some(
            Reason::VersionRefused
            | Reason::ConfigRefused
            | Reason::TemplateRefused
            | Reason::InvalidSAN
            | Reason::UpkeepBlocked,
        ) => step("Change the spec as the message says.", about("edit")),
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
    let lacks_a_node = (member.message.as_ref()).is_some_and(|it| it.contains("waits for a node"));
    Some(match member.reason()? {
        Reason::NodeDown if has_quorum && lacks_a_node => {
            about("bring its node back, or add one.", "get nodes".into())
        }
        Reason::NodeDown if has_quorum => about(
            "if its node is gone for good and another is free, you need not wait for deadMemberTimeout.",
            format!("etcd replace {pod} --force"),
        ),
        Reason::NodeDown => match &member.node {
            Some(node) => about("bring its node back.", format!("describe node {node}")),
            None => about(
                "bring its volume's node back.",
                format!("describe pod {pod}"),
            ),
        },
        Reason::VolumeUnusable | Reason::ForeignData | Reason::Copied if has_quorum => about(
            "repair its volume, or give it a new one.",
            format!("etcd replace {pod}"),
        ),
        Reason::DiskFull if member.kept_bytes.is_some() => about(
            "raise storage.size, or delete the data that restores have set aside.",
            format!("etcd release {}", cluster.name),
        ),
        Reason::DiskFull => about("raise storage.size.", edit),
        Reason::OutOfMemory => about("raise resources.limits.memory.", edit),
        Reason::EtcdFailing | Reason::VolumeUnusable | Reason::ForeignData => {
            about("see what its log says.", logs)
        }
        Reason::NoQuorum if has_quorum => about("see what its log says.", logs),
        Reason::Joining if member.last_fatal.is_some() => about("see why it cannot join.", logs),
        Reason::Unschedulable
        | Reason::ContainerFailing
        | Reason::Pending
        | Reason::Unreachable => about(
            "see what keeps it from answering.",
            format!("describe pod {pod}"),
        ),
        Reason::PodMissing => about(
            "see why it is not created.",
            format!("describe statefulset {}", cluster.name),
        ),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{
        backup, copied, degraded, healthy, member, restore, try_parse, without_quorum,
    };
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
    fn a_member_that_waits_for_a_node_is_not_to_be_replaced() {
        let mut demo = degraded("MemberUnhealthy", true);
        let wait = "its node node0 is gone; pod 0 waits for a node";
        let dead = member(&mut demo, 0);
        (dead.reason, dead.message) = (Some("NodeDown".into()), Some(wait.to_string()));
        assert_eq!(commands(&Seen::of(&demo)), ["kubectl get nodes -n apps"]);
    }

    #[test]
    fn a_copy_is_recovered_and_a_majority_with_full_disks_is_not() {
        assert_eq!(
            commands(&Seen::of(&copied())),
            ["kubectl etcd recover demo -n apps"]
        );
        let mut full = without_quorum(["40", "40", "Empty"]);
        member(&mut full, 1).reason = Some("DiskFull".into());
        assert_eq!(
            commands(&Seen::of(&full)),
            ["kubectl edit etcd demo -n apps"]
        );
    }

    #[test]
    fn members_whose_claims_are_deleted_are_replaced_after_growing_to_three() {
        let mut demo = degraded("ClaimDeleted", true);
        let status = demo.object.status.as_mut().unwrap();
        status.conditions[2].message = "the claims data-demo-0, data-demo-2 are deleted".into();
        let replace = [0, 2].map(|n| format!("kubectl etcd replace demo-{n} -n apps"));
        assert_eq!(commands(&Seen::of(&demo)), replace);
        demo.object.spec.cluster_size = 1;
        assert!(commands(&Seen::of(&demo))[0].contains("--replicas=3"));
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
