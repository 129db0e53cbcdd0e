//! The two sides of a cluster's TLS, and the names that their certificates carry.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use rustls::pki_types::DnsName;
use serde::{Deserialize, Serialize};

use crate::runtime::Note;
use api::names::Names;
use api::{IssuerRef, Tls, TlsMode};

/// The largest cluster. Naming all its pods from the start spares a resize a new certificate.
const MAX_PODS: u32 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Client,
    Peer,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Client, Self::Peer];

    pub fn mode(self, tls: &Tls) -> TlsMode {
        match self {
            Self::Client => tls.client.mode(),
            Self::Peer => tls.peer.mode(),
        }
    }

    pub fn issuer(self, tls: &Tls) -> Option<&IssuerRef> {
        match self {
            Self::Client => tls.client.issuer_ref.as_ref(),
            Self::Peer => tls.peer.issuer_ref.as_ref(),
        }
    }

    /// The user's Secret, or cert-manager's.
    pub fn secret_name(self, tls: &Tls, names: &Names) -> Option<String> {
        let (given, word) = match self {
            Self::Client => (&tls.client.secret_name, "server"),
            Self::Peer => (&tls.peer.secret_name, "peer"),
        };
        let issued = self
            .issuer(tls)
            .map(|_| format!("{}-{word}-cert", names.cluster));
        issued.or_else(|| given.clone())
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Client => "client",
            Self::Peer => "peer",
        })
    }
}

/// The DNS names and addresses of a managed certificate, without the user's.
pub fn managed(side: Side, names: &Names) -> BTreeSet<String> {
    let Names {
        cluster,
        namespace,
        domain,
    } = names;
    let members = names.headless_service();
    let mut all = BTreeSet::from([
        format!("*.{members}.{namespace}.svc"),
        format!("*.{members}.{namespace}.svc.{domain}"),
    ]);
    if side == Side::Client {
        all.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
        for service in [cluster, &members] {
            let qualified = format!("{service}.{namespace}");
            all.extend([
                service.clone(),
                format!("{qualified}.svc"),
                format!("{qualified}.svc.{domain}"),
                qualified,
            ]);
        }
        all.insert(format!("*.{members}.{namespace}"));
        // OpenSSL and rustls ignore a wildcard that has only one label after it.
        all.extend(
            (0..MAX_PODS)
                .map(|i| names.pod(i))
                .flat_map(|pod| [format!("{pod}.{members}"), pod]),
        );
    }
    all
}

/// `extraSANs`, spelt as a certificate reads back.
pub fn extra(tls: &Tls) -> Result<BTreeSet<String>, Note> {
    let normal = |text: &String| {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(address.to_string());
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        match DnsName::try_from(name.strip_prefix("*.").unwrap_or(&name)) {
            Ok(_) if !name.ends_with('.') => Ok(name),
            _ => Err(Note {
                reason: api::Reason::InvalidSAN,
                message: format!(
                    "spec.tls.client.extraSANs: {text:?} is neither a DNS name nor an IP address"
                ),
            }),
        }
    };
    tls.client.extra_sans.iter().map(normal).collect()
}

/// The names that a provided certificate must be valid for.
pub fn required(side: Side, names: &Names, size: u32) -> Vec<String> {
    let mut all: Vec<_> = (0..size).map(|i| names.fqdn(i)).collect();
    if side == Side::Client {
        all.extend([
            "localhost".into(),
            format!("{}.{}.svc", names.cluster, names.namespace),
        ]);
    }
    all
}
