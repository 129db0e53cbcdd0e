//! The course of a backup or a restore, each of which happens once.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Outlook;
use super::conditions::{Update, find};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl Phase {
    pub fn is_over(self) -> bool {
        matches!(self, Phase::Succeeded | Phase::Failed)
    }

    /// `Complete` and `Failed`, as a Job has them, and `Degraded` while it needs a person or after it
    /// has failed. All carry the reason and the message.
    pub fn conditions(
        self,
        before: &[Condition],
        (reason, outlook): (&str, Outlook),
        message: &str,
        now: Timestamp,
    ) -> Vec<Condition> {
        let update = Update {
            before,
            generation: None,
            now,
        };
        let first_seen = find(before, "Complete").map_or(now, |it| it.last_transition_time.0);
        let is_degraded = self == Phase::Failed || outlook.needs_person(first_seen, now);
        let condition = |(kind, holds)| update.condition(kind, Some(holds), reason, message.into());
        [
            ("Complete", self == Phase::Succeeded),
            ("Failed", self == Phase::Failed),
            ("Degraded", is_degraded),
        ]
        .map(condition)
        .into()
    }
}
