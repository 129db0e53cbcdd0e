//! The controller's rule for members whose node is dead, or whose [volume](storage) is outdated.
//!
//! A dead member's replacement goes through the roster in stages: ordered, out, dropped. It can be withdrawn only
//! before it is marked out, and the claim is deleted only after, so a late delete cannot hit a
//! member that has come back.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::rules::first_allowed;
use crate::{DeadMember, Guard, MemberList, Ordinal, Pods, Roster, Rules, Shortfall, storage};

/// Where a pod and its data are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    /// The UID of the pod's claim; with ephemeral storage, of the pod.
    pub claim: String,
    /// For how long the node that the pod or its volume is tied to has been down or gone. Unset
    /// while that node is up, and for a pod that is merely Pending.
    pub down_for: Option<Duration>,
    /// Some other node could take the pod, and the quorum would stay as spread as it was.
    pub movable: bool,
}

/// The fields are in the order in which they must be read.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub roster: &'a Roster,
    /// `deadMemberTimeout`; unset for `Never`.
    pub timeout: Option<Duration>,
    /// A pod without a claim has no entry.
    pub placements: &'a BTreeMap<Ordinal, Placement>,
    pub storage: storage::Observation<'a>,
    pub pods: &'a Pods,
    /// A linearizable list, read after the reports.
    pub list: Option<&'a MemberList>,
    /// For how long the cluster has had a quorum. The timeout counts only that time: when nodes
    /// return one by one after an outage, the last must not be replaced as soon as quorum is back.
    pub quorum_for: Duration,
    /// The cap on replacements of dead members across all clusters has room.
    pub has_slot: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Replace the roster, with its resource version as a precondition.
    WriteRoster {
        roster: Roster,
        pod: Ordinal,
        change: Change,
    },
    /// Delete the claim with this UID, then the pod if it is bound to a node.
    Delete { pod: Ordinal, claim: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    Ordered,
    Withdrawn,
    MarkedOut,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Wait {
    #[error("no member's node is down")]
    Settled,
    #[error("the node of pod {0} is down; it is not replaced, since deadMemberTimeout is Never")]
    Disabled(Ordinal),
    #[error("pod {0} is not replaced while the other members have no quorum")]
    NoQuorum(Ordinal),
    /// `left` is not in the text, which would otherwise change at every look.
    #[error("the node of pod {pod} is down; it is replaced when deadMemberTimeout has passed")]
    Timeout { pod: Ordinal, left: Duration },
    #[error(
        "pod {0} waits for a node, and keeps its claim; bring its node back, or add one, since an autoscaler sees no need to"
    )]
    Nowhere(Ordinal),
    #[error("pod {0} is replaced once evictions in other clusters have finished")]
    Capped(Ordinal),
    #[error("not evicting pod {pod}: {shortfall}")]
    CostsQuorum { pod: Ordinal, shortfall: Shortfall },
    #[error("waiting for the steward to remove the member of the evicted pod {0}")]
    Leaving(Ordinal),
    #[error(transparent)]
    Storage(storage::Wait),
}

impl Rules {
    pub fn dead_member(self, seen: &Observation<'_>) -> Result<Step, Wait> {
        if let Some(order) = seen.roster.dead_members.first() {
            return self.follow_up(seen, order);
        }
        let verdicts = Ordinal::below(seen.roster.size).filter_map(|pod| {
            let (placement, down_for) = dead(seen, pod)?;
            Some(order(self, seen, pod, placement, down_for))
        });
        let moves = || {
            let turns = seen.storage.turns(seen.roster.size, seen.pods).into_iter();
            first_allowed(turns.filter_map(|pod| {
                let placement = seen.placements.get(&pod)?;
                Some((self.check_move(seen, pod)).map(|list| ordered(seen, list, pod, placement)))
            }))
        };
        (first_allowed(verdicts).or_else(moves)).unwrap_or(Err(Wait::Settled))
    }

    fn check_move<'a>(self, seen: &Observation<'a>, pod: Ordinal) -> Result<&'a MemberList, Wait> {
        let list = own_list(self, seen).ok_or(Wait::NoQuorum(pod))?;
        let verdict = self.may_move(pod, &seen.storage, (seen.roster, list, seen.pods));
        verdict.map(|()| list).map_err(Wait::Storage)
    }

    fn follow_up(self, seen: &Observation<'_>, order: &DeadMember) -> Result<Step, Wait> {
        let pod = order.pod;
        if seen
            .placements
            .get(&pod)
            .is_none_or(|now| now.claim != order.claim)
        {
            return Ok(rewrite(seen, pod, None, Change::Finished));
        }
        let is_dead = seen.timeout.is_some() && dead(seen, pod).is_some();
        let moves = seen.storage.outdated.contains(&pod)
            && !matches!(self.check_move(seen, pod), Err(Wait::Storage(_)));
        if !order.out && !is_dead && !moves {
            return Ok(rewrite(seen, pod, None, Change::Withdrawn));
        }
        let list = own_list(self, seen).ok_or(Wait::NoQuorum(pod))?;
        let voter = list.voters().find(|member| member.pod == Some(pod));
        let is_named = voter.is_none_or(|voter| Some(voter.id) == order.member);
        if !self.passes(Guard::WithdrawIfRejoined, is_named) {
            return Ok(rewrite(seen, pod, None, Change::Withdrawn));
        }
        if order.out {
            return Ok(Step::Delete {
                pod,
                claim: order.claim.clone(),
            });
        }
        // Once a majority has mounted the order, no steward brings the pod back in.
        let mounted = list
            .agreed_roster(seen.pods)
            .is_some_and(|agreed| agreed.dead_members.contains(order));
        if !self.passes(Guard::DeleteAwaitsRoster, mounted)
            || !self.passes(Guard::DeleteOnlyIfOut, list.at(pod).is_none())
        {
            return Err(Wait::Leaving(pod));
        }
        Ok(rewrite(
            seen,
            pod,
            Some(DeadMember {
                out: true,
                ..order.clone()
            }),
            Change::MarkedOut,
        ))
    }
}

/// A pod that still answers is not dead, whatever its kubelet does.
fn dead<'a>(seen: &Observation<'a>, pod: Ordinal) -> Option<(&'a Placement, Duration)> {
    let placement = seen
        .placements
        .get(&pod)
        .filter(|_| !seen.pods.contains_key(&pod))?;
    Some((placement, placement.down_for?))
}

fn own_list<'a>(rules: Rules, seen: &Observation<'a>) -> Option<&'a MemberList> {
    seen.list.filter(|list| {
        rules.passes(
            Guard::DeadMemberOnlyPinnedCluster,
            seen.roster.cluster_id == Some(list.cluster),
        )
    })
}

fn order(
    rules: Rules,
    seen: &Observation<'_>,
    pod: Ordinal,
    placement: &Placement,
    down_for: Duration,
) -> Result<Step, Wait> {
    let timeout = seen.timeout.ok_or(Wait::Disabled(pod))?;
    let list = own_list(rules, seen).ok_or(Wait::NoQuorum(pod))?;
    let left = timeout.saturating_sub(down_for.min(seen.quorum_for));
    if !left.is_zero() {
        return Err(Wait::Timeout { pod, left });
    }
    if let Some(member) = list.at(pod)
        && !rules.waives(Guard::DeadMemberKeepsQuorum)
    {
        list.check_removal(member, seen.pods)
            .map_err(|shortfall| Wait::CostsQuorum { pod, shortfall })?;
    }
    if !placement.movable {
        return Err(Wait::Nowhere(pod));
    }
    if !seen.has_slot {
        return Err(Wait::Capped(pod));
    }
    Ok(ordered(seen, list, pod, placement))
}

fn ordered(seen: &Observation<'_>, list: &MemberList, pod: Ordinal, placement: &Placement) -> Step {
    let dead_member = DeadMember {
        pod,
        member: list.at(pod).map(|member| member.id),
        claim: placement.claim.clone(),
        out: false,
    };
    rewrite(seen, pod, Some(dead_member), Change::Ordered)
}

fn rewrite(
    seen: &Observation<'_>,
    pod: Ordinal,
    order: Option<DeadMember>,
    change: Change,
) -> Step {
    let mut roster = seen.roster.clone();
    roster.generation += 1;
    roster.dead_members.retain(|other| other.pod != pod);
    roster.dead_members.extend(order);
    Step::WriteRoster {
        roster,
        pod,
        change,
    }
}
