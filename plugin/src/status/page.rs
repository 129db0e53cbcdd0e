//! The status as a person reads it.

use api::{Reason, Role, TlsMode};

use super::Seen;
use super::advice::passes_by_itself;
use super::summary::{Member, Summary};
use crate::cluster::{explain, name};
use crate::text::{self, or_dash};
use crate::{backups, restore};

pub fn page(seen: &Seen<'_>, summary: &Summary<'_>) -> String {
    let steps = (summary.next.iter()).map(|it| format!("  {}\n    {}\n", it.why, it.command));
    let steps: String = steps.collect();
    let next = match steps.is_empty() {
        false => format!("Next:\n{steps}"),
        true if passes_by_itself(seen, summary) => {
            "Next: wait. This needs nothing from you.\n".into()
        }
        true => String::new(),
    };
    let parts = [
        head(seen, summary),
        table(&summary.members),
        notes(seen, &summary.members),
        facts(seen, summary),
        next,
    ];
    let parts: Vec<_> = parts.into_iter().filter(|it| !it.is_empty()).collect();
    parts.join("\n")
}

fn labelled(label: &str, text: impl AsRef<str>) -> String {
    format!("{:14}{}\n", format!("{label}:"), text.as_ref())
}

fn head(seen: &Seen<'_>, summary: &Summary<'_>) -> String {
    let (cluster, status) = (seen.cluster, seen.cluster.status());
    let healthy = summary
        .members
        .iter()
        .filter(|it| it.status.healthy)
        .count();
    let size = cluster.spec().cluster_size;
    let state = match (status.condition("Ready"), &summary.stale) {
        (None, _) => "no status".into(),
        (Some(ready), None) => ready.reason.clone(),
        (Some(ready), Some(_)) => format!("last known as {}", ready.reason),
    };
    let mut head = format!("{cluster}: {state}, {healthy} of {size} members healthy\n");
    if let Some(stale) = &summary.stale {
        head += &labelled(
            "STALE",
            format!("{stale}; the table is from the pods themselves"),
        );
    }
    // The members' own trouble follows the table.
    let degraded =
        (status.condition("Degraded")).filter(|it| it.reason != Reason::MemberUnhealthy.word());
    let is_down = matches!(
        cluster.reason("Available"),
        Some(Reason::QuorumLost | Reason::DataLost | Reason::Copied)
    );
    let progressing = (status.condition("Progressing")).filter(|_| {
        !is_down
            || !matches!(
                cluster.reason("Progressing"),
                Some(Reason::Recovering | Reason::ReplacingMember)
            )
    });
    for (label, condition) in [("Problem", degraded), ("Awaited", progressing)] {
        if let Some(condition) = condition.filter(|it| it.status == "True") {
            let since = text::when(condition.last_transition_time.0, seen.now);
            let mut said = explain(condition);
            // The rest is advice, which the next steps give with the namespace and the context.
            if let Some(end) = said.find("; ").filter(|_| is_down) {
                said.truncate(end);
            }
            head += &labelled(label, format!("{said} (began {since})"));
        }
    }
    head
}

fn table(members: &[Member]) -> String {
    let row = |member: &Member| {
        let status = &member.status;
        let role = status.role.map(|role| match role {
            Role::Voter if member.leader => "Leader",
            Role::Voter => "Voter",
            Role::Learner => "Learner",
        });
        let state = status
            .reason
            .as_deref()
            .or(status.healthy.then_some("Healthy"));
        [
            status.name.clone(),
            or_dash(role),
            or_dash(state),
            or_dash(status.node.as_ref()),
            or_dash(status.version.as_ref()),
            or_dash(member.db_size_bytes.map(text::bytes)),
            or_dash(member.db_in_use_bytes.map(text::bytes)),
            or_dash(member.lag),
            or_dash(status.volume.as_ref()),
            or_dash(status.last_index),
            or_dash(status.restarts),
            or_dash(status.id.as_ref()),
        ]
    };
    if members.is_empty() {
        return String::new();
    }
    let titles = [
        "MEMBER", "ROLE", "STATE", "NODE", "VERSION", "DB", "IN USE", "LAG", "VOLUME", "INDEX",
        "RESTARTS", "ID",
    ];
    text::table(titles, &members.iter().map(row).collect::<Vec<_>>())
}

fn notes(seen: &Seen<'_>, members: &[Member]) -> String {
    let mut notes = String::new();
    for member in members {
        let status = &member.status;
        let Some(note) = status.message.as_ref().or(member.no_answer.as_ref()) else {
            continue;
        };
        let since =
            (status.since.as_ref()).map(|it| format!(" (began {})", text::when(it.0, seen.now)));
        notes += &format!("{}: {note}{}\n", status.name, since.unwrap_or_default());
        if let Some(line) = status.last_fatal.as_ref().filter(|_| !status.healthy) {
            notes += &format!("  its last fatal line: {line}\n");
        }
    }
    notes
}

fn certificates(seen: &Seen<'_>, summary: &Summary<'_>) -> String {
    let tls = &seen.cluster.spec().tls;
    if (tls.client.mode(), tls.peer.mode()) == (TlsMode::Disabled, TlsMode::Disabled) {
        return "none: TLS is off".into();
    }
    let mut line = format!("client {:?}, peer {:?}", tls.client.mode(), tls.peer.mode());
    if let Some(expiry) = summary.tls.and_then(|it| it.next_expiry.as_ref()) {
        let verb = if expiry.0 > seen.now {
            "the first expires"
        } else {
            "one EXPIRED"
        };
        line += &format!("; {verb} {}", text::when(expiry.0, seen.now));
    }
    if let Some(stage) = summary.tls.and_then(|it| it.rotation.as_ref()) {
        line += &format!("; a CA rotation is at {stage}");
    }
    line
}

fn facts(seen: &Seen<'_>, summary: &Summary<'_>) -> String {
    let now = seen.now;
    let mut facts = labelled("Cluster ID", summary.cluster_id.unwrap_or("none yet"));
    let size = summary
        .members
        .iter()
        .filter_map(|it| it.db_size_bytes)
        .max();
    if let Some((size, quota)) = size.zip(summary.quota_bytes) {
        let more = match size > quota / 100 * 85 {
            true => "NEARLY FULL: `kubectl etcd top` shows what fills it",
            false => "`kubectl etcd top` shows its keys, clients and disks",
        };
        facts += &labelled(
            "Database",
            format!("{}; {more}", text::of_quota(size, quota)),
        );
    }
    if let Some(alarm) = summary.last_no_space {
        facts += &labelled("NOSPACE", text::no_space(alarm, now));
    }
    facts += &labelled("Certificates", certificates(seen, summary));
    facts += &match summary.auth_enabled {
        Some(true) => labelled("Auth", "on"),
        Some(false) => labelled(
            "Auth",
            "off: every client that can connect may read and write every key",
        ),
        None => String::new(),
    };
    if !summary.users.is_empty() {
        let ready = summary.users.iter().filter(|it| it.is_ready()).count();
        let mut line = format!("{ready} of {} ready", summary.users.len());
        if let Some(user) = summary.users.iter().find(|it| !it.is_ready()) {
            let cause = user
                .readiness()
                .map_or("waiting for the controller".into(), explain);
            line += &format!("; {}: {cause}", name(&user.metadata));
        }
        facts += &labelled("Users", line);
    }
    let resilient = seen.cluster.status().condition("Resilient");
    if let Some(risk) = resilient.filter(|it| it.status == "False") {
        facts += &labelled("At risk", &risk.message);
    }
    if !summary.outdated_launchers.is_empty() {
        let pods = text::listed(summary.outdated_launchers);
        facts += &labelled("Launcher", format!("older than the controller's in {pods}"));
    }
    if let Ok(known) = &seen.known {
        let last = summary.last_good_backup.map(|it| backups::summary(it, now));
        facts += &labelled("Last backup", last.unwrap_or("none".into()));
        if let Some(backup) = summary.later_backup {
            facts += &labelled("Latest try", backups::summary(backup, now));
        }
        for schedule in &known.schedules {
            facts += &labelled("Schedule", backups::schedule_summary(schedule, now));
        }
    }
    if let Some(last) = summary.last_restore {
        let when = text::when(last.time.0, now);
        facts += &labelled("Last restore", format!("{when}: {}", last.message));
    }
    if let Some(open) = summary.open_restore {
        let (name, phase) = (name(&open.metadata), open.phase());
        facts += &labelled(
            "Restore",
            format!("{name} is {phase:?}: {}", restore::message_of(open)),
        );
    }
    for cause in &summary.unreadable {
        facts += &labelled("Cannot read", cause);
    }
    facts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::Controller;
    use crate::samples::{backup, healthy, pods, without_quorum};
    use crate::status::summarize;

    fn text(seen: &Seen<'_>) -> String {
        page(seen, &summarize(seen))
    }

    #[test]
    fn a_healthy_cluster_is_a_table_and_a_few_facts() {
        let demo = healthy();
        let mut seen = Seen::of(&demo);
        seen.known.as_mut().unwrap().backups = vec![backup("one", "Succeeded", "s3://b")];
        let expected = "\
apps/demo: Ready, 3 of 3 members healthy

MEMBER  ROLE    STATE    NODE   VERSION  DB      IN USE  LAG  ID
demo-0  Leader  Healthy  node0  3.6.17   20 KiB  16 KiB  0    1
demo-1  Voter   Healthy  node1  3.6.17   20 KiB  16 KiB  1    2
demo-2  Voter   Healthy  node2  3.6.17   20 KiB  16 KiB  2    3

Cluster ID:   c1
Certificates: client Managed, peer Managed; the first expires in 30d
Last backup:  one, taken 2h ago at revision 42, 2.0 KiB
";
        assert_eq!(text(&seen), expected);
    }

    #[test]
    fn auth_that_is_off_and_older_launchers_are_spelt_out() {
        let mut demo = healthy();
        let status = demo.object.status.as_mut().unwrap();
        (status.auth_enabled, status.outdated_launchers) = (Some(false), vec!["demo-1".into()]);
        let text = text(&Seen::of(&demo));
        assert!(text.contains("Auth:         off: every client that can connect may read"));
        assert!(text.contains("Launcher:     older than the controller's in demo-1\n"));
        assert!(text.ends_with("    kubectl etcd restart demo -n apps\n"));
    }

    #[test]
    fn a_lost_quorum_shows_the_volumes_and_ends_with_the_way_out() {
        let lost = without_quorum(["Empty", "40", "Empty"]);
        let text = text(&Seen::of(&lost));
        assert!(text.starts_with("apps/demo: QuorumLost, 0 of 3 members healthy\nProblem: "));
        assert!(
            text.contains("demo-1  Voter  NoQuorum    node1  3.6.17   Member  40"),
            "{text}"
        );
        assert!(text.ends_with("    kubectl etcd recover demo -n apps\n"));
    }

    #[test]
    fn without_a_controller_the_pods_are_believed() {
        let demo = healthy();
        let mut seen = Seen::of(&demo);
        seen.controller = Controller::Down {
            namespace: "ops".into(),
            since: "2026-01-02T02:00:00Z".parse().ok(),
        };
        (seen.pods, seen.known) = (Ok(pods(&[false])), Err("forbidden".into()));
        seen.answers.clear();
        let text = text(&seen);
        assert!(text.starts_with("apps/demo: last known as Ready, 0 of 3 members healthy\n"));
        assert!(text.contains("the controller is down, and was last seen 60m ago"));
        assert!(text.contains("Cannot read:  backups: forbidden") && !text.contains("Last backup"));
        assert!(!text.contains("Leader"), "{text}");
    }
}
