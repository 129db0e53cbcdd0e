//! Hands what a round has seen to the real rules, and turns their step into a call.

use std::collections::BTreeMap;
use std::time::Duration;

use membership::downgrade::{self, Downgrade, Versions};
use membership::hashes::{Comparison, Hash};
use membership::survivor::{LocalState, LogEnd};
use membership::{
    Damage, MemberList, Ordinal, Pods, Roster, Source, dead_member, restore, rollout, size, start,
    steward, stopping, storage,
};

use crate::scenario::{Scenario, judge};
use crate::world::call::{Call, Decision};
use crate::world::convert::{self, member_id, member_list, pod_and_serial};
use crate::world::restore::Asker;
use crate::world::round::{Actor, Listing, Phase, Seen};
use crate::world::versions::Minor;
use crate::world::{At, Process, RosterState, StatefulSet, World, pods};

impl Scenario {
    /// The call that ends a round, if any does.
    pub(crate) fn decide(&self, world: &World, actor: Actor, seen: &Seen) -> Option<Decision> {
        let answered = pods().filter_map(|at| Some((at, seen.report(at)?)));
        let mut reports = Pods::new();
        for (at, report) in answered {
            reports.insert(Ordinal(at), convert::pod(at, report));
        }
        let list = seen.list.map(member_list);
        let list = list.as_ref();
        let call = match actor {
            Actor::Launcher(at) => self.start(world, at, seen, &reports, list),
            Actor::Steward { at, impatient } => {
                self.steward(world, at, impatient, seen, &reports, list?)
            }
            Actor::Size if self.standalone => resize_by_hand(seen),
            Actor::Size => self.size(seen, &reports, list),
            Actor::DeadMember => self.dead_member(seen, &reports, list),
            Actor::Rollout => self.rollout(seen, &reports, list),
            Actor::Restore => self.restore(seen, &reports),
            Actor::Hibernation => self.hibernation(seen, &reports, list),
            Actor::Template => template(world, seen, &reports, list),
        }?;
        let breaks = judge::decision(self, world, seen, call);
        Some(Decision { call, breaks })
    }

    fn start(
        &self,
        world: &World,
        at: At,
        seen: &Seen,
        peers: &Pods,
        list: Option<&MemberList>,
    ) -> Option<Call> {
        let asked = world.peers_of(at);
        let view = |peer| {
            Some(member_list((
                world.running(peer)?.cluster,
                world.host(peer).view,
            )))
        };
        let may_join = seen.data.is_none() && list.is_some();
        let views: Vec<_> = asked.iter().filter(|_| may_join).filter_map(view).collect();
        let step = self.rules.start(&start::Observation {
            me: Ordinal(at),
            volume: convert::volume(at, seen.data),
            is_copy: false,
            prepared: seen.ready.map(convert::prepared).as_ref(),
            roster: seen.roster.value.map(convert::roster).as_ref(),
            replaced: &[],
            peers,
            list,
            views: &views,
            recognized: true,
            told_to_found: world.told_to_found,
        });
        let runs = world.host(at).etcd == Process::Running;
        match step {
            Ok(start::Step::Run) => (!runs).then_some(Call::Run(at)),
            Ok(start::Step::Found) => Some(Call::Found(at)),
            Ok(start::Step::Join(identity)) => Some(Call::Join(at, convert::id(identity), asked)),
            Ok(start::Step::SetAside) => Some(Call::SetAside(at)),
            Ok(start::Step::Keep) => Some(Call::Keep(at)),
            Ok(start::Step::Recover) => Some(Call::Prepare(at)),
            Ok(start::Step::Adopt) => Some(Call::Adopt(at)),
            Ok(start::Step::Discard) => Some(Call::Discard(at)),
            Err(wait) => match wait.meanwhile() {
                start::Meanwhile::Stop => runs.then_some(Call::Halt(at)),
                start::Meanwhile::Leave => None,
                start::Meanwhile::Retry => world.would_start_now(at).then_some(Call::Run(at)),
            },
        }
    }

    fn steward(
        &self,
        world: &World,
        at: At,
        impatient: bool,
        seen: &Seen,
        pods: &Pods,
        list: &MemberList,
    ) -> Option<Call> {
        let (cluster, entries) = seen.list?;
        let details = (crate::world::pods().filter(|_| self.versioned))
            .filter_map(|at| Some((Ordinal(at), convert::details(seen.report(at)?))));
        let learner = list.learners().next().map(|learner| learner.id);
        let uncompared = steward::Observation {
            me: member_id(at, entries.at(at)?.serial),
            commit: convert::COMMIT,
            list,
            pods,
            stalled: learner.filter(|_| impatient),
            resting: &[],
            comparison: None,
            is_alarmed: world.cluster(cluster).alarmed,
            versions: &Versions::of(list, &details.collect()),
        };
        let mut step = self.rules.steward(&uncompared);
        if step == Err(steward::Wait::Uncompared) || world.cluster(cluster).alarmed {
            step = self.rules.steward(&steward::Observation {
                comparison: Some(&comparison(seen, list)),
                ..uncompared
            });
        }
        let place = |member| {
            let (at, serial) = pod_and_serial(member);
            (at, crate::world::etcd::Id { cluster, serial })
        };
        Some(match step.ok()? {
            steward::Step::Add(pod) => Call::Add(pod.0, cluster),
            steward::Step::Promote(member) => Call::Promote(place(member)),
            steward::Step::Remove { member, why } => Call::Remove(
                place(member),
                why == steward::Removal::Damaged(Damage::Inconsistent),
            ),
            steward::Step::HandOver { to } => Call::HandOver(place(to)),
            steward::Step::Downgrade(call) => Call::Downgrade(cluster, call != Downgrade::Cancel),
        })
    }

    fn size(&self, seen: &Seen, pods: &Pods, list: Option<&MemberList>) -> Option<Call> {
        let step = self.rules.size(&size::Observation {
            wanted: size_with_spare(seen, list),
            auth: None,
            etcd_version: Some(seen.version.version()),
            upkeep: Default::default(),
            volume_bytes: None,
            workload: seen.workload.value.map(|set| size::Workload {
                replicas: set.replicas,
                tag: set.tag.into(),
            }),
            roster: seen.roster.value.map(convert::roster).as_ref(),
            claims: if self.ephemeral { 0 } else { seen.claims },
            deleted_claims: &convert::ordinals(seen.deleted_claims),
            known_id: seen.recorded.map(convert::cluster_id),
            known_replaced: &[],
            from_backup: self.from_backup,
            pods,
            list,
        });
        Some(match step.ok()? {
            size::Step::WriteWorkload(size::Workload { replicas, tag }) => {
                let tag = tag as u8;
                Call::WriteWorkload(StatefulSet { replicas, tag }, seen.workload.version)
            }
            size::Step::WriteRoster(roster) => write_roster(seen, &roster),
        })
    }

    /// Time is not modelled: the timeout may have passed as soon as a node is down.
    fn dead_member(&self, seen: &Seen, reports: &Pods, list: Option<&MemberList>) -> Option<Call> {
        let mut placements = BTreeMap::new();
        for (at, listing) in pods().zip(seen.listings) {
            if let Some(Listing::Placed { claim, down }) = listing {
                let placement = dead_member::Placement {
                    claim: claim.to_string(),
                    down_for: down.then_some(Duration::MAX),
                    movable: true,
                };
                placements.insert(Ordinal(at), placement);
            }
        }
        let roster = convert::roster(seen.roster.value?);
        let step = with_storage(seen, |storage| {
            self.rules.dead_member(&dead_member::Observation {
                roster: &roster,
                timeout: Some(Duration::from_secs(600)),
                placements: &placements,
                storage,
                pods: reports,
                list,
                quorum_for: Duration::MAX,
                has_slot: true,
            })
        });
        Some(match step.ok()? {
            dead_member::Step::WriteRoster { roster, .. } => write_roster(seen, &roster),
            dead_member::Step::Delete { pod, claim } => {
                Call::DeleteClaim(pod.0, convert::claim(&claim))
            }
        })
    }

    fn rollout(&self, seen: &Seen, reports: &Pods, list: Option<&MemberList>) -> Option<Call> {
        let mut facts = BTreeMap::new();
        let mut uids = BTreeMap::new();
        let order = seen.moving.and_then(|it| it.roster?.dead_member);
        for (at, listing) in pods().zip(seen.listings) {
            if let Some(Listing::Pod {
                uid,
                outdated,
                terminating,
                ready,
                has_run,
                failing,
                ..
            }) = listing
            {
                facts.insert(
                    Ordinal(at),
                    rollout::PodFacts {
                        outdated,
                        terminating: terminating || order.is_some_and(|it| it.at == at),
                        ready,
                        has_run,
                        failing,
                        stranded: false,
                        is_new_to_dns: false,
                        awaits_trust: false,
                    },
                );
                uids.insert(Ordinal(at), uid);
            }
        }
        let pinned = seen.recorded.map(convert::cluster_id);
        let step = self.rules.rollout(&rollout::Observation {
            size: size_with_spare(seen, list),
            ephemeral: self.ephemeral,
            deleted_claims: &convert::ordinals(seen.deleted_claims),
            facts: &facts,
            has_template: true,
            prepares_downgrade: prepares_downgrade(seen, reports, list),
            pods: reports,
            list: list.filter(|list| Some(list.cluster) == pinned),
        });
        // No disruption budget is modelled, so the Eviction API grants whatever it is asked.
        let (rollout::Step::Delete(pod) | rollout::Step::Evict(pod)) = step.ok()?;
        Some(Call::DeletePod(pod.0, uids[&pod]))
    }

    fn hibernation(&self, seen: &Seen, pods: &Pods, list: Option<&MemberList>) -> Option<Call> {
        let seen = stopping::Observation {
            ephemeral: self.ephemeral,
            deleted_claims: &convert::ordinals(seen.deleted_claims),
            pods,
            list,
        };
        let verdict = self.rules.may_stop(stopping::Stop::All, &seen);
        verdict.ok().map(|()| Call::Hibernate)
    }

    /// Time is not modelled: a seed may count as gone as soon as it is silent.
    fn restore(&self, seen: &Seen, reports: &Pods) -> Option<Call> {
        let state = seen.roster.value?;
        let roster = convert::roster(state);
        let has_switched = |asker| {
            state
                .task
                .is_some_and(|it| it.switched && it.asker == asker)
        };
        let request = match seen.request {
            _ if roster.awaits_backup() => Some((Asker::Bootstrap, None, Source::Backup)),
            Some((cluster, source)) if !has_switched(Asker::User(cluster)) => Some((
                Asker::User(cluster),
                Some(convert::cluster_id(cluster)),
                source,
            )),
            Some(_) | None => None,
        };
        let request = request.map(|(asker, replaces, source)| restore::Request {
            uid: asker.uid(),
            replaces,
            source,
            member: None,
        });
        let mut local_state = BTreeMap::new();
        for (at, report) in pods().filter_map(|at| Some((at, seen.report(at)?))) {
            let (last, runs) = (report.log.into(), report.phase != Phase::Stopped);
            let held = report.data.filter(|_| runs);
            let left = LocalState {
                log: Some(LogEnd {
                    // A voter need not know of any commit. A recovery keeps its whole log.
                    commit: 0,
                    last,
                    term: Some(1),
                }),
                view: held.map(|data| member_list((data.id.cluster, report.view))),
                was_voter: true,
            };
            local_state.insert(Ordinal(at), left);
        }
        let step = self.rules.restore(&restore::Observation {
            roster: &roster,
            request: request.as_ref(),
            automatic: self.automatic.then_some("automatic"),
            replicas: seen.workload.value.map_or(0, |set| set.replicas),
            pods: reports,
            local_state: &local_state,
            outdated: &[],
            served: 0,
            auth: false,
            seed_is_gone: true,
            is_vouched: false,
        });
        Some(match step.ok()? {
            restore::Step::WriteRoster { roster, .. } => write_roster(seen, &roster),
            restore::Step::Refuse(_) => Call::EndRequest(seen.request?.0),
        })
    }
}

fn with_storage<T>(seen: &Seen, rule: impl FnOnce(storage::Observation<'_>) -> T) -> T {
    let Some(moving) = seen.moving else {
        return rule(storage::Observation::default());
    };
    rule(storage::Observation {
        size: moving.size,
        outdated: &convert::ordinals(moving.outdated),
        has_template: true,
        has_spare: true,
        unready: &convert::ordinals(moving.unready),
    })
}

fn size_with_spare(seen: &Seen, list: Option<&MemberList>) -> u8 {
    seen.moving.map_or(seen.wanted, |moving| {
        let roster = moving.roster.map(convert::roster);
        with_storage(seen, |it| it.size_with_spare(roster.as_ref(), list))
    })
}

fn template(world: &World, seen: &Seen, reports: &Pods, list: Option<&MemberList>) -> Option<Call> {
    let version = if !prepares_downgrade(seen, reports, list) {
        seen.version
    } else if downgrade::starts_over(reports, list) {
        Minor::Newer
    } else {
        return None;
    };
    (version != world.template_version).then_some(Call::WriteTemplate(version))
}

/// While a voter still runs the older version, no data has moved on, and there is nothing to prepare.
fn prepares_downgrade(seen: &Seen, reports: &Pods, list: Option<&MemberList>) -> bool {
    let are_prepared = |list: &MemberList| {
        let details =
            pods().filter_map(|at| Some((Ordinal(at), convert::details(seen.report(at)?))));
        downgrade::prepared_members(Minor::Older.version(), list, reports, &details.collect())
            == list.members.len()
    };
    seen.version == Minor::Older && !seen.has_older_voter && !list.is_some_and(are_prepared)
}

/// The hashes of the voters whose etcd answers.
fn comparison(seen: &Seen, list: &MemberList) -> Comparison {
    let hashes = pods().filter_map(|at| {
        let report = (seen.report(at)).filter(|it| matches!(it.phase, Phase::Voter { .. }))?;
        let data = (report.data).filter(|it| convert::cluster_id(it.id.cluster) == list.cluster)?;
        let hash = Hash {
            compacted: 0,
            revision: 1,
            value: data.corrupt.into(),
        };
        Some((member_id(at, data.id.serial), hash))
    });
    Comparison::of(&hashes.collect(), list)
}

fn write_roster(seen: &Seen, roster: &Roster) -> Call {
    Call::WriteRoster(convert::state(roster), seen.roster.version)
}

/// Without a controller, the user raises the replicas and edits the roster's size.
fn resize_by_hand(seen: &Seen) -> Option<Call> {
    let size = seen.wanted;
    let state = RosterState {
        size,
        ..RosterState::default()
    };
    if seen.workload.value.is_none_or(|set| set.replicas < size) {
        let set = StatefulSet {
            replicas: size,
            tag: 0,
        };
        Some(Call::WriteWorkload(set, seen.workload.version))
    } else {
        (seen.roster.value != Some(state)).then_some(Call::WriteRoster(state, seen.roster.version))
    }
}
