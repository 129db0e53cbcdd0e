//! etcd's official Go client at work on a cluster, through `tests/etcd/3.6/load`.

use std::fmt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::task::JoinSet;

use crate::etcd::ClientTls;
use crate::{Cluster, PATIENCE, lab};

/// The files of a cluster's client Secret, kept up to date as in a pod. `both.pem` has the
/// certificate and its key, so that they change together.
pub struct Mounted {
    directory: tempfile::TempDir,
    _keeper: JoinSet<()>,
}

impl Mounted {
    pub async fn new(cluster: &Cluster) -> Result<Mounted> {
        Mounted::secret(cluster, format!("{}-client", cluster.name)).await
    }

    pub async fn secret(cluster: &Cluster, name: String) -> Result<Mounted> {
        let (directory, mut keeper) = (tempfile::tempdir()?, JoinSet::new());
        let (cluster, path) = (cluster.clone(), directory.path().to_owned());
        write_files(&cluster, &name, &path).await?;
        keeper.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                write_files(&cluster, &name, &path).await.ok();
            }
        });
        Ok(Mounted {
            directory,
            _keeper: keeper,
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

async fn write_files(cluster: &Cluster, name: &str, directory: &Path) -> Result<()> {
    let secret = (cluster.api::<Secret>()).get(name).await?;
    let files = secret.data.context("the Secret is empty")?;
    let both = [&*files["tls.crt"].0, &files["tls.key"].0].concat();
    for (name, bytes) in [("ca.crt", &files["ca.crt"].0), ("both.pem", &both)] {
        std::fs::write(directory.join("next"), bytes)?;
        std::fs::rename(directory.join("next"), directory.join(name))?;
    }
    Ok(())
}

pub struct GoClient {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    _files: Option<Mounted>,
}

/// A request that failed, or took over a second. Times are in seconds.
#[derive(Debug, Deserialize)]
pub struct Incident {
    pub at: f64,
    pub took: f64,
    pub kind: String,
    pub error: Option<String>,
    #[serde(skip)]
    pub is_in_handover: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Report {
    pub requests: u64,
    pub slowest: f64,
    pub incidents: Vec<Incident>,
    pub handovers: Vec<f64>,
    /// Of leases, and of a watch's events.
    pub losses: Vec<String>,
}

impl GoClient {
    /// 24 applications, each with a lease and a watch, and one that connects for each request.
    pub async fn start(cluster: &Cluster) -> Result<GoClient> {
        Self::with(cluster, &cluster.service_host(), &[]).await
    }

    pub async fn with(cluster: &Cluster, host: &str, flags: &[&str]) -> Result<GoClient> {
        let (mut command, mut files) = (Command::new(lab::file("dist/bin/load")), None);
        if let ClientTls::Off = cluster.tls {
            command.arg(format!("--endpoint=http://{host}:2379"));
        } else {
            let path = files.insert(Mounted::new(cluster).await?).path().display();
            command.args([
                format!("--endpoint=https://{host}:2379"),
                format!("--tls={path}"),
            ]);
        }
        let mut child = command
            .args(
                cluster
                    .login
                    .iter()
                    .map(|it| format!("--root-password={}", it.1)),
            )
            .args(flags)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("starting the program that scripts/tools builds")?;
        let lines = BufReader::new(child.stdout.take().context("no stdout")?).lines();
        let mut client = GoClient {
            child,
            lines,
            _files: files,
        };
        ensure!(client.line().await? == "ready");
        Ok(client)
    }

    async fn line(&mut self) -> Result<String> {
        let line = tokio::time::timeout(PATIENCE, self.lines.next_line()).await;
        line??.context("the Go client has ended")
    }

    /// Under `--burst`: how many requests of this kind the workers complete in one.
    pub async fn burst(&mut self, kind: &str, workers: usize) -> Result<u32> {
        let input = self.child.stdin.as_mut().context("no stdin")?;
        (input.write_all(format!("{kind} {workers}\n").as_bytes())).await?;
        Ok(self.line().await?.parse()?)
    }

    pub async fn finish(mut self) -> Result<Report> {
        drop(self.child.stdin.take());
        let mut report: Report = serde_json::from_str(&self.line().await?)?;
        // The new term shows in the first answer after a handover.
        for it in &mut report.incidents {
            it.is_in_handover = (report.handovers.iter()).any(|seen| (seen - it.at).abs() < 0.5);
        }
        Ok(report)
    }

    /// What the client sees while `operation` runs.
    pub async fn during(
        cluster: &Cluster,
        operation: impl Future<Output = Result<()>>,
    ) -> Result<Report> {
        let client = Self::start(cluster).await?;
        operation.await?;
        client.finish().await
    }
}

impl Report {
    pub fn failed(&self) -> usize {
        self.incidents
            .iter()
            .filter(|it| it.error.is_some())
            .count()
    }

    /// From the start of the first write that failed or was slow, to the end of the last.
    pub fn pause(&self) -> f64 {
        let writes = || self.incidents.iter().filter(|it| it.kind != "get");
        let end = writes().map(|it| it.at + it.took).fold(0.0, f64::max);
        end - writes().map(|it| it.at).fold(end, f64::min)
    }

    pub fn add(&mut self, other: Report) {
        self.requests += other.requests;
        self.slowest = self.slowest.max(other.slowest);
        self.incidents.extend(other.incidents);
        self.handovers.extend(other.handovers);
        self.losses.extend(other.losses);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} requests and {} handovers: {} failed and {} more took over 1 s, {} of all those outside a handover; \
             the slowest took {:.2} s; {} leases or events were lost",
            self.requests,
            self.handovers.len(),
            self.failed(),
            self.incidents.len() - self.failed(),
            self.incidents
                .iter()
                .filter(|it| !it.is_in_handover)
                .count(),
            self.slowest,
            self.losses.len(),
        )
    }
}
