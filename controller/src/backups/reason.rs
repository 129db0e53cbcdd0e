//! A reason with its message, for the status of a backup or a schedule.

pub use api::BackupReason as Reason;

use crate::jobs::{Obstacle, ObstacleKind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub reason: Reason,
    pub message: String,
}

impl Note {
    pub fn new(reason: Reason, message: impl Into<String>) -> Note {
        Note {
            reason,
            message: message.into(),
        }
    }
}

impl From<Obstacle> for Note {
    fn from(obstacle: Obstacle) -> Note {
        let reason = match obstacle.kind {
            ObstacleKind::SecretNotFound => Reason::SecretNotFound,
            ObstacleKind::ClaimNotFound => Reason::ClaimNotFound,
            ObstacleKind::PodRefused => Reason::PodRefused,
        };
        Note::new(reason, obstacle.message)
    }
}
