//! A request whose answer ends when there is news. Only its end is of interest, so the client keeps
//! the bare socket, without the buffers of TLS and HTTP.

use std::future::ready;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use http::{Method, StatusCode};
use http_body_util::Empty;
use rustix::net::sockopt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::client::{DIAL_DEADLINE, describe, dial, exchange};
use crate::{Error, Target, WATCH};

/// The kernel probes the server after this much silence, and gives it [`PROBE_DEADLINE`] to answer. A
/// lost probe only ends the watch early.
const IDLE: Duration = Duration::from_secs(2);
const PROBE_DEADLINE: Duration = Duration::from_secs(1);

pub struct Watch(TcpStream);

/// Returns once the server has begun its answer with 200.
pub async fn watch(target: &Target, query: &str, deadline: Duration) -> Result<Watch, Error> {
    let (path, doing) = (format!("{WATCH}?{query}"), describe(target, WATCH));
    let attempt = async {
        let tcp = dial(target, DIAL_DEADLINE).await?;
        let kept = keep(&tcp).map_err(|e| Error::caused(&doing, &e))?;
        let status = |answer: http::Response<_>| ready(Ok(answer.status()));
        match exchange(tcp, Method::GET, target, &path, Empty::new(), status).await? {
            StatusCode::OK => Ok(Watch(kept)),
            status => Err(Error::new(format!("{doing}: {status}"))),
        }
    };
    timeout(deadline, attempt)
        .await
        .map_err(|_| Error::timeout(&doing, deadline))?
}

fn keep(tcp: &TcpStream) -> io::Result<TcpStream> {
    sockopt::set_tcp_keepidle(tcp, IDLE)?;
    sockopt::set_tcp_keepintvl(tcp, PROBE_DEADLINE)?;
    sockopt::set_tcp_keepcnt(tcp, 1)?;
    sockopt::set_socket_keepalive(tcp, true)?;
    TcpStream::from_std(tcp.as_fd().try_clone_to_owned()?.into())
}

impl Watch {
    /// Returns once the server has sent more, closed the connection or fallen silent.
    pub async fn ended(&self) {
        let _ = self.0.peek(&mut [0]).await;
    }
}
