//! Runs the plugin from a PATH, with or without a terminal.

use std::collections::BTreeMap;
use std::process::Stdio;

use e2e::prelude::*;
use tokio::io::AsyncWriteExt;

/// The plugin on a PATH, under both of its names.
pub struct Plugin {
    directory: tempfile::TempDir,
    namespace: String,
}

pub struct Ran {
    code: Option<i32>,
    stdout: String,
    /// stdout and stderr.
    said: String,
}

impl Ran {
    /// Fails unless it ended with this code and said all of these.
    pub fn expect(self, code: i32, words: &[&str]) -> Result<String> {
        ensure!(
            self.code == Some(code) && words.iter().all(|word| self.said.contains(word)),
            "expected the code {code} and {words:?}, but got {:?} and:\n{}",
            self.code,
            self.said
        );
        Ok(self.stdout)
    }
}

impl Plugin {
    pub fn new(test: &Test) -> Result<Self> {
        let binary = std::env::current_exe()?.with_file_name("../kubectl-etcd");
        let binary = (binary.canonicalize())
            .context("run `cargo build --workspace --bin kubectl-etcd` first")?;
        let directory = tempfile::tempdir()?;
        for name in ["kubectl-etcd", "kubectl_complete-etcd"] {
            std::os::unix::fs::symlink(&binary, directory.path().join(name))?;
        }
        let namespace = test.namespace.clone();
        Ok(Self {
            directory,
            namespace,
        })
    }

    async fn spawn(&self, command: &[&str], input: &str) -> Result<Ran> {
        let path = format!(
            "{}:{}",
            self.directory.path().display(),
            std::env::var("PATH")?
        );
        let mut child = tokio::process::Command::new(command[0])
            .args(&command[1..])
            .env("PATH", path)
            .env("SHELL", "/bin/sh")
            .current_dir(&self.directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut stdin = child.stdin.take().context("no stdin")?;
        stdin.write_all(input.as_bytes()).await.ok();
        drop(stdin);
        let output = child.wait_with_output().await?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        Ok(Ran {
            code: output.status.code(),
            said: format!("{}{stdout}", String::from_utf8_lossy(&output.stderr)),
            stdout,
        })
    }

    /// Runs a line of shell.
    pub async fn shell(&self, line: &str) -> Result<Ran> {
        self.spawn(&["bash", "-c", line], "").await
    }

    /// Runs a line of shell at a terminal, and types the answer.
    pub async fn answering(&self, line: &str, answer: &str) -> Result<Ran> {
        let terminal = [
            "script",
            "--quiet",
            "--return",
            "--command",
            line,
            "/dev/null",
        ];
        self.spawn(&terminal, &format!("{answer}\n")).await
    }

    /// The long timeouts are for a starved machine, on which an exec can take seconds.
    pub fn line(&self, words: &str) -> String {
        let words = words.replace(" -- ", " -- --dial-timeout=60s --command-timeout=60s ");
        format!(
            "kubectl etcd -n {} --request-timeout=60s {words}",
            self.namespace
        )
    }

    pub async fn ok(&self, words: &str, said: &[&str]) -> Result<String> {
        self.shell(&self.line(words)).await?.expect(0, said)
    }

    pub async fn fails(&self, words: &str, said: &[&str]) -> Result<()> {
        self.shell(&self.line(words))
            .await?
            .expect(1, said)
            .map(drop)
    }

    pub async fn json(&self, words: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.ok(&format!("{words} -o json"), &[]).await?,
        )?)
    }

    pub async fn value(&self, key: &str) -> Result<String> {
        let get = format!("ctl -- get {key} --print-value-only");
        Ok(self.ok(&get, &[]).await?.trim().into())
    }

    /// Waits until `status` says all of these, and returns the last command that it suggests.
    pub async fn wait_status(&self, words: &[&str]) -> Result<String> {
        let page = wait("kubectl etcd status", async || {
            self.ok("status", words).await
        })
        .await?;
        Ok(page.lines().last().unwrap_or_default().trim().into())
    }

    /// Writes a report, and returns its files.
    pub async fn report(&self, flags: &str) -> Result<BTreeMap<String, String>> {
        let result = self.json(&format!("report {flags}")).await?;
        let unpacked = tempfile::tempdir()?;
        let (file, to) = (&result["file"], unpacked.path().display());
        let unpack = format!("tar -xzf {file} --strip-components=1 -C {to} && rm {file}");
        self.shell(&unpack).await?.expect(0, &[])?;
        let names: Vec<String> = serde_json::from_value(result["contents"].clone())?;
        let read = |name: String| {
            Ok((
                name.clone(),
                std::fs::read_to_string(unpacked.path().join(name))?,
            ))
        };
        names.into_iter().map(read).collect()
    }
}
