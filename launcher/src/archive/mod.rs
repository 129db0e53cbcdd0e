//! The commands that take, record, inspect and restore backups. Jobs run them, and so can anyone
//! against any etcd.

pub(crate) mod access;
pub(crate) mod answer;
mod delete;
pub(crate) mod endpoint;
mod fetch;
mod history;
mod keys;
mod limit;
mod list;
mod put_back;
mod record;
mod restore;
mod selection;
pub(crate) mod source;
mod take;
mod until;
mod verify;

use anyhow::Result;

pub(crate) use limit::Limit;
use limit::Stopped;
pub use until::Until;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Stream a snapshot of a running etcd into a store.
    Backup(take::Options),
    /// Write every change of a running etcd into a store, until stopped.
    Record(record::Options),
    /// List the complete backups in a store.
    List(list::Options),
    /// Count a backup's keys and bytes by prefix.
    Keys(keys::Options),
    /// Show the recorded changes of a key or a prefix.
    History(history::Options),
    /// Write some of a backup's keys into a running etcd.
    PutBack(put_back::Options),
    /// Turn a backup into a plain snapshot for etcdutl.
    Fetch(fetch::Options),
    /// Build the data directory of a new one-member cluster from a backup.
    Restore(restore::Options),
    /// Restore the latest that is stored, start etcd on it, and compare it with the cluster.
    Verify(verify::Options),
    /// Delete the backups and changes of a former cluster ID.
    DeleteBackups(delete::Options),
}

/// Returns what to print.
pub fn run(command: Command) -> Result<String> {
    block_on(async {
        match command {
            Command::Backup(options) => take::run(options).await,
            Command::Record(options) => record::run(options).await,
            Command::List(options) => list::run(options).await,
            Command::Keys(options) => keys::run(options).await,
            Command::History(options) => history::run(options).await,
            Command::PutBack(options) => put_back::run(options).await,
            Command::Fetch(options) => fetch::run(options).await,
            Command::Restore(options) => restore::run(options).await,
            Command::Verify(options) => verify::run(options).await,
            Command::DeleteBackups(options) => delete::run(options).await,
        }
    })
}

/// Runs a command that has a [`Limit`].
pub(crate) fn block_on(command: impl Future<Output = Result<String>>) -> Result<String> {
    let outcome = crate::runtime::block_on(command);
    // Exit code 1 would tell a Job not to try again.
    if let Err(error) = &outcome
        && let Some(Stopped::Signal(number)) = error.downcast_ref()
    {
        tracing::warn!("{error:#}");
        std::process::exit(128 + number);
    }
    outcome
}
