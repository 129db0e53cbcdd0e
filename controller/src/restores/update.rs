//! An update of an EtcdRestore's status.

use std::fmt::Display;

use jiff::Timestamp;
use membership::Roster;

use super::switch::Switch;
use api::names::Names;
use api::{EtcdRestore, EtcdRestoreStatus, Phase, RestoreReason as Reason};

/// Unlike other messages, a refusal of a directory can list many backups, each with its URL.
pub fn bounded(message: impl Display) -> String {
    format!("{:.4096}", message.to_string().trim())
}

pub struct Update {
    phase: Phase,
    reason: Reason,
    pub message: String,
    member: Option<String>,
    cluster_id: Option<String>,
}

impl Update {
    pub fn new(phase: Phase, reason: Reason, message: impl Display) -> Update {
        Update {
            phase,
            reason,
            message: bounded(message),
            member: None,
            cluster_id: None,
        }
    }

    pub fn pending(reason: Reason, message: impl Display) -> Update {
        Update::new(Phase::Pending, reason, message)
    }

    /// Says whether the cluster was replaced all the same.
    pub fn failed(switch: Switch, reason: Reason, cause: impl Display) -> Update {
        let message = format!("{cause}; {}", switch.consequence());
        Update {
            cluster_id: switch.cluster_id(),
            ..Update::new(Phase::Failed, reason, message)
        }
    }

    pub fn superseded(switch: Switch) -> Update {
        let cause = "its order was gone before the new cluster had a quorum, so see the EtcdCluster's status";
        Update::failed(switch, Reason::Superseded, cause)
    }

    /// Adds the seed of the roster's order and, once that has switched, the new cluster's ID.
    pub fn under(self, names: &Names, roster: &Roster) -> Update {
        let order = roster.restore.as_ref();
        let made = (roster.cluster_id).filter(|_| order.is_some_and(|it| it.switched));
        Update {
            member: order.map(|it| names.pod(it.seed)),
            cluster_id: made.map(|id| id.to_string()),
            ..self
        }
    }

    /// From the switch on, no status is without the seed, and no failure without the cluster ID.
    pub fn status(self, restore: &EtcdRestore) -> EtcdRestoreStatus {
        let told = restore.status.clone().unwrap_or_default();
        let (before, made) = (&told.conditions, Switch::of(restore).cluster_id());
        EtcdRestoreStatus {
            phase: self.phase,
            member: self.member.or(told.member.filter(|_| made.is_some())),
            cluster_id: (self.cluster_id.or(told.cluster_id))
                .or(made.filter(|_| self.phase.is_over())),
            fence: told.fence.clone(),
            conditions: (self.phase).conditions(
                before,
                (self.reason.word(), self.reason.outlook()),
                &self.message,
                Timestamp::now(),
            ),
        }
    }
}
