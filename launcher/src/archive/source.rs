//! The member that a backup is taken from: a voter that has just completed a linearizable read,
//! and so holds every write acknowledged before.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use backup::Origin;
use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt, TryStreamExt};
use membership::ClusterId;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use transport::log::Repeats;

use super::access::{Access, AccessOptions};
use super::endpoint::Endpoint;
use crate::etcd::api::within;
use crate::etcd::proto;
use crate::etcd::session::Session;

const PROBE_DEADLINE: Duration = Duration::from_secs(5);
/// How long a better source is awaited once there is one that would do.
const GRACE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(1);

pub struct Search<'a> {
    pub access: Access,
    pub endpoints: &'a [Endpoint],
    pub cluster: Option<ClusterId>,
    pub wait: Duration,
    pub idle_timeout: Duration,
}

pub struct Source {
    pub endpoint: Endpoint,
    pub cluster: ClusterId,
    pub version: String,
    pub database_bytes: u64,
    pub is_leader: bool,
    pub session: Session,
}

impl Search<'_> {
    /// Reads the certificates and credentials as they are now.
    pub fn new(options: &AccessOptions, idle_timeout: Duration) -> Result<Search<'_>> {
        Ok(Search {
            access: Access::load(options)?,
            endpoints: &options.endpoints,
            cluster: options.cluster_id,
            wait: options.wait,
            idle_timeout,
        })
    }

    /// Prefers one that has not `failed`, and then a follower, which has less to do.
    pub async fn find(&self, failed: &[Endpoint]) -> Result<Source> {
        let end = Instant::now() + self.wait;
        let mut repeats = Repeats::new();
        loop {
            match self.probe_all(failed).await {
                Err(error) if Instant::now() + PAUSE < end => {
                    if repeats.admit(&error.to_string()) {
                        tracing::info!(cause = error.to_string(), "waiting for a source");
                    }
                }
                outcome => return outcome,
            }
            sleep(PAUSE).await;
        }
    }

    async fn probe_all(&self, failed: &[Endpoint]) -> Result<Source> {
        // A few rounds fit into the time that one request may take, unless that is short.
        let deadline = (self.idle_timeout / 6).max(PROBE_DEADLINE.min(self.idle_timeout));
        let mut probes: FuturesUnordered<_> = (self.endpoints.iter())
            .map(|endpoint| async move {
                let probe = timeout(deadline, self.probe(endpoint)).await;
                let silent = || anyhow!("no answer, or no quorum, within {deadline:?}");
                (probe.unwrap_or_else(|_| Err(silent()))).with_context(|| endpoint.to_string())
            })
            .collect();
        let drawbacks = |source: &Source| (failed.contains(&source.endpoint), source.is_leader);
        let (mut found, mut refusals) = (Vec::new(), Vec::new());
        let mut end = Instant::now() + 2 * deadline;
        while let Ok(Some(probe)) = timeout_at(end, probes.next()).await {
            match probe {
                Ok(source) if drawbacks(&source) == (false, false) => return Ok(source),
                Ok(source) => {
                    end = end.min(Instant::now() + GRACE);
                    found.push(source);
                }
                Err(error) => refusals.push(format!("{error:#}")),
            }
        }
        refusals.sort();
        (found.into_iter().min_by_key(drawbacks))
            .with_context(|| format!("no endpoint is a current voter: {}", refusals.join("; ")))
    }

    pub async fn probe(&self, endpoint: &Endpoint) -> Result<Source> {
        let session = self.access.open(endpoint, self.idle_timeout).await?;
        let mut maintenance = session.client.maintenance_client();
        let status = within(self.idle_timeout, maintenance.status()).await?;
        let header = status.header().context("etcd's status has no header")?;
        let (cluster, member) = (ClusterId(header.cluster_id()), header.member_id());
        if let Some(wanted) = self.cluster.filter(|wanted| *wanted != cluster) {
            bail!("it is in cluster {cluster}, not {wanted}");
        }
        ensure!(!status.is_learner(), "it is a learner");
        ensure!(
            !status
                .errors()
                .iter()
                .any(|alarm| is_suspect(member, alarm)),
            "a CORRUPT alarm casts doubt on its data"
        );
        let read = proto::linearizable_members(session.channel.clone());
        within(self.idle_timeout, read).await?;
        Ok(Source {
            endpoint: endpoint.clone(),
            cluster,
            version: status.version().to_owned(),
            database_bytes: status.db_size().unsigned_abs(),
            is_leader: status.leader() == member,
            session,
        })
    }
}

/// An alarm without a member means that etcd could not tell which one is wrong.
fn is_suspect(member: u64, alarm: &str) -> bool {
    let named = (alarm.split_whitespace()).find_map(|word| word.strip_prefix("memberID:"));
    alarm.contains("alarm:CORRUPT") && named.is_none_or(|id| id.parse() == Ok(member))
}

impl Source {
    /// What goes into the metadata of a backup that is begun next.
    pub async fn origin(&self, schedule: Option<&str>) -> Origin {
        let auth = proto::auth_state(self.session.channel.clone());
        Origin {
            cluster: self.cluster,
            etcd_version: self.version.clone(),
            schedule: schedule.map(str::to_owned),
            base: false,
            auth: within(PROBE_DEADLINE, auth).await.ok(),
            database_bytes: self.database_bytes,
        }
    }

    pub fn snapshot(&self, idle_timeout: Duration) -> impl Stream<Item = Result<Bytes>> + use<> {
        let start = within(idle_timeout, proto::snapshot(self.session.channel.clone()));
        let chunks = move |stream| {
            futures::stream::try_unfold(stream, move |mut stream: proto::Snapshot| async move {
                let chunk = within(idle_timeout, stream.message()).await?;
                anyhow::Ok(chunk.map(|chunk| (chunk.blob, stream)))
            })
        };
        futures::stream::once(start).map_ok(chunks).try_flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_suspect_unless_the_corruption_is_known_to_be_elsewhere() {
        assert!(is_suspect(7, "memberID:7 alarm:CORRUPT "));
        assert!(is_suspect(7, "alarm:CORRUPT "));
        assert!(!is_suspect(7, "memberID:77 alarm:CORRUPT "));
        assert!(!is_suspect(7, "memberID:7 alarm:NOSPACE "));
    }
}
