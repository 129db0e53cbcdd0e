//! One test: its turn on the lab, its namespace and its clean-up.

use std::io::Write;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use serde_json::{Value, json};

use crate::turn::{Access, Turn};
use crate::undo::Undo;
use crate::watch::PodWatch;
use crate::{Cluster, lab};

const TEST_DEADLINE: Duration = Duration::from_secs(600);

/// Runs a test that stays in its namespace, beside other such tests.
pub fn shared(body: impl AsyncFnOnce(&Test) -> Result<()>) {
    run(Access::Shared, TEST_DEADLINE, body);
}

/// As [`shared`], for a test that must let this much time pass besides.
pub fn shared_waiting(period: Duration, body: impl AsyncFnOnce(&Test) -> Result<()>) {
    run(Access::Shared, TEST_DEADLINE + period, body);
}

/// Runs a test alone, so that it may break nodes, the controller, DNS or the API server. Name it
/// `alone_…`, and `make test` runs it after the others.
pub fn exclusive(body: impl AsyncFnOnce(&Test) -> Result<()>) {
    run(Access::Exclusive, TEST_DEADLINE, body);
}

fn run(access: Access, deadline: Duration, body: impl AsyncFnOnce(&Test) -> Result<()>) {
    let name = std::thread::current().name().unwrap_or("test").to_owned();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a tokio runtime");
    let outcome = runtime.block_on(async {
        let test = Test::start(name.rsplit("::").next().unwrap_or(&name), access).await?;
        let start = Instant::now();
        let body = AssertUnwindSafe(body(&test)).catch_unwind();
        let outcome = match tokio::time::timeout(deadline, body).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(anyhow!("the test panicked, as shown above")),
            Err(_) => Err(anyhow!("the test ran for over {deadline:?}")),
        };
        // Not eprintln!, which the test runner holds back until all tests have run. Its own timing would
        // include the wait for a turn.
        let cause = (outcome.as_ref().err()).map_or(String::new(), |it| format!(": {it:#}"));
        let line = format!("{:>6.1} s  {name}{cause}\n", start.elapsed().as_secs_f64());
        std::io::stderr().write_all(line.as_bytes()).ok();
        if outcome.is_err() {
            eprintln!("{}", test.diagnose().await);
        }
        outcome
    });
    if let Err(error) = outcome {
        panic!("{error:#}");
    }
}

/// A namespace under the `restricted` Pod Security level. Dropping it mends what was broken through
/// it, and deletes the namespace.
pub struct Test {
    pub namespace: String,
    pub client: Client,
    pub(crate) access: Access,
    pub(crate) watch: Arc<PodWatch>,
    // Fields drop in this order: the lab is mended before the next test gets its turn.
    pub(crate) undo: Undo,
    _turn: Turn,
}

impl Test {
    /// Waits for a turn and makes a namespace. Tests use [`shared`] or [`exclusive`] instead.
    pub async fn start(name: &str, access: Access) -> Result<Self> {
        lab::ensure_inside()?;
        let turn = tokio::task::spawn_blocking(move || Turn::take(access)).await??;
        let stem: String = name.replace('_', "-").chars().take(24).collect();
        let namespace = format!("{}-{:04x}", stem.trim_end_matches('-'), fastrand::u16(..));
        let undo = Undo::open(&namespace)?;
        if std::env::var_os("E2E_KEEP").is_none() {
            let delete = [
                "kubectl",
                "--request-timeout=20s",
                "-n",
                &namespace,
                "delete",
                "--wait=false",
            ];
            // Pods are not given their grace period: they would hold CPU that the next test needs.
            undo.push(&[
                &[&delete[..], &["etcdclusters", "--all"]].concat(),
                &[&delete[..], &["namespace", &namespace]].concat(),
                &[&delete[..], &["pods", "--all", "--force"]].concat(),
                &[lab::SCRIPT, "recycle"],
            ])?;
        }

        let mut config = kube::Config::from_kubeconfig(&Default::default()).await?;
        config.connect_timeout = Some(Duration::from_secs(5));
        config.proxy_url = None;
        config.default_retry = false;
        let client = Client::try_from(config)?;
        let object = json!({"metadata": {
            "name": namespace,
            "labels": {"pod-security.kubernetes.io/enforce": "restricted"},
        }});
        Api::<Namespace>::all(client.clone())
            .create(&PostParams::default(), &serde_json::from_value(object)?)
            .await
            .context("creating the test's namespace")?;
        let watch = Arc::new(PodWatch::start(Api::namespaced(client.clone(), &namespace)));
        Ok(Self {
            namespace,
            client,
            access,
            watch,
            undo,
            _turn: turn,
        })
    }

    /// Creates the EtcdCluster `demo`, and does not wait.
    pub async fn create(&self, spec: Value) -> Result<Cluster> {
        self.create_named("demo", spec).await
    }

    /// Creates an EtcdCluster, and does not wait. Tests dial pods by address, so its rollouts do not
    /// wait for DNS, unless `dnsCacheTime` is set or null.
    pub async fn create_named(&self, name: &str, mut spec: Value) -> Result<Cluster> {
        if spec.get("dnsCacheTime").is_none() {
            spec["dnsCacheTime"] = "0s".into();
        }
        let mut cluster = self.cluster(name);
        if spec["tls"]["client"]["mode"] == "Disabled" {
            cluster = cluster.without_tls();
        }
        cluster.create(spec).await?;
        Ok(cluster)
    }

    /// Creates the EtcdCluster `demo`, and waits until it is Ready.
    pub async fn ready_cluster(&self, spec: Value) -> Result<Cluster> {
        let cluster = self.create(spec).await?;
        cluster.ready().await?;
        Ok(cluster)
    }

    /// A handle on the pods of a StatefulSet, which need not exist yet or have an EtcdCluster.
    pub fn cluster(&self, name: &str) -> Cluster {
        Cluster::new(
            self.client.clone(),
            self.watch.clone(),
            &self.namespace,
            name,
        )
    }

    /// The API of one kind of object in this namespace.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Runs kubectl in this namespace.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        lab::kubectl(&[&["-n", &self.namespace], args].concat()).await
    }

    /// Runs `kubectl apply` on YAML or JSON. An error holds the API server's refusal.
    pub async fn apply(&self, manifest: impl ToString) -> Result<String> {
        let args = ["-n", &self.namespace, "apply", "-f", "-"];
        lab::run_with_input("kubectl", &args, &manifest.to_string()).await
    }

    /// Has a command run when the test ends, however it ends. Later ones run first.
    pub fn afterwards(&self, command: &[&str]) -> Result<()> {
        self.undo.push(&[command])
    }
}
