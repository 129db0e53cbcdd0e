//! The run itself: a fault, a wait for health, a sample, and again until the time is up.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::future::{select_all, try_join_all};
use membership::SEED;

use crate::cluster::{Cluster, until};
use crate::inject::inject;
use crate::probes::Probes;
use crate::schedule::{self, Kind};
use crate::usage::{Measure, Sample};
use crate::writer::Writer;
use crate::{dns, pod, table};

#[derive(Default)]
struct Record {
    faults: BTreeMap<Kind, u32>,
    /// A series for each pod.
    samples: [Vec<Sample>; pod::SIZE as usize],
}

pub async fn run(directory: &Path, length: Duration, seed: u64) -> Result<()> {
    let (cluster, mut launchers) = Cluster::start(directory).await?;
    let (probes, writer, mut record) = (Probes::new(), Writer::default(), Record::default());
    let work = async {
        begin(&cluster).await?;
        strike(&cluster, &writer, &mut record, length, seed).await?;
        writer.verify(&cluster).await
    };
    let exits = launchers.iter_mut().map(|child| Box::pin(child.wait()));
    let checked = tokio::select! {
        outcome = work => outcome,
        (status, pod, _) = select_all(exits) => bail!("the launcher of pod {pod} has ended: {}", status?),
        Err(cause) = dns::serve() => Err(cause.context("serving DNS")),
        never = probes.keep_calling(&cluster) => match never {},
        never = writer.keep_writing(&cluster) => match never {},
    };

    println!("\n{probes}");
    table::faults(&record.faults);
    table::usage(&record.samples, length);
    let checked = checked?;
    println!("The same three launchers ran throughout.");
    println!("Each member has all {checked} acknowledged writes.\n");
    table::verdicts(&record.samples, length)
}

async fn begin(cluster: &Cluster) -> Result<()> {
    cluster.pin().await?;
    let report = until("a report", async || cluster.report(SEED).await).await?;
    let version = report.details.etcd_version.context("no etcd version")?;
    println!("Three launchers with etcd {version}, under TLS");
    Ok(())
}

async fn strike(
    cluster: &Cluster,
    writer: &Writer,
    record: &mut Record,
    length: Duration,
    seed: u64,
) -> Result<()> {
    let mut health = cluster.healthy().await?;
    let measures = Measure::ALL.map(|measure| measure.to_string()).join(", ");
    eprintln!("After each fault, for each launcher: [{measures}]");
    let start = Instant::now();
    for fault in schedule::faults(seed).take_while(|_| start.elapsed() < length) {
        let (kind, began) = (fault.kind, Instant::now());
        let course = async {
            let pod = inject(cluster, &health, fault).await?;
            writer.wait_for_a_write().await?;
            anyhow::Ok((pod, cluster.healthy().await?))
        };
        let pod;
        (pod, health) = course.await.with_context(|| format!("fault: {kind}"))?;
        let (at, took) = (start.elapsed(), began.elapsed());
        let samples = cluster
            .pods
            .iter()
            .map(|pod| Sample::take(pod.launcher, at));
        let samples = try_join_all(samples).await?;

        *record.faults.entry(kind).or_default() += 1;
        for (series, sample) in record.samples.iter_mut().zip(&samples) {
            series.push(*sample);
        }
        let place = pod.map_or("all pods".into(), pod::name);
        let values: Vec<_> = samples.iter().map(|sample| sample.values).collect();
        let seconds = at.as_secs();
        eprintln!(
            "[{}:{:02}] {kind}, {place}: healthy after {took:.1?}; {values:?}",
            seconds / 60,
            seconds % 60
        );
    }
    Ok(())
}
