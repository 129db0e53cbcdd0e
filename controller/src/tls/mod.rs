//! A cluster's certificates, token key and root password.
//!
//! The Secret `<name>-ca` is the ledger: it holds the whole state and is written first. The Secrets
//! `<name>-members` and `<name>-client` and the ConfigMap `<name>-ca` are views of it, so a crash
//! between two writes leaves only a view to catch up. A lost view is written again as it was; a
//! lost ledger is rebuilt from the views, without the CA keys, which starts a rotation.
//!
//! [`pod_needs`] says what goes into the pod, and [`converge`] does everything else. The spec and
//! status types are those of [`api`].

mod advance;
mod apply;
mod cert_manager;
mod certificate;
mod chain;
mod clients;
mod ledger;
mod objects;
mod plan;
mod pod;
mod provided;
mod rotation;
mod schedule;
mod subjects;
#[cfg(test)]
mod tests;
mod x509;

use std::time::Duration;

pub use advance::random_password;
pub use apply::{Error, Writes, converge};
pub use clients::ClientCa;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use membership::TlsDigests;
pub use pod::pod_needs;
use transport::Credentials;

use crate::runtime::{Event, Note};
use api::names::Names;
use api::{Auth, Tls, TlsStatus};

/// What is known while one cluster's certificates are reconciled.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub names: &'a Names,
    pub tls: &'a Tls,
    pub auth: Option<&'a Auth>,
    /// A provided certificate must name the pods below this ordinal.
    pub size: u32,
    /// The owners of the views. All four objects also get the cluster's label.
    pub owners: &'a [OwnerReference],
    /// The owners of the Secret `<name>-ca`: none if it is to outlive the resource.
    pub ca_owners: &'a [OwnerReference],
    /// One entry for each pod that should be running (none in hibernation); `None` if it is silent.
    /// A rotation waits for silent pods, so a reconciliation that has no reports yet gives `None` for each.
    pub members: &'a [Option<TlsDigests>],
    /// Write nothing, and describe what is stored.
    pub paused: bool,
    pub now: jiff::Timestamp,
}

/// The four objects, from the cache. They are read afresh before any write.
#[derive(Clone, Copy, Default)]
pub struct Stored<'a> {
    pub ca: Option<&'a Secret>,
    pub members: Option<&'a Secret>,
    pub client: Option<&'a Secret>,
    pub ca_config_map: Option<&'a ConfigMap>,
}

/// What a pod reports once it has caught up with the Secret `<name>-members`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// A digest of the whole Secret. Nudge every pod when it changes, silent ones too: their
    /// silence may be an expired certificate.
    pub tag: String,
    pub digests: TlsDigests,
}

impl Wanted {
    /// The pod's mounted files are behind the Secret.
    pub fn needs_nudge(&self, member: &TlsDigests) -> bool {
        let wanted = &self.digests;
        self.mounted_trust_differs(member)
            || differs(&wanted.client_cert, &member.client_cert)
            || differs(&wanted.peer_cert, &member.peer_cert)
    }

    /// The pod has the wanted CA bundles and token key mounted, but its etcd runs with others.
    pub fn needs_restart(&self, member: &TlsDigests) -> bool {
        !self.mounted_trust_differs(member) && self.differs_from_loaded(member)
    }

    pub fn differs_from_loaded(&self, member: &TlsDigests) -> bool {
        let wanted = &self.digests;
        differs(&wanted.loaded_client_ca, &member.loaded_client_ca)
            || differs(&wanted.loaded_peer_ca, &member.loaded_peer_ca)
            || differs(&wanted.loaded_token_key, &member.loaded_token_key)
    }

    pub fn mounted_trust_differs(&self, member: &TlsDigests) -> bool {
        let wanted = &self.digests;
        differs(&wanted.mounted_client_ca, &member.mounted_client_ca)
            || differs(&wanted.mounted_peer_ca, &member.mounted_peer_ca)
            || differs(&wanted.mounted_token_key, &member.mounted_token_key)
    }
}

fn differs(wanted: &Option<String>, reported: &Option<String>) -> bool {
    wanted.is_some() && reported.is_some() && wanted != reported
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub wanted: Wanted,
    /// `None` if there is no certificate.
    pub status: Option<TlsStatus>,
    /// Something that only the user can repair: `InvalidSecret`, `InvalidSAN`, `NameTaken` or
    /// `UnknownFormat`.
    pub problem: Option<Note>,
    /// What this reconciliation changed.
    pub events: Vec<Event>,
    /// The Secret `<name>-members` has all that a pod mounts.
    pub pods_may_start: bool,
    /// When to call again even if nothing else happens.
    pub look_again: Duration,
}

/// For fetching reports; `None` if peers are plain or have no certificate yet.
pub fn peer_credentials(members: &Secret) -> Option<Credentials> {
    objects::credentials(members, subjects::Side::Peer)
}
