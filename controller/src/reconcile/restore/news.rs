//! What an EtcdRestore is told, and the status that follows from it.

use std::fmt::Display;

use jiff::Timestamp;
use membership::restore::Refusal;
use membership::{Restore, Roster};

use super::switch::Switch;
use crate::api::{EtcdRestore, EtcdRestoreStatus, Phase};

/// Unlike other messages, a refusal of a directory can list many backups, each with its URL.
pub fn bounded(message: impl Display) -> String {
    format!("{:.4096}", message.to_string().trim())
}

pub struct News {
    phase: Phase,
    reason: &'static str,
    pub message: String,
    member: Option<String>,
    cluster_id: Option<String>,
}

impl News {
    pub fn new(phase: Phase, reason: &'static str, message: impl Display) -> News {
        News {
            phase,
            reason,
            message: bounded(message),
            member: None,
            cluster_id: None,
        }
    }

    pub fn pending(reason: &'static str, message: impl Display) -> News {
        News::new(Phase::Pending, reason, message)
    }

    /// Says whether the cluster was replaced all the same.
    pub fn failed(switch: Switch, reason: &'static str, cause: impl Display) -> News {
        let message = format!("{cause}; {}", switch.consequence());
        News {
            cluster_id: switch.cluster_id(),
            ..News::new(Phase::Failed, reason, message)
        }
    }

    pub fn superseded(switch: Switch) -> News {
        let cause = "its order was gone before the new cluster had a quorum, so see the EtcdCluster's status";
        News::failed(switch, "Superseded", cause)
    }

    pub fn of(self, seed: &str, roster: &Roster, order: &Restore) -> News {
        let made = roster.cluster_id.filter(|_| order.switched);
        News {
            member: Some(seed.into()),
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
            conditions: (self.phase).conditions(
                before,
                self.reason,
                &self.message,
                Timestamp::now(),
            ),
        }
    }
}

pub fn refusal(refusal: Refusal) -> (&'static str, String) {
    let reason = match refusal {
        Refusal::Stale(_) => "StaleReplaces",
        Refusal::HasQuorum => "HasQuorum",
    };
    (reason, refusal.to_string())
}
