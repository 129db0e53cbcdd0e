//! Whether a pod, or the volume that it waits for, is tied to a dead node, and where else it could go.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeSelector, NodeSelectorRequirement, PodSpec, Taint};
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

/// Whether any node could take `pod` with a new volume, going by its selectors and tolerations, and
/// leave the quorum as spread as it was. Required anti-affinity is taken to be against the `others`.
pub fn has_room(nodes: &[Arc<Node>], pod: &PodSpec, others: &Others<'_>) -> bool {
    let affinity = pod.affinity.as_ref();
    let required = affinity.and_then(|all| {
        all.node_affinity
            .as_ref()?
            .required_during_scheduling_ignored_during_execution
            .as_ref()
    });
    let apart = affinity.and_then(|all| {
        all.pod_anti_affinity
            .as_ref()?
            .required_during_scheduling_ignored_during_execution
            .as_ref()
    });
    let is_crowded = |node: &Node| {
        let mut hosts = nodes
            .iter()
            .filter(|host| others.nodes.contains(&host.name_any().as_str()));
        hosts.any(|host| {
            let mut keys = apart.into_iter().flatten().map(|term| &term.topology_key);
            keys.any(|key| {
                node.labels()
                    .get(key)
                    .is_some_and(|value| host.labels().get(key) == Some(value))
            })
        })
    };
    nodes.iter().any(|node| {
        let mut labels = pod.node_selector.iter().flatten();
        down_since(node).is_none()
            && admits(node, pod)
            && labels.all(|(key, value)| node.labels().get(key) == Some(value))
            && required.is_none_or(|selector| selects(selector, node))
            && !is_crowded(node)
            && !others.would_gather_on(&node.name_any())
    })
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
