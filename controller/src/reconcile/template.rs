//! Chooses what the pods are to run. A change that would cost a pod is held back whole: the
//! StatefulSet keeps its template, and everything else goes on.

use api::Reason;
use api::names::{ASSIGNED_IDS, FIELDS, LAUNCHER_IMAGE, RESTARTED_AT, SETTINGS, VERSION};
use jiff::SignedDuration;
use kube::ResourceExt;
use membership::{Version, downgrade};

use crate::observed::{Observed, View};
use crate::render::{self, Template, WantedPods};
use crate::runtime::calls::Error;
use crate::runtime::{Note, Outcome, Scope};
use crate::{config, versions};

const POD_IS_LATE: SignedDuration = SignedDuration::from_secs(10);

/// What the pods get where the spec is silent.
#[derive(Clone, Copy)]
struct Defaults<'a> {
    launcher: &'a str,
    has_assigned_ids: bool,
}

#[derive(Default)]
pub struct Choice {
    /// `None` if the spec is refused and there is no earlier template to keep.
    pub wanted_pods: Option<WantedPods>,
    /// What takes their place once the two below are over.
    pub next: Option<WantedPods>,
    /// The backup that a minor upgrade waits for.
    pub upgrade: Option<String>,
    /// What a downgrade waits for.
    pub downgrade: Option<String>,
}

/// `backup` says what an upgrade to a version waits for, if anything.
pub async fn choose(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    backup: impl Fn(Version) -> Option<String>,
    out: &mut Outcome,
) -> Choice {
    let mut defaults = Defaults {
        launcher: &scope.context.launcher_image,
        has_assigned_ids: cluster.view.template_annotation(ASSIGNED_IDS).is_some(),
    };
    let mut wanted = wanted(cluster, defaults, &mut out.problems);
    let is_new = (wanted.as_ref()).is_some_and(|(_, it)| !is_live(it, &cluster.view));
    let mut missing = cluster
        .ordinals()
        .filter_map(|pod| cluster.missing_since(pod));
    if is_new || missing.any(|since| scope.now.duration_since(since) > POD_IS_LATE) {
        // Without pods or a template of the user's, the StatefulSet is made and tries for itself.
        let at_stake =
            is_new && (cluster.view.stateful_set.is_some() || cluster.spec.pod_template.is_some());
        match admit(scope, cluster, &mut defaults, &mut wanted).await {
            Err(Error::Rejected { cause, .. }) if at_stake => {
                let refusal = format!("the API server would refuse the pod: {cause}");
                out.problems.push(hold(Reason::TemplateRefused, refusal));
                wanted = None;
            }
            // A call that failed refuses nothing, and must not call a downgrade off.
            failure @ Err(_) if at_stake => {
                out.check(failure);
                let asked = cluster.view.roster().and_then(|it| it.etcd_version);
                let wanted_pods = held(cluster).map(|kept| WantedPods {
                    version: asked.or(kept.version),
                    ..kept
                });
                return Choice {
                    wanted_pods,
                    ..Choice::default()
                };
            }
            Ok(()) | Err(_) => {}
        }
    }
    decide(cluster, defaults, wanted, backup, &mut out.problems)
}

/// What the spec asks for, unless that is refused.
fn wanted(
    cluster: &Observed<'_>,
    defaults: Defaults<'_>,
    problems: &mut Vec<Note>,
) -> Option<(Version, WantedPods)> {
    let versions::Choice { version, refusal } =
        versions::choose(cluster.spec.version.as_deref(), &cluster.running_versions());
    let mut image = cluster.spec.image.clone();
    if let Some(refusal) = refusal {
        let message = format!("staying on etcd {version}: {refusal}");
        problems.push(Note::new(Reason::VersionRefused, message));
        // The spec's image and flags are meant for the refused version.
        if cluster.view.stateful_set.is_some() {
            return None;
        }
        image = None;
    }
    Some((
        version,
        render(cluster, defaults, version, image, problems)?,
    ))
}

/// Holds a change of the minor version back until the cluster is prepared for it.
fn decide(
    cluster: &Observed<'_>,
    defaults: Defaults<'_>,
    wanted: Option<(Version, WantedPods)>,
    backup: impl Fn(Version) -> Option<String>,
    problems: &mut Vec<Note>,
) -> Choice {
    let only = |wanted_pods| Choice {
        wanted_pods,
        ..Choice::default()
    };
    let Some((version, wanted)) = wanted else {
        return only(held(cluster));
    };
    // Without a StatefulSet, only the etcd that last ran can bring the data up.
    let mut stay_on =
        |ran| held(cluster).or_else(|| render(cluster, defaults, ran, None, problems));
    let (running, live) = (cluster.running_versions(), live_version(&cluster.view));
    let is_older = |ran: &Version| ran.minor_only() < version.minor_only();
    // Once the template or a voter has the newer version, it is too late for a backup.
    if let Some(older) = running.iter().max().copied().filter(is_older)
        && live.as_ref().is_none_or(is_older)
        && let upgrade @ Some(_) = backup(version)
    {
        return Choice {
            upgrade,
            next: Some(wanted),
            ..only(stay_on(older))
        };
    }
    let Some(newer) =
        (running.into_iter().min()).filter(|ran| version.minor_only() < ran.minor_only())
    else {
        return only(Some(wanted));
    };
    let mut downgrade = versions::downgrade_wait(version, &cluster.reports);
    // Once the template is the older version's, a pod that fails on it must stay repairable.
    let begun = live.is_some_and(|live| live.minor_only() == version.minor_only());
    let (reports, next) = (&cluster.reports, Some(wanted.clone()));
    let wanted_pods = if begun && downgrade::starts_over(&reports.pods, reports.list.as_ref()) {
        downgrade = Some(format!(
            "the downgrade needs etcd {newer} once more to regain a quorum; if the spec sets image, \
             or config that {newer} refuses, set those and version back, and then try again"
        ));
        // The spec's image is the older version's, and the newer one's is not known any more.
        let back = render(cluster, defaults, newer, None, problems);
        back.filter(|_| cluster.spec.image.is_none())
            .or(Some(wanted))
    } else if begun || downgrade.is_none() {
        Some(wanted)
    } else {
        stay_on(newer)
    };
    let wanted_pods = wanted_pods.map(|it| WantedPods {
        version: Some(version),
        ..it
    });
    Choice {
        downgrade,
        next,
        ..only(wanted_pods)
    }
}

fn render(
    cluster: &Observed<'_>,
    defaults: Defaults<'_>,
    version: Version,
    image: Option<String>,
    problems: &mut Vec<Note>,
) -> Option<WantedPods> {
    let spec = cluster.spec;
    let repository = (spec.image_repository.as_deref()).unwrap_or(versions::DEFAULT_REPOSITORY);
    let flags = config::flags(spec, version).and_then(|flags| match live_flags(&cluster.view) {
        Some(live) if cluster.pin().is_some() => {
            config::quota::judge(flags, live, &cluster.reports.details)
        }
        Some(_) | None => Ok(flags),
    });
    let flags = flags.map_err(|refusal| problems.push(hold(Reason::ConfigRefused, refusal)));
    let template = Template {
        names: cluster.names,
        spec,
        version,
        image: image.unwrap_or_else(|| format!("{repository}:v{version}")),
        flags: flags.ok()?,
        default_launcher_image: defaults.launcher,
        has_assigned_ids: defaults.has_assigned_ids,
        restarted_at: restarted_at(&cluster.view),
    };
    (template
        .wanted_pods()
        .map_err(|refusal| problems.push(hold(Reason::TemplateRefused, refusal))))
    .ok()
}

/// The pods remember it while the StatefulSet is gone.
fn restarted_at(view: &View) -> Option<String> {
    if view.stateful_set.is_some() {
        return view.template_annotation(RESTARTED_AT).cloned();
    }
    let times = (view.pods.values()).filter_map(|pod| pod.annotations().get(RESTARTED_AT));
    times.max().cloned()
}

/// Admission judges pods and not their StatefulSet, so it would speak only once a pod is gone. If it
/// refuses our user and group IDs and assigns its own, or the other way round, the arguments change.
async fn admit(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    defaults: &mut Defaults<'_>,
    pods: &mut Option<(Version, WantedPods)>,
) -> Result<(), Error> {
    let refusal = match try_out(scope, cluster, pods.as_ref()).await {
        Ok(true) => return Ok(()),
        Ok(false) => Ok(()),
        Err(refusal @ Error::Rejected { .. }) => Err(refusal),
        Err(failure) => return Err(failure),
    };
    let other = Defaults {
        has_assigned_ids: !defaults.has_assigned_ids,
        ..*defaults
    };
    let other_pods = wanted(cluster, other, &mut Vec::new());
    if !matches!(try_out(scope, cluster, other_pods.as_ref()).await, Ok(true)) {
        return refusal;
    }
    (*defaults, *pods) = (other, other_pods);
    Ok(())
}

/// Whether the admitted pod has a user. etcd's image would run as root.
async fn try_out(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    pods: Option<&(Version, WantedPods)>,
) -> Result<bool, Error> {
    let Some(template) = pods.and_then(|(_, it)| it.template.as_ref()) else {
        return Ok(true);
    };
    let sample = render::sample_pod(scope.names, cluster.spec, template);
    match scope.calls.try_pod(sample).await {
        // The sample is one pod too many; a real one takes the place of another.
        Err(Error::Rejected { cause, .. }) if cause.contains("exceeded quota") => Ok(true),
        answer => {
            let spec = answer?.spec.unwrap_or_default();
            let etcd = spec.containers.iter().find(|it| it.name == "etcd");
            let own = etcd.and_then(|it| it.security_context.as_ref()?.run_as_user);
            Ok(own
                .or(spec.security_context.and_then(|it| it.run_as_user))
                .is_some())
        }
    }
}

/// Whether the StatefulSet has this template.
pub fn is_live(wanted_pods: &WantedPods, view: &View) -> bool {
    view.template_annotation(SETTINGS) == Some(&wanted_pods.settings)
        && view.template_annotation(LAUNCHER_IMAGE) == Some(&wanted_pods.launcher_image)
}

fn live_version(view: &View) -> Option<Version> {
    view.template_annotation(VERSION)?.parse().ok()
}

/// etcd's flags in the StatefulSet's template.
fn live_flags(view: &View) -> Option<&[String]> {
    let containers = &view.template()?.spec.as_ref()?.containers;
    let etcd = containers.iter().find(|it| it.name == "etcd")?;
    let flags = etcd.args.as_ref()?.splitn(2, |word| word == "--").nth(1);
    Some(flags.unwrap_or_default())
}

fn held(cluster: &Observed<'_>) -> Option<WantedPods> {
    let view = &cluster.view;
    let live = |key| view.template_annotation(key).cloned().unwrap_or_default();
    view.stateful_set.as_ref().map(|_| WantedPods {
        template: None,
        settings: live(SETTINGS),
        fields: live(FIELDS),
        launcher_image: live(LAUNCHER_IMAGE),
        launcher_is_chosen: cluster.spec.launcher_image == Some(live(LAUNCHER_IMAGE)),
        version: live_version(view),
    })
}

fn hold(reason: Reason, refusal: impl std::fmt::Display) -> Note {
    Note::new(reason, format!("the pods stay as they are: {refusal}"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use api::names::Names;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn choice(spec: Value, live: Option<&str>, needs_backup: bool) -> (Choice, Vec<Reason>) {
        choice_with(spec, live, needs_backup, None)
    }

    /// For a cluster that last ran 3.6.17, and whose StatefulSet is of the version `live`, if it has one.
    fn choice_with(
        spec: Value,
        live: Option<&str>,
        needs_backup: bool,
        pod: Option<Value>,
    ) -> (Choice, Vec<Reason>) {
        let resource = json!({
            "apiVersion": "etcdlauncher.io/v1alpha1", "kind": "EtcdCluster", "metadata": {},
            "spec": spec, "status": {"currentVersion": "3.6.17"},
        });
        let (resource, names) = (
            from_value(resource).unwrap(),
            Names::new("demo", "apps", "test"),
        );
        let mut cluster = Observed::new(&names, &resource, View::default());
        cluster.view.stateful_set = live.map(|version| {
            let template = json!({"metadata": {"annotations": {VERSION: version}}});
            Arc::new(from_value(json!({"spec": {"selector": {}, "template": template}})).unwrap())
        });
        let report = pod.map(|it| (membership::SEED, from_value(it).unwrap()));
        cluster.reports.pods.extend(report);
        let mut problems = Vec::new();
        let defaults = Defaults {
            launcher: "launcher",
            has_assigned_ids: false,
        };
        let wanted = wanted(&cluster, defaults, &mut problems);
        let backup = |_| needs_backup.then(|| "a backup".into());
        let choice = decide(&cluster, defaults, wanted, backup, &mut problems);
        (choice, problems.iter().map(|it| it.reason).collect())
    }

    /// The version for the roster, and that of the new template if one is written.
    fn versions(choice: &Choice) -> (String, Option<&str>) {
        let wanted_pods = choice.wanted_pods.as_ref().unwrap();
        let written = (wanted_pods.template.as_ref())
            .and_then(|it| it["metadata"]["annotations"][VERSION].as_str());
        (wanted_pods.version.unwrap().to_string(), written)
    }

    #[test]
    fn a_refused_spec_keeps_the_template() {
        for (spec, reason) in [
            (json!({"version": "4.0.0"}), Reason::VersionRefused),
            (
                json!({"config": {"no-such-flag": 1}}),
                Reason::ConfigRefused,
            ),
        ] {
            let (choice, problems) = choice(spec, Some("3.6.17"), false);
            assert_eq!(versions(&choice), ("3.6.17".into(), None));
            assert_eq!(problems, [reason]);
        }
    }

    #[test]
    fn an_upgrade_waits_for_its_backup_only_until_it_has_begun() {
        let upgrade = |live| choice(json!({"version": "3.7.4"}), live, true).0;
        assert_eq!(versions(&upgrade(Some("3.6.17"))), ("3.6.17".into(), None));
        assert_eq!(versions(&upgrade(None)), ("3.6.17".into(), Some("3.6.17")));
        assert_eq!(upgrade(None).upgrade.as_deref(), Some("a backup"));
        assert_eq!(
            versions(&upgrade(Some("3.7.4"))),
            ("3.7.4".into(), Some("3.7.4"))
        );
    }

    #[test]
    fn a_downgrade_reaches_the_roster_before_the_template() {
        let downgrade = |live| choice(json!({"version": "3.5.36"}), live, false).0;
        assert_eq!(
            versions(&downgrade(Some("3.6.17"))),
            ("3.5.36".into(), None)
        );
        assert_eq!(
            versions(&downgrade(None)),
            ("3.5.36".into(), Some("3.6.17"))
        );
        let begun = downgrade(Some("3.5.36"));
        assert_eq!(versions(&begun), ("3.5.36".into(), Some("3.5.36")));
        assert!(begun.downgrade.is_some());
    }

    #[test]
    fn a_downgrade_that_has_cost_the_quorum_returns_to_the_newer_etcd() {
        let volume = json!({"state": "Damaged", "identity": null, "damage": "TooNew"});
        let pod = json!({"volume": volume, "etcd": {"state": "Stopped"}});
        let stranded = |spec| choice_with(spec, Some("3.5.36"), false, Some(pod.clone())).0;
        let back = stranded(json!({"version": "3.5.36"}));
        assert_eq!(versions(&back), ("3.5.36".into(), Some("3.6.17")));
        let unknown_image = stranded(json!({"version": "3.5.36", "image": "mine:3.5"}));
        assert_eq!(versions(&unknown_image), ("3.5.36".into(), Some("3.5.36")));
        assert!(unknown_image.downgrade.unwrap().contains("version back"));
    }
}
