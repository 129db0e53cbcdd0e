//! An etcd that runs for a moment to work on a data directory. It reaches no peer, and no client
//! reaches it.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use tonic::transport::Endpoint;

use super::process::Process;
use super::{channel, liveness};
use crate::secrets::TokenKey;

/// It reads its whole database and log.
const DEADLINE: Duration = Duration::from_secs(1800);
/// etcd dials the peers that its data lists, and no flag prevents that. It does take a proxy.
const DEAD_END: &str = "http://127.0.0.1:1";

/// With these it holds no election for 50 s, and so adds nothing to its log.
pub const NO_ELECTION: [&str; 3] = [
    "--heartbeat-interval=1000",
    "--election-timeout=50000",
    "--initial-election-tick-advance=false",
];

/// With these a lone member elects itself at once.
pub const QUICK_ELECTION: [&str; 2] = ["--heartbeat-interval=20", "--election-timeout=200"];

pub struct Isolated {
    process: Process,
    client_url: String,
    metrics_port: u16,
}

impl Isolated {
    pub fn start(etcd: &Path, data: &Path, flags: &[&str]) -> Result<Isolated> {
        let free = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let (client_port, metrics_port) = {
            let (one, other) = (free()?, free()?);
            (one.local_addr()?.port(), other.local_addr()?.port())
        };
        let client_url = format!("http://127.0.0.1:{client_port}");
        let mut all = vec![
            format!("--data-dir={}", data.display()),
            format!("--listen-client-urls={client_url}"),
            format!("--advertise-client-urls={client_url}"),
            format!("--listen-metrics-urls=http://127.0.0.1:{metrics_port}"),
            "--listen-peer-urls=http://127.0.0.1:0".into(),
            "--quota-backend-bytes=-1".into(),
            "--max-wals=0".into(),
            "--log-level=error".into(),
        ];
        all.extend(flags.iter().map(ToString::to_string));
        let variables = [
            ("HTTP_PROXY", DEAD_END),
            ("HTTPS_PROXY", DEAD_END),
            ("NO_PROXY", ""),
            ("no_proxy", ""),
        ];
        Ok(Isolated {
            process: Process::spawn(etcd, &all, &variables)?,
            client_url,
            metrics_port,
        })
    }

    pub fn channel(&self, key: Option<TokenKey>) -> Result<etcd_client::Channel> {
        let token = move || key.as_ref().map(TokenKey::root_token).transpose();
        Ok(channel::with_token(self.connection()?, token))
    }

    pub fn connection(&self) -> Result<tonic::transport::Channel> {
        Ok(Endpoint::from_shared(self.client_url.clone())?.connect_lazy())
    }

    /// The index up to which it has applied its log, once it has opened its data.
    pub async fn applied(&self) -> Option<u64> {
        liveness::applied(self.metrics_port).await
    }

    /// `task` completes "etcd did not".
    pub async fn wait_until<F: Future<Output = bool>>(
        &self,
        task: &str,
        mut is_done: impl FnMut() -> F,
    ) -> Result<()> {
        let waiting = async {
            while !is_done().await {
                if self.process.has_ended() {
                    let ending = self.process.ended().await;
                    bail!(
                        "etcd did not {task}: {}",
                        ending.fatal_line.unwrap_or(ending.status)
                    );
                }
                tokio::time::sleep(Duration::from_millis(30)).await;
            }
            Ok(())
        };
        let outcome = tokio::time::timeout(DEADLINE, waiting).await;
        outcome.with_context(|| format!("etcd did not {task} in time"))?
    }

    pub async fn stop(self) {
        self.process.stop().await;
    }
}

impl Drop for Isolated {
    fn drop(&mut self) {
        self.process.signal(Signal::KILL);
    }
}
