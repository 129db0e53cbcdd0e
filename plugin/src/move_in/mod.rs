//! `move-in`: checks another etcd, takes its data under a fence, and sends its clients over.

mod service;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use api::names::FENCE_FINALIZER;
use api::pods::{Purpose, Subject, source};
use api::{EtcdRestore, EtcdSource, Phase, SourceFacts};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::change::{self, Change, Progress};
use crate::cluster::{Cluster, RESTORES, Which, name};
use crate::job::{self, Job};
use crate::kubectl::{self, Kubectl};
use crate::output::{self, Format, compact, tell};
use crate::restore::{self, Plan};
use crate::text;
use service::Redirect;

const POLL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// The other etcd's client URLs, as this namespace's pods reach them
    #[arg(long, value_name = "URL", value_delimiter = ',', required = true, value_parser = endpoint)]
    from: Vec<String>,
    /// A Secret with any of ca.crt, tls.crt, tls.key, username and password
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// Afterwards point this Service at the new members, and restart the pods that it had
    #[arg(long, value_name = "NAME", conflicts_with_all = ["copy", "no_wait"])]
    service: Option<String>,
    /// Only read the source, and let it go on taking writes
    #[arg(long)]
    copy: bool,
    #[command(flatten)]
    change: Change,
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    let url = text.trim().to_lowercase();
    let has_scheme = url.starts_with("http://") || url.starts_with("https://");
    (has_scheme && !url.contains('@'))
        .then_some(url)
        .ok_or("expected a URL such as http://old-etcd:2379, without credentials")
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let cluster = &args.which.find(kubectl)?;
    let etcd = EtcdSource {
        endpoints: args.from.clone(),
        secret_name: args.secret.clone(),
        fence: !args.copy,
        pod_template: None,
    };
    let restores = cluster.restores(kubectl)?;
    let redirect = |facts: &SourceFacts| {
        let find = |name: &String| Redirect::plan(cluster, kubectl, name, &etcd, facts);
        args.service.as_ref().map(find).transpose()
    };
    // This command may have been interrupted, with the clients still at the source.
    let is_this = |it: &&EtcdRestore| {
        let made = it.status.as_ref().and_then(|it| it.cluster_id.as_ref());
        it.spec
            .source
            .etcd
            .as_ref()
            .is_some_and(|it| it.fence && *it == etcd)
            && (!it.phase().is_over()
                || (it.phase() == Phase::Succeeded && made == cluster.status().cluster_id.as_ref()))
    };
    if let Some(begun) = restores.iter().rfind(is_this)
        && (!begun.phase().is_over() || is_still_fenced(cluster, kubectl, begun)?)
    {
        let name = name(&begun.metadata);
        let facts = source::facts(begun).with_context(|| {
            format!("EtcdRestore {name} is checking this source; run this again")
        })?;
        let redirect = redirect(&facts)?;
        tell(format!(
            "EtcdRestore {name} is this move, so it is not begun again."
        ));
        redirect.iter().for_each(|it| tell(it.describe(cluster)));
        if args.change.dry_run || args.change.no_wait {
            return Ok(());
        }
        if redirect.is_some() {
            args.change.confirm(&cluster.name)?;
        }
        return finish(args, cluster, kubectl, name, redirect, format);
    }

    let name = &cluster.dated_name(Timestamp::now());
    let source = json!({"type": "Etcd", "etcd": compact(&etcd)});
    let resource = restore::resource(
        cluster,
        &restores,
        &Plan {
            source,
            text: String::new(),
        },
        name,
    )?;
    kubectl.send(&["create", "--dry-run=server"], &resource)?;
    let facts = check(cluster, kubectl, &etcd, args.change.dry_run)?;
    let redirect = redirect(&facts)?;
    tell(describe(cluster, &facts, etcd.fence));
    match &redirect {
        Some(redirect) => tell(redirect.describe(cluster)),
        None if etcd.fence => {
            tell("Its clients can no longer write until you point them here; see --service.")
        }
        None => {}
    }
    if args.change.dry_run {
        return change::show(format, &resource);
    }
    change::warn_if_unattended(cluster, kubectl);
    args.change.confirm(&cluster.name)?;
    kubectl.send(&["create"], &resource)?;
    tell(format!(
        "Created EtcdRestore {name}. If this command is interrupted, run it again."
    ));
    if args.change.no_wait {
        return change::started(cluster, format, &resource);
    }
    finish(args, cluster, kubectl, name, redirect, format)
}

/// If the user has gone back to the source, the data here is stale.
fn is_still_fenced(cluster: &Cluster, kubectl: &Kubectl, moved: &EtcdRestore) -> Result<bool> {
    let (etcd, mut flags) = source::reach(moved, source::facts(moved)).context("no source")?;
    flags.push("look".into());
    let fences = job(cluster, kubectl, &etcd, Purpose::Lift).ask(&flags);
    Ok(fences.context(
        "the data has moved before, and the source does not say whether it is still fenced",
    )?["found"]
        != 0)
}

fn job<'a>(
    cluster: &'a Cluster,
    kubectl: &'a Kubectl,
    etcd: &'a EtcdSource,
    purpose: Purpose,
) -> Job<'a> {
    Job {
        cluster,
        kubectl,
        subject: Subject::Etcd(etcd),
        pod_template: None,
        purpose,
    }
}

fn check(
    cluster: &Cluster,
    kubectl: &Kubectl,
    etcd: &EtcdSource,
    measure: bool,
) -> Result<SourceFacts> {
    let healthy = cluster.status().members.iter().find(|it| it.healthy);
    let host = |url: &String| Some(url.split_once("://")?.1.rsplit_once(':')?.0.to_owned());
    let mut hosts = cluster.status().endpoints.iter().filter_map(host);
    let seed = healthy.and_then(|it| hosts.find(|host| host.starts_with(&format!("{}.", it.name))));
    let seed = seed.with_context(|| {
        format!(
            "{cluster} has no healthy member. See:\n  {}",
            cluster.plugin("status", "")
        )
    })?;
    if let Some(secret) = &etcd.secret_name {
        kubectl
            .run(&["get", "secret", secret, "--output=name"])
            .context("--secret")?;
    }
    let mut flags = vec![format!("--to={seed}")];
    flags.extend(etcd.fence.then(|| "--fence=check".into()));
    flags.push(if measure { "measure" } else { "check" }.into());
    tell("Checking the source.");
    let facts: SourceFacts =
        serde_json::from_value(job(cluster, kubectl, etcd, Purpose::Move).ask(&flags)?)?;
    let members = kubectl.get("statefulsets", &cluster.name)?;
    let launcher = job::launcher_image(cluster, members.as_ref())?;
    for (namespace, name) in source::pods(&facts, &cluster.namespace).filter(|_| etcd.fence) {
        let get = [
            "get",
            "pods",
            "--output=json",
            "--field-selector",
            &format!("metadata.name={name}"),
            "--namespace",
            namespace,
        ];
        match kubectl
            .run(&get)
            .and_then(|json| kubectl::items::<Pod>(&json))
        {
            Ok(pods) => {
                if let Some(hazard) = pods.iter().find_map(|pod| source::hazard(pod, launcher)) {
                    bail!("{hazard}. Nothing was changed.");
                }
            }
            Err(error) => tell(format!(
                "warning: pod {name} was not checked for hooks that a fence sets off: {error}"
            )),
        }
    }
    Ok(facts)
}

fn describe(cluster: &Cluster, facts: &SourceFacts, is_fenced: bool) -> String {
    let SourceFacts {
        cluster_id,
        version,
        ..
    } = facts;
    let (size, auth) = (
        text::bytes(facts.database_bytes),
        if facts.auth { "on" } else { "off" },
    );
    let mut text = format!(
        "The source is cluster {cluster_id}: etcd {version}, {size}, auth {auth}. All checks have passed.\n\
         All data of {cluster} will be replaced with its keys, leases, users and roles."
    );
    if !is_fenced {
        return text
            + "\nThe source is only read. What is written there later is not copied, and watchers must start over.";
    }
    text += "\nThe source will refuse writes from then on, and nothing of it is deleted. Revisions and watches carry on.";
    if cluster.status().last_restore.is_some() {
        text +=
            &format!("\nRevisions here may go BACK, so restart any client that {cluster} has now.");
    }
    text.extend(facts.pause_seconds.map(|it| {
        format!("\nWrites will pause for about {it:.0} s, and until the clients have reconnected.")
    }));
    text
}

fn finish(
    args: &Args,
    cluster: &Cluster,
    kubectl: &Kubectl,
    name: &str,
    redirect: Option<Redirect>,
    format: Option<Format>,
) -> Result<()> {
    // The source's clients wait meanwhile. A watch tells of success at once, and takes no CPU from the move.
    let success = "--for=jsonpath={.status.phase}=Succeeded";
    let look = || match kubectl.run(&[
        "wait",
        RESTORES,
        name,
        success,
        "--timeout=2s",
        "--output=json",
    ]) {
        Ok(json) => kubectl::parse(&json).map(Some),
        Err(_) => kubectl.get::<EtcdRestore>(RESTORES, name),
    };
    args.change
        .follow_every(POLL, cluster, look, |it| progress(it.as_ref()))?;
    if let Some(redirect) = &redirect {
        redirect
            .carry_out(kubectl)
            .context("the data has moved, but its clients have not; run this again")?;
        tell("The Service now leads to the new members.");
    }
    let (restore, cluster) = restore::follow(cluster, name, &args.change, kubectl)?;
    let told = cluster
        .status()
        .last_restore
        .as_ref()
        .map_or("", |it| &it.message);
    let mut text = format!("{cluster} has the data: {told}.");
    if !args.copy {
        text += "\nThe source stays fenced. To go back, which loses every write made here, stop this cluster's clients";
        text.extend(redirect.map(|it| format!(", run\n  {}\n", it.undo(&cluster))));
        text += " and run `etcdctl alarm disarm` at the source.";
    }
    output::result(format, &restore, &text.replace("\n and", "\nand"))
}

/// Until the new cluster takes writes, or the source does again.
fn progress(restore: Option<&EtcdRestore>) -> Progress {
    let Some(restore) = restore else {
        return Progress::Failed("the EtcdRestore has been deleted".into());
    };
    let (message, fence) = (
        restore::message_of(restore),
        restore.status.as_ref().and_then(|it| it.fence.as_ref()),
    );
    let is_lifting = restore
        .metadata
        .finalizers
        .iter()
        .flatten()
        .any(|it| it == FENCE_FINALIZER);
    let told = fence.map_or(message.clone(), |fence| format!("{message}; {fence}"));
    match restore.phase() {
        Phase::Succeeded => Progress::Done,
        Phase::Failed if !is_lifting => Progress::Failed(format!("the move failed: {told}")),
        Phase::Pending | Phase::Running | Phase::Failed => Progress::Waiting(told),
    }
}
