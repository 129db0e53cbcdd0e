//! Calls to one known address, each under a deadline. Nothing here resolves a name.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::BoxError;
use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::{Body, Incoming};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{Credentials, Error};

/// The largest response body that [`get`] accepts.
pub const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// A pod's old address swallows packets; waiting longer for it only delays trying the new one.
pub(crate) const DIAL_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Target {
    pub address: SocketAddr,
    /// The TLS server name and the `Host` header.
    pub name: String,
    pub tls: Option<Credentials>,
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Io for T {}

/// A connection, plain or under TLS.
pub type Stream = Box<dyn Io>;

/// Opens a connection and completes its handshake within `deadline`.
pub async fn connect(target: &Target, alpn: &[&[u8]], deadline: Duration) -> Result<Stream, Error> {
    let attempt = async { secure(target, alpn, dial(target, deadline).await?).await };
    timeout(deadline, attempt)
        .await
        .map_err(|_| Error::timeout(&connecting(target), deadline))?
}

fn connecting(target: &Target) -> String {
    format!("connecting to {} at {}", target.name, target.address)
}

pub(crate) async fn dial(target: &Target, deadline: Duration) -> Result<TcpStream, Error> {
    let doing = connecting(target);
    let tcp = timeout(deadline, TcpStream::connect(target.address))
        .await
        .map_err(|_| Error::timeout(&doing, deadline))?
        .map_err(|e| Error::caused(&doing, &e))?;
    tcp.set_nodelay(true)
        .map_err(|e| Error::caused(&doing, &e))?;
    Ok(tcp)
}

async fn secure(target: &Target, alpn: &[&[u8]], tcp: TcpStream) -> Result<Stream, Error> {
    let Some(credentials) = &target.tls else {
        return Ok(Box::new(tcp));
    };
    let doing = connecting(target);
    let name = ServerName::try_from(target.name.clone()).map_err(|e| Error::caused(&doing, &e))?;
    let connector = TlsConnector::from(Arc::new(credentials.client_config(alpn)?));
    let tls = connector
        .connect(name, tcp)
        .await
        .map_err(|e| Error::caused(&doing, &e))?;
    Ok(Box::new(tls))
}

/// One GET on a connection of its own. Any HTTP status is a success.
pub async fn get(target: &Target, path: &str, deadline: Duration) -> Result<Response, Error> {
    send(Method::GET, target, path, Empty::new(), deadline).await
}

/// Like [`get`], with a body, which etcd's peer API wants.
pub async fn get_with(
    target: &Target,
    path: &str,
    body: String,
    deadline: Duration,
) -> Result<Response, Error> {
    send(Method::GET, target, path, body, deadline).await
}

/// Like [`get`], for a request that has an effect and no body.
pub async fn post(target: &Target, path: &str, deadline: Duration) -> Result<Response, Error> {
    send(Method::POST, target, path, Empty::new(), deadline).await
}

/// Streams `body` to a path under [`crate::UPLOADS`]. If the body fails, the server sees it cut off.
pub async fn upload<B>(
    target: &Target,
    path: &str,
    body: B,
    deadline: Duration,
) -> Result<Response, Error>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    send(Method::POST, target, path, body, deadline).await
}

async fn send<B>(
    method: Method,
    target: &Target,
    path: &str,
    body: B,
    deadline: Duration,
) -> Result<Response, Error>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let doing = describe(target, path);
    let read = |response: http::Response<Incoming>| async {
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES)
            .collect()
            .await
            .map_err(|e| Error::caused(&doing, &*e))?;
        Ok(Response {
            status: head.status,
            headers: head.headers,
            body: body.to_bytes(),
        })
    };
    let attempt = async {
        let tcp = dial(target, DIAL_DEADLINE).await?;
        exchange(tcp, method, target, path, body, read).await
    };
    timeout(deadline, attempt)
        .await
        .map_err(|_| Error::timeout(&doing, deadline))?
}

/// Sends one request, and has its answer `read`. The caller sets the deadline.
pub(crate) async fn exchange<B, T, R>(
    tcp: TcpStream,
    method: Method,
    target: &Target,
    path: &str,
    body: B,
    read: impl FnOnce(http::Response<Incoming>) -> R,
) -> Result<T, Error>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    R: Future<Output = Result<T, Error>>,
{
    let doing = describe(target, path);
    let host = if target.name.contains(':') {
        format!("[{}]", target.name)
    } else {
        target.name.clone()
    };
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(header::HOST, format!("{host}:{}", target.address.port()))
        .header(header::CONNECTION, "close")
        .body(body)
        .map_err(|e| Error::caused(&doing, &e))?;
    let stream = secure(target, &[b"http/1.1"], tcp).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
        .await
        .map_err(|e| Error::caused(&doing, &e))?;
    let pending = sender.send_request(request);
    let answer = async { read(pending.await.map_err(|e| Error::caused(&doing, &e))?).await };
    // Driving the connection here, not in a task, closes it when the deadline passes.
    tokio::select! {
        biased;
        answer = answer => answer,
        Err(e) = connection => Err(Error::caused(&doing, &e)),
    }
}

/// Like [`get`], but wants a 2xx status and a JSON body.
pub async fn get_json<T: DeserializeOwned>(
    target: &Target,
    path: &str,
    deadline: Duration,
) -> Result<T, Error> {
    let Response { status, body, .. } = get(target, path, deadline).await?;
    let doing = describe(target, path);
    if !status.is_success() {
        let quote: String = String::from_utf8_lossy(&body)
            .trim()
            .chars()
            .take(200)
            .collect();
        return Err(Error::new(format!("{doing}: {status}: {quote:?}")));
    }
    serde_json::from_slice(&body)
        .map_err(|e| Error::caused(&format!("{doing}: unexpected answer"), &e))
}

pub(crate) fn describe(target: &Target, path: &str) -> String {
    format!("asking {} at {} for {path}", target.name, target.address)
}
