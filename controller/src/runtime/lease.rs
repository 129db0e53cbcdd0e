//! Chooses the one replica that acts, by a Lease.
//!
//! A lease fences nothing; the preconditions on every write do. Expiry is judged by how long this
//! process has seen the Lease unchanged, so clocks need not agree. That is why it is ours:
//! `kube-lease-manager` 0.13 compares the holder's clock with its own, and sets no deadline on its calls.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use transport::log::Repeats;

pub const NAME: &str = "etcd-controller";
const DURATION: Duration = Duration::from_secs(10);
/// Shorter than the duration, so that a holder that cannot renew stops before another starts.
const GIVE_UP: Duration = Duration::from_secs(8);
const RENEW: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(3);

pub struct Election {
    api: Api<Lease>,
    identity: String,
    /// The last revision seen, and since when.
    seen: (Option<String>, Instant),
}

fn holder(lease: &Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|name| !name.is_empty())
}

fn may_take(holder: Option<&str>, me: &str, unchanged_for: Duration) -> bool {
    holder.is_none_or(|holder| holder == me) || unchanged_for >= DURATION
}

impl Election {
    pub fn new(client: Client, namespace: &str) -> Election {
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        Election {
            api: Api::namespaced(client, namespace),
            // The same after a container's restart, which can then carry on at once.
            identity: format!("{host}_{}", std::process::id()),
            seen: (None, Instant::now()),
        }
    }

    /// Runs for ever, and keeps `leading` true while this replica holds the Lease.
    pub async fn run(&mut self, leading: &watch::Sender<bool>) {
        let (mut until, mut repeats) = (None::<Instant>, Repeats::new());
        loop {
            let start = Instant::now();
            let left = until.map_or(DEADLINE, |until| until.saturating_duration_since(start));
            let attempt = tokio::time::timeout(left.min(DEADLINE), self.attempt()).await;
            match attempt.context("the API server did not answer").flatten() {
                Ok(held) => until = held.then_some(start + GIVE_UP),
                Err(error) => {
                    let cause = format!("{error:#}");
                    if repeats.admit(&cause) {
                        tracing::warn!(%cause, "cannot read or write the Lease; retrying");
                    }
                    until.take_if(|until| Instant::now() + RENEW >= *until);
                }
            }
            let leads = until.is_some();
            if leading.send_if_modified(|led| std::mem::replace(led, leads) != leads) {
                tracing::info!(
                    identity = self.identity,
                    leading = leads,
                    "the lead has changed"
                );
            }
            tokio::time::sleep_until((start + if leads { RENEW } else { POLL }).into()).await;
        }
    }

    /// Returns whether the Lease is ours now.
    async fn attempt(&mut self) -> Result<bool> {
        let mut lease = self.api.get_opt(NAME).await?.unwrap_or_default();
        let revision = lease.resource_version();
        if self.seen.0 != revision {
            self.seen = (revision.clone(), Instant::now());
        }
        if !may_take(holder(&lease), &self.identity, self.seen.1.elapsed()) {
            return Ok(false);
        }
        let now = Some(MicroTime(Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(DURATION.as_secs() as i32);
        lease.metadata.name = Some(NAME.into());
        let written = match revision {
            Some(_) => self.api.replace(NAME, &PostParams::default(), &lease).await,
            None => self.api.create(&PostParams::default(), &lease).await,
        };
        match written {
            Ok(_) => Ok(true),
            // A late write of our own can cause this too, so only the next read tells.
            Err(kube::Error::Api(status)) if status.code == 409 => {
                anyhow::bail!("it was written meanwhile")
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Lets another replica start at once. If this fails, the Lease expires.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.api.get(NAME).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.api
                    .replace(NAME, &PostParams::default(), &lease)
                    .await?;
            }
            anyhow::Ok(())
        };
        let released = tokio::time::timeout(DEADLINE, release).await;
        if let Err(error) = released.context("the API server did not answer").flatten() {
            tracing::warn!(cause = format!("{error:#}"), "cannot release the Lease");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_free_or_expired_lease_changes_hands() {
        assert!(may_take(None, "me", Duration::ZERO));
        assert!(may_take(Some("me"), "me", Duration::ZERO));
        assert!(!may_take(Some("other"), "me", GIVE_UP));
        assert!(may_take(Some("other"), "me", DURATION));
    }
}
