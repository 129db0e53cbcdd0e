//! The answer to the readiness probe.

use std::time::Duration;

use membership::probes;
use tokio::time::{Instant, sleep, timeout_at};

use crate::local::{Local, Service};

/// The kubelet asks each second. Until the pod has first been ready, the answer is put off for
/// most of that time, so that the pod turns ready when its member does and not at the next probe.
const HOLD: Duration = Duration::from_millis(950);
/// The looks cost CPU, and after this long a second more hardly counts.
const HELD_WITHIN: Duration = Duration::from_secs(60);
const BETWEEN_LOOKS: Duration = Duration::from_millis(40);

/// The error is the reason not to be ready.
pub async fn probe(local: &Local) -> Result<(), String> {
    let until = Instant::now() + HOLD;
    let mut verdict = look(local).await;
    let more_looks = async {
        while verdict.is_err() && is_new(local) {
            sleep(BETWEEN_LOOKS).await;
            if local.running().is_some() {
                verdict = look(local).await;
            }
        }
    };
    let _ = timeout_at(until, more_looks).await;
    if verdict.is_ok() {
        local.ready_at.send_replace(Some(Instant::now().into_std()));
    }
    verdict
}

fn is_new(local: &Local) -> bool {
    local.ready_at.borrow().is_none() && local.started.elapsed() < HELD_WITHIN
}

async fn look(local: &Local) -> Result<(), String> {
    let health = local.health().await;
    if *local.service.borrow() != Service::In {
        return Err(match local.defragmentation.borrow().is_running {
            true => "etcd is being defragmented".into(),
            false => "the member is about to be removed".into(),
        });
    }
    if local.running().is_some_and(|run| run.is_disputed) {
        return Err("its data differs from a peer's, and no majority has borne it out".into());
    }
    probes::readiness(&local.pod(&health), local.home_list(&health).is_some()).map_err(|reason| {
        local
            .supervision
            .borrow()
            .waiting
            .clone()
            .unwrap_or(reason.to_string())
    })
}
