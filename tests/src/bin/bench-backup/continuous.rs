//! Continuous backup: what recording costs, how soon a write is stored, and a restore against a replay.

use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use e2e::figures::Samples;
use e2e::{call, wait_closely};
use etcd_client::Client;
use serde_json::Value;
use tokio::process::{Child, Command};

use crate::servers::Servers;
use crate::{Case, Figures, command, measure, values};

const WRITERS: usize = 32;
const PORT: u16 = 22382;
const PUTS_IN_A_ROUND: usize = 30_000;

struct Bench<'a> {
    work: &'a Path,
    servers: &'a Servers,
    client: Client,
    written: AtomicUsize,
}

pub async fn run(work: &Path, servers: &Servers, rounds: u32, changes: usize) -> Result<()> {
    values::fill(&servers.etcd, 10_000_000).await?;
    let client = Client::connect([&servers.etcd], None).await?;
    let bench = Bench {
        work,
        servers,
        client,
        written: AtomicUsize::new(0),
    };
    println!("One etcd and MinIO; puts of 256 bytes, each to a new key; {rounds} rounds");
    println!("{:<46}median      range", "");
    bench.cost(rounds).await?;
    bench.restores(rounds, changes).await
}

impl Bench<'_> {
    fn store(&self) -> String {
        format!(
            "--endpoint={} --credentials=credentials --encryption-key=key",
            self.servers.s3
        )
    }

    async fn record(&self, directory: &str) -> Result<Child> {
        let (etcd, store) = (&self.servers.etcd, self.store());
        let line = format!(
            "etcd-launcher record --endpoints={etcd} --interval=1s --port={PORT} --to=s3://bucket/{directory} {store}"
        );
        let mut recorder = Command::from(command(self.work, &line));
        let recorder = recorder.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        self.stored(self.put().await?).await.map(|()| recorder)
    }

    async fn reached(&self) -> Result<i64> {
        let address = ([127, 0, 0, 1], PORT).into();
        let target = transport::Target {
            address,
            name: "localhost".into(),
            tls: None,
        };
        let report: Value =
            transport::get_json(&target, "/v1/recording", Duration::from_secs(5)).await?;
        report["window"]["toRevision"].as_i64().context("no window")
    }

    async fn stored(&self, revision: i64) -> Result<()> {
        let has = async || {
            anyhow::ensure!(self.reached().await? >= revision, "not yet");
            Ok(())
        };
        wait_closely("the recorder", has).await
    }

    async fn put(&self) -> Result<i64> {
        let key = format!(
            "/changes/{:09}",
            self.written.fetch_add(1, Ordering::Relaxed)
        );
        let value = format!("{:032x}", fastrand::u128(..)).repeat(8);
        let answer = call(self.client.kv_client().put(key, value, None)).await?;
        Ok(answer.header().context("no header")?.revision())
    }

    /// Returns the puts a second.
    async fn write(&self, puts: usize, writers: usize) -> Result<f64> {
        let start = Instant::now();
        let writer = async |_| {
            for _ in 0..puts / writers {
                self.put().await?;
            }
            anyhow::Ok(())
        };
        futures::future::try_join_all((0..writers).map(writer)).await?;
        Ok(puts as f64 / start.elapsed().as_secs_f64())
    }

    async fn cost(&self, rounds: u32) -> Result<()> {
        let (mut without, mut with) = (Samples::default(), Samples::default());
        for round in 0..2 * rounds {
            // Each goes first in turn.
            if matches!(round % 4, 0 | 3) {
                without.add(self.write(PUTS_IN_A_ROUND, WRITERS).await?);
            } else {
                let _recorder = self.record("cost").await?;
                with.add(self.write(PUTS_IN_A_ROUND, WRITERS).await?);
            }
        }
        without.print("writes without a recorder", "/s");
        with.print("writes with one", "/s");
        println!(
            "    {:.2} of the throughput; the goal is 0.9",
            with.median() / without.median()
        );
        Ok(())
    }

    /// Under the full load, from a write's answer until the recorder reports it as stored.
    async fn delays(&self, delays: &mut Vec<Duration>) -> Result<()> {
        let mut waiting = std::collections::VecDeque::new();
        loop {
            waiting.push_back((self.put().await?, Instant::now()));
            let reached = self.reached().await?;
            while let Some((_, at)) = waiting.pop_front_if(|it| it.0 <= reached) {
                delays.push(at.elapsed());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn restores(&self, rounds: u32, changes: usize) -> Result<()> {
        let (recorder, mut delays) = (self.record("restore").await?, Vec::new());
        let base = self.reached().await?;
        tokio::select! {
            outcome = self.write(changes.next_multiple_of(WRITERS), WRITERS) => outcome.map(drop)?,
            outcome = self.delays(&mut delays) => outcome?,
        }
        self.stored(self.put().await?).await?;
        delays.sort();
        let (median, high) = (delays[delays.len() / 2], delays[delays.len() * 99 / 100]);
        println!(
            "a write is stored after {median:.2?} in the median, and {high:.2?} at the 99th percentile; the goal is 2 s"
        );
        let status = std::fs::read_to_string(format!(
            "/proc/{}/status",
            recorder.id().context("it ended")?
        ))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        println!(
            "the recorder held at most {}; the goal is 64 MiB",
            peak.context("no VmHWM")?.trim()
        );
        drop(recorder);

        let rate = self.write(3000, 1).await?;
        println!("one put after another: {rate:.0} a second");
        let mut medians = Vec::new();
        for count in [changes / 10, changes] {
            let from = format!(
                "--from=s3://bucket/restore/ --to-revision={} {}",
                base + count as i64,
                self.store()
            );
            let [mut restore, mut fetch] = [(); 2].map(|()| Figures::default());
            let case = |line: String| Case {
                label: String::new(),
                baseline: None,
                commands: vec![line],
            };
            for _ in 0..rounds {
                let line = format!("etcd-launcher restore --data-dir=out/data {from}");
                measure(self.work, &case(line), &mut restore)?;
            }
            measure(
                self.work,
                &case(format!("etcd-launcher fetch --out=out/db {from}")),
                &mut fetch,
            )?;
            restore
                .millis
                .print(&format!("restore of a base and {count} changes"), "ms");
            println!(
                "    {:.3} of a replay; {:.0} MiB, and {:.0} with etcdutl, which maps the database; the goals are 0.2 and 256 MiB",
                restore.millis.median() / 1000.0 / (count as f64 / rate),
                fetch.peak_mib,
                restore.peak_mib
            );
            medians.push(restore.millis.median());
        }
        println!(
            "ten times the changes take {:.1} times as long; the goal is 10",
            medians[1] / medians[0]
        );
        Ok(())
    }
}
