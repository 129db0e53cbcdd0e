//! Bounded HTTP and mutual TLS between launchers and the controller.

mod client;
mod credentials;
mod error;
pub mod log;
mod mounted;
mod server;
mod slots;
mod text;
mod watch;

pub use client::{
    MAX_RESPONSE_BYTES, Response, Stream, Target, connect, get, get_json, get_with, post, upload,
};
pub use credentials::{Credentials, certificates_from_pem, crypto_provider, digest, key_from_pem};
pub use error::{Error, certificate_fault};
pub use mounted::Mounted;
pub use server::{
    MAX_BODY_BYTES, MAX_HEAD_BYTES, REQUEST_DEADLINE, Server, ServerTls, UPLOADS, WATCH, listen,
    serve,
};
pub use slots::MAX_CONNECTIONS;
pub use text::text;
pub use watch::{Watch, watch};

/// The content type of a `/metrics` route.
pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// etcd's client API.
pub const CLIENT_PORT: u16 = 2379;
/// Raft traffic between members.
pub const PEER_PORT: u16 = 2380;
/// etcd's own metrics and health, in plain HTTP.
pub const ETCD_METRICS_PORT: u16 = 2381;
/// The launcher's probes and metrics, in plain HTTP.
pub const PROBE_PORT: u16 = 2382;
/// The launcher's reports, under peer TLS.
pub const REPORT_PORT: u16 = 2383;
