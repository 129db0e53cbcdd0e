//! Makes the kubelet refresh a pod's mounted roster and Secret now, and not within a minute or two.
//!
//! It does so when the pod's annotations change. The annotation is `<content>-<attempt>`, since the
//! kubelet can race its own cache and then needs another nudge.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::join_all;
use kube::ResourceExt;
use membership::Ordinal;
use serde_json::json;

use crate::observed::{Observed, Reports};
use crate::render::{HINTS_KEY, ROSTER_KEY};
use crate::runtime::calls::Error;
use crate::runtime::{Outcome, Scope};
use crate::{pods, tls};
use api::names::REFRESH;

const FIRST_RETRY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Memory {
    /// The certificates that the pods are to have mounted.
    pub tls: Option<tls::Wanted>,
    nudged_at: BTreeMap<Ordinal, Instant>,
}

/// The annotation's next value, if the pod is due a nudge.
fn next(
    current: Option<&str>,
    content: &str,
    behind: bool,
    since_last: Option<Duration>,
) -> Option<String> {
    let attempt = current.and_then(|it| it.strip_prefix(content)?.strip_prefix('-'));
    let Some(attempt) = attempt.and_then(|it| it.parse::<u32>().ok()) else {
        return Some(format!("{content}-0"));
    };
    let due = since_last.is_none_or(|waited| waited >= FIRST_RETRY * (1 << attempt.min(7)));
    (behind && due).then(|| format!("{content}-{}", attempt.saturating_add(1)))
}

/// Returns whether a pod has yet to mount the current roster, hints, users or certificates.
pub async fn pods(
    scope: Scope<'_>,
    cluster: &mut Observed<'_>,
    Memory { tls, nudged_at }: &mut Memory,
    out: &mut Outcome,
) -> bool {
    let (Some(tls), Some(roster)) = (tls, cluster.view.roster_file(ROSTER_KEY)) else {
        return false;
    };
    let hints = cluster.view.roster_file(HINTS_KEY).unwrap_or_default();
    let users = cluster.view.users().map(|it| it.generation);
    let content = transport::digest(
        [roster, hints, &tls.tag, &users.unwrap_or(0).to_string()]
            .concat()
            .as_bytes(),
    );
    let (roster, hints) = (cluster.view.roster(), transport::digest(hints.as_bytes()));
    let Reports { pods, details, .. } = &cluster.reports;
    let files_behind = |pod: Ordinal| {
        (pods.get(&pod).zip(details.get(&pod))).is_some_and(|(report, details)| {
            let rosters = report.roster.as_ref().zip(roster);
            !rosters.is_some_and(|(mounted, written)| mounted.matches(written))
                || details.hints.as_ref() != Some(&hints)
                || details.users.as_ref().is_some_and(|it| it.mounted != users)
                || tls.needs_nudge(&details.tls)
        })
    };
    let any_behind = cluster.view.pods.keys().any(|pod| files_behind(*pod));

    let mut nudges = Vec::new();
    let staying = (cluster.view.pods.iter()).filter(|(_, pod)| !pods::is_terminating(pod));
    for (&ordinal, pod) in staying {
        // The StatefulSet controller replaces a deleted claim only when one of its pods changes.
        let lacks_claim = !cluster.spec.storage.ephemeral
            && pods::node(pod).is_none()
            && !cluster.view.claims.contains_key(&ordinal);
        let since_last = nudged_at.get(&ordinal).map(Instant::elapsed);
        let current = pod.annotations().get(REFRESH).map(String::as_str);
        // A pod whose certificate has expired cannot report that it is behind. It gets a few
        // more nudges, but not endless ones, since its node may be dead.
        let may_be_cut_off = pods::has_run(pod)
            && cluster.reports.errors.contains_key(&ordinal)
            && current.is_some_and(|value| value.ends_with("-0") || value.ends_with("-1"));
        let is_behind = files_behind(ordinal) || lacks_claim || may_be_cut_off;
        if let Some(value) = next(current, &content, is_behind, since_last) {
            let patch = json!({"metadata": {"uid": pod.uid(), "annotations": {REFRESH: value}}});
            let (calls, store, name) = (scope.calls, &scope.cache.pods, pod.name_any());
            nudges.push(async move { (ordinal, calls.patch(store, &name, patch).await) });
        }
    }
    for (ordinal, nudged) in join_all(nudges).await {
        nudged_at.insert(ordinal, Instant::now());
        // A pod that has gone needs no nudge.
        if !matches!(nudged, Err(Error::Stale(_)))
            && let Some(pod) = out.check(nudged)
        {
            cluster.view.pods.insert(ordinal, pod);
        }
    }
    any_behind
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_content_is_announced_once_and_again_only_while_the_pod_is_behind() {
        let second = Some(Duration::from_secs(1));
        assert_eq!(
            next(Some("old-3"), "new", false, Some(Duration::ZERO)).as_deref(),
            Some("new-0")
        );
        assert_eq!(next(Some("new-0"), "new", false, None), None);
        assert_eq!(
            next(Some("new-0"), "new", true, second).as_deref(),
            Some("new-1")
        );
        assert_eq!(next(Some("new-2"), "new", true, second), None);
    }
}
