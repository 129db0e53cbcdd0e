//! The init container's job: put the launcher and a writable hosts file where the etcd container
//! can mount them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::netconf::HOSTS_FILE;

pub fn install(directory: &Path) -> Result<()> {
    let binary = std::env::current_exe().context("finding the launcher's own binary")?;
    let (partial, target) = (
        directory.join("etcd-launcher.partial"),
        directory.join("etcd-launcher"),
    );
    fs::copy(binary, &partial)
        .and_then(|_| fs::rename(&partial, &target))
        .with_context(|| format!("writing {}", target.display()))?;

    let commands = directory.join("bin");
    let link = commands.join("etcdctl");
    if !link.is_symlink() {
        (fs::create_dir_all(&commands).and_then(|()| std::os::unix::fs::symlink(&target, &link)))
            .with_context(|| format!("writing {}", link.display()))?;
    }

    // Written in place: when a node restarts, a subPath mount may still refer to the old file.
    let hosts = directory.join("hosts");
    let seeded = fs::read(HOSTS_FILE).with_context(|| format!("reading {HOSTS_FILE}"))?;
    fs::write(&hosts, seeded).with_context(|| format!("writing {}", hosts.display()))
}
