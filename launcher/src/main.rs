//! The `etcd-launcher` command.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use etcd_launcher::cli::{Cli, Command};
use etcd_launcher::volume::Disk;

/// The kubelet shows this file's text in the pod's status.
const TERMINATION_LOG: &str = "/dev/termination-log";

fn main() -> ExitCode {
    let mut words = std::env::args_os();
    if (words.next()).is_some_and(|name| PathBuf::from(name).ends_with("etcdctl")) {
        return aside(etcd_launcher::etcdctl(words.collect()));
    }
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() {
            leave_message(&error.to_string());
        }
        error.exit()
    });
    transport::log::init();
    let outcome = match cli.command {
        Command::Install { to } => etcd_launcher::install(&to),
        Command::Run(options) => etcd_launcher::run(*options),
        Command::Found(options) => etcd_launcher::found(options).map(tell),
        Command::Archive(command) => etcd_launcher::archive::run(*command).map(tell),
        Command::Deliver(options) => etcd_launcher::deliver(*options).map(tell),
        Command::Move(options) => etcd_launcher::move_data(*options).map(tell),
        // It runs beside a member, whose termination message is not ours to write.
        Command::Usage(options) => {
            return aside(etcd_launcher::usage(options).map(|()| ExitCode::SUCCESS));
        }
        Command::Release { volume } => release(volume),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let message = format!("{error:#}");
            tracing::error!(cause = message, "the launcher cannot go on");
            leave_message(&message);
            ExitCode::FAILURE
        }
    }
}

fn aside(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        eprintln!("Error: {error:#}");
        ExitCode::FAILURE
    })
}

fn tell(result: String) {
    leave_message(&result);
    if !result.is_empty() {
        // A reader that has seen enough, such as `head`, is no failure.
        let _ = writeln!(std::io::stdout(), "{}", result.trim_end());
    }
}

fn release(volume: PathBuf) -> anyhow::Result<()> {
    let released = Disk::new(volume).release_kept()?;
    for path in &released {
        println!("deleted {}", path.display());
    }
    if released.is_empty() {
        println!("no restore has set data aside on this volume");
    }
    Ok(())
}

/// Outside a pod there is no such file, and the message is on stderr in any case.
fn leave_message(message: &str) {
    if std::path::Path::new(TERMINATION_LOG).exists() {
        let _ = std::fs::write(TERMINATION_LOG, message);
    }
}
