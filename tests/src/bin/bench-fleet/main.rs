//! The controller with many clusters, on a real API server. The pods and launchers are simulated.
//!
//! Each fleet has a namespace. In each round a controller is started anew for each fleet in turn.

mod controller;
mod fleet;
mod launchers;
mod server;
mod workloads;

use std::path::Path;
use std::sync::Arc;

use clap::Parser;
use controller::Controller;
use e2e::figures::{Figures, Goal};
use e2e::prelude::*;
use fleet::Fleet;
use launchers::Launchers;
use server::Server;

/// For how long a controller at rest is measured. Its polls are spread evenly, so a part of a large
/// fleet's period shows its share of them.
const WINDOW: Duration = Duration::from_secs(30);
/// A larger fleet only has to react in time, and to write nothing at rest.
const GOALS_UP_TO: u16 = 1000;
const EDITS: usize = 6;
const PEAK: &str = "peak memory";
const WRITES: &str = "API writes from the restart on";
const REACTION: &str = "reaction to an edit";
const CPU: &str = "CPU at rest";
const FAULTS: [(bool, &str); 2] = [
    (false, "a stopped etcd shows after"),
    (true, "a silent pod shows after"),
];

/// Measures the controller's memory, CPU, requests and reaction. Run it with `make bench-fleet`.
#[derive(Parser)]
struct Arguments {
    /// How often each fleet is measured.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,

    /// How many clusters each fleet has. There is always one of a single cluster too.
    #[arg(long, value_delimiter = ',', default_value = "10,100,1000", value_parser = clap::value_parser!(u16).range(2..=5000))]
    sizes: Vec<u16>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { rounds, mut sizes } = Arguments::parse();
    sizes.push(1);
    sizes.sort();
    sizes.dedup();
    // Not /tmp, which may be in memory.
    let (work, mut figures) = (tempfile::tempdir_in("dist")?, Figures::default());
    let path = work.path().canonicalize()?;
    let outcome = tokio::select! {
        outcome = run(&path, rounds, &sizes, &mut figures) => outcome,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    println!("\nA real API server, simulated pods and launchers, every tenth cluster unreachable");
    figures.print();
    for size in sizes.into_iter().skip(1) {
        let [writes, reaction] = [WRITES, REACTION].map(|it| label(size, it));
        Goal::AtMost(0.0).judge(&writes, figures.median(&writes));
        let goals = [
            (PEAK, 64.0),
            (CPU, 50.0),
            (FAULTS[0].1, 5.0),
            (FAULTS[1].1, 5.0),
        ];
        for (what, most) in goals.into_iter().filter(|_| size <= GOALS_UP_TO) {
            Goal::AtMost(most).judge(&label(size, what), figures.median(&label(size, what)));
        }
        let ratio = figures.ratio(&reaction, &label(1, REACTION));
        Goal::AtMost(2.0).judge(&format!("{reaction} / with one"), ratio);
    }
    outcome
}

fn label(size: u16, what: &str) -> String {
    format!("{size} clusters: {what}")
}

async fn run(work: &Path, rounds: u32, sizes: &[u16], figures: &mut Figures) -> Result<()> {
    let server = Server::start(work).await?;
    let launchers = Arc::new(Launchers::new(work.join("secrets")));
    let mut fleets = Vec::new();
    for &size in sizes {
        fleets.push(Fleet::new(&server.client, &launchers, size));
    }
    let measured = async {
        create(&server, &fleets, figures).await?;
        for round in 1..=rounds {
            println!("round {round} of {rounds}");
            for fleet in &fleets {
                measure(&server, fleet, figures).await?;
            }
            fleets.rotate_left(1);
        }
        Ok(())
    };
    let listening = launchers.clone();
    tokio::select! {
        outcome = measured => outcome,
        ended = tokio::spawn(async move { listening.listen().await }) => ended?,
        ended = tokio::spawn(workloads::simulate(server.client.clone(), launchers.clone())) => ended?,
    }
}

/// One controller makes all clusters at once, and then finds a tenth of them cut off.
async fn create(server: &Server, fleets: &[Fleet], figures: &mut Figures) -> Result<()> {
    for fleet in fleets {
        fleet.prepare().await?;
    }
    let (controller, start) = (Controller::start(server, None)?, Instant::now());
    for fleet in fleets {
        fleet.create().await?;
    }
    for fleet in fleets {
        fleet.wait_for_ready(fleet.size.into()).await?;
    }
    let count: u16 = fleets.iter().map(|it| it.size).sum();
    let label = |what| format!("Creating all {count}: {what}");
    let writes = server.requests()?.writes / f64::from(count);
    figures.add(&label("time"), "s", start.elapsed().as_secs_f64());
    figures.add(&label("API writes for each"), "", writes);
    println!("created {count} clusters in {:.0?}", start.elapsed());

    launchers::cut_off(None).await?;
    for fleet in fleets {
        fleet.wait_for_ready(fleet.reachable().count()).await?;
    }
    wait("the writes to stop", async || {
        tokio::time::sleep(WINDOW / 3).await;
        ensure!(server.requests()?.writes == 0.0, "they go on");
        Ok(())
    })
    .await?;
    figures.add(&label(PEAK), "MiB", controller.mebibytes("VmHWM")?);
    figures.add(
        &label("memory afterwards"),
        "MiB",
        controller.mebibytes("VmRSS")?,
    );
    controller.stop().await
}

async fn measure(server: &Server, fleet: &Fleet, figures: &mut Figures) -> Result<()> {
    let mut add = |what, unit, value| figures.add(&label(fleet.size, what), unit, value);
    server.requests()?;
    let start = Instant::now();
    let controller = Controller::start(server, Some(&fleet.namespace))?;
    fleet.wait_for_polls(start).await?;
    add(
        "restart, until all are polled",
        "s",
        start.elapsed().as_secs_f64(),
    );
    let restart = server.requests()?;
    add("API reads for the restart", "", restart.reads);

    let (start, cpu) = (Instant::now(), controller.process.cpu_time()?);
    controller.scrape().await?;
    tokio::time::sleep(WINDOW).await;
    let cpu = (controller.process.cpu_time()? - cpu).div_duration_f64(start.elapsed());
    let rest = server.requests()?;
    add(CPU, "ms/s", cpu * 1000.0);
    add("API reads at rest", "", rest.reads);
    add(WRITES, "", restart.writes + rest.writes);

    for _ in 0..EDITS {
        add(REACTION, "ms", fleet.edit().await?.as_secs_f64() * 1000.0);
    }
    for (is_silent, what) in FAULTS {
        add(what, "s", fleet.fault(is_silent).await?.as_secs_f64());
    }
    add(PEAK, "MiB", controller.mebibytes("VmHWM")?);
    controller.stop().await
}
