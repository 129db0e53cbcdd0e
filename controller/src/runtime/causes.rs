//! Why something waits, in Kubernetes' own words. Its controllers and the kubelet tell that only in
//! events, which are too many to watch. So they are listed for one object, once it has waited a while.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Event;
use kube::Resource;

use super::{Scope, brief};

const NOT_BEFORE: Duration = Duration::from_secs(5);
/// An event may come just before we notice the wait that it explains.
const LEAD: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub text: String,
    pub is_warning: bool,
}

/// The last answer for each UID, and until when it serves.
#[derive(Default)]
pub struct Causes(Mutex<HashMap<String, (Instant, Option<Cause>)>>);

impl Scope<'_> {
    /// What the events of `object` say of a wait that began at `since`.
    pub async fn cause(self, object: &impl Resource, since: Timestamp) -> Option<Cause> {
        let waited = Duration::try_from(self.now.duration_since(since)).ok();
        let (waited, uid) = (
            waited.filter(|it| *it >= NOT_BEFORE)?,
            object.meta().uid.as_ref()?,
        );
        let known = || (self.context.causes.0.lock()).unwrap_or_else(PoisonError::into_inner);
        known().retain(|_, (until, _)| Instant::now() < *until);
        if let Some((_, cause)) = known().get(uid) {
            return cause.clone();
        }
        let events = self.calls.events_of(uid).await;
        let events = events.inspect_err(|cause| tracing::warn!(%cause, "cannot explain a wait"));
        let cause = explain(&events.unwrap_or_default(), since);
        let until = Instant::now() + (waited / 10).clamp(NOT_BEFORE, 12 * NOT_BEFORE);
        known().insert(uid.clone(), (until, cause.clone()));
        cause
    }
}

fn last_seen(event: &Event) -> Option<Timestamp> {
    let repeated = (event.series.as_ref()).and_then(|it| it.last_observed_time.as_ref());
    let precise = repeated.or(event.event_time.as_ref()).map(|it| it.0);
    precise.max(event.last_timestamp.as_ref().map(|it| it.0))
}

/// The latest warning that still stands, or else the latest event.
fn explain(events: &[Event], since: Timestamp) -> Option<Cause> {
    let is =
        |event: &Event, reasons: &[&str]| reasons.contains(&event.reason.as_deref().unwrap_or(""));
    // A kubelet that pulls an image has got past whatever it warned of before.
    let pulls = events.iter().filter(|it| is(it, &["Pulling", "Pulled"]));
    let from = (pulls.filter_map(last_seen).max()).max(since.checked_sub(LEAD).ok());
    // The pod's own status has the scheduler's verdict, and the kubelet's bare error names.
    let telling = (events.iter())
        .filter(|it| last_seen(it) >= from && !is(it, &["FailedScheduling"]))
        .filter_map(|it| {
            Some((
                it,
                it.message
                    .as_ref()
                    .filter(|it| !it.starts_with("Error: "))?,
            ))
        });
    let is_warning = |event: &Event| event.type_.as_deref() == Some("Warning");
    let (event, message) =
        telling.max_by_key(|(it, text)| (is_warning(it), last_seen(it), *text))?;
    Some(Cause {
        text: brief(message),
        is_warning: is_warning(event),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// Each event is "second type reason message". The wait began at second 30.
    fn cause(events: &[&str]) -> Option<String> {
        let event = |text: &&str| {
            let words: Vec<_> = text.splitn(4, ' ').collect();
            from_value(json!({
                "metadata": {}, "involvedObject": {}, "type": words[1], "reason": words[2],
                "message": words[3], "lastTimestamp": format!("2030-01-01T00:00:{}Z", words[0]),
            }))
        };
        let events: Vec<_> = events.iter().map(|it| event(it).unwrap()).collect();
        explain(&events, "2030-01-01T00:00:30Z".parse().unwrap()).map(|it| it.text)
    }

    #[test]
    fn a_warning_is_quoted_until_something_shows_that_it_is_over() {
        let (mount, pull) = (
            "31 Warning FailedMount no secret",
            "33 Normal Pulling pulling",
        );
        let retried = [
            "31 Warning ProvisioningFailed no class",
            "40 Normal Provisioning again",
        ];
        assert_eq!(cause(&retried).unwrap(), "no class");
        assert_eq!(cause(&[mount]).unwrap(), "no secret");
        assert_eq!(cause(&[mount, pull]).unwrap(), "pulling");
        let failed = [
            pull,
            "33 Warning Failed not found",
            "50 Warning Failed Error: ErrImagePull",
        ];
        assert_eq!(cause(&failed).unwrap(), "not found");
        assert_eq!(cause(&["05 Warning FailedCreate an earlier wait"]), None);
    }
}
