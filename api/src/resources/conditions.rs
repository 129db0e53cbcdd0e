//! Conditions, as all our resources have them.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// A moment as the API server keeps it, in whole seconds, so that status compares equal.
pub fn time(moment: Timestamp) -> Time {
    Time(Timestamp::from_second(moment.as_second()).unwrap_or(moment))
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|it| it.type_ == kind)
}

/// Makes the conditions that follow those `before`.
pub struct Update<'a> {
    pub before: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Update<'_> {
    /// Its time moves only when `holds` changes, which is `None` for Unknown.
    pub fn condition(
        &self,
        kind: &str,
        holds: Option<bool>,
        reason: &str,
        message: String,
    ) -> Condition {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = find(self.before, kind).filter(|it| it.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or_else(|| time(self.now), |it| it.last_transition_time.clone()),
        }
    }
}
