//! The state that the Secret `<name>-ca` stores. Nothing that holds a key has `Debug`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    certificate::{Certificate, Pair},
    subjects::Side,
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    pub client: Trust,
    pub peer: Trust,
    /// Signs etcd's auth tokens.
    pub token: Option<TokenKey>,
    pub password: Option<Password>,
}

impl Ledger {
    pub fn side(&self, side: Side) -> &Trust {
        match side {
            Side::Client => &self.client,
            Side::Peer => &self.peer,
        }
    }

    pub fn side_mut(&mut self, side: Side) -> &mut Trust {
        match side {
            Side::Client => &mut self.client,
            Side::Peer => &mut self.peer,
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TokenKey {
    pub private: String,
    pub public: String,
    /// The `caRevision` that it answers; unset until the first pass that sees the key.
    pub revision: Option<i64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Password {
    pub text: String,
    pub generated: bool,
}

/// One side's CAs and certificates.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Trust {
    /// The bundle, oldest first.
    pub anchors: Vec<Anchor>,
    /// The managed CA that signs.
    pub signer: Option<Pair>,
    /// The managed CA that will sign once every member trusts it.
    pub successor: Option<Pair>,
    /// The `caRevision` that the newest managed CA answers.
    pub revision: i64,
    /// What members present.
    pub leaf: Option<Pair>,
    /// New CAs signed by the ones before them, newest first. Members present them too, so that a
    /// client with only an old bundle still accepts the members during the overlap.
    pub bridges: Vec<Certificate>,
    /// The client certificate of the user root.
    pub root: Option<Pair>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Anchor {
    pub certificate: Certificate,
    /// Every member has reported a bundle with it as loaded.
    pub loaded: bool,
    /// Set once nothing that we hand out depends on it: when its overlap began.
    pub retired: Option<Timestamp>,
}

impl Anchor {
    pub fn new(certificate: Certificate) -> Self {
        Self {
            certificate,
            loaded: false,
            retired: None,
        }
    }
}

impl Trust {
    pub fn cas(&self) -> impl Iterator<Item = &Certificate> {
        self.anchors.iter().map(|anchor| &anchor.certificate)
    }

    /// Adds a CA to the bundle, unless it is there.
    pub fn add(&mut self, ca: &Certificate) {
        if !self.cas().any(|known| known == ca) {
            self.anchors.push(Anchor::new(ca.clone()));
        }
    }

    /// The members' `ca.crt`.
    pub fn bundle(&self) -> String {
        self.cas().map(Certificate::pem).collect()
    }

    /// The members' `tls.crt`.
    pub fn presented(&self) -> String {
        self.leaf
            .iter()
            .map(Pair::chain_pem)
            .chain(self.bridges.iter().map(Certificate::pem))
            .collect()
    }
}
