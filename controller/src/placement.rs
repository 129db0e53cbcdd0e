//! Whether a pod, or the volume that it waits for, is tied to a dead node, and where else it could go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Node, NodeSelector, NodeSelectorRequirement, PodSpec, Taint, TopologySpreadConstraint,
};
use kube::ResourceExt;
use membership::quorum;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    /// The subject of "is down" or "is gone".
    pub what: String,
    /// Unset if the node is gone, which leaves no record of when.
    pub since: Option<Timestamp>,
}

/// When the node stopped being Ready. One that has never reported counts as up.
fn down_since(node: &Node) -> Option<Timestamp> {
    let ready = node
        .status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|c| c.type_ == "Ready" && c.status != "True")?;
    Some(ready.last_transition_time.as_ref()?.0)
}

/// An outage of all of `nodes`, dated by the last to fail.
fn outage<'a>(what: String, nodes: impl Iterator<Item = &'a Arc<Node>>) -> Option<Outage> {
    let times: Option<Vec<_>> = nodes.map(|node| down_since(node)).collect();
    Some(Outage {
        what,
        since: times?.into_iter().max(),
    })
}

pub fn of_node(name: &str, nodes: &[Arc<Node>]) -> Option<Outage> {
    outage(
        format!("its node {name}"),
        nodes
            .iter()
            .filter(|node| node.metadata.name.as_deref() == Some(name)),
    )
}

pub fn of_volume(affinity: &NodeSelector, nodes: &[Arc<Node>]) -> Option<Outage> {
    outage(
        "every node that can reach its volume".into(),
        nodes.iter().filter(|node| selects(affinity, node)),
    )
}

/// Where the other members are, for one that is to move.
#[derive(Default)]
pub struct Others<'a> {
    /// The node of each that has one, dead or alive.
    pub nodes: Vec<&'a str>,
    /// How many are about to get a node, which may be any.
    pub unplaced: usize,
    pub cluster_size: usize,
}

impl Others<'_> {
    /// Whether one more member there would make `node` the first to hold a quorum, or the first
    /// whose loss costs the quorum. Nothing would move that member back.
    fn would_gather_on(&self, node: &str) -> bool {
        let on = |node: &str| self.nodes.iter().filter(|it| **it == node).count();
        let most = self.nodes.iter().map(|it| on(it)).max().unwrap_or(0);
        let then = on(node) + self.unplaced + 1;
        [quorum(self.cluster_size), self.cluster_size.div_ceil(2)]
            .into_iter()
            .any(|limit| then >= limit.max(2) && most < limit)
    }
}

/// Why no node could take `pod` with a new volume and leave the quorum as spread as it was. Its
/// required anti-affinity and its topology spread are taken to be among the members.
pub fn lack_of_room(nodes: &[Arc<Node>], pod: &PodSpec, others: &Others<'_>) -> Option<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for node in nodes.iter().filter(|node| down_since(node).is_none()) {
        let gathers = (others.would_gather_on(&node.name_any()))
            .then_some("it would hold half of the members or more");
        *counts
            .entry(obstacle(node, nodes, pod, others).or(gathers)?)
            .or_default() += 1;
    }
    let causes = counts
        .iter()
        .map(|(cause, count)| format!("for {count}, {cause}"));
    Some(match Vec::from_iter(causes).join("; ") {
        causes if causes.is_empty() => "no node is up".into(),
        causes => format!("of the nodes that are up: {causes}"),
    })
}

/// What would keep the scheduler from putting `pod` there. Free CPU, memory and disk are not known.
pub fn obstacle(
    node: &Node,
    nodes: &[Arc<Node>],
    pod: &PodSpec,
    others: &Others<'_>,
) -> Option<&'static str> {
    let hosts: Vec<&Node> = (others.nodes.iter())
        .filter_map(|name| {
            nodes
                .iter()
                .find(|it| it.metadata.name.as_deref() == Some(name))
        })
        .map(Arc::as_ref)
        .collect();
    let apart = (pod.affinity.iter().flat_map(|it| &it.pod_anti_affinity)).flat_map(|it| {
        it.required_during_scheduling_ignored_during_execution
            .iter()
            .flatten()
    });
    let is_beside = |key: &String| {
        let place = node.labels().get(key);
        place.is_some() && hosts.iter().any(|it| it.labels().get(key) == place)
    };
    let mut spread = (pod.topology_spread_constraints.iter().flatten())
        .filter(|it| it.when_unsatisfiable == "DoNotSchedule");
    if down_since(node).is_some() || !admits(node, pod) {
        Some("it is cordoned, or has a taint that the pod does not tolerate")
    } else if !is_selected(node, pod) {
        Some("the pod's node selector or node affinity rules it out")
    } else if apart.map(|term| &term.topology_key).any(is_beside) {
        Some("the pod's anti-affinity rules it out")
    } else if spread.any(|rule| !keeps_skew(rule, node, nodes, pod, (&hosts, others.unplaced))) {
        Some("the pod's topologySpreadConstraints rule it out")
    } else {
        None
    }
}

fn is_selected(node: &Node, pod: &PodSpec) -> bool {
    let mut required = (pod.affinity.iter().flat_map(|it| &it.node_affinity))
        .flat_map(|it| &it.required_during_scheduling_ignored_during_execution);
    (pod.node_selector.iter().flatten()).all(|(key, value)| node.labels().get(key) == Some(value))
        && required.all(|selector| selects(selector, node))
}

/// As the scheduler counts. A dead node is a domain all the same, unless `nodeTaintsPolicy` is
/// `Honor`, and the pods on it stop counting once they are evicted.
fn keeps_skew(
    rule: &TopologySpreadConstraint,
    node: &Node,
    nodes: &[Arc<Node>],
    pod: &PodSpec,
    (hosts, unplaced): (&[&Node], usize),
) -> bool {
    let key = &rule.topology_key;
    let Some(own) = node.labels().get(key) else {
        return false;
    };
    let is_eligible = |node: &&Arc<Node>| {
        (rule.node_affinity_policy.as_deref() == Some("Ignore") || is_selected(node, pod))
            && (rule.node_taints_policy.as_deref() != Some("Honor") || admits(node, pod))
    };
    let domains: BTreeSet<_> = (nodes.iter().filter(is_eligible))
        .filter_map(|it| it.labels().get(key))
        .collect();
    let within = |domain| (hosts.iter()).filter(move |it| it.labels().get(key) == Some(domain));
    let alive = |domain| within(domain).filter(|it| down_since(it).is_none()).count();
    let has_enough = domains.len() as i32 >= rule.min_domains.unwrap_or(1);
    let least = (domains.iter().map(|it| alive(*it)).min()).filter(|_| has_enough);
    within(own).count() + unplaced < least.unwrap_or(0) + rule.max_skew.unsigned_abs() as usize
}

fn admits(node: &Node, pod: &PodSpec) -> bool {
    let tolerates = |taint: &Taint| {
        pod.tolerations.iter().flatten().any(|toleration| {
            let fits = |part: &Option<String>, own: &str| {
                part.as_deref()
                    .is_none_or(|part| part.is_empty() || part == own)
            };
            fits(&toleration.key, &taint.key)
                && fits(&toleration.effect, &taint.effect)
                && (toleration.operator.as_deref() == Some("Exists")
                    || toleration.value.as_deref().unwrap_or_default()
                        == taint.value.as_deref().unwrap_or_default())
        })
    };
    node.spec.as_ref().is_none_or(|spec| {
        spec.unschedulable != Some(true)
            && spec
                .taints
                .iter()
                .flatten()
                .all(|taint| taint.effect == "PreferNoSchedule" || tolerates(taint))
    })
}

fn selects(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| {
        let labels = term
            .match_expressions
            .iter()
            .flatten()
            .all(|rule| holds(rule, node.labels().get(&rule.key)));
        // The name is the only field that a selector may use.
        labels
            && term
                .match_fields
                .iter()
                .flatten()
                .all(|rule| holds(rule, node.metadata.name.as_ref()))
    })
}

fn holds(rule: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let listed =
        value.is_some_and(|value| rule.values.iter().flatten().any(|other| other == value));
    match rule.operator.as_str() {
        "In" => listed,
        "NotIn" => !listed,
        "DoesNotExist" => value.is_none(),
        // Exists, and comparisons: taking a node for a match can only prevent a dead member's replacement.
        _ => value.is_some(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    const FAILED_AT: &str = "2030-01-01T00:00:00Z";

    fn node(name: &str, zone: &str, ready: &str) -> Arc<Node> {
        let ready = json!({"type": "Ready", "status": ready, "lastTransitionTime": FAILED_AT});
        Arc::new(from_value(json!({"metadata": {"name": name, "labels": {"zone": zone}}, "status": {"conditions": [ready]}})).unwrap())
    }

    #[test]
    fn a_volume_is_stranded_only_if_no_node_that_reaches_it_is_up() {
        let nodes = [
            node("a1", "a", "Unknown"),
            node("a2", "a", "True"),
            node("b1", "b", "Unknown"),
        ];
        let since = |zone: &str| {
            let term =
                json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]});
            of_volume(
                &from_value(json!({"nodeSelectorTerms": [term]})).unwrap(),
                &nodes,
            )
            .map(|outage| outage.since)
        };
        assert_eq!(since("a"), None);
        assert_eq!(since("b"), Some(FAILED_AT.parse().ok()));
        assert_eq!(since("gone"), Some(None));
    }

    #[test]
    fn a_cordoned_node_is_not_dead_and_has_no_room() {
        let mut cordoned = (*node("a1", "a", "True")).clone();
        cordoned.spec = from_value(json!({"unschedulable": true})).unwrap();
        let nodes = [Arc::new(cordoned), node("b1", "b", "False")];
        assert_eq!(of_node("a1", &nodes), None);
        let any = PodSpec::default();
        assert!(!has_room(&nodes, &any, &Others::default()));
        assert!(has_room(
            &[node("c1", "c", "True")],
            &any,
            &Others::default()
        ));
    }

    fn has_room(nodes: &[Arc<Node>], pod: &PodSpec, others: &Others<'_>) -> bool {
        lack_of_room(nodes, pod, others).is_none()
    }

    #[test]
    fn a_dead_zone_counts_in_the_topology_spread_unless_its_taint_is_honoured() {
        let mut dead = (*node("c1", "c", "Unknown")).clone();
        let taint = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"});
        dead.spec = from_value(json!({"taints": [taint]})).unwrap();
        let mut nodes = Vec::from(["a1", "a2", "b1"].map(|it| node(it, &it[..1], "True")));
        nodes.push(Arc::new(dead));
        let spread = |mut rule: serde_json::Value| {
            (rule["topologyKey"], rule["maxSkew"]) = ("zone".into(), 1.into());
            rule["whenUnsatisfiable"] = "DoNotSchedule".into();
            pod(json!({"topologySpreadConstraints": [rule]}))
        };
        let others = among(3, &["a1", "b1"]);
        assert_eq!(
            lack_of_room(&nodes, &spread(json!({})), &others).unwrap(),
            "of the nodes that are up: for 3, the pod's topologySpreadConstraints rule it out"
        );
        assert!(has_room(
            &nodes,
            &spread(json!({"nodeTaintsPolicy": "Honor"})),
            &others
        ));
        let three = spread(json!({"nodeTaintsPolicy": "Honor", "minDomains": 3}));
        assert!(!has_room(&nodes, &three, &others));
        nodes.push(node("c2", "c", "True"));
        assert!(has_room(&nodes, &spread(json!({})), &others));
    }

    fn pod(mut spec: serde_json::Value) -> PodSpec {
        spec["containers"] = json!([]);
        from_value(spec).unwrap()
    }

    #[test]
    fn a_pod_has_room_only_where_its_own_constraints_allow() {
        let nodes = [node("a1", "a", "False"), node("b1", "b", "True")];
        assert!(!has_room(
            &nodes,
            &pod(json!({"nodeSelector": {"zone": "a"}})),
            &Others::default()
        ));
        let apart = pod(json!({"affinity": {"podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}],
        }}}));
        assert!(has_room(&nodes, &apart, &Others::default()));
        assert!(!has_room(&nodes, &apart, &among(5, &["b1"])));
    }

    fn among<'a>(cluster_size: usize, nodes: &[&'a str]) -> Others<'a> {
        Others {
            nodes: nodes.into(),
            unplaced: 0,
            cluster_size,
        }
    }

    #[test]
    fn a_quorum_that_was_spread_is_not_gathered_on_one_node() {
        let has_room = |up: &str, others: &Others<'_>| {
            let nodes: Vec<_> = up.split(' ').map(|it| node(it, it, "True")).collect();
            has_room(&nodes, &PodSpec::default(), others)
        };
        for (up, others, expected) in [
            ("a b", "a b", false),
            ("a b c", "a b", true),
            ("a b", "a a", true),
            ("a", "a a", true),
            ("a", "a dead", false),
            ("a b", "a a b b", false),
            ("a b", "a a b dead", true),
            ("a b c d", "a b c d", true),
            ("a b c", "a b c", false),
            ("a", "a a dead", false),
            ("a b", "a a a b b b", false),
        ] {
            let others: Vec<_> = others.split(' ').collect();
            let placed = among(others.len() + 1, &others);
            assert_eq!(has_room(up, &placed), expected, "{others:?} on {up}");
        }
        let one_restarts = Others {
            unplaced: 1,
            ..among(5, &["a", "a", "b"])
        };
        assert!(!has_room("a b", &one_restarts) && has_room("a b c", &one_restarts));
    }

    #[test]
    fn a_tainted_node_has_room_for_a_pod_that_tolerates_it() {
        let mut tainted = (*node("a1", "a", "True")).clone();
        tainted.spec =
            from_value(json!({"taints": [{"key": "etcd", "effect": "NoSchedule"}]})).unwrap();
        let nodes = [Arc::new(tainted)];
        assert!(!has_room(&nodes, &PodSpec::default(), &Others::default()));
        assert!(has_room(
            &nodes,
            &pod(json!({"tolerations": [{"key": "etcd"}]})),
            &Others::default()
        ));
    }
}
