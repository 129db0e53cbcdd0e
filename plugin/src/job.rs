//! Runs one of the launcher's commands in a Job, which has the store's credentials as we do not.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use api::names::{CLAIM_LABEL, COMPONENT_LABEL, LAUNCHER_IMAGE, Names};
use api::pods::{CLAIMS, CONTAINER, JobTemplate, Purpose, Subject, claim_label};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Event, Pod};
use serde_json::Value;

use crate::cluster::{Cluster, name};
use crate::kubectl::Kubectl;
use crate::output::tell;
use crate::stores::Place;

const POLL: Duration = Duration::from_millis(500);
/// After this long without a start, Kubernetes' warnings are shown.
const USUAL_START: Duration = Duration::from_secs(10);
const LONGEST_START: Duration = Duration::from_secs(120);
/// For a Job that an interrupted command has left.
const STAYS_SECONDS: u32 = 600;

pub struct Job<'a> {
    pub cluster: &'a Cluster,
    pub kubectl: &'a Kubectl,
    pub subject: Subject<'a>,
    pub pod_template: Option<&'a Value>,
    pub purpose: Purpose,
}

impl<'a> Job<'a> {
    pub fn on(
        cluster: &'a Cluster,
        kubectl: &'a Kubectl,
        place: &'a Place,
        purpose: Purpose,
    ) -> Self {
        tell(format!("Using {place}."));
        let (subject, pod_template) = (Subject::Store(&place.store), place.pod_template.as_ref());
        Job {
            cluster,
            kubectl,
            subject,
            pod_template,
            purpose,
        }
    }

    /// The command's one line of JSON.
    pub fn ask(&self, flags: &[String]) -> Result<Value> {
        let answer = self.run(flags)?.pop();
        answer.context("the Job gave no answer")
    }

    /// The command's lines of JSON.
    pub fn run(&self, flags: &[String]) -> Result<Vec<Value>> {
        let create = ["create", "--output=jsonpath={.metadata.name}"];
        let job = self.kubectl.send(&create, &self.render(flags)?)?;
        let log = self
            .follow(&job)
            .and_then(|pod| self.kubectl.run(&["logs", &pod, "--container", CONTAINER]));
        self.kubectl
            .run(&["delete", "job", &job, "--wait=false"])
            .ok();
        let log = as_urls(&log?);
        let lines = log
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(lines
            .filter(|it| it.is_object() && it.get("level").is_none())
            .collect())
    }

    fn render(&self, flags: &[String]) -> Result<Value> {
        let Job {
            cluster,
            kubectl,
            subject,
            ..
        } = *self;
        let members = kubectl.get::<StatefulSet>("statefulsets", &cluster.name)?;
        let image = launcher_image(cluster, members.as_ref())?;
        let holders = |claim| {
            let selector = format!("--selector={CLAIM_LABEL}={}", claim_label(claim));
            kubectl.list::<Pod>(&["pods", &selector])
        };
        let holders = subject.claim().map(holders).transpose()?;
        let form = matches!(subject, Subject::Store(_)).then(|| "--json".into());
        let template = JobTemplate {
            names: &Names::new(&cluster.name, &cluster.namespace, ""),
            cluster: &cluster.object,
            members: members.as_ref(),
            default_launcher_image: image,
            name: "",
            purpose: self.purpose,
            flags: flags.iter().cloned().chain(form).collect(),
            subject,
            pod_template: self.pod_template,
            shares_claim: holders.is_some_and(|it| !it.is_empty()),
        };
        let mut job = template.render().map_err(|cause| anyhow!(cause))?;
        (job["apiVersion"], job["kind"]) = ("batch/v1".into(), "Job".into());
        job["metadata"]["generateName"] = format!("{:.44}-look-", cluster.name).into();
        job["metadata"]["labels"]["app.kubernetes.io/managed-by"] = "kubectl-etcd".into();
        // The controller deletes the Jobs of its own components that it does not know.
        job["metadata"]["labels"][COMPONENT_LABEL] = "plugin".into();
        job["spec"]["backoffLimit"] = 0.into();
        job["spec"]["ttlSecondsAfterFinished"] = STAYS_SECONDS.into();
        Ok(job)
    }

    /// Returns the pod whose command has succeeded.
    fn follow(&self, job: &str) -> Result<String> {
        let selector = format!("--selector=batch.kubernetes.io/job-name={job}");
        let (start, mut warning, mut has_run) = (Instant::now(), String::new(), false);
        while start.elapsed() < self.subject.timeout() + LONGEST_START {
            let pod = self.kubectl.list::<Pod>(&["pods", &selector])?.pop();
            let status = pod.as_ref().and_then(|it| it.status.as_ref());
            let mut containers = status
                .iter()
                .flat_map(|it| it.container_statuses.iter().flatten());
            let state = containers
                .find(|it| it.name == CONTAINER)
                .and_then(|it| it.state.as_ref());
            let pod = pod.as_ref().map_or(job, |it| name(&it.metadata));
            if let Some(end) = state.and_then(|it| it.terminated.as_ref()) {
                return verdict(end).map(|()| pod.into());
            }
            if state.is_some_and(|it| it.running.is_some()) {
                has_run = true;
            } else if has_run {
                bail!("the Job's pod was deleted or evicted; run this again");
            } else if start.elapsed() > USUAL_START {
                let about = format!("--field-selector=type=Warning,involvedObject.name={pod}");
                let events = self
                    .kubectl
                    .list::<Event>(&["events", &about])
                    .unwrap_or_default();
                let latest = events.into_iter().filter_map(|it| it.message).next_back();
                if let Some(latest) = latest.filter(|it| *it != warning) {
                    tell(format!("It has not started: {latest}"));
                    warning = latest;
                }
                if start.elapsed() > LONGEST_START {
                    bail!("the Job's pod did not start. {warning}");
                }
            }
            std::thread::sleep(POLL);
        }
        bail!("the Job did not end within store.timeout")
    }
}

pub fn launcher_image<'a>(cluster: &Cluster, members: Option<&'a StatefulSet>) -> Result<&'a str> {
    let image = || {
        let pod = members?.spec.as_ref()?.template.metadata.as_ref()?;
        Some(pod.annotations.as_ref()?.get(LAUNCHER_IMAGE)?.as_str())
    };
    image()
        .with_context(|| format!("{cluster} has no StatefulSet to take the launcher's image from"))
}

fn as_urls(text: &str) -> String {
    text.replace(&format!("file://{CLAIMS}"), "pvc://")
}

fn verdict(end: &ContainerStateTerminated) -> Result<()> {
    let said = as_urls(end.message.as_deref().unwrap_or_default().trim());
    match (end.exit_code, end.reason.as_deref()) {
        (0, _) => Ok(()),
        (_, Some("OOMKilled")) => {
            bail!("the Job ran out of memory; raise its limit in podTemplate")
        }
        (1, _) => bail!(said),
        (2, _) => bail!("the cluster's launcher image may be older than this plugin: {said}"),
        (code, _) => bail!("the Job ended with exit code {code}: {said}"),
    }
}
