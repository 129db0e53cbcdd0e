//! `make endurance`: three launchers live through an hour of faults, and their memory, threads and
//! open files must stay flat.

mod bad_clients;
mod cluster;
mod dns;
mod flatness;
mod inject;
mod network;
mod pod;
mod probes;
mod run;
mod sandbox;
mod schedule;
mod secrets;
mod table;
mod usage;
mod writer;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

/// Keeps three launchers under repeated faults, and checks that they leak nothing. It needs root,
/// and no lab. Run it with `scripts/endurance`.
#[derive(Parser)]
struct Options {
    /// How long the faults go on
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=1440))]
    minutes: u64,
    /// Replays the schedule of an earlier run [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// The launcher's binary
    #[arg(long, value_name = "PATH", default_value = "dist/bin/etcd-launcher")]
    launcher: PathBuf,
    /// etcd's binary
    #[arg(long, value_name = "PATH")]
    etcd: PathBuf,
    /// The run's directory, given to the copy of this program that runs in the sandbox
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
}

impl Options {
    fn length(&self) -> Duration {
        Duration::from_secs(self.minutes * 60)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let Some(directory) = &options.inside else {
        return sandbox::host(&options).await;
    };
    sandbox::settle_in()?;
    let seed = (options.seed).unwrap_or_else(|| fastrand::u64(..1_000_000_000));
    let minutes = options.minutes;
    println!("To replay this schedule: make endurance ARGS='--minutes {minutes} --seed {seed}'");
    run::run(directory, options.length(), seed).await?;
    Ok(ExitCode::SUCCESS)
}
