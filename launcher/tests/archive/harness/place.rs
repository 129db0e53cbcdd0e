//! A test's directory, and the launcher's commands run in it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::etcd::{Etcd, tool};
use super::process::{Process, Ran};
use super::{stdout, url};

/// A temporary directory, in which the commands run.
pub struct Place {
    directory: tempfile::TempDir,
    /// The launcher's whole environment.
    pub environment: Vec<(&'static str, String)>,
}

impl Place {
    pub fn new() -> Place {
        Place {
            directory: tempfile::tempdir().unwrap(),
            environment: Vec::new(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn files(&self, directory: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(directory))
            .into_iter()
            .flatten();
        let mut names: Vec<_> = entries
            .flatten()
            .map(|entry| entry.file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    pub fn command(&self, program: impl AsRef<Path>, line: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(line.split_whitespace()).env_clear();
        command.current_dir(&self.directory).stdin(Stdio::null());
        command
    }

    pub fn launcher(&self, line: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_etcd-launcher"), line);
        command.envs(self.environment.clone());
        command
    }

    pub fn start(&self, line: &str) -> Process {
        let mut command = self.launcher(line);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Process::spawn(&mut command)
    }

    /// Runs the launcher.
    pub fn run(&self, line: &str) -> Ran {
        self.start(line).finish()
    }

    #[track_caller]
    pub fn backup(&self, etcd: &Etcd, flags: &str) -> Value {
        let line = format!("backup --wait=2m --endpoints={} {flags}", etcd.url);
        self.run(&line).json()
    }

    /// The URLs.
    #[track_caller]
    pub fn list(&self, flags: &str) -> Vec<String> {
        let lines = self.run(&format!("list --json {flags}")).text();
        (lines
            .lines()
            .map(|line| url(&serde_json::from_str(line).unwrap())))
        .collect()
    }

    pub fn restore(&self, minor: &str, flags: &str) -> Ran {
        let etcdutl = self.path(&format!("etcdutl-{minor}"));
        if !etcdutl.exists() {
            std::os::unix::fs::symlink(tool(minor, "etcdutl"), etcdutl).unwrap();
        }
        self.run(&format!("restore --etcdutl=./etcdutl-{minor} {flags}"))
    }

    pub fn verify(&self, etcd: &Etcd, flags: &str) -> Ran {
        let (binary, url) = (tool("3.6", "etcd"), &etcd.url);
        self.run(&format!(
            "verify --wait=2m --endpoints={url} --etcd={} {flags}",
            binary.display()
        ))
    }

    /// What etcdutl makes of a snapshot file.
    pub fn revision_of(&self, minor: &str, file: &str) -> Value {
        let line = format!("snapshot status -w json {file}");
        let status = stdout(&mut self.command(tool(minor, "etcdutl"), &line));
        serde_json::from_str::<Value>(&status).unwrap()["revision"].take()
    }
}
