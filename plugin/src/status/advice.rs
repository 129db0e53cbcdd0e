//! The next steps, most urgent first, each with a command to paste. Degraded is matched by name,
//! so a new reason does not compile until it has a step, and none defaults to waiting.

use api::{
    BackupReason, EtcdUser, MemberStatus, Outlook, Reason, RestoreReason, SourceType, UserReason,
};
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
            "See what unpausing would restart.",
            cluster.plugin("plan", ""),
        ));
        steps.push(step(
            "Let the controller act again.",
            cluster.switch_off("paused"),
        ));
    } else if cluster.spec().hibernate && !cluster.status().is("Degraded") {
        return vec![step(
            "To wake the cluster:",
            cluster.switch_off("hibernate"),
        )];
    }
    let is_restoring = (summary.open_restore).is_some_and(|it| !it.phase().is_over());
    let status = cluster.status();
    let has_quorum = status.is("Available");
    if status.is("Degraded") {
        let is_down = |it: &Reason| matches!(it, Reason::QuorumLost | Reason::DataLost);
        let is_down = cluster.reason("Available").as_ref().is_some_and(is_down) && !is_restoring;
        let is_due = |member: &&MemberStatus| {
            let since = member.since.as_ref().map_or(seen.now, |it| it.0);
            let outlook = member.reason().map(Reason::outlook);
            // Without a quorum, no member gets over its trouble by itself.
            member.reason.is_some()
                && (is_down || outlook.is_none_or(|it| it.needs_person(since, seen.now)))
        };
        steps.extend(for_cluster(cluster));
        let is_hopeless = status.last_resort.is_some() && !Survivors::of(cluster).may_resume();
        // Members that have the same trouble have the same cure.
        let mut told = Vec::new();
        for member in status
            .members
            .iter()
            .filter(is_due)
            .filter(|_| !is_hopeless)
        {
            if member.reason() == Some(Reason::NodeDown) || !told.contains(&&member.reason) {
                told.push(&member.reason);
                steps.extend(for_member(cluster, member, has_quorum));
            }
        }
        if !is_restoring {
            steps.extend(last_resort(seen, summary));
        }
    }
    steps.extend(for_restore(cluster, summary));
    if has_quorum {
        steps.extend(for_backups(seen, summary));
        let is_due = |it: &&EtcdUser| {
            it.readiness().is_some_and(|ready| {
                let outlook = UserReason::from_word(&ready.reason).map(UserReason::outlook);
                outlook.is_none_or(|it| it.needs_person(ready.last_transition_time.0, seen.now))
            })
        };
        steps.extend(summary.users.iter().find(is_due).map(|user| {
            let name = name(&user.metadata);
            step(
                format!("Mend what the user {name} waits for."),
                cluster.kubectl(&format!("describe eluser {name}")),
            )
        }));
    }
    if cluster.is_ready() {
        steps.extend(status.member_to_move.iter().map(|pod| {
            let why = "Move a member, so that no node or zone holds the quorum.";
            step(why, cluster.kubectl(&format!("etcd replace {pod}")))
        }));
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

/// Whether something is under way, and all that is amiss passes by itself. It counts only while
/// there is no step.
pub fn passes_by_itself(seen: &Seen<'_>, summary: &Summary<'_>) -> bool {
    let cluster = seen.cluster;
    let passes =
        |reason: Option<Reason>| reason.is_some_and(|it| it.outlook() != Outlook::NeedsPerson);
    let mut troubled = cluster
        .status()
        .members
        .iter()
        .filter(|it| it.reason.is_some());
    let is_down_to_members = !cluster.status().is("Degraded")
        || cluster.reason("Degraded") == Some(Reason::MemberUnhealthy);
    summary.stale.is_none()
        && cluster.status().is("Progressing")
        && passes(cluster.reason("Progressing"))
        && is_down_to_members
        && troubled.all(|it| passes(it.reason()))
}

/// The condition's message names the claims.
fn for_deleted_claims(cluster: &Cluster) -> Vec<Step> {
    let mut steps = Vec::new();
    if cluster.spec().cluster_size < 3 {
        steps.push(step(
            "Stop no pod. First grow to three members, so that one can be replaced.",
            cluster.kubectl(&format!("scale elcluster {} --replicas=3", cluster.name)),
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

fn last_resort(seen: &Seen<'_>, summary: &Summary<'_>) -> Vec<Step> {
    let (cluster, left) = (seen.cluster, Survivors::of(seen.cluster));
    let why = match (cluster.status().last_resort, left.survivors.first()) {
        (None, _) => return Vec::new(),
        _ if cluster.reason("Available") == Some(Reason::Copied) => {
            "Make this copy a cluster of its own. The original is not touched.".into()
        }
        (Some(SourceType::Survivor), Some(best)) => {
            let lead = match left.may_resume() {
                true => "A majority that comes back loses nothing. Only if none can:",
                false => "A majority of the volumes is lost:",
            };
            format!(
                "{lead} rebuild from {}. The last writes may be missing.",
                best.name
            )
        }
        (Some(_), _) => {
            let lead = match cluster.reason("Available") {
                Some(Reason::DataLost) => "No data is left.",
                _ if left.may_resume() => "Do not delete a claim. Only if no member can come back:",
                _ => "No member reports intact data.",
            };
            return from_backup(seen, summary, lead);
        }
    };
    vec![step(why, cluster.plugin("recover", ""))]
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

/// For the reason of Degraded.
fn for_cluster(cluster: &Cluster) -> Vec<Step> {
    use Reason::*;
    let ctl = |words| cluster.plugin("ctl", words);
    let about = |verb| cluster.kubectl(&format!("{verb} elcluster {}", cluster.name));
    let events = || step("See the cluster's events.", about("describe"));
    let Some(reason) = cluster.reason("Degraded") else {
        return vec![events()];
    };
    let has_begun = cluster.status().cluster_id.is_some() || cluster.status().replicas > 0;
    vec![match reason {
        // The steps are the members', or a restore.
        MemberUnhealthy | Copied | QuorumLost | DataLost => return Vec::new(),
        ClaimDeleted => return for_deleted_claims(cluster),
        Alarm
            if (cluster.status().last_no_space.as_ref())
                .is_some_and(|it| it.end_time.is_none()) =>
        {
            step("See what fills the database.", cluster.plugin("top", ""))
        }
        Alarm => step("See which members have the alarm.", ctl("-- alarm list")),
        UnknownMember => step("Find that member, to remove it.", ctl("-- member list")),
        VersionRefused | ConfigRefused | TemplateRefused | InvalidSAN | UpkeepBlocked => {
            step("Change the spec as the message says.", about("edit"))
        }
        StorageRefused => step(
            "Do as the message says, or put storage back as it was.",
            about("edit"),
        ),
        RestoreFailed => step(
            "Mend what the message names, or the spec's source.",
            about("edit"),
        ),
        InvalidSecret | UnknownFormat => step(
            "Create or correct the Secret that the message names, or name another in the spec.",
            cluster.kubectl("get secrets"),
        ),
        NameTaken if !has_begun => step(
            "Withdraw this EtcdCluster, which has no data, and apply it under another name. The other object stays. If it is an etcd, `kubectl etcd move-in` then takes over its data and its clients: see docs/moving-in.md.",
            about("delete"),
        ),
        NameTaken => step(
            "Find out whose object that is, or undo the edit that needs its name.",
            about("edit"),
        ),
        NoReports => step(
            "Let the controller's pods reach port 2383 of the members.",
            cluster.kubectl("get networkpolicies"),
        ),
        CannotGrow => step(
            "See whether the storage class allows expansion.",
            cluster.kubectl("get storageclasses"),
        ),
        RequestFailed => step(
            "Lift what refuses the controller's call. It is retried.",
            about("describe"),
        ),
        Stalled => step(
            "Lift what the message names. The change then goes on.",
            cluster.kubectl("get events --field-selector=type=Warning"),
        ),
        // Degraded never has these.
        Ready | HasQuorum | AsExpected | Hibernated | Paused | TooFewMembers | AwaitingDeletion
        | Creating | Starting | ScalingUp | ScalingDown | RollingOut | Recovering | Configuring
        | Downgrading | Hibernating | GrowingVolumes | MovingVolumes | ReplacingMember
        | Defragmenting | AwaitingBackup | Restoring | AwaitingTurn | RotatingCA | SharedNode
        | SharedZone | NodesUnreadable | PodMissing | Pending | Joining | Leaving | Terminating
        | NotReady | NoQuorum | Unreachable | VolumeLost | VolumeDamaged | Disputed | Evicted
        | PodRefused | Unschedulable | ContainerFailing | NodeDown | VolumeUnusable
        | ForeignData | DiskFull | OutOfMemory | EtcdFailing => events(),
    }]
}

/// For a member that needs a person, or has taken too long.
fn for_member(cluster: &Cluster, member: &MemberStatus, has_quorum: bool) -> Vec<Step> {
    let pod = &member.name;
    let about = |why: &str, words: String| step(format!("{pod}: {why}"), cluster.kubectl(&words));
    let (edit, logs, describe) = (
        format!("edit elcluster {}", cluster.name),
        format!("logs {pod} --tail=50"),
        format!("describe pod {pod}"),
    );
    let says = |words| (member.message.as_ref()).is_some_and(|it| it.contains(words));
    vec![match member.reason() {
        Some(Reason::NodeDown) if has_quorum && says("waits for a node") => {
            about("bring its node back, or add one.", "get nodes".into())
        }
        Some(Reason::NodeDown) if has_quorum => about(
            "if its node is gone for good and another is free, you need not wait for deadMemberTimeout.",
            format!("etcd replace {pod} --force"),
        ),
        Some(Reason::NodeDown) => match &member.node {
            Some(node) => about("bring its node back.", format!("describe node {node}")),
            None => about("bring its volume's node back.", describe),
        },
        Some(Reason::VolumeUnusable) if has_quorum => about(
            "repair its volume, or give it a new one.",
            format!("etcd replace {pod}"),
        ),
        // Its restore is the last resort.
        Some(Reason::Copied | Reason::VolumeLost | Reason::VolumeDamaged) if !has_quorum => {
            return Vec::new();
        }
        Some(Reason::ForeignData | Reason::Copied) => about(
            "its volume holds data that is not this cluster's. Find out whose, and mount the right one.",
            format!("describe persistentvolumeclaim data-{pod}"),
        ),
        Some(Reason::DiskFull) if member.kept_bytes.is_some() => about(
            "raise storage.size, or delete the data that restores have set aside.",
            format!("etcd release {}", cluster.name),
        ),
        Some(Reason::DiskFull) => about("raise storage.size.", edit),
        Some(Reason::OutOfMemory) => about("raise resources.limits.memory.", edit),
        Some(Reason::PodRefused) => {
            let retry = format!(
                "annotate --overwrite statefulset {} retried=\"$(date +%s)\"",
                cluster.name
            );
            return vec![
                about(
                    "change what the message names: the quota, the policy or the spec.",
                    edit,
                ),
                step(
                    "Kubernetes tries again, ever less often. To have it try at once:",
                    cluster.kubectl(&retry),
                ),
            ];
        }
        Some(Reason::PodMissing) => about(
            "see why it is not created.",
            format!("describe statefulset {}", cluster.name),
        ),
        Some(Reason::Unschedulable) if says("volume") => {
            return vec![
                about(
                    "provide a volume of its storage class, or that class.",
                    "get storageclasses".into(),
                ),
                step(
                    "Or correct spec.storage. A claim that has no volume is made anew.",
                    cluster.kubectl(&edit),
                ),
            ];
        }
        Some(Reason::Unschedulable) => about(
            "add a node that suits it, or change the spec's resources or podTemplate.",
            edit,
        ),
        Some(Reason::ContainerFailing) if says("cannot be pulled") => about(
            "correct version or the image in the spec, or give podTemplate a pull secret.",
            edit,
        ),
        Some(Reason::ContainerFailing) => about(
            "mend what the message names, in the spec or beside it.",
            describe,
        ),
        Some(
            Reason::Pending
            | Reason::Unreachable
            | Reason::Terminating
            | Reason::NotReady
            | Reason::Evicted,
        ) => about("see what holds it up.", describe),
        Some(Reason::NoQuorum | Reason::Starting) => {
            about("see why it does not reach the others on port 2380.", logs)
        }
        Some(_) | None => about("see what its log says.", logs),
    }]
}

fn for_restore(cluster: &Cluster, summary: &Summary<'_>) -> Option<Step> {
    let (restore, status) = summary
        .open_restore
        .and_then(|it| Some((it, it.status.as_ref()?)))?;
    api::conditions::find(&status.conditions, "Degraded").filter(|it| it.status == "True")?;
    let name = name(&restore.metadata);
    let why = match RestoreReason::from_word(&status.cause()?.reason) {
        _ if !restore.phase().is_over() => {
            format!("Mend what restore {name} waits for, and it goes on. Or call it off:")
        }
        Some(RestoreReason::HasQuorum) => return None,
        Some(RestoreReason::StaleReplaces) => format!(
            "Restore {name} did nothing. Apply it again with the Cluster ID above in replaces, after:"
        ),
        _ => format!(
            "Mend what made restore {name} fail, and restore again: it is not retried. To dismiss it:"
        ),
    };
    Some(step(
        why,
        cluster.kubectl(&format!("delete elrestore {name}")),
    ))
}

fn for_backups(seen: &Seen<'_>, summary: &Summary<'_>) -> Vec<Step> {
    let cluster = seen.cluster;
    let is_degraded =
        |all| api::conditions::find(all, "Degraded").is_some_and(|it| it.status == "True");
    let mut steps = Vec::new();
    if let Some(backup) = summary.later_backup {
        let name = name(&backup.metadata);
        if backup.phase().is_over() {
            let has_store = seen
                .known
                .iter()
                .any(|it| it.usual().is_ok_and(|it| it.is_some()));
            let store = &backup.spec.store;
            let settings = [
                ("secret", &store.secret_name),
                ("endpoint", &store.endpoint),
                ("region", &store.region),
            ];
            let flags = settings.iter().filter_map(|(flag, value)| {
                Some(format!(
                    " --{flag} {}",
                    shlex::try_quote(value.as_ref()?).ok()?
                ))
            });
            let is_encrypted = store.encryption_key_secret_ref.is_some();
            let key = is_encrypted.then(|| " --encryption-key-secret SECRET/KEY".into());
            let to = format!("--to URL{}", String::from_iter(flags.chain(key)));
            let why = format!("Mend what made {name} fail, and take a backup.");
            steps.push(step(
                why,
                cluster.plugin("backup", if has_store { "" } else { &to }),
            ));
        } else if backup.status.iter().any(|it| is_degraded(&it.conditions)) {
            let why = format!(
                "Mend what backup {name} waits for, and it goes on. If its spec is wrong, make a new one, after:"
            );
            steps.push(step(
                why,
                cluster.kubectl(&format!("delete elbackup {name}")),
            ));
        }
    }
    for schedule in seen.known.iter().flat_map(|it| &it.schedules) {
        let conditions = schedule
            .status
            .as_ref()
            .map_or(&[][..], |it| &it.conditions);
        let reason = api::conditions::find(conditions, "Degraded").map(|it| &*it.reason);
        if is_degraded(conditions)
            && (steps.is_empty() || reason != Some(BackupReason::BackupFailed.word()))
        {
            let name = name(&schedule.metadata);
            let why = format!("Mend what schedule {name} names, or its spec.");
            steps.push(step(
                why,
                cluster.kubectl(&format!("edit elschedule {name}")),
            ));
        }
    }
    steps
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
        let mut apart = without_quorum(["39", "40", "40"]);
        apart.object.status.as_mut().unwrap().last_resort = None;
        assert_eq!(
            commands(&Seen::of(&apart)),
            ["kubectl logs demo-0 --tail=50 -n apps"]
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
    fn a_copy_is_recovered() {
        assert_eq!(
            commands(&Seen::of(&copied())),
            ["kubectl etcd recover demo -n apps"]
        );
    }

    #[test]
    fn no_reason_that_needs_a_person_goes_without_a_step_or_is_waited_for() {
        let needing = Reason::ALL
            .iter()
            .filter(|it| it.outlook() == Outlook::NeedsPerson);
        for word in needing.map(|it| it.word()).chain(["OfALaterRelease"]) {
            let mut demo = degraded("MemberUnhealthy", true);
            member(&mut demo, 1).reason = Some(word.into());
            let seen = Seen::of(&demo);
            assert!(!commands(&seen).is_empty() && !passes_by_itself(&seen, &summarize(&seen)));
            let is_about_members = [
                "MemberUnhealthy",
                "Copied",
                "QuorumLost",
                "DataLost",
                "ClaimDeleted",
            ];
            let demo = degraded(word, true);
            assert!(
                is_about_members.contains(&word) || !commands(&Seen::of(&demo)).is_empty(),
                "{word}"
            );
        }
    }

    #[test]
    fn no_step_destroys_another_clusters_data() {
        for reason in ["ForeignData", "Copied"] {
            let mut demo = degraded("MemberUnhealthy", true);
            member(&mut demo, 1).reason = Some(reason.into());
            assert!(commands(&Seen::of(&demo))[0].starts_with("kubectl describe"));
        }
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
