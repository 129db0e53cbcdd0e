//! Processes, addresses and files that belong to one test.

mod etcd;
mod place;
mod process;
mod recorder;
mod relay;
mod servers;
mod tls;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use etcd::Etcd;
pub use place::Place;
use process::Process;
pub use recorder::{Recorder, block_on};
pub use relay::{Gate, relay};
pub use rustix::process::Signal;
use serde_json::Value;
pub use servers::{Azurite, Minio, SECRET};
pub use tls::certificates;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/archive/fixtures");

/// An address that no other test uses: the IP is this process's own.
pub fn address() -> SocketAddr {
    static PORT: AtomicU16 = AtomicU16::new(21000);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let ip = Ipv4Addr::new(127, 100 + high, middle, low);
    (ip, PORT.fetch_add(1, Ordering::Relaxed)).into()
}

#[track_caller]
pub fn wait(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed().as_secs() < 120, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn url(result: &Value) -> String {
    result["url"].as_str().unwrap().to_owned()
}
