//! A real etcd of each tested minor version.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use serde_json::Value;

use super::servers::curl;
use super::{Place, Process, Signal, address, repository, stdout, wait};

/// One of etcd's three programs. They are built on first use.
pub fn tool(minor: &str, name: &str) -> PathBuf {
    static BUILDING: Mutex<()> = Mutex::new(());
    let module =
        std::fs::read_to_string(repository(&format!("tests/etcd/{minor}/go.mod"))).unwrap();
    let (_, rest) = module.split_once("go.etcd.io/etcd/server/v3 v").unwrap();
    let version = rest.split_whitespace().next().unwrap();
    let cache = (std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()))
        .map_or_else(|| std::env::home_dir().unwrap().join(".cache"), Into::into);
    let path = cache.join(format!("etcd-launcher/etcd-v{version}/{name}"));
    let _alone = BUILDING.lock();
    if !path.exists() {
        stdout(Command::new(repository("scripts/etcd-images")).arg(minor));
    }
    path
}

pub struct Etcd<'a> {
    pub address: SocketAddr,
    pub url: String,
    pub process: Process,
    /// For etcdctl.
    pub flags: String,
    place: &'a Place,
}

impl<'a> Etcd<'a> {
    /// A cluster of one, new or on the data that is in the directory `name`.
    pub fn start(place: &'a Place, minor: &str, name: &str) -> Etcd<'a> {
        Etcd::launch(place, minor, name, address(), "").ready()
    }

    pub fn cluster(place: &'a Place) -> Vec<Etcd<'a>> {
        let members = ["a", "b", "c"].map(|name| (name, address()));
        let all = members.map(|(name, peer)| format!("{name}=http://{peer}"));
        let flags = format!("--initial-cluster={}", all.join(","));
        let members = members.map(|(name, peer)| Etcd::launch(place, "3.6", name, peer, &flags));
        members.map(Etcd::ready).into()
    }

    /// It does not wait until etcd serves.
    pub fn launch(
        place: &'a Place,
        minor: &str,
        name: &str,
        peer: SocketAddr,
        flags: &str,
    ) -> Etcd<'a> {
        Etcd::launch_at(place, minor, name, [address(), peer], flags)
    }

    pub fn launch_at(
        place: &'a Place,
        minor: &str,
        name: &str,
        [address, peer]: [SocketAddr; 2],
        flags: &str,
    ) -> Etcd<'a> {
        let tls = flags.contains("--cert-file");
        let url = format!("{}://{address}", if tls { "https" } else { "http" });
        // A lone member need not wait for anyone before it elects itself.
        let timing = match flags.contains("--initial-cluster") {
            true => "",
            false => "--heartbeat-interval=10 --election-timeout=100",
        };
        let line = format!(
            "--name={name} --data-dir={name} --unsafe-no-fsync {timing} {flags} \
             --listen-client-urls={url} --advertise-client-urls={url} \
             --listen-peer-urls=http://{peer} --initial-advertise-peer-urls=http://{peer}"
        );
        let mut command = place.command(tool(minor, "etcd"), &line);
        Etcd {
            process: Process::serve(&mut command, address, &place.path(&format!("{name}.log"))),
            address,
            url,
            flags: String::new(),
            place,
        }
    }

    pub fn ready(self) -> Etcd<'a> {
        wait("etcd to serve", || self.succeeds("get any"));
        self
    }

    pub fn etcdctl(&self, line: &str) -> Command {
        let (url, flags) = (&self.url, &self.flags);
        let line =
            format!("--endpoints={url} --dial-timeout=1m --command-timeout=1m {flags} {line}");
        self.place.command(tool("3.6", "etcdctl"), &line)
    }

    pub fn succeeds(&self, line: &str) -> bool {
        self.etcdctl(line).output().unwrap().status.success()
    }

    #[track_caller]
    pub fn ctl(&self, line: &str) -> String {
        stdout(&mut self.etcdctl(line))
    }

    pub fn get(&self, key: &str) -> String {
        self.ctl(&format!("get --print-value-only {key}"))
    }

    /// `revision` or `cluster_id`.
    pub fn header(&self, field: &str) -> Value {
        serde_json::from_str::<Value>(&self.ctl("get any -w json")).unwrap()["header"][field].take()
    }

    /// A put can be lost to an election, and is then repeated.
    pub fn put(&self, key: &str, value: &[u8]) {
        self.place.write("value", value);
        wait("a put", || {
            let value = File::open(self.place.path("value")).unwrap();
            let put = self.etcdctl(&format!("put {key}")).stdin(value).output();
            put.unwrap().status.success()
        });
    }

    /// Values that do not compress, so that the object is as large.
    pub fn fill(&self, mebibytes: u64) {
        let mut value = vec![0; 1 << 20];
        for index in 0..mebibytes {
            fastrand::Rng::with_seed(index << 32).fill(&mut value);
            self.put(&format!("large/{index}"), &value);
        }
    }

    /// A new cluster records its version a moment after it has begun to serve.
    pub fn wait_for_version(&self, minor: &str) {
        wait("the cluster's version", || {
            let answer = stdout(&mut curl(self.place, &format!("{}/version", self.url)));
            answer.contains(&format!(r#""etcdcluster":"{minor}.0""#))
        });
    }

    pub fn stop(self) {
        self.process.signal(Signal::TERM);
        self.process.finish();
    }
}
