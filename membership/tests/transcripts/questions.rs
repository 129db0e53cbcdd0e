//! Puts a transcript's questions to the rules, carries out their steps, and words their answers.

use std::fmt::Debug;

use membership::downgrade::Downgrade;
use membership::hashes::{Comparison, Hash};
use membership::{
    Etcd, MemberList, Ordinal, Roster, Rules, dead_member, probes, restore, rollout, size, start,
    steward, stopping,
};

use crate::world::{World, ordinal};

impl World {
    pub fn ask(&mut self, question: &[&str]) -> String {
        let answer = match question {
            ["start", pod] => self.start(ordinal(pod)),
            ["steward"] => self.steward(),
            ["entry"] => return self.entry().into(),
            ["size"] => self.size(),
            ["dead_member"] => self.dead_member(),
            ["spare"] => {
                let (roster, list) = (self.roster.as_ref(), self.list());
                Ok(format!(
                    "size {}",
                    self.storage().size_with_spare(roster, list.as_ref())
                ))
            }
            ["rollout"] => self.rollout(),
            ["hibernate"] => self.hibernate(),
            ["restore"] => self.restore(),
            ["ready", pod] => return self.readiness(ordinal(pod)),
            ["live", facts @ ..] => return liveness(facts).into(),
            _ => panic!("unknown question: {question:?}"),
        };
        answer.unwrap_or_else(|reason| format!("wait {reason}"))
    }

    fn start(&self, me: Ordinal) -> Result<String, String> {
        let mut peers = self.pods.clone();
        let own = peers.remove(&me).expect("a silent pod decides nothing");
        let list = self.list();
        let views: Vec<_> = list.iter().chain(&self.lagging_view).cloned().collect();
        let seen = start::Observation {
            me,
            volume: own.volume,
            is_copy: self.is_copy,
            prepared: own.prepared.as_ref(),
            roster: own.roster.as_ref(),
            replaced: &self.heard,
            peers: &peers,
            list: list.as_ref(),
            views: &views,
            recognized: !self.has_twin,
            told_to_found: self.told_to_found,
        };
        Rules::STRICT.start(&seen).map(words).map_err(words)
    }

    fn leader(&self) -> Ordinal {
        let leader = self.pods.iter().find(|(_, pod)| pod.leads());
        *leader.expect("a steward needs a leader").0
    }

    /// A running voter's hash is 0 unless the transcript says otherwise.
    fn comparison(&self, list: &MemberList) -> Comparison {
        let hashes = list.voters().filter_map(|voter| {
            let pod = voter.pod?;
            let runs = matches!(self.pods.get(&pod)?.etcd, Etcd::Voter { .. });
            let hash = Hash {
                compacted: 1,
                revision: 2,
                value: self.hashes.get(&pod).copied().unwrap_or(Some(0))?,
            };
            runs.then_some((voter.id, hash))
        });
        Comparison::of(&hashes.collect(), list)
    }

    fn seen_by_steward<'a>(&'a self, list: &'a MemberList) -> steward::Observation<'a> {
        steward::Observation {
            me: list.at(self.leader()).unwrap().id,
            commit: self.commit,
            list,
            pods: &self.pods,
            stalled: self.stalled,
            resting: &self.resting,
            comparison: None,
            is_alarmed: self.is_alarmed,
            versions: &self.versions,
        }
    }

    fn entry(&self) -> &'static str {
        let list = self.list().expect("a steward needs a quorum");
        let is_needed = self.seen_by_steward(&list).needs_an_entry();
        if is_needed { "needed" } else { "needless" }
    }

    fn steward(&mut self) -> Result<String, String> {
        let (list, leader) = (
            self.list().expect("a steward needs a quorum"),
            self.leader(),
        );
        let (mut seen, comparison) = (self.seen_by_steward(&list), self.comparison(&list));
        if !self.hashes.is_empty() || Rules::STRICT.steward(&seen) == Err(steward::Wait::Uncompared)
        {
            seen.comparison = Some(&comparison);
        }
        let step = Rules::STRICT.steward(&seen).map_err(words)?;
        let pod_of = |id| list.get(id).unwrap().pod.unwrap().to_string();
        match step {
            steward::Step::Remove { member, .. } => self.change(&["unlist", &member.to_string()]),
            steward::Step::Add(pod) => {
                self.change(&["member", &format!("b{pod}"), &pod.to_string(), "vacant"]);
            }
            steward::Step::Promote(id) => {
                self.change(&["member", &id.to_string(), &pod_of(id), "voter"]);
            }
            steward::Step::HandOver { to } => {
                self.pods.get_mut(&leader).unwrap().etcd = Etcd::Voter {
                    leading: false,
                    quorum: true,
                };
                self.change(&["etcd", &pod_of(to), "leading"]);
            }
            steward::Step::Downgrade(call) => {
                self.versions.target = match call {
                    Downgrade::Enable(target) => Some(target),
                    Downgrade::Cancel => None,
                };
                return Ok(call.to_string());
            }
        }
        Ok(words(step))
    }

    fn size(&mut self) -> Result<String, String> {
        let list = self.list();
        let seen = size::Observation {
            wanted: self.wanted,
            auth: None,
            etcd_version: None,
            upkeep: Default::default(),
            volume_bytes: None,
            workload: self.workload,
            roster: self.roster.as_ref(),
            claims: self.claims,
            deleted_claims: &self.deleted_claims,
            known_id: self.known_id,
            known_replaced: &[],
            from_backup: false,
            pods: &self.pods,
            list: list.as_ref(),
        };
        Ok(match Rules::STRICT.size(&seen).map_err(words)? {
            size::Step::WriteWorkload(workload) => {
                self.workload = Some(workload);
                format!("statefulset {}", words(workload))
            }
            size::Step::WriteRoster(roster) => describe(self.roster.insert(roster)),
        })
    }

    fn storage(&self) -> membership::storage::Observation<'_> {
        membership::storage::Observation {
            size: self.wanted,
            outdated: &self.outdated_claims,
            has_template: !self.lacks_template,
            has_spare: true,
            unready: &self.deleted_claims,
        }
    }

    fn dead_member(&mut self) -> Result<String, String> {
        let list = self.list();
        let seen = dead_member::Observation {
            roster: self.roster.as_ref().unwrap(),
            timeout: self.timeout,
            placements: &self.placements,
            storage: self.storage(),
            pods: &self.pods,
            list: list.as_ref(),
            quorum_for: self.quorum_for,
            has_slot: !self.capped,
        };
        Ok(match Rules::STRICT.dead_member(&seen).map_err(words)? {
            dead_member::Step::WriteRoster { roster, change, .. } => {
                format!("{change:?}: {}", describe(self.roster.insert(roster)))
            }
            delete @ dead_member::Step::Delete { .. } => words(delete),
        })
    }

    fn rollout(&self) -> Result<String, String> {
        let list = self.list();
        let seen = rollout::Observation {
            size: self.wanted,
            ephemeral: self.ephemeral,
            deleted_claims: &self.deleted_claims,
            facts: &self.facts,
            has_template: !self.lacks_template,
            prepares_downgrade: self.prepares_downgrade,
            pods: &self.pods,
            list: list.as_ref(),
        };
        Rules::STRICT.rollout(&seen).map(words).map_err(words)
    }

    fn hibernate(&self) -> Result<String, String> {
        let list = self.list();
        let seen = stopping::Observation {
            ephemeral: self.ephemeral,
            deleted_claims: &self.deleted_claims,
            pods: &self.pods,
            list: list.as_ref(),
        };
        let verdict = Rules::STRICT.may_stop(stopping::Stop::All, &seen);
        verdict.map(|()| "Stop".into()).map_err(words)
    }

    fn restore(&mut self) -> Result<String, String> {
        let seen = restore::Observation {
            roster: self.roster.as_ref().unwrap(),
            request: self.request.as_ref(),
            automatic: self.automatic.then_some("automatic"),
            replicas: self.workload.unwrap().replicas,
            pods: &self.pods,
            local_state: &self.local_state,
            served: 0,
            auth: self.auth,
            outdated: &self.outdated,
            seed_is_gone: self.seed_is_gone,
            is_vouched: false,
        };
        Ok(match Rules::STRICT.restore(&seen).map_err(words)? {
            restore::Step::WriteRoster { roster, change } => {
                format!("{change:?}: {}", describe(self.roster.insert(roster)))
            }
            refusal @ restore::Step::Refuse(_) => words(refusal),
        })
    }

    fn readiness(&self, me: Ordinal) -> String {
        let pod = &self.pods[&me];
        let held = pod.volume.identity().map(|identity| identity.member);
        let mut members = self.members.iter();
        let at_home = members.any(|member| Some(member.id) == held && member.pod == Some(me));
        match probes::readiness(pod, at_home) {
            Ok(()) => "pass".into(),
            Err(reason) => format!("fail {}", words(reason)),
        }
    }
}

fn liveness(facts: &[&str]) -> &'static str {
    let liveness = probes::Liveness {
        has_served: facts.contains(&"served"),
        answers: facts.contains(&"answers"),
        busy: facts.contains(&"busy"),
    };
    if liveness.is_stuck() { "fail" } else { "pass" }
}

fn describe(roster: &Roster) -> String {
    let mut text = format!("roster {} size={}", roster.generation, roster.size);
    text.extend(roster.cluster_id.map(|id| format!(" pin={id}")));
    text.extend(roster.seed.map(|seed| format!(" seed={}", seed.pods)));
    text.extend(roster.replaced.iter().map(|id| format!(" replaced={id}")));
    if let Some(order) = &roster.restore {
        let switched = if order.switched { ":switched" } else { "" };
        text += &format!(" restore={}{switched}", order.seed);
    }
    for order in &roster.dead_members {
        let member = order.member.map_or("none".into(), |id| id.to_string());
        let out = if order.out { ":out" } else { "" };
        text += &format!(" evict={}:{member}{out}", order.pod);
    }
    text
}

/// `Remove { member: a2, why: Emptied }` becomes `Remove member=a2 why=Emptied`.
fn words(value: impl Debug) -> String {
    let mut text = format!("{value:?}");
    for wrapper in [
        "shortfall: Shortfall",
        "Shortfall {",
        "Ordinal(",
        "Identity {",
        "Workload {",
    ] {
        text = text.replace(wrapper, "");
    }
    let text = text.replace(": ", "=").replace('"', "");
    let words = text.split([' ', ',', '(', ')', '{', '}']);
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join(" ")
}
