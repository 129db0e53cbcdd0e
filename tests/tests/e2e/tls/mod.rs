//! Certificates: who gets in, and how they are renewed, replaced and provided.

mod access;
mod cert_manager;
mod chains;
mod provided;
mod rotation;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use e2e::prelude::*;
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::ResourceExt;
use tempfile::TempDir;
use transport::{CLIENT_PORT, Credentials, PEER_PORT, Target};

/// A Secret's keys as files, as a client would mount them.
pub struct Mounted(TempDir);

impl Mounted {
    pub async fn secret(demo: &Cluster, name: &str) -> Result<Self> {
        let dir = TempDir::new()?;
        for (key, value) in demo
            .api::<Secret>()
            .get(name)
            .await?
            .data
            .unwrap_or_default()
        {
            std::fs::write(dir.path().join(key), value.0)?;
        }
        Ok(Self(dir))
    }

    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    pub fn credentials(&self) -> Result<Credentials> {
        Ok(transport::Mounted::new(self.0.path()).load()?)
    }
}

/// Runs curl against one address under a server name. `request` is a path, then more arguments.
pub async fn curl(
    name: &str,
    address: SocketAddr,
    files: &Mounted,
    certificate: bool,
    request: &[&str],
) -> Result<String> {
    let [ca, cert, key] = ["ca.crt", "tls.crt", "tls.key"].map(|file| files.path(file));
    let (route, url) = (
        format!("::{address}"),
        format!("https://{name}:{}{}", address.port(), request[0]),
    );
    let mut args = vec![
        "-sS",
        "--max-time",
        "10",
        "--noproxy",
        "*",
        "--connect-to",
        &route,
        "--cacert",
        &ca,
        &url,
    ];
    if certificate {
        args.extend(["--cert", &cert, "--key", &key]);
    }
    lab::run("curl", &[&args, &request[1..]].concat()).await
}

pub async fn service_address(demo: &Cluster) -> Result<SocketAddr> {
    let service = demo.api::<Service>().get(&demo.name).await?;
    let ip: IpAddr = service
        .spec
        .and_then(|it| it.cluster_ip)
        .context("the Service has no address")?
        .parse()?;
    Ok(SocketAddr::new(ip, CLIENT_PORT))
}

/// `side` is `client` or `peer`.
async fn members_credentials(demo: &Cluster, side: &str) -> Result<Credentials> {
    let files = Mounted::secret(demo, &format!("{}-members", demo.name)).await?;
    let [ca, cert, key] = ["ca.crt", "tls.crt", "tls.key"]
        .map(|file| std::fs::read(files.path(&format!("{side}.{file}"))));
    Ok(Credentials::from_pem(&ca?, &cert?, &key?)?)
}

/// Makes one request on a fresh connection.
async fn knock(demo: &Cluster, ordinal: usize, port: u16, credentials: &Credentials) -> Result<()> {
    let target = Target {
        address: SocketAddr::new(demo.ip(ordinal).await?, port),
        name: demo.fqdn(ordinal),
        tls: Some(credentials.clone()),
    };
    let path = if [CLIENT_PORT, PEER_PORT].contains(&port) {
        "/version"
    } else {
        "/v1/report"
    };
    transport::get_json::<Value>(&target, path, Duration::from_secs(10)).await?;
    Ok(())
}

/// Succeeds only if the member ends the connection, not if it is silent or down.
async fn is_refused(
    demo: &Cluster,
    ordinal: usize,
    port: u16,
    credentials: &Credentials,
) -> Result<()> {
    let error = knock(demo, ordinal, port, credentials)
        .await
        .err()
        .with_context(|| format!("port {port} let it in"))?;
    let text = error.to_string();
    let refusal = ["alert", "invalid peer certificate", "reset", "Broken pipe"]
        .iter()
        .any(|word| text.contains(word));
    ensure!(refusal, "that is no refusal: {text}");
    Ok(())
}

async fn pod_uids(demo: &Cluster) -> Result<BTreeSet<Option<String>>> {
    Ok(demo.pods().await?.iter().map(ResourceExt::uid).collect())
}

async fn wait_stage(demo: &Cluster, stage: Option<&str>) -> Result<()> {
    let reached = |status: &e2e::Status| status.tls["rotation"].as_str() == stage;
    demo.wait_status(&format!("the rotation stage {stage:?}"), reached)
        .await
        .map(drop)
}
