//! What etcd's official Go client sees of planned operations, and what the gate costs.

mod cost;
mod moving;
mod operations;
mod top;

use clap::{Parser, ValueEnum};
use e2e::Access;
use e2e::prelude::*;

/// Measures planned operations and the gate in the lab. Run it with `make bench-clients`.
#[derive(Parser)]
struct Arguments {
    /// Measure only these [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Default settings, against the launcher of the last release
    Defaults,
    /// Every planned operation, with the gate
    Gate,
    /// The gate's throughput, latency and memory
    Cost,
    /// How long writes are refused during a move
    Move,
    /// `kubectl etcd top` on a million keys
    Top,
}

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    let only = Arguments::parse().only;
    for part in Part::value_variants()
        .iter()
        .filter(|it| only.is_empty() || only.contains(it))
    {
        let test = Test::start("bench", Access::Exclusive).await?;
        let measure = async {
            match part {
                Part::Defaults => operations::with_defaults(&test).await,
                Part::Gate => operations::with_the_gate(&test).await,
                Part::Move => moving::measure(&test).await,
                Part::Top => top::measure(&test).await,
                Part::Cost => cost::measure(&test).await,
            }
        };
        let outcome = tokio::select! {
            outcome = measure => outcome,
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        };
        if outcome.is_err() {
            eprintln!("{}", test.diagnose().await);
        }
        outcome?;
    }
    Ok(())
}
