//! Carries out the start rule's steps of a restore.

use std::time::Instant;

use anyhow::{Context, Result};
use membership::{Source, Volume};

use super::Supervisor;
use crate::etcd::flags::StartCheck;
use crate::restore::Attempt;

impl Supervisor<'_> {
    pub(super) async fn recover(&mut self) -> Result<()> {
        let Some(attempt) = Attempt::when_due(self.local, Source::Survivor) else {
            return Ok(());
        };
        self.stop_etcd("its data is copied for a recovery").await;
        attempt.recover().await;
        Ok(())
    }

    pub(super) async fn keep(&mut self, volume: Volume) -> Result<()> {
        self.stop_replaced_etcd().await;
        let last = || self.local.roster()?.replaced.last().copied();
        if volume != Volume::Empty {
            let cluster = volume.cluster().or_else(last);
            let path = (self.local.disk).keep(cluster.context("the volume holds unknown data")?)?;
            tracing::warn!(path = %path.display(), "set the replaced cluster's data aside");
        }
        self.start_over();
        Ok(())
    }

    pub(super) async fn adopt(&mut self) -> Result<()> {
        self.stop_replaced_etcd().await;
        // A joiner's first start may have written something since the rule was asked.
        match self.local.volume().0 {
            Volume::Unusable | Volume::Unknown => return Ok(()),
            volume => self.keep(volume).await?,
        }
        self.local.disk.adopt()?;
        tracing::info!("put the restored data in place");
        Ok(())
    }

    /// Forgets what was known of data that is gone.
    pub(super) fn start_over(&mut self) {
        (self.local.diagnosis).send_modify(|it| (it.damage, it.log, it.view) = (None, None, None));
        self.local.supervision.send_modify(|it| it.copy_of = None);
        self.local.defragmentation.send_modify(|it| it.after = None);
        (self.check, self.has_faulted) = (StartCheck::On, false);
        self.not_before = Instant::now();
        self.local.wake_supervisor.notify_one();
    }
}
