//! etcd's check at start has found that this member's data differs from a peer's. Either may be the
//! corrupt one, so the member runs for no client until a majority of the voters has shown which.

use anyhow::Result;
use membership::alarms;

use super::Supervisor;
use crate::comparison::set_alarms;
use crate::etcd::flags::StartCheck;
use crate::local::Run;
use crate::peers::Wake;

impl Supervisor<'_> {
    pub(super) async fn settle_dispute(&mut self, run: &Run) -> Result<()> {
        let local = self.local;
        let health = local.health().await;
        let (Some(list), Some(status)) = (local.home_list(&health), &health.status) else {
            return Ok(());
        };
        let voters = list.voters().filter_map(|voter| voter.pod);
        let reports = local.reports(&health, voters, Wake::Nobody).await;
        let comparison = match self.comparer.current(list, &reports) {
            Some(comparison) => comparison,
            None => self.comparer.compare(local, list, &reports).await,
        };
        // The alarms are how the steward hears of it.
        set_alarms(run, &alarms::blame(comparison, &status.alarms)).await?;
        if comparison.sound().contains(&status.member) {
            self.check = StartCheck::Cleared;
            self.stop_etcd("a majority has the same data, so it may serve clients again")
                .await;
        }
        Ok(())
    }
}
