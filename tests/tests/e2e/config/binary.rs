//! etcd's own programs, run on this machine: the judges of what etcd takes.

use std::path::PathBuf;
use std::process::Stdio;

use e2e::prelude::*;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// A socket in etcd's directory, so that no port is needed.
const ENDPOINT: &str = "unixs://localhost:1";
const PEER_URL: &str = "unix://localhost:2";

/// Where `scripts/etcd-images` has built them.
pub fn directory(version: &str) -> Result<PathBuf> {
    let cache = std::env::var("XDG_CACHE_HOME")
        .or_else(|_| std::env::var("HOME").map(|home| format!("{home}/.cache")))?;
    Ok(format!("{cache}/etcd-launcher/etcd-v{version}").into())
}

pub fn command(version: &str, program: &str) -> Result<Command> {
    let mut command = Command::new(directory(version)?.join(program));
    command.env_clear().kill_on_drop(true);
    Ok(command)
}

/// A single member that serves under TLS.
pub struct LocalEtcd {
    _process: Child,
    version: String,
    home: TempDir,
}

impl LocalEtcd {
    /// Fails, with its last words, if etcd exits before it serves.
    pub async fn start(version: &str, flags: &[String]) -> Result<Self> {
        let home = TempDir::new()?;
        let mut process = command(version, "etcd")?
            .args([
                "--listen-client-urls",
                ENDPOINT,
                "--advertise-client-urls",
                ENDPOINT,
            ])
            .args([
                "--listen-peer-urls",
                PEER_URL,
                "--initial-advertise-peer-urls",
                PEER_URL,
            ])
            .args([
                &format!("--initial-cluster=default={PEER_URL}"),
                "--unsafe-no-fsync",
            ])
            .args(flags)
            .current_dir(&home)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut log = BufReader::new(process.stderr.take().context("no stderr")?).lines();
        let mut last = String::new();
        while let Some(line) = log.next_line().await? {
            if line.contains("serving client traffic securely") {
                tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
                let version = version.into();
                return Ok(Self {
                    _process: process,
                    version,
                    home,
                });
            }
            last = line;
        }
        bail!("etcd exited: {last}")
    }

    /// What etcdctl says against TLS with this etcd; `None` if it is served.
    pub async fn tls_complaint(&self, flags: &[String]) -> Result<Option<String>> {
        wait("etcdctl to be served or refused", async || {
            let output = command(&self.version, "etcdctl")?
                .args([
                    "--endpoints",
                    ENDPOINT,
                    "--command-timeout=1s",
                    "--dial-timeout=1s",
                    "get",
                    "key",
                ])
                .args(flags)
                .current_dir(&self.home)
                .output()
                .await?;
            let said = String::from_utf8(output.stderr)?;
            if output.status.success() {
                return Ok(None);
            }
            ensure!(said.contains("x509:") || said.contains("tls:"), "{said}");
            Ok(Some(said))
        })
        .await
    }
}
