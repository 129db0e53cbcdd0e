//! The answer to the readiness probe.

use std::time::Duration;

use membership::probes;
use tokio::time::{Instant, sleep, timeout_at};

use crate::node::Node;

/// The kubelet asks each second. Until the pod has first been ready, the answer is put off for
/// most of that time, so that the pod turns ready when its member does and not at the next probe.
const HOLD: Duration = Duration::from_millis(950);
/// The looks cost CPU, and after this long a second more hardly counts.
const HELD_WITHIN: Duration = Duration::from_secs(60);
const BETWEEN_LOOKS: Duration = Duration::from_millis(40);

/// The error is the reason not to be ready.
pub async fn probe(node: &Node) -> Result<(), String> {
    let until = Instant::now() + HOLD;
    let mut verdict = look(node).await;
    let more_looks = async {
        while verdict.is_err() && is_new(node) {
            sleep(BETWEEN_LOOKS).await;
            if node.running().is_some() {
                verdict = look(node).await;
            }
        }
    };
    let _ = timeout_at(until, more_looks).await;
    node.state().has_been_ready |= verdict.is_ok();
    verdict
}

fn is_new(node: &Node) -> bool {
    !node.state().has_been_ready && node.started.elapsed() < HELD_WITHIN
}

async fn look(node: &Node) -> Result<(), String> {
    let pulse = node.pulse().await;
    let is_alone = (pulse.list.as_ref()).is_some_and(|list| list.voters().count() == 1);
    if node.state().defragmenting && !is_alone {
        return Err("etcd is being defragmented".into());
    }
    if node.running().is_some_and(|run| run.is_disputed) {
        return Err("its data differs from a peer's, and no majority has borne it out".into());
    }
    probes::readiness(&node.pod(&pulse), node.home_list(&pulse).is_some())
        .map_err(|reason| node.state().waiting.clone().unwrap_or(reason.to_string()))
}
