//! A launcher with what a kubelet would give it: a network, a hostname, its files and a volume.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use e2e::{Process, wait};
use membership::Ordinal;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::network;
use crate::sandbox::output_of;

pub const SIZE: u8 = 3;
pub const SUBDOMAIN: &str = "demo-members.default.svc.cluster.local";

/// It waits for its network, and then becomes the launcher, under the same process ID.
const ENTRY: &str = r#"read -r name
echo "$name" >/proc/sys/kernel/hostname
mount --bind "$name/hosts" /etc/hosts
mount --bind "$name/resolv.conf" /etc/resolv.conf
exec bin/etcd-launcher run --volume="$name/volume" "$@""#;

/// The controller's, and a slower heartbeat, which saves CPU on a machine that has other work.
const FLAGS: [&str; 9] = [
    "--etcd=bin/etcd",
    "--roster=roster.yaml",
    "--hints=hints.yaml",
    "--auth=secrets/auth",
    "--client-tls=secrets/client",
    "--peer-tls=secrets/peer",
    "--",
    "--heartbeat-interval=250",
    "--election-timeout=1250",
];

pub fn ordinals() -> impl Iterator<Item = Ordinal> {
    Ordinal::below(SIZE)
}

pub fn name(pod: Ordinal) -> String {
    format!("demo-{pod}")
}

pub fn fqdn(pod: Ordinal) -> String {
    format!("{}.{SUBDOMAIN}", name(pod))
}

pub struct Pod {
    pub ordinal: Ordinal,
    pub launcher: Process,
    pub volume: PathBuf,
}

impl Pod {
    pub async fn start(directory: &Path, ordinal: Ordinal) -> Result<(Pod, Child)> {
        let name = name(ordinal);
        let home = directory.join(&name);
        let volume = home.join("volume");
        fs::create_dir_all(&volume)?;
        // In memory, so that other work on the machine's disk causes no elections.
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", "size=1g", "volume"]);
        output_of(mount.arg(&volume)).await?;
        write_name_files(&home, ordinal)?;

        let log = File::create(home.join("log"))?;
        let mut child = Command::new("unshare")
            .args(["--net", "--uts", "--mount", "--propagation=slave"])
            .args(["sh", "-ec", ENTRY, "sh"])
            .args(FLAGS)
            .current_dir(directory)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let pid = child.id().context("unshare has ended")?.try_into()?;
        let launcher = Process { pid };
        wait(&format!("the namespaces of {name}"), async || {
            ensure!(launcher.status("Name")? == "sh", "unshare is not done");
            Ok(())
        })
        .await?;
        network::plug_in(ordinal, launcher).await?;
        let mut input = child.stdin.take().context("the pod has no input")?;
        input.write_all(format!("{name}\n").as_bytes()).await?;
        let pod = Pod {
            ordinal,
            launcher,
            volume,
        };
        Ok((pod, child))
    }

    /// The launcher's child; an error if it has none now.
    pub fn etcd(&self) -> Result<Process> {
        let parent = self.launcher.pid.to_string();
        Process::all()?
            .find(|it| it.status("PPid").is_ok_and(|it| it == parent) && it.is_alive())
            .with_context(|| format!("no etcd runs in {}", name(self.ordinal)))
    }
}

fn write_name_files(home: &Path, pod: Ordinal) -> Result<()> {
    let (address, fqdn, name) = (network::address(pod), fqdn(pod), name(pod));
    let hosts = format!("127.0.0.1\tlocalhost\n{address}\t{fqdn}\t{name}\n");
    fs::write(home.join("hosts"), hosts)?;
    let resolv = format!(
        "search default.svc.cluster.local svc.cluster.local cluster.local\n\
         nameserver {}\noptions ndots:5\n",
        network::HUB
    );
    Ok(fs::write(home.join("resolv.conf"), resolv)?)
}
