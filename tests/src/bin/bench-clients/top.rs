//! What `kubectl etcd top` takes on a million keys, against a snapshot, and what it costs the writers.

use e2e::Process;
use e2e::figures::{Figures, Goal};
use e2e::prelude::*;
use etcd_client::{Txn, TxnOp};
use futures::future::try_join_all;
use futures::{FutureExt, TryFutureExt};

const KEYS: usize = 1_000_000;
const VALUE_BYTES: usize = 900;
const PER_TRANSACTION: usize = 125;
const WRITERS: usize = 8;
const ROUNDS: usize = 5;
const KEPT: &str = "writes during / without";

pub async fn measure(test: &Test) -> Result<()> {
    let demo = test.ready_cluster(json!({})).await?;
    let client = &demo.client(demo.leader().await?).await?;
    let fillers = (0..WRITERS).map(|filler| async move {
        for first in (0..KEYS / WRITERS).step_by(PER_TRANSACTION) {
            let key = |number| format!("/fill/{filler}/{number}");
            let puts = (first..first + PER_TRANSACTION)
                .map(|it| TxnOp::put(key(it), [7; VALUE_BYTES], None));
            let all = Txn::new().and_then(Vec::from_iter(puts));
            wait("a write", async || {
                call(client.kv_client().txn(all.clone())).await
            })
            .await?;
        }
        anyhow::Ok(())
    });
    try_join_all(fillers).await?;
    lab::run("sync", &[]).await?;

    let plugin = std::env::current_exe()?.with_file_name("kubectl-etcd");
    let top = format!("{} -n {} top 2>&1", plugin.display(), test.namespace);
    let top = ["-c", &top];
    let mut figures = Figures::default();
    for round in 0..ROUNDS {
        let follower = (demo.leader().await? + 1) % 3;
        let start = Instant::now();
        demo.exec(
            follower,
            &["etcdctl", "snapshot", "save", "/var/lib/etcd/saved"],
        )
        .await?;
        figures.add("snapshot save", "s", start.elapsed().as_secs_f64());
        std::fs::remove_file(demo.volume(follower).await?.join("saved"))?;
        lab::run("sync", &[]).await?;

        let (start, mut peak) = (Instant::now(), 0);
        let page = tokio::select! {
            page = lab::run("sh", &top) => page?,
            outcome = follow_memory(&mut peak) => return outcome,
        };
        let taken = start.elapsed();
        figures.add("top", "s", taken.as_secs_f64());
        figures.add("peak memory", "MiB", peak as f64 / 1024.0);
        if round == 0 {
            println!("{page}");
        }

        // The rate drifts, so half of the baseline comes before and half after.
        let without = || writes_during(client, tokio::time::sleep(taken / 2).map(Ok));
        let before = without().await?;
        let during = writes_during(client, lab::run("sh", &top).map_ok(drop)).await?;
        let baseline = before.midpoint(without().await?);
        figures.add("writes without top", "/s", baseline);
        figures.add("writes during top", "/s", during);
        figures.add(KEPT, "", during / baseline);
    }
    figures.print();
    Goal::AtMost(3.0).judge("top / snapshot save", figures.ratio("top", "snapshot save"));
    Goal::AtMost(64.0).judge("peak memory, MiB", figures.median("peak memory"));
    Goal::AtLeast(0.9).judge(KEPT, figures.median(KEPT));
    Ok(())
}

/// In KiB, of the largest of the plugin and the launchers' commands.
async fn follow_memory(peak: &mut u64) -> Result<()> {
    loop {
        let is_top = |it: &Process| {
            it.arguments().is_ok_and(|it| {
                it.iter().any(|it| it == "top") || it.get(1).is_some_and(|it| it == "usage")
            })
        };
        let sizes = Process::all()?
            .filter(is_top)
            .filter_map(|it| it.kib("VmHWM").ok());
        *peak = sizes.fold(*peak, u64::max);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// A second, by writers that go as fast as they can.
async fn writes_during(
    client: &etcd_client::Client,
    work: impl Future<Output = Result<()>>,
) -> Result<f64> {
    let (count, start) = (&std::cell::Cell::new(0), Instant::now());
    let write = async |writer| -> Result<()> {
        loop {
            call(client.kv_client().put(format!("/load/{writer}"), "", None)).await?;
            count.set(count.get() + 1);
        }
    };
    tokio::select! {
        outcome = work => outcome?,
        outcome = try_join_all((0..WRITERS).map(write)) => drop(outcome?),
    }
    Ok(f64::from(count.get()) / start.elapsed().as_secs_f64())
}
