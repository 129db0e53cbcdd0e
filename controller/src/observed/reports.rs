//! Asks a cluster's launchers what they see.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::future::join_all;
use membership::{
    ClusterId, Details, Etcd, MemberList, Ordinal, Pods, Report, TlsDigests, Version,
};
use transport::{Credentials, REPORT_PORT, Target};

use api::names::Names;

pub(super) const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default)]
pub struct Reports {
    pub pods: Pods,
    pub details: BTreeMap<Ordinal, Details>,
    /// Why a pod that has an address gave no report.
    pub errors: BTreeMap<Ordinal, String>,
    /// Read linearizably, after the reports. It is never of another cluster than the pinned one.
    pub list: Option<MemberList>,
    /// Where each report came from.
    pub targets: BTreeMap<Ordinal, Target>,
}

impl Reports {
    pub async fn fetch(
        names: &Names,
        addresses: BTreeMap<Ordinal, IpAddr>,
        tls: Option<Credentials>,
        pin: Option<ClusterId>,
    ) -> Reports {
        let answers = join_all(addresses.into_iter().map(|(pod, address)| {
            let target = Target {
                address: SocketAddr::new(address, REPORT_PORT),
                name: names.fqdn(pod),
                tls: tls.clone(),
            };
            async move {
                let answer = transport::get_json::<Report>(&target, "/v1/report", DEADLINE).await;
                (pod, target, answer)
            }
        }));
        let is_ours = |cluster: ClusterId| pin.is_none_or(|pin| pin == cluster);
        let (mut reports, mut voters) = (Reports::default(), Vec::new());
        for (pod, target, mut answer) in answers.await {
            // It may have waited for a silent pod, and a vouch holds only for a moment.
            if answer.as_ref().is_ok_and(|it| it.details.is_vouched) {
                answer = transport::get_json(&target, "/v1/report", DEADLINE).await;
            }
            match answer {
                Ok(report) if report.name == target.name => {
                    if let Some(cluster) = report
                        .pod
                        .volume
                        .cluster()
                        .filter(|id| report.pod.serves() && is_ours(*id))
                    {
                        voters.push((!report.pod.leads(), cluster, target.clone()));
                    }
                    reports.targets.insert(pod, target);
                    reports.pods.insert(pod, report.pod);
                    reports.details.insert(pod, report.details);
                }
                Ok(report) => {
                    let name: String = report.name.chars().take(253).collect();
                    reports.errors.insert(
                        pod,
                        format!("its address is answered by {name}, not by {}", target.name),
                    );
                }
                Err(error) => {
                    reports.errors.insert(pod, error.to_string());
                }
            }
        }
        voters.sort_by_key(|(follows, ..)| *follows);
        for (_, cluster, target) in voters.iter().take(2) {
            match transport::get_json::<MemberList>(target, "/v1/members", DEADLINE).await {
                Ok(list) if list.cluster == *cluster => {
                    reports.list = Some(list);
                    break;
                }
                Ok(_) | Err(_) => {}
            }
        }
        reports
    }

    /// Whether a voter of this cluster has just completed a linearizable read.
    pub fn has_quorum(&self, cluster: ClusterId) -> bool {
        self.list
            .as_ref()
            .is_some_and(|list| list.cluster == cluster)
            || self
                .pods
                .values()
                .any(|pod| pod.serves() && pod.volume.cluster() == Some(cluster))
    }

    /// The version of a pod's etcd, once it has shown that it can run there.
    pub fn running_version(&self, pod: Ordinal) -> Option<Version> {
        let runs = matches!(
            self.pods.get(&pod)?.etcd,
            Etcd::Voter { .. } | Etcd::Learner { .. }
        );
        self.details.get(&pod)?.etcd_version.filter(|_| runs)
    }

    pub fn steward_waiting(&self) -> Option<&str> {
        (self.details.values()).find_map(|details| details.steward.as_deref())
    }

    pub fn tls(&self, pod: Ordinal) -> Option<&TlsDigests> {
        self.details.get(&pod).map(|details| &details.tls)
    }
}
