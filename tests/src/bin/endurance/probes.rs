//! The calls that a launcher gets all day: from the kubelet, Prometheus and the controller.

use std::cell::Cell;
use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use futures::future::select_all;
use membership::Ordinal;
use tokio::time::MissedTickBehavior;
use transport::{PROBE_PORT, REPORT_PORT};

use crate::cluster::Cluster;
use crate::pod;

struct Route {
    port: u16,
    path: &'static str,
    period: Duration,
    /// As the real caller's. One that hangs up on a slow answer is part of the load.
    deadline: Duration,
    succeeded: Cell<u64>,
    failed: Cell<u64>,
}

pub struct Probes([Route; 5]);

impl Probes {
    pub fn new() -> Probes {
        let routes = [
            (PROBE_PORT, "/livez", 1, 15),
            (PROBE_PORT, "/readyz", 1, 2),
            (PROBE_PORT, "/metrics", 5, 10),
            (REPORT_PORT, "/v1/report", 5, 3),
            (REPORT_PORT, "/v1/members", 15, 3),
        ];
        Probes(routes.map(|(port, path, period, deadline)| Route {
            port,
            path,
            period: Duration::from_secs(period),
            deadline: Duration::from_secs(deadline),
            succeeded: Cell::new(0),
            failed: Cell::new(0),
        }))
    }

    pub async fn keep_calling(&self, cluster: &Cluster) -> Infallible {
        let callers = (self.0.iter())
            .flat_map(|route| pod::ordinals().map(move |pod| Box::pin(route.call(cluster, pod))));
        select_all(callers).await.0
    }
}

impl Route {
    async fn call(&self, cluster: &Cluster, pod: Ordinal) -> Infallible {
        let target = cluster.target(pod, self.port);
        let mut ticks = tokio::time::interval(self.period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            let count = match transport::get(&target, self.path, self.deadline).await {
                Ok(response) if response.status.is_success() => &self.succeeded,
                _ => &self.failed,
            };
            count.update(|count| count + 1);
        }
    }
}

impl fmt::Display for Probes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Route | Answered with 200 | Otherwise |\n|---|--:|--:|"
        )?;
        self.0.iter().try_for_each(|route| {
            let (succeeded, failed) = (route.succeeded.get(), route.failed.get());
            writeln!(f, "| {} | {succeeded} | {failed} |", route.path)
        })
    }
}
