//! The etcd binary: how it is invoked, and whether it is one that the launcher can run.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use membership::Version;

/// etcd refuses to start when an `ETCD_*` variable shadows a flag, and Kubernetes injects such
/// variables for any Service whose name starts with `etcd`.
pub fn command(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ETCD_"))
    {
        command.env_remove(name);
    }
    // etcd would send its peers' traffic to a proxy that the platform has injected.
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
        command.env_remove(name);
    }
    command.stdin(Stdio::null());
    command
}

pub fn check(binary: &Path, expected: Option<Version>) -> Result<Version> {
    let output = command(binary).arg("--version").output().with_context(|| {
        format!("cannot run the etcd binary {binary:?}; use an etcd image, or set --etcd")
    })?;
    let (text, errors) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    // Go's runtime ends like this on a variable that it cannot parse, such as GOMEMLIMIT.
    if let Some(line) = errors.lines().find(|it| it.starts_with("fatal error: ")) {
        bail!("{binary:?} does not start: {line}");
    }
    let version: Version = (text
        .lines()
        .find_map(|line| line.strip_prefix("etcd Version:")))
    .with_context(|| format!("{binary:?} is not etcd: its --version names no etcd version"))?
    .trim()
    .parse()?;
    version.check_supported()?;
    if let Some(expected) = expected {
        ensure!(
            version == expected,
            "the image has etcd {version}, but version {expected} was asked for"
        );
    }
    Ok(version)
}
