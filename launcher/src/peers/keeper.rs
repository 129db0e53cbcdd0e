//! The loop that keeps the peers' addresses fresh, and tells the peers where this pod is.

use std::convert::Infallible;
use std::time::Duration;

use super::Wake;
use crate::node::{Node, lock};
use crate::pace::{Pace, Woken, doze};

/// A pod that moves calls its peers, so this only clears out the addresses of pods that are gone.
const AT_REST: Duration = Duration::from_secs(60);
const FORGET_SURPLUS_AFTER: Duration = Duration::from_secs(60);

pub async fn follow(node: &Node) -> Infallible {
    let peers = &node.peers;
    let mut pace = Pace::new(Duration::from_millis(250), Duration::from_secs(4));
    let mut repeats = transport::log::Repeats::new();
    loop {
        let size = node.roster().map_or(0, |roster| roster.size);
        let before = (peers.found(), peers.replaced());
        let survey = peers.survey(peers.known(size), Wake::Nobody).await;
        if (peers.found(), peers.replaced()) != before {
            node.supervisor_bell.notify_one();
            node.steward_bell.notify_one();
        }

        let (wanted, surplus): (Vec<_>, Vec<_>) =
            survey.silent.iter().partition(|(pod, _)| pod.0 < size);
        for (&pod, _) in surplus {
            let mut book = lock(&peers.book);
            if book.missing_for(pod) > FORGET_SURPLUS_AFTER {
                book.forget(pod);
            }
        }
        let pause = if wanted.is_empty() {
            pace.reset();
            AT_REST
        } else {
            let pods = wanted
                .iter()
                .map(|(pod, _)| node.names.pod(**pod))
                .collect::<Vec<_>>()
                .join(", ");
            if repeats.admit(&pods) {
                let causes: Vec<_> = wanted.iter().map(|(_, cause)| cause.as_str()).collect();
                tracing::info!(
                    pods,
                    cause = causes.join("; "),
                    "some peers do not answer; still looking"
                );
            }
            pace.pause()
        };
        if doze(pause, &peers.bell).await == Woken::ByBell {
            // Rumours come in bursts.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
