//! The loop that keeps the peers' addresses fresh, and tells the peers where this pod is.

use std::convert::Infallible;
use std::time::Duration;

use crate::local::Local;
use crate::pace::{Pace, Woken, sleep_or_wake};
use crate::peers::Wake;

/// A pod that moves calls its peers, so this only clears out the addresses of pods that are gone.
const AT_REST: Duration = Duration::from_secs(60);
const FORGET_SURPLUS_AFTER: Duration = Duration::from_secs(60);

pub async fn follow(local: &Local) -> Infallible {
    let peers = &local.peers;
    let mut pace = Pace::new(Duration::from_millis(250), Duration::from_secs(4));
    let mut repeats = transport::log::Repeats::new();
    loop {
        let size = local.roster().map_or(0, |roster| roster.size);
        let before = (peers.found(), peers.replaced());
        let survey = peers.survey(peers.known(size), Wake::Nobody).await;
        if (peers.found(), peers.replaced()) != before {
            local.wake_supervisor.notify_one();
            local.wake_steward.notify_one();
        }

        let (wanted, surplus): (Vec<_>, Vec<_>) =
            survey.silent.iter().partition(|(pod, _)| pod.0 < size);
        for (&pod, _) in surplus {
            peers.forget_if_missing(pod, FORGET_SURPLUS_AFTER);
        }
        let pause = if wanted.is_empty() {
            pace.reset();
            AT_REST
        } else {
            let pods = wanted
                .iter()
                .map(|(pod, _)| local.names.pod(**pod))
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
        if sleep_or_wake(pause, &peers.wake).await == Woken::Early {
            // New addresses come in bursts.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
