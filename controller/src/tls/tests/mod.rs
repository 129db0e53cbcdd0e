//! Runs plans against a model of the API server and of three pods.

mod managed;
mod provided;
mod secrets;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;

use super::{
    Input, Outcome, Stored,
    advance::Sources,
    certificate::{Certificate, Pair, after},
    objects,
    plan::{Plan, Write, plan},
    subjects::Side,
};
use api::names::Names;
use api::{Auth, Tls};

const DAY: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone)]
struct Pod {
    mounted: Secret,
    /// What was mounted when etcd started.
    loaded: Secret,
    silent: bool,
}

struct World {
    names: Names,
    tls: Tls,
    auth: Option<Auth>,
    paused: bool,
    now: Timestamp,
    sources: Sources,
    secrets: BTreeMap<String, Secret>,
    config_map: Option<ConfigMap>,
    pods: Vec<Pod>,
    events: Vec<String>,
}

fn bundle(secret: &Secret, key: &str) -> Vec<Certificate> {
    Certificate::all(key, objects::value(secret, key).unwrap()).unwrap()
}

/// `owner` is the part of the keys before `tls.crt`.
fn pair(secret: &Secret, owner: &str) -> Pair {
    let file = |name| objects::value(secret, &format!("{owner}{name}")).unwrap();
    super::provided::pair(file("tls.crt"), file("tls.key")).unwrap()
}

impl World {
    fn new() -> Self {
        Self {
            names: Names::new("demo", "apps", "corp.test"),
            tls: Tls::default(),
            auth: None,
            paused: false,
            now: "2030-01-01T00:00:00.5Z".parse().unwrap(),
            sources: Sources::default(),
            secrets: BTreeMap::new(),
            config_map: None,
            pods: Vec::new(),
            events: Vec::new(),
        }
    }

    fn started(mut self) -> Self {
        let outcome = self.pass();
        assert_eq!(outcome.problem, None);
        assert!(outcome.pods_may_start);
        let secret = self.secret("members");
        self.pods = vec![
            Pod {
                mounted: secret.clone(),
                loaded: secret,
                silent: false
            };
            3
        ];
        self
    }

    fn secret(&self, suffix: &str) -> Secret {
        self.secrets[&format!("demo-{suffix}")].clone()
    }

    fn can_fetch_reports(&self) -> bool {
        super::peer_credentials(&self.secret("members")).is_some()
    }

    fn wait(&mut self, time: SignedDuration) {
        self.now = after(self.now, time);
    }

    fn report(pod: &Pod) -> membership::TlsDigests {
        let loaded = objects::wanted(&pod.loaded).digests;
        membership::TlsDigests {
            loaded_client_ca: loaded.loaded_client_ca,
            loaded_peer_ca: loaded.loaded_peer_ca,
            loaded_token_key: loaded.loaded_token_key,
            ..objects::wanted(&pod.mounted).digests
        }
    }

    fn plan(&self) -> Plan {
        let members: Vec<_> = self
            .pods
            .iter()
            .map(|pod| (!pod.silent).then(|| Self::report(pod)))
            .collect();
        let input = Input {
            names: &self.names,
            tls: &self.tls,
            auth: self.auth.as_ref(),
            size: 3,
            owners: &[],
            ca_owners: &[],
            members: &members,
            paused: self.paused,
            now: self.now,
        };
        let stored = Stored {
            ca: self.secrets.get("demo-ca"),
            members: self.secrets.get("demo-members"),
            client: self.secrets.get("demo-client"),
            ca_config_map: self.config_map.as_ref(),
        };
        plan(input, stored, &self.sources).unwrap()
    }

    /// A reconciliation that crashes after so many writes.
    fn pass_cut_at(&mut self, writes: usize) -> Outcome {
        let plan = self.plan();
        for write in plan.writes.into_iter().take(writes) {
            match write {
                Write::Secret(secret) => drop(self.secrets.insert(secret.name_any(), secret)),
                Write::ConfigMap(config_map) => self.config_map = Some(config_map),
            }
        }
        self.events
            .extend(plan.outcome.events.iter().map(|event| event.reason.clone()));
        plan.outcome
    }

    fn pass(&mut self) -> Outcome {
        self.pass_cut_at(usize::MAX)
    }

    fn stage(&self) -> Option<String> {
        self.plan().outcome.status.unwrap().rotation
    }

    /// Nudges or else restarts one pod, as the controller would. False if none needs it.
    fn tend_one_pod(&mut self) -> bool {
        let secret = self.secret("members");
        let wanted = objects::wanted(&secret);
        if let Some(pod) = self
            .pods
            .iter_mut()
            .find(|pod| !pod.silent && wanted.needs_nudge(&Self::report(pod)))
        {
            pod.mounted = secret;
        } else if let Some(pod) = self
            .pods
            .iter_mut()
            .find(|pod| !pod.silent && wanted.needs_restart(&Self::report(pod)))
        {
            pod.loaded = pod.mounted.clone();
        } else {
            return false;
        }
        true
    }

    /// Runs until nothing changes, with at most so many writes a reconciliation. At every step, each pod
    /// must accept each other's certificates.
    fn settle_cut_at(&mut self, writes: usize) {
        for _ in 0..100 {
            let quiet = self.plan().writes.is_empty();
            self.pass_cut_at(writes);
            let tended = self.tend_one_pod();
            assert!(self.all_accept_each_other());
            if quiet && !tended {
                return;
            }
        }
        panic!("the writes never stopped");
    }

    fn settle(&mut self) {
        self.settle_cut_at(usize::MAX);
    }

    fn all_accept_each_other(&self) -> bool {
        Side::BOTH.iter().all(|side| {
            let leaves: Vec<_> = self
                .pods
                .iter()
                .map(|pod| pair(&pod.mounted, &format!("{side}.")))
                .collect();
            let mut bundles = self
                .pods
                .iter()
                .map(|pod| bundle(&pod.loaded, &format!("{side}.ca.crt")));
            bundles.all(|cas| {
                leaves
                    .iter()
                    .all(|leaf| leaf.verify(&cas, self.now).is_ok())
            })
        })
    }

    fn peer_cas(&self) -> Vec<Certificate> {
        bundle(&self.secret("members"), "peer.ca.crt")
    }

    fn peer_leaf(&self) -> Certificate {
        pair(&self.secret("members"), "peer.").certificate
    }
}
