//! The course of a backup or a restore, each of which happens once.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::conditions::Update;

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

    /// `Complete` and `Failed`, as a Job has them. Both carry the reason and the message.
    pub fn conditions(
        self,
        before: &[Condition],
        reason: &str,
        message: &str,
        now: Timestamp,
    ) -> Vec<Condition> {
        let update = Update {
            before,
            generation: None,
            now,
        };
        let condition =
            |(kind, phase)| update.condition(kind, Some(self == phase), reason, message.into());
        [("Complete", Phase::Succeeded), ("Failed", Phase::Failed)]
            .map(condition)
            .into()
    }
}
