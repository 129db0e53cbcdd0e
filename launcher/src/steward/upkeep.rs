//! Carries out the upkeep rule.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use membership::alarms::{self, AlarmKind, Call};
use membership::upkeep::{self, Observation, Step, Wait};
use membership::{MemberList, Ordinal, Pods, Roster, Store};

use crate::etcd::api::Status;
use crate::local::{Local, Run};
use crate::{defragment, handover, usage};

/// Under NOSPACE only deletes move the revision. They may have freed enough, but expiring leases
/// must not keep the members defragmenting.
const COMPACT_AGAIN_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Upkeep {
    compacted: Option<(Instant, i64)>,
    has_sought_cause: bool,
}

/// What one round of the steward has seen.
pub struct Seen<'a> {
    pub status: &'a Status,
    pub roster: &'a Roster,
    pub list: &'a MemberList,
    pub pods: &'a Pods,
    pub stores: &'a BTreeMap<Ordinal, Store>,
    /// An earlier steward has looked for the cause of this NOSPACE alarm.
    pub knows_cause: bool,
}

/// It must come before the compaction, which drops what shows it.
async fn note_cause(local: &Local, run: &Run) {
    match usage::latest_writer(run.api.channel(), &local.disk).await {
        Ok(cause) => {
            (local.no_space).send_modify(|it| it.iter_mut().for_each(|it| it.cause = cause.clone()))
        }
        Err(error) => tracing::info!(
            cause = format!("{error:#}"),
            "cannot tell what has filled the database"
        ),
    }
}

impl Upkeep {
    /// Takes a step, or says why there is none.
    pub async fn next(
        &mut self,
        local: &Arc<Local>,
        run: &Run,
        seen: &Seen<'_>,
    ) -> Result<Option<Wait>> {
        let Seen {
            status,
            roster,
            list,
            pods,
            stores,
            ..
        } = *seen;
        let corrupt = alarms::has(&status.alarms, AlarmKind::Corrupt);
        let alarms: Vec<_> = status
            .alarms
            .iter()
            .filter(|alarm| alarm.kind == AlarmKind::NoSpace)
            .collect();
        self.compacted.take_if(|(at, revision)| {
            alarms.is_empty()
                || (*revision != status.revision && at.elapsed() > COMPACT_AGAIN_AFTER)
        });
        let compacted = self.compacted.map(|(_, revision)| revision);
        let no_space = !alarms.is_empty();
        if !std::mem::replace(&mut self.has_sought_cause, no_space) && no_space && !seen.knows_cause
        {
            note_cause(local, run).await;
        }
        let step = match upkeep::next(&Observation {
            me: status.member,
            automatic: roster.upkeep,
            list,
            pods,
            stores,
            no_space,
            corrupt,
            compacted,
        }) {
            Ok(step) => step,
            Err(wait) => return Ok(Some(wait)),
        };
        let taken = async {
            match step {
                Step::Compact => {
                    run.api.compact(status.revision).await?;
                    self.compacted = Some((Instant::now(), status.revision));
                }
                Step::Defragment(pod) if pod == local.names.me => {
                    return defragment::begin(local, compacted).await;
                }
                Step::Defragment(pod) => {
                    return local.peers.ask_to_defragment(pod, compacted).await;
                }
                Step::HandOver { to } => {
                    handover::to(local, run, (status.member, list, pods), &[to]).await?;
                }
                Step::ClearNoSpace => {
                    for alarm in alarms {
                        run.api.set_alarm(Call::Disarm(*alarm)).await?;
                    }
                }
            }
            Ok(true)
        };
        if !taken.await.with_context(|| format!("cannot {step}"))? {
            return Ok(Some(match step {
                Step::Defragment(pod) if no_space => Wait::Snapshot(pod),
                _ => Wait::Busy,
            }));
        }
        tracing::info!(%step, "the steward did upkeep");
        Ok(None)
    }
}
