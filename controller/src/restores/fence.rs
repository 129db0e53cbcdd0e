//! The fence of a move. A finalizer is put on the EtcdRestore once its checks have passed, before any
//! Job may raise a fence, and stays until the fence is lifted or is known to be meant to stay.

use std::time::Duration;

use api::names::{FENCE_FINALIZER, SOURCE};
use api::pods::source;
use api::{EtcdCluster, EtcdClusterSpec, EtcdRestore, EtcdSource, Phase, SourceFacts};
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use membership::fence::{self, Ending};
use membership::{Roster, Rules};
use serde_json::json;
use transport::log::Repeats;

use super::delivery::delete_job;
use super::switch::Switch;
use crate::jobs::{self, JobTemplate, Purpose, Subject};
use crate::runtime::calls::Error;
use crate::runtime::metrics::Kind;
use crate::runtime::{Event, Outcome, Scope, brief};

/// A move that cannot go on is given up at this age, since the source may be refusing writes.
const LONGEST_WAIT: jiff::SignedDuration = jiff::SignedDuration::from_mins(2);
const POLL: Duration = Duration::from_millis(250);
/// How long a Job that has failed to lift the fence stays before another is made.
const RETRY_AFTER: jiff::SignedDuration = jiff::SignedDuration::from_secs(10);

pub fn may_stand(restore: &EtcdRestore) -> bool {
    restore.finalizers().iter().any(|it| it == FENCE_FINALIZER)
}

pub fn awaits_checks(restore: &EtcdRestore) -> bool {
    (restore.spec.source.etcd.as_ref()).is_some_and(|it| it.fence) && !may_stand(restore)
}

pub fn cannot_wait(restore: &EtcdRestore, now: jiff::Timestamp) -> bool {
    let made = restore.creation_timestamp();
    may_stand(restore) && made.is_some_and(|it| now.duration_since(it.0) > LONGEST_WAIT)
}

pub fn source(restore: &EtcdRestore) -> Option<(EtcdSource, Vec<String>)> {
    source::reach(
        restore,
        source::facts(restore).filter(|_| may_stand(restore)),
    )
}

/// Looks at the source's pods, and then lets the fence be raised. The error says what is in the way.
pub async fn approve(
    scope: Scope<'_>,
    spec: &EtcdClusterSpec,
    restore: &EtcdRestore,
    result: &str,
    out: &mut Outcome,
) -> Result<(), String> {
    let facts: SourceFacts = serde_json::from_str(result)
        .map_err(|error| format!("the checks' result cannot be read ({error}): {result}"))?;
    let launcher = spec
        .launcher_image
        .as_ref()
        .unwrap_or(&scope.context.launcher_image);
    for (namespace, name) in source::pods(&facts, &scope.names.namespace) {
        let pod = match scope.calls.pod_in(namespace, name).await {
            // A confined controller cannot look there. The plugin has, with its user's rights.
            Err(Error::Rejected { .. }) => None,
            found => match out.check(found) {
                Some(pod) => pod,
                None => return Ok(()),
            },
        };
        pod.and_then(|it| source::hazard(&it, launcher))
            .map_or(Ok(()), Err)?;
    }
    let finalizers = [restore.finalizers(), &[FENCE_FINALIZER.into()]].concat();
    let marks = json!({"finalizers": finalizers, "annotations": {SOURCE: result}});
    out.check_write(
        scope
            .calls
            .mark(&scope.cache.restores, restore, marks)
            .await,
    );
    // Status is written to the version that this has replaced.
    out.conflict = true;
    Ok(())
}

/// Also those that are being deleted.
pub fn standing(scope: Scope<'_>) -> Vec<EtcdRestore> {
    let all = (scope.cache.restores).of_cluster(&scope.names.namespace, &scope.names.cluster);
    let all = all.iter().filter_map(|it| it.0.as_ref().ok());
    all.filter(|it| may_stand(it)).cloned().collect()
}

/// Whatever state the cluster is in, and if there is none. Returns how long to wait for the next look.
pub async fn settle(scope: Scope<'_>, cluster: Option<&EtcdCluster>) -> Duration {
    let (out, all) = (&mut Outcome::default(), standing(scope));
    for job in jobs::live(scope.cache, scope.names, Purpose::Lift) {
        if all.iter().all(|it| job_name(it) != job.name_any()) {
            delete_job(scope, &job, out).await;
        }
    }
    for restore in &all {
        let (text, is_settled) = match ending(scope, restore, out).await {
            None => continue,
            Some(Ending::Stays) => (
                "the source stays fenced, since its data has moved".into(),
                true,
            ),
            Some(Ending::Unknown) => (UNKNOWN.into(), true),
            Some(Ending::Lift) => lift(scope, cluster, restore, out).await,
        };
        let mut told = restore.clone();
        if told
            .status
            .get_or_insert_default()
            .fence
            .replace(brief(&text))
            != Some(brief(&text))
        {
            let written = scope.calls.write_status(&scope.cache.restores, &told).await;
            let Some(written) = out.check(written) else {
                continue;
            };
            told = written;
            scope
                .publish(&told, Event::normal("Fence", brief(&text)), out)
                .await;
        }
        if is_settled {
            let others =
                Vec::from_iter(told.finalizers().iter().filter(|it| *it != FENCE_FINALIZER));
            let marks = json!({"finalizers": others});
            out.check(scope.calls.mark(&scope.cache.restores, &told, marks).await);
            if let Some(job) = scope
                .cache
                .jobs
                .get(&scope.names.namespace, &job_name(restore))
            {
                delete_job(scope, &job, out).await;
            }
        }
    }
    scope.log_failures(Kind::Cluster, out, &mut Repeats::new());
    match out.requeue {
        _ if all.is_empty() => Duration::MAX,
        wait => wait.unwrap_or(POLL),
    }
}

const UNKNOWN: &str = "the source stays fenced, since its data may have moved; if the cluster does not have it, \
                       run `etcdctl alarm disarm` at the source";

async fn ending(scope: Scope<'_>, restore: &EtcdRestore, out: &mut Outcome) -> Option<Ending> {
    let map = scope
        .cache
        .config_maps
        .get(&scope.names.namespace, &scope.names.roster());
    let text = map
        .as_ref()
        .and_then(|it| it.data.as_ref()?.get(crate::render::ROSTER_KEY));
    let roster = text.and_then(|it| Roster::parse(it.as_bytes()).ok());
    let switch = match restore.phase() {
        Phase::Failed => Switch::noted(restore),
        _ => Switch::of(restore),
    };
    let switch = roster.iter().fold(switch, Switch::confirmed_by);
    let is_open = !restore.phase().is_over() && restore.metadata.deletion_timestamp.is_none();
    let order = roster.as_ref().and_then(|it| it.restore.as_ref());
    let ordered = order.filter(|it| Some(&it.request) == restore.metadata.uid.as_ref());
    // The cluster's own loop does this too, but not while it is paused or gone.
    let mut own = jobs::live(scope.cache, scope.names, Purpose::Move);
    own.retain(|job| !is_open && is_for(job, restore));
    for job in &own {
        delete_job(scope, job, out).await;
    }
    Rules::STRICT.fence_ending(fence::Observation {
        is_open,
        switch: match switch {
            Switch::NotBegun => fence::Switch::NotBegun,
            Switch::Begun(_) => fence::Switch::Begun,
            Switch::Done(_) => fence::Switch::Done,
        },
        is_ordered: ordered.is_some(),
        has_pod: !own.is_empty() || jobs::may_run(scope, Purpose::Move),
    })
}

fn is_for(job: &Job, restore: &EtcdRestore) -> bool {
    let flag = format!("--fence={}", restore.uid().unwrap_or_default());
    let pod = job.spec.iter().flat_map(|it| &it.template.spec);
    (pod.flat_map(|it| &it.containers)).any(|it| it.args.iter().flatten().any(|it| *it == flag))
}

fn job_name(restore: &EtcdRestore) -> String {
    jobs::name(
        &format!("{}-lift", restore.spec.cluster_name),
        &restore.uid().unwrap_or_default(),
    )
}

/// Returns what status is to say, and whether that is the end.
async fn lift(
    scope: Scope<'_>,
    cluster: Option<&EtcdCluster>,
    restore: &EtcdRestore,
    out: &mut Outcome,
) -> (String, bool) {
    let name = job_name(restore);
    let told = restore.status.as_ref().and_then(|it| it.fence.clone());
    let under_way = (
        told.unwrap_or(format!("Job {name} is lifting the fence")),
        false,
    );
    let cause = match scope.cache.jobs.get(&scope.names.namespace, &name) {
        None => match start(scope, cluster, restore, &name).await {
            Ok(()) => return under_way,
            Err(cause) => cause,
        },
        Some(job) => match jobs::outcome(scope, &job).await {
            jobs::Outcome::Running(_) => return under_way,
            jobs::Outcome::Succeeded(_) => {
                return (
                    "the fence is lifted, and the source takes writes".into(),
                    true,
                );
            }
            jobs::Outcome::Stuck(cause) => cause,
            jobs::Outcome::Failed(cause) => {
                let made = job.creation_timestamp().map_or(scope.now, |it| it.0);
                if scope.now.duration_since(made) > RETRY_AFTER {
                    delete_job(scope, &job, out).await;
                }
                cause
            }
        },
    };
    out.requeue_within(8 * POLL);
    let text = format!(
        "the source may still be fenced. To end this by hand, run `etcdctl alarm disarm` there, and \
         remove the finalizer {FENCE_FINALIZER}. Lifting it failed: {cause}"
    );
    // No Job will ever run there, and the finalizer would hold the namespace for good.
    (text, cause.contains("because it is being terminated"))
}

async fn start(
    scope: Scope<'_>,
    cluster: Option<&EtcdCluster>,
    restore: &EtcdRestore,
    name: &str,
) -> Result<(), String> {
    let (etcd, mut flags) = source(restore).ok_or("it has no source")?;
    flags.push("lift".into());
    let (names, absent) = (scope.names, EtcdCluster::new("", Default::default()));
    let members = scope
        .cache
        .stateful_sets
        .get(&names.namespace, &names.cluster);
    let template = JobTemplate {
        names,
        cluster: cluster.unwrap_or(&absent),
        members: members.as_deref(),
        default_launcher_image: &scope.context.launcher_image,
        name,
        purpose: Purpose::Lift,
        flags,
        subject: Subject::Etcd(&etcd),
        pod_template: etcd.pod_template.as_ref(),
        shares_claim: false,
    };
    let job = template.render()?;
    let made = match jobs::obstacle(scope.calls, &job).await {
        Ok(Some(obstacle)) => return Err(obstacle.message),
        Ok(None) => scope.calls.create(&scope.cache.jobs, job).await.map(drop),
        Err(error) => Err(error),
    };
    match made {
        Ok(()) | Err(Error::Stale(_)) => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}
