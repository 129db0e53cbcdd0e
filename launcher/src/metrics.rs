//! The launcher's metrics. They are made for each scrape, so they cost nothing in between.

use std::path::Path;

use membership::Etcd;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use transport::Mounted;

use crate::local::Local;

type Label = [(&'static str, &'static str); 1];

pub async fn render(local: &Local) -> Result<String, std::fmt::Error> {
    let health = local.recent_health().await;
    let pod = local.pod(&health);
    let mut root = Registry::default();
    let versions = vec![
        ("version", env!("CARGO_PKG_VERSION").to_owned()),
        ("etcd_version", local.version.to_string()),
    ];
    root.register("etcd_launcher", "The versions", Info::new(versions));
    let registry = root.sub_registry_with_prefix("etcd_launcher");

    let etcd = match pod.etcd {
        Etcd::Stopped | Etcd::Unknown => "Stopped",
        Etcd::Starting => "Starting",
        Etcd::Learner { .. } => "Learner",
        Etcd::Voter { .. } => "Voter",
        Etcd::Stopping => "Stopping",
    };
    let states = ["Stopped", "Starting", "Learner", "Voter", "Stopping"];
    registry.register("etcd_state", "What etcd is doing", one_of(&states, etcd));
    let states = ["Empty", "Member", "Damaged", "Unusable"];
    let volume = one_of(&states, pod.volume.state());
    registry.register("volume_state", "What the volume holds", volume);

    let mut gauge = |name: &str, help: &str, value: i64| {
        registry.register(name, help, ConstGauge::new(value));
    };
    let help = "etcd completes a linearizable read";
    gauge("has_quorum", help, pod.serves().into());
    let help = "etcd has an alarm, and refuses writes";
    gauge("has_alarm", help, health.alarms().next().is_some().into());
    let help = "etcd leads, so this launcher is the steward";
    gauge("is_leader", help, pod.leads().into());
    let bytes = |bytes: Result<u64, _>| bytes.ok().and_then(|it| i64::try_from(it).ok());
    if let Some(free) = bytes(local.disk.free_bytes()) {
        gauge("volume_free_bytes", "The room left on the volume", free);
    }
    if let Some(size) = bytes(local.disk.total_bytes()) {
        gauge("volume_size_bytes", "The size of the volume", size);
    }

    let (restarts, oom_kills) = {
        let state = local.supervision.borrow();
        (state.restarts, state.oom_kills)
    };
    let counter = |count: u32| ConstCounter::new(u64::from(count));
    registry.register("etcd_restarts", "Unasked exits of etcd", counter(restarts));
    let help = "Kills of etcd for lack of memory";
    registry.register("etcd_oom_kills", help, counter(oom_kills));
    let steps = local.steps.0.clone();
    registry.register("membership_steps", "Changes made as the steward", steps);
    let help = "When a mounted certificate expires; of a bundle, the last one";
    let times = expiries(local);
    registry.register("certificate_expiry_timestamp_seconds", help, times);

    let mut text = String::new();
    encode(&mut text, &root).map(|()| text)
}

fn one_of(states: &[&'static str], current: &str) -> Family<Label, Gauge> {
    let family = Family::<Label, Gauge>::default();
    for &state in states {
        let gauge = family.get_or_create(&[("state", state)]);
        gauge.set((state == current).into());
    }
    family
}

fn expiries(local: &Local) -> Family<Label, Gauge> {
    let family = Family::<Label, Gauge>::default();
    let (client, peer) = (&local.secrets.client, &local.secrets.peer);
    for (files, leaf, ca) in [(client, "client", "client_ca"), (peer, "peer", "peer_ca")] {
        let Some(directory) = files.as_deref().map(Mounted::dir) else {
            continue;
        };
        let first = ends(&directory.join("tls.crt")).first().copied();
        // During a rotation, the CA that is on its way out may expire at any time.
        let last = ends(&directory.join("ca.crt")).into_iter().max();
        for (name, end) in [(leaf, first), (ca, last)] {
            if let Some(end) = end {
                family.get_or_create(&[("certificate", name)]).set(end);
            }
        }
    }
    family
}

fn ends(file: &Path) -> Vec<i64> {
    let pem = std::fs::read(file).unwrap_or_default();
    let certificates = transport::certificates_from_pem("", &pem).unwrap_or_default();
    let parsed = certificates
        .iter()
        .filter_map(|der| x509_parser::parse_x509_certificate(der).ok());
    parsed
        .map(|(_, it)| it.validity().not_after.timestamp())
        .collect()
}
