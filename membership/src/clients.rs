//! What clients need of a handover, and of a member without a quorum. No safety rule rests on this.

use std::collections::{BTreeMap, BTreeSet};

use crate::{MemberId, MemberList, Ordinal, Pod, Pods, quorum};

/// Whether every other voter that runs has a connection to `member`. One without could not follow it
/// or renew its clients' leases. `connections` has the pods that each pod has dialled, if it has told.
pub fn is_ready_to_lead(
    member: MemberId,
    list: &MemberList,
    pods: &Pods,
    connections: &BTreeMap<Ordinal, BTreeSet<Ordinal>>,
) -> bool {
    let Some(target) = list.get(member).and_then(|it| it.pod) else {
        return false;
    };
    // The leader has no report in `pods` while it is stopping, and goes on serving for a moment.
    let follows = |pod: &Ordinal| *pod != target && pods.get(pod).is_none_or(Pod::serves);
    (connections.iter()).all(|(pod, dialled)| !follows(pod) || dialled.contains(&target))
}

/// Whether the clients of `me`, which has no quorum, could find a member that has one.
pub fn others_may_serve(me: Ordinal, list: &MemberList, pods: &Pods) -> bool {
    let others = list.voters().filter(|voter| voter.pod != Some(me));
    let reports = others.map(|voter| pods.get(&voter.pod?));
    reports.clone().flatten().any(Pod::serves)
        || reports.filter(Option::is_none).count() >= quorum(list.voters().count())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ClusterId, Etcd, Member, Volume};

    /// A voter for each letter: it serves, has no quorum, or is silent (`-`).
    fn cluster(states: &str) -> (MemberList, Pods) {
        let member = |pod: Ordinal| Member {
            id: MemberId(pod.0.into()),
            pod: Some(pod),
            learner: false,
            started: true,
            peer_urls: Vec::new(),
        };
        let list = MemberList {
            cluster: ClusterId(1),
            members: Ordinal::below(states.len() as u8).map(member).collect(),
        };
        let report = |(member, state): (&Member, char)| {
            let pod = Pod {
                volume: Volume::Member(list.identity(member)),
                etcd: Etcd::Voter {
                    leading: false,
                    quorum: state == 's',
                },
                roster: None,
                prepared: None,
            };
            Some((member.pod?, pod)).filter(|_| state != '-')
        };
        let pods = list
            .members
            .iter()
            .zip(states.chars())
            .filter_map(report)
            .collect();
        (list, pods)
    }

    #[test]
    fn a_member_is_ready_to_lead_once_all_that_tell_have_dialled_it() {
        let dialled = |pods: &[u8]| pods.iter().copied().map(Ordinal).collect();
        let connections = [(Ordinal(0), dialled(&[1])), (Ordinal(1), dialled(&[0, 2]))].into();
        let is_ready = |states, member| {
            let (list, pods) = cluster(states);
            is_ready_to_lead(MemberId(member), &list, &pods, &connections)
        };
        assert!(is_ready("sss", 0) && is_ready("sss", 1));
        assert!(!is_ready("sss", 2));
        assert!(is_ready("nss", 2));
    }

    #[test]
    fn others_may_serve_unless_their_reports_rule_a_quorum_out() {
        for (states, expected) in [
            ("n--", true),
            ("ns-", true),
            ("nn---", true),
            ("nn-", false),
            ("nnn--", false),
            ("n-", false),
        ] {
            let (list, pods) = cluster(states);
            assert_eq!(
                others_may_serve(Ordinal(0), &list, &pods),
                expected,
                "{states}"
            );
        }
    }
}
