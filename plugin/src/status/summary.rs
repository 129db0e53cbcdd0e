//! Joins all that was seen into what `status -o json` prints.

use api::{EtcdBackup, EtcdRestore, LastRestore, MemberStatus, Reason, Role, TlsStatus};
use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Serialize;

use super::Seen;
use super::advice::{Step, advise};
use crate::cluster::name;
use crate::controller::Controller;
use crate::{members, text};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub cluster_id: Option<&'a str>,
    /// Why the controller's account may be out of date.
    pub stale: Option<String>,
    pub conditions: &'a [Condition],
    pub members: Vec<Member>,
    pub outdated_launchers: &'a [String],
    pub tls: Option<&'a TlsStatus>,
    pub auth_enabled: Option<bool>,
    pub quota_bytes: Option<u64>,
    pub last_no_space: Option<&'a api::LastNoSpace>,
    pub users: &'a [api::EtcdUser],
    pub last_good_backup: Option<&'a EtcdBackup>,
    /// One after that, which has failed or is under way.
    pub later_backup: Option<&'a EtcdBackup>,
    pub last_restore: Option<&'a LastRestore>,
    /// The newest EtcdRestore, if it is under way or has failed and no other has succeeded since.
    pub open_restore: Option<&'a EtcdRestore>,
    pub unreadable: Vec<String>,
    pub next: Vec<Step>,
}

/// An entry of `status.members`, corrected by the pod and by its etcd.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    #[serde(flatten)]
    pub status: MemberStatus,
    pub leader: bool,
    pub db_size_bytes: Option<u64>,
    pub db_in_use_bytes: Option<u64>,
    /// How many raft entries it has yet to apply.
    pub lag: Option<u64>,
    pub no_answer: Option<String>,
}

pub fn summarize<'a>(seen: &'a Seen<'a>) -> Summary<'a> {
    let (cluster, status) = (seen.cluster, seen.cluster.status());
    let known = seen.known.as_ref().ok();
    let is_open = |it: &&EtcdRestore| {
        // It has named an ID that this cluster never had.
        let is_mistaken = it.phase() == api::Phase::Failed
            && !status.replaced_cluster_ids.contains(&it.spec.replaces)
            && it.metadata.creation_timestamp >= cluster.object.metadata.creation_timestamp;
        !it.phase().is_over()
            || is_mistaken
            || status.cluster_id.as_ref() == Some(&it.spec.replaces)
    };
    let causes = [
        ("pods", seen.pods.as_ref().err()),
        ("backups", seen.known.as_ref().err()),
        ("restores", seen.restores.as_ref().err()),
        ("users", seen.users.as_ref().err()),
    ];
    let mut summary = Summary {
        name: &cluster.name,
        namespace: &cluster.namespace,
        cluster_id: status.cluster_id.as_deref(),
        stale: staleness(seen),
        conditions: &status.conditions,
        members: names(seen).iter().map(|it| member(seen, it)).collect(),
        outdated_launchers: &status.outdated_launchers,
        tls: status.tls.as_ref(),
        auth_enabled: status.auth_enabled,
        quota_bytes: status.quota_bytes,
        last_no_space: status.last_no_space.as_ref(),
        users: seen.users.as_deref().unwrap_or_default(),
        last_good_backup: known.and_then(|it| it.good_backups().next()),
        later_backup: (known.and_then(|it| it.backups.last())).filter(|it| !it.succeeded()),
        last_restore: status.last_restore.as_ref(),
        open_restore: seen.restores.iter().flatten().next_back().filter(is_open),
        unreadable: (causes.iter())
            .filter_map(|(what, cause)| Some(format!("{what}: {}", (*cause)?)))
            .collect(),
        next: Vec::new(),
    };
    summary.next = advise(seen, &summary);
    summary
}

fn staleness(seen: &Seen<'_>) -> Option<String> {
    if let Controller::Down { since, .. } = &seen.controller {
        let since = since.map(|it| format!(", and was last seen {}", text::when(it, seen.now)));
        return Some(format!(
            "the controller is down{}",
            since.unwrap_or_default()
        ));
    }
    if seen.cluster.object.status.is_none() {
        return Some("no controller has looked at this cluster yet".into());
    }
    if !seen.cluster.is_observed() {
        return Some("the controller has not seen the latest edit of the spec".into());
    }
    // During a change, the next pod may have gone since the status was read.
    let pods = (seen.pods.as_ref().ok()).filter(|_| !seen.cluster.status().is("Progressing"))?;
    let is_contradicted = |it: &&MemberStatus| {
        it.healthy
            && it.reason.is_none()
            && !members::find(pods, &it.name).is_some_and(members::is_ready)
    };
    let member = seen.cluster.status().members.iter().find(is_contradicted)?;
    Some(format!(
        "the controller takes {} for healthy, and its pod is not",
        member.name
    ))
}

fn names(seen: &Seen<'_>) -> BTreeSet<String> {
    let listed = seen
        .cluster
        .status()
        .members
        .iter()
        .map(|it| it.name.clone());
    let pods = seen
        .pods
        .iter()
        .flatten()
        .map(|it| name(&it.metadata).into());
    listed.chain(pods).collect()
}

/// What a pod goes through when it is replaced.
const PASSING: [Reason; 8] = [
    Reason::Terminating,
    Reason::PodMissing,
    Reason::Pending,
    Reason::Unreachable,
    Reason::Joining,
    Reason::Starting,
    Reason::NoQuorum,
    Reason::NotReady,
];

/// The members answer at different moments, so the one with the latest term is believed.
fn leader<'a>(seen: &'a Seen<'_>) -> Option<&'a str> {
    let account = seen.cluster.status();
    let led = seen.answers.values().flatten().filter(|it| it.leader != 0);
    let Some(latest) = led.max_by_key(|it| it.raft_term) else {
        return account
            .leader
            .as_deref()
            .filter(|it| !seen.answers.get(*it).is_some_and(Result::is_ok));
    };
    let mut answers = seen.answers.iter();
    let answered = answers.find(|(_, it)| {
        it.as_ref()
            .is_ok_and(|it| it.header.member_id == latest.leader)
    });
    let listed = || {
        account
            .members
            .iter()
            .find(|it| it.id == Some(format!("{:x}", latest.leader)))
    };
    answered
        .map(|(name, _)| name)
        .or_else(|| Some(&listed()?.name))
        .map(String::as_str)
}

fn member(seen: &Seen<'_>, name: &str) -> Member {
    let account = seen.cluster.status();
    let mut status = account.member(name).cloned().unwrap_or_default();
    status.name = name.into();
    if let Ok(pods) = &seen.pods {
        let pod = members::find(pods, name);
        let is_ready = pod.is_some_and(members::is_ready);
        let is_down = matches!(seen.controller, Controller::Down { .. });
        // The pods are read after the status, and all at one moment.
        let has_come_up = is_ready
            && seen
                .answers
                .get(name)
                .is_some_and(|it| it.as_ref().is_ok_and(|it| it.is_led_voter()))
            && status.reason().is_some_and(|it| PASSING.contains(&it));
        if is_down || has_come_up || (status.reason.is_none() && status.healthy != is_ready) {
            (status.healthy, status.message, status.since) = (is_ready, None, None);
            let reason = pod.map_or(Reason::PodMissing, |_| Reason::NotReady);
            status.reason = (!is_ready).then(|| reason.word().into());
        }
        status.node = pod.and_then(members::node).map(String::from);
    }
    let mut member = Member {
        leader: leader(seen) == Some(name)
            && (status.healthy || seen.answers.get(name).is_some_and(Result::is_ok)),
        status,
        ..Member::default()
    };
    match seen.answers.get(name) {
        None => {}
        Some(Err(cause)) => member.no_answer = Some(cause.clone()),
        Some(Ok(answer)) => {
            let peers = (seen.answers.values().flatten())
                .filter(|it| it.header.cluster_id == answer.header.cluster_id);
            let head = peers.map(|it| it.raft_index).max();
            member.status.id = Some(format!("{:x}", answer.header.member_id));
            member.status.role = Some(if answer.is_learner {
                Role::Learner
            } else {
                Role::Voter
            });
            member.status.version = Some(answer.version.clone());
            member.db_size_bytes = Some(answer.db_size);
            member.db_in_use_bytes = Some(answer.db_size_in_use);
            member.lag = head.map(|head| head.saturating_sub(answer.raft_applied_index));
        }
    }
    member
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{answers, healthy, pods, restore};

    #[test]
    fn the_members_own_word_on_the_leader_wins() {
        let demo = healthy();
        let mut seen = Seen::of(&demo);
        seen.answers = answers(&[0, 1, 2], 3);
        let summary = summarize(&seen);
        let rows: Vec<_> = summary
            .members
            .iter()
            .map(|it| (it.leader, it.lag))
            .collect();
        assert_eq!(rows, [(false, Some(0)), (false, Some(1)), (true, Some(2))]);
        assert_eq!(summary.stale, None);
    }

    #[test]
    fn pods_that_contradict_the_status_make_it_stale() {
        let demo = healthy();
        let mut seen = Seen::of(&demo);
        (seen.controller, seen.pods) = (Controller::Unknown, Ok(pods(&[true, false])));
        let summary = summarize(&seen);
        assert!(summary.stale.unwrap().contains("demo-1"));
        let reasons: Vec<_> = summary
            .members
            .iter()
            .map(|it| it.status.reason.as_deref())
            .collect();
        assert_eq!(reasons, [None, Some("NotReady"), Some("PodMissing")]);
    }

    #[test]
    fn a_failed_restore_is_shown_until_the_cluster_that_it_names_is_replaced() {
        let mut demo = healthy();
        for (id, replaced, is_shown) in
            [("c1", "c0", true), ("c2", "c1", false), ("c2", "c0", true)]
        {
            let status = demo.object.status.as_mut().unwrap();
            (status.cluster_id, status.replaced_cluster_ids) =
                (Some(id.into()), vec![replaced.into()]);
            let mut seen = Seen::of(&demo);
            seen.restores = Ok(vec![restore("Failed")]);
            assert_eq!(summarize(&seen).open_restore.is_some(), is_shown);
        }
    }
}
