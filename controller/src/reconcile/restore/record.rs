//! Keeps the status of EtcdRestores, also of those that the restore rule never gets to see.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use membership::Roster;
use transport::log::Repeats;

use super::news::News;
use super::switch::Switch;
use crate::api::{EtcdRestore, EtcdRestoreStatus, Phase, SourceType};
use crate::kubernetes::cache::Cache;
use crate::kubernetes::calls::{Calls, Error};
use crate::metrics::Kind;
use crate::names::{Names, OUTCOME};
use crate::pass::write_course;
use crate::reconcile::{Context, Pass};

/// Each kind has a watch of its own, and objects that are applied together come in any order.
const GRACE: SignedDuration = SignedDuration::from_secs(5);

pub fn is_young(restore: &EtcdRestore, now: Timestamp) -> bool {
    (restore.creation_timestamp()).is_some_and(|made| now.duration_since(made.0) < GRACE)
}

async fn write(
    calls: Calls<'_>,
    cache: &Cache,
    restore: &EtcdRestore,
    status: EtcdRestoreStatus,
) -> Result<(), Error> {
    let outcome = (status.phase.is_over() && !restore.annotations().contains_key(OUTCOME))
        .then(|| serde_json::json!(status).to_string());
    write_course(
        calls,
        &cache.restores,
        &mut restore.clone(),
        status,
        outcome,
    )
    .await
}

/// The restores of a cluster that are not over. One that has lost its status gets it back.
async fn open(calls: Calls<'_>, cache: &Cache) -> Result<Vec<EtcdRestore>, Error> {
    let mut open = Vec::new();
    for restore in cache
        .restores
        .naming(&calls.names.namespace, &calls.names.cluster)
    {
        if restore.phase().is_over() {
            continue;
        }
        let member = restore.spec.source.member.as_ref();
        let ended = match (restore.annotations().get(OUTCOME), member) {
            (Some(outcome), _) => serde_json::from_str(outcome).unwrap_or_else(|_| {
                let message = format!("it is over, but its annotation {OUTCOME} cannot be read");
                News::new(Phase::Failed, "OutcomeUnknown", message).status(&restore)
            }),
            (None, Some(name)) if calls.names.ordinal_of_pod(name).is_none() => {
                let message = format!("source.member {name} is no pod of this cluster");
                News::new(Phase::Failed, "NoSurvivor", message).status(&restore)
            }
            (None, _) => {
                open.push(restore);
                continue;
            }
        };
        write(calls, cache, &restore, ended).await?;
    }
    Ok(open)
}

impl Pass<'_> {
    /// The oldest first. `None` if it is not known which are open.
    pub(super) async fn open_restores(&mut self, roster: &Roster) -> Option<Vec<EtcdRestore>> {
        self.restores_are_told = true;
        let found = open(self.calls, self.cache).await;
        let ordered = roster.restore.as_ref().map(|order| &order.request);
        let mut open = Vec::new();
        for restore in self.note(found)? {
            let switch = Switch::of(&restore).confirmed_by(roster);
            if switch == Switch::NotBegun || restore.uid().as_ref() == ordered {
                open.push(restore);
                continue;
            }
            // It has switched or may have, and the roster was lost since.
            let news = News::superseded(switch);
            self.tell_restore(&restore, news).await.then_some(())?;
        }
        Some(open)
    }

    pub(super) async fn tell_restore(&mut self, restore: &EtcdRestore, news: News) -> bool {
        let written = write(self.calls, self.cache, restore, news.status(restore)).await;
        self.note(written).is_some()
    }

    /// For a pass that has not got as far as the restore rule.
    pub(in crate::reconcile) async fn hold_restores(&mut self) {
        if self.restores_are_told {
            return;
        }
        let state = match &self.cluster.spec {
            spec if spec.paused => "is paused",
            spec if spec.hibernate => "is hibernated",
            _ => "has no pods; see its status",
        };
        let message = format!("EtcdCluster {} {state}", self.names.cluster);
        let order = self.view.roster().and_then(|roster| roster.restore);
        let switched = order.filter(|it| it.switched).map(|it| it.request);
        let found = open(self.calls, self.cache).await;
        for restore in self.note(found).unwrap_or_default() {
            let is_told = (restore.status.as_ref()).is_some_and(|it| it.cluster_id.is_some());
            if is_told || restore.uid() == switched {
                continue;
            }
            let is_recovery = restore.spec.source.kind == SourceType::Survivor;
            // The first member to wake would look like the only survivor.
            let news = if is_recovery && self.cluster.spec.hibernate {
                let advice = "wake it first, and recover only if it gets no quorum";
                News::failed(
                    Switch::of(&restore),
                    "Hibernated",
                    format!("{message}; {advice}"),
                )
            } else {
                News::pending("Waiting", format!("waiting, because {message}"))
            };
            self.tell_restore(&restore, news).await;
        }
    }
}

/// Fails the restores of a cluster that does not exist. Left open, one would strike whenever the
/// cluster was made again over its claims. Returns how long to wait before the next look.
pub async fn tend_strays(context: &Context, cache: &Cache, names: &Names) -> Duration {
    let calls = context.calls(names);
    let ended = async {
        let open = open(calls, cache).await?;
        for restore in open.iter().filter(|it| !is_young(it, Timestamp::now())) {
            let message = format!(
                "there is no EtcdCluster {} in this namespace",
                names.cluster
            );
            let news = News::failed(Switch::of(restore), "ClusterNotFound", message);
            write(calls, cache, restore, news.status(restore)).await?;
        }
        Ok::<_, Error>(open.is_empty())
    };
    match ended.await {
        Ok(true) => Duration::MAX,
        Ok(false) | Err(Error::Stale(_)) => Duration::from_secs(1),
        Err(cause) => {
            context.call_failed(Kind::Cluster, &mut Repeats::new(), &cause.to_string());
            Duration::from_secs(30)
        }
    }
}
