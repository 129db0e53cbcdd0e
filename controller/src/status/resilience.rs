//! The condition Resilient: whether the cluster would get over the loss of one node or zone.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use membership::{Ordinal, quorum};

use super::conditions::condition;
use super::{Note, Reason, Seen};
use crate::placement::{self, Others};
use crate::pods;
use crate::runtime::with_cause;

const KIND: &str = "Resilient";
const ZONE: &str = "topology.kubernetes.io/zone";
const BLIND: &str = "the controller may not list and watch nodes, so it replaces no member on a dead one; grant it that right";

pub struct Resilience {
    pub condition: Option<Condition>,
    pub to_move: Option<Ordinal>,
}

pub fn of(seen: &Seen<'_>) -> Resilience {
    let size = seen.wanted_size();
    let placed = |pod| Some((pod, pods::node(seen.view.pods.get(&pod)?)?));
    let Some(hosts) = Ordinal::below(size)
        .map(placed)
        .collect::<Option<Hosts<'_>>>()
    else {
        // A pod that is being replaced has no node for a moment.
        return Resilience {
            condition: seen.before.condition(KIND).cloned(),
            to_move: None,
        };
    };
    let nodes = seen.findings.nodes.as_deref();
    let zone = |name: &str| {
        let node = nodes?
            .iter()
            .find(|it| it.metadata.name.as_deref() == Some(name))?;
        node.labels().get(ZONE).cloned()
    };
    // Nothing can be done about the only zone that there is.
    let mut zones = nodes
        .into_iter()
        .flatten()
        .filter_map(|it| it.labels().get(ZONE));
    let has_zones = zones
        .next()
        .is_some_and(|first| zones.any(|it| it != first));
    let shared = crowd(seen, &hosts, (Reason::SharedNode, "node"), |name| {
        Some(name.into())
    })
    .or_else(|| crowd(seen, &hosts, (Reason::SharedZone, "zone"), zone).filter(|_| has_zones));
    let blind =
        (nodes.is_none() && seen.spec.dead_member_timeout.duration().is_some()).then_some(BLIND);
    let (note, to_move) = match (shared, blind) {
        _ if size < 3 => (
            Note::new(
                Reason::TooFewMembers,
                "with 1 or 2 members, the loss of one stops the cluster",
            ),
            None,
        ),
        (Some((note, to_move)), _) => (
            Note::new(note.reason, with_cause(&note.message, blind)),
            to_move,
        ),
        (None, Some(blind)) => (Note::new(Reason::NodesUnreadable, blind), None),
        (None, None) => (Note::new(Reason::AsExpected, ""), None),
    };
    Resilience {
        condition: Some(condition(
            seen,
            KIND,
            Some(note.reason == Reason::AsExpected),
            note,
        )),
        to_move,
    }
}

/// Each member's node.
type Hosts<'a> = BTreeMap<Ordinal, &'a str>;

/// Tells of a node or a zone whose loss would cost the quorum, and which member to move out of it.
fn crowd(
    seen: &Seen<'_>,
    hosts: &Hosts<'_>,
    (reason, kind): (Reason, &str),
    place_of: impl Fn(&str) -> Option<String>,
) -> Option<(Note, Option<Ordinal>)> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for (pod, node) in hosts {
        places.entry(place_of(node)?).or_default().push(*pod);
    }
    let (place, members) = places.iter().max_by_key(|(_, members)| members.len())?;
    let last = *members
        .last()
        .filter(|_| hosts.len() - members.len() < quorum(hosts.len()))?;
    let others = Others {
        nodes: (hosts
            .iter()
            .filter(|(pod, _)| **pod != last)
            .map(|(_, it)| *it))
        .collect(),
        unplaced: 0,
        cluster_size: hosts.len(),
    };
    let spec = seen.view.template().and_then(|it| it.spec.as_ref());
    let has_room = (seen.findings.nodes.as_ref().zip(spec)).map(|(nodes, spec)| {
        let is_emptier = |node: &Node| {
            let there = place_of(&node.name_any()).map(|it| places.get(&it).map_or(0, Vec::len));
            there.is_some_and(|count| count + 1 < members.len())
        };
        (nodes.iter())
            .any(|it| is_emptier(it) && placement::obstacle(it, nodes, spec, &others).is_none())
    });
    let command = format!("run `kubectl etcd replace {}`", seen.names.pod(last));
    let advice = match has_room {
        Some(true) => format!("to move one, {command}"),
        Some(false) | None => format!("once another {kind} can take one, {command}"),
    };
    let message = format!(
        "{} of {} members are in the {kind} {place}, whose loss would cost the quorum; {advice}",
        members.len(),
        hosts.len()
    );
    Some((
        Note::new(reason, message),
        (has_room == Some(true)).then_some(last),
    ))
}
