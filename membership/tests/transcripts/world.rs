//! The state that a transcript builds up, and the lines that change it.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::str::FromStr;
use std::time::Duration;

use membership::dead_member::Placement;
use membership::downgrade::Versions;
use membership::restore::Request;
use membership::rollout::PodFacts;
use membership::size::Workload;
use membership::survivor::{LocalState, LogEnd};
use membership::{
    ClusterId, DeadMember, Etcd, Identity, Member, MemberId, MemberList, Ordinal, Pod, Pods,
    Prepared, Roster, Seed, Volume,
};

const OURS: ClusterId = ClusterId(0xc1);

#[derive(Default)]
pub struct World {
    pub roster: Option<Roster>,
    pub pods: Pods,
    pub members: Vec<Member>,
    pub quorum: Option<ClusterId>,
    pub lagging_view: Option<MemberList>,
    pub commit: u64,
    pub stalled: Option<MemberId>,
    pub resting: Vec<Ordinal>,
    pub hashes: BTreeMap<Ordinal, Option<u32>>,
    pub versions: Versions,
    pub is_copy: bool,
    pub told_to_found: bool,
    pub wanted: u8,
    pub workload: Option<Workload>,
    pub claims: u8,
    pub known_id: Option<ClusterId>,
    pub placements: BTreeMap<Ordinal, Placement>,
    pub timeout: Option<Duration>,
    pub quorum_for: Duration,
    pub capped: bool,
    pub facts: BTreeMap<Ordinal, PodFacts>,
    pub ephemeral: bool,
    pub auth: bool,
    pub is_alarmed: bool,
    pub outdated: Vec<Ordinal>,
    pub lacks_template: bool,
    pub prepares_downgrade: bool,
    pub deleted_claims: Vec<Ordinal>,
    pub outdated_claims: Vec<Ordinal>,
    pub has_twin: bool,
    pub heard: Vec<ClusterId>,
    pub request: Option<Request>,
    pub automatic: bool,
    pub seed_is_gone: bool,
    pub local_state: BTreeMap<Ordinal, LocalState>,
}

impl World {
    pub fn list(&self) -> Option<MemberList> {
        self.quorum.map(|cluster| MemberList {
            cluster,
            members: self.members.clone(),
        })
    }

    pub fn change(&mut self, line: &[&str]) {
        match line {
            [] => {}
            ["cluster", size] => self.settle(parse(size)),
            ["roster", fields @ ..] => self.write_roster(fields),
            ["mount", chosen @ ..] => {
                for (ordinal, pod) in &mut self.pods {
                    if chosen.is_empty() || chosen.contains(&&*ordinal.to_string()) {
                        pod.roster = self.roster.clone();
                    }
                }
            }
            ["pod", pods, state @ ..] => ordinals(pods).for_each(|pod| self.report(pod, state)),
            ["etcd", pod, state] => {
                let voter = |leading, quorum| Etcd::Voter { leading, quorum };
                self.pods.get_mut(&ordinal(pod)).unwrap().etcd = match *state {
                    "starting" => Etcd::Starting,
                    "stopping" => Etcd::Stopping,
                    "leading" => voter(true, true),
                    "following" => voter(false, true),
                    "quorumless" => voter(false, false),
                    other => panic!("unknown state of etcd: {other}"),
                };
            }
            ["member", id, pod, role @ ("voter" | "learner" | "vacant")] => {
                self.change(&["unlist", id]);
                self.members.push(Member {
                    id: parse(id),
                    pod: optional(pod).map(Ordinal),
                    learner: *role != "voter",
                    started: *role != "vacant",
                    peer_urls: Vec::new(),
                });
            }
            ["hash", pod, value] => drop(self.hashes.insert(ordinal(pod), optional(value))),
            ["binary", pods, version] => {
                (self.versions.pods).extend(ordinals(pods).map(|pod| (pod, parse(version))));
            }
            ["unlist", id] => self.members.retain(|member| member.id != parse(id)),
            ["quorum", "lost"] => self.quorum = None,
            ["quorum", cluster] => self.quorum = Some(parse(cluster)),
            ["view", "lags"] => self.lagging_view = self.list(),
            ["view", "current"] => self.lagging_view = None,
            ["twin", state] => self.has_twin = *state == "answers",
            ["node", pod, fields @ ..] => self.place(ordinal(pod), fields),
            ["kubelet", pods, flags @ ..] => {
                let facts = PodFacts {
                    outdated: flags.contains(&"outdated"),
                    terminating: flags.contains(&"terminating"),
                    ready: flags.contains(&"ready"),
                    has_run: flags.contains(&"ran"),
                    failing: flags.contains(&"failing"),
                    stranded: flags.contains(&"stranded"),
                    is_new_to_dns: flags.contains(&"new"),
                    awaits_trust: flags.contains(&"behind"),
                };
                self.facts.extend(ordinals(pods).map(|pod| (pod, facts)));
            }
            ["request", "none"] => self.request = None,
            ["request", source, cluster, member @ ..] => {
                self.request = Some(Request {
                    uid: line.concat(),
                    replaces: optional(cluster),
                    source: serde_json::from_value((*source).into()).unwrap(),
                    member: member.first().map(|pod| ordinal(pod)),
                });
            }
            ["prepared", pod, cluster] => {
                let order = self.roster.clone().and_then(|it| it.restore).unwrap().id;
                let (cluster, origin) = (parse(cluster), None);
                self.pods.get_mut(&ordinal(pod)).unwrap().prepared = Some(Prepared {
                    order,
                    cluster,
                    origin,
                });
            }
            ["log", pod, index, flags @ ..] => {
                let (last, members) = (parse(index), self.members.clone());
                let number = |name| flags.iter().find_map(|it| it.strip_prefix(name).map(parse));
                let local_state = LocalState {
                    log: Some(LogEnd {
                        commit: number("commit=").unwrap_or(last),
                        last,
                        term: number("term="),
                    }),
                    view: Some(MemberList {
                        cluster: OURS,
                        members,
                    }),
                    was_voter: !flags.contains(&"unlisted"),
                };
                self.local_state.insert(ordinal(pod), local_state);
            }
            ["set", fields @ ..] => fields.iter().for_each(|field| self.set(field)),
            _ => panic!("unknown line: {line:?}"),
        }
    }

    fn settle(&mut self, size: u8) {
        self.write_roster(&[&format!("size={size}"), "pin=c1"]);
        for pod in 0..size {
            let (id, pod) = (format!("a{pod}"), pod.to_string());
            self.change(&["member", &id, &pod, "voter"]);
            self.change(&["pod", &pod, "voter", &id]);
            self.change(&["node", &pod, "up"]);
            self.change(&["kubelet", &pod, "ready", "ran"]);
        }
        self.change(&["etcd", "0", "leading"]);
        self.quorum = Some(OURS);
        self.workload = Some(Workload {
            replicas: size,
            tag: 1,
        });
        (self.wanted, self.claims, self.commit) = (size, size, 5000);
        self.timeout = Some(Duration::from_secs(600));
        self.quorum_for = Duration::from_secs(86_400);
    }

    fn write_roster(&mut self, fields: &[&str]) {
        let roster = self.roster.get_or_insert(Roster::of_size(1));
        roster.generation += 1;
        for field in fields {
            match field.split_once('=') {
                Some(("size", size)) => roster.size = parse(size),
                Some(("pin", id)) => roster.cluster_id = optional(id),
                Some(("seed", pods)) => {
                    roster.seed = optional(pods).map(|pods| Seed {
                        pods,
                        from_backup: false,
                    })
                }
                Some(("etcd", version)) => roster.etcd_version = Some(parse(version)),
                Some(("evict", "none")) => roster.dead_members.clear(),
                Some(("evict", order)) => {
                    let (pod, member) = order.split_once(':').unwrap();
                    roster.dead_members.push(DeadMember {
                        pod: ordinal(pod),
                        member: optional(member),
                        claim: format!("u{pod}"),
                        out: false,
                    });
                }
                _ => panic!("unknown field of a roster: {field}"),
            }
        }
    }

    /// A pod keeps the roster that it has mounted; one that was silent mounts the latest.
    fn report(&mut self, pod: Ordinal, state: &[&str]) {
        let before = self.pods.remove(&pod);
        let (volume, etcd) = match state {
            ["silent"] => return,
            ["empty"] => (Volume::Empty, Etcd::Stopped),
            ["unusable"] => (Volume::Unusable, Etcd::Stopped),
            ["holds", id] => (Volume::Member(identity(id)), Etcd::Stopped),
            ["voter", id] => {
                let (leading, quorum) = (false, true);
                (
                    Volume::Member(identity(id)),
                    Etcd::Voter { leading, quorum },
                )
            }
            ["learner", id, applied] => {
                let applied = parse(applied);
                (Volume::Member(identity(id)), Etcd::Learner { applied })
            }
            ["damaged", kind, id @ ..] => {
                let identity = id.first().map(|id| identity(id));
                let damage = serde_json::from_value((*kind).into()).unwrap();
                (Volume::Damaged { identity, damage }, Etcd::Stopped)
            }
            _ => panic!("unknown state of a pod: {state:?}"),
        };
        let roster = before.map_or(self.roster.clone(), |before| before.roster);
        self.pods.insert(
            pod,
            Pod {
                volume,
                etcd,
                roster,
                prepared: None,
            },
        );
    }

    fn place(&mut self, pod: Ordinal, fields: &[&str]) {
        let placement = self.placements.entry(pod).or_insert(Placement {
            claim: format!("u{pod}"),
            down_for: None,
            movable: true,
        });
        for field in fields {
            match field.split_once('=') {
                None if *field == "up" => placement.down_for = None,
                Some(("down", time)) => placement.down_for = Some(Duration::from_secs(parse(time))),
                Some(("movable", answer)) => placement.movable = answer == "yes",
                Some(("claim", uid)) => placement.claim = uid.into(),
                _ => panic!("unknown field of a node: {field}"),
            }
        }
    }

    fn set(&mut self, field: &str) {
        match field.split_once('=') {
            Some(("clusterSize", size)) => self.wanted = parse(size),
            Some(("replicas", count)) => self.workload.as_mut().unwrap().replicas = parse(count),
            Some(("claims", count)) => self.claims = parse(count),
            Some(("knownId", id)) => self.known_id = optional(id),
            Some(("roster", "none")) => self.roster = None,
            Some(("stalled", id)) => self.stalled = optional(id),
            Some(("resting", pod)) => self.resting = Vec::from_iter(optional(pod).map(Ordinal)),
            Some(("dataVersion", version)) => self.versions.data = Some(parse(version)),
            Some(("copy", answer)) => self.is_copy = answer == "yes",
            Some(("toldToFound", answer)) => self.told_to_found = answer == "yes",
            Some(("timeout", time)) => self.timeout = optional(time).map(Duration::from_secs),
            Some(("quorumFor", time)) => self.quorum_for = Duration::from_secs(parse(time)),
            Some(("heard", id)) => self.heard.push(parse(id)),
            Some(("automatic", answer)) => self.automatic = answer == "yes",
            Some(("seedIsGone", answer)) => self.seed_is_gone = answer == "yes",
            Some(("capped", answer)) => self.capped = answer == "yes",
            Some(("deletedClaims", "none")) => self.deleted_claims.clear(),
            Some(("deletedClaims", pods)) => self.deleted_claims = ordinals(pods).collect(),
            Some(("outdatedClaims", "none")) => self.outdated_claims.clear(),
            Some(("outdatedClaims", pods)) => self.outdated_claims = ordinals(pods).collect(),
            Some(("template", state)) => self.lacks_template = state == "pending",
            Some(("downgrade", state)) => self.prepares_downgrade = state == "preparing",
            Some(("alarm", kind)) => self.is_alarmed = kind == "CORRUPT",
            Some(("auth", state)) => self.auth = state == "on",
            Some(("oldLaunchers", pods)) => self.outdated = ordinals(pods).collect(),
            Some(("ephemeral", answer)) => self.ephemeral = answer == "yes",
            _ => panic!("unknown setting: {field}"),
        }
    }
}

fn parse<T: FromStr<Err: Debug>>(word: &str) -> T {
    word.parse().expect(word)
}

fn optional<T: FromStr<Err: Debug>>(word: &str) -> Option<T> {
    (word != "none").then(|| parse(word))
}

pub fn ordinal(word: &str) -> Ordinal {
    Ordinal(parse(word))
}

fn ordinals(word: &str) -> impl Iterator<Item = Ordinal> {
    word.split(',').map(ordinal)
}

fn identity(word: &str) -> Identity {
    let (cluster, member) = word.split_once('/').unwrap_or(("c1", word));
    Identity {
        cluster: parse(cluster),
        member: parse(member),
    }
}
