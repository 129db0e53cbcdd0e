//! Waiting on conditions. A check returns an error to say "not yet, because".

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

/// How long [`wait`] waits.
pub const PATIENCE: Duration = Duration::from_secs(120);

const INTERVAL: Duration = Duration::from_millis(200);
const CHECK_DEADLINE: Duration = Duration::from_secs(30);

/// Repeats `check` until it succeeds. On a timeout, the error holds the last reason.
pub async fn wait<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    wait_within(PATIENCE, what, check).await
}

/// As [`wait`], with another limit.
pub async fn wait_within<T>(
    limit: Duration,
    what: &str,
    check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    repeat(limit, INTERVAL, what, check).await
}

/// As [`wait`], for timing something: the check is repeated often, and so must be cheap.
pub async fn wait_closely<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    repeat(PATIENCE, INTERVAL / 10, what, check).await
}

async fn repeat<T>(
    limit: Duration,
    interval: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match bounded(check()).await {
            Ok(value) => return Ok(value),
            Err(reason) if start.elapsed() >= limit => {
                return Err(reason.context(format!("gave up after {limit:?} waiting for {what}")));
            }
            Err(_) => tokio::time::sleep(interval).await,
        }
    }
}

/// Repeats `check` for a period, and fails as soon as it does: for showing that nothing happens.
pub async fn holds(
    period: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let start = Instant::now();
    loop {
        bounded(check()).await.with_context(|| {
            format!(
                "after {:.1?} it was no longer true that {what}",
                start.elapsed()
            )
        })?;
        if start.elapsed() >= period {
            return Ok(());
        }
        tokio::time::sleep(2 * INTERVAL).await;
    }
}

async fn bounded<T>(check: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(CHECK_DEADLINE, check)
        .await
        .unwrap_or_else(|_| Err(anyhow!("the check itself took over {CHECK_DEADLINE:?}")))
}
