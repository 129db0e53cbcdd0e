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

/// The surplus pods that may leave the Service along with that of `first`, which a shrink removes now.
/// A quorum stays ready, since a drain may evict any pod that is not. None leaves early while a voter
/// is unhealthy, since the shrink may then stop halfway.
pub fn next_to_leave(
    first: MemberId,
    leader: MemberId,
    list: &MemberList,
    pods: &Pods,
) -> Vec<Ordinal> {
    let Some(size) = list.agreed_roster(pods).map(|it| it.size) else {
        return Vec::new();
    };
    let goes_on = list.voters().all(|voter| list.is_healthy(voter, pods))
        && Ordinal::below(size).all(|pod| list.has_voter_at(pod));
    if !goes_on {
        return Vec::new();
    }
    let mut voters = Vec::from_iter(list.voters());
    voters.sort_by_key(|voter| (voter.id == first, voter.pod));
    (voters.iter().skip(quorum(voters.len())))
        .filter(|voter| ![first, leader].contains(&voter.id))
        .filter_map(|voter| voter.pod.filter(|pod| pod.0 >= size))
        .collect()
}

/// Whether to restart the etcd of `me`, which serves nobody, so that its clients go elsewhere: if they
/// could find a quorum there, and that does not rest on `me`.
pub fn should_restart(me: Ordinal, has_leader: bool, list: &MemberList, pods: &Pods) -> bool {
    let others = list.voters().filter(|voter| voter.pod != Some(me));
    let reports = others.map(|voter| pods.get(&voter.pod?));
    let serving = reports.clone().flatten().filter(|it| it.serves()).count();
    let needed = quorum(list.voters().count());
    match has_leader {
        // It may still acknowledge entries.
        true => serving >= needed,
        false => serving > 0 || reports.filter(Option::is_none).count() >= needed,
    }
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
    fn surplus_followers_leave_the_service_together_while_a_quorum_stays_in_it() {
        let next = |states: &str, size: u8, leader| {
            let (list, mut pods) = cluster(states);
            let roster = crate::Roster::parse(format!("size: {size}").as_bytes()).unwrap();
            (pods.values_mut()).for_each(|it| it.roster = Some(roster.clone()));
            let pods = next_to_leave(
                MemberId(states.len() as u64 - 1),
                MemberId(leader),
                &list,
                &pods,
            );
            Vec::from_iter(pods.iter().map(|it| it.0))
        };
        assert_eq!(next("sssss", 3, 0), [3]);
        assert_eq!(next("sssss", 1, 2), [3]);
        assert_eq!(next("sssssss", 1, 0), [4, 5]);
        for (states, size, leader) in [
            ("sssss", 1, 3),
            ("sssss", 5, 0),
            ("-ssss", 3, 2),
            ("sss", 1, 0),
        ] {
            assert_eq!(next(states, size, leader), [0; 0], "{states} to {size}");
        }
    }

    #[test]
    fn a_member_restarts_only_if_the_others_may_have_a_quorum_without_it() {
        // With no leader, and with one.
        for (states, expected) in [
            ("nss", [true, true]),
            ("n--", [true, false]),
            ("ns-", [true, false]),
            ("nn---", [true, false]),
            ("nn-", [false, false]),
            ("nnn--", [false, false]),
            ("n-", [false, false]),
        ] {
            let (list, pods) = cluster(states);
            let verdicts = [false, true].map(|it| should_restart(Ordinal(0), it, &list, &pods));
            assert_eq!(verdicts, expected, "{states}");
        }
    }
}
