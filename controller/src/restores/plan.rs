//! Asks the restore rule, and says what its answer means for an EtcdRestore. Nothing here does I/O.

use api::{EtcdRestore, QuorumRecovery, SourceType};
use kube::ResourceExt;
use membership::restore::{Observation, Request, Step, Wait};
use membership::{Etcd, Roster, Rules, Source, survivor};
use serde_json::json;

use super::switch::Switch;
use crate::observed::Observed;

/// The open restores of a cluster, by their part.
pub struct Queue<'a> {
    /// The one that the roster's order is for.
    pub ordered: Option<&'a EtcdRestore>,
    /// The one whose request goes to the rule. It is `ordered` until that has switched.
    pub asking: Option<&'a EtcdRestore>,
    pub waiting: Vec<&'a EtcdRestore>,
}

impl<'a> Queue<'a> {
    /// `open` has the oldest first.
    pub fn of(open: &'a [EtcdRestore], roster: &Roster) -> Queue<'a> {
        let order = roster.restore.as_ref();
        let (ordered, mut waiting): (Vec<_>, Vec<_>) =
            (open.iter()).partition(|it| order.map(|order| &order.request) == it.uid().as_ref());
        let ordered = ordered.first().copied();
        let asking = match ordered.filter(|_| order.is_some_and(|it| !it.switched)) {
            _ if roster.awaits_pin() => None,
            None if !waiting.is_empty() => Some(waiting.remove(0)),
            preparing => preparing,
        };
        Queue {
            ordered,
            asking,
            waiting,
        }
    }

    pub fn request(&self, cluster: &Observed<'_>, roster: &Roster) -> Option<Request> {
        let Some(restore) = self.asking else {
            return bootstrap(cluster, roster);
        };
        let source = &restore.spec.source;
        Some(Request {
            uid: restore.uid()?,
            replaces: Some(restore.spec.replaces.parse().ok()?),
            source: match source.kind {
                SourceType::Backup => Source::Backup,
                SourceType::Survivor => Source::Survivor,
                SourceType::Empty => Source::Empty,
                SourceType::Etcd if source.etcd.as_ref()?.fence => Source::Move,
                SourceType::Etcd => Source::Copy,
            },
            member: (source.member.as_ref()).and_then(|name| cluster.names.ordinal_of_pod(name)),
        })
    }

    pub fn decide(
        &self,
        cluster: &Observed<'_>,
        roster: &Roster,
        seed_is_gone: bool,
    ) -> Result<Step, Wait> {
        let automatic = (cluster.spec.quorum_recovery == QuorumRecovery::Automatic)
            .then(|| format!("automatic-{}", cluster.uid()));
        let details = &cluster.reports.details;
        let local_state =
            (details.iter()).map(|(pod, it)| (*pod, it.local_state(cluster.was_voter(*pod))));
        let outdated = details.iter().filter(|(_, it)| !it.restores_fully);
        // We know of a pod's deletion before its launcher does.
        let mut pods = cluster.reports.pods.clone();
        if let Some(seed) = roster.restore.as_ref().map(|order| order.seed)
            && (cluster.view.pods.get(&seed)).is_some_and(|pod| cluster.is_leaving(pod))
        {
            pods.entry(seed).and_modify(|it| it.etcd = Etcd::Stopping);
        }
        let request = self.request(cluster, roster);
        let seen = Observation {
            roster,
            request: request.as_ref(),
            automatic: automatic.as_deref(),
            replicas: cluster.view.replicas(),
            pods: &pods,
            local_state: &local_state.collect(),
            outdated: &Vec::from_iter(outdated.map(|(pod, _)| *pod)),
            served: details
                .values()
                .filter_map(|it| it.revision)
                .max()
                .unwrap_or(0),
            auth: cluster.auth_enabled() == Some(true),
            seed_is_gone,
            is_vouched: (roster
                .restore
                .as_ref()
                .and_then(|order| details.get(&order.seed)))
            .is_some_and(|it| it.is_vouched),
        };
        let step = Rules::STRICT.restore(&seen);
        let is_preparing = roster.restore.as_ref().is_some_and(|it| !it.switched);
        if is_preparing && self.ordered.is_some_and(|it| !Switch::of(it).allows(&step)) {
            // With no request, the rule withdraws the order.
            return Rules::STRICT.restore(&Observation {
                request: None,
                ..seen
            });
        }
        step
    }
}

/// An edit of the source makes it another request.
fn bootstrap(cluster: &Observed<'_>, roster: &Roster) -> Option<Request> {
    let source = (cluster.spec.bootstrap.as_ref()).filter(|_| roster.awaits_backup())?;
    let identity = json!([cluster.uid(), source]).to_string();
    Some(Request {
        uid: format!("bootstrap-{}", transport::digest(identity.as_bytes())),
        replaces: None,
        source: Source::Backup,
        member: None,
    })
}

/// Every pod that could have helped has answered.
pub fn is_hopeless(cluster: &Observed<'_>, cause: survivor::Wait) -> bool {
    use survivor::Wait::*;
    let (replicas, pods) = (cluster.view.replicas(), &cluster.reports.pods);
    match cause {
        NoSurvivor => replicas > 0 && pods.len() >= replicas.into(),
        NotIntact(pod) => pod.0 >= replicas || pods.contains_key(&pod),
        NoLog(_) | NoView(_) | Silent(_) | MayReturn | MaybeRemoved(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    /// The UIDs of the restore with the order, of the one that asks, and of those that wait.
    fn parts(roster: Value) -> [String; 3] {
        let open = ["a", "b", "c"].map(|uid| {
            let spec =
                json!({"clusterName": "demo", "replaces": "c1", "source": {"type": "Empty"}});
            from_value(json!({"metadata": {"uid": uid}, "spec": spec})).unwrap()
        });
        let queue = Queue::of(
            &open,
            &Roster::parse(roster.to_string().as_bytes()).unwrap(),
        );
        [
            Vec::from_iter(queue.ordered),
            Vec::from_iter(queue.asking),
            queue.waiting,
        ]
        .map(|part| part.iter().filter_map(|it| it.uid()).collect())
    }

    #[test]
    fn the_oldest_restore_asks_unless_another_is_being_prepared() {
        let mut roster = json!({"generation": 1, "size": 3, "clusterId": "c1"});
        assert_eq!(parts(roster.clone()), ["", "a", "bc"]);
        roster["restore"] = json!({"id": "o", "request": "b", "source": "Empty", "seed": 0});
        assert_eq!(parts(roster.clone()), ["b", "b", "ac"]);
        roster["restore"]["switched"] = true.into();
        assert_eq!(parts(roster), ["b", "a", "c"]);
    }

    #[test]
    fn nobody_asks_before_the_cluster_is_pinned() {
        let roster = json!({"generation": 1, "size": 3, "seed": {"pods": 0}});
        assert_eq!(parts(roster), ["", "", "abc"]);
    }
}
