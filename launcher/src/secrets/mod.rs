//! The mounted certificates and keys. They are read anew for each use, so that a renewal needs
//! neither a restart nor a working connection.

mod token;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use membership::TlsDigests;
use transport::{Credentials, Mounted, Target, digest};

use crate::options::RunOptions;
pub use token::TokenKey;

#[derive(Clone)]
pub struct Secrets {
    pub client: Option<Arc<Mounted>>,
    pub peer: Option<Arc<Mounted>>,
    pub auth: Option<PathBuf>,
}

/// The files as they were at one moment. etcd keeps the CA bundles and the token key that it read
/// at its start.
#[derive(Clone)]
pub struct Snapshot {
    client: Option<Credentials>,
    peer: Option<Credentials>,
    pub token_key: Option<TokenKey>,
}

fn credentials(files: Option<&Mounted>) -> Result<Option<Credentials>> {
    let loaded = files.map(Mounted::load).transpose();
    loaded.context("loading certificates")
}

pub fn mounted(directory: Option<&PathBuf>) -> Option<Arc<Mounted>> {
    directory.map(Mounted::new).map(Arc::new)
}

impl Secrets {
    pub fn new(options: &RunOptions) -> Secrets {
        Secrets {
            client: mounted(options.client_tls.as_ref()),
            peer: mounted(options.peer_tls.as_ref()),
            auth: options.auth.clone(),
        }
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot {
            client: credentials(self.client.as_deref())?,
            peer: credentials(self.peer.as_deref())?,
            token_key: self.auth.as_deref().map(TokenKey::load).transpose()?,
        })
    }

    pub fn client_target(&self, address: SocketAddr, name: String) -> Result<Target> {
        Ok(Target {
            address,
            name,
            tls: credentials(self.client.as_deref())?,
        })
    }

    pub fn peer_target(&self, address: SocketAddr, name: String) -> Result<Target> {
        Ok(Target {
            address,
            name,
            tls: credentials(self.peer.as_deref())?,
        })
    }

    pub fn root_password(&self) -> Result<String> {
        let directory = self
            .auth
            .as_ref()
            .context("the roster turns auth on, but --auth is not set")?;
        read_password(&directory.join("root-password"))
    }
}

/// A final line break is dropped, since editors and `echo` add one unasked.
pub fn read_password(path: &Path) -> Result<String> {
    let doing = || format!("reading the password in {}", path.display());
    let bytes = std::fs::read(path).with_context(doing)?;
    let text = (transport::text(&bytes).context("it is not text in UTF-8")).with_context(doing)?;
    let password = text.trim_end_matches(['\r', '\n']);
    anyhow::ensure!(!password.is_empty(), "{} is empty", path.display());
    Ok(password.to_owned())
}

impl Snapshot {
    /// Whether an etcd that loaded `self` would refuse the certificates now mounted, while a
    /// restarted one would accept them. That happens when a CA was lost or had expired, so that
    /// it could not be replaced in stages.
    pub fn is_locked_out_by(&self, mounted: &Snapshot) -> bool {
        [(&self.client, &mounted.client), (&self.peer, &mounted.peer)]
            .into_iter()
            .any(|pair| {
                let (Some(loaded), Some(now)) = pair else {
                    return false;
                };
                loaded.ca_pem() != now.ca_pem()
                    && !now.is_accepted_by(loaded.ca_pem())
                    && now.is_accepted_by(now.ca_pem())
            })
    }

    /// `self` is what is mounted; `loaded`, what the running etcd read.
    pub fn digests(&self, loaded: Option<&Snapshot>) -> TlsDigests {
        let loaded = loaded.unwrap_or(self);
        let token = |files: &Snapshot| files.token_key.as_ref().map(|key| digest(key.public_pem()));
        TlsDigests {
            loaded_client_ca: loaded.client.as_ref().map(Credentials::ca_digest),
            loaded_peer_ca: loaded.peer.as_ref().map(Credentials::ca_digest),
            loaded_token_key: token(loaded),
            mounted_client_ca: self.client.as_ref().map(Credentials::ca_digest),
            mounted_peer_ca: self.peer.as_ref().map(Credentials::ca_digest),
            mounted_token_key: token(self),
            client_cert: self.client.as_ref().map(Credentials::cert_digest),
            peer_cert: self.peer.as_ref().map(Credentials::cert_digest),
        }
    }
}
