//! Decides whether a member may be replaced, and what is deleted for it.

use anyhow::{Result, bail, ensure};
use api::Reason;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use membership::{quorum, stopping};
use serde::Serialize;
use serde_json::{Value, json};

use crate::change::Progress;
use crate::cluster::{Cluster, name};
use crate::members::{self, Answers, Listed};
use crate::text::{self, listed};

pub struct Seen {
    pub pods: Vec<Pod>,
    pub claims: Vec<PersistentVolumeClaim>,
    /// Of the other pods that are Ready.
    pub answers: Answers,
    /// `None` if there was nobody to ask.
    pub list: Option<Result<Vec<Listed>, String>>,
    /// `None` if the pod has no node, or the user may not read it.
    pub is_node_down: Option<bool>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Deletion {
    pub path: String,
    pub options: Value,
}

#[derive(Debug)]
pub struct Plan {
    /// The claim is first, so that the pod's successor cannot take it up.
    pub deletions: Vec<Deletion>,
    pub text: String,
    old_pod: Option<String>,
    old_claim: Option<String>,
}

pub fn cluster_of(pod: &str) -> Option<&str> {
    let (cluster, ordinal) = pod.rsplit_once('-')?;
    ordinal.parse::<u8>().ok().map(|_| cluster)
}

impl Seen {
    fn claim(&self, pod: &str) -> Option<&ObjectMeta> {
        let mut claims = self.claims.iter().map(|it| &it.metadata);
        claims.find(|it| name(it).strip_prefix("data-") == Some(pod))
    }

    /// The other pods that serve as voters.
    fn serving(&self, list: &[Listed]) -> Vec<&str> {
        let is_voter = |id| list.iter().any(|it| it.id == id && !it.is_learner);
        let serving = self.answers.iter().filter(|(_, answer)| {
            (answer.iter()).any(|it| it.is_led_voter() && is_voter(it.header.member_id))
        });
        serving.map(|(pod, _)| pod.as_str()).collect()
    }
}

fn keepers(cluster: &Cluster, member: &str, seen: &Seen) -> Result<String> {
    let mut shortfall = match &seen.list {
        None => "no other member is healthy".into(),
        Some(Err(cause)) => format!("the others give no member list: {cause}"),
        Some(Ok(list)) => {
            let voters = list.iter().filter(|it| !it.is_learner).count();
            let is_deleted =
                |pod| (seen.claim(pod)).is_some_and(|it| it.deletion_timestamp.is_some());
            match stopping::keepers(member, &seen.serving(list), voters, is_deleted) {
                Ok(keepers) => return Ok(listed(keepers)),
                Err(too_few) => format!(
                    "a quorum is {} of {voters} voters, and the healthy others are: {}",
                    quorum(voters),
                    listed(too_few)
                ),
            }
        }
    };
    for (pod, answer) in &seen.answers {
        if let Err(cause) = answer {
            shortfall += &format!("\n{pod}: {cause}");
        }
    }
    let advice = if cluster.spec().cluster_size < 3 {
        let scale = format!("scale elcluster {} --replicas=3", cluster.name);
        format!("It takes three members:\n  {}", cluster.kubectl(&scale))
    } else {
        format!("See:\n  {}", cluster.plugin("status", ""))
    };
    bail!("replacing {member} would leave no quorum: {shortfall}\n{advice}")
}

pub fn decide(cluster: &Cluster, member: &str, force: bool, seen: &Seen) -> Result<Plan> {
    let size = cluster.spec().cluster_size;
    let names: Vec<_> = (0..size).map(|n| format!("{}-{n}", cluster.name)).collect();
    ensure!(
        names.iter().any(|it| it == member),
        "{cluster} has no member {member:?}; it has {}",
        listed(&names)
    );
    let (pod, claim) = (members::find(&seen.pods, member), seen.claim(member));
    ensure!(
        claim.is_some() || (pod.is_some() && cluster.spec().storage.ephemeral),
        "{member} has no volume to delete. See:\n  {}",
        cluster.plugin("status", "")
    );
    let may_roll =
        !cluster.is_observed() || cluster.reason("Progressing") == Some(Reason::RollingOut);
    ensure!(
        !(cluster.spec().storage.ephemeral && may_roll),
        "the pods of {cluster} may be being replaced, and each loses its data then; wait for that"
    );
    let keepers = keepers(cluster, member, seen)?;

    let reason = (cluster.status().member(member)).and_then(|it| it.reason());
    let is_node_down = (seen.is_node_down).unwrap_or(reason == Some(Reason::NodeDown));
    if let Some(node) = pod.and_then(members::node) {
        ensure!(
            force || !is_node_down,
            "node {node} is down, so it will never confirm that {member} has stopped. If it comes \
             back, so does the member. If it does not:\n  {} --force",
            cluster.kubectl(&format!("etcd replace {member}"))
        );
    }

    let deletion = |kind: &str, object: &ObjectMeta, force: bool| {
        let mut options = json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "preconditions": {"uid": object.uid},
        });
        if force {
            options["gracePeriodSeconds"] = 0.into();
        }
        let (namespace, name) = (&cluster.namespace, name(object));
        let path = format!("/api/v1/namespaces/{namespace}/{kind}/{name}");
        Deletion { path, options }
    };
    let deletions = [
        claim.map(|claim| deletion("persistentvolumeclaims", claim, false)),
        pod.map(|pod| deletion("pods", &pod.metadata, force)),
    ];
    let doomed = [
        claim.map(|claim| format!("the claim {}", name(claim))),
        pod.map(|_| format!("the pod {member}")),
    ];
    let doomed: Vec<_> = doomed.into_iter().flatten().collect();
    let mut text = format!(
        "This deletes {} of {cluster}, with that member's copy of the data.\n\
         {keepers} keep the quorum and the data. {member} then joins as a new member.",
        doomed.join(" and ")
    );
    if let Some(bytes) = (cluster.status().member(member)).and_then(|it| it.kept_bytes) {
        let size = text::bytes(bytes);
        text +=
            &format!("\nThe {size} of OLD data that a restore set aside on it are deleted too.");
    }
    if force {
        text += "\nThe pod is not waited for. If its etcd still runs, it is shut out once its \
                 member is removed.";
    }
    Ok(Plan {
        deletions: deletions.into_iter().flatten().collect(),
        text,
        old_claim: claim.and_then(|claim| claim.uid.clone()),
        old_pod: pod.and_then(|pod| pod.metadata.uid.clone()),
    })
}

impl Plan {
    /// Needs no controller: a pod is Ready only as a voter.
    pub fn progress(
        &self,
        cluster: &Cluster,
        member: &str,
        pods: &[Pod],
        claims: &[PersistentVolumeClaim],
    ) -> Progress {
        let message = (cluster.status().member(member)).and_then(|it| it.message.as_deref());
        Progress::Waiting(match members::find(pods, member) {
            None => "waiting for the new pod".into(),
            Some(pod) if pod.metadata.uid == self.old_pod => "the old pod is stopping".into(),
            Some(_) if claims.iter().any(|it| it.metadata.uid == self.old_claim) => {
                return Progress::Failed(
                    "a new pod has taken up the old claim; run this again".into(),
                );
            }
            Some(pod) if members::is_ready(pod) => return Progress::Done,
            Some(_) => message.unwrap_or("waiting for the new pod to join").into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{answers, from, healthy, pods};

    /// Of these members, the others answer.
    fn seen(voters: u64, learners: u64, others: &[u64]) -> Seen {
        let claim = |n| from(json!({"metadata": {"name": format!("data-demo-{n}"), "uid": "c"}}));
        let member = |id| Listed {
            id,
            is_learner: id > voters,
        };
        Seen {
            pods: pods(&[true; 5]),
            claims: (0..5).map(claim).collect(),
            answers: answers(others, 2),
            list: Some(Ok((1..=voters + learners).map(member).collect())),
            is_node_down: Some(false),
        }
    }

    fn plan(seen: &Seen, force: bool) -> Result<Plan, String> {
        decide(&healthy(), "demo-0", force, seen).map_err(|it| it.to_string())
    }

    #[test]
    fn the_other_healthy_voters_must_be_a_quorum() {
        for (voters, learners, others, is_allowed) in [
            (3, 0, &[1, 2][..], true),
            (3, 0, &[1], false),
            (2, 0, &[1], false),
            (2, 1, &[1, 2], false),
            (4, 0, &[1, 2], false),
            (5, 0, &[1, 2, 3], true),
            (5, 0, &[1, 2], false),
        ] {
            let plan = plan(&seen(voters, learners, others), false);
            assert_eq!(plan.is_ok(), is_allowed, "{voters} {others:?}: {plan:?}");
        }
    }

    #[test]
    fn what_is_unknown_or_about_to_go_does_not_count_even_with_force() {
        let changes: [fn(&mut Seen); 4] = [
            |seen| seen.list = None,
            |seen| seen.list = Some(Err("timed out".into())),
            |seen| {
                drop(
                    seen.answers
                        .insert("demo-1".into(), Err("forbidden".into())),
                )
            },
            |seen| seen.claims[1].metadata.deletion_timestamp = from(json!("2026-01-02T03:00:00Z")),
        ];
        for change in changes {
            let mut seen = seen(3, 0, &[1, 2]);
            change(&mut seen);
            assert!(plan(&seen, true).unwrap_err().contains("no quorum"));
        }
    }

    #[test]
    fn with_every_claim_deleted_one_member_at_a_time_may_go() {
        for (others, is_allowed) in [(&[1, 2][..], true), (&[1], false)] {
            let mut seen = seen(3, 0, others);
            for claim in &mut seen.claims {
                claim.metadata.deletion_timestamp = from(json!("2026-01-02T03:00:00Z"));
            }
            assert_eq!(plan(&seen, false).is_ok(), is_allowed);
        }
    }

    #[test]
    fn a_dead_node_needs_force_and_deletes_name_their_uid() {
        let mut seen = seen(3, 0, &[1, 2]);
        seen.is_node_down = Some(true);
        let refusal = plan(&seen, false).unwrap_err();
        assert!(refusal.ends_with("kubectl etcd replace demo-0 -n apps --force"));
        let deletions = plan(&seen, true).unwrap().deletions;
        assert!(
            deletions[0]
                .path
                .ends_with("/persistentvolumeclaims/data-demo-0")
        );
        assert_eq!(deletions[0].options["preconditions"]["uid"], "c");
        assert_eq!(deletions[1].options["preconditions"]["uid"], "pod0");
        assert_eq!(deletions[1].options["gracePeriodSeconds"], 0);
    }

    #[test]
    fn it_is_done_when_another_pod_is_ready() {
        let plan = plan(&seen(3, 0, &[1, 2]), false).unwrap();
        let is_done = |ready, uid: &str| {
            let mut pods = pods(&[ready]);
            pods[0].metadata.uid = Some(uid.into());
            plan.progress(&healthy(), "demo-0", &pods, &[]) == Progress::Done
        };
        assert!(!is_done(true, "pod0") && !is_done(false, "new") && is_done(true, "new"));
        let mut new = pods(&[true]);
        new[0].metadata.uid = Some("new".into());
        let on_old_claim = plan.progress(&healthy(), "demo-0", &new, &seen(3, 0, &[]).claims);
        assert!(matches!(on_old_claim, Progress::Failed(_)));
    }

    #[test]
    fn old_data_is_pointed_out_and_an_ephemeral_rollout_goes_first() {
        let (mut demo, seen) = (healthy(), seen(3, 0, &[1, 2]));
        crate::samples::member(&mut demo, 0).kept_bytes = Some(2048);
        demo.object.metadata.generation = Some(2);
        let text = decide(&demo, "demo-0", false, &seen).unwrap().text;
        assert!(text.contains("2.0 KiB of OLD data"), "{text}");
        demo.object.spec.storage.ephemeral = true;
        assert!(decide(&demo, "demo-0", false, &seen).is_err());
    }

    #[test]
    fn the_pods_name_gives_the_cluster() {
        assert_eq!(cluster_of("my-etcd-2"), Some("my-etcd"));
        assert_eq!(cluster_of("my-etcd"), None);
    }
}
