//! The command line. The doc comments here and on each verb's arguments are what `--help` prints.

use clap::{Parser, Subcommand};

use crate::cluster::Which;
use crate::flags::Flags;
use crate::output::Format;
use crate::{
    backup, backups, ctl, delete_backups, look, move_in, plan, put_back, recover, release, replace,
    report, restart, restore, rotate_ca, top,
};

/// Looks after the etcd clusters of etcd-launcher. In trouble, start with `kubectl etcd status`.
#[derive(Debug, Parser)]
#[command(name = "kubectl-etcd", bin_name = "kubectl etcd", version)]
#[command(after_help = "All of `kubectl options` are passed on to kubectl.")]
pub struct Cli {
    #[command(subcommand)]
    pub verb: Verb,
    /// Print the result for a program to read
    #[arg(short, long, global = true, value_name = "FORMAT", display_order = 100)]
    pub output: Option<Format>,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Debug, Subcommand)]
pub enum Verb {
    /// Show the members, what is wrong or awaited, and the next step
    Status(Which),
    /// Show what fills the database, who writes and reads, and how quick each member's disk is
    Top(top::Args),
    /// Show what an edit would restart, delete or interrupt, without making it
    Plan(plan::Args),
    /// Take a backup now
    Backup(backup::Args),
    /// List the backups and their schedules
    Backups(backups::Args),
    /// Count a backup's keys and bytes by prefix
    Keys(look::KeysArgs),
    /// Show when keys were changed, from a continuous backup
    History(look::HistoryArgs),
    /// Write some keys of a backup into the live cluster, and leave the others alone
    PutBack(put_back::Args),
    /// Replace all data with a backup, with that of an earlier time, or with nothing
    Restore(restore::Args),
    /// Take over the data and the clients of another, running etcd
    MoveIn(move_in::Args),
    /// Rebuild a cluster that has lost its quorum, from a surviving member
    Recover(recover::Args),
    /// Delete one member's volume and pod, so that it joins anew
    Replace(replace::Args),
    /// Restart the members, one at a time
    Restart(restart::Args),
    /// Replace the managed CAs, and every certificate under them
    RotateCa(rotate_ca::Args),
    /// Delete the old data that restores have set aside
    Release(release::Args),
    /// Delete the backups of a former cluster ID from the store
    DeleteBackups(delete_backups::Args),
    /// Run etcdctl in a healthy member
    Ctl(ctl::Args),
    /// Write status, objects, events and logs into one archive, without secrets
    Report(report::Args),
    /// Print a shell's completion script for the command kubectl-etcd
    Completion { shell: clap_complete::Shell },
}

impl Verb {
    pub fn changes_something(&self) -> bool {
        use Verb::*;
        match self {
            Backup(_) | Restore(_) | Recover(_) | Replace(_) | Restart(_) | RotateCa(_)
            | Release(_) | MoveIn(_) | PutBack(_) | DeleteBackups(_) => true,
            Status(_)
            | Top(_)
            | Plan(_)
            | Backups(_)
            | Keys(_)
            | History(_)
            | Ctl(_)
            | Report(_)
            | Completion { .. } => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use clap::CommandFactory;
    use clap::error::ErrorKind;

    use super::*;

    #[test]
    fn the_definition_is_sound() {
        Cli::command().debug_assert();
    }

    /// The words after each `kubectl etcd` in a page's shell blocks and code spans.
    fn commands(page: &str) -> Vec<Vec<String>> {
        let page = page.replace("\\\n", " ");
        let mut found = Vec::new();
        for (index, part) in page.split("```").enumerate() {
            let texts: Vec<_> = match index % 2 {
                0 => part.split('`').skip(1).step_by(2).collect(),
                _ if part.starts_with("sh\n") => part.lines().collect(),
                _ => continue,
            };
            for text in texts {
                let Some((_, rest)) = text.split_once("kubectl etcd ") else {
                    continue;
                };
                let words = shlex::split(rest).unwrap_or_else(|| panic!("bad quotes: {text}"));
                let ends = |word: &String| word.starts_with(['|', '>', '<', '&', ';']);
                found.push(words.into_iter().take_while(|word| !ends(word)).collect());
            }
        }
        found
    }

    #[test]
    fn every_command_in_the_manual_parses() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let docs = std::fs::read_dir(root.join("docs")).unwrap();
        let pages = docs.map(|entry| entry.unwrap().path());
        let (mut count, mut wrong) = (0, Vec::new());
        for path in pages.chain([root.join("README.md")]) {
            if path.extension().is_none_or(|it| it != "md") {
                continue;
            }
            for words in commands(&std::fs::read_to_string(&path).unwrap()) {
                count += 1;
                let line = ["kubectl-etcd".to_owned()].into_iter().chain(words.clone());
                let Err(error) = Cli::try_parse_from(line) else {
                    continue;
                };
                // Prose may name a verb alone.
                let fine = match error.kind() {
                    ErrorKind::MissingRequiredArgument => words.len() == 1,
                    kind => matches!(kind, ErrorKind::DisplayHelp | ErrorKind::DisplayVersion),
                };
                if !fine {
                    wrong.push(format!("{}: {words:?}: {error}", path.display()));
                }
            }
        }
        assert!(count > 10, "only {count} commands were found");
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}
