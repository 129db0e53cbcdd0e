//! The options of the `run` command.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use membership::Version;

pub const VOLUME: &str = "/var/lib/etcd";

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

    /// Relay the clients' connections to etcd, so that their requests can wait while the leader changes.
    #[arg(long)]
    pub client_gate: bool,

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
