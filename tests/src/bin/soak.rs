//! `make soak`: a fault run of any length.

use anyhow::{Context, Result, bail};
use clap::Parser;
use e2e::soak::{self, Schedule};
use e2e::{Access, Test};

/// Breaks a cluster in the lab at random, and checks what its clients saw.
#[derive(Parser)]
struct Options {
    /// How many faults to cause
    #[arg(long, env = "FAULTS", default_value_t = 200)]
    faults: usize,
    /// Replays the schedule of an earlier run [default: a random one]
    #[arg(long, env = "SEED")]
    seed: Option<u64>,
    /// Leaves out power cuts and controller restarts, so that other tests can run meanwhile
    #[arg(long)]
    shared: bool,
    /// Turns the client gate on
    #[arg(long)]
    gate: bool,
    /// Resumes the schedule at this stage, on a new cluster
    #[arg(long, value_name = "N", default_value_t = 1, requires = "seed")]
    stage: usize,
}

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    let Options {
        faults,
        seed,
        shared,
        gate,
        stage,
    } = Options::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000_000));
    let access = if shared {
        Access::Shared
    } else {
        Access::Exclusive
    };
    let flags = [shared.then_some("--shared"), gate.then_some("--gate")];
    let flags = Vec::from_iter(flags.into_iter().flatten()).join(" ");
    let replay = format!("make soak FAULTS={faults} SEED={seed} ARGS='{flags}'");
    println!("To replay this schedule: {replay}\nTo resume it, add --stage N to ARGS.");

    let test = Test::start("soak", access).await?;
    let schedule = Schedule::random(seed, faults, !shared);
    let outcome = tokio::select! {
        outcome = soak::run(&test, &schedule, gate, stage) => outcome,
        // Returning drops the test, which mends the lab.
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    };
    if outcome.is_err() {
        eprintln!("{}", test.diagnose().await);
    }
    outcome.with_context(|| format!("`{replay}` failed"))
}
