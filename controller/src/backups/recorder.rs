//! Keeps a schedule's recorder running, and asks it what can be restored.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use transport::{CLIENT_PORT, PROBE_PORT, Target};

use super::backup::owner;
use super::{Reason, failed, progress, since};
use crate::jobs::{self, JobTemplate, Purpose};
use crate::pods;
use crate::runtime::{Outcome, Scope, brief, with_cause};
use crate::startup;
use api::names::{CLAIM_LABEL, CLUSTER_LABEL};
use api::{
    EtcdBackupSchedule, EtcdBackupScheduleStatus as Status, EtcdCluster, Recording, TlsMode,
};

const RECORDER_LABEL: &str = "etcdlauncher.io/recorder";
/// Each answer is a write of status.
const BETWEEN_POLLS: Duration = Duration::from_secs(9);
const DEADLINE: Duration = Duration::from_secs(2);
/// For a recorder to be scheduled and to start.
const SLACK: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Memory {
    polled: Option<Instant>,
    /// A claim, and whether only one node can mount it.
    claim: Option<(String, bool)>,
}

pub async fn keep(
    scope: Scope<'_>,
    cluster: Option<&EtcdCluster>,
    schedule: &EtcdBackupSchedule,
    status: &mut Status,
    memory: &mut Memory,
    out: &mut Outcome,
) {
    let stem = format!("{}-recorder", schedule.name_any());
    let name = jobs::name(&stem, &schedule.name_any());
    let live = scope.cache.deployments.get(&scope.names.namespace, &name);
    let source = progress::source(&scope.names.cluster, cluster);
    let is_away = (source.as_ref()).is_err_and(|it| it.reason != Reason::ClusterUnavailable);
    let Some(continuous) = schedule.spec.continuous.as_ref().filter(|_| !is_away) else {
        if let Some(live) = live.filter(|it| it.metadata.deletion_timestamp.is_none()) {
            let uid = live.uid().unwrap_or_default();
            out.check(scope.calls.delete::<Deployment>(&name, &uid, false).await);
        }
        if schedule.spec.continuous.is_none() {
            (status.recoverable, status.gap) = (None, None);
        }
        status.recording_failure = None;
        return;
    };
    // Without a quorum it stays as it is, and still tells what it has stored.
    if let Ok(cluster) = source {
        let live = live.as_ref();
        if let Err(cause) = ensure(scope, cluster, schedule, (&name, live), memory, out).await {
            status.recording_failure = Some(brief(&format!("there is no recorder: {cause}")));
            return;
        }
    }
    // At first, and after a restore, there is soon something new to tell.
    let pin = cluster.and_then(|it| it.status.as_ref()?.cluster_id.as_ref());
    let is_known = status.recoverable.as_ref().map(|it| &it.cluster_id) == pin;
    let is_eager = !is_known && status.recording_failure.is_none();
    let rest = if is_eager { super::POLL } else { BETWEEN_POLLS };
    let rested = memory.polled.map_or(rest, |at| at.elapsed());
    let Some(live) = live.filter(|_| rested >= rest) else {
        return out.requeue_within(rest.saturating_sub(rested).max(super::POLL));
    };
    memory.polled = Some(Instant::now());
    out.requeue_within(rest);
    let made = live.creation_timestamp().map_or(scope.now, |it| it.0);
    let answer = ask(scope, &live).await;
    judge(status, answer, continuous.interval(), made, scope.now);
}

/// `made` is when the recorder was first asked for.
fn judge(
    status: &mut Status,
    answer: Result<Recording, String>,
    interval: Duration,
    made: Timestamp,
    now: Timestamp,
) {
    let (problem, silence) = match answer {
        Ok(recording) => {
            if recording.listed {
                status.recoverable = recording.window.map(Into::into);
                status.gap = recording.gap.as_deref().map(brief);
            }
            (recording.problem, None)
        }
        Err(cause) => (None, Some(cause)),
    };
    let to = status.recoverable.as_ref().map(|it| it.to.0);
    let lag = since(to.map_or(made, |to| to.max(made)), now);
    let lags = lag > Recording::HEARTBEAT + 2 * interval + SLACK;
    status.recording_failure = (lags || problem.is_some()).then(|| {
        let state = to.map_or("nothing can be restored to a time yet".into(), |to| {
            format!("nothing after {to} can be restored")
        });
        brief(&with_cause(&state, problem.or(silence).as_deref()))
    });
}

async fn ensure(
    scope: Scope<'_>,
    cluster: &EtcdCluster,
    schedule: &EtcdBackupSchedule,
    (name, live): (&str, Option<&Arc<Deployment>>),
    memory: &mut Memory,
    out: &mut Outcome,
) -> Result<(), String> {
    let claim = schedule.spec.store.claim();
    memory.claim.take_if(|known| Some(&*known.0) != claim);
    if let Some(claim) = claim.filter(|_| memory.claim.is_none()) {
        let Some(found) = out.check(scope.calls.get(claim).await) else {
            return Ok(());
        };
        memory.claim = Some((claim.into(), is_for_one_node(claim, found)?));
    }
    let shares_claim = memory.claim.as_ref().is_some_and(|it| it.1);
    let wanted = render(scope, cluster, schedule, name, shares_claim)?;
    // A namespace restore can leave an earlier owner, and only one may be the controller.
    let mut owner = owner(schedule);
    owner["controller"] = false.into();
    let written = (scope.calls).ensure(&scope.cache.deployments, live, wanted, Some(&owner));
    let refusal = written.await.err().and_then(|error| failed(error, out));
    refusal.map_or(Ok(()), |note| Err(note.message))
}

fn is_for_one_node(name: &str, claim: Option<PersistentVolumeClaim>) -> Result<bool, String> {
    let claim = claim.ok_or(format!("PersistentVolumeClaim {name} does not exist"))?;
    let modes = claim
        .spec
        .and_then(|it| it.access_modes)
        .unwrap_or_default();
    if modes.iter().any(|mode| mode == "ReadWriteOncePod") {
        return Err(format!(
            "claim {name} is ReadWriteOncePod, so no backup or restore could use it beside one; \
             use ReadWriteOnce or a bucket"
        ));
    }
    Ok(modes.iter().all(|mode| mode != "ReadWriteMany"))
}

fn render(
    scope: Scope<'_>,
    cluster: &EtcdCluster,
    schedule: &EtcdBackupSchedule,
    name: &str,
    shares_claim: bool,
) -> Result<Value, String> {
    let (names, spec) = (scope.names, &schedule.spec);
    // The voters in status come and go, and each change of a flag restarts the recorder.
    let is_plain = cluster.spec.tls.client.mode == TlsMode::Disabled;
    let scheme = if is_plain { "http" } else { "https" };
    let url = |pod| format!("{scheme}://{}:{CLIENT_PORT}", names.fqdn(pod));
    let pods = Vec::from_iter((0..cluster.spec.cluster_size).map(url)).join(",");
    // DNS may have old addresses for every pod.
    let service = format!("{}.{}.svc", names.cluster, names.namespace);
    let endpoints = format!("{pods},{scheme}://{service}:{CLIENT_PORT}");
    let interval = spec.continuous.clone().unwrap_or_default().interval();
    let mut flags = vec![
        format!("--endpoints={endpoints}"),
        format!("--interval={}s", interval.as_secs()),
        format!("--schedule={}", schedule.name_any()),
        format!("--port={PROBE_PORT}"),
    ];
    let pin = cluster.status.iter().flat_map(|it| &it.cluster_id);
    flags.extend(pin.map(|id| format!("--cluster-id={id}")));
    let members = scope
        .cache
        .stateful_sets
        .get(&names.namespace, &names.cluster);
    let template = JobTemplate {
        names,
        cluster,
        members: members.as_deref(),
        default_launcher_image: &scope.context.launcher_image,
        name,
        purpose: Purpose::Record,
        flags,
        subject: jobs::Subject::Store(&spec.store.of_cluster(&names.namespace, &names.cluster)),
        pod_template: spec.pod_template.as_ref(),
        shares_claim,
    };
    let mut job = template.render()?;
    let (mut metadata, mut pod) = (job["metadata"].take(), job["spec"]["template"].take());
    pod["metadata"]["labels"][RECORDER_LABEL] = name.into();
    pod["spec"]["restartPolicy"] = "Always".into();
    metadata["labels"][CLAIM_LABEL] =
        (pod["metadata"]["labels"].get(CLAIM_LABEL).cloned()).unwrap_or("".into());
    Ok(json!({
        "metadata": metadata,
        "spec": {
            "revisionHistoryLimit": 0,
            "selector": {"matchLabels": {CLUSTER_LABEL: names.cluster, RECORDER_LABEL: name}},
            // Recreate would wait for a pod on a dead node.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            "template": pod,
        },
    }))
}

/// The error says why there is no answer.
async fn ask(scope: Scope<'_>, recorder: &Deployment) -> Result<Recording, String> {
    let name = recorder.name_any();
    let mut all = scope
        .cache
        .pods
        .starting_with(&scope.names.namespace, &name);
    all.retain(|it| it.labels().get(RECORDER_LABEL) == Some(&name) && !pods::is_terminating(it));
    let Some(pod) = all.iter().max_by_key(|it| it.creation_timestamp()) else {
        let mut conditions = recorder
            .status
            .iter()
            .flat_map(|it| it.conditions.iter().flatten());
        let refusal = conditions.find(|it| it.type_ == "ReplicaFailure");
        let cause = refusal.and_then(|it| it.message.as_deref());
        return Err(with_cause(&format!("Deployment {name} has no pod"), cause));
    };
    let mut silence = None;
    if let Some(address) = pods::addresses(pod).first() {
        let target = Target {
            address: SocketAddr::new(*address, PROBE_PORT),
            name: pod.name_any(),
            tls: None,
        };
        match transport::get_json(&target, Recording::ROUTE, DEADLINE).await {
            Ok(recording) => return Ok(recording),
            Err(cause) => silence = Some(cause.to_string()),
        }
    }
    let made = pod.creation_timestamp().map_or(scope.now, |it| it.0);
    let cause = match last_words(pod).or(startup::unschedulable(pod).map(Into::into)) {
        None if !pods::is_ready(pod) => scope.cause(&**pod, made).await.map(|it| it.text),
        cause => cause,
    };
    let state = format!("the recorder's pod {} does not answer", pod.name_any());
    Err(with_cause(&state, cause.or(silence).as_deref()))
}

fn last_words(pod: &Pod) -> Option<String> {
    let ours = pods::containers(pod).find(|it| it.name == api::pods::CONTAINER && !it.ready)?;
    let end = (ours.state.iter().chain(&ours.last_state)).find_map(|it| it.terminated.as_ref())?;
    end.message.clone().or(end.reason.clone())
}

#[cfg(test)]
mod tests {
    use api::Window;

    use super::*;

    #[test]
    fn a_window_that_falls_behind_is_a_failure_and_stays_in_status() {
        let at = |second| Timestamp::constant(second, 0);
        let (status, interval) = (&mut Status::default(), Duration::from_secs(5));
        let window = Window {
            cluster_id: "1".into(),
            from: Timestamp::constant(10, 1_000_000),
            to: Timestamp::constant(100, 900_000_000),
            from_revision: 1,
            to_revision: 2,
        };
        let recording = Recording {
            listed: true,
            window: Some(window),
            ..Default::default()
        };
        judge(status, Ok(recording), interval, at(0), at(110));
        judge(status, Ok(Recording::default()), interval, at(0), at(120));
        judge(status, Err("no pod".into()), interval, at(0), at(160));
        assert_eq!(status.recording_failure, None);
        judge(status, Err("no pod".into()), interval, at(0), at(161));
        let failure = status.recording_failure.as_deref();
        assert_eq!(
            failure,
            Some("nothing after 1970-01-01T00:01:40Z can be restored; no pod")
        );
        assert_eq!(status.recoverable.as_ref().unwrap().from.0, at(11));
    }
}
