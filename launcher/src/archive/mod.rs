//! The commands that take, list, fetch and restore backups. Jobs run them, and so can anyone
//! against any etcd.

mod access;
mod endpoint;
mod fetch;
mod limit;
mod list;
mod restore;
mod source;
mod take;

use anyhow::Result;

use limit::{Limit, Stopped};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Stream a snapshot of a running etcd into a store.
    Backup(take::Options),
    /// List the complete backups in a store.
    List(list::Options),
    /// Turn a backup into a plain snapshot for etcdutl.
    Fetch(fetch::Options),
    /// Build the data directory of a new one-member cluster from a backup.
    Restore(restore::Options),
}

/// Returns what to print.
pub fn run(command: Command) -> Result<String> {
    let outcome = crate::runtime::block_on(async {
        match command {
            Command::Backup(options) => take::run(options).await,
            Command::List(options) => list::run(options).await,
            Command::Fetch(options) => fetch::run(options).await,
            Command::Restore(options) => restore::run(options).await,
        }
    });

    // Exit code 1 would tell a Job not to try again.
    if let Err(error) = &outcome
        && let Some(Stopped::Signal(number)) = error.downcast_ref()
    {
        tracing::warn!("{error:#}");
        std::process::exit(128 + number);
    }
    outcome
}
