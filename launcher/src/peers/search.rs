//! Getting one peer's report from wherever it may be, and noting where that was.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::{Either, select, select_ok};
use membership::{Ordinal, Report};
use transport::REPORT_PORT;

use super::{DEADLINE, Peers, Wake};
use crate::sync::lock;

/// Looking a name up before it is published makes cluster DNS deny it to everyone for as long as
/// it caches. So hints get a head start.
const HINTS_HEAD_START: Duration = Duration::from_secs(4);

impl Peers {
    pub async fn report(&self, pod: Ordinal, wake: Wake) -> Result<Report> {
        let candidates = lock(&self.book).candidates(pod);
        let outcome = tokio::select! {
            outcome = self.search(pod, &candidates, wake) => outcome,
            Some(found) = self.verify(pod, &candidates, wake) => Ok(found),
        };

        // An evicted pod can outlive its replacement's start and answer under the same name. Its
        // report would get the new member removed, so a pod keeps its name while it answers.
        let holder = lock(&self.book).holder(pod);
        let outcome = match (outcome, holder) {
            (Ok(rival), Some(known)) if rival.0 != known => {
                let report = self.fetch_report(pod, known, wake).await;
                Ok(report.map_or(rival, |report| (known, report)))
            }
            (outcome, _) => outcome,
        };

        let changed = match &outcome {
            Ok((address, _)) => lock(&self.book).mark_found(pod, *address),
            Err(cause) => {
                let timed_out = cause
                    .downcast_ref()
                    .is_some_and(transport::Error::is_timeout);
                lock(&self.book).mark_missing(pod, &candidates, !timed_out)
            }
        };
        if changed {
            let address = outcome
                .as_ref()
                .ok()
                .map(|(address, _)| address.to_string());
            tracing::info!(
                peer = self.names.pod(pod),
                address,
                "a peer's address has changed"
            );
            self.store_hosts();
        }
        let (_, report) = outcome?;
        report
            .pod
            .roster
            .as_ref()
            .inspect(|roster| self.learn_from(roster));
        lock(&self.book).instances.extend(
            report
                .details
                .instance
                .clone()
                .map(|instance| (pod, instance)),
        );
        let found = self.found();
        for (other, address) in report
            .details
            .peers
            .iter()
            .filter(|(other, _)| !found.contains_key(other))
        {
            self.hear_of(*other, *address);
        }
        Ok(report)
    }

    async fn search(
        &self,
        pod: Ordinal,
        candidates: &[IpAddr],
        wake: Wake,
    ) -> Result<(IpAddr, Report)> {
        let missing_for = lock(&self.book).missing_for(pod);
        // A pod that was there at the last look is tried there first, sparing DNS.
        let asks_dns = match self.hints {
            Some(_) => missing_for >= HINTS_HEAD_START,
            None => !missing_for.is_zero() || candidates.is_empty(),
        };
        let direct = self.first_to_answer(pod, candidates.to_vec(), wake);
        if !asks_dns {
            return direct.await;
        }
        let by_dns = async {
            let mut addresses = self.dns.addresses(&self.names.fqdn(pod)).await?;
            addresses.retain(|address| !candidates.contains(address));
            self.first_to_answer(pod, addresses, wake).await
        };
        let either = select(Box::pin(direct), Box::pin(by_dns)).await;
        // DNS explains a failure only if there was nowhere else to look.
        let blame = |direct, dns| if candidates.is_empty() { dns } else { direct };
        match either {
            Either::Left((Ok(found), _)) | Either::Right((Ok(found), _)) => Ok(found),
            Either::Left((Err(direct), rest)) => rest.await.map_err(|dns| blame(direct, dns)),
            Either::Right((Err(dns), rest)) => rest.await.map_err(|direct| blame(direct, dns)),
        }
    }

    /// A new pod calls while its old address is still being waited for.
    async fn verify(&self, pod: Ordinal, tried: &[IpAddr], wake: Wake) -> Option<(IpAddr, Report)> {
        let mut unverified = self.unverified.subscribe();
        loop {
            let mut addresses = lock(&self.book).candidates(pod);
            addresses.retain(|address| !tried.contains(address));
            if !addresses.is_empty() {
                return self.first_to_answer(pod, addresses, wake).await.ok();
            }
            unverified.changed().await.ok()?;
        }
    }

    async fn first_to_answer(
        &self,
        pod: Ordinal,
        addresses: Vec<IpAddr>,
        wake: Wake,
    ) -> Result<(IpAddr, Report)> {
        ensure!(!addresses.is_empty(), "its address is not known yet");
        let attempts = addresses.into_iter().map(|address| {
            Box::pin(async move {
                self.fetch_report(pod, address, wake)
                    .await
                    .map(|report| (address, report))
            })
        });
        Ok(select_ok(attempts).await?.0)
    }

    async fn fetch_report(&self, pod: Ordinal, address: IpAddr, wake: Wake) -> Result<Report> {
        let target = self.target(pod, address, REPORT_PORT)?;
        let at = self
            .names
            .address
            .map(|own| format!("&at={own}"))
            .unwrap_or_default();
        let wake = format!("{wake:?}").to_lowercase();
        let replaced = self.replaced().pop().map(|id| format!("&replaced={id}"));
        let replaced = replaced.unwrap_or_default();
        let path = format!(
            "/v1/report?from={}&wake={wake}{at}{replaced}",
            self.names.fqdn(self.names.me)
        );
        let report: Report = transport::get_json(&target, &path, DEADLINE).await?;
        ensure!(
            report.name == target.name,
            "{address} now belongs to {:.253}",
            report.name
        );
        Ok(report)
    }
}
