//! The other pods: finding them, and asking them what they see.
//!
//! An address can come from the controller's hints, from a caller, from another peer or from DNS.
//! Any of those can be stale, so it counts only once the pod there has reported the right name.

mod book;
mod calls;
mod dns;
mod hosts;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::join_all;
use membership::{ClusterId, Hints, Ordinal, Pods, Report, Roster};
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use transport::Target;

use crate::names::Names;
use crate::netconf::{HOSTS_FILE, ResolvConf};
use crate::secrets::Secrets;
use crate::sync::lock;
use book::AddressBook;

const DEADLINE: Duration = Duration::from_secs(3);

/// Which of the called launcher's loops should look again at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Wake {
    Steward,
    Supervisor,
    #[serde(other)]
    Nobody,
}

pub struct Peers {
    /// Wakes the address keeper.
    pub wake: Notify,
    /// Wakes the supervisor when a cluster is first heard to be replaced.
    pub wake_restore: Notify,
    /// Tells the searches under way that there is another address to try.
    unverified: watch::Sender<()>,
    names: Names,
    secrets: Secrets,
    dns: dns::Dns,
    hints: Option<PathBuf>,
    hints_digest: Mutex<Option<String>>,
    book: Mutex<AddressBook>,
    /// The clusters that any pod's roster has called replaced, the latest last.
    replaced: Mutex<Vec<ClusterId>>,
    hosts: Mutex<hosts::HostsFile>,
}

/// The answers of some pods.
#[derive(Default)]
pub struct Survey {
    pub reports: BTreeMap<Ordinal, Report>,
    /// Why each of the others gave none.
    pub silent: BTreeMap<Ordinal, String>,
}

impl Survey {
    /// Whether the leader's launcher takes `pod` to be `instance`.
    pub fn recognizes(&self, pod: Ordinal, instance: &str) -> bool {
        let mut leaders = self
            .reports
            .values()
            .filter(|report| report.pod.leads() && report.pod.serves());
        leaders.any(|report| {
            report
                .details
                .peer_instances
                .get(&pod)
                .is_some_and(|known| known == instance)
        })
    }

    pub fn is_defragmenting(&self, pod: Ordinal) -> bool {
        let store = self.reports.get(&pod).and_then(|it| it.details.store);
        store.is_some_and(|it| it.defragmenting)
    }

    pub fn pods(&self) -> Pods {
        self.reports
            .iter()
            .map(|(pod, report)| (*pod, report.pod.clone()))
            .collect()
    }
}

impl Peers {
    pub fn new(
        names: Names,
        secrets: Secrets,
        hints: Option<PathBuf>,
        resolv: &ResolvConf,
        hosts: &str,
    ) -> Result<Peers> {
        let peers = Peers {
            wake: Notify::new(),
            wake_restore: Notify::new(),
            unverified: watch::Sender::default(),
            dns: dns::Dns::new(resolv)?,
            hints_digest: Mutex::default(),
            book: Mutex::default(),
            replaced: Mutex::default(),
            hosts: Mutex::new(hosts::HostsFile::new(HOSTS_FILE.into(), hosts)),
            names,
            secrets,
            hints,
        };
        peers.store_hosts();
        Ok(peers)
    }

    pub fn hear_of(&self, pod: Ordinal, address: IpAddr) {
        if pod != self.names.me && lock(&self.book).hear_of(pod, address) {
            self.wake.notify_one();
            self.unverified.send_replace(());
        }
    }

    pub fn forget_if_missing(&self, pod: Ordinal, period: Duration) {
        let mut book = lock(&self.book);
        if book.missing_for(pod) > period {
            book.forget(pod);
        }
    }

    pub fn take_goodbye(&self, pod: Ordinal, instance: String) {
        lock(&self.book).take_goodbye(pod, instance);
    }

    /// A node that was cut off during a restore can have an old roster for a minute after it is
    /// back. Its members must not serve for that long.
    pub fn learn_from(&self, roster: &Roster) {
        let mut replaced = lock(&self.replaced);
        for cluster in &roster.replaced {
            if !replaced.contains(cluster) {
                replaced.push(*cluster);
                self.wake_restore.notify_one();
            }
        }
    }

    pub fn replaced(&self) -> Vec<ClusterId> {
        lock(&self.replaced).clone()
    }

    pub fn found(&self) -> BTreeMap<Ordinal, IpAddr> {
        lock(&self.book).found.clone()
    }

    pub fn instances(&self) -> BTreeMap<Ordinal, String> {
        lock(&self.book).instances.clone()
    }

    /// The pods below `count`, and any other that there is word of.
    pub fn known(&self, count: u8) -> BTreeSet<Ordinal> {
        self.reload_hints();
        Ordinal::below(count)
            .chain(lock(&self.book).pods())
            .collect()
    }

    /// Reads the hints again, and gives the digest of the file.
    pub fn reload_hints(&self) -> Option<String> {
        let bytes = std::fs::read(self.hints.as_ref()?).ok()?;
        let digest = transport::digest(&bytes);
        if lock(&self.hints_digest).replace(digest.clone()).as_ref() != Some(&digest) {
            let hints = Hints::parse(&bytes)
                .inspect_err(|cause| tracing::warn!(%cause, "ignoring the hints"));
            let addresses = hints.unwrap_or_default().addresses.into_iter();
            let by_pod = addresses
                .filter_map(|(name, addresses)| Some((self.names.ordinal_of(&name)?, addresses)));
            lock(&self.book).set_hints(by_pod.collect());
            self.wake.notify_one();
        }
        Some(digest)
    }

    /// Asks every one of `pods` but this one, all at once.
    pub async fn survey(&self, pods: impl IntoIterator<Item = Ordinal>, wake: Wake) -> Survey {
        self.reload_hints();
        let others = pods.into_iter().filter(|pod| *pod != self.names.me);
        let mut survey = Survey::default();
        for (pod, answer) in
            join_all(others.map(|pod| async move { (pod, self.report(pod, wake).await) })).await
        {
            match answer {
                Ok(report) => drop(survey.reports.insert(pod, report)),
                Err(cause) => drop(survey.silent.insert(pod, format!("{cause:#}"))),
            }
        }
        survey
    }

    pub fn address(&self, pod: Ordinal) -> Result<IpAddr> {
        lock(&self.book)
            .found
            .get(&pod)
            .copied()
            .ok_or_else(|| anyhow!("pod {pod} has not been found"))
    }

    fn target(&self, pod: Ordinal, address: IpAddr, port: u16) -> Result<Target> {
        self.secrets
            .peer_target(SocketAddr::new(address, port), self.names.fqdn(pod))
    }

    fn store_hosts(&self) {
        let entries = self
            .found()
            .into_iter()
            .map(|(pod, address)| (self.names.fqdn(pod), address));
        lock(&self.hosts).store(entries);
    }
}
