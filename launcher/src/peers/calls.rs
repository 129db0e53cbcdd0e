//! Requests to a peer whose address is known.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, select_ok};
use http::StatusCode;
use membership::hashes::Hash;
use membership::{MemberId, MemberList, Ordinal};
use serde::Deserialize;
use transport::{PEER_PORT, REPORT_PORT, Target};

use super::{DEADLINE, Peers};
use crate::etcd::api::{JsonMember, SCAN_DEADLINE};

const GOODBYE_DEADLINE: Duration = Duration::from_millis(300);
const LEAVE_DEADLINE: Duration = Duration::from_secs(22);

impl Peers {
    /// A linearizable member list, from the first of `pods` that gives one.
    pub async fn members(&self, pods: impl Iterator<Item = Ordinal>) -> Option<MemberList> {
        let attempts: Vec<_> = pods
            .map(|pod| {
                Box::pin(async move {
                    let target = self.target(pod, self.address(pod)?, REPORT_PORT)?;
                    let list: MemberList =
                        transport::get_json(&target, "/v1/members", DEADLINE).await?;
                    // The address may have passed to another cluster's pod since its report.
                    let is_ours = |url: &String| self.names.ordinal_of_url(url) == Some(pod);
                    ensure!(
                        list.at(pod)
                            .is_some_and(|member| member.peer_urls.iter().any(is_ours)),
                        "a stranger answered"
                    );
                    Ok(list)
                })
            })
            .collect();
        if attempts.is_empty() {
            return None;
        }
        select_ok(attempts).await.ok().map(|(list, _)| list)
    }

    /// The member list as one etcd has it locally, from where a joining etcd would ask for it.
    pub async fn view(&self, pod: Ordinal) -> Result<MemberList> {
        let target = self.peer_port(pod)?;
        let response = transport::get(&target, "/members", Duration::from_secs(1)).await?;
        let cluster = response
            .headers
            .get("x-etcd-cluster-id")
            .context("no cluster ID")?
            .to_str()?
            .parse()?;
        let entries: Option<Vec<JsonMember>> = serde_json::from_slice(&response.body)?;
        let members = (entries.into_iter().flatten()).map(|entry| entry.named_by(&self.names));
        Ok(MemberList {
            cluster,
            members: members.collect(),
        })
    }

    /// The hash of one etcd's keys up to `revision`, or with 0 up to its latest. The peer port gives it
    /// even while that etcd serves no client.
    pub async fn hash(&self, pod: Ordinal, revision: i64) -> Result<Hash> {
        #[derive(Deserialize)]
        struct Header {
            revision: i64,
        }
        #[derive(Deserialize)]
        struct Answer {
            header: Header,
            #[serde(default)]
            hash: u32,
            #[serde(default)]
            compact_revision: i64,
        }
        let (target, body) = (
            self.peer_port(pod)?,
            format!(r#"{{"revision":{revision}}}"#),
        );
        let response = transport::get_with(&target, "/members/hashkv", body, SCAN_DEADLINE).await?;
        let answer: Answer = serde_json::from_slice(&response.body)?;
        Ok(Hash {
            compacted: answer.compact_revision,
            revision: if revision == 0 {
                answer.header.revision
            } else {
                revision
            },
            value: answer.hash,
        })
    }

    fn peer_port(&self, pod: Ordinal) -> Result<Target> {
        let address = match pod == self.names.me {
            true => Ipv4Addr::LOCALHOST.into(),
            false => self.address(pod)?,
        };
        self.target(pod, address, PEER_PORT)
    }

    /// Spares the peers waiting for this pod's address to time out, before they believe its
    /// replacement. A peer that misses it only waits.
    pub async fn say_goodbye(&self, instance: &str) {
        let name = self.names.fqdn(self.names.me);
        let path = &format!("/v1/goodbye?from={name}&instance={instance}");
        let calls = self.found().into_iter().map(|(pod, address)| async move {
            let target = self.target(pod, address, REPORT_PORT)?;
            anyhow::Ok(transport::post(&target, path, GOODBYE_DEADLINE).await?)
        });
        join_all(calls).await;
    }

    /// The pods that this one's etcd has dialled.
    pub async fn connections(&self, pod: Ordinal) -> Result<BTreeSet<Ordinal>> {
        let target = self.target(pod, self.address(pod)?, REPORT_PORT)?;
        Ok(transport::get_json(&target, "/v1/connections", Duration::from_secs(1)).await?)
    }

    pub async fn ask_to_hold(
        &self,
        pod: Ordinal,
        leader: MemberId,
        deadline: Duration,
    ) -> Result<()> {
        self.ask(pod, &format!("/v1/hold?leader={leader}"), deadline)
            .await
            .map(drop)
    }

    pub async fn ask_to_leave(&self, pod: Ordinal) -> Result<()> {
        self.ask(pod, "/v1/leave", LEAVE_DEADLINE).await.map(drop)
    }

    /// A pod that misses it only takes longer to leave.
    pub async fn ask_to_await_turn(&self, pod: Ordinal) {
        let _ = self.ask(pod, "/v1/await-turn", DEADLINE).await;
    }

    /// A pod that misses it is not serving, so its clients connect anew in any case.
    pub async fn ask_to_reconnect(&self, pod: Ordinal) {
        let _ = self.ask(pod, "/v1/reconnect", DEADLINE).await;
    }

    pub async fn ask_to_cache_database(&self, pod: Ordinal) -> Result<()> {
        self.ask(pod, "/v1/cache-database", SCAN_DEADLINE)
            .await
            .map(drop)
    }

    /// False if the pod puts it off.
    pub async fn ask_to_defragment(&self, pod: Ordinal, compacted: Option<i64>) -> Result<bool> {
        let query = compacted
            .map(|revision| format!("?compacted={revision}"))
            .unwrap_or_default();
        self.ask(pod, &format!("/v1/defragment{query}"), DEADLINE)
            .await
    }

    async fn ask(&self, pod: Ordinal, path: &str, deadline: Duration) -> Result<bool> {
        let target = self.target(pod, self.address(pod)?, REPORT_PORT)?;
        let response = transport::post(&target, path, deadline).await?;
        ensure!(
            response.status.is_success() || response.status == StatusCode::CONFLICT,
            "{}: {:.200}",
            response.status,
            String::from_utf8_lossy(&response.body).trim()
        );
        Ok(response.status.is_success())
    }
}
