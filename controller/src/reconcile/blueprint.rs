//! Chooses what the pods are to run. A change that would cost a pod is held back whole: the
//! StatefulSet keeps its template, and everything else goes on.

use kube::ResourceExt;
use membership::Version;

use super::Pass;
use crate::backups::upgrade;
use crate::kubernetes::calls::Error;
use crate::names::{LAUNCHER_IMAGE, RESTARTED_AT, SETTINGS, VERSION};
use crate::render::{self, Blueprint, Template};
use crate::status::Reason;
use crate::{config, versions};

impl Pass<'_> {
    /// `None` if the spec is refused and there is no earlier template to keep.
    pub(super) async fn blueprint(&mut self) -> Option<Blueprint> {
        let running = self.seen().running_versions();
        let Some((version, wanted)) = self.wanted(&running).await else {
            return self.held();
        };
        // Once the template or a voter has the newer version, it is too late for a backup.
        let is_older = |ran: &Version| ran.minor_only() < version.minor_only();
        if let Some(older) = running.iter().max().copied().filter(is_older)
            && self.live_version().as_ref().is_none_or(is_older)
        {
            self.findings.upgrade = upgrade::wait(self.cache, self.names, self.cluster, version);
            if self.findings.upgrade.is_some() {
                return self.held().or_else(|| self.rendered(older, None));
            }
        }
        let Some(newer) =
            (running.into_iter().min()).filter(|ran| version.minor_only() < ran.minor_only())
        else {
            return Some(wanted);
        };
        self.findings.downgrade = versions::downgrade_wait(version, &self.reports);
        // Once the template is the older version's, a pod that fails on it must stay repairable.
        let begun = self
            .live_version()
            .is_some_and(|live| live.minor_only() == version.minor_only());
        if begun || self.findings.downgrade.is_none() {
            return Some(wanted);
        }
        // Without a StatefulSet, only the newer etcd can bring the data up.
        let mut kept = self.held().or_else(|| self.rendered(newer, None))?;
        kept.version = Some(version);
        Some(kept)
    }

    async fn wanted(&mut self, running: &[Version]) -> Option<(Version, Blueprint)> {
        let spec = &self.cluster.spec;
        let versions::Choice { version, refusal } =
            versions::choose(spec.version.as_deref(), running);
        let mut image = spec.image.clone();
        if let Some(refusal) = refusal {
            let message = format!("staying on etcd {version}: {refusal}");
            self.problem(Reason::VersionRefused, message);
            // The spec's image and flags are meant for the refused version.
            if self.view.stateful_set.is_some() {
                return None;
            }
            image = None;
        }
        let blueprint = self.rendered(version, image)?;
        self.is_admitted(&blueprint)
            .await
            .then_some((version, blueprint))
    }

    fn rendered(&mut self, version: Version, image: Option<String>) -> Option<Blueprint> {
        let spec = &self.cluster.spec;
        let repository = spec
            .image_repository
            .as_deref()
            .unwrap_or(versions::DEFAULT_REPOSITORY);
        let flags = config::flags(spec, version)
            .and_then(|flags| match self.live_flags() {
                Some(live) if self.pin().is_some() => {
                    config::quota::judge(flags, live, &self.reports.details)
                }
                _ => Ok(flags),
            })
            .map_err(|refusal| self.hold(Reason::ConfigRefused, refusal))
            .ok()?;
        let template = Template {
            names: self.names,
            spec,
            version,
            image: image.unwrap_or_else(|| format!("{repository}:v{version}")),
            flags,
            default_launcher_image: &self.context.launcher_image,
            restarted_at: self.restarted_at(),
        };
        (template.blueprint())
            .map_err(|refusal| self.hold(Reason::TemplateRefused, refusal))
            .ok()
    }

    /// The pods remember it while the StatefulSet is gone.
    fn restarted_at(&self) -> Option<String> {
        if self.view.stateful_set.is_some() {
            return self.view.template_annotation(RESTARTED_AT).cloned();
        }
        let pods = self.view.pods.values();
        pods.filter_map(|pod| pod.annotations().get(RESTARTED_AT))
            .max()
            .cloned()
    }

    /// Admission judges pods and not their StatefulSet, so it would speak only once a pod is gone.
    async fn is_admitted(&mut self, blueprint: &Blueprint) -> bool {
        let at_stake = self.view.stateful_set.is_some() || self.cluster.spec.pod_template.is_some();
        let Some(template) =
            (blueprint.template.as_ref()).filter(|_| at_stake && !self.has_template_of(blueprint))
        else {
            return true;
        };
        let pod = render::sample_pod(self.names, &self.cluster.spec, template);
        match self.calls.try_pod(pod).await {
            // The sample is one pod too many; a real one takes the place of another.
            Err(Error::Rejected { cause, .. }) if cause.contains("exceeded quota") => true,
            Err(Error::Rejected { cause, .. }) => {
                let refusal = format!("the API server would refuse the pod: {cause}");
                self.hold(Reason::TemplateRefused, refusal);
                false
            }
            outcome => self.note(outcome).is_some(),
        }
    }

    pub(super) fn has_template_of(&self, blueprint: &Blueprint) -> bool {
        self.view.template_annotation(SETTINGS) == Some(&blueprint.settings)
            && self.view.template_annotation(LAUNCHER_IMAGE) == Some(&blueprint.launcher_image)
    }

    fn live_version(&self) -> Option<Version> {
        self.view.template_annotation(VERSION)?.parse().ok()
    }

    /// etcd's flags in the StatefulSet's template.
    fn live_flags(&self) -> Option<&[String]> {
        let containers = &self.view.template()?.spec.as_ref()?.containers;
        let args = containers
            .iter()
            .find(|it| it.name == "etcd")?
            .args
            .as_ref()?;
        Some(
            args.splitn(2, |word| word == "--")
                .nth(1)
                .unwrap_or_default(),
        )
    }

    fn held(&self) -> Option<Blueprint> {
        let live = |key| {
            self.view
                .template_annotation(key)
                .cloned()
                .unwrap_or_default()
        };
        self.view.stateful_set.as_ref().map(|_| Blueprint {
            template: None,
            settings: live(SETTINGS),
            launcher_image: live(LAUNCHER_IMAGE),
            launcher_is_chosen: self.cluster.spec.launcher_image == Some(live(LAUNCHER_IMAGE)),
            version: self.live_version(),
        })
    }

    fn hold(&mut self, reason: Reason, refusal: impl std::fmt::Display) {
        self.problem(reason, format!("the pods stay as they are: {refusal}"));
    }
}
