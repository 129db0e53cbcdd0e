//! The three pods: starting them as the controller would, calling them, and knowing them healthy.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use etcd_client::Client;
use futures::future::try_join_all;
use membership::{
    ClusterId, Hints, MemberId, MemberList, Ordinal, Pods, Report, Roster, SEED, Seed,
};
use tokio::process::Child;
use transport::{CLIENT_PORT, PROBE_PORT, REPORT_PORT, Target};

use crate::network;
use crate::pod::{self, Pod, SIZE};
use crate::secrets::{Issued, Secrets};

/// Nothing here measures time, so a machine that is busy with other work may take long.
pub const PATIENCE: Duration = Duration::from_secs(300);
/// That of the kubelet's liveness probe, which is the slowest call.
pub const DEADLINE: Duration = Duration::from_secs(15);

pub struct Cluster {
    pub pods: Vec<Pod>,
    pub secrets: Secrets,
    directory: PathBuf,
    /// What this program presents. A renewal leaves it valid.
    credentials: Issued,
}

/// Three ready voters, one of which leads, and whose launchers have found each other.
pub struct Health {
    pub leader: Ordinal,
    list: MemberList,
}

impl Health {
    pub fn member(&self, pod: Ordinal) -> Result<MemberId> {
        Ok(self.list.at(pod).context("the pod has no member")?.id)
    }
}

/// [`e2e::wait`] at a slower pace, since most checks cost TLS handshakes.
pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    e2e::wait_within(PATIENCE, what, async || {
        let outcome = check().await;
        if outcome.is_err() {
            tokio::time::sleep(Duration::from_millis(800)).await;
        }
        outcome
    })
    .await
}

impl Cluster {
    /// Also gives the launchers' processes, in the order of their pods.
    pub async fn start(directory: &Path) -> Result<(Cluster, Vec<Child>)> {
        network::make_bridge().await?;
        let secrets = Secrets::new(directory)?;
        let mut cluster = Cluster {
            pods: Vec::new(),
            credentials: secrets.renew()?,
            secrets,
            directory: directory.to_owned(),
        };
        let addresses = |pod| (pod::name(pod), vec![network::address(pod).into()]);
        let hints = Hints::new(pod::ordinals().map(addresses).collect());
        fs::write(directory.join("hints.yaml"), hints.render())?;
        cluster.write_roster(None)?;
        let mut children = Vec::new();
        for ordinal in pod::ordinals() {
            let (pod, child) = Pod::start(directory, ordinal).await?;
            cluster.pods.push(pod);
            children.push(child);
        }
        Ok((cluster, children))
    }

    /// Pins the cluster that the seed founds, upon which the others join.
    pub async fn pin(&self) -> Result<()> {
        let id = until("the seed to found a cluster", async || {
            let seed = self.report(SEED).await?.pod;
            let id = seed.volume.cluster().filter(|_| seed.serves());
            id.with_context(|| format!("it reports {seed:?}"))
        })
        .await?;
        self.write_roster(Some(id))
    }

    fn write_roster(&self, pin: Option<ClusterId>) -> Result<()> {
        let seed = Seed {
            pods: 0,
            from_backup: false,
        };
        let roster = Roster {
            generation: 1 + u64::from(pin.is_some()),
            cluster_id: pin,
            seed: pin.is_none().then_some(seed),
            ..Roster::of_size(SIZE)
        };
        let draft = self.directory.join("roster.part");
        fs::write(&draft, roster.render())?;
        Ok(fs::rename(draft, self.directory.join("roster.yaml"))?)
    }

    pub fn pod(&self, pod: Ordinal) -> &Pod {
        &self.pods[usize::from(pod.0)]
    }

    /// A port of a pod, with the certificate that it wants.
    pub fn target(&self, pod: Ordinal, port: u16) -> Target {
        Target {
            address: (network::address(pod), port).into(),
            name: pod::fqdn(pod),
            tls: match port {
                CLIENT_PORT => Some(self.credentials.client.clone()),
                REPORT_PORT => Some(self.credentials.peer.clone()),
                _ => None,
            },
        }
    }

    /// The status code of a route on the probes' port.
    pub async fn probe(&self, pod: Ordinal, path: &str) -> Result<u16> {
        let response = transport::get(&self.target(pod, PROBE_PORT), path, DEADLINE).await?;
        Ok(response.status.as_u16())
    }

    pub async fn report(&self, pod: Ordinal) -> Result<Report> {
        Ok(transport::get_json(&self.target(pod, REPORT_PORT), "/v1/report", DEADLINE).await?)
    }

    pub async fn members(&self, pod: Ordinal) -> Result<MemberList> {
        Ok(transport::get_json(&self.target(pod, REPORT_PORT), "/v1/members", DEADLINE).await?)
    }

    pub async fn client(&self, pod: Ordinal) -> Result<Client> {
        e2e::connect(self.target(pod, CLIENT_PORT), None).await
    }

    pub async fn healthy(&self) -> Result<Health> {
        until("three healthy voters", async || self.health().await).await
    }

    async fn health(&self) -> Result<Health> {
        for pod in pod::ordinals() {
            let status = self.probe(pod, "/readyz").await?;
            ensure!(status == 200, "{} is not ready", pod::name(pod));
        }
        let reports = try_join_all(pod::ordinals().map(|pod| self.report(pod))).await?;
        for Report { name, details, .. } in &reports {
            let found = details.peers.len();
            ensure!(
                found + 1 == usize::from(SIZE),
                "{name} has found {found} peers"
            );
        }
        let pods: Pods = (pod::ordinals().zip(reports))
            .map(|(pod, report)| (pod, report.pod))
            .collect();
        let leaders: Vec<_> = pod::ordinals().filter(|pod| pods[pod].leads()).collect();
        let [leader] = leaders[..] else {
            bail!("the leading pods are {leaders:?}");
        };
        let list = self.members(leader).await?;
        let counts = [list.members.len(), list.healthy_voters(&pods).count()];
        ensure!(
            counts == [usize::from(SIZE); 2],
            "{list:?} runs in {pods:?}"
        );
        Ok(Health { leader, list })
    }
}
