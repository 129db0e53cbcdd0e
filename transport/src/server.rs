//! An HTTP/1 server that bounds what a client can make it hold: bytes, sockets and time.

use std::{
    convert::Infallible,
    io::{
        self,
        ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof},
    },
    net::{Ipv4Addr, Ipv6Addr},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::{Router, body::Body, response::IntoResponse};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{body::Incoming, service::Service};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rustls::{pki_types::ServerName, server::ParsedCertificate};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::sleep,
};
use tokio_rustls::LazyConfigAcceptor;

use crate::{
    Error, Mounted, Stream,
    log::Repeats,
    slots::{Slot, Slots},
};

/// The largest request line and headers.
pub const MAX_HEAD_BYTES: usize = 16 << 10;
/// The largest request body.
pub const MAX_BODY_BYTES: usize = 16 << 10;
/// The time that a client has for its handshake and its whole request.
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
/// The further time for making the answer and for the client to read it.
const ANSWER_DEADLINE: Duration = Duration::from_secs(25);
const BACKLOG: u32 = 1024;
/// The body of a request under this path is streamed to its route, which must bound it itself.
pub const UPLOADS: &str = "/v1/upload/";
/// The answer on this path has no deadline, and its route must end it. See [`crate::watch`].
pub const WATCH: &str = "/v1/watch";

pub enum ServerTls {
    Plain,
    /// The client's certificate must chain to `ca.crt` and be valid for `name`: a provided CA may
    /// sign for others too.
    Mutual {
        files: Arc<Mounted>,
        name: String,
    },
}

/// Listens on every address of both IP families, or of IPv4 where the kernel has no IPv6.
pub fn listen(port: u16) -> io::Result<TcpListener> {
    let bind = |socket: TcpSocket, address| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let dual = TcpSocket::new_v6().and_then(|socket| {
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
        bind(socket, (Ipv6Addr::UNSPECIFIED, port).into())
    });
    match dual {
        Err(e) if e.kind() != io::ErrorKind::AddrInUse => {
            bind(TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, port).into())
        }
        other => other,
    }
}

/// Answers one request on each connection. Never returns.
pub async fn serve(listener: TcpListener, router: Router, tls: ServerTls) {
    let server = Server::new(router, tls);
    loop {
        match listener.accept().await {
            Ok((tcp, _)) => {
                server.take(tcp);
                // Lets a connection be read before a burst of later ones can displace it.
                tokio::task::yield_now().await;
            }
            Err(e) => {
                server.warn(&Error::caused("accepting a connection", &e));
                // Out of descriptors, most likely: trying again at once would spin.
                sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

async fn overdue(slot: &Slot) {
    sleep(REQUEST_DEADLINE).await;
    if !slot.is_waiting() {
        sleep(ANSWER_DEADLINE).await;
    }
    while slot.is_unhurried() {
        sleep(ANSWER_DEADLINE).await;
        if !slot.is_unhurried() {
            // Its answer may have been made only just now.
            sleep(REQUEST_DEADLINE).await;
        }
    }
}

pub struct Server {
    router: Router,
    tls: ServerTls,
    slots: Slots,
    warnings: Mutex<Repeats>,
}

impl Server {
    pub fn new(router: Router, tls: ServerTls) -> Arc<Server> {
        Arc::new(Server {
            router,
            tls,
            slots: Slots::default(),
            warnings: Mutex::default(),
        })
    }

    /// Answers this connection's request, in a task of its own.
    pub fn take(self: &Arc<Self>, tcp: TcpStream) {
        let ((slot, displaced), server) = (self.slots.admit(), self.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = server.converse(tcp, &slot) => {}
                () = overdue(&slot) => {}
                _ = displaced => {}
            }
        });
    }

    async fn converse(&self, tcp: TcpStream, slot: &Slot) {
        // Only latency depends on it.
        let _ = tcp.set_nodelay(true);
        let stream = match &self.tls {
            ServerTls::Plain => Box::new(tcp) as Stream,
            ServerTls::Mutual { files, name } => match handshake(tcp, files, name).await {
                Ok(Some(stream)) => stream,
                Ok(None) => return,
                Err(e) => return self.warn(&e),
            },
        };
        let service = hyper::service::service_fn(|request| self.answer(request, slot));
        // A client that hangs up or talks nonsense has had hyper's answer; it is no news for the log.
        let _ = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .header_read_timeout(None)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        slot: &Slot,
    ) -> Result<axum::response::Response, Infallible> {
        let (head, body) = request.into_parts();
        let is_upload = head.uri.path().starts_with(UPLOADS);
        let is_watch = head.uri.path() == WATCH;
        let body = if is_upload {
            Body::new(body)
        } else {
            match Limited::new(body, MAX_BODY_BYTES).collect().await {
                Ok(body) => Body::from(body.to_bytes()),
                Err(e) if e.is::<LengthLimitError>() => {
                    return Ok(StatusCode::PAYLOAD_TOO_LARGE.into_response());
                }
                Err(_) => return Ok(StatusCode::BAD_REQUEST.into_response()),
            }
        };
        slot.request_arrived();
        slot.set_unhurried(is_upload);
        let router = TowerToHyperService::new(self.router.clone());
        let response = router.call(Request::from_parts(head, body)).await;
        slot.set_unhurried(is_watch);
        response
    }

    fn warn(&self, error: &Error) {
        let text = error.to_string();
        // The cause may hold the time or a client's text; keyed on it, a flood would fill the log.
        let doing = text.split(':').next().unwrap_or_default();
        if self
            .warnings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .admit(doing)
        {
            tracing::warn!("{text}");
        }
    }
}

/// `None` if the client hung up, as one does that has found its peer at another address.
async fn handshake(tcp: TcpStream, files: &Mounted, name: &str) -> Result<Option<Stream>, Error> {
    let Ok(hello) = LazyConfigAcceptor::new(Default::default(), tcp).await else {
        return Ok(None);
    };
    let config = Arc::new(files.load()?.server_config()?);
    let stream = match hello.into_stream(config).await {
        Ok(stream) => stream,
        Err(e) if matches!(e.kind(), UnexpectedEof | ConnectionReset | BrokenPipe) => {
            return Ok(None);
        }
        Err(e) => return Err(Error::caused("a client's TLS handshake failed", &e)),
    };
    let refusing = format!("refused a client whose certificate is not for {name}");
    let name = ServerName::try_from(name).map_err(|e| Error::caused(&refusing, &e))?;
    let leaf = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(<[_]>::first)
        .ok_or_else(|| Error::new(&refusing))?;
    ParsedCertificate::try_from(leaf)
        .and_then(|leaf| rustls::client::verify_server_name(&leaf, &name))
        .map_err(|e| Error::caused(&refusing, &e))?;
    Ok(Some(Box::new(stream)))
}
