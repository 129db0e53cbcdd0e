//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use membership::Version;

use crate::restore::deliver;
use crate::{archive, found};

const VOLUME: &str = "/var/lib/etcd";

/// Runs etcd in a StatefulSet's pod, and keeps the cluster's membership right.
#[derive(Debug, Parser)]
#[command(name = "etcd-launcher", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Copy this binary and the pod's hosts file into a volume, from an init container.
    Install {
        /// The directory that receives `etcd-launcher` and `hosts`.
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
    },
    /// Found or join the cluster, run etcd, and answer the kubelet's probes.
    Run(Box<RunOptions>),
    /// Found a new, empty cluster where there is no controller, if no pod holds data.
    Found(found::Options),
    #[command(flatten)]
    Archive(Box<archive::Command>),
    /// Send a backup to the launcher that a roster's restore order names.
    Deliver(Box<deliver::Options>),
    /// Delete the data that restores have set aside on this pod's volume.
    Release {
        /// The pod's volume.
        #[arg(long, value_name = "DIR", default_value = VOLUME)]
        volume: PathBuf,
    },
}

#[derive(Debug, Args)]
pub struct RunOptions {
    /// The pod's volume. etcd's data directory is `data` within it.
    #[arg(long, value_name = "DIR", default_value = VOLUME)]
    pub volume: PathBuf,

    /// The roster: a YAML file with at least `size`.
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/etc/etcd-launcher/roster/roster.yaml"
    )]
    pub roster: PathBuf,

    /// The controller's list of pod addresses, which spares waiting for DNS.
    #[arg(long, value_name = "FILE")]
    pub hints: Option<PathBuf>,

    /// The headless Service. Needed only where /etc/hosts lacks the pod's full name.
    #[arg(long, value_name = "NAME")]
    pub service: Option<String>,

    /// The etcd binary.
    #[arg(long, value_name = "PATH", default_value = "etcd")]
    pub etcd: PathBuf,

    /// Stop unless the etcd binary is this version.
    #[arg(long, value_name = "X.Y.Z")]
    pub etcd_version: Option<Version>,

    /// Serve clients over TLS, with tls.crt, tls.key and ca.crt from this directory.
    #[arg(long, value_name = "DIR")]
    pub client_tls: Option<PathBuf>,

    /// Whether clients must present a certificate under --client-tls.
    #[arg(long, value_enum, default_value = "required")]
    pub client_certificates: ClientCertificates,

    /// Use mutual TLS between members, with tls.crt, tls.key and ca.crt from this directory. The
    /// certificate must be valid for every member's name.
    #[arg(long, value_name = "DIR")]
    pub peer_tls: Option<PathBuf>,

    /// A directory with token.key and token.pub, a P-256 key pair for etcd's auth tokens, and
    /// optionally root-password. The launcher signs its own root token with the key.
    #[arg(long, value_name = "DIR")]
    pub auth: Option<PathBuf>,

    /// Take over the data of an etcd that ran on this volume without the launcher.
    #[arg(long)]
    pub move_in: bool,

    /// Further flags for etcd, each as --name=value.
    #[arg(last = true, value_name = "ETCD_FLAG")]
    pub etcd_flags: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ClientCertificates {
    Required,
    NotRequired,
}
