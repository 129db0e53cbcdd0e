//! Status for the situations that users meet.

use std::sync::Arc;

use jiff::SignedDuration;
use membership::{Details, Etcd, Fault, Identity, Member, MemberId, MemberList, Volume};
use serde_json::{Value, from_value, json};

use super::*;
use crate::observed::{Reports, View};
use crate::runtime::causes::Cause;
use api::names::Names;
use api::{Auth, EtcdCluster, EtcdClusterSpec, MemberStatus};

const PIN: ClusterId = ClusterId(0xc1);

struct World {
    spec: EtcdClusterSpec,
    generation: i64,
    view: View,
    reports: Reports,
    causes: BTreeMap<Ordinal, Cause>,
    findings: Findings,
    status: EtcdClusterStatus,
    now: Timestamp,
}

impl World {
    /// Three healthy voters, of which pod 0 leads, and a status that says so.
    fn ready() -> World {
        let mut world = World {
            spec: EtcdClusterSpec::default(),
            generation: 1,
            view: View::default(),
            reports: Reports::default(),
            causes: BTreeMap::new(),
            findings: Findings {
                size: Some(size::Wait::Settled),
                ..Findings::default()
            },
            status: from_value(json!({"clusterId": PIN})).unwrap(),
            now: "2030-01-01T00:00:00.5Z".parse().unwrap(),
        };
        world.replicas(3);
        let mut members = Vec::new();
        for pod in Ordinal::below(3) {
            let id = MemberId(0xa0 + u64::from(pod.0));
            members.push(Member {
                id,
                pod: Some(pod),
                learner: false,
                started: true,
                peer_urls: Vec::new(),
            });
            let report = membership::Pod {
                volume: Volume::Member(Identity {
                    cluster: PIN,
                    member: id,
                }),
                etcd: Etcd::Voter {
                    leading: pod.0 == 0,
                    quorum: true,
                },
                roster: None,
                prepared: None,
            };
            world.reports.pods.insert(pod, report);
            world.reports.details.insert(
                pod,
                Details {
                    etcd_version: Some(Version::new(3, 6, 17)),
                    auth_enabled: Some(false),
                    ..Details::default()
                },
            );
            world.pod(
                pod.0,
                json!({"conditions": [{"type": "Ready", "status": "True"}]}),
            );
        }
        world.reports.list = Some(MemberList {
            cluster: PIN,
            members,
        });
        world.look();
        world
    }

    fn replicas(&mut self, replicas: u8) {
        let set = json!({"spec": {"replicas": replicas, "selector": {}, "template": {}}});
        self.view.stateful_set = Some(Arc::new(from_value(set).unwrap()));
    }

    fn pod(&mut self, pod: u8, status: Value) {
        self.view.pods.insert(
            Ordinal(pod),
            Arc::new(from_value(json!({"status": status})).unwrap()),
        );
    }

    fn report(&mut self, pod: u8, change: impl FnOnce(&mut membership::Pod, &mut Details)) {
        let Reports { pods, details, .. } = &mut self.reports;
        change(
            pods.get_mut(&Ordinal(pod)).unwrap(),
            details.get_mut(&Ordinal(pod)).unwrap(),
        );
    }

    fn wipe(&mut self, pod: u8) {
        self.pod(pod, json!({}));
        self.report(pod, |report, _| {
            (report.volume, report.etcd) = (Volume::Empty, Etcd::Stopped)
        });
    }

    fn silence(&mut self, pod: u8) {
        self.reports.pods.remove(&Ordinal(pod));
        self.reports.details.remove(&Ordinal(pod));
    }

    fn run_silently(&mut self, pod: u8) {
        let etcd = json!({"name": "etcd", "state": {"running": {}}});
        self.pod(pod, json!({"containerStatuses": [etcd]}));
        self.silence(pod);
    }

    fn message(&self, condition: &str) -> &str {
        &self.status.condition(condition).unwrap().message
    }

    /// Takes a reconciliation ten seconds on, and returns the reasons of its events.
    fn look(&mut self) -> Vec<String> {
        self.now += SignedDuration::from_secs(10);
        let mut resource = EtcdCluster::new("demo", self.spec.clone());
        (resource.metadata.generation, resource.status) =
            (Some(self.generation), Some(self.status.clone()));
        let names = Names::new("demo", "apps", "corp.test");
        let cluster = &mut Observed::new(&names, &resource, self.view.clone());
        (cluster.reports, cluster.causes) = (self.reports.clone(), self.causes.clone());
        let (findings, now) = (&self.findings, self.now);
        let status = describe(&Seen {
            cluster,
            findings,
            now,
        });
        // As the API server would hand it back.
        assert_eq!(
            from_value::<EtcdClusterStatus>(json!(status)).unwrap(),
            status
        );
        let before = std::mem::replace(&mut self.status, status);
        changes(&before, &self.status)
            .into_iter()
            .map(|event| event.reason)
            .collect()
    }

    /// Available, Ready, Progressing and Degraded.
    fn conditions(&self) -> String {
        let each: Vec<_> = self
            .status
            .conditions
            .iter()
            .take(4)
            .map(|c| format!("{}:{}", c.status, c.reason))
            .collect();
        each.join(" ")
    }

    fn member(&self, pod: usize) -> &MemberStatus {
        &self.status.members[pod]
    }

    fn assert_at_rest(&mut self) {
        let before = self.status.clone();
        assert_eq!(self.look(), [""; 0]);
        assert_eq!(self.status, before);
    }
}

#[test]
fn a_healthy_cluster_is_ready_and_then_nothing_changes() {
    let mut world = World::ready();
    assert_eq!(
        world.conditions(),
        "True:HasQuorum True:Ready False:AsExpected False:AsExpected"
    );
    assert_eq!(
        (world.status.ready_members, world.status.leader.as_deref()),
        (3, Some("demo-0"))
    );
    assert_eq!(
        world.status.endpoints[2],
        "https://demo-2.demo-members.apps.svc.corp.test:2379"
    );
    world.assert_at_rest();
}

#[test]
fn ready_waits_for_the_kubelet_and_for_auth() {
    let mut world = World::ready();
    world.pod(1, json!({}));
    world.look();
    assert_eq!(
        world.conditions(),
        "True:HasQuorum False:Recovering True:Recovering False:AsExpected"
    );

    let mut world = World::ready();
    world.spec.auth = Some(Auth {
        enabled: Some(true),
        ..Auth::default()
    });
    world.look();
    assert!(world.conditions().contains("False:Configuring"));
    (0..3).for_each(|pod| world.report(pod, |_, details| details.auth_enabled = Some(true)));
    assert_eq!(world.look(), ["Ready"]);
}

#[test]
fn growth_that_cannot_be_scheduled_names_the_pod_and_the_schedulers_reason() {
    let mut world = World::ready();
    (world.spec.cluster_size, world.generation) = (4, 2);
    world.replicas(4);
    world.pod(3, json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "3 Insufficient cpu"}]}));
    assert_eq!(world.look(), ["MemberUnhealthy"]);
    assert_eq!(
        world.conditions(),
        "True:HasQuorum False:MemberUnhealthy True:ScalingUp True:MemberUnhealthy"
    );
    assert_eq!(
        world.status.condition("Degraded").unwrap().message,
        "demo-3: the pod cannot be scheduled: 3 Insufficient cpu"
    );
    world.assert_at_rest();
}

#[test]
fn an_ordinary_stage_is_a_fault_only_once_it_lasts() {
    let mut world = World::ready();
    (world.spec.cluster_size, world.generation) = (4, 2);
    world.replicas(4);
    world.look();
    assert_eq!(
        world.conditions(),
        "True:HasQuorum False:ScalingUp True:ScalingUp False:AsExpected"
    );
    world.now += SignedDuration::from_mins(2);
    assert_eq!(world.look(), ["MemberUnhealthy"]);
}

#[test]
fn one_surviving_volume_is_lost_quorum_and_none_is_lost_data() {
    let mut world = World::ready();
    world.reports.list = None;
    (0..2).for_each(|pod| world.wipe(pod));
    world.report(2, |report, details| {
        (report.etcd, details.last_index) = (Etcd::Starting, Some(42))
    });
    assert_eq!(world.look(), ["QuorumLost"]);
    assert_eq!(
        (
            world.member(2).volume.as_deref(),
            world.member(2).last_index
        ),
        (Some("Member"), Some(42))
    );
    assert_eq!(
        (
            world.member(0).reason.as_deref(),
            world.member(0).id.as_deref()
        ),
        (Some("VolumeLost"), Some("a0"))
    );
    world.assert_at_rest();

    world.wipe(2);
    assert_eq!(world.look(), ["DataLost"]);
    world.silence(2);
    assert_eq!(
        world.look(),
        ["QuorumLost"],
        "a silent pod may hold the data"
    );
}

#[test]
fn pods_that_only_the_controller_cannot_reach_have_not_lost_quorum() {
    let mut world = World::ready();
    world.reports = Reports::default();
    world.look();
    assert!(
        world
            .conditions()
            .starts_with("Unknown:NoReports False:NoReports")
    );
}

#[test]
fn a_member_out_of_memory_shows_its_kills_and_since_when() {
    let mut world = World::ready();
    world.report(1, |report, details| {
        report.etcd = Etcd::Stopped;
        (details.fault, details.restarts, details.oom_kills) = (Some(Fault::OutOfMemory), 3, 2);
        details.last_fatal = Some("é".repeat(5000));
    });
    assert_eq!(world.look(), ["MemberUnhealthy"]);
    let member = world.member(1);
    assert_eq!(
        (member.reason.as_deref(), member.restarts, member.oom_kills),
        (Some("OutOfMemory"), Some(3), Some(2))
    );
    assert_eq!(json!(member.since), "2030-01-01T00:00:20Z");
    assert_eq!(member.last_fatal.as_ref().map(String::len), Some(1003));
    world.assert_at_rest();
}

#[test]
fn a_replaced_member_is_one_event_out_and_one_in() {
    let mut world = World::ready();
    let member = MemberId(0xb2);
    world.reports.list.as_mut().unwrap().members[2].id = member;
    world.report(2, |report, _| {
        report.volume = Volume::Member(Identity {
            cluster: PIN,
            member,
        })
    });
    assert_eq!(world.look(), ["MemberRemoved", "MemberJoined"]);
}

#[test]
fn the_current_version_is_the_oldest_even_while_its_pod_is_silent() {
    let mut world = World::ready();
    (1..3).for_each(|pod| {
        world.report(pod, |_, details| {
            details.etcd_version = Some(Version::new(3, 7, 4))
        })
    });
    world.silence(0);
    world.look();
    assert_eq!(world.status.current_version.as_deref(), Some("3.6.17"));
}

#[test]
fn hibernation_keeps_the_members_and_waking_is_no_outage() {
    let mut world = World::ready();
    world.spec.hibernate = true;
    world.replicas(0);
    (world.reports, world.view.pods) = Default::default();
    assert_eq!(world.look(), [""; 0]);
    assert_eq!(
        world.conditions(),
        "False:Hibernated False:Hibernated False:AsExpected False:AsExpected"
    );
    assert_eq!(world.member(2).id.as_deref(), Some("a2"));
    world.now += SignedDuration::from_hours(1);
    world.assert_at_rest();

    world.spec.hibernate = false;
    world.replicas(3);
    assert_eq!(world.look(), [""; 0]);
    assert!(world.conditions().starts_with("False:Starting"));
}

#[test]
fn a_defragmenting_member_is_no_fault() {
    let mut world = World::ready();
    world.report(1, |report, details| {
        report.etcd = Etcd::Starting;
        details.store.get_or_insert_default().defragmenting = true;
    });
    world.look();
    assert_eq!(
        world.conditions(),
        "True:HasQuorum False:Defragmenting True:Defragmenting False:AsExpected"
    );
}

#[test]
fn an_edit_is_observed_only_once_its_deletion_policy_is_in_force() {
    let mut world = World::ready();
    (world.generation, world.findings.policy_pending) = (2, true);
    world.look();
    assert_eq!(world.status.observed_generation, Some(1));
    assert!(world.message("Ready").contains("deletionPolicy"));
    world.findings.policy_pending = false;
    assert_eq!(world.look(), ["Ready"]);
    assert_eq!(world.status.observed_generation, Some(2));
}

#[test]
fn an_older_launcher_is_named_and_the_cluster_stays_ready() {
    let mut world = World::ready();
    for (pod, image) in world.view.pods.values_mut().zip(["old", "new", "old"]) {
        (Arc::make_mut(pod).annotations_mut()).insert(LAUNCHER_IMAGE.into(), image.into());
    }
    world.findings.launcher_image = Some("new".into());
    assert_eq!(world.look(), [""; 0]);
    assert_eq!(world.status.outdated_launchers, ["demo-0", "demo-2"]);
    assert!(world.status.is("Ready") && !world.status.is("Progressing"));
    assert!(world.message("Ready").contains("kubectl etcd restart demo"));
}

const ORIGINAL: &str = "https://demo-0.demo-members.shop.svc.corp.test:2380";

fn copy(report: &mut membership::Pod, details: &mut Details) {
    (report.etcd, details.copy_of) = (Etcd::Stopped, Some(ORIGINAL.into()));
}

#[test]
fn a_copy_says_at_once_what_it_is_and_how_to_make_it_a_cluster() {
    let mut world = World::ready();
    (world.status, world.reports.list) = Default::default();
    (0..3).for_each(|pod| world.report(pod, copy));
    assert!(world.look().contains(&"Copied".into()));
    assert!(world.conditions().starts_with("False:Copied False:Copied"));
    assert_eq!(world.member(1).reason.as_deref(), Some("Copied"));
    assert_eq!(world.member(1).volume.as_deref(), Some("Member"));
    for words in [ORIGINAL, "never started", "etcd recover demo", "Survivor"] {
        assert!(world.message("Degraded").contains(words), "{words}");
    }
    world.assert_at_rest();
}

#[test]
fn one_copied_volume_under_a_quorum_is_no_case_for_a_recovery() {
    let mut world = World::ready();
    world.report(2, copy);
    assert_eq!(world.look(), ["Copied"]);
    assert!(world.status.is("Available") && !world.message("Degraded").contains("recover"));
}

#[test]
fn a_disputed_member_is_not_healthy_though_its_etcd_is() {
    let mut world = World::ready();
    world.report(1, |_, details| details.disputed = true);
    assert_eq!(world.look(), ["MemberUnhealthy"]);
    assert_eq!(world.member(1).reason.as_deref(), Some("Disputed"));
    assert_eq!(world.status.ready_members, 2);
}

#[test]
fn a_majority_that_lacks_only_disk_or_memory_is_not_told_to_recover() {
    let mut world = World::ready();
    world.reports.list = None;
    for (pod, fault) in [(0, Fault::DiskFull), (1, Fault::OutOfMemory)] {
        world.report(pod, |report, details| {
            (report.etcd, details.fault) = (Etcd::Stopped, Some(fault))
        });
    }
    world.run_silently(2);
    assert_eq!(world.look(), ["QuorumLost"]);
    let message = world.message("Available");
    assert!(message.contains("full in demo-0 and etcd is out of memory in demo-1"));
    assert!(!message.contains("recover"), "{message}");
    world.wipe(1);
    world.look();
    assert!(world.message("Available").contains("etcd recover"));
}

#[test]
fn a_wait_that_outlasts_its_usual_time_is_degraded_until_it_moves() {
    let mut world = World::ready();
    world.findings.rollout = Some(Note::new(Reason::RollingOut, "the budget refuses"));
    world.look();
    world.assert_at_rest();
    world.now += SignedDuration::from_mins(2);
    assert_eq!(world.look(), ["Stalled"]);
    assert!(world.message("Ready").ends_with("2m: the budget refuses"));
    world.assert_at_rest();
    world.findings.rollout = Some(Note::new(Reason::AwaitingTurn, "others roll out"));
    world.look();
    world.now += SignedDuration::from_hours(1);
    world.assert_at_rest();
    assert!(!world.status.is("Degraded"));
}

#[test]
fn pods_that_are_refused_or_cut_off_are_no_case_for_a_restore() {
    let mut world = World::ready();
    world.reports.list = None;
    let apart = Etcd::Voter {
        leading: false,
        quorum: false,
    };
    (0..3).for_each(|pod| world.report(pod, |report, _| report.etcd = apart));
    assert_eq!(world.look(), ["QuorumLost"]);
    assert!(world.status.last_resort.is_none() && !world.message("Degraded").contains("recover"));
    (0..2).for_each(|pod| world.wipe(pod));
    world.look();
    assert_eq!(world.status.last_resort, Some(api::SourceType::Survivor));

    (world.reports, world.view.pods) = Default::default();
    let quota = Cause {
        text: "exceeded quota: small".into(),
        is_warning: true,
    };
    world.causes = Ordinal::below(3).map(|pod| (pod, quota.clone())).collect();
    world.look();
    assert_eq!(world.member(1).reason(), Some(Reason::PodRefused));
    let message = world.message("Degraded");
    assert!(message.contains("exceeded quota: small") && !message.contains("restore"));
    assert_eq!(world.status.last_resort, None);

    // Volumes that cannot be attached may be gone.
    for pod in Ordinal::below(3) {
        let claim = from_value(json!({"spec": {"volumeName": "pv-7"}})).unwrap();
        world.view.claims.insert(pod, Arc::new(claim));
        world.pod(pod.0, json!({}));
    }
    (world.causes.values_mut()).for_each(|it| it.text = "Attach failed for volume pv-7".into());
    world.look();
    assert_eq!(world.status.last_resort, Some(api::SourceType::Backup));
}

#[test]
fn a_node_or_a_zone_that_holds_the_quorum_is_named_and_the_cluster_stays_ready() {
    // Each node's zone is the first letter of its name.
    let verdict = |hosts: [&str; 3], nodes: &str| {
        let mut world = World::ready();
        let set = json!({"spec": {"replicas": 3, "selector": {}, "template": {"spec": {"containers": []}}}});
        world.view.stateful_set = Some(Arc::new(from_value(set).unwrap()));
        for (pod, node) in world.view.pods.values_mut().zip(hosts) {
            Arc::make_mut(pod).spec =
                from_value(json!({"nodeName": node, "containers": []})).unwrap();
        }
        let node = |name: &str| {
            let labels = json!({"topology.kubernetes.io/zone": name.get(..1)});
            Arc::new(from_value(json!({"metadata": {"name": name, "labels": labels}})).unwrap())
        };
        world.findings.nodes = (!nodes.is_empty()).then(|| nodes.split(' ').map(node).collect());
        world.look();
        assert!(world.status.is("Ready"));
        (
            world.status.reason("Resilient").unwrap(),
            world.status.member_to_move,
        )
    };
    let moves = |pod: &str| Some(pod.to_owned());
    assert_eq!(verdict(["a1"; 3], "a1"), (Reason::SharedNode, None));
    assert_eq!(
        verdict(["a1"; 3], "a1 a2"),
        (Reason::SharedNode, moves("demo-2"))
    );
    assert_eq!(
        verdict(["a1", "a1", "a2"], "a1 a2"),
        (Reason::SharedNode, None)
    );
    assert_eq!(
        verdict(["a1", "a2", "a3"], "a1 a2 a3"),
        (Reason::AsExpected, None)
    );
    assert_eq!(
        verdict(["a1", "a2", "b1"], "a1 a2 b1 c1"),
        (Reason::SharedZone, moves("demo-1"))
    );
    assert_eq!(
        verdict(["a1", "b1", "c1"], ""),
        (Reason::NodesUnreadable, None)
    );
}

#[test]
fn a_pod_that_is_starved_of_memory_is_not_waited_for() {
    let mut world = World::ready();
    world.spec.resources = from_value(json!({"limits": {"memory": "10Mi"}})).unwrap();
    world.run_silently(2);
    world.look();
    assert_eq!(world.member(2).reason(), Some(Reason::OutOfMemory));
    assert!(world.message("Degraded").contains("limits.memory is 10Mi"));
}
