//! A plain StatefulSet with TLS and etcd's defaults, and the shortest scripts that change its
//! members. They use no learner, check nothing, and wait only for what etcd and Kubernetes impose.

use e2e::prelude::*;
use e2e::{plain, wait_closely};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// A pod reads the members to start with from a ConfigMap, which the scripts keep current.
pub fn manifest(cluster: &Cluster) -> Result<Value> {
    let (name, secret) = (&cluster.name, format!("{}-client", cluster.name));
    let mut list = plain::manifest(cluster);
    let pod = &mut list["items"][1]["spec"]["template"]["spec"];
    pod["volumes"] = json!([{"name": "tls", "secret": {"secretName": secret}}]);
    let etcd = &mut pod["containers"][0];
    let given: Vec<String> = serde_json::from_value(etcd["command"].take())?;
    let given = (given.into_iter())
        .filter(|flag| !flag.starts_with("--initial-cluster="))
        .map(|flag| match flag.starts_with("--listen-metrics-urls=") {
            true => flag,
            false => flag.replace("http://", "https://"),
        });
    let tls = ["", "peer-"].into_iter().flat_map(|side| {
        [
            format!("--{side}cert-file=/tls/tls.crt"),
            format!("--{side}key-file=/tls/tls.key"),
            format!("--{side}trusted-ca-file=/tls/ca.crt"),
            format!("--{side}client-cert-auth=true"),
        ]
    });
    let others = [
        "--peer-skip-client-san-verification=true".into(),
        format!("--peer-cert-allowed-hostname={}", cluster.fqdn(0)),
    ];
    etcd["command"] = given.chain(tls).chain(others).collect();
    etcd["envFrom"] = json!([{"configMapRef": {"name": name}}]);
    let mounts = etcd["volumeMounts"].as_array_mut().context("no mounts")?;
    mounts.push(json!({"name": "tls", "mountPath": "/tls"}));

    let object = |kind: &str, name: &str, part: &str, content: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, part: content});
    let first = [
        object("Secret", &secret, "stringData", certificates(cluster)?),
        object("ConfigMap", name, "data", bootstrap(cluster, 3, "new")),
    ];
    let items = list["items"].as_array_mut().context("no items")?;
    items.splice(..0, first);
    Ok(list)
}

fn certificates(cluster: &Cluster) -> Result<Value> {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "baseline");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
    let (key, every_pod) = (
        KeyPair::generate()?,
        cluster.fqdn(0).replacen(&cluster.pod_name(0), "*", 1),
    );
    let leaf = CertificateParams::new([every_pod])?.signed_by(&key, &ca)?;
    Ok(json!({"ca.crt": ca.pem(), "tls.crt": leaf.pem(), "tls.key": key.serialize_pem()}))
}

fn peer_url(cluster: &Cluster, pod: usize) -> String {
    format!("https://{}:2380", cluster.fqdn(pod))
}

fn bootstrap(cluster: &Cluster, size: usize, state: &str) -> Value {
    let members: Vec<_> = (0..size)
        .map(|pod| format!("{}={}", cluster.pod_name(pod), peer_url(cluster, pod)))
        .collect();
    json!({"ETCD_INITIAL_CLUSTER": members.join(","), "ETCD_INITIAL_CLUSTER_STATE": state})
}

async fn expect_joiners(cluster: &Cluster, size: usize) -> Result<()> {
    let patch = Patch::Merge(json!({"data": bootstrap(cluster, size, "existing")}));
    let maps = cluster.api::<ConfigMap>();
    maps.patch(&cluster.name, &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

async fn scale(cluster: &Cluster, size: usize) -> Result<()> {
    let patch = Patch::Merge(json!({"spec": {"replicas": size}}));
    let sets = cluster.api::<StatefulSet>();
    sets.patch(&cluster.name, &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

/// One at a time, which is faster: two joiners that start together wait 7 s for each other's answer.
pub async fn grow(cluster: &Cluster, size: usize) -> Result<()> {
    let mut leader = cluster.client(0).await?;
    for pod in 3..size {
        wait_closely("the last joiner to start", async || {
            let list = call(leader.member_list()).await?;
            ensure!(
                list.members().iter().all(|it| !it.name().is_empty()),
                "it has not"
            );
            Ok(())
        })
        .await?;
        call(leader.member_add([peer_url(cluster, pod)], None)).await?;
        expect_joiners(cluster, pod + 1).await?;
        scale(cluster, pod + 1).await?;
    }
    Ok(())
}

pub async fn shrink(cluster: &Cluster, size: usize) -> Result<()> {
    let mut leader = cluster.client(0).await?;
    for member in call(leader.member_list()).await?.members() {
        if cluster.ordinal(member.name()) >= Some(size) {
            call(leader.member_remove(member.id())).await?;
        }
    }
    scale(cluster, size).await
}

/// Loses a pod's volume, and repairs the member list in the meantime.
pub async fn replace(cluster: &Cluster, pod: usize, old: u64) -> Result<()> {
    let repair = async {
        let mut leader = cluster.client(0).await?;
        call(leader.member_remove(old)).await?;
        call(leader.member_add([peer_url(cluster, pod)], None)).await?;
        expect_joiners(cluster, 3).await
    };
    let lost = cluster.claim(pod).await?.uid();
    // The StatefulSet controller replaces a deleted claim only when one of its pods changes.
    let nudge = wait_closely("a new claim", async || {
        let Ok(claim) = cluster.claim(pod).await else {
            let patch =
                json!({"metadata": {"annotations": {"nudge": fastrand::u32(..).to_string()}}});
            let (pods, name) = (cluster.api::<Pod>(), cluster.pod_name(pod));
            pods.patch(&name, &PatchParams::default(), &Patch::Merge(patch))
                .await?;
            bail!("there is none");
        };
        ensure!(claim.uid() != lost, "the old one is still there");
        Ok(())
    });
    tokio::try_join!(cluster.lose_volume(pod), repair, nudge).map(drop)
}
