//! Runs kubectl, with the user's options and a deadline.

use std::io::{self, IsTerminal, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::flags::Flags;
use crate::text;

const USUAL: Duration = Duration::from_secs(30);
/// For what we can do without, such as the answer of a member whose node may be dead.
const BRIEF: Duration = Duration::from_secs(5);
const LONG: Duration = Duration::from_secs(330);
/// The first call at a terminal may have the user log in.
const LOGIN: Duration = Duration::from_secs(180);
/// After this long, such a call's stderr is shown, because it may hold a prompt.
const QUIET: Duration = Duration::from_secs(2);

pub struct Kubectl {
    pub flags: Flags,
    /// From `--request-timeout`. We add no such flag ourselves: with one, kubectl in a pod no
    /// longer finds its service account.
    patience: Option<Duration>,
    has_called: AtomicBool,
}

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

impl Kubectl {
    pub fn new(flags: Flags) -> Result<Self> {
        let given = flags.get("request-timeout").map(text::parse_duration);
        let given = (given.transpose()).map_err(|error| anyhow!("--request-timeout: {error}"))?;
        Ok(Self {
            // kubectl gets the time to give up first, and to say why.
            patience: (given.filter(|it| !it.is_zero())).map(|it| it + Duration::from_secs(2)),
            flags,
            has_called: AtomicBool::new(false),
        })
    }

    /// A switch of context in another terminal must not move a command that is under way.
    pub fn pinned(mut self) -> Self {
        // In a pod there is no context.
        if self.flags.get("context").is_none()
            && let Ok(context) = self.call(&["config", "current-context"], Input::None, USUAL)
        {
            self.flags.set("context", context.trim());
        }
        self
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("kubectl");
        command.args(self.flags.words()).args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Result<String> {
        let first = !self.has_called.swap(true, Ordering::Relaxed);
        if first && io::stdin().is_terminal() {
            return self.call(args, Input::Terminal, LOGIN);
        }
        self.call(args, Input::None, USUAL)
    }

    pub fn run_briefly(&self, args: &[&str]) -> Result<String> {
        self.call(args, Input::None, BRIEF)
    }

    pub fn run_with_stdin(&self, args: &[&str]) -> Result<String> {
        self.call(args, Input::Terminal, LOGIN)
    }

    /// A warning, such as of an unknown field, is a failure.
    pub fn run_strictly(&self, args: &[&str]) -> Result<String> {
        self.call(
            &[args, &["--warnings-as-errors"]].concat(),
            Input::None,
            USUAL,
        )
    }

    /// For a long command in a pod, whose stderr is shown as it comes.
    pub fn run_with_progress(&self, args: &[&str]) -> Result<String> {
        finish(self.spawn(args, Stdio::null())?, QUIET, LONG)
    }

    /// For a command that reads `--filename=-`.
    pub fn send(&self, args: &[&str], body: &Value) -> Result<String> {
        let args = [args, &["--filename=-"]].concat();
        self.call(&args, Input::Text(body.to_string()), USUAL)
    }

    pub fn list<T: DeserializeOwned>(&self, args: &[&str]) -> Result<Vec<T>> {
        items(&self.run(&[&["get", "--output=json"], args].concat())?)
    }

    pub fn get<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Option<T>> {
        let json = self.run(&["get", "--output=json", "--ignore-not-found", kind, name])?;
        (!json.trim().is_empty()).then(|| parse(&json)).transpose()
    }

    fn spawn(&self, args: &[&str], stdin: Stdio) -> Result<Child> {
        (self.command(args).stdin(stdin))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot run kubectl, which must be on the PATH")
    }

    fn call(&self, args: &[&str], input: Input, limit: Duration) -> Result<String> {
        let limit = self.patience.unwrap_or(limit);
        let (stdin, quiet) = match input {
            Input::None => (Stdio::null(), limit),
            Input::Terminal => (Stdio::inherit(), QUIET),
            Input::Text(_) => (Stdio::piped(), limit),
        };
        let quiet = self.flags.get("v").map_or(quiet, |_| Duration::ZERO);
        let mut child = self.spawn(args, stdin)?;
        if let (Input::Text(text), Some(mut stdin)) = (input, child.stdin.take()) {
            // A kubectl that exits without reading says why.
            thread::spawn(move || stdin.write_all(text.as_bytes()).ok());
        }
        finish(child, quiet, limit)
    }
}

enum Input {
    None,
    Terminal,
    Text(String),
}

enum Heard {
    Stdout(Vec<u8>),
    SomeStderr(Vec<u8>),
}

fn listen(child: &mut Child) -> Receiver<Heard> {
    let (sender, heard) = mpsc::channel();
    if let Some(mut stdout) = child.stdout.take() {
        let sender = sender.clone();
        thread::spawn(move || {
            let mut all = Vec::new();
            stdout.read_to_end(&mut all).ok();
            sender.send(Heard::Stdout(all)).ok();
        });
    }
    if let Some(mut stderr) = child.stderr.take() {
        thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = stderr.read(&mut chunk) {
                sender.send(Heard::SomeStderr(chunk[..count].to_vec())).ok();
            }
        });
    }
    heard
}

/// Success does not wait for the end of stderr: a browser that a login has opened may hold it.
fn finish(mut child: Child, quiet: Duration, limit: Duration) -> Result<String> {
    let (start, heard) = (Instant::now(), listen(&mut child));
    let (mut stdout, mut stderr, mut shown) = (None, Vec::new(), 0);
    let mut has_ended = false;
    while start.elapsed() < limit {
        if let Some(stdout) = &stdout
            && let Some(status) = child.try_wait()?
        {
            if status.success() {
                return Ok(String::from_utf8_lossy(Vec::as_slice(stdout)).into_owned());
            }
            if has_ended {
                let cause = cause(&String::from_utf8_lossy(&stderr));
                bail!(cause.unwrap_or(format!("kubectl failed with {status}")));
            }
        }
        let pause = Duration::from_millis(if stdout.is_some() { 2 } else { 50 });
        match heard.recv_timeout(pause) {
            Ok(Heard::Stdout(all)) => stdout = Some(all),
            Ok(Heard::SomeStderr(chunk)) => stderr.extend(chunk),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                has_ended = true;
                thread::sleep(pause);
            }
        }
        if start.elapsed() >= quiet {
            io::stderr().write_all(&stderr[shown..]).ok();
            shown = stderr.len();
        }
    }
    child.kill().ok();
    child.wait().ok();
    let cause = cause(&String::from_utf8_lossy(&stderr));
    let cause = cause.map(|it| format!(": {it}")).unwrap_or_default();
    bail!("no answer within {}{cause}", text::span(limit))
}

/// What kubectl and a command in a pod have said, without their log lines if there is more.
fn cause(stderr: &str) -> Option<String> {
    let lines = || stderr.lines().map(str::trim).filter(|it| !it.is_empty());
    let is_log = |line: &str| {
        let date = line.get(1..5).unwrap_or_default();
        (line.starts_with(['I', 'W', 'E']) && date.parse::<u16>().is_ok())
            || line.starts_with("{\"level\"")
            || line.starts_with("command terminated with exit code")
    };
    let said: Vec<_> = lines()
        .filter(|line| !is_log(line))
        .map(|line| line.trim_start_matches("error: "))
        .collect();
    if said.is_empty() {
        return lines().next_back().map(str::to_owned);
    }
    Some(said.join("\n"))
}

pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).context("cannot read the answer; is this plugin too old?")
}

pub fn items<T: DeserializeOwned>(json: &str) -> Result<Vec<T>> {
    Ok(parse::<List<T>>(json)?.items)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, limit: Duration) -> Result<String> {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        finish(child.spawn()?, limit, limit)
    }

    #[test]
    fn a_call_gives_its_output_or_its_cause() {
        assert_eq!(shell("echo out; echo note >&2", USUAL).unwrap(), "out\n");
        let error = shell("echo 'error: no such thing' >&2; exit 1", USUAL).unwrap_err();
        assert_eq!(error.to_string(), "no such thing");
    }

    #[test]
    fn a_call_that_hangs_is_ended() {
        let error = shell("exec sleep 600", Duration::from_secs(1)).unwrap_err();
        assert_eq!(error.to_string(), "no answer within 1s");
    }

    #[test]
    fn log_lines_are_the_cause_only_if_nothing_else_is_said() {
        let log = "E0102 03:04:05.6 7 memcache.go:265] cannot list groups";
        let refused = "The connection to the server was refused";
        assert_eq!(cause(&format!("{log}\n{refused}\n")).unwrap(), refused);
        assert_eq!(cause(log).unwrap(), log);
        assert_eq!(cause("\n"), None);
    }
}
