//! `kubectl etcd`: looks at an EtcdCluster, and changes it through resources that a user could write.
//!
//! It reaches the API by running `kubectl`, so that every way to log in works. Each verb has a
//! module, in which the decisions and the text are pure functions.

mod backup;
mod backups;
mod change;
mod cli;
mod cluster;
mod complete;
mod controller;
mod ctl;
mod delete_backups;
mod flags;
mod job;
mod kubectl;
mod look;
mod members;
mod move_in;
mod output;
mod parallel;
mod past;
mod plan;
mod put_back;
mod recover;
mod release;
mod replace;
mod report;
mod restart;
mod restore;
mod rotate_ca;
#[cfg(test)]
mod samples;
mod status;
mod stores;
mod text;
mod top;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use cli::{Cli, Verb};
use kubectl::Kubectl;

fn main() -> ExitCode {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let outcome = if words
        .next()
        .is_some_and(|program| Path::new(&program).ends_with(complete::PROGRAM))
    {
        complete::run(&words.collect::<Vec<_>>())
    } else {
        run(Cli::parse())
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::tell(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let (kubectl, format) = (&Kubectl::new(cli.flags)?.pinned(), cli.output);
    if cli.verb.changes_something() {
        for (label, flag) in [("Context", "context"), ("Server", "server")] {
            if let Some(value) = kubectl.flags.get(flag) {
                output::tell(format!("{label}: {value}"));
            }
        }
    }
    match cli.verb {
        Verb::Status(which) => status::run(&which.find(kubectl)?, kubectl, format),
        Verb::Top(args) => top::run(&args, kubectl, format),
        Verb::Plan(args) => plan::run(&args, kubectl, format),
        Verb::Backup(args) => backup::run(&args, kubectl, format),
        Verb::Backups(args) => backups::run(&args, kubectl, format),
        Verb::Keys(args) => look::keys(&args, kubectl, format),
        Verb::History(args) => look::history(&args, kubectl, format),
        Verb::PutBack(args) => put_back::run(&args, kubectl, format),
        Verb::DeleteBackups(args) => delete_backups::run(&args, kubectl, format),
        Verb::Restore(args) => restore::run(&args, kubectl, format),
        Verb::MoveIn(args) => move_in::run(&args, kubectl, format),
        Verb::Recover(args) => recover::run(&args, kubectl, format),
        Verb::Replace(args) => replace::run(&args, kubectl, format),
        Verb::Restart(args) => restart::run(&args, kubectl, format),
        Verb::RotateCa(args) => rotate_ca::run(&args, kubectl, format),
        Verb::Release(args) => release::run(&args, kubectl, format),
        Verb::Ctl(args) => ctl::run(&args, kubectl, format),
        Verb::Report(args) => report::run(&args, kubectl, format),
        Verb::Completion { shell } => complete::script(shell),
    }
}
