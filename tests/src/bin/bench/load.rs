//! Writing as fast as etcd allows, to compare throughput.

use e2e::Frozen;
use e2e::figures::{Figures, Goal};
use e2e::prelude::*;
use etcd_client::Client;
use futures::future::try_join_all;

const MANAGED: &str = "Writes: managed";
const PLAIN: &str = "Writes: plain";
const RATIO: &str = "Writes: managed / plain in the same round";
const WRITERS: usize = 64;
const VALUE_BYTES: usize = 256;
/// The machine's speed drifts, so many short turns compare better than a few long ones.
const BURSTS: u32 = 20;
const BURST: Duration = Duration::from_millis(500);

pub async fn compare(managed: &Cluster, plain: &Cluster, figures: &mut Figures) -> Result<()> {
    let mut launchers = Vec::new();
    for pod in 0..3 {
        launchers.push(managed.launcher(pod).await?);
    }
    let mut sides = [
        (MANAGED, leader(managed).await?),
        (PLAIN, leader(plain).await?),
    ];
    let mut written = [0, 0];
    for _ in 0..BURSTS {
        for (label, client) in &sides {
            // The launchers must cost the baseline nothing.
            let idle = launchers.iter().filter(|_| *label == PLAIN);
            let _idle = idle
                .map(|it| Frozen::new(*it))
                .collect::<Result<Vec<_>>>()?;
            written[usize::from(*label == PLAIN)] += burst(client).await?;
        }
        sides.reverse();
    }
    for (label, count) in [MANAGED, PLAIN].into_iter().zip(written) {
        let rate = f64::from(count) / (BURST * BURSTS).as_secs_f64();
        println!("  {label}: {rate:.0} a second");
        figures.add(label, "/s", rate);
    }
    figures.add(RATIO, "", f64::from(written[0]) / f64::from(written[1]));
    Ok(())
}

pub fn judge(figures: &Figures) {
    Goal::AtLeast(0.95).judge(RATIO, figures.median(RATIO));
}

async fn leader(cluster: &Cluster) -> Result<Client> {
    cluster.client(cluster.leader().await?).await
}

/// Returns how many writes were acknowledged in time.
async fn burst(client: &Client) -> Result<u32> {
    let end = Instant::now() + BURST;
    let writers = (0..WRITERS).map(|writer| async move {
        let (mut keys, mut count) = (client.kv_client(), 0);
        loop {
            call(keys.put(format!("load/{writer}/{count}"), [0; VALUE_BYTES], None)).await?;
            if Instant::now() > end {
                return anyhow::Ok(count);
            }
            count += 1;
        }
    });
    Ok(try_join_all(writers).await?.into_iter().sum())
}

/// As in any cluster in service, the log then lacks its first entry, and a joiner is sent a snapshot.
pub async fn compact_log(cluster: &Cluster) -> Result<()> {
    let mut client = leader(cluster).await?;
    for _ in 0..200 {
        call(client.put("history", "", None)).await?;
    }
    Ok(())
}
