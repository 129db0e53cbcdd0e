//! `rotate-ca`: raises `spec.tls.caRevision`.

use anyhow::{Result, ensure};
use api::{Span, Tls, TlsMode};
use serde_json::{Value, json};

use crate::change::{self, Change, Progress};
use crate::cluster::{CLUSTERS, Cluster, Which};
use crate::kubectl::Kubectl;
use crate::output::{self, Format, tell};
use api::names::API_VERSION;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Set spec.tls.caOverlap too: how long the old CA stays trusted. After a leak, 0s
    #[arg(long, value_name = "DURATION", value_parser = span)]
    overlap: Option<Span>,
    #[command(flatten)]
    change: Change,
}

fn span(text: &str) -> Result<Span, &'static str> {
    api::parse_duration(text).map(|_| Span(text.into()))
}

pub fn run(args: &Args, kubectl: &Kubectl, format: Option<Format>) -> Result<()> {
    let cluster = args.which.find(kubectl)?;
    let (patch, text) = plan(&cluster, args.overlap.as_ref())?;
    let body = format!("--patch={patch}");
    let command = ["patch", CLUSTERS, &cluster.name, "--type=merge", &body];
    kubectl.run(&[&command[..], &["--dry-run=server"]].concat())?;
    tell(text);
    if args.change.dry_run {
        return change::show(format, &patch);
    }
    change::warn_if_unattended(&cluster, kubectl);
    args.change.confirm(&cluster.name)?;
    kubectl.run(&command)?;
    if args.change.no_wait {
        return change::started(&cluster, format, &patch);
    }
    let cluster = (args.change).follow(&cluster, || cluster.again(kubectl), progress)?;
    let rest = match stage(&cluster) {
        Some(_) => format!(
            "The old ones stay trusted for {}; then the pods restart once more.",
            overlap(&cluster).0
        ),
        None => "The old ones are no longer trusted.".into(),
    };
    let text = format!("{cluster} runs under its new CAs. {rest}");
    output::result(format, &cluster.object, &text)
}

fn overlap(cluster: &Cluster) -> Span {
    let default = || Span(format!("{}h", Tls::DEFAULT_OVERLAP_HOURS));
    (cluster.spec().tls.ca_overlap.clone()).unwrap_or_else(default)
}

fn is_zero(span: &Span) -> bool {
    span.duration().is_some_and(|it| it.is_zero())
}

fn stage(cluster: &Cluster) -> Option<&str> {
    cluster.status().tls.as_ref()?.rotation.as_deref()
}

fn plan(cluster: &Cluster, new_overlap: Option<&Span>) -> Result<(Value, String)> {
    cluster.ensure_awake()?;
    let tls = &cluster.spec().tls;
    let sides = [("client", tls.client.mode()), ("peer", tls.peer.mode())];
    let managed = sides.iter().filter(|(_, mode)| *mode == TlsMode::Managed);
    let managed: Vec<_> = managed.map(|(side, _)| format!("the {side} CA")).collect();
    ensure!(
        !managed.is_empty(),
        "{cluster} has no managed CA; a provided one is replaced in its Secret"
    );
    let mut patch = json!({
        "apiVersion": API_VERSION,
        "kind": "EtcdCluster",
        "metadata": {"name": cluster.name, "namespace": cluster.namespace, "uid": cluster.object.metadata.uid},
        "spec": {"tls": {"caRevision": tls.ca_revision.unwrap_or(0).wrapping_add(1)}},
    });
    if let Some(overlap) = new_overlap {
        patch["spec"]["tls"]["caOverlap"] = json!(overlap);
    }
    let mut lines = vec![format!(
        "This replaces {} of {cluster}. Each pod restarts twice: now, and after the overlap.",
        managed.join(" and ")
    )];
    lines.extend(change::outage(cluster));
    if tls.client.mode() == TlsMode::Managed {
        let secret = format!("the new Secret {}-client", cluster.name);
        lines.push(match new_overlap.cloned().unwrap_or(overlap(cluster)) {
            span if is_zero(&span) => format!("Clients are SHUT OUT until they load {secret}."),
            Span(span) => format!("Clients must load {secret} within {span}, or are shut out."),
        });
    }
    lines.extend(stage(cluster).map(|it| format!("An earlier rotation is still at {it}.")));
    Ok((patch, lines.join("\n")))
}

/// An overlap takes days, so its start is the end for us.
fn progress(cluster: &Cluster) -> Progress {
    let is_through = match stage(cluster) {
        None => true,
        Some(stage) => stage == "Overlap" && !is_zero(&overlap(cluster)),
    };
    match (change::rollout(cluster, is_through), stage(cluster)) {
        (Progress::Waiting(message), Some(stage)) => {
            Progress::Waiting(format!("{stage}; {message}"))
        }
        (progress, _) => progress,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::healthy;

    #[test]
    fn the_revision_rises_and_the_cost_to_clients_is_shown() {
        let mut demo = healthy();
        demo.object.spec.tls.ca_revision = Some(4);
        let (patch, text) = plan(&demo, None).unwrap();
        assert_eq!(patch["spec"], json!({"tls": {"caRevision": 5}}));
        assert!(text.contains("demo-client within 168h"), "{text}");
        let (patch, text) = plan(&demo, Some(&span("0s").unwrap())).unwrap();
        assert_eq!(patch["spec"]["tls"]["caOverlap"], "0s");
        assert!(text.contains("SHUT OUT"), "{text}");
    }

    #[test]
    fn it_needs_a_managed_ca() {
        let mut demo = healthy();
        demo.object.spec.tls.client.mode = TlsMode::Provided;
        assert!(!plan(&demo, None).unwrap().1.contains("client"));
        demo.object.spec.tls.peer.mode = TlsMode::Disabled;
        assert!(plan(&demo, None).is_err());
    }

    #[test]
    fn without_an_overlap_it_waits_until_the_old_ca_is_out() {
        let is_done = |stage: Option<&str>, overlap: &str| {
            let mut demo = healthy();
            demo.object.spec.tls.ca_overlap = span(overlap).ok();
            let status = demo.object.status.as_mut().unwrap();
            status.tls.as_mut().unwrap().rotation = stage.map(String::from);
            progress(&demo) == Progress::Done
        };
        assert!(!is_done(Some("TrustingBoth"), "1h"));
        assert!(is_done(Some("Overlap"), "1h"));
        assert!(!is_done(Some("Overlap"), "0s"));
        assert!(is_done(None, "0s"));
    }
}
