//! Simulated launchers. Each answers under the cluster's own peer certificate, on a loopback address
//! of its own, as a launcher would whose etcd does at once what the roster asks.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::Body;
use axum::extract::Query;
use axum::routing::get;
use axum::{Json, Router};
use e2e::prelude::*;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use membership::{
    ClusterId, Details, Etcd, Member, MemberId, MemberList, Ordinal, Pod, Report, Roster,
    TlsDigests, Volume,
};
use tokio::sync::watch;
use transport::{Mounted, REPORT_PORT, Server, ServerTls, digest};

/// The second byte of the addresses that [`cut_off`] silences.
const UNREACHABLE: u8 = 2;
/// A real launcher looks this often whether its report has changed.
const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

pub struct Launchers {
    files: PathBuf,
    clusters: Mutex<BTreeMap<(String, String), Arc<Simulated>>>,
    servers: Mutex<BTreeMap<IpAddr, Arc<Server>>>,
}

pub struct Simulated {
    pub name: String,
    pub is_reachable: bool,
    namespace: String,
    number: u16,
    files: PathBuf,
    state: Mutex<State>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
pub struct State {
    pub polled_at: Option<Instant>,
    pub scaled_at: Option<Instant>,
    /// The pod whose etcd does not run.
    stopped: Option<Ordinal>,
    roster: Option<Roster>,
    hints: Option<String>,
    tls: TlsDigests,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on, packets for the clusters that are not reachable vanish, and those for `also`.
pub async fn cut_off(also: Option<Ipv4Addr>) -> Result<()> {
    let mut rules = format!("ip daddr 127.{UNREACHABLE}.0.0/16 drop");
    rules.extend(also.map(|it| format!("\nip daddr {it} drop")));
    let chain = format!("chain arriving {{ type filter hook input priority filter;\n{rules}\n}}");
    let table = format!("flush ruleset\ntable ip fleet {{\n{chain}\n}}\n");
    lab::run_with_input("nft", &["-f", "-"], &table)
        .await
        .map(drop)
}

impl Launchers {
    pub fn new(files: PathBuf) -> Launchers {
        Launchers {
            files,
            clusters: Mutex::default(),
            servers: Mutex::default(),
        }
    }

    /// One socket takes the connections of all. One for each would pass a common limit of 20,000 files.
    pub async fn listen(&self) -> Result<()> {
        let listener = transport::listen(REPORT_PORT)?;
        loop {
            let (tcp, _) = listener.accept().await?;
            let address = tcp.local_addr()?.ip().to_canonical();
            if let Some(server) = lock(&self.servers).get(&address) {
                server.take(tcp);
            }
        }
    }

    /// The launcher runs until the benchmark ends.
    pub fn start(&self, cluster: &Arc<Simulated>, pod: Ordinal) {
        lock(&self.servers).insert(cluster.address(pod).into(), cluster.server(pod));
    }

    pub fn add(&self, namespace: &str, name: &str, is_reachable: bool) -> Arc<Simulated> {
        let mut clusters = lock(&self.clusters);
        let cluster = Arc::new(Simulated {
            name: name.into(),
            is_reachable,
            namespace: namespace.into(),
            number: clusters.len() as u16 + 1,
            files: self.files.join(namespace).join(name),
            state: Mutex::default(),
            changes: watch::Sender::default(),
        });
        clusters.insert((namespace.into(), name.into()), cluster.clone());
        cluster
    }

    pub fn of(&self, object: &impl ResourceExt) -> Result<Arc<Simulated>> {
        let name = object
            .labels()
            .get(crate::workloads::CLUSTER_LABEL)
            .cloned();
        let found =
            (object.namespace().zip(name)).and_then(|key| lock(&self.clusters).get(&key).cloned());
        found.with_context(|| format!("{} is of no known cluster", object.name_any()))
    }
}

impl Simulated {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn address(&self, pod: Ordinal) -> Ipv4Addr {
        let [high, low] = (self.number * 8 + u16::from(pod.0)).to_be_bytes();
        Ipv4Addr::new(
            127,
            if self.is_reachable { 1 } else { UNREACHABLE },
            high,
            low,
        )
    }

    /// Its pod stays ready, so only its launcher can tell.
    pub fn stop_etcd(&self, pod: Option<Ordinal>) {
        self.state().stopped = pod;
        self.changes.send_replace(());
    }

    pub fn mount_config_map(&self, map: &ConfigMap) -> Result<()> {
        let file = |key| map.data.as_ref()?.get(key).map(String::as_bytes);
        if let Some(roster) = file("roster.yaml") {
            let mut state = self.state();
            (state.roster, state.hints) =
                (Some(Roster::parse(roster)?), file("hints.yaml").map(digest));
            self.changes.send_replace(());
        }
        Ok(())
    }

    pub fn mount_secret(&self, secret: &Secret) -> Result<()> {
        let Some(data) = secret
            .data
            .as_ref()
            .filter(|it| it.contains_key("peer.tls.key"))
        else {
            return Ok(());
        };
        std::fs::create_dir_all(&self.files)?;
        for (key, bytes) in data {
            if let Some(file) = key.strip_prefix("peer.") {
                std::fs::write(self.files.join(file), &bytes.0)?;
            }
        }
        let of = |key| data.get(key).map(|bytes| digest(&bytes.0));
        let [client_ca, peer_ca, token] =
            ["client.ca.crt", "peer.ca.crt", "auth.token.pub"].map(of);
        self.state().tls = TlsDigests {
            loaded_client_ca: client_ca.clone(),
            loaded_peer_ca: peer_ca.clone(),
            loaded_token_key: token.clone(),
            mounted_client_ca: client_ca,
            mounted_peer_ca: peer_ca,
            mounted_token_key: token,
            client_cert: of("client.tls.crt"),
            peer_cert: of("peer.tls.crt"),
        };
        Ok(())
    }

    fn server(self: &Arc<Self>, pod: Ordinal) -> Arc<Server> {
        let [one, other, third] = [(); 3].map(|()| self.clone());
        let poll = async move || {
            one.state().polled_at = Some(Instant::now());
            Json(one.report(pod))
        };
        let watch = async move |Query(mut query): Query<BTreeMap<String, String>>| {
            let change = third.change(pod, query.remove("digest"));
            Body::from_stream(futures::stream::once(change))
        };
        let router = Router::new()
            .route("/v1/report", get(poll))
            .route(transport::WATCH, get(watch))
            .route("/v1/members", get(async move || Json(other.members())));
        let tls = ServerTls::Mutual {
            files: Mounted::new(&self.files).into(),
            name: self.fqdn(pod),
        };
        Server::new(router, tls)
    }

    async fn change(self: Arc<Self>, pod: Ordinal, known: Option<String>) -> Result<&'static str> {
        let mut changes = self.changes.subscribe();
        while self.report(pod).details.digest == known {
            changes.changed().await?;
        }
        tokio::time::sleep(BETWEEN_LOOKS.mul_f64(fastrand::f64())).await;
        Ok("")
    }

    fn fqdn(&self, pod: Ordinal) -> String {
        format!(
            "{0}-{pod}.{0}-members.{1}.svc.cluster.local",
            self.name, self.namespace
        )
    }

    /// Until the pin, the seed is alone.
    fn members(&self) -> MemberList {
        let size = (self.state().roster.as_ref())
            .filter(|roster| roster.cluster_id.is_some())
            .map_or(1, |roster| roster.size);
        let id = |part: u8| u64::from(self.number) << 48 | u64::from(part);
        let members = Ordinal::below(size).map(|pod| Member {
            id: MemberId(id(pod.0 + 1)),
            pod: Some(pod),
            learner: false,
            started: true,
            peer_urls: vec![format!("https://{}:2380", self.fqdn(pod))],
        });
        MemberList {
            cluster: ClusterId(id(0)),
            members: members.collect(),
        }
    }

    fn report(&self, pod: Ordinal) -> Report {
        let list = self.members();
        let voter = Etcd::Voter {
            leading: pod.0 == 0,
            quorum: true,
        };
        let (volume, etcd) = list
            .at(pod)
            .map_or((Volume::Empty, Etcd::Stopped), |member| {
                (Volume::Member(list.identity(member)), voter)
            });
        let state = self.state();
        let details = Details {
            etcd_version: lab::DEFAULT_ETCD.parse().ok(),
            hints: state.hints.clone(),
            tls: state.tls.clone(),
            ..Details::default()
        };
        let seen = Pod {
            volume,
            etcd: if state.stopped == Some(pod) {
                Etcd::Stopped
            } else {
                etcd
            },
            roster: state.roster.clone(),
            prepared: None,
        };
        let mut report = Report::new(self.fqdn(pod), seen, details);
        report.details.digest = Some(digest(json!(report).to_string().as_bytes()));
        report
    }
}
