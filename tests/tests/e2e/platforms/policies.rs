//! A platform that assigns user IDs, demands owners and injects a proxy.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use kube::ResourceExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::restore;
use crate::support::edits::uids;
use crate::support::load::record_writes;

const USER: u32 = 1_000_680_000;

/// A proxy that leads only to `store`. Returns its address, and the first line of each request.
async fn proxy(store: SocketAddr) -> Result<(SocketAddr, Arc<Mutex<Vec<String>>>)> {
    let listener = TcpListener::bind((store.ip(), 0)).await?;
    let (address, asked) = (listener.local_addr()?, Arc::new(Mutex::new(Vec::new())));
    let log = asked.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let log = log.clone();
            tokio::spawn(async move {
                let (mut client, mut head) = (BufReader::new(client), String::new());
                while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
                log.lock()
                    .unwrap()
                    .extend(head.lines().next().map(String::from));
                ensure!(head.starts_with(&format!("CONNECT {store} ")));
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                Ok(copy_bidirectional(&mut client, &mut TcpStream::connect(store).await?).await?)
            });
        }
    });
    Ok((address, asked))
}

/// As OpenShift's restricted-v2, which gives the user to each container and the group to the pod.
async fn assign_ids_and_inject(test: &Test, proxy: SocketAddr) -> Result<()> {
    let variable =
        |name| format!("Object.spec.containers.env{{name: '{name}', value: 'http://{proxy}'}}");
    let env = ["HTTP_PROXY", "HTTPS_PROXY", "https_proxy"]
        .map(variable)
        .join(", ");
    let each = |list: &str, more: &str| {
        format!(
            "object.spec.?{list}.orValue([]).map(it, Object.spec.{list}{{name: it.name, {more} securityContext: \
             Object.spec.{list}.securityContext{{runAsUser: object.spec.securityContext.?runAsUser.orValue({USER})}}}})"
        )
    };
    let expression = format!(
        "Object{{spec: Object.spec{{containers: {}, initContainers: {}, securityContext: \
         Object.spec.securityContext{{fsGroup: object.spec.securityContext.?fsGroup.orValue({USER})}}}}}}",
        each("containers", &format!("env: [{env}],")),
        each("initContainers", "")
    );
    let mutation = json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}});
    let spec = json!({"reinvocationPolicy": "Never", "mutations": [mutation]});
    pod_policy(test, "Mutating", "assign", spec).await?;
    wait("IDs to be assigned", async || {
        let pod = try_pod(test, "a=b").await?;
        ensure!(pod.contains(&USER.to_string()), "{pod}");
        Ok(())
    })
    .await?;
    let in_range = format!(
        "!('outside' in object.metadata.labels) && object.spec.securityContext.fsGroup >= {USER} \
         && object.spec.containers.all(it, it.securityContext.runAsUser >= {USER})"
    );
    deny_unless(test, "range", &in_range, "outside=yes").await
}

#[test]
fn an_empty_spec_runs_and_is_restored_under_assigned_ids_required_owners_and_a_proxy() {
    e2e::shared(async |test| {
        let s3 = test.s3_with_tls().await?;
        let (address, asked) = proxy(s3.address).await?;
        assign_ids_and_inject(test, address).await?;
        deny_unless(test, "owned", "has(object.metadata.ownerReferences)", "a=b").await?;

        let demo = test.ready_cluster(json!({})).await?;
        let launcher = demo.launcher(1).await?;
        ensure!(launcher.status("Uid")?.starts_with(&USER.to_string()));
        ensure!(
            launcher
                .environment()?
                .contains(&format!("HTTPS_PROXY=http://{address}"))
        );
        let evictable = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
        ensure!(demo.pod(0).await?.annotations()[evictable] == "launcher");
        Plugin::new(test)?
            .ok("ctl -- member list", &["demo-2"])
            .await?;

        let record = record_writes(&demo, 5).await?;
        test.backup("first", &s3.store()).await?;
        restore::ask(test, "back", restore::from_backup("first")).await?;
        restore::succeeded(test, "back").await?;
        let mut client = demo.client(2).await?;
        for write in &record.acknowledged {
            ensure!(
                call(client.get(&*write.key, None)).await?.count() == 1,
                "{write:?} is lost"
            );
        }

        let (writer, before) = (demo.writer().await?, uids(&demo).await?);
        demo.patch(json!({"config": {"log-level": "warn"}})).await?;
        demo.ready().await?;
        ensure!(
            uids(&demo).await?.iter().all(|it| !before.contains(it)),
            "a pod stayed"
        );

        let asked = asked.lock().unwrap().clone();
        let store = format!("CONNECT {} ", s3.address);
        ensure!(
            !asked.is_empty() && asked.iter().all(|it| it.starts_with(&store)),
            "{asked:?}"
        );
        demo.verify(writer).await
    });
}

#[test]
fn a_backup_is_written_as_the_user_that_the_members_were_given() {
    e2e::shared(async |test| {
        let own = json!({"spec": {"securityContext": {"runAsUser": USER}}});
        test.ready_cluster(json!({"clusterSize": 1, "podTemplate": own}))
            .await?;
        let claim = test.claim_store().await?;
        test.backup("first", &claim).await?;
        let written = std::fs::metadata(test.claim_directory().await?.join("etcd"))?;
        ensure!(std::os::unix::fs::MetadataExt::uid(&written) == USER);
        Ok(())
    });
}
