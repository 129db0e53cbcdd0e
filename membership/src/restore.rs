//! The controller's restore rule: the next write to the roster's restore order.
//!
//! First one pod, the seed, prepares the new cluster's data beside its own, and nothing else
//! changes. Then one write pins the new cluster and marks the old one as replaced. Each write must
//! carry the roster's resource version as a precondition.

use std::collections::BTreeMap;

use crate::survivor::{self, LocalState, WithoutQuorum};
use crate::{ClusterId, Etcd, Guard, Ordinal, Pods, Restore, Roster, Rules, SEED, Source};

/// Enough for any pod or claim that comes back, and a bound on the roster's size.
const MOST_REPLACED: usize = 64;

/// What the user has asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Tells it from every other request.
    pub uid: String,
    /// Unset to start a new cluster.
    pub replaces: Option<ClusterId>,
    pub source: Source,
    /// The survivor, if the user has chosen one.
    pub member: Option<Ordinal>,
}

/// The fields are in the order in which they must be read.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub roster: &'a Roster,
    /// Never one whose order has switched already.
    pub request: Option<&'a Request>,
    /// The `uid` that a recovery goes by, if one may start unasked.
    pub automatic: Option<&'a str>,
    pub replicas: u8,
    pub pods: &'a Pods,
    pub local_state: &'a BTreeMap<Ordinal, LocalState>,
    /// The pods whose launcher is too old to turn auth on in the data that it prepares.
    pub outdated: &'a [Ordinal],
    /// The highest revision that a pod reports.
    pub served: i64,
    /// The cluster was last seen with authentication on.
    pub auth: bool,
    /// The order's seed has been silent for so long that another pod should take its place.
    pub seed_is_gone: bool,
    /// The order's seed reports its data as vouched for. See [`crate::fence`].
    pub is_vouched: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    WriteRoster {
        roster: Roster,
        change: Change,
    },
    /// End the request. Its order, if it has one, is withdrawn next.
    Refuse(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    Ordered,
    Withdrawn,
    Switched,
    /// The new cluster has had a quorum.
    Finished,
    /// The seed's volume was lost with the only copy of the new cluster.
    SeedLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Refusal {
    #[error("the cluster's ID is {0}, which is not the one in replaces")]
    Stale(ClusterId),
    #[error("the cluster has a quorum, so there is nothing to recover")]
    HasQuorum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Wait {
    #[error("no restore is wanted")]
    Settled,
    #[error("waiting for the cluster to have an ID")]
    NotPinned,
    #[error("not starting from the backup until pod {0} has reported that it is empty")]
    NotEmpty(Ordinal),
    #[error("waiting for a pod that answers, has a usable volume and holds no foreign data")]
    NoSeed,
    #[error(
        "the data to recover is in pod {0}, which is evicted or beyond clusterSize; raise clusterSize"
    )]
    Unwanted(Ordinal),
    #[error(
        "pod {0} has an older launcher, which would leave auth off; delete that pod to give it the \
         current one, or set auth.enabled"
    )]
    WouldDropAuth(Ordinal),
    #[error(
        "pod {0} has an older launcher, which cannot take in another etcd; restart the cluster"
    )]
    CannotMove(Ordinal),
    #[error(transparent)]
    Survivor(#[from] survivor::Wait),
    #[error("waiting for pod {0} to prepare the new cluster's data")]
    Preparing(Ordinal),
    #[error("waiting for pod {0} to start the new cluster")]
    Starting(Ordinal),
}

impl Rules {
    pub fn restore(self, seen: &Observation<'_>) -> Result<Step, Wait> {
        let roster = seen.roster;
        let order = roster.restore.as_ref();
        let mut otherwise = Wait::Settled;
        if let Some(order) = order.filter(|order| order.switched) {
            if let Some(change) = ending(seen, order) {
                return Ok(write(roster, None, change));
            }
            otherwise = Wait::Starting(order.seed);
        }
        let order = order.filter(|order| !order.switched);
        let unasked = (seen.automatic.zip(roster.cluster_id))
            .filter(|_| seen.request.is_none() && otherwise == Wait::Settled)
            .filter(|_| !has_quorum(seen))
            .map(|(uid, pin)| Request {
                uid: uid.into(),
                replaces: Some(pin),
                source: Source::Survivor,
                member: None,
            });
        let request = seen.request.or(unasked.as_ref());
        let request = request.filter(|it| order.is_none_or(|order| order.request == it.uid));
        let Some(request) = request else {
            return order.map_or(Err(otherwise), |_| {
                Ok(write(roster, None, Change::Withdrawn))
            });
        };
        let round = Round {
            rules: self,
            seen,
            request,
            is_unasked: unasked.is_some(),
        };
        match (round.refusal()?, order) {
            (Some(refusal), _) => Ok(Step::Refuse(refusal)),
            (None, None) => round.order(),
            (None, Some(order)) => round.switch(order),
        }
    }
}

fn has_quorum(seen: &Observation<'_>) -> bool {
    let pin = seen.roster.cluster_id;
    (seen.pods.values()).any(|pod| pod.serves() && pod.volume.cluster() == pin)
}

fn ending(seen: &Observation<'_>, order: &Restore) -> Option<Change> {
    // A cluster that has grown has had a quorum, even if it has lost it before we looked.
    let pin = seen.roster.cluster_id;
    let mut others = seen.pods.iter().filter(|(pod, _)| **pod != order.seed);
    let mut views = seen.local_state.values().filter_map(|it| it.view.as_ref());
    if has_quorum(seen)
        || others.any(|(_, report)| report.volume.cluster() == pin)
        || views.any(|view| Some(view.cluster) == pin && view.members.len() > 1)
    {
        return Some(Change::Finished);
    }
    let seed = seen.pods.get(&order.seed)?;
    let is_there = !seed.volume.is_usable()
        || seed.volume.cluster() == pin
        || seed.prepared.as_ref().map(|data| data.cluster) == pin;
    (!is_there).then_some(Change::SeedLost)
}

fn write(roster: &Roster, restore: Option<Restore>, change: Change) -> Step {
    let roster = next(roster, restore);
    Step::WriteRoster { roster, change }
}

fn next(roster: &Roster, restore: Option<Restore>) -> Roster {
    Roster {
        generation: roster.generation + 1,
        restore,
        ..roster.clone()
    }
}

struct Round<'a> {
    rules: Rules,
    seen: &'a Observation<'a>,
    request: &'a Request,
    is_unasked: bool,
}

impl Round<'_> {
    fn refusal(&self) -> Result<Option<Refusal>, Wait> {
        let Round { rules, request, .. } = self;
        Ok(match (request.replaces, self.seen.roster.cluster_id) {
            (Some(_), None) => return Err(Wait::NotPinned),
            (named, Some(pin))
                if !rules.passes(Guard::ReplaceOnlyNamedCluster, named == Some(pin)) =>
            {
                Some(Refusal::Stale(pin))
            }
            _ if request.source == Source::Survivor => (!rules
                .passes(Guard::RecoverOnlyWithoutQuorum, !has_quorum(self.seen)))
            .then_some(Refusal::HasQuorum),
            _ => None,
        })
    }

    fn order(&self) -> Result<Step, Wait> {
        let (roster, seed) = (self.seen.roster, self.seed(None)?);
        let order = Restore {
            id: format!("{}-{}", self.request.uid, roster.generation + 1),
            request: self.request.uid.clone(),
            source: self.request.source,
            seed,
            served: (self.seen.served).max(roster.restore.as_ref().map_or(0, |it| it.served)),
            auth: self.seen.auth,
            switched: false,
            origin: None,
        };
        let mut roster = next(roster, Some(order));
        roster
            .dead_members
            .retain(|dead_member| dead_member.pod != seed);
        let change = Change::Ordered;
        Ok(Step::WriteRoster { roster, change })
    }

    fn switch(&self, order: &Restore) -> Result<Step, Wait> {
        let Observation { roster, pods, .. } = *self.seen;
        let withdraw = || Ok(write(roster, None, Change::Withdrawn));
        let Some(report) = pods.get(&order.seed) else {
            return match self.seen.seed_is_gone && self.seed(None).is_ok() {
                true => withdraw(),
                false => Err(Wait::Preparing(order.seed)),
            };
        };
        // All that the order rested on is checked again: until this write, nothing is lost.
        match self.seed(Some(order.seed)) {
            Ok(seed) if seed == order.seed && self.is_wanted(seed, true) => {}
            Err(wait @ Wait::Survivor(survivor::Wait::NoLog(_) | survivor::Wait::Silent(_)))
            | Err(wait @ Wait::NotEmpty(_)) => return Err(wait),
            Ok(_) | Err(_) => return withdraw(),
        }
        let prepared = report
            .prepared
            .as_ref()
            .filter(|data| data.order == order.id);
        // A pod that is going may take the data with it, or not come back for long.
        let prepared = prepared.filter(|_| report.etcd != Etcd::Stopping);
        let is_sure = order.source != Source::Move || self.seen.is_vouched;
        let prepared = prepared.filter(|_| self.rules.passes(Guard::SwitchOnlyVouched, is_sure));
        let prepared = prepared.ok_or(Wait::Preparing(order.seed))?;
        let switched = Restore {
            switched: true,
            origin: prepared.origin.clone(),
            ..order.clone()
        };
        let mut roster = next(roster, Some(switched));
        (roster.replaced).extend(roster.cluster_id.replace(prepared.cluster));
        let surplus = roster.replaced.len().saturating_sub(MOST_REPLACED);
        roster.replaced.drain(..surplus);
        roster.seed = None;
        let change = Change::Switched;
        Ok(Step::WriteRoster { roster, change })
    }

    /// A surplus pod may be about to go, and so may a dead member's claim. A new order withdraws
    /// a dead member's replacement that has not got that far.
    fn is_wanted(&self, pod: Ordinal, is_ordered: bool) -> bool {
        let roster = self.seen.roster;
        let mut dead_members = roster.dead_members.iter().filter(|it| it.pod == pod);
        let stays = pod.0 < roster.size && !dead_members.any(|it| it.out || is_ordered);
        self.rules.passes(Guard::SeedIsWanted, stays)
    }

    /// The pod that is to prepare the data. `chosen` is preferred among equals.
    fn seed(&self, chosen: Option<Ordinal>) -> Result<Ordinal, Wait> {
        let Some(cluster) = self.seen.roster.cluster_id else {
            return self.first_pod();
        };
        if self.request.source != Source::Survivor {
            return self.any_pod(cluster, chosen);
        }
        let without_quorum = WithoutQuorum {
            rules: self.rules,
            cluster,
            replicas: self.seen.replicas,
            pods: self.seen.pods,
            local_state: self.seen.local_state,
        };
        if self.is_unasked {
            without_quorum.check_all_heard()?;
        }
        let pod = match self.request.member {
            Some(pod) if without_quorum.is_intact(pod) => pod,
            Some(pod) => return Err(survivor::Wait::NotIntact(pod).into()),
            None => without_quorum.latest(chosen)?,
        };
        if self.is_unasked && chosen.is_none() {
            without_quorum.check_beyond_repair(pod)?;
        }
        (self.is_wanted(pod, false).then_some(pod)).ok_or(Wait::Unwanted(pod))
    }

    /// A new cluster starts from a backup only when it could be founded.
    fn first_pod(&self) -> Result<Ordinal, Wait> {
        let Observation { roster, pods, .. } = *self.seen;
        if !roster.awaits_backup() {
            return Err(Wait::NotPinned);
        }
        let is_blank = |pod: &Ordinal| pods.get(pod).is_some_and(|it| Rules::STRICT.is_blank(it));
        let mut asked = Ordinal::below(roster.witnesses()).chain(pods.keys().copied());
        match asked.find(|pod| !is_blank(pod)) {
            Some(pod) if !self.rules.waives(Guard::BootstrapOnlyIfAllEmpty) => {
                Err(Wait::NotEmpty(pod))
            }
            Some(_) | None => Ok(SEED),
        }
    }

    /// Preparing takes disk and time, which a pod that does not lead can spare best.
    fn any_pod(&self, cluster: ClusterId, chosen: Option<Ordinal>) -> Result<Ordinal, Wait> {
        let Observation { roster, pods, .. } = *self.seen;
        let able = pods.iter().filter(|(pod, report)| {
            let is_ours = |held| held == cluster || roster.replaced.contains(&held);
            self.is_wanted(**pod, false)
                && report.volume.is_usable()
                && report.volume.cluster().is_none_or(is_ours)
        });
        let is_outdated = |pod| self.seen.outdated.contains(pod);
        let best =
            able.min_by_key(|(pod, it)| (Some(**pod) != chosen, is_outdated(*pod), it.leads()));
        let (pod, _) = best.ok_or(Wait::NoSeed)?;
        if is_outdated(pod) && matches!(self.request.source, Source::Copy | Source::Move) {
            return Err(Wait::CannotMove(*pod));
        }
        // Where the roster asks for auth, an older steward turns it on by itself.
        if is_outdated(pod) && self.seen.auth && roster.auth.is_none() {
            return Err(Wait::WouldDropAuth(*pod));
        }
        Ok(*pod)
    }
}
