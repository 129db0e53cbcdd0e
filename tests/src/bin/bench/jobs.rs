//! The jobs that are timed, as a user does them on either side.

use std::fmt;

use e2e::figures::Goal;
use e2e::prelude::*;

use crate::subject::{Side, Subject, is_ready, serves};
use crate::{baseline, load, timeline};

/// A follower.
const VICTIM: usize = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Create,
    DeletePod,
    LoseVolume,
    Grow,
    Shrink,
    LoseGigabyte,
}

impl Job {
    pub const ALL: [Job; 6] = [
        Job::Create,
        Job::DeletePod,
        Job::LoseVolume,
        Job::Grow,
        Job::Shrink,
        Job::LoseGigabyte,
    ];

    pub fn goal(self) -> Goal {
        Goal::AtMost(match self {
            Job::Create => 0.22,
            Job::Grow => 0.5,
            Job::LoseVolume | Job::Shrink => 1.0,
            Job::DeletePod => 1.25,
            Job::LoseGigabyte => 1.5,
        })
    }

    pub fn label(self, side: Side) -> String {
        match side {
            Side::Managed => format!("{self}: managed"),
            Side::Plain if self == Job::Create => format!("{self}: plain, DNS cache on"),
            Side::Plain => format!("{self}: plain, DNS cache off"),
        }
    }

    pub async fn time(self, subject: &Subject<'_>, with_timeline: bool) -> Result<Duration> {
        let Subject {
            test,
            side,
            cluster,
            changed_at,
        } = subject;
        if *side == Side::Plain && self != Job::Create {
            test.disable_dns_cache().await?;
        } else {
            test.enable_dns_cache().await?;
        }
        let (mut watches, mut old, mut writer) = (Vec::new(), None, None);
        match self {
            Job::Create => {}
            Job::Grow => {
                load::compact_log(cluster).await?;
                subject.settle().await?;
            }
            Job::Shrink => subject.settle().await?,
            Job::DeletePod => {
                subject.settle().await?;
                for pod in 0..3 {
                    watches.push(call(cluster.client(pod).await?.watch("watched", None)).await?);
                }
            }
            Job::LoseVolume | Job::LoseGigabyte => {
                subject.settle().await?;
                old = Some(cluster.member_id(VICTIM).await?);
            }
        }
        if self == Job::LoseGigabyte {
            // Without writes, a plain member that is sent a snapshot may never start to serve.
            writer = Some(cluster.writer().await?);
        }
        let timed = async {
            let start = Instant::now();
            self.run(subject, old).await.map(|()| start.elapsed())
        };
        let taken = timeline::show_if(with_timeline, cluster, timed).await?;
        changed_at.set(Instant::now());
        if let Some(old) = old {
            ensure!(
                cluster.member_id(VICTIM).await? != old,
                "no volume was lost"
            );
        }
        if let Some(writer) = writer {
            cluster.verify_on(&[VICTIM], &writer.stop()).await?;
        }
        Ok(taken)
    }

    /// `old` is the member whose volume is lost.
    async fn run(self, subject: &Subject<'_>, old: Option<u64>) -> Result<()> {
        let Subject { test, cluster, .. } = subject;
        let size = if self == Job::Grow { 5 } else { 3 };
        match (self, subject.side) {
            (Job::Create, Side::Managed) => return create(test, cluster, 3, json!({})).await,
            (Job::Create, Side::Plain) => drop(test.apply(baseline::manifest(cluster)?).await?),
            (Job::Grow | Job::Shrink, Side::Managed) => {
                cluster.patch(json!({"clusterSize": size})).await?;
                return is_ready(cluster, size).await;
            }
            (Job::Grow, Side::Plain) => baseline::grow(cluster, size).await?,
            (Job::Shrink, Side::Plain) => baseline::shrink(cluster, size).await?,
            (Job::DeletePod, _) => cluster.delete_pod(VICTIM).await?,
            (Job::LoseVolume | Job::LoseGigabyte, Side::Managed) => {
                cluster.lose_volume(VICTIM).await?;
            }
            (Job::LoseVolume | Job::LoseGigabyte, Side::Plain) => {
                baseline::replace(cluster, VICTIM, old.context("no member")?).await?;
            }
        }
        serves(cluster, size).await
    }
}

pub async fn create(test: &Test, cluster: &Cluster, size: usize, mut spec: Value) -> Result<()> {
    spec["clusterSize"] = json!(size);
    test.apply(cluster.manifest(spec)).await?;
    is_ready(cluster, size).await
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Job::Create => "Create 3 members",
            Job::DeletePod => "Deleted pod, watches open",
            Job::LoseVolume => "Lost volume, no data",
            Job::Grow => "Grow from 3 to 5",
            Job::Shrink => "Shrink from 5 to 3",
            Job::LoseGigabyte => "Lost volume, 1 GB",
        })
    }
}
