//! What an EtcdRestore is told, and the status that follows from it.

use std::fmt::Display;

use jiff::Timestamp;
use membership::restore::Refusal;
use membership::{Restore, Roster};

use crate::api::{EtcdRestore, EtcdRestoreStatus, Phase};

/// Unlike other messages, a refusal of a directory can list many backups, each with its URL.
pub fn bounded(message: impl Display) -> String {
    format!("{:.4096}", message.to_string().trim())
}

pub struct News {
    phase: Phase,
    reason: &'static str,
    message: String,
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

    pub fn superseded() -> News {
        let message = "it has replaced the cluster, but its order was gone before the new one had a quorum; see the EtcdCluster's status";
        News::new(Phase::Failed, "Superseded", message)
    }

    pub fn of(self, seed: &str, roster: &Roster, order: &Restore) -> News {
        let made = roster.cluster_id.filter(|_| order.switched);
        News {
            member: Some(seed.into()),
            cluster_id: made.map(|id| id.to_string()),
            ..self
        }
    }

    /// Keeps the seed and the cluster ID that a restore was `told` before.
    pub fn after(self, told: EtcdRestoreStatus) -> News {
        News {
            member: told.member,
            cluster_id: told.cluster_id,
            ..self
        }
    }

    pub fn status(self, restore: &EtcdRestore) -> EtcdRestoreStatus {
        let before = restore.status.as_ref().map_or(&[][..], |it| &it.conditions);
        EtcdRestoreStatus {
            phase: self.phase,
            member: self.member,
            cluster_id: self.cluster_id,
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
