//! One connection to etcd with the rights of root, which logs in again when its token is void.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use backup::{Digest, KeyValue};
use etcd_client::{Channel, Client};

use super::api::within;
use super::error::Kind;
use super::{channel, proto};
use crate::secrets::TokenKey;
use crate::sync::lock;

/// Users can change again between a login and the call.
const LOGINS: usize = 10;
/// etcd limits a read by its number of keys, so that is fitted to the values seen so far.
const PAGE_BYTES: usize = 4 << 20;
const MOST_KEYS: usize = 1000;

#[derive(Clone)]
pub enum Identity {
    /// Or the one that the client certificate names.
    Nobody,
    Launcher(TokenKey),
    User {
        name: String,
        password: String,
    },
}

pub struct Session {
    pub channel: Channel,
    pub client: Client,
    anonymous: Channel,
    identity: Identity,
    token: Arc<Mutex<Option<String>>>,
    deadline: Duration,
}

impl Session {
    /// `deadline` is that of each call.
    pub async fn open(
        connection: tonic::transport::Channel,
        identity: Identity,
        deadline: Duration,
    ) -> Result<Session> {
        let token = Arc::new(Mutex::new(None));
        let (issued, own) = (token.clone(), identity.clone());
        let channel = channel::with_token(connection.clone(), move || {
            match (lock(&issued).clone(), &own) {
                (None, Identity::Launcher(key)) => key.root_token().map(Some),
                (token, _) => Ok(token),
            }
        });
        let session = Session {
            client: Client::from_channel(channel.clone(), None).await?,
            channel,
            anonymous: Channel::Tonic(connection),
            identity,
            token,
            deadline,
        };
        if matches!(session.identity, Identity::User { .. }) {
            session.log_in().await?;
        }
        Ok(session)
    }

    pub fn has_logged_in(&self) -> bool {
        lock(&self.token).is_some()
    }

    async fn log_in(&self) -> Result<()> {
        let token = match &self.identity {
            Identity::Nobody => None,
            Identity::Launcher(key) => {
                *lock(&self.token) = None;
                let auth = within(self.deadline, proto::auth_state(self.channel.clone())).await?;
                Some(key.reading_token(auth.revision)?)
            }
            Identity::User { name, password } => {
                let login = proto::authenticate(self.anonymous.clone(), name, password);
                match within(self.deadline, login).await {
                    Err(error) if Kind::of(&error) == Some(Kind::AuthIsOff) => None,
                    token => Some(token?),
                }
            }
        };
        *lock(&self.token) = token;
        Ok(())
    }

    /// etcd applies nothing that it refuses for its token, so writes too can be repeated.
    pub async fn call<T, E, F>(&self, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, E>>,
        E: Into<etcd_client::Error>,
    {
        for _ in 0..LOGINS {
            match within(self.deadline, call()).await {
                Err(error) if Kind::of(&error) == Some(Kind::OldToken) => self.log_in().await?,
                outcome => return outcome,
            }
        }
        within(self.deadline, call()).await
    }

    /// One that is not below that of any write that has been acknowledged.
    pub async fn revision(&self) -> Result<i64> {
        (self.call(|| proto::linearizable_members(self.channel.clone()))).await?;
        let status = self.call(|| async { self.client.maintenance_client().status().await });
        Ok(status.await?.header().map_or(0, |it| it.revision()))
    }

    pub async fn get(&self, key: &[u8]) -> Result<Option<KeyValue>> {
        let request = proto::RangeRequest {
            key: key.into(),
            ..Default::default()
        };
        let answer = self.call(|| proto::range(self.channel.clone(), request.clone()));
        Ok(answer.await?.kvs.pop())
    }

    pub async fn digest(&self, revision: i64, mut digest: Digest) -> Result<String> {
        let mut request = proto::RangeRequest {
            key: vec![0],
            range_end: vec![0],
            limit: 16,
            revision,
        };
        loop {
            let page = self.call(|| proto::range(self.channel.clone(), request.clone()));
            let page = match page.await {
                Err(error) if Kind::of(&error) == Some(Kind::TooLarge) && request.limit > 1 => {
                    request.limit = (request.limit / 16).max(1);
                    continue;
                }
                page => page?,
            };
            page.kvs.iter().for_each(|it| digest.add(it));
            let Some(last) = page.kvs.last().filter(|_| page.more) else {
                return Ok(digest.finish());
            };
            let bytes: usize = page
                .kvs
                .iter()
                .map(|it| it.key.len() + it.value.len())
                .sum();
            let fitting = (page.kvs.len() * PAGE_BYTES / bytes).min(2 * page.kvs.len());
            request.limit = fitting.clamp(1, MOST_KEYS) as i64;
            request.key = [&last.key[..], &[0]].concat();
        }
    }
}
