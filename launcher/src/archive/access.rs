//! Reaching any etcd by its URL: plain or under TLS, and as a user if need be.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hyper_util::rt::TokioIo;
use membership::ClusterId;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tower::service_fn;

use super::endpoint::Endpoint;
use crate::etcd::session::{Identity, Session};
use crate::secrets::{TokenKey, read_password};

/// How much of a snapshot etcd may send ahead.
const WINDOW: u32 = 4 << 20;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "etcd")]
pub struct AccessOptions {
    /// The members' client URLs, separated by commas.
    #[arg(long, value_name = "URL", value_delimiter = ',', required = true)]
    pub endpoints: Vec<Endpoint>,

    /// Use only members of this cluster.
    #[arg(long, value_name = "HEX")]
    pub cluster_id: Option<ClusterId>,

    /// How long to keep looking for a current voter.
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = backup::parse_duration)]
    pub wait: Duration,

    /// For https: a directory with ca.crt and, if etcd wants a certificate, tls.crt and tls.key.
    #[arg(long, value_name = "DIR")]
    client_tls: Option<PathBuf>,

    /// The launchers' directory with token.key and token.pub, to sign a root token with.
    #[arg(long, value_name = "DIR", conflicts_with = "user")]
    auth: Option<PathBuf>,

    /// A user with the role root.
    #[arg(long, value_name = "NAME", requires = "password_file")]
    user: Option<String>,

    /// A file with that user's password.
    #[arg(long, value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
}

pub struct Access {
    tls: Option<TlsConnector>,
    identity: Identity,
}

impl Access {
    pub fn load(options: &AccessOptions) -> Result<Access> {
        let needs_tls = options.endpoints.iter().any(|endpoint| endpoint.tls);
        ensure!(
            !needs_tls || options.client_tls.is_some(),
            "an https endpoint needs --client-tls, a directory with at least ca.crt"
        );
        let identity = match (&options.auth, &options.user, &options.password_file) {
            (Some(directory), _, _) => Identity::Launcher(TokenKey::load(directory)?),
            (None, Some(name), Some(file)) => Identity::User {
                name: name.clone(),
                password: read_password(file)?,
            },
            _ => Identity::Nobody,
        };
        let tls = options.client_tls.as_deref().map(|directory| {
            connector(directory)
                .with_context(|| format!("loading certificates from {}", directory.display()))
        });
        Ok(Access {
            tls: tls.transpose()?,
            identity,
        })
    }

    /// From a mounted Secret, with any of `ca.crt`, `tls.crt`, `tls.key`, `username` and `password`.
    pub fn of_secret(directory: Option<&Path>, endpoints: &[Endpoint]) -> Result<Access> {
        let file = |name| directory.map(|it| it.join(name)).filter(|it| it.exists());
        let needs_tls = endpoints.iter().any(|endpoint| endpoint.tls);
        ensure!(
            !needs_tls || file("ca.crt").is_some(),
            "an https endpoint needs a Secret with at least ca.crt"
        );
        // The second is where Bitnami's chart keeps it.
        let password = file("password").or(file("etcd-root-password"));
        let name = file("username").map(|it| read_password(&it)).transpose()?;
        let identity = match (password, name) {
            (Some(file), name) => Identity::User {
                name: name.map_or("root".into(), |it| it.trim().into()),
                password: read_password(&file)?,
            },
            (None, Some(_)) => anyhow::bail!("the Secret has a username, and no password"),
            (None, None) => Identity::Nobody,
        };
        let tls = directory.filter(|_| needs_tls).map(connector).transpose();
        let tls = tls.context("loading the Secret's certificates")?;
        Ok(Access { tls, identity })
    }

    /// The channel never reconnects: behind a load balancer, that could lead to another member
    /// than the one that was found current.
    pub async fn open(&self, endpoint: &Endpoint, deadline: Duration) -> Result<Session> {
        let mut stream = Some(self.connect(endpoint).await?);
        let plain = format!("http://{}:{}", endpoint.host, endpoint.port);
        let connection = tonic::transport::Endpoint::from_shared(plain)?
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .connect_with_connector_lazy(service_fn(move |_| {
                let stream = stream.take().map(TokioIo::new);
                std::future::ready(stream.ok_or("the connection was lost"))
            }));
        Session::open(connection, self.identity.clone(), deadline).await
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<transport::Stream> {
        let host = endpoint.host.trim_matches(['[', ']']);
        let addresses = lookup_host((host, endpoint.port)).await?;
        let dials: Vec<_> = addresses.map(TcpStream::connect).map(Box::pin).collect();
        ensure!(!dials.is_empty(), "the name has no address");
        let (tcp, _) = futures::future::select_ok(dials).await?;
        tcp.set_nodelay(true)?;
        match self.tls.as_ref().filter(|_| endpoint.tls) {
            Some(tls) => {
                let name = ServerName::try_from(host.to_owned())?;
                let explain = |error: std::io::Error| match transport::certificate_fault(&error) {
                    Some(fault) => anyhow!(fault),
                    None => anyhow!(error),
                };
                let stream = tls.connect(name, tcp).await.map_err(explain);
                Ok(Box::new(stream.context("TLS")?))
            }
            None => Ok(Box::new(tcp)),
        }
    }
}

fn connector(directory: &Path) -> Result<TlsConnector> {
    let read = |name| std::fs::read(directory.join(name)).context(name);
    let mut roots = RootCertStore::empty();
    for root in transport::certificates_from_pem("ca.crt", &read("ca.crt")?)? {
        roots.add(root).context("ca.crt")?;
    }
    let builder = ClientConfig::builder_with_provider(transport::crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut config = if directory.join("tls.crt").exists() {
        let chain = transport::certificates_from_pem("tls.crt", &read("tls.crt")?)?;
        let key = transport::key_from_pem("tls.key", &read("tls.key")?)?;
        (builder.with_client_auth_cert(chain, key)).ok().context(
            "tls.key is not the key of tls.crt, or is not RSA, ECDSA on P-256 or P-384, or Ed25519",
        )?
    } else {
        builder.with_no_client_auth()
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(TlsConnector::from(Arc::new(config)))
}
