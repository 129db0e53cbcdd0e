//! Talking to a cluster's members, each by its pod's address.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use etcd_client::{Channel, Client, ConnectOptions};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use tonic::transport::Endpoint;
use transport::{Credentials, Target};

use crate::pods::{ip_of, is_serving};
use crate::watch::lock;
use crate::{Cluster, wait};

const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
const CALL_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) enum ClientTls {
    Off,
    Secret(String),
    Fixed(Credentials),
}

/// One entry of etcd's member list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Empty until the member has started.
    pub name: String,
    pub id: u64,
    pub learner: bool,
    pub peer_urls: Vec<String>,
}

/// Puts a deadline on a call to etcd.
pub async fn call<T>(request: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T> {
    let answer = tokio::time::timeout(CALL_DEADLINE, request).await;
    Ok(answer.context("etcd did not answer")??)
}

/// Connects to one etcd, and logs in if given a user and password.
pub async fn connect(target: Target, login: Option<(String, String)>) -> Result<Client> {
    let endpoint = Endpoint::from_shared(format!("http://{}", target.address))?;
    let connector = tower::service_fn(move |_| {
        let target = target.clone();
        async move {
            transport::connect(&target, &[b"h2"], CONNECT_DEADLINE)
                .await
                .map(TokioIo::new)
        }
    });
    let channel =
        tokio::time::timeout(CALL_DEADLINE, endpoint.connect_with_connector(connector)).await??;
    let options = login.map(|(user, password)| ConnectOptions::default().with_user(user, password));
    call(Client::from_channel(Channel::Tonic(channel), options)).await
}

impl Cluster {
    /// This handle, speaking plain HTTP.
    pub fn without_tls(self) -> Self {
        Self {
            tls: ClientTls::Off,
            ..self
        }
    }

    /// This handle, with the given certificate instead of the one in `<name>-client`.
    pub fn with_credentials(self, credentials: Credentials) -> Self {
        Self {
            tls: ClientTls::Fixed(credentials),
            ..self
        }
    }

    /// This handle, logging in on each connection.
    pub fn with_login(self, user: &str, password: &str) -> Self {
        Self {
            login: Some((user.to_owned(), password.to_owned())),
            ..self
        }
    }

    /// One value of a Secret in this namespace.
    pub async fn secret(&self, name: &str, key: &str) -> Result<Vec<u8>> {
        value(&self.api::<Secret>().get(name).await?, key).map(<[u8]>::to_vec)
    }

    /// What clients present. While the Secret cannot be read, what it last held, as in a mounted copy.
    pub async fn credentials(&self) -> Result<Option<Credentials>> {
        let name = match &self.tls {
            ClientTls::Off => return Ok(None),
            ClientTls::Fixed(credentials) => return Ok(Some(credentials.clone())),
            ClientTls::Secret(name) => name,
        };
        let read = async {
            let secret =
                tokio::time::timeout(CALL_DEADLINE, self.api::<Secret>().get(name)).await??;
            let [ca, cert, key] = ["ca.crt", "tls.crt", "tls.key"].map(|key| value(&secret, key));
            anyhow::Ok(Credentials::from_pem(ca?, cert?, key?)?)
        };
        let read = read.await;
        let mut last = lock(&self.last_credentials);
        match read {
            Ok(credentials) => Ok(Some(last.insert(credentials).clone())),
            Err(error) => last.clone().ok_or(error).map(Some),
        }
    }

    /// A pod's launcher, as its peers and the controller reach it.
    pub async fn launcher_target(&self, ordinal: usize) -> Result<Target> {
        let members = format!("{}-members", self.name);
        let file = async |name| self.secret(&members, &format!("peer.{name}")).await;
        let (ca, cert, key) = tokio::try_join!(file("ca.crt"), file("tls.crt"), file("tls.key"))?;
        let peer = (self.clone()).with_credentials(Credentials::from_pem(&ca, &cert, &key)?);
        peer.target(ordinal, transport::REPORT_PORT).await
    }

    /// A port of a pod, with the client's credentials.
    pub async fn target(&self, ordinal: usize, port: u16) -> Result<Target> {
        self.target_at(ordinal, self.ip(ordinal).await?, port).await
    }

    async fn target_at(&self, ordinal: usize, ip: IpAddr, port: u16) -> Result<Target> {
        if let Some(context) = &self.context {
            return self.forward(context, ordinal, port).await;
        }
        Ok(Target {
            address: SocketAddr::new(ip, port),
            name: self.fqdn(ordinal),
            tls: self.credentials().await?,
        })
    }

    /// The status code of `/livez` or `/readyz` on a pod.
    pub async fn probe(&self, ordinal: usize, path: &str) -> Result<u16> {
        let address = SocketAddr::new(self.ip(ordinal).await?, transport::PROBE_PORT);
        let target = Target {
            address,
            name: self.fqdn(ordinal),
            tls: None,
        };
        Ok(transport::get(&target, path, CALL_DEADLINE)
            .await?
            .status
            .as_u16())
    }

    /// A client of this one member. Wrap its calls in [`call`].
    pub async fn client(&self, ordinal: usize) -> Result<Client> {
        self.client_at(ordinal, self.ip(ordinal).await?).await
    }

    /// A client of the member at one of its pod's addresses.
    pub async fn client_at(&self, ordinal: usize, ip: IpAddr) -> Result<Client> {
        let target = self.target_at(ordinal, ip, transport::CLIENT_PORT).await?;
        let client = connect(target, self.login.clone()).await;
        client.with_context(|| format!("connecting to {}", self.pod_name(ordinal)))
    }

    /// The pods that a Service would send clients to, as last seen.
    pub fn serving(&self) -> Vec<(usize, IpAddr)> {
        let pods = self.watch.pods();
        let serving = pods.iter().filter(|pod| is_serving(pod));
        serving
            .filter_map(|pod| Some((self.ordinal(&pod.name_any())?, ip_of(pod)?)))
            .collect()
    }

    /// A client of some ready member that has just completed a linearizable read.
    pub async fn any_client(&self) -> Result<Client> {
        let mut failure = anyhow!("no pod of {} is ready", self.name);
        for (ordinal, ip) in self.serving() {
            let attempt = async {
                let mut client = self.client_at(ordinal, ip).await?;
                call(client.get("e2e", None)).await?;
                anyhow::Ok(client)
            };
            match attempt.await {
                Ok(client) => return Ok(client),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// etcd's own current member list, by name.
    pub async fn members(&self) -> Result<Vec<Member>> {
        let list = call(self.any_client().await?.member_list()).await?;
        let member = |it: &etcd_client::Member| Member {
            name: it.name().to_owned(),
            id: it.id(),
            learner: it.is_learner(),
            peer_urls: it.peer_urls().to_vec(),
        };
        let mut members: Vec<_> = list.members().iter().map(member).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(members)
    }

    pub async fn member_id(&self, ordinal: usize) -> Result<u64> {
        let (members, name) = (self.members().await?, self.pod_name(ordinal));
        let member = members.iter().find(|it| it.name == name);
        Ok(member
            .with_context(|| format!("{name} is not among {members:?}"))?
            .id)
    }

    /// The cluster's ID, as etcd gives it.
    pub async fn cluster_id(&self) -> Result<u64> {
        let status = call(self.any_client().await?.status()).await?;
        Ok(status.header().context("no header")?.cluster_id())
    }

    /// The ordinal of etcd's leader, once there is one.
    pub async fn leader(&self) -> Result<usize> {
        wait("a leader", async || {
            let id = call(self.any_client().await?.status()).await?.leader();
            let members = self.members().await?;
            let leader = members.iter().find(|it| it.id == id);
            leader
                .and_then(|it| self.ordinal(&it.name))
                .context("there is none")
        })
        .await
    }

    /// Makes this member the leader.
    pub async fn move_leader(&self, to: usize) -> Result<()> {
        wait(&format!("{} to lead", self.pod_name(to)), async || {
            let leader = self.leader().await?;
            if leader != to {
                let id = self.member_id(to).await?;
                call(self.client(leader).await?.move_leader(id)).await?;
                ensure!(self.leader().await? == to, "another member leads");
            }
            Ok(())
        })
        .await
    }

    pub(crate) fn are_voters(&self, members: &[Member], size: usize) -> bool {
        let voters = members
            .iter()
            .filter(|it| !it.learner)
            .map(|it| self.ordinal(&it.name));
        members.len() == size && voters.eq((0..size).map(Some))
    }

    /// Waits until the members are exactly the first `size` pods, all voting and ready. This needs
    /// no controller.
    pub async fn wait_voters(&self, size: usize) -> Result<Vec<Member>> {
        wait(
            &format!("{} to have {size} healthy voters", self.name),
            async || {
                let ready: Vec<_> = self.serving().iter().map(|(ordinal, _)| *ordinal).collect();
                ensure!(
                    (0..size).all(|it| ready.contains(&it)),
                    "the ready pods are {ready:?}"
                );
                let members = self.members().await?;
                ensure!(self.are_voters(&members, size), "etcd lists {members:?}");
                for ordinal in 0..size {
                    call(self.client(ordinal).await?.get("e2e", None)).await?;
                }
                Ok(members)
            },
        )
        .await
    }

    /// Waits until the pod is a voter under an ID other than `old`, and returns that ID.
    pub async fn wait_replaced(&self, ordinal: usize, old: u64) -> Result<u64> {
        let name = self.pod_name(ordinal);
        wait(&format!("{name} to rejoin as a new member"), async || {
            let members = self.members().await?;
            let new = members
                .iter()
                .find(|it| it.name == name && !it.learner && it.id != old);
            Ok(new.with_context(|| format!("etcd lists {members:?}"))?.id)
        })
        .await
    }
}

fn value<'a>(secret: &'a Secret, key: &str) -> Result<&'a [u8]> {
    let value = secret.data.as_ref().and_then(|data| data.get(key));
    Ok(&value
        .with_context(|| format!("Secret {} has no {key}", secret.name_any()))?
        .0)
}
