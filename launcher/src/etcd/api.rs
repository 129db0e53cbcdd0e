//! The calls that the launcher makes to one etcd, each under a deadline.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use etcd_client::{
    AlarmAction, AlarmOptions, AlarmType, Channel, Client, CompactionOptions, DowngradeOptions,
    MemberAddOptions,
};
use membership::alarms::{Alarm, AlarmKind, Call};
use membership::downgrade::Downgrade;
use membership::{ClusterId, Member, MemberId, MemberList, Ordinal, Version};

use serde::Deserialize;

use super::error::{Error, Kind};
use super::{channel, proto};
use crate::names::Names;
use crate::secrets::{Secrets, TokenKey};

/// etcd sets no deadline on membership calls, and silently drops some.
const DEADLINE: Duration = Duration::from_secs(3);
/// Hashing and compacting read the whole database.
pub const SCAN_DEADLINE: Duration = Duration::from_secs(60);

const DEFRAGMENT_DEADLINE: Duration = Duration::from_secs(1800);

pub struct Api {
    client: Client,
    channel: Channel,
    names: Names,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub member: MemberId,
    pub leader: Option<MemberId>,
    pub learner: bool,
    pub commit: u64,
    pub applied: u64,
    pub revision: i64,
    pub database_bytes: u64,
    pub bytes_in_use: u64,
    pub storage_version: Option<Version>,
    pub downgrade_target: Option<Version>,
    pub alarms: Vec<Alarm>,
}

/// Reads `memberID:7 alarm:CORRUPT` from a status. Listing alarms would write a raft entry.
fn parse_alarm(text: &str) -> Option<Alarm> {
    let field = |name| {
        text.split_whitespace()
            .find_map(|word| word.strip_prefix(name))
    };
    let kind = [AlarmKind::NoSpace, AlarmKind::Corrupt]
        .into_iter()
        .find(|kind| field("alarm:") == Some(&kind.to_string()))?;
    Some(Alarm {
        member: MemberId(field("memberID:").map_or(Some(0), |id| id.parse().ok())?),
        kind,
    })
}

/// Awaits a call, and classifies its failure.
pub async fn within<T, E>(deadline: Duration, call: impl Future<Output = Result<T, E>>) -> Result<T>
where
    E: Into<etcd_client::Error>,
{
    let outcome = tokio::time::timeout(deadline, call).await;
    outcome
        .map_err(|_| anyhow!("etcd did not answer in {deadline:?}"))?
        .map_err(|error| match error.into() {
            etcd_client::Error::GRpcStatus(status) => anyhow!(Error::from(status)),
            other => anyhow!(other),
        })
}

pub async fn set_alarm(client: &Client, call: Call) -> Result<()> {
    let (action, alarm) = match call {
        Call::Raise(alarm) => (AlarmAction::Activate, alarm),
        Call::Disarm(alarm) => (AlarmAction::Deactivate, alarm),
    };
    let mut options = AlarmOptions::new();
    options.with_member(alarm.member.0);
    let kind = match alarm.kind {
        AlarmKind::NoSpace => AlarmType::Nospace,
        AlarmKind::Corrupt => AlarmType::Corrupt,
    };
    let mut maintenance = client.maintenance_client();
    (within(DEADLINE, maintenance.alarm(action, kind, Some(options))).await).map(drop)
}

/// It goes through the raft log, so the member has then applied all that came before.
pub async fn list_alarms(client: &Client) -> Result<Vec<Alarm>> {
    let mut maintenance = client.maintenance_client();
    let list = maintenance.alarm(AlarmAction::Get, AlarmType::None, None);
    let alarm = |it: &etcd_client::AlarmMember| Alarm {
        member: MemberId(it.member_id()),
        kind: match it.alarm() {
            AlarmType::Nospace => AlarmKind::NoSpace,
            AlarmType::Corrupt | AlarmType::None => AlarmKind::Corrupt,
        },
    };
    Ok(within(DEADLINE, list)
        .await?
        .alarms()
        .iter()
        .map(alarm)
        .collect())
}

impl Api {
    pub async fn open(
        secrets: &Secrets,
        key: Option<TokenKey>,
        names: &Names,
        pod: Ordinal,
        address: SocketAddr,
    ) -> Result<Api> {
        let channel = channel::open(secrets.clone(), key, address, names.fqdn(pod))?;
        let client = Client::from_channel(channel.clone(), None).await?;
        Ok(Api {
            client,
            channel,
            names: names.clone(),
        })
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    pub async fn status(&self) -> Result<Status> {
        let status = within(DEADLINE, self.client.maintenance_client().status()).await?;
        let header = status.header().context("etcd's status has no header")?;
        Ok(Status {
            member: MemberId(header.member_id()),
            leader: (status.leader() != 0).then(|| MemberId(status.leader())),
            learner: status.is_learner(),
            commit: status.raft_index(),
            applied: status.raft_applied_index(),
            revision: header.revision(),
            database_bytes: status.db_size().unsigned_abs(),
            bytes_in_use: status.raft_used_db_size().unsigned_abs(),
            storage_version: status.storage_version().parse().ok(),
            downgrade_target: status
                .downgrade_info()
                .filter(|info| info.enabled())
                .and_then(|info| info.target_version().parse().ok()),
            alarms: status
                .errors()
                .iter()
                .filter_map(|text| parse_alarm(text))
                .collect(),
        })
    }

    /// The member list, read linearizably.
    pub async fn members(&self) -> Result<MemberList> {
        let response = within(DEADLINE, proto::linearizable_members(self.channel.clone())).await?;
        let cluster = ClusterId(
            response
                .header
                .context("etcd's member list has no header")?
                .cluster_id,
        );
        let members = (response.members.into_iter()).map(|raw| {
            member(
                &self.names,
                raw.id,
                &raw.name,
                raw.is_learner,
                raw.peer_urls,
            )
        });
        Ok(MemberList {
            cluster,
            members: members.collect(),
        })
    }

    pub async fn add_learner(&self, peer_url: &str) -> Result<()> {
        let learner = Some(MemberAddOptions::new().with_is_learner());
        within(
            DEADLINE,
            self.client
                .cluster_client()
                .member_add([peer_url.to_owned()], learner),
        )
        .await
        .map(drop)
    }

    pub async fn promote(&self, member: MemberId) -> Result<()> {
        within(
            DEADLINE,
            self.client.cluster_client().member_promote(member.0),
        )
        .await
        .map(drop)
    }

    pub async fn remove(&self, member: MemberId) -> Result<()> {
        within(
            DEADLINE,
            self.client.cluster_client().member_remove(member.0),
        )
        .await
        .map(drop)
    }

    pub async fn move_leader(&self, to: MemberId) -> Result<()> {
        within(DEADLINE, self.client.maintenance_client().move_leader(to.0))
            .await
            .map(drop)
    }

    /// Sends entries through the log that change nothing. True if etcd took them all.
    pub async fn pad_log(&self, entries: usize) -> bool {
        let ask = || within(DEADLINE, proto::auth_enabled(self.channel.clone()));
        let answers = futures::future::join_all((0..entries).map(|_| ask())).await;
        answers.iter().all(Result::is_ok)
    }

    pub async fn set_alarm(&self, call: Call) -> Result<()> {
        set_alarm(&self.client, call).await
    }

    /// Returns once the history is gone from the database, and not only from view.
    pub async fn compact(&self, revision: i64) -> Result<()> {
        let physical = Some(CompactionOptions::new().with_physical());
        let mut keys = self.client.kv_client();
        Kind::Compacted.ignore(within(SCAN_DEADLINE, keys.compact(revision, physical)).await)
    }

    pub async fn defragment(&self) -> Result<()> {
        within(
            DEFRAGMENT_DEADLINE,
            self.client.maintenance_client().defragment(),
        )
        .await
        .map(drop)
    }

    pub async fn downgrade(&self, call: Downgrade) -> Result<()> {
        let options = match call {
            Downgrade::Enable(version) => DowngradeOptions::Enable(version.to_string()),
            Downgrade::Cancel => DowngradeOptions::Cancel,
        };
        within(
            DEADLINE,
            self.client.maintenance_client().downgrade(options),
        )
        .await
        .map(drop)
    }
}

/// A member as etcd stores it, and as its peer port lists it.
#[derive(Deserialize)]
pub struct JsonMember {
    id: u64,
    #[serde(default)]
    name: String,
    #[serde(default, rename = "isLearner")]
    learner: bool,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
}

impl JsonMember {
    pub fn named_by(self, names: &Names) -> Member {
        member(names, self.id, &self.name, self.learner, self.peer_urls)
    }
}

/// A member has no name until it has started and published one.
fn member(names: &Names, id: u64, name: &str, learner: bool, peer_urls: Vec<String>) -> Member {
    let pod = peer_urls.iter().find_map(|url| names.ordinal_of_url(url));
    Member {
        id: MemberId(id),
        pod,
        learner,
        started: !name.is_empty(),
        peer_urls,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alarms_are_read_from_a_status_in_each_spacing() {
        let corrupt = |id| {
            Some(Alarm {
                member: MemberId(id),
                kind: AlarmKind::Corrupt,
            })
        };
        assert_eq!(parse_alarm("memberID:7 alarm:CORRUPT "), corrupt(7));
        assert_eq!(parse_alarm("memberID:7  alarm:CORRUPT"), corrupt(7));
        assert_eq!(parse_alarm("alarm:CORRUPT "), corrupt(0));
        assert_eq!(parse_alarm("etcdserver: no leader"), None);
    }
}
