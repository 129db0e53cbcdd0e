//! A real kube-apiserver that stores its objects in a managed cluster.

use std::cell::RefCell;
use std::fs::File;
use std::net::TcpListener;

use e2e::prelude::*;
use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::runtime::WatchStreamExt;
use kube::{Api, ResourceExt};
use tokio::process::{Child, Command};

use crate::plugin::Plugin;
use crate::restore;

#[test]
#[ignore = "long: make test-long"]
fn keeps_its_objects_through_a_resize() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        keeps_its_objects(&demo, [5, 3], async |size| {
            demo.resize(size).await?;
            demo.wait_for_pods(size).await
        })
        .await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn keeps_its_objects_through_upgrades_and_a_downgrade() {
    e2e::shared(async |test| {
        let [oldest, middle, newest] = lab::ETCD_VERSIONS;
        let demo = test.ready_cluster(json!({"version": oldest})).await?;
        let (writer, members) = (demo.writer().await?, demo.members().await?);
        let term = async || anyhow::Ok(call(demo.any_client().await?.status()).await?.raft_term());
        keeps_its_objects(&demo, [middle, newest, middle], async |version| {
            let before = term().await?;
            demo.patch(json!({"version": version})).await?;
            demo.wait_status_says(&["of 3 pods are up to date"]).await?;
            let status = demo.ready().await?;
            ensure!(
                status.current_version.as_deref() == Some(version),
                "{status:?}"
            );
            for ordinal in 0..3 {
                let status = call(demo.client(ordinal).await?.status()).await?;
                ensure!(status.version() == version, "{status:?}");
            }
            let elections = term().await? - before;
            ensure!(
                elections <= 1,
                "going to {version} took {elections} elections"
            );
            Ok(())
        })
        .await?;
        ensure!(demo.members().await? == members, "the members changed");
        demo.verify(writer).await
    });
}

#[test]
fn serves_a_restored_cluster_without_a_restart() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        let (dir, s3) = (tempfile::tempdir()?, test.s3().await?);
        let (mut server, api) = start_apiserver(&demo, dir.path()).await?;
        let create = async |name: &str| {
            let object = serde_json::from_value(json!({"metadata": {"name": name}}))?;
            anyhow::Ok(api.create(&PostParams::default(), &object).await?)
        };
        create("backed-up").await?;
        test.backup("first", &s3.store()).await?;
        create("added-later").await?;
        api.delete("backed-up", &Default::default()).await?;

        let seen = dir.path().join("watched");
        let watch = || {
            Command::new("kubectl")
                .arg(format!(
                    "--server={}",
                    std::fs::read_to_string(dir.path().join("url"))?
                ))
                .args(["-n", "default", "get", "configmaps", "--watch"])
                .stdout(File::create(&seen)?)
                .kill_on_drop(true)
                .spawn()
        };
        let shows = async |name: &str| {
            wait("kubectl to show an object", async || {
                let text = std::fs::read_to_string(&seen)?;
                ensure!(text.contains(name), "it has shown {text}");
                Ok(())
            })
            .await
        };
        // kubectl ends with its watch. A controller's informer starts over by itself.
        let (informed, feed) = kube::runtime::reflector::store();
        let events = kube::runtime::watcher(api.clone(), Default::default()).default_backoff();
        tokio::spawn(events.reflect(feed).for_each(async |_| {}));
        let informer_holds = async |wanted: &[&str]| {
            wait("the informer", async || {
                let mut names: Vec<_> = informed.state().iter().map(|it| it.name_any()).collect();
                names.sort();
                ensure!(names == wanted, "it holds {names:?}");
                Ok(())
            })
            .await
        };
        informer_holds(&["added-later"]).await?;
        let mut watcher = watch()?;
        shows("added-later").await?;
        restore::ask(test, "back", restore::from_backup("first")).await?;
        restore::succeeded(test, "back").await?;

        // A list at resource version 0 comes from the server's cache, which controllers go by.
        for params in [ListParams::default(), ListParams::default().match_any()] {
            wait("the restored objects", async || {
                let names: Vec<_> = api
                    .list(&params)
                    .await?
                    .iter()
                    .map(ConfigMap::name_any)
                    .collect();
                ensure!(names == ["backed-up"], "it lists {names:?}");
                Ok(())
            })
            .await?;
        }
        let ended = tokio::time::timeout(e2e::PATIENCE, watcher.wait()).await;
        ended.context("the watch hangs on the replaced cluster")??;
        let _watcher = watch()?;
        shows("backed-up").await?;
        create("added-afterwards").await?;
        shows("added-afterwards").await?;
        informer_holds(&["added-afterwards", "backed-up"]).await?;
        ensure!(server.try_wait()?.is_none(), "kube-apiserver has ended");
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn gets_a_deleted_namespace_back_while_another_keeps_its_newer_objects() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let (dir, s3, plugin) = (tempfile::tempdir()?, test.s3().await?, Plugin::new(test)?);
        let (_server, _) = start_apiserver(&demo, dir.path()).await?;
        crate::backups::continuous::record(test, &s3.store(), json!({})).await?;
        let server = std::fs::read_to_string(dir.path().join("url"))?;
        let tenant = async |words: &str| {
            let line = format!("k() {{ kubectl --server={server} \"$@\"; }}; {words}");
            plugin.shell(&line).await?.expect(0, &[])
        };
        let kinds = "configmaps,secrets,services,deployments";
        let objects =
            "-ojsonpath='{.items[*].metadata.uid}{.items[*].data}{.items[*].status.phase}'";
        let shop = format!(
            "k get namespaces --field-selector=metadata.name=shop {objects}; k -n shop get {kinds} {objects}"
        );
        tenant(
            "k create namespace shop && k -n shop create configmap a --from-literal=a=1 \
             && k -n shop create secret generic a && k -n shop create service clusterip a --tcp=80 \
             && k -n shop create deployment a --image=a",
        )
        .await?;
        let before = tenant(&shop).await?;
        let minute = Duration::from_secs(60);
        holds(minute / 4, "the namespace stands", async || {
            tenant(&shop).await.map(drop)
        })
        .await?;
        // As the namespace controller would, which this API server lacks.
        tenant(&format!(
            "k delete namespace shop --wait=false && k -n shop delete {kinds} --all && \
             echo '{{\"metadata\":{{\"name\":\"shop\"}}}}' | k replace --raw /api/v1/namespaces/shop/finalize -f - \
             && k -n default create configmap newer"
        ))
        .await?;
        let is_gone = async || {
            ensure!(tenant(&shop).await?.is_empty(), "it is there");
            Ok(())
        };
        holds(minute, "the namespace is gone", is_gone).await?;

        let history = plugin.json("history --kube-namespace shop").await?;
        let mut changes = history["changes"].as_array().into_iter().flatten();
        let marked =
            changes.find(|it| it["updated"] == 1 && it["key"] == "/registry/namespaces/shop");
        let revision = marked
            .and_then(|it| it["revision"].as_i64())
            .context("no deletion")?
            - 1;
        let line = format!("put-back --kube-namespace shop --to-revision {revision} --yes");
        plugin.ok(&line, &["were created"]).await?;
        let after = tenant(&shop).await?;
        ensure!(after == before, "it had {before}, and has {after}");
        tenant("k -n default get configmap newer && k -n shop create configmap b")
            .await
            .map(drop)
    });
}

/// A leader elector renews its Lease, and an informer's cache must not start over. Returns how many
/// requests were answered with a 5xx.
async fn unnoticed(etcd: &Cluster, change: impl Future<Output = Result<()>>) -> Result<u64> {
    let dir = tempfile::tempdir()?;
    let (mut server, api) = start_apiserver(etcd, dir.path()).await?;
    let leases = Api::<Lease>::namespaced(api.clone().into_client(), "default");
    let renew = async |count: u32| {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "elector"},
            "spec": {"leaseTransitions": count},
        });
        (leases.patch("elector", &PatchParams::apply("test"), &Patch::Apply(lease))).await
    };
    renew(0).await?;
    let (relists, errors) = ("apiserver_watch_cache_initializations_total", "code=\"5");
    let get = async |path: &str| {
        let request = http::Request::get(path).body(Vec::new())?;
        anyhow::Ok(api.clone().into_client().request_text(request).await?)
    };
    let count = async |words: &str| {
        let text = get("/metrics").await?;
        let lines = text
            .lines()
            .filter(|it| it.contains(words) && it.starts_with("apiserver_"));
        anyhow::Ok(
            lines
                .filter_map(|it| it.rsplit(' ').next()?.parse::<u64>().ok())
                .sum::<u64>(),
        )
    };
    // Until then it answers its own probes with 500.
    wait("the API server to be ready", async || get("/readyz").await).await?;
    let before = (count(relists).await?, count(errors).await?);
    ensure!(before.0 > 0, "{relists} counts nothing");

    let elect = async {
        let mut renewed = Instant::now();
        for count in 1..1000 {
            // The periods of Kubernetes' own controllers.
            tokio::time::sleep(Duration::from_secs(2)).await;
            let is_renewed = renew(count).await.is_ok();
            ensure!(
                renewed.elapsed() < Duration::from_secs(10),
                "the lease is lost"
            );
            if is_renewed {
                renewed = Instant::now();
            }
        }
        bail!("the change did not end")
    };
    tokio::select! {
        outcome = change => outcome?,
        outcome = elect => return outcome,
    }
    let (relisted, failed) = (
        count(relists).await? - before.0,
        count(errors).await? - before.1,
    );
    println!("{relisted} relists and {failed} answers of 5xx");
    ensure!(relisted == 0, "{relisted} relists");
    ensure!(server.try_wait()?.is_none(), "kube-apiserver has ended");
    renew(1000).await?;
    Ok(failed)
}

async fn goes_unnoticed(test: &Test, gate: &str) -> Result<()> {
    let demo = test.ready_cluster(json!({"clientGate": gate})).await?;
    // A kube-apiserver reads its CA only when it starts, so the rotation ends in the overlap.
    let change = async {
        demo.roll().await?;
        demo.roll_with(json!({"tls": {"caRevision": 1}})).await?;
        (demo.wait_status("the overlap", |it| it.tls["rotation"] == "Overlap")).await?;
        demo.roll().await
    };
    let failed = unnoticed(&demo, change).await?;
    // Without the gate, a write that meets one of the three handovers fails.
    let excused = if gate == "Enabled" { 0 } else { 3 };
    ensure!(failed <= excused, "{failed} errors");
    Ok(())
}

#[test]
#[ignore = "long: make test-long"]
fn alone_is_moved_from_a_plain_stateful_set() {
    e2e::exclusive(async |test| {
        let demo = test
            .create(json!({"tls": {"client": {"mode": "Disabled"}}}))
            .await?;
        let (old, plugin) = (
            test.as_bitnami(lab::DEFAULT_ETCD, |_| {}).await?,
            Plugin::new(test)?,
        );
        demo.ready().await?;
        let key = "/registry/leases/default/elector";
        let version = async || {
            let found = call(demo.any_client().await?.get(key, None)).await?;
            anyhow::Ok(found.kvs().first().context("no Lease")?.version())
        };
        let change = async {
            let line = "move-in demo --from http://old:2379 --service old --yes";
            plugin.ok(line, &[]).await?;
            let moved = version().await?;
            wait("ten renewals in the new cluster", async || {
                ensure!(version().await? >= moved + 10, "there are fewer");
                Ok(())
            })
            .await
        };
        unnoticed(&old, change).await.map(drop)
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_notices_neither_a_rollout_nor_a_ca_rotation() {
    e2e::exclusive(async |test| goes_unnoticed(test, "Disabled").await);
}

#[test]
#[ignore = "long: make test-long"]
fn alone_notices_neither_through_the_gate() {
    e2e::exclusive(async |test| goes_unnoticed(test, "Enabled").await);
}

/// Takes each step while an API server stores objects, and then looks for all of them.
async fn keeps_its_objects<T>(
    demo: &Cluster,
    steps: impl IntoIterator<Item = T>,
    take: impl AsyncFn(T) -> Result<()>,
) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (mut server, api) = start_apiserver(demo, dir.path()).await?;
    let created = RefCell::new(Vec::new());
    let more_objects = async || {
        let goal = created.borrow().len() + 5;
        wait("the API server to store objects", async || {
            ensure!(created.borrow().len() >= goal, "it has not");
            Ok(())
        })
        .await
    };
    let change = async {
        for step in steps {
            more_objects().await?;
            take(step).await?;
        }
        more_objects().await
    };
    tokio::select! {
        outcome = change => outcome?,
        outcome = create_objects(&api, &created) => outcome?,
        status = server.wait() => bail!("kube-apiserver ended: {status:?}"),
    }

    // A new server has no cache, so what it lists is what etcd holds.
    server.kill().await?;
    let (_server, api) = start_apiserver(demo, dir.path()).await?;
    let stored: Vec<_> = api
        .list(&ListParams::default())
        .await?
        .iter()
        .map(ConfigMap::name_any)
        .collect();
    let mut lost = created.take();
    lost.retain(|name| !stored.contains(name));
    ensure!(lost.is_empty(), "these objects were lost: {lost:?}");
    demo.verify_no_restarts().await
}

/// Creates objects until it is dropped. A write in flight on a leaving member may fail, but the
/// server must not go on failing.
async fn create_objects(api: &Api<ConfigMap>, created: &RefCell<Vec<String>>) -> Result<()> {
    let mut failures = 0;
    for number in 0..10_000 {
        let name = format!("object-{number}");
        let object = serde_json::from_value(json!({"metadata": {"name": name}}))?;
        match api.create(&PostParams::default(), &object).await {
            Ok(_) => {
                failures = 0;
                created.borrow_mut().push(name);
            }
            Err(error) => {
                failures += 1;
                ensure!(failures < 5, "the API server stopped serving: {error}");
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    bail!("the change did not end")
}

/// All that it knows of etcd is the client Service's name and the Secret `demo-client`. Its own
/// serving certificate and users are those of the lab's API server.
async fn start_apiserver(demo: &Cluster, dir: &std::path::Path) -> Result<(Child, Api<ConfigMap>)> {
    let mut command = Command::new("kube-apiserver");
    let has_tls = demo.credentials().await?.is_some();
    let files = [
        ("cafile", "ca.crt"),
        ("certfile", "tls.crt"),
        ("keyfile", "tls.key"),
    ];
    for (flag, key) in files.into_iter().filter(|_| has_tls) {
        std::fs::write(dir.join(key), demo.secret("demo-client", key).await?)?;
        command.arg(format!("--etcd-{flag}={}", dir.join(key).display()));
    }
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let server = command
        .current_dir(lab::dir())
        .arg(format!(
            "--etcd-servers={}://{}:2379",
            if has_tls { "https" } else { "http" },
            demo.service_host()
        ))
        .arg(format!("--secure-port={port}"))
        .args([
            "--bind-address=127.0.0.1",
            "--advertise-address=10.77.0.1",
            "--endpoint-reconciler-type=none",
        ])
        .args([
            "--tls-cert-file=api.crt",
            "--tls-private-key-file=api.key",
            "--token-auth-file=tokens.csv",
        ])
        .args([
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
        ])
        .args([
            "--service-account-issuer=https://inner.test",
            "--service-cluster-ip-range=10.97.0.0/24",
        ])
        .stderr(File::create(
            lab::dir().join(format!("log/apiserver-{}-{port}.log", demo.namespace)),
        )?)
        .kill_on_drop(true)
        .spawn()?;

    let mut config = kube::Config::from_kubeconfig(&Default::default()).await?;
    let url = format!("https://127.0.0.1:{port}");
    std::fs::write(dir.join("url"), &url)?;
    config.cluster_url = url.parse()?;
    config.proxy_url = None;
    let client = kube::Client::try_from(config)?;
    let namespaces = Api::<k8s_openapi::api::core::v1::Namespace>::all(client.clone());
    wait("the second API server", async || {
        Ok(namespaces.get("default").await?)
    })
    .await?;
    Ok((server, Api::namespaced(client, "default")))
}
