//! `replace`: deletes a member's claim and pod. The launchers do the rest.

mod plan;

use anyhow::{Context, Result, ensure};
use api::names::EXPENDABLE;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use crate::change::{self, Change, Progress};
use crate::cluster::{Cluster, Which, name};
use crate::kubectl::Kubectl;
use crate::members::{self, Pace};
use crate::output::{self, Format, tell};
use crate::parallel;
use plan::{Plan, Seen};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The member's pod, such as demo-1
    #[arg(value_name = "POD")]
    member: String,
    /// Do not wait for the pod's node to confirm that it has stopped: for a dead node
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    change: Change,
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let member = args.member.trim_start_matches("pod/");
    let name = plan::cluster_of(member).map(String::from);
    let cluster = Which { name }.find(kubectl)?;
    let decide = |cluster: &Cluster| {
        plan::decide(
            cluster,
            member,
            args.force,
            &observe(cluster, member, kubectl)?,
        )
    };
    let plan = decide(&cluster)?;
    tell(&plan.text);
    let deletions = json!({"deletions": plan.deletions});
    if args.change.dry_run {
        return change::show(format, &deletions);
    }
    args.change.confirm(member)?;
    // The question may have stood for hours.
    ensure!(
        decide(&cluster.again(kubectl)?)?.deletions == plan.deletions,
        "{member} has changed meanwhile, so nothing was deleted; run this again"
    );
    let mark = |change: &str| {
        let (claim, mark) = (
            format!("persistentvolumeclaim/data-{member}"),
            format!("{EXPENDABLE}{change}"),
        );
        let is_protected = cluster.spec().deletion_protection && !cluster.spec().storage.ephemeral;
        is_protected
            .then(|| kubectl.run(&["annotate", "--overwrite", &claim, &mark]))
            .transpose()
    };
    mark("=true")?;
    delete(&plan, kubectl).inspect_err(|_| drop(mark("-")))?;
    if args.change.no_wait {
        return change::started(&cluster, format, &deletions);
    }
    let look = || {
        let (cluster, pods) = cluster.again_with_pods(kubectl)?;
        let is_ready = members::find(&pods, member).is_some_and(members::is_ready);
        let claims = if is_ready {
            cluster.claims(kubectl)?
        } else {
            Vec::new()
        };
        Ok(plan.progress(&cluster, member, &pods, &claims))
    };
    args.change.follow(&cluster, look, Progress::clone)?;
    let text = format!("{member} is a voter again, on a new volume.");
    output::result(format, &deletions, &text)
}

/// From the pods themselves: the status may be stale.
fn observe(cluster: &Cluster, member: &str, kubectl: &Kubectl) -> Result<Seen> {
    let (pods, claims) = parallel::both(|| cluster.pods(kubectl), || cluster.claims(kubectl));
    let (pods, claims) = (pods?, claims?);
    let others =
        || (pods.iter()).filter(|it| name(&it.metadata) != member && members::is_ready(it));
    let node = members::find(&pods, member).and_then(members::node);
    let (answers, is_node_down) = parallel::both(
        || members::ask(kubectl, others(), Pace::Patient),
        || node.and_then(|node| is_down(kubectl, node)),
    );
    let led = (answers.iter()).find(|(_, it)| it.as_ref().is_ok_and(|it| it.is_led_voter()));
    let list = led.map(|(pod, _)| members::list(kubectl, pod).map_err(|it| format!("{it:#}")));
    Ok(Seen {
        pods,
        claims,
        answers,
        list,
        is_node_down,
    })
}

fn is_down(kubectl: &Kubectl, node: &str) -> Option<bool> {
    let status = kubectl
        .get::<Node>("nodes", node)
        .ok()?
        .and_then(|it| it.status);
    let mut conditions = status.iter().flat_map(|it| it.conditions.iter().flatten());
    Some(!conditions.any(|it| it.type_ == "Ready" && it.status == "True"))
}

/// Only `--raw` takes preconditions.
fn delete(plan: &Plan, kubectl: &Kubectl) -> Result<()> {
    // An older kubectl, such as 1.30, drops the path that a server behind a proxy has in its URL.
    let is_needed = |prefix: &String| {
        kubectl
            .run(&["get", &format!("--raw={prefix}/version")])
            .is_ok()
    };
    let prefix = path_of_server(kubectl)
        .filter(is_needed)
        .unwrap_or_default();
    for deletion in &plan.deletions {
        let path = &deletion.path;
        kubectl
            .send(
                &["delete", &format!("--raw={prefix}{path}")],
                &deletion.options,
            )
            .with_context(|| format!("deleting {path}; running this again is safe"))?;
    }
    Ok(())
}

fn path_of_server(kubectl: &Kubectl) -> Option<String> {
    let configured = || {
        let server = "--output=jsonpath={.clusters[0].cluster.server}";
        kubectl.run(&["config", "view", "--minify", server]).ok()
    };
    let server = (kubectl.flags.get("server").map(String::from)).or_else(configured)?;
    let rest = server.split_once("://").map_or(&*server, |(_, rest)| rest);
    let rest = rest.trim_end_matches('/');
    rest.find('/').map(|at| rest[at..].into())
}
