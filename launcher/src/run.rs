//! The `run` command: checks what no retry could cure, then starts the loops.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use transport::{CLIENT_PORT, PROBE_PORT, REPORT_PORT, ServerTls};

use crate::etcd::{binary, flags};
use crate::local::Local;
use crate::names::Names;
use crate::options::RunOptions;
use crate::peers::Peers;
use crate::secrets::Secrets;
use crate::{
    clients, discovery, gate, move_in, raft_log, routes, runtime, shutdown, steward, supervisor,
};

pub fn run(options: RunOptions) -> Result<()> {
    runtime::block_on(serve(options))
}

async fn serve(options: RunOptions) -> Result<()> {
    // PID 1 gets no signal that it has no handler for.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let local = Arc::new(prepare(options)?);
    let fqdn = local.names.fqdn(local.names.me);
    tracing::info!(name = fqdn, etcd = %local.version, launcher = env!("CARGO_PKG_VERSION"), "starting");

    let listen =
        |port| transport::listen(port).with_context(|| format!("listening on port {port}"));
    let report_tls = match local.secrets.peer.clone() {
        Some(files) => ServerTls::Mutual { files, name: fqdn },
        None => ServerTls::Plain,
    };
    tokio::spawn(transport::serve(
        listen(PROBE_PORT)?,
        routes::probes(local.clone()),
        ServerTls::Plain,
    ));
    tokio::spawn(transport::serve(
        listen(REPORT_PORT)?,
        routes::reports(local.clone()),
        report_tls,
    ));
    let (gate_fails, mut gate_failure) = tokio::sync::mpsc::unbounded_channel();
    if let Some(gate) = local.gate.clone() {
        let (listener, local) = (listen(CLIENT_PORT)?.into_std()?, local.clone());
        std::thread::Builder::new().spawn(move || {
            let etcd = (Ipv4Addr::LOCALHOST, gate::ETCD_PORT).into();
            let Err(cause) = gate.relay(&listener, etcd, |caller| clients::judge(&local, caller));
            gate_fails.send(cause)
        })?;
    }

    let outcome = tokio::select! {
        Some(cause) = gate_failure.recv() => Err(cause).context("the gate has failed"),
        never = clients::stalls::watch(&local) => match never {},
        fatal = supervisor::supervise(&local) => Err(fatal),
        never = steward::keep(&local) => match never {},
        never = raft_log::keep(&local) => match never {},
        never = discovery::follow(&local) => match never {},
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    shutdown::stop(&local).await;
    outcome
}

fn prepare(options: RunOptions) -> Result<Local> {
    flags::check_extra(&options.etcd_flags)?;
    let version = binary::check(&options.etcd, options.etcd_version)?;
    let secrets = Secrets::new(&options);
    secrets.snapshot()?;

    let (names, hosts, resolv) = Names::of_this_pod(options.service.as_deref())?;
    let peers = Peers::new(
        names.clone(),
        secrets.clone(),
        options.hints.clone(),
        &resolv,
        &hosts,
    )?;
    let local = Local::new(options, version, names, secrets, peers)?;
    move_in::take_over(
        &local.options.volume,
        &local.disk.data(),
        local.options.move_in,
    )?;
    Ok(local)
}
