//! The command line of `etcd-controller`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};
use etcd_controller::{manifests, run};

/// Runs an etcd cluster for each EtcdCluster resource. Outside a pod it uses your kubeconfig, and
/// must be able to reach pod addresses.
#[derive(Parser)]
#[command(
    name = "etcd-controller",
    version,
    args_conflicts_with_subcommands = true
)]
struct Cli {
    /// The launcher's image, for clusters that name none
    #[arg(long, value_name = "IMAGE", value_parser = image, default_value_t = manifests::image(manifests::DEFAULT_REGISTRY, "etcd-launcher"))]
    launcher_image: String,
    /// Look only at this namespace; repeat it for several [default: all]
    #[arg(long = "namespace", value_name = "NAME", value_parser = label)]
    namespaces: Vec<String>,
    /// The cluster's DNS domain [default: from /etc/resolv.conf, else cluster.local]
    #[arg(long, value_name = "DOMAIN", value_parser = domain)]
    cluster_domain: Option<String>,
    /// Serve /livez, /readyz and /metrics on this port [default: none]
    #[arg(long, value_name = "PORT")]
    probe_port: Option<u16>,
    /// Act only while holding the Lease etcd-controller in this namespace [default: always act]
    #[arg(long, value_name = "NAME", value_parser = label)]
    lease_namespace: Option<String>,
    /// How many clusters may have healthy pods replaced at the same time
    #[arg(long, value_name = "COUNT", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    concurrent_rollouts: u16,
    /// Let a serviceTemplate set externalIPs, with which its author can capture others' traffic
    #[arg(long)]
    allow_external_ips: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Write install.yaml, and its parts crds/, user-roles.yaml and deletion-protection.yaml
    Manifests {
        /// Where the two images are
        #[arg(long, value_parser = image, default_value = manifests::DEFAULT_REGISTRY)]
        registry: String,
        /// Confine the controller to this namespace, under a Role; repeat it for several. Also
        /// writes nodes.yaml, which lets it replace dead members
        #[arg(long = "namespace", value_name = "NAME", value_parser = label)]
        namespaces: Vec<String>,
        /// The namespace that the controller runs in [default: etcd-system, or if it is confined
        /// etcd-system-<the first namespace>]
        #[arg(long, value_name = "NAME", value_parser = label)]
        home: Option<String>,
        /// The directory to write to
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
}

fn label(text: &str) -> Result<String, &'static str> {
    let plain = text
        .bytes()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let valid = plain && (1..=63).contains(&text.len()) && text.trim_matches('-') == text;
    valid
        .then(|| text.into())
        .ok_or("a name is 1 to 63 of a-z, 0-9 and inner '-'")
}

fn domain(text: &str) -> Result<String, &'static str> {
    let labels: Result<Vec<_>, _> = text.trim_end_matches('.').split('.').map(label).collect();
    labels
        .map(|labels| labels.join("."))
        .map_err(|_| "a domain is names of a-z, 0-9 and '-', joined by dots")
}

fn image(text: &str) -> Result<String, &'static str> {
    let plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c));
    let valid = plain && !text.is_empty() && !text.contains("://");
    valid
        .then(|| text.into())
        .ok_or("write it as in an image reference, without a scheme or spaces")
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    match execute(Cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("etcd-controller: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn write(out: &Path, files: Vec<(String, String)>) -> anyhow::Result<()> {
    for (name, text) in files {
        let path = out.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(out))
            .with_context(|| format!("creating --out {}", out.display()))?;
        std::fs::write(&path, text).with_context(|| format!("writing {}", path.display()))?;
    }
    Ok(())
}

async fn execute(cli: Cli) -> anyhow::Result<()> {
    if let Some(Command::Manifests {
        registry,
        namespaces,
        home,
        out,
    }) = cli.command
    {
        return write(&out, manifests::files(&registry, &namespaces, home)?);
    }
    transport::log::init();
    let resolv_conf = std::fs::read("/etc/resolv.conf").unwrap_or_default();
    let domain = (cli.cluster_domain.or_else(|| run::domain_in(&resolv_conf)))
        .unwrap_or("cluster.local".into());
    run::run(run::Settings {
        launcher_image: cli.launcher_image,
        namespaces: cli.namespaces,
        domain,
        probe_port: cli.probe_port,
        lease_namespace: cli.lease_namespace,
        concurrent_rollouts: cli.concurrent_rollouts.into(),
        allows_external_ips: cli.allow_external_ips,
    })
    .await
}
