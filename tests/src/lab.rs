//! Where the lab is, and running commands in it.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// The lab's control script.
pub const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/lab");
/// The root of the repository.
const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// The tested etcd releases, oldest first.
pub const ETCD_VERSIONS: [&str; 3] = ["3.5.36", "3.6.17", "3.7.4"];
/// The release that a cluster gets when its spec names none.
pub const DEFAULT_ETCD: &str = ETCD_VERSIONS[1];

const COMMAND_DEADLINE: Duration = Duration::from_secs(180);

/// Fails outside the lab's network, where its addresses would lead somewhere else.
pub fn ensure_inside() -> Result<()> {
    use std::os::unix::fs::MetadataExt;
    let id = |path| std::fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
    let hub = id("/run/netns/lab-hub");
    ensure!(
        hub.is_some() && hub == id("/proc/self/ns/net") && std::env::var_os("LAB_DIR").is_some(),
        "this runs only inside the lab: use `make e2e`, or `tests/lab/lab run`"
    );
    Ok(())
}

/// The lab's state directory.
pub fn dir() -> PathBuf {
    std::env::var_os("LAB_DIR").unwrap_or_default().into()
}

/// The cluster's DNS domain.
pub fn domain() -> String {
    std::env::var("LAB_DOMAIN").unwrap_or_default()
}

/// `ipv4`, `ipv6` or `dual`.
pub fn ip_family() -> String {
    std::env::var("LAB_IP").unwrap_or_default()
}

/// A file of the repository.
pub fn file(path: &str) -> PathBuf {
    Path::new(REPOSITORY).join(path)
}

/// The name of etcd's image at a version.
pub fn etcd_image(version: &str) -> String {
    format!("gcr.io/etcd-development/etcd:v{version}")
}

/// The name of the launcher's image in the lab.
pub fn launcher_image() -> String {
    format!("localhost/etcd-launcher:{}", env!("CARGO_PKG_VERSION"))
}

/// Runs a command and returns its output. An error quotes what it wrote to stderr.
pub async fn run(program: &str, args: &[&str]) -> Result<String> {
    run_with_input(program, args, "").await
}

/// As [`run`], with text on the command's standard input.
pub async fn run_with_input(program: &str, args: &[&str], input: &str) -> Result<String> {
    let line = format!("{program} {}", args.join(" "));
    let mut child = Command::new(program)
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("starting `{line}`"))?;
    let mut stdin = child.stdin.take().context("no stdin")?;
    // A command that exits without reading explains itself better than the broken pipe would.
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let both = async { tokio::join!(feed, child.wait_with_output()).1 };
    let output = tokio::time::timeout(COMMAND_DEADLINE, both)
        .await
        .with_context(|| format!("`{line}` did not end"))??;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{line}` failed: {stderr}{stdout}");
    Ok(stdout.into_owned())
}

/// Runs kubectl as the lab's administrator.
pub async fn kubectl(args: &[&str]) -> Result<String> {
    run("kubectl", args).await
}
