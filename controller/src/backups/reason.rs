//! The words that backups and schedules give as their reason. `docs/backups.md` explains each.

use crate::jobs::{Obstacle, ObstacleKind};
use crate::reasons::reasons;

reasons! {
    // A backup takes its course.
    Starting Running Succeeded
    // It cannot start.
    ClusterNotFound ClusterUnavailable Hibernated TemplateRefused SecretNotFound ClaimNotFound
    PodRefused PodWaiting RequestFailed
    // It did start.
    BackupFailed JobDeleted
    // Of a schedule.
    Scheduled AsExpected Suspended InvalidSchedule Overdue PruneFailed ClockSkew
}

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
