//! A cluster that is not the lab's. Its pods' addresses are out of reach, so each connection goes
//! through a port-forward.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config};
use tokio::io::{AsyncBufReadExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use transport::Target;

use crate::Cluster;
use crate::watch::PodWatch;

const DEADLINE: Duration = Duration::from_secs(20);

impl Cluster {
    /// A handle on a cluster in an existing namespace, through a context of the user's kubeconfig.
    pub async fn outside(context: &str, namespace: &str, name: &str) -> Result<Self> {
        let options = KubeConfigOptions {
            context: Some(context.to_owned()),
            ..KubeConfigOptions::default()
        };
        let config = Config::from_kubeconfig(&options).await;
        let client = Client::try_from(config.with_context(|| format!("reading {context}"))?)?;
        let watch = Arc::new(PodWatch::start(Api::namespaced(client.clone(), namespace)));
        Ok(Self {
            context: Some(context.to_owned()),
            ..Self::new(client, watch, namespace, name)
        })
    }

    /// A loopback address that leads to a port of a pod, for one connection. They share no kubectl,
    /// which ends all of its connections when one is reset.
    pub(crate) async fn forward(&self, context: &str, ordinal: usize, port: u16) -> Result<Target> {
        let pod = self.pod_name(ordinal);
        let started = timeout(DEADLINE, port_forward(context, &self.namespace, &pod, port)).await;
        let (kubectl, forwarded) = started.context("kubectl port-forward did not start")??;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        tokio::spawn(async move {
            let _killed_at_the_end = kubectl;
            let (mut near, _) = timeout(DEADLINE, listener.accept()).await??;
            let mut far = TcpStream::connect(forwarded).await?;
            near.set_nodelay(true).and(far.set_nodelay(true))?;
            anyhow::Ok(copy_bidirectional(&mut near, &mut far).await?)
        });
        Ok(Target {
            address,
            name: "localhost".into(),
            tls: self.credentials().await?,
        })
    }
}

async fn port_forward(
    context: &str,
    namespace: &str,
    pod: &str,
    port: u16,
) -> Result<(Child, SocketAddr)> {
    let mut kubectl = Command::new("kubectl")
        .args(["--context", context, "--namespace", namespace])
        .args(["port-forward", "--address=127.0.0.1", pod])
        .arg(format!(":{port}"))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("starting kubectl")?;
    let mut line = String::new();
    // The pipe stays open, since kubectl writes to it again for each connection.
    let stdout = kubectl.stdout.as_mut().context("no stdout")?;
    BufReader::new(stdout).read_line(&mut line).await?;
    match line.split_whitespace().find_map(|word| word.parse().ok()) {
        Some(address) => Ok((kubectl, address)),
        None => {
            let said = kubectl.wait_with_output().await?.stderr;
            anyhow::bail!("forwarding to {pod}: {}", String::from_utf8_lossy(&said))
        }
    }
}
