//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::options::{RunOptions, VOLUME};
use crate::restore::{deliver, moving};
use crate::{archive, found, usage};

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
        /// The directory that receives `etcd-launcher`, `hosts` and `bin/etcdctl`.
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
    /// Take in the data of another etcd, as the Jobs of a restore do.
    Move(Box<moving::Options>),
    /// Say as JSON how the member in this pod is used, for `kubectl etcd top`.
    Usage(usage::Options),
    /// Delete the data that restores have set aside on this pod's volume.
    Release {
        /// The pod's volume.
        #[arg(long, value_name = "DIR", default_value = VOLUME)]
        volume: PathBuf,
    },
}
