//! A gRPC channel to one etcd, by address, with the certificates of the moment and a root token.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use etcd_client::Channel;
use hyper_util::rt::TokioIo;
use tonic::transport::Endpoint;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};

use crate::secrets::{Secrets, TokenKey};

const CONNECT_DEADLINE: Duration = Duration::from_secs(2);

pub fn open(
    secrets: Secrets,
    key: Option<TokenKey>,
    address: SocketAddr,
    name: String,
) -> Result<Channel> {
    let token = move || key.as_ref().map(TokenKey::root_token).transpose();
    Ok(with_token(connection(secrets, address, name)?, token))
}

/// It connects on first use, and again after a failure.
pub fn connection(
    secrets: Secrets,
    address: SocketAddr,
    name: String,
) -> Result<tonic::transport::Channel> {
    // The connector does TLS itself, so tonic is told of plain HTTP.
    let endpoint = Endpoint::from_shared(format!("http://{name}:{}", transport::CLIENT_PORT))?;
    Ok(endpoint.connect_with_connector_lazy(service_fn(move |_| {
        let target = secrets.client_target(address, name.clone());
        async move {
            let stream = transport::connect(&target?, &[b"h2"], CONNECT_DEADLINE).await?;
            Ok::<_, BoxError>(TokioIo::new(stream))
        }
    })))
}

/// `token` is asked for each request.
pub fn with_token(
    channel: tonic::transport::Channel,
    token: impl Fn() -> Result<Option<String>> + Clone + Send + Sync + 'static,
) -> Channel {
    let service = service_fn(move |mut request: http::Request<tonic::body::Body>| {
        let (channel, token) = (channel.clone(), token());
        async move {
            if let Some(token) = token? {
                request.headers_mut().insert("token", token.parse()?);
            }
            Ok::<_, BoxError>(channel.oneshot(request).await?)
        }
    });
    Channel::Custom(BoxCloneSyncService::new(service))
}
