//! What comes of an edit to the spec.

use e2e::prelude::*;
use kube::ResourceExt;

/// The UID of each pod.
pub async fn uids(cluster: &Cluster) -> Result<Vec<Option<String>>> {
    Ok(cluster.pods().await?.iter().map(|pod| pod.uid()).collect())
}

/// Waits until a condition has this reason, and a message with these words.
pub async fn wait_reason(cluster: &Cluster, kind: &str, reason: &str, words: &str) -> Result<()> {
    let check = |status: &e2e::Status| {
        (status.condition(kind)).is_ok_and(|it| it.reason == reason && it.message.contains(words))
    };
    let what = format!("{kind} to be {reason}, with {words:?}");
    cluster.wait_status(&what, check).await.map(drop)
}

/// Checks that the API server refuses an edit with these words.
pub async fn ensure_refused(cluster: &Cluster, edit: Value, words: &str) -> Result<()> {
    let refusal = cluster.patch(edit.clone()).await.err();
    let refusal = refusal.with_context(|| format!("{edit} was accepted"))?;
    let said = refusal.root_cause().to_string();
    ensure!(
        said.contains(words),
        "{edit} was refused without {words:?}: {said}"
    );
    Ok(())
}
