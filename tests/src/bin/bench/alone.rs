//! The jobs that a plain StatefulSet does not do. Each is compared with another job of an EtcdCluster.

use e2e::figures::{Figures, Goal};
use e2e::prelude::*;
use e2e::wait_closely;

use crate::jobs::{Job, create};
use crate::subject::{Side, Subject};
use crate::timeline;

/// A write to the old cluster hangs once that has lost its quorum.
const ATTEMPT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum Alone {
    WithoutTls,
    Five,
    Recovery,
}

impl Alone {
    fn label(self) -> &'static str {
        match self {
            Alone::WithoutTls => "Create 3 members: managed, without TLS",
            Alone::Five => "Create 5 members: managed",
            Alone::Recovery => "Two volumes lost, until the first write: managed",
        }
    }

    pub async fn measure(self, test: &Test, shows: bool, figures: &mut Figures) -> Result<()> {
        let mut subject = Subject::new(test, Side::Managed);
        let mut old = 0;
        match self {
            Alone::WithoutTls => subject.cluster = subject.cluster.without_tls(),
            Alone::Five => {}
            Alone::Recovery => {
                let spec = json!({"quorumRecovery": "Automatic"});
                create(test, &subject.cluster, 3, spec).await?;
                subject.settle().await?;
                old = subject.cluster.cluster_id().await?;
            }
        }
        let cluster = subject.cluster;
        let timed = async {
            let (off, start) = (json!({"mode": "Disabled"}), Instant::now());
            let bare = json!({"tls": {"client": off, "peer": off}});
            match self {
                Alone::WithoutTls => create(test, &cluster, 3, bare).await?,
                Alone::Five => create(test, &cluster, 5, json!({})).await?,
                Alone::Recovery => recover(&cluster, old).await?,
            }
            Ok(start.elapsed())
        };
        let seconds = (timeline::show_if(shows, &cluster, timed).await?).as_secs_f64();
        println!("  {}: {seconds:.1} s", self.label());
        figures.add(self.label(), "s", seconds);
        Ok(())
    }
}

/// Loses both followers' volumes, and returns with the first write to a cluster other than `old`.
async fn recover(cluster: &Cluster, old: u64) -> Result<()> {
    let written = wait_closely("a write to the new cluster", async || {
        let put = async { call(cluster.client(0).await?.put("first", "", None)).await };
        let answer = tokio::time::timeout(ATTEMPT, put).await??;
        let id = answer.header().context("no header")?.cluster_id();
        ensure!(id != old, "the old one still serves");
        Ok(())
    });
    tokio::try_join!(cluster.lose_volume(1), cluster.lose_volume(2), written).map(drop)
}

pub fn judge(figures: &Figures) {
    let [three, restart] = [Job::Create, Job::DeletePod].map(|it| it.label(Side::Managed));
    let ratio = figures.ratio(&three, Alone::WithoutTls.label());
    Goal::AtMost(1.2).judge("Create with TLS / without", ratio);
    let ratio = figures.ratio(Alone::Five.label(), &three);
    Goal::AtMost(1.2).judge("Create 5 / create 3", ratio);
    let ratio = figures.ratio(Alone::Recovery.label(), &restart);
    Goal::AtMost(1.5).judge("Automatic recovery / deleted pod", ratio);
}
