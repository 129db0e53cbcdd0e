//! The etcd that a move takes in: how Jobs reach it, and its pods, if it runs in this Kubernetes.

use k8s_openapi::api::core::v1::{Container, Pod};

use crate::names::{LAUNCHER_IMAGE, SOURCE};
use crate::{EtcdRestore, EtcdSource, SourceFacts};

/// What its checks found.
pub fn facts(restore: &EtcdRestore) -> Option<SourceFacts> {
    serde_json::from_str(restore.metadata.annotations.as_ref()?.get(SOURCE)?).ok()
}

/// The source with every URL that is known for it, and the flags that each of its Jobs takes.
pub fn reach(
    restore: &EtcdRestore,
    facts: Option<SourceFacts>,
) -> Option<(EtcdSource, Vec<String>)> {
    let mut etcd = restore.spec.source.etcd.clone()?;
    let request = restore.metadata.uid.iter().filter(|_| etcd.fence);
    let mut flags = Vec::from_iter(request.map(|uid| format!("--fence={uid}")));
    if let Some(facts) = facts {
        etcd.endpoints.extend(facts.endpoints);
        flags.push(format!("--cluster-id={}", facts.cluster_id));
    }
    Some((etcd, flags))
}

/// The namespace and name that each member's pod would have, going by `POD.SERVICE.NAMESPACE.svc`.
pub fn pods<'a>(facts: &'a SourceFacts, home: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let is_label =
        |it: &&str| !it.is_empty() && it.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    facts.peers.iter().filter_map(move |host| {
        let labels = Vec::from_iter(host.split('.'));
        match labels[..] {
            _ if !labels.iter().take(3).all(is_label) => None,
            [pod] | [pod, _] => Some((home, pod)),
            [pod, _, namespace] | [pod, _, namespace, "svc", ..] => Some((namespace, pod)),
            _ => None,
        }
    })
}

/// What would undo the fence or be harmed by it, and what to change.
pub fn hazard(pod: &Pod, launcher_image: &str) -> Option<String> {
    let (spec, name) = (pod.spec.as_ref()?, pod.metadata.name.as_ref()?);
    let mut containers = spec.containers.iter();
    let cause = if containers.clone().any(has_hook) {
        "has a preStop hook. A fenced pod can fail its probes and be restarted, and the hook may then \
         remove its member; take the hook out. In Bitnami's chart, set \
         removeMemberOnContainerTermination=false"
    } else if containers.clone().any(restores_by_itself) {
        "restores a snapshot when it finds no healthy peer, which would undo the fence. In Bitnami's \
         chart, set disasterRecovery.enabled=false"
    } else if containers.any(is_a_launcher) && launcher_of(pod) != Some(launcher_image) {
        "has another launcher than this cluster, and an older one lifts the fence; give it the same \
         image, as `kubectl etcd restart` does"
    } else {
        return None;
    };
    Some(format!("the source's pod {name} {cause}"))
}

fn has_hook(container: &Container) -> bool {
    let hook = || {
        container
            .lifecycle
            .as_ref()?
            .pre_stop
            .as_ref()?
            .exec
            .as_ref()?
            .command
            .as_ref()
    };
    let only_sleeps = |command: &Vec<String>| {
        let line = command.join(" ");
        let words = Vec::from_iter(
            line.split_whitespace()
                .map(|it| it.rsplit('/').next().unwrap_or(it)),
        );
        matches!(words[..], ["sleep", _] | [_, "-c", "sleep", _])
    };
    hook().is_some_and(|command| !only_sleeps(command))
}

fn restores_by_itself(container: &Container) -> bool {
    let is_on = |value: &String| ["yes", "true", "1"].contains(&&*value.trim().to_lowercase());
    let mut variables = container.env.iter().flatten();
    variables.any(|it| it.name == "ETCD_DISASTER_RECOVERY" && it.value.as_ref().is_some_and(is_on))
}

fn is_a_launcher(container: &Container) -> bool {
    (container.command.iter().flatten()).any(|word| word.ends_with("/etcd-launcher"))
}

/// Admission may have rewritten the container's image, so the annotation comes first.
fn launcher_of(pod: &Pod) -> Option<&str> {
    let asked = (pod.metadata.annotations.as_ref()).and_then(|it| it.get(LAUNCHER_IMAGE));
    let mut installers = pod
        .spec
        .iter()
        .flat_map(|it| it.init_containers.iter().flatten());
    let installer = installers.find(|it| it.args.iter().flatten().any(|word| word == "install"));
    asked
        .or(installer.and_then(|it| it.image.as_ref()))
        .map(String::as_str)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn what_a_fence_would_set_off_is_named() {
        let of = |mut container: Value| {
            container["name"] = "etcd".into();
            let install = json!({"name": "i", "image": "launcher:1", "args": ["install"]});
            let spec = json!({"containers": [container], "initContainers": [install]});
            let pod = serde_json::from_value(json!({"metadata": {"name": "old-0"}, "spec": spec}));
            let pod: Pod = pod.unwrap();
            ["launcher:1", "launcher:2"].map(|image| hazard(&pod, image).unwrap_or_default())
        };
        let hook =
            |command: Value| json!({"lifecycle": {"preStop": {"exec": {"command": command}}}});
        assert!(of(hook(json!(["/opt/bitnami/scripts/etcd/prestop.sh"])))[0].contains("preStop"));
        assert_eq!(of(hook(json!(["/bin/sh", "-c", "sleep 5"])))[0], "");
        let recovery = |value| json!({"env": [{"name": "ETCD_DISASTER_RECOVERY", "value": value}]});
        assert!(of(recovery("Yes"))[0].contains("disasterRecovery"));
        assert_eq!(of(recovery("no"))[0], "");
        let [same, other] = of(json!({"command": ["/launcher/etcd-launcher", "run"]}));
        assert!(same.is_empty() && other.contains("another launcher"));
    }

    #[test]
    fn only_a_name_in_kubernetes_gives_a_pod() {
        let peers = [
            "a-0.h.apps.svc.corp.test",
            "b-0.h",
            "10.0.0.1",
            "[::1]",
            "vm.eu.example.com",
        ];
        let facts = SourceFacts {
            peers: peers.map(Into::into).into(),
            ..Default::default()
        };
        assert_eq!(
            Vec::from_iter(pods(&facts, "here")),
            [("apps", "a-0"), ("here", "b-0")]
        );
    }
}
