//! Stands in for the StatefulSet controller and the kubelets: it gives each StatefulSet its claims
//! and ready pods, with the status that real ones have, and mounts each cluster's files.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use e2e::prelude::*;
use futures::{Stream, TryStreamExt};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolumeClaim, Pod, Secret};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use membership::Ordinal;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;

use crate::launchers::Launchers;

pub const CLUSTER_LABEL: &str = "etcdlauncher.io/cluster";
const NODES: u8 = 3;
static WORKERS: Semaphore = Semaphore::const_new(8);

pub trait Object: Resource + Clone + Debug + Serialize + DeserializeOwned + Send + 'static {}
impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned + Send + 'static> Object for K {}

#[derive(Default)]
struct Made {
    pods: u8,
    claims: u8,
}

pub async fn create<K: Object>(api: &Api<K>, object: Value) -> Result<()> {
    api.create(&PostParams::default(), &serde_json::from_value(object)?)
        .await?;
    Ok(())
}

async fn set_status<K: Object>(api: &Api<K>, name: &str, status: Value) -> Result<()> {
    let patch = Patch::Merge(json!({"status": status}));
    api.patch_status(name, &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

fn ours<K: Object<DynamicType = ()>>(client: &Client) -> impl Stream<Item = Result<K>> + use<K> {
    let config = watcher::Config::default().labels(CLUSTER_LABEL);
    let events = watcher(Api::all(client.clone()), config);
    events.applied_objects().map_err(anyhow::Error::from)
}

/// Returns only if it fails.
pub async fn simulate(client: Client, launchers: Arc<Launchers>) -> Result<()> {
    for node in 0..NODES {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": {"name": format!("node{node}")}, "status": status});
        create(&Api::<Node>::all(client.clone()), node).await?;
    }
    let mut maps = Box::pin(ours::<ConfigMap>(&client));
    let mut secrets = Box::pin(ours::<Secret>(&client));
    let mut sets = Box::pin(ours::<StatefulSet>(&client));
    let mut known = BTreeMap::<_, (Option<i64>, Arc<Mutex<Made>>)>::new();
    let mut scaling = JoinSet::new();
    loop {
        tokio::select! {
            map = maps.try_next() => {
                let map = map?.context("the watch has ended")?;
                launchers.of(&map)?.mount_config_map(&map)?;
            }
            secret = secrets.try_next() => {
                let secret = secret?.context("the watch has ended")?;
                launchers.of(&secret)?.mount_secret(&secret)?;
            }
            set = sets.try_next() => {
                let set = set?.context("the watch has ended")?;
                let (generation, made) = known.entry(set.uid()).or_default();
                if std::mem::replace(generation, set.metadata.generation) != *generation {
                    launchers.of(&set)?.state().scaled_at = Some(Instant::now());
                    scaling.spawn(scale(client.clone(), launchers.clone(), set, made.clone()));
                }
            }
            Some(scaled) = scaling.join_next() => scaled??,
        }
    }
}

async fn scale(
    client: Client,
    launchers: Arc<Launchers>,
    set: StatefulSet,
    made: Arc<Mutex<Made>>,
) -> Result<()> {
    let cluster = launchers.of(&set)?;
    let (mut made, _worker) = (made.lock().await, WORKERS.acquire().await?);
    let (namespace, spec) = (set.namespace().unwrap_or_default(), json!(set.spec));
    let replicas: u8 = serde_json::from_value(spec["replicas"].clone())?;
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &namespace);
    for ordinal in (made.pods..replicas).map(Ordinal) {
        let name = format!("{}-{ordinal}", cluster.name);
        let claim_name = format!("data-{name}");
        if ordinal.0 >= made.claims {
            let mut claim = spec["volumeClaimTemplates"][0].clone();
            claim["metadata"]["name"] = json!(claim_name);
            claim["spec"]["volumeName"] = json!(format!("pvc-{:032x}", fastrand::u128(..)));
            create(&claims, claim).await?;
            let bound = json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "8Gi"}});
            set_status(&claims, &claim_name, bound).await?;
            launchers.start(&cluster, ordinal);
            made.claims += 1;
        }
        let mut pod = spec["template"].clone();
        pod["metadata"]["name"] = json!(name);
        pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = json!(name);
        pod["metadata"]["ownerReferences"] = json!([set.controller_owner_ref(&())]);
        pod["spec"]["nodeName"] = json!(format!("node{}", ordinal.0 % NODES));
        let volumes = pod["spec"]["volumes"]
            .as_array_mut()
            .context("no volumes")?;
        volumes.push(json!({"name": "data", "persistentVolumeClaim": {"claimName": claim_name}}));
        let status = running(&pod["spec"], &cluster.address(ordinal).to_string());
        create(&pods, pod).await?;
        set_status(&pods, &name, status).await?;
    }
    for ordinal in replicas..made.pods {
        let at_once = DeleteParams::default().grace_period(0);
        pods.delete(&format!("{}-{ordinal}", cluster.name), &at_once)
            .await?;
    }
    made.pods = replicas;
    let status = json!({"observedGeneration": set.metadata.generation, "replicas": replicas, "readyReplicas": replicas});
    set_status(
        &Api::<StatefulSet>::namespaced(client, &namespace),
        &cluster.name,
        status,
    )
    .await
}

fn running(spec: &Value, address: &str) -> Value {
    let now = jiff::Timestamp::now();
    let hash = || format!("{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..));
    let container = |list: &str, state: Value| {
        let container = &spec[list][0];
        json!([{
            "name": container["name"],
            "image": container["image"],
            "imageID": format!("sha256:{}", hash()),
            "containerID": format!("containerd://{}", hash()),
            "ready": true,
            "restartCount": 0,
            "resources": container["resources"],
            "volumeMounts": container["volumeMounts"],
            "state": state,
        }])
    };
    let conditions = [
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    ];
    json!({
        "phase": "Running",
        "startTime": now,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": conditions.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now})),
        "initContainerStatuses": container("initContainers", json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}})),
        "containerStatuses": container("containers", json!({"running": {"startedAt": now}})),
    })
}
