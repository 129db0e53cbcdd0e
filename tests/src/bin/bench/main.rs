//! Benchmarks in the lab. A managed cluster and its baseline take turns at each job, so that a
//! change in the machine's load falls on both.

mod alone;
mod baseline;
mod jobs;
mod load;
mod rest;
mod subject;
mod timeline;

use alone::Alone;
use clap::{Parser, ValueEnum};
use e2e::Access;
use e2e::figures::{Figures, Goal};
use e2e::prelude::*;
use jobs::Job;
use subject::{Side, Subject};

/// Measures times, throughput, memory and CPU in the lab. Run it with `make bench`.
#[derive(Parser)]
struct Arguments {
    /// How often each case runs.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,

    /// Measure only these, apart from creation [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,

    /// Show what the pods and their logs did during each of the managed cluster's jobs.
    #[arg(long)]
    timelines: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    Rest,
    DeletedPod,
    LostVolume,
    Resize,
    Throughput,
    LostGigabyte,
    WithoutTls,
    Five,
    Recovery,
}

impl Arguments {
    fn wants(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (arguments, mut figures) = (Arguments::parse(), Figures::default());
    let outcome = tokio::select! {
        outcome = run(&arguments, &mut figures) => outcome,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    let cores = std::thread::available_parallelism()?;
    println!("\netcd {}, {cores} cores", lab::DEFAULT_ETCD);
    figures.print();
    for job in Job::ALL {
        let ratio = figures.ratio(&job.label(Side::Managed), &job.label(Side::Plain));
        job.goal().judge(&format!("{job} / baseline"), ratio);
    }
    alone::judge(&figures);
    load::judge(&figures);
    rest::judge(&figures);
    for image in ["etcd-launcher", "etcd-controller"] {
        let label = format!("The image {image}, gzipped, in MB");
        Goal::AtMost(15.0).judge(&label, Some(compressed_megabytes(image)?));
    }
    outcome
}

async fn run(arguments: &Arguments, figures: &mut Figures) -> Result<()> {
    for round in 0..arguments.rounds {
        println!("round {} of {}", round + 1, arguments.rounds);
        in_quiet(async |test| side_by_side(test, arguments, round, figures).await).await?;
        for (part, job) in [
            (Part::WithoutTls, Alone::WithoutTls),
            (Part::Five, Alone::Five),
            (Part::Recovery, Alone::Recovery),
        ] {
            if arguments.wants(part) {
                in_quiet(async |test| job.measure(test, arguments.timelines, figures).await)
                    .await?;
            }
        }
    }
    Ok(())
}

/// Deleting the last namespace keeps the control plane busy for some seconds.
async fn in_quiet(measure: impl AsyncFnOnce(&Test) -> Result<()>) -> Result<()> {
    let test = Test::start("bench", Access::Exclusive).await?;
    wait("earlier claims to go", async || {
        let claims = lab::kubectl(&["get", "pvc", "--all-namespaces", "--no-headers"]).await?;
        let remain = claims.lines().any(|it| it.starts_with("bench-"));
        ensure!(!remain, "these remain:\n{claims}");
        Ok(())
    })
    .await?;
    let outcome = measure(&test).await;
    if outcome.is_err() {
        eprintln!("{}", test.diagnose().await);
    }
    outcome
}

async fn side_by_side(
    test: &Test,
    arguments: &Arguments,
    round: u32,
    figures: &mut Figures,
) -> Result<()> {
    let [managed, plain] = [Side::Managed, Side::Plain].map(|side| Subject::new(test, side));
    let mut turns = [&managed, &plain];
    turns.rotate_left(round as usize % 2);
    let time = async |job: Job, figures: &mut Figures| {
        for subject in turns {
            let seconds = job.time(subject, arguments.timelines).await?.as_secs_f64();
            println!("  {}: {seconds:.1} s", job.label(subject.side));
            figures.add(&job.label(subject.side), "s", seconds);
        }
        anyhow::Ok(())
    };
    time(Job::Create, figures).await?;
    for (part, job) in [
        (Part::DeletedPod, Job::DeletePod),
        (Part::LostVolume, Job::LoseVolume),
        (Part::Resize, Job::Grow),
        (Part::Resize, Job::Shrink),
    ] {
        if arguments.wants(part) {
            time(job, figures).await?;
        }
    }
    // After that work, so that the launchers' memory includes what it has left.
    if arguments.wants(Part::Rest) {
        managed.settle().await?;
        rest::measure(&managed.cluster, figures).await?;
    }
    if arguments.wants(Part::Throughput) {
        load::compare(&managed.cluster, &plain.cluster, figures).await?;
    }
    if arguments.wants(Part::LostGigabyte) {
        for subject in turns {
            subject.cluster.fill(1_000_000_000).await?;
        }
        time(Job::LoseGigabyte, figures).await?;
    }
    managed.cluster.verify_no_restarts().await
}

fn compressed_megabytes(image: &str) -> Result<f64> {
    let mut archive = std::fs::File::open(lab::file(&format!("dist/{image}.tar")))?;
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::copy(&mut archive, &mut encoder)?;
    Ok(encoder.finish()?.len() as f64 / 1e6)
}
