//! `plan`: what an edit would do. The API server tries it, and the running controller foresees the rest.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use api::names::{CLUSTER_LABEL, COMPONENT_LABEL};
use api::plan::{ANSWER_KEY, Plan, SPEC_KEY, prefix};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use crate::cluster::{CLUSTERS, Which, name};
use crate::kubectl::{self, Kubectl};
use crate::output::{self, Format};

const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);
const NOT_TAKEN: &str = "the edit would not be taken";

#[derive(Debug, clap::Args)]
#[command(after_help = "Without a file or a patch, it shows what is pending, as under paused.")]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// As for kubectl apply: a file with the EtcdCluster, or - for stdin
    #[arg(short, long, value_name = "FILE", conflicts_with = "patch")]
    filename: Option<String>,
    /// Try the file as kubectl apply --server-side would
    #[arg(long, requires = "filename")]
    server_side: bool,
    /// As for kubectl patch, such as: {"spec": {"version": "3.7.4"}}
    #[arg(short, long)]
    patch: Option<String>,
    /// The patch's type
    #[arg(long = "type", default_value = "merge", value_parser = ["merge", "json"])]
    kind: String,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let edited = match (&args.filename, &args.patch) {
        (Some(file), _) => from_file(args, file, kubectl)?,
        (None, patch) => {
            let cluster = args.which.find(kubectl)?;
            let mut edited = json!(cluster.object);
            if let Some(patch) = patch {
                let (kind, patch) = (format!("--type={}", args.kind), format!("--patch={patch}"));
                let words = [
                    "patch",
                    CLUSTERS,
                    &cluster.name,
                    "--dry-run=server",
                    "--output=json",
                    &kind,
                    &patch,
                ];
                let tried = kubectl.run_strictly(&words).context(NOT_TAKEN)?;
                edited = kubectl::parse(&tried)?;
            }
            edited
        }
    };
    let text = |field: &str| edited["metadata"][field].as_str().unwrap_or_default();
    let (namespace, name) = (text("namespace"), text("name"));
    ensure!(
        !text("resourceVersion").is_empty(),
        "{namespace}/{name} does not exist, so this would create it"
    );
    let plan = ask(namespace, name, &edited["spec"], kubectl)?;
    output::result(
        format,
        &plan,
        &format!("{namespace}/{name}\n{}", page(&plan)),
    )?;
    ensure!(
        plan.refused.is_empty(),
        "the controller would hold some of it back"
    );
    Ok(())
}

fn from_file(args: &Args, file: &str, kubectl: &Kubectl) -> Result<Value> {
    let (file, side) = (
        format!("--filename={file}"),
        format!("--server-side={}", args.server_side),
    );
    let tried =
        kubectl.run_with_stdin(&["apply", "--dry-run=server", "--output=json", &side, &file]);
    let tried: Value = kubectl::parse(&tried.context(NOT_TAKEN)?)?;
    let mut all = tried["items"]
        .as_array()
        .cloned()
        .unwrap_or_else(|| vec![tried]);
    all.retain(|it| {
        it["kind"] == "EtcdCluster"
            && (args.which.name.as_ref()).is_none_or(|name| it["metadata"]["name"] == **name)
    });
    ensure!(all.len() < 2, "the file has several EtcdClusters; name one");
    all.pop().context("the file has no such EtcdCluster")
}

fn ask(namespace: &str, cluster: &str, spec: &Value, kubectl: &Kubectl) -> Result<Plan> {
    let request = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"generateName": prefix(cluster), "labels": {CLUSTER_LABEL: cluster, COMPONENT_LABEL: "plugin"}},
        "data": {SPEC_KEY: json!(spec.as_object().cloned().unwrap_or_default()).to_string()},
    });
    let scope = format!("--namespace={namespace}");
    let made = kubectl.send(&["create", &scope, "--output=json"], &request);
    let made: ConfigMap =
        kubectl::parse(&made.context("asking the controller, through a ConfigMap")?)?;
    let (start, object) = (
        Instant::now(),
        format!("configmap/{}", name(&made.metadata)),
    );
    let wait = || loop {
        let found: ConfigMap =
            kubectl::parse(&kubectl.run(&["get", &scope, &object, "--output=json"])?)?;
        if let Some(answer) = found.data.unwrap_or_default().get(ANSWER_KEY) {
            return kubectl::parse(answer);
        }
        if start.elapsed() > PATIENCE {
            bail!(
                "the controller has not answered in {PATIENCE:?}: it is down, or older than this plugin"
            );
        }
        std::thread::sleep(POLL);
    };
    let plan = wait();
    // The controller deletes one that is left behind.
    kubectl
        .run(&["delete", &scope, &object, "--wait=false"])
        .ok();
    plan
}

fn page(plan: &Plan) -> String {
    let mut text = String::new();
    let mut line =
        |label: &str, said: String| text += &format!("{:18}{said}\n", format!("{label}:"));
    plan.refused
        .iter()
        .for_each(|it| line("Held back", it.clone()));
    let in_order = |all: &[String]| {
        if all.is_empty() {
            "none".into()
        } else {
            all.join(", then ")
        }
    };
    for (label, pods) in [
        ("Pods started", &plan.started),
        ("Pods stopped", &plan.stopped),
    ] {
        if !pods.is_empty() {
            line(label, pods.join(", "));
        }
    }
    line("Pods restarted", in_order(&plan.restarted));
    if !plan.fields.is_empty() {
        line("For a change of", plan.fields.join(", "));
    }
    if !plan.grown_volumes.is_empty() {
        line("Volumes grown", plan.grown_volumes.join(", "));
    }
    line("Volumes deleted", in_order(&plan.deleted_volumes));
    line(
        "Service",
        (plan.interruption.as_ref())
            .map_or("not interrupted".into(), |it| format!("INTERRUPTED: {it}")),
    );
    plan.notes
        .iter()
        .fold(text, |text, note| text + note + "\n")
}
