//! The async runtime of every command. It has one thread, and more only for work that blocks.

use anyhow::Result;

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    // A name lookup, or a read of a hung disk, must not keep the container alive.
    runtime.shutdown_background();
    outcome
}
