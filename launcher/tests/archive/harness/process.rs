//! A process that a test has started, and how it ended.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Output};

use serde_json::Value;

use super::{SECRET, Signal, wait};

/// It is killed when dropped.
pub struct Process(Option<Child>);

impl Process {
    pub fn spawn(command: &mut Command) -> Process {
        Process(Some(command.spawn().unwrap()))
    }

    /// Returns once it listens.
    pub fn serve(command: &mut Command, address: SocketAddr, log: &Path) -> Process {
        let file = std::fs::File::create(log).unwrap();
        command.stdout(file.try_clone().unwrap()).stderr(file);
        let mut child = command.spawn().unwrap();
        wait("a server to listen", || {
            let log = || std::fs::read_to_string(log).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "it ended: {}", log());
            TcpStream::connect(address).is_ok()
        });
        Process(Some(child))
    }

    pub fn signal(&self, signal: Signal) {
        let pid = rustix::process::Pid::from_child(self.0.as_ref().unwrap());
        rustix::process::kill_process(pid, signal).unwrap();
    }

    /// The most memory that it has held, in MiB.
    pub fn peak(&self) -> u64 {
        let path = format!("/proc/{}/status", self.0.as_ref().unwrap().id());
        let status = std::fs::read_to_string(path).unwrap();
        let kib = |name| {
            let mut words = status.split_whitespace().skip_while(|it| *it != name);
            words.nth(1).unwrap().parse::<u64>().unwrap()
        };
        // Without its own code, of which a test's build has much.
        (kib("VmHWM:") - kib("RssFile:")) >> 10
    }

    /// Returns once every thread stands still.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let threads = format!("/proc/{}/task", self.0.as_ref().unwrap().id());
        wait("a process to freeze", || {
            std::fs::read_dir(&threads).unwrap().all(|thread| {
                let stat = std::fs::read_to_string(thread.unwrap().path().join("stat"));
                stat.ok().is_none_or(|stat| stat.contains(") T "))
            })
        });
    }

    pub fn finish(mut self) -> Ran {
        Ran(self.0.take().unwrap().wait_with_output().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

pub struct Ran(pub Output);

impl Ran {
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into_owned()
    }

    #[track_caller]
    pub fn text(&self) -> String {
        assert!(self.0.status.success(), "{}", self.log());
        String::from_utf8_lossy(&self.0.stdout).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Exit code 2 is for the command line itself.
    #[track_caller]
    pub fn fails_with(&self, words: &str) {
        let log = self.log();
        assert!(matches!(self.0.status.code(), Some(1 | 2)), "{:?}", self.0);
        assert!(log.contains(words), "{words:?} is not in: {log}");
        assert!(!log.contains(SECRET), "a secret is in: {log}");
    }
}
