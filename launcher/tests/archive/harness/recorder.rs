//! A running `record`, and the calls to etcd that etcdctl would be too slow for.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use api::{Recording, Window};
use etcd_client::{Client, GetOptions};
use tokio::runtime::Runtime;

use super::servers::curl;
use super::{Etcd, Place, Process, Signal, address, wait};

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(work)
}

/// By key: the value, the revisions of creation and of the last change, the version and the lease.
pub type Keys = BTreeMap<Vec<u8>, (Vec<u8>, [i64; 4])>;

impl Etcd<'_> {
    pub fn client(&self) -> Client {
        block_on(Client::connect([&self.url], None)).unwrap()
    }

    pub fn revision(&self) -> i64 {
        self.header("revision").as_i64().unwrap()
    }

    /// Revision 0 is the present.
    pub fn keys(&self, revision: i64) -> Keys {
        let mut client = self
            .client()
            .kv_client()
            .max_decoding_message_size(usize::MAX);
        let all = GetOptions::new().with_all_keys().with_revision(revision);
        let answer = block_on(client.get("", Some(all))).unwrap();
        let entry = |it: &etcd_client::KeyValue| {
            let facts = [
                it.create_revision(),
                it.mod_revision(),
                it.version(),
                it.lease(),
            ];
            (it.key().into(), (it.value().into(), facts))
        };
        answer.kvs().iter().map(entry).collect()
    }
}

pub struct Recorder<'a> {
    pub process: Process,
    url: String,
    place: &'a Place,
}

impl<'a> Recorder<'a> {
    /// Returns once it has caught up.
    pub fn start(place: &'a Place, etcd: &Etcd, flags: &str) -> Recorder<'a> {
        let recorder = Recorder::launch(place, etcd, flags);
        recorder.reaches(etcd.revision());
        recorder
    }

    pub fn launch(place: &'a Place, etcd: &Etcd, flags: &str) -> Recorder<'a> {
        let address = address();
        let (port, url) = (address.port(), &etcd.url);
        let line = format!("record --interval=1s --port={port} --endpoints={url} {flags}");
        let log = place.path(&format!("recorder-{port}.log"));
        Recorder {
            process: Process::serve(&mut place.launcher(&line), address, &log),
            url: format!("http://{address}{}", Recording::ROUTE),
            place,
        }
    }

    #[track_caller]
    pub fn wait(&self, what: &str, check: impl Fn(&Recording) -> bool) -> Recording {
        let mut last = Recording::default();
        wait(what, || {
            let answer = curl(self.place, &self.url).output().unwrap();
            last = serde_json::from_slice(&answer.stdout).unwrap_or_default();
            std::thread::sleep(std::time::Duration::from_millis(80));
            check(&last)
        });
        last
    }

    #[track_caller]
    pub fn reaches(&self, revision: i64) -> Window {
        let has = |it: &Recording| {
            it.window
                .as_ref()
                .is_some_and(|it| it.to_revision >= revision)
        };
        self.wait(&format!("revision {revision} in the store"), has)
            .window
            .unwrap()
    }

    pub fn stop(self) {
        self.process.signal(Signal::TERM);
        self.process.finish().text();
    }
}

impl Place {
    /// Restores, and starts etcd on the result.
    #[track_caller]
    pub fn revive(&self, minor: &str, flags: &str) -> Etcd<'_> {
        let name = format!("restored-{}", fastrand::u32(..));
        self.restore(minor, &format!("--data-dir={name} {flags}"))
            .json();
        Etcd::start(self, minor, &name)
    }

    /// The paths of the segments of the one cluster in `store`, in order.
    pub fn segments(&self) -> Vec<String> {
        let directory = format!("store/changes/{}", self.files("store/changes")[0]);
        let files = self.files(&directory).into_iter();
        files.map(|file| format!("{directory}/{file}")).collect()
    }
}
