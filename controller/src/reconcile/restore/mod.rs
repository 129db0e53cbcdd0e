//! Carries out the restore rule: for an EtcdRestore, a bootstrap, or an automatic recovery.

mod delivery;
mod news;
mod record;
mod switch;

use std::time::{Duration, Instant};

use kube::ResourceExt;
use membership::restore::{Change, Observation, Request, Step, Wait};
use membership::{Etcd, Restore, Roster, Rules, Source};
use serde_json::json;

pub use record::tend_strays;

use super::Pass;
use crate::api::{EtcdRestore, Phase, QuorumRecovery, Role, SourceType};
use crate::status::{self, Happening, Note, Reason};
use news::News;
use switch::Switch;

/// A pod that restarts is back sooner, and keeps the data that it has prepared.
const SEED_PATIENCE: Duration = Duration::from_secs(30);

impl Pass<'_> {
    pub(super) async fn restore(&mut self) {
        let Some(roster) = self.view.roster() else {
            return;
        };
        let Some(open) = self.open_restores(&roster).await else {
            return;
        };
        let order = roster.restore.as_ref();
        let has_order = |it: &&EtcdRestore| order.map(|order| &order.request) == it.uid().as_ref();
        let (owner, other) = (
            open.iter().find(has_order),
            open.iter().find(|it| !has_order(it)),
        );
        // Once its order has switched, a restore has no more to ask, and another may take over.
        let asker = owner
            .filter(|_| order.is_some_and(|it| !it.switched))
            .or(other);
        let asker = asker.filter(|_| !roster.awaits_pin());
        let request = match asker {
            Some(restore) => self.restore_request(restore),
            None => self.bootstrap_request(&roster),
        };

        let mut step = self.ask_the_rule(&roster, request.as_ref());
        let preparing = owner.filter(|_| order.is_some_and(|it| !it.switched));
        if preparing.is_some_and(|restore| !Switch::of(restore).allows(&step)) {
            // With no request, the rule withdraws the order.
            step = self.ask_the_rule(&roster, None);
        }
        if let Some(order) = order.filter(|order| order.switched) {
            self.findings.last_restore = Some(self.last_restore(&roster, order));
        }
        match step {
            Ok(Step::Refuse(refusal)) => {
                let (reason, message) = news::refusal(refusal);
                self.fail_restore(asker, reason, message).await;
            }
            Ok(Step::WriteRoster {
                roster: new,
                change,
            }) => {
                self.change_order(&roster, new, change, owner).await;
            }
            Err(wait) => {
                let concerned = if matches!(wait, Wait::Starting(_)) {
                    owner
                } else {
                    asker
                };
                self.await_restore(&roster, wait, concerned, request.is_some())
                    .await;
            }
        }
        self.clear_deliveries().await;
        let is_asker = |it: &EtcdRestore| asker.is_some_and(|asker| asker.uid() == it.uid());
        for queued in open.iter().filter(|it| !is_asker(it) && !has_order(it)) {
            let news = match roster.cluster_id {
                Some(_) => News::pending("Queued", "waiting for another restore of this cluster"),
                None => News::pending("Waiting", Wait::NotPinned),
            };
            self.tell_restore(queued, news).await;
        }
    }

    fn ask_the_rule(&mut self, roster: &Roster, request: Option<&Request>) -> Result<Step, Wait> {
        let order = roster.restore.as_ref();
        let is_silent = order.is_some_and(|order| !self.reports.pods.contains_key(&order.seed));
        let since = is_silent.then(|| self.memory.seed_silent_since.unwrap_or_else(Instant::now));
        self.memory.seed_silent_since = since;
        let automatic = (self.cluster.spec.quorum_recovery == QuorumRecovery::Automatic)
            .then(|| format!("automatic-{}", self.cluster.uid().unwrap_or_default()));
        let details = &self.reports.details;
        let was_voter = |pod| {
            let told = self.before.member(&self.names.pod(pod));
            told.is_some_and(|member| member.role == Some(Role::Voter))
        };
        let remains = details
            .iter()
            .map(|(pod, it)| (*pod, it.remains(was_voter(pod))));
        // We know of a pod's deletion before its launcher does.
        let mut pods = self.reports.pods.clone();
        if let Some(seed) = order.map(|order| order.seed)
            && self
                .view
                .pods
                .get(&seed)
                .is_some_and(|pod| self.is_leaving(pod))
        {
            pods.entry(seed).and_modify(|it| it.etcd = Etcd::Stopping);
        }
        Rules::STRICT.restore(&Observation {
            roster,
            request,
            automatic: automatic.as_deref(),
            replicas: self.view.replicas(),
            pods: &pods,
            remains: &remains.collect(),
            served: details
                .values()
                .filter_map(|it| it.revision)
                .max()
                .unwrap_or(0),
            auth: status::auth_enabled(&self.seen()) == Some(true),
            seed_is_gone: since.is_some_and(|since| since.elapsed() > SEED_PATIENCE),
        })
    }

    fn restore_request(&self, restore: &EtcdRestore) -> Option<Request> {
        let source = &restore.spec.source;
        let member = source.member.as_ref();
        Some(Request {
            uid: restore.uid()?,
            replaces: Some(restore.spec.replaces.parse().ok()?),
            source: match source.kind {
                SourceType::Backup => Source::Backup,
                SourceType::Survivor => Source::Survivor,
                SourceType::Empty => Source::Empty,
            },
            member: member.and_then(|name| self.names.ordinal_of_pod(name)),
        })
    }

    /// An edit of the source makes it another request.
    fn bootstrap_request(&self, roster: &Roster) -> Option<Request> {
        let source = self.cluster.spec.bootstrap.as_ref();
        let identity = json!([
            self.cluster.uid(),
            source.filter(|_| roster.awaits_backup())?
        ]);
        Some(Request {
            uid: format!(
                "bootstrap-{}",
                transport::digest(identity.to_string().as_bytes())
            ),
            replaces: None,
            source: Source::Backup,
            member: None,
        })
    }

    fn last_restore(&self, roster: &Roster, order: &Restore) -> crate::api::LastRestore {
        let pin = roster.cluster_id.map(|id| id.to_string());
        let told = self.before.last_restore.clone();
        (told.filter(|told| Some(&told.cluster_id) == pin.as_ref()))
            .unwrap_or_else(|| status::last_restore(&self.seen(), roster, order))
    }

    /// `restore` is the one that the old order is for.
    async fn change_order(
        &mut self,
        old: &Roster,
        new: Roster,
        change: Change,
        restore: Option<&EtcdRestore>,
    ) {
        let Some(order) = new.restore.as_ref().or(old.restore.as_ref()) else {
            return;
        };
        let pod = self.names.pod(order.seed);
        self.findings.restore = Some(Wait::Preparing(order.seed).to_string());
        let happening = match change {
            Change::Ordered => {
                if let Some((restore, earlier)) = restore.zip(old.restore.as_ref()) {
                    let switch = Switch::Done(self.last_restore(old, earlier).cluster_id);
                    let news =
                        News::superseded(switch).of(&self.names.pod(earlier.seed), old, earlier);
                    if !self.tell_restore(restore, news).await {
                        return;
                    }
                }
                let message = format!(
                    "{pod} is preparing a new cluster from {}",
                    status::origin(order, &pod)
                );
                Happening::normal("PreparingRestore", message)
            }
            Change::Withdrawn => {
                self.findings.restore = None;
                Happening::normal(
                    "RestoreWithdrawn",
                    format!("{pod} no longer prepares a restore; nothing was replaced"),
                )
            }
            Change::Switched => {
                let made = new.cluster_id.map(|id| id.to_string());
                if let Some(restore) = restore
                    && !self.note_switch(restore, made).await
                {
                    return;
                }
                self.findings.restore = Some(Wait::Starting(order.seed).to_string());
                Happening::warning("ClusterReplaced", self.last_restore(&new, order).message)
            }
            Change::Finished => {
                let last = self.last_restore(old, order);
                let news = News::new(Phase::Succeeded, "Restored", &last.message);
                if !self.tell_the_end(old, order, restore, news).await {
                    return;
                }
                Happening::normal(
                    "Restored",
                    format!("cluster {} has a quorum", last.cluster_id),
                )
            }
            Change::SeedLost => {
                let message = format!(
                    "{pod} has lost the new cluster's data; apply another EtcdRestore, with replaces: \"{}\"",
                    self.last_restore(old, order).cluster_id
                );
                let news = News::new(Phase::Failed, "SeedLost", &message);
                if !self.tell_the_end(old, order, restore, news).await {
                    return;
                }
                Happening::warning("SeedLost", message)
            }
        };
        if !self.write_roster(&new).await {
            return;
        }
        if let Some(restore) = restore.filter(|_| change == Change::Withdrawn) {
            self.note_switch(restore, None).await;
        }
        if change == Change::Switched {
            self.findings.last_restore = Some(self.last_restore(&new, order));
            // It is the replaced cluster's.
            self.reports.list = None;
        }
        self.announce(happening);
    }

    /// Whether both statuses now tell. The order is the only record of the restore until they do.
    async fn tell_the_end(
        &mut self,
        roster: &Roster,
        order: &Restore,
        restore: Option<&EtcdRestore>,
        news: News,
    ) -> bool {
        self.findings.restore = Some(Wait::Starting(order.seed).to_string());
        if self.before.last_restore != Some(self.last_restore(roster, order)) {
            return false;
        }
        let news = news.of(&self.names.pod(order.seed), roster, order);
        match restore {
            Some(restore) => self.tell_restore(restore, news).await,
            None => true,
        }
    }

    async fn await_restore(
        &mut self,
        roster: &Roster,
        wait: Wait,
        restore: Option<&EtcdRestore>,
        is_asked: bool,
    ) {
        let mut message = wait.to_string();
        let news = match (wait, &roster.restore) {
            (Wait::Settled, _) => return,
            (Wait::Starting(seed), Some(order)) => {
                let waiting = self
                    .reports
                    .details
                    .get(&seed)
                    .and_then(|it| it.waiting.as_ref());
                message.extend(waiting.map(|cause| format!(": {cause}")));
                News::new(Phase::Running, "Starting", &message).of(
                    &self.names.pod(seed),
                    roster,
                    order,
                )
            }
            (Wait::Preparing(seed), Some(order)) => {
                match self.preparation(order, restore).await {
                    Ok(detail) => message.extend(detail.map(|detail| format!(": {detail}"))),
                    Err((reason, cause)) => return self.fail_restore(restore, reason, cause).await,
                }
                News::new(Phase::Running, "Preparing", &message).of(
                    &self.names.pod(seed),
                    roster,
                    order,
                )
            }
            (_, None) if !is_asked => {
                self.findings.recovery = Some(message);
                return;
            }
            (Wait::Survivor(cause), None) if self.is_hopeless(cause) && restore.is_some() => {
                let advice = "name another pod in source.member, or restore a backup";
                return self
                    .fail_restore(restore, "NoSurvivor", format!("{cause}; {advice}"))
                    .await;
            }
            (Wait::Starting(_) | Wait::Preparing(_), None)
            | (
                Wait::NotPinned
                | Wait::NotEmpty(_)
                | Wait::NoSeed
                | Wait::Unwanted(_)
                | Wait::Survivor(_),
                _,
            ) => News::pending("Waiting", &message),
        };
        self.findings.restore = Some(message);
        if let Some(restore) = restore {
            self.tell_restore(restore, news).await;
        }
    }

    /// Every pod that could have helped has answered.
    fn is_hopeless(&self, cause: membership::survivor::Wait) -> bool {
        use membership::survivor::Wait::*;
        let (replicas, pods) = (self.view.replicas(), &self.reports.pods);
        match cause {
            NoSurvivor => replicas > 0 && pods.len() >= replicas.into(),
            NotIntact(pod) => pod.0 >= replicas || pods.contains_key(&pod),
            NoLog(_) | NoView(_) | Silent(_) | MayReturn | MaybeRemoved(_) => false,
        }
    }

    /// Ends an EtcdRestore. A bootstrap or an automatic recovery is tried again instead.
    async fn fail_restore(
        &mut self,
        restore: Option<&EtcdRestore>,
        reason: &'static str,
        cause: String,
    ) {
        let Some(restore) = restore else {
            return self.findings.problems.push(Note {
                reason: Reason::RestoreFailed,
                message: news::bounded(format!("{cause}; it is tried again")),
            });
        };
        let news = News::failed(Switch::of(restore), reason, cause);
        let message = format!("EtcdRestore {}: {}", restore.name_any(), news.message);
        if self.tell_restore(restore, news).await {
            self.announce(Happening::warning("RestoreFailed", message));
        }
    }
}
