//! The running controller: its watches, its Lease, and its probes and metrics.

use std::sync::Arc;

use anyhow::Context as _;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use kube::Client;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use crate::runtime::cache::{Cache, Caches};
use crate::runtime::concurrency::Limiter;
use crate::runtime::lease::Election;
use crate::runtime::metrics::Metrics;
use crate::runtime::nodes::Nodes;
use crate::runtime::{Context, Slots};
use crate::tasks;

const CONCURRENT_REPLACEMENTS: usize = 3;

pub struct Settings {
    pub launcher_image: String,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub domain: String,
    pub probe_port: Option<u16>,
    /// Where the Lease is. Without one, this process acts whoever else does.
    pub lease_namespace: Option<String>,
    pub concurrent_rollouts: usize,
    pub allows_external_ips: bool,
}

/// Runs until SIGTERM or SIGINT. Any reconciliation may be cut off, so there is nothing to drain.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut config = kube::Config::infer()
        .await
        .context("finding the Kubernetes API; set KUBECONFIG, or run in a pod")?;
    // A disruption budget refuses an eviction with 429. Repeated later, it would rest on old reports.
    config.default_retry = false;
    let client = Client::try_from(config).context("connecting to the Kubernetes API")?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), domain = settings.domain, launcher_image = settings.launcher_image, namespaces = ?settings.namespaces, "starting");
    let mut election = settings
        .lease_namespace
        .map(|namespace| Election::new(client.clone(), &namespace));
    let (leading, _) = watch::channel(election.is_none());
    let context = Arc::new(Context {
        client,
        launcher_image: settings.launcher_image,
        domain: settings.domain,
        allows_external_ips: settings.allows_external_ips,
        nodes: Nodes::default(),
        causes: Default::default(),
        caches: Caches::default(),
        metrics: Metrics::default(),
        limiter: Limiter::default(),
        dead_members: Slots::new(CONCURRENT_REPLACEMENTS),
        rollouts: Slots::new(settings.concurrent_rollouts),
        sockets: Semaphore::new(raise_file_limit() / 2).into(),
    });
    let mut scopes: Vec<_> = settings.namespaces.into_iter().map(Some).collect();
    scopes.sort();
    scopes.dedup();
    if scopes.is_empty() {
        scopes.push(None);
    }

    let mut tasks = JoinSet::new();
    if let Some(port) = settings.probe_port {
        let listener =
            transport::listen(port).with_context(|| format!("listening on --probe-port {port}"))?;
        tasks.spawn(transport::serve(
            listener,
            probes(scopes.len(), context.clone(), leading.subscribe()),
            transport::ServerTls::Plain,
        ));
    }
    let (node_changes, _) = watch::channel(());
    for namespace in scopes {
        tasks.spawn(serve_scope(
            context.clone(),
            namespace,
            node_changes.subscribe(),
            leading.subscribe(),
        ));
    }
    tasks.spawn(async move {
        context
            .nodes
            .watch(context.client.clone(), || node_changes.send_replace(()))
            .await
    });
    let campaign = async {
        match &mut election {
            Some(election) => election.run(&leading).await,
            None => std::future::pending().await,
        }
    };
    let outcome = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        () = campaign => Ok(()),
        ended = tasks.join_next() => Err(anyhow::anyhow!("a task that should run for ever has ended: {ended:?}")),
    };
    tasks.shutdown().await;
    if let Some(election) = election {
        election.release().await;
    }
    outcome
}

/// Returns how many files may be open. Some container runtimes start a process with 1,024.
fn raise_file_limit() -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If that is refused, the clusters that cannot be watched are polled.
    let _ = setrlimit(Resource::Nofile, limit);
    getrlimit(Resource::Nofile)
        .current
        .unwrap_or(u64::MAX)
        .min(1 << 20) as usize
}

/// Each of the `scopes` adds its cache once that has listed its objects.
fn probes(scopes: usize, context: Arc<Context>, leading: watch::Receiver<bool>) -> Router {
    let listed = context.clone();
    let ready = move || async move {
        match scopes - listed.caches.all().len() {
            0 => (StatusCode::OK, "ok\n"),
            _ => (
                StatusCode::SERVICE_UNAVAILABLE,
                "the watches have not listed their objects yet; see the log\n",
            ),
        }
    };
    let metrics = move || async move {
        let is_leader = *leading.borrow();
        let text = context.metrics.render(&context.caches, is_leader);
        text.map(|text| ([(CONTENT_TYPE, transport::OPEN_METRICS)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Router::new()
        .route("/livez", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
}

/// Looks after the clusters of one namespace, or of all.
async fn serve_scope(
    context: Arc<Context>,
    namespace: Option<String>,
    node_changes: watch::Receiver<()>,
    leading: watch::Receiver<bool>,
) {
    let (wake, woken) = mpsc::unbounded_channel();
    let cache = Arc::new(Cache::start(&context.client, namespace.as_deref(), wake).await);
    context.nodes.first_answer().await;
    context.caches.add(cache.clone());
    tasks::dispatch(context, cache, woken, node_changes, leading).await;
}

/// The cluster domain, from the search path that the kubelet gives a pod.
pub fn domain_in(resolv_conf: &[u8]) -> Option<String> {
    let (conf, _) = resolv_conf::Config::parse_with_errors(resolv_conf);
    let search = conf.get_last_search_or_domain();
    let domains: Vec<_> = search.map(|domain| domain.trim_end_matches('.')).collect();
    // From the end, since the first entry starts with the namespace, which may be `svc` too.
    domains
        .iter()
        .rev()
        .filter_map(|domain| domain.strip_prefix("svc."))
        .find(|rest| domains.contains(rest))
        .map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_domain_comes_only_from_a_pods_search_path() {
        assert_eq!(
            domain_in(b"nameserver ::1\nsearch svc.svc.corp.test svc.corp.test corp.test. lan\n"),
            Some("corp.test".into())
        );
        assert_eq!(domain_in(b"search svc.example.org\n"), None);
        assert_eq!(domain_in(b""), None);
    }
}
