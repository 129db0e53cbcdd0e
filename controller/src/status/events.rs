//! Events. Most are the difference between two statuses, so a restart of ours repeats none.

use api::{EtcdClusterStatus, MemberStatus, Role};

use crate::runtime::{Event, with_cause};

fn voters(status: &EtcdClusterStatus) -> impl Iterator<Item = &MemberStatus> {
    status
        .members
        .iter()
        .filter(|member| member.role == Some(Role::Voter))
}

/// The voters of `these` that `those` lacks, as "name (member ID)".
fn only_in<'a>(
    these: &'a EtcdClusterStatus,
    those: &'a EtcdClusterStatus,
) -> impl Iterator<Item = String> {
    let new = voters(these).filter(|member| !voters(those).any(|other| other.id == member.id));
    new.map(|member| {
        format!(
            "{} (member {})",
            member.name,
            member.id.as_deref().unwrap_or_default()
        )
    })
}

pub fn changes(before: &EtcdClusterStatus, after: &EtcdClusterStatus) -> Vec<Event> {
    let mut all = Vec::new();
    if let (None, Some(id)) = (&before.cluster_id, &after.cluster_id) {
        all.push(Event::normal(
            "ClusterPinned",
            format!("the cluster's ID is {id}"),
        ));
    }
    all.extend(
        only_in(before, after)
            .map(|member| Event::normal("MemberRemoved", format!("{member} has left the cluster"))),
    );
    all.extend(
        only_in(after, before)
            .map(|member| Event::normal("MemberJoined", format!("{member} is a voter"))),
    );
    if let (Some(old), Some(new)) = (&before.current_version, &after.current_version)
        && old != new
    {
        all.push(Event::normal(
            "VersionChanged",
            format!("the oldest etcd in the cluster is now {new}, and was {old}"),
        ));
    }
    let ended = |it: &EtcdClusterStatus| it.last_no_space.as_ref()?.end_time.clone();
    if let Some((alarm, end)) =
        (after.last_no_space.as_ref().zip(ended(after))).filter(|_| ended(before) != ended(after))
    {
        let (start, end) = (alarm.start_time.0, end.0);
        let message = format!("etcd refused writes under a NOSPACE alarm from {start} to {end}");
        all.push(Event::warning(
            "WritesRefused",
            with_cause(&message, alarm.cause().as_deref()),
        ));
    }
    for (kind, make) in [
        ("Degraded", Event::warning as fn(&str, String) -> Event),
        ("Ready", Event::normal),
    ] {
        let reason_before = before.condition(kind).map(|condition| &condition.reason);
        if let Some(now) = after
            .condition(kind)
            .filter(|now| now.status == "True" && Some(&now.reason) != reason_before)
        {
            all.push(make(&now.reason, now.message.clone()));
        }
    }
    all
}
