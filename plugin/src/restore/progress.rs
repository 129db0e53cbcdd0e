//! Sends an EtcdRestore, and follows it to its end.

use anyhow::{Context, Result, bail};
use api::{EtcdRestore, MemberStatus, Phase, Reason};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Plan;
use crate::change::{self, Change, Progress};
use crate::cluster::{Cluster, RESTORES};
use crate::kubectl::Kubectl;
use crate::output::{self, Format, tell};
use crate::{backups, parallel, text};

pub fn message_of(restore: &EtcdRestore) -> String {
    backups::message(restore.status.as_ref().map_or(&[], |it| &it.conditions))
}

pub fn resource(
    cluster: &Cluster,
    others: &[EtcdRestore],
    plan: &Plan,
    name: &str,
) -> Result<Value> {
    cluster.ensure_awake()?;
    let id = cluster.status().cluster_id.as_ref().with_context(|| {
        format!(
            "{cluster} has not started yet, so there is nothing to replace; \
             a new cluster starts from the backup in spec.bootstrap"
        )
    })?;
    if let Some(other) = others.iter().find(|it| !it.phase().is_over()) {
        let (message, other) = (message_of(other), crate::cluster::name(&other.metadata));
        let delete = cluster.kubectl(&format!("delete elrestore {other}"));
        bail!(
            "EtcdRestore {other} is under way: {message}\nWait for it. While it only prepares, this calls it off:\n  {delete}"
        );
    }
    let spec = json!({"replaces": id, "source": plan.source});
    Ok(cluster.resource("EtcdRestore", name, spec))
}

/// `still_holds` is called after the question, which may have stood for hours.
pub fn carry_out(
    cluster: &Cluster,
    plan: &Plan,
    change: &Change,
    kubectl: &Kubectl,
    format: Option<Format>,
    still_holds: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let name = cluster.dated_name(Timestamp::now());
    let resource = resource(cluster, &cluster.restores(kubectl)?, plan, &name)?;
    kubectl.send(&["create", "--dry-run=server"], &resource)?;
    tell(&plan.text);
    tell(
        "The cluster gets a new ID, and watchers must start over. \
         The old data stays on the volumes until you release it.",
    );
    if change.dry_run {
        return change::show(format, &resource);
    }
    change::warn_if_unattended(cluster, kubectl);
    change.confirm(&cluster.name)?;
    still_holds()?;
    kubectl.send(&["create"], &resource)?;
    tell(format!("Created EtcdRestore {name}."));
    if change.no_wait {
        return change::started(cluster, format, &resource);
    }
    let (restore, cluster) = follow(cluster, &name, change, kubectl)?;
    output::result(format, &restore, &outcome(&cluster))
}

pub fn follow(
    cluster: &Cluster,
    name: &str,
    change: &Change,
    kubectl: &Kubectl,
) -> Result<(Option<EtcdRestore>, Cluster)> {
    let look = || {
        let restore = || kubectl.get::<EtcdRestore>(RESTORES, name);
        let (restore, cluster) = parallel::both(restore, || cluster.again(kubectl));
        Ok((restore?, cluster?))
    };
    change.follow(cluster, look, |it| progress(it.0.as_ref(), &it.1))
}

fn progress(restore: Option<&EtcdRestore>, cluster: &Cluster) -> Progress {
    let Some(restore) = restore else {
        return Progress::Failed("the EtcdRestore has been deleted".into());
    };
    let is_new = cluster.status().cluster_id.as_ref() != Some(&restore.spec.replaces);
    match restore.phase() {
        Phase::Pending | Phase::Running => Progress::Waiting(message_of(restore)),
        Phase::Failed => Progress::Failed(format!("the restore failed: {}", message_of(restore))),
        Phase::Succeeded if is_new && (cluster.is_ready() || lacks_only_the_dead(cluster)) => {
            Progress::Done
        }
        Phase::Succeeded => {
            Progress::Waiting(format!("the data is restored; {}", cluster.awaited()))
        }
    }
}

fn is_dead(member: &MemberStatus) -> bool {
    member.reason() == Some(Reason::NodeDown)
}

/// Those are replaced only after `deadMemberTimeout`, and the user should not sit through that.
fn lacks_only_the_dead(cluster: &Cluster) -> bool {
    let (status, members) = (cluster.status(), &cluster.status().members);
    status.is("Available")
        && members.iter().any(is_dead)
        && members.iter().all(|it| it.healthy || is_dead(it))
}

fn outcome(cluster: &Cluster) -> String {
    let status = cluster.status();
    let id = text::or_dash(status.cluster_id.as_ref());
    let state = if cluster.is_ready() {
        "is Ready"
    } else {
        "serves"
    };
    let mut text = format!("{cluster} {state}, with the cluster ID {id}.");
    if let Some(last) = &status.last_restore {
        text += &format!("\nRestore: {}", last.message);
    }
    for MemberStatus { name, .. } in status.members.iter().filter(|it| is_dead(it)) {
        let replace = cluster.kubectl(&format!("etcd replace {name} --force"));
        text += &format!(
            "\nThe node of {name} is down. To replace it before deadMemberTimeout:\n  {replace}"
        );
    }
    if cluster.is_ready() && status.members.iter().any(|it| it.kept_bytes.is_some()) {
        let release = cluster.plugin("release", "");
        text += &format!("\nOnce you have checked the data, delete the old:\n  {release}");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::restore::empty;
    use crate::samples::{degraded, healthy, member, restore};

    #[test]
    fn the_resource_names_the_id_that_was_shown_and_waits_its_turn() {
        let demo = healthy();
        let made = |other| resource(&demo, &[restore(other)], &empty(&demo), "r");
        assert_eq!(made("Failed").unwrap()["spec"]["replaces"], "c1");
        let error = made("Running").unwrap_err().to_string();
        assert!(error.ends_with("kubectl delete elrestore again -n apps"));
    }

    #[test]
    fn it_is_done_when_the_new_cluster_has_every_member_that_can_join() {
        let renewed = |mut cluster: Cluster| {
            cluster.object.status.as_mut().unwrap().cluster_id = Some("c2".into());
            cluster
        };
        let of = |phase, cluster: Cluster| progress(Some(&restore(phase)), &cluster);
        assert_eq!(of("Succeeded", renewed(healthy())), Progress::Done);
        assert_ne!(of("Succeeded", healthy()), Progress::Done);
        let growing = renewed(degraded("MemberUnhealthy", true));
        assert_ne!(of("Succeeded", growing.clone()), Progress::Done);
        let mut short = growing;
        member(&mut short, 0).healthy = false;
        assert_ne!(of("Succeeded", short.clone()), Progress::Done);
        member(&mut short, 0).reason = Some("NodeDown".into());
        assert!(outcome(&short).ends_with("kubectl etcd replace demo-0 --force -n apps"));
        assert_eq!(of("Succeeded", short), Progress::Done);
        assert!(matches!(of("Failed", healthy()), Progress::Failed(_)));
    }
}
