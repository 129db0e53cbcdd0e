//! What the verbs that change something share: asking first, and following to the end.

use api::Reason;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use crate::cluster::Cluster;
use crate::controller::{self, Controller};
use crate::kubectl::Kubectl;
use crate::output::{self, Format, tell};
use crate::text;

const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
#[command(next_display_order = 50)]
pub struct Change {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Print what would be sent, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Start it, and do not wait for the end
    #[arg(long)]
    pub no_wait: bool,
    /// How long to wait for the end
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = text::parse_duration)]
    timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Waiting(String),
    Done,
    Failed(String),
}

/// Has the user type a name: at night, a reflex types y into the wrong terminal.
pub fn confirm(yes: bool, name: &str) -> Result<()> {
    if yes {
        return Ok(());
    }
    ensure!(
        io::stdin().is_terminal(),
        "there is no terminal to ask at, so nothing was changed; add --yes to go on"
    );
    write!(io::stderr(), "\nType {name} to go on: ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(
        answer.trim() == name,
        "that is not {name}; nothing was changed"
    );
    Ok(())
}

impl Change {
    pub fn confirm(&self, name: &str) -> Result<()> {
        confirm(self.yes, name)
    }

    /// Looks until it is over, and returns what was last seen. An API server that is away for a
    /// while does not end the wait.
    pub fn follow<T>(
        &self,
        cluster: &Cluster,
        look: impl FnMut() -> Result<T>,
        judge: impl Fn(&T) -> Progress,
    ) -> Result<T> {
        self.follow_every(POLL, cluster, look, judge)
    }

    pub fn follow_every<T>(
        &self,
        pause: Duration,
        cluster: &Cluster,
        mut look: impl FnMut() -> Result<T>,
        judge: impl Fn(&T) -> Progress,
    ) -> Result<T> {
        let (start, mut last) = (Instant::now(), String::new());
        loop {
            let message = match look().map(|seen| (judge(&seen), seen)) {
                Ok((Progress::Done, seen)) => return Ok(seen),
                Ok((Progress::Failed(cause), _)) => bail!(cause),
                Ok((Progress::Waiting(message), _)) => message,
                Err(error) => format!("{error:#}"),
            };
            if message != last {
                tell(format!("{:>4}s  {message}", start.elapsed().as_secs()));
                last = message;
            }
            if start.elapsed() >= self.timeout {
                let (limit, status) = (text::span(self.timeout), cluster.plugin("status", ""));
                bail!(
                    "not done after {limit}: {last}\nIt has not been called off. See:\n  {status}"
                );
            }
            std::thread::sleep(pause);
        }
    }
}

/// For `--dry-run`.
pub fn show(format: Option<Format>, value: &Value) -> Result<()> {
    output::print(&format.unwrap_or(Format::Yaml).render(value)?)
}

/// For `--no-wait`.
pub fn started(cluster: &Cluster, format: Option<Format>, sent: &Value) -> Result<()> {
    let text = format!("Started. To follow it:\n  {}", cluster.plugin("status", ""));
    output::result(format, sent, &text)
}

pub fn warn_if_unattended(cluster: &Cluster, kubectl: &Kubectl) {
    if let Controller::Down { namespace, .. } = controller::look(cluster, kubectl) {
        tell(format!(
            "warning: the controller in {namespace} is down. Status is stale, and nothing happens \
             until it is back."
        ));
    }
}

/// For what waits for new pods. These reasons hold every rollout back until the spec is edited.
pub fn rollout(cluster: &Cluster, is_through: bool) -> Progress {
    let held = [
        Reason::ConfigRefused,
        Reason::TemplateRefused,
        Reason::VersionRefused,
    ];
    if is_through && cluster.is_ready() {
        Progress::Done
    } else if cluster.is_observed() && held.map(Some).contains(&cluster.reason("Degraded")) {
        let cause = cluster.awaited();
        Progress::Failed(format!(
            "the pods stay as they are until the spec is mended: {cause}"
        ))
    } else {
        Progress::Waiting(cluster.awaited())
    }
}

/// What a restart of each member costs a small cluster.
pub fn outage(cluster: &Cluster) -> Option<String> {
    let size = cluster.spec().cluster_size;
    (size < 3).then(|| format!("At size {size}, the cluster does not serve while a pod restarts."))
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;
    use crate::samples;

    fn within(seconds: u64) -> Change {
        Change {
            yes: true,
            dry_run: false,
            no_wait: false,
            timeout: Duration::from_secs(seconds),
        }
    }

    #[test]
    fn a_failed_look_is_repeated() {
        let mut looks = vec![Ok(7), Err(anyhow!("the server is away"))];
        let look = || looks.pop().unwrap();
        let seen = within(600).follow(&samples::healthy(), look, |_| Progress::Done);
        assert_eq!(seen.unwrap(), 7);
    }

    #[test]
    fn a_timeout_names_what_was_awaited() {
        let waiting = |_: &()| Progress::Waiting("no node has room".into());
        let error = within(0).follow(&samples::healthy(), || Ok(()), waiting);
        let error = error.unwrap_err().to_string();
        assert!(error.starts_with("not done after 0s: no node has room"));
    }

    #[test]
    fn a_rollout_is_done_only_once_ready_and_fails_when_held() {
        assert_eq!(rollout(&samples::healthy(), true), Progress::Done);
        assert_ne!(rollout(&samples::healthy(), false), Progress::Done);
        let mut edited = samples::healthy();
        edited.object.metadata.generation = Some(2);
        assert_ne!(rollout(&edited, true), Progress::Done);
        let held = rollout(&samples::degraded("ConfigRefused", true), false);
        assert!(matches!(held, Progress::Failed(cause) if cause.contains("ConfigRefused")));
    }
}
