//! A joining etcd publishes its name through the log, and serves once it has applied that entry. If
//! the entry reaches it inside a snapshot, it waits 7 s and publishes again (etcd 3.5 to 3.7). A
//! restart is quicker, and costs the cluster nothing: a learner has no vote.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::local::{Local, Run};

/// An entry that is not in the snapshot follows it at once.
const GRACE: Duration = Duration::from_millis(400);
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// A restart reads the whole database, and with a larger one may take longer than the wait.
const LARGEST_DATABASE: u64 = 64 << 20;

/// Follows a learner's first run, and may stop it. The supervisor then starts the next.
pub async fn restart_if_lost(local: Arc<Local>, run: Arc<Run>) {
    let served = async {
        while !*run.has_served.borrow() && !run.process.has_ended() {
            sleep(BETWEEN_LOOKS).await;
            local.health().await;
        }
    };
    if run.process.loads_a_snapshot().await
        && local.disk.database_bytes() <= LARGEST_DATABASE
        && timeout(GRACE, served).await.is_err()
        && !*run.has_served.borrow()
    {
        tracing::info!("restarting the learner, which has missed its own name in a snapshot");
        run.process.stop().await;
    }
}
