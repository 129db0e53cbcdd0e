//! The clients of a fault run. They use any pod, ready or not, since a member that is cut off or
//! removed is the likeliest to give a wrong answer.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_client::{
    Client, Compare, CompareOp, GetOptions, KeyValue, Txn, TxnOp, TxnOpResponse, WatchOptions,
};
use kube::ResourceExt;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::history::{Answer, Call, Event, Held, History, Request, Value};
use crate::pods::ip_of;
use crate::watch::lock;
use crate::{Cluster, call, wait};

const CALLERS: usize = 4;
const WATCHERS: usize = 2;
const PAUSE: Duration = Duration::from_millis(100);
const DEADLINE: Duration = Duration::from_millis(700);
/// A member that is cut off keeps a watch open and silent.
const WATCH_SILENCE: Duration = Duration::from_secs(3);
/// Few keys make calls collide. Moving on to others keeps the history of each one short.
const KEYS_AT_ONCE: u64 = 2;
const CALLS_BEFORE_NEW_KEYS: u64 = 500;
/// So that every member has clients, also one that has just come back.
const CALLS_ON_A_CONNECTION: usize = 50;

struct Shared {
    cluster: Cluster,
    prefix: String,
    start: Instant,
    last_value: AtomicU64,
    acknowledged: AtomicU64,
    stopping: AtomicBool,
    history: Mutex<History>,
}

/// They run until finished or dropped.
pub struct Clients {
    shared: Arc<Shared>,
    callers: JoinSet<()>,
    _watchers: JoinSet<()>,
}

impl Clients {
    /// No key may have this prefix yet.
    pub async fn start(cluster: &Cluster, prefix: String, others_write: bool) -> Result<Self> {
        let history = History {
            first_revision: revision(cluster).await? + 1,
            others_write,
            watches: vec![Vec::new(); WATCHERS],
            ..History::default()
        };
        let shared = Arc::new(Shared {
            cluster: cluster.clone(),
            prefix,
            start: Instant::now(),
            last_value: AtomicU64::new(0),
            acknowledged: AtomicU64::new(0),
            stopping: AtomicBool::new(false),
            history: Mutex::new(history),
        });
        let clients = Self {
            callers: (0..CALLERS)
                .map(|_| shared.clone().keep_calling())
                .collect(),
            _watchers: (0..WATCHERS)
                .map(|it| shared.clone().keep_watching(it))
                .collect(),
            shared,
        };
        clients.wait_for_a_write().await?;
        Ok(clients)
    }

    pub async fn wait_for_a_write(&self) -> Result<()> {
        let before = self.shared.acknowledged.load(Relaxed);
        wait("an acknowledged write", async || {
            ensure!(
                self.shared.acknowledged.load(Relaxed) > before,
                "there is none"
            );
            Ok(())
        })
        .await
    }

    /// Stops the calls, lets the watches catch up, and reads what each of `size` voters holds.
    pub async fn finish(self, cluster: &Cluster, size: usize) -> Result<History> {
        self.shared.stopping.store(true, Relaxed);
        self.callers.join_all().await;
        // A write that timed out may still land, so the end is read at a fixed revision.
        let (prefix, all) = (&*self.shared.prefix, GetOptions::new().with_prefix());
        let keys = call(cluster.any_client().await?.get(prefix, Some(all))).await?;
        let last = keys.kvs().iter().map(KeyValue::mod_revision).max();
        let last = last.context("there is no key")?;
        wait("the watches to catch up", async || {
            for events in &lock(&self.shared.history).watches {
                let at = events.last().map(|event| event.revision);
                ensure!(at >= Some(last), "one is at {at:?} of {last}");
            }
            Ok(())
        })
        .await?;
        let mut history = lock(&self.shared.history).clone();
        for events in &mut history.watches {
            events.retain(|event| event.revision <= last);
        }
        for pod in 0..size {
            let options = GetOptions::new().with_prefix().with_revision(last);
            let answer = call(cluster.client(pod).await?.get(prefix, Some(options))).await?;
            let held = answer.kvs().iter().map(|it| Held {
                key: key(it),
                value: value(Some(it)),
                writes: it.version(),
            });
            history.ends.push(held.collect());
        }
        Ok(history)
    }
}

impl Shared {
    async fn connect(&self) -> Result<Client> {
        let pods = self.cluster.watch.pods();
        let pod = fastrand::choice(&pods).context("there is no pod")?;
        let ordinal = self
            .cluster
            .ordinal(&pod.name_any())
            .context("not a member")?;
        let ip = ip_of(pod).context("it has no address")?;
        timeout(DEADLINE, self.cluster.client_at(ordinal, ip)).await?
    }

    fn now(&self) -> i64 {
        self.start.elapsed().as_micros() as i64
    }

    async fn keep_calling(self: Arc<Self>) {
        let mut known = HashMap::new();
        while !self.stopping.load(Relaxed) {
            sleep(PAUSE).await;
            let Ok(mut client) = self.connect().await else {
                continue;
            };
            for _ in 0..CALLS_ON_A_CONNECTION {
                if self.stopping.load(Relaxed) || !self.call_once(&mut client, &mut known).await {
                    break;
                }
                sleep(PAUSE).await;
            }
        }
    }

    /// Whether it got an answer. `known` holds the last value that this client saw in each key.
    async fn call_once(&self, client: &mut Client, known: &mut HashMap<String, Value>) -> bool {
        let to = self.last_value.fetch_add(1, Relaxed) + 1;
        let (era, slot) = (to / CALLS_BEFORE_NEW_KEYS, fastrand::u64(..KEYS_AT_ONCE));
        let key = format!("{}{era}/{slot}", self.prefix);
        let request = match (fastrand::u8(..5), known.get(&key)) {
            (0, _) => Request::Put(to),
            (1 | 2, Some(&from)) if from != 0 => Request::Swap { from, to },
            _ => Request::Get,
        };
        let sent = self.now();
        let answer = match timeout(DEADLINE, send(client, &key, request)).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) | Err(_) => Answer::Unknown,
        };
        let answered = self.now();
        match answer {
            Answer::Found(value) => drop(known.insert(key.clone(), value)),
            Answer::Written { .. } => {
                known.insert(key.clone(), to);
                self.acknowledged.fetch_add(1, Relaxed);
            }
            Answer::Unknown => {}
        }
        lock(&self.history).calls.push(Call {
            key,
            request,
            answer,
            sent,
            answered,
        });
        answer != Answer::Unknown
    }

    async fn keep_watching(self: Arc<Self>, watcher: usize) {
        loop {
            // Faults break watches all the time. One that never resumes fails `finish`.
            self.watch(watcher).await.ok();
            sleep(PAUSE).await;
        }
    }

    async fn watch(&self, watcher: usize) -> Result<()> {
        let next = {
            let history = lock(&self.history);
            let last = history.watches[watcher].last();
            last.map_or(history.first_revision, |event| event.revision + 1)
        };
        let options = WatchOptions::new().with_prefix().with_start_revision(next);
        let mut client = self.connect().await?;
        let mut stream = timeout(DEADLINE, client.watch(&*self.prefix, Some(options))).await??;
        while let Some(batch) = timeout(WATCH_SILENCE, stream.message()).await?? {
            let changes = batch.events().iter().filter_map(|event| event.kv());
            lock(&self.history).watches[watcher].extend(changes.map(|it| Event {
                revision: it.mod_revision(),
                key: key(it),
                value: value(Some(it)),
            }));
        }
        Ok(())
    }
}

async fn send(client: &mut Client, key: &str, request: Request) -> Result<Answer> {
    let header = match request {
        Request::Get => {
            return Ok(Answer::Found(value(
                client.get(key, None).await?.kvs().first(),
            )));
        }
        Request::Put(to) => client.put(key, to.to_string(), None).await?.take_header(),
        Request::Swap { from, to } => {
            let swap = Txn::new()
                .when([Compare::value(key, CompareOp::Equal, from.to_string())])
                .and_then([TxnOp::put(key, to.to_string(), None)])
                .or_else([TxnOp::get(key, None)]);
            let mut answer = client.txn(swap).await?;
            if let [TxnOpResponse::Get(found)] = answer.op_responses().as_slice() {
                return Ok(Answer::Found(value(found.kvs().first())));
            }
            answer.take_header()
        }
    };
    let revision = header.context("no header")?.revision();
    Ok(Answer::Written { revision })
}

pub async fn revision(cluster: &Cluster) -> Result<i64> {
    let answer = call(cluster.any_client().await?.get("e2e", None)).await?;
    Ok(answer.header().context("no header")?.revision())
}

fn key(entry: &KeyValue) -> String {
    String::from_utf8_lossy(entry.key()).into_owned()
}

/// Garbage is recorded as a value that nobody wrote, for the judge to reject.
fn value(entry: Option<&KeyValue>) -> Value {
    entry.map_or(0, |it| {
        String::from_utf8_lossy(it.value())
            .parse()
            .unwrap_or(Value::MAX)
    })
}
