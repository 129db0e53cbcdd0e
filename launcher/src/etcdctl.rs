//! Stands before `etcdctl` on the PATH of a pod whose root has no certificate, and logs it in.
//!
//! It gives etcdctl the mounted password. If etcd has another, it relays etcdctl's calls and adds the
//! launcher's token, since etcdctl takes no token before 3.7.

use std::env;
use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use etcd_client::Channel;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixListener;
use tower::ServiceExt;

use crate::etcd::auth::{Auth, Login};
use crate::etcd::channel;
use crate::options::VOLUME;
use crate::runtime;
use crate::secrets::{Secrets, TokenKey, mounted};
use crate::volume::Disk;

/// The directory that `run` has as `--auth`.
const AUTH: &str = "LAUNCHER_AUTH";
/// Without a quorum nobody can log in, but the token still works.
const LOGIN_DEADLINE: Duration = Duration::from_secs(1);

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let own = env::current_exe()?;
    let mut found = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    found.retain(|it| it.join("etcdctl").canonicalize().is_ok_and(|it| it != own));
    let mut etcdctl = Command::new(
        found
            .first()
            .context("the image has no etcdctl")?
            .join("etcdctl"),
    );
    etcdctl
        .args(&words)
        .env_remove("ETCDCTL_USER")
        .env_remove("ETCDCTL_PASSWORD");
    let has =
        |flag: &str| (words.iter()).any(|it| it.to_string_lossy().split('=').next() == Some(flag));
    let disk = Disk::new(VOLUME.into());
    if has("--user") || !disk.has_auth_on().unwrap_or(true) {
        return Err(etcdctl.exec().into());
    }

    let directory = PathBuf::from(env::var_os(AUTH).with_context(|| format!("{AUTH} is not set"))?);
    let ca = env::var_os("ETCDCTL_CACERT").map(PathBuf::from);
    let secrets = Secrets {
        client: mounted(
            ca.as_deref()
                .and_then(Path::parent)
                .map(PathBuf::from)
                .as_ref(),
        ),
        peer: None,
        auth: Some(directory.clone()),
    };
    let (password, key) = (secrets.root_password()?, TokenKey::load(&directory)?);
    runtime::block_on(async {
        let address = (Ipv4Addr::LOCALHOST, transport::CLIENT_PORT).into();
        let connection = channel::connection(secrets, address, "localhost".into())?;
        let auth = Auth::new(Channel::Tonic(connection.clone())).await?;
        // Only calls to this member can be relayed.
        let is_relayed = !has("--endpoints") && !has("--cluster") && {
            let login = tokio::time::timeout(LOGIN_DEADLINE, auth.try_login(&password)).await;
            !matches!(login, Ok(Ok(Login::Works)))
        };
        if !is_relayed {
            etcdctl
                .env("ETCDCTL_USER", "root")
                .env("ETCDCTL_PASSWORD", &password);
            return Err(etcdctl.exec().into());
        }
        let token = key.reading_token(disk.auth_revision()?)?;
        relay(
            etcdctl,
            channel::with_token(connection, move || Ok(Some(token.clone()))),
        )
        .await
    })
}

async fn relay(mut etcdctl: Command, etcd: Channel) -> Result<ExitCode> {
    let directory = tempfile::tempdir_in("/dev/shm")?;
    let socket = directory.path().join("etcd");
    let listener = UnixListener::bind(&socket)?;
    for name in ["CACERT", "CERT", "KEY"] {
        etcdctl.env_remove(format!("ETCDCTL_{name}"));
    }
    etcdctl.env("ETCDCTL_ENDPOINTS", format!("unix://{}", socket.display()));
    let mut child = tokio::process::Command::from(etcdctl).spawn()?;
    loop {
        tokio::select! {
            ended = child.wait() => return Ok(ExitCode::from(ended?.code().unwrap_or(1) as u8)),
            accepted = listener.accept() => {
                let etcd = etcd.clone();
                let pass = hyper::service::service_fn(move |request: http::Request<_>| {
                    etcd.clone().oneshot(request.map(tonic::body::Body::new))
                });
                let server = http2::Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(TokioIo::new(accepted?.0), pass));
            }
        }
    }
}
