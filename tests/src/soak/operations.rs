//! The faults that go through etcd's data or through our resources, and the restore that ends a stage.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;

use etcd_client::GetOptions;

use super::{clients, inject};
use crate::prelude::*;
use crate::process::Frozen;
use crate::store::says;

const SCHEDULE: &str = "EtcdBackupSchedule";
const RECORDING: &str = "recording";
const LARGE_VALUES: usize = 20;
/// Five members move to other volumes one by one.
const LONGEST_ROLLOUT: Duration = Duration::from_secs(400);

pub async fn start_recording(test: &Test) -> Result<()> {
    let store = test.claim_store().await?;
    let spec = json!({"schedule": "@yearly", "store": store, "continuous": {"interval": "1s"}});
    test.request(SCHEDULE, RECORDING, spec).await?;
    wait_recorded(test, 1).await
}

async fn wait_recorded(test: &Test, revision: i64) -> Result<()> {
    let has = |it: &Value| it["recoverable"]["toRevision"].as_i64() >= Some(revision);
    let what = format!("to record revision {revision}");
    test.wait_resource(SCHEDULE, RECORDING, &what, has)
        .await
        .map(drop)
}

pub async fn write_large_values(cluster: &Cluster) -> Result<String> {
    let value = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20));
    for _ in 0..LARGE_VALUES {
        wait("a large write", async || {
            call(
                cluster
                    .any_client()
                    .await?
                    .put("large", value.clone(), None),
            )
            .await
        })
        .await?;
    }
    Ok(format!("wrote {LARGE_VALUES} values of 1 MiB"))
}

/// Makes the user, or deletes it if it is there. etcd's own list shows that it happened.
pub async fn change_user(test: &Test) -> Result<String> {
    let (cluster, users) = (test.cluster("demo"), test.resources("EtcdUser"));
    let count = async || {
        let names = wait("etcd's users", async || {
            call(cluster.any_client().await?.user_list()).await
        });
        anyhow::Ok(
            names
                .await?
                .users()
                .iter()
                .filter(|it| *it != "root")
                .count(),
        )
    };
    let makes = users.get_opt("app").await?.is_none();
    if makes {
        let spec = json!({"permissions": [{"prefix": "/app/", "access": "ReadWrite"}]});
        test.request("EtcdUser", "app", spec).await?;
        let is_ready = |it: &Value| crate::store::condition(it, "Ready")["status"] == "True";
        test.wait_resource("EtcdUser", "app", "to be Ready", is_ready)
            .await?;
    } else {
        test.kubectl(&["delete", "etcduser", "app", "--wait=false"])
            .await?;
    }
    wait("etcd to follow", async || {
        let is_listed = users.get_opt("app").await?.is_some();
        ensure!(
            is_listed == makes && count().await? == usize::from(makes),
            "it has not"
        );
        Ok(())
    })
    .await?;
    Ok(if makes {
        "made a user"
    } else {
        "deleted a user"
    }
    .into())
}

/// Changes a value in this pod's database file, under its running etcd. The `witness` has the right one
/// in its own file by then: a starting etcd compares no revision that is only in its log.
pub async fn corrupt(cluster: &Cluster, pod: usize, witness: usize) -> Result<()> {
    let value = format!("canary-{:016x}", fastrand::u64(..));
    let mut client = cluster.client(pod).await?;
    call(client.put("canary", &*value, None)).await?;
    let mut witness = cluster.client(witness).await?;
    call(witness.get("canary", None)).await?;
    // etcd commits its database before it hashes all of it.
    call(witness.hash()).await?;
    let pid = cluster.launcher(pod).await?.pid;
    let path = format!("/proc/{pid}/root/var/lib/etcd/data/member/snap/db");
    let file = OpenOptions::new().write(true).open(&path)?;
    wait("the member to serve another value", async || {
        let local = Some(GetOptions::new().with_serializable());
        let read = call(client.get("canary", local)).await?;
        if read
            .kvs()
            .iter()
            .any(|it| it.value().starts_with(b"Canary"))
        {
            return Ok(());
        }
        // A running etcd could reuse a free page between the search and the write.
        let _frozen = Frozen::new(cluster.etcd(pod).await?)?;
        for line in lab::run("grep", &["-aboF", &value, &path]).await?.lines() {
            let (offset, _) = line.split_once(':').context("no offset")?;
            file.write_all_at(b"C", offset.parse()?)?;
        }
        bail!("it serves the same one")
    })
    .await
}

pub async fn change_version(cluster: &Cluster) -> Result<String> {
    let [_, old, new] = lab::ETCD_VERSIONS;
    let version = if is_newest(cluster).await? { old } else { new };
    cluster.patch(json!({"version": version})).await?;
    Ok(format!("changed the version to {version}"))
}

async fn is_newest(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.object().await?["spec"]["version"] == lab::ETCD_VERSIONS[2])
}

pub async fn move_storage(cluster: &Cluster) -> Result<String> {
    let is_local = cluster.object().await?["spec"]["storage"]["storageClassName"] == "local";
    let class = if is_local { "network" } else { "local" };
    cluster
        .patch(json!({"storage": {"storageClassName": class}}))
        .await?;
    Ok(format!("moved to the class {class}"))
}

/// Until the cluster is Ready, on the version that its spec names. A move waits for the data that
/// restores have set aside to be released, which a pod that comes back in a growth can have too.
pub async fn settle(cluster: &Cluster) -> Result<()> {
    wait_within(LONGEST_ROLLOUT, "the edit to be carried out", async || {
        let (status, object) = (cluster.status().await?, cluster.object().await?);
        if status.text().contains("kubectl etcd release") {
            for pod in 0..cluster.pods().await?.len() {
                cluster.release(pod).await?;
            }
        }
        let is_current = status.observed_generation == status.generation
            && json!(status.current_version) == object["spec"]["version"];
        ensure!(is_current && status.is("Ready"), "{}", status.text());
        Ok(())
    })
    .await?;
    cluster.ready().await.map(drop)
}

/// Restores the present revision from the recording, during an upgrade or else a crash. The keys with
/// this prefix must come back as they are.
pub async fn restore(test: &Test, cluster: &Cluster, name: &str, prefix: &str) -> Result<String> {
    let keys = async || {
        let all = Some(GetOptions::new().with_prefix());
        let answer = call(cluster.any_client().await?.get(prefix, all)).await?;
        let facts =
            |it: &etcd_client::KeyValue| (it.key().to_vec(), it.value().to_vec(), it.version());
        anyhow::Ok(Vec::from_iter(answer.kvs().iter().map(facts)))
    };
    let (before, revision) = (keys().await?, clients::revision(cluster).await?);
    wait_recorded(test, revision).await?;
    let later = format!("{prefix}later");
    call(cluster.any_client().await?.put(later, "", None)).await?;

    let source = json!({"type": "Backup", "backup": {"schedule": RECORDING, "until": {"revision": revision}}});
    let spec = json!({"replaces": cluster.status().await?.cluster_id, "source": source});
    test.request("EtcdRestore", name, spec).await?;
    let meanwhile = match is_newest(cluster).await? {
        false => change_version(cluster).await?,
        true => inject::kill_etcd(cluster, 0)
            .await
            .map(|()| "killed an etcd".into())?,
    };
    let status = test.ended("EtcdRestore", name).await?;
    ensure!(says(&status, "Complete", "Restored", ""), "{status}");
    settle(cluster).await?;
    ensure!(keys().await? == before, "the restored keys differ");
    wait_recorded(test, clients::revision(cluster).await?).await?;
    Ok(format!("restored revision {revision} and {meanwhile}"))
}
