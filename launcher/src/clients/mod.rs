//! Getting clients over to another member, before this one stops serving or once it cannot.
//!
//! Only a stopping etcd sends GOAWAY, which lets a client finish its calls and make the next ones
//! elsewhere. So that is how they are sent away, with or without a gate.

pub mod stalls;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{Instant, sleep, timeout};

use crate::etcd::liveness;
use crate::gate::Caller;
use crate::local::{Local, Run, Service};
use crate::peers::Wake;
use crate::sockets;

/// How long a Service goes on sending clients to a pod that is being deleted: kube-proxy writes its
/// rules at most once a second.
pub const SERVICE_LAG: Duration = Duration::from_millis(1500);
/// Three failed readiness probes, a second apart.
const PROBE_LAG: Duration = Duration::from_millis(3500);
const QUIET: Duration = Duration::from_secs(1);
/// Clients that dial this member by name never stop arriving.
const LONGEST_EXTENSION: Duration = Duration::from_secs(5);
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// What etcd gets for its GOAWAY, and then for the calls that are still under way.
const GOAWAY: Duration = Duration::from_millis(900);
const LONGEST_CALL: Duration = Duration::from_secs(5);
/// A member that was to be removed, and is not, returns to the Service after this.
const AWAITS_REMOVAL: Duration = Duration::from_secs(20);

/// Who is calling at the gate.
pub fn judge(local: &Local, address: IpAddr) -> Caller {
    let serves = (local.running()).is_some_and(|run| *run.has_served.borrow() && !run.is_disputed);
    if sockets::is_own(address) {
        Caller::Own
    } else if !serves {
        Caller::Refused
    } else if local.peers.found().values().any(|it| *it == address) {
        Caller::Own
    } else if *local.service.borrow() == Service::Closed {
        Caller::Refused
    } else {
        Caller::Client
    }
}

/// Whether the Service may still send clients to an etcd that starts now.
pub fn may_still_arrive(local: &Local) -> bool {
    let ready_at = *local.ready_at.borrow();
    local.gate.is_none() && ready_at.is_some_and(|it| it.elapsed() < PROBE_LAG + SERVICE_LAG)
}

/// Returns once `at_least` has passed and no new connection has come for a while.
pub async fn until_none_arrive(at_least: Duration) {
    let mut until = Instant::now() + at_least;
    let (latest, mut known) = (until + LONGEST_EXTENSION, sockets::clients(true));
    while Instant::now() < until.min(latest) {
        sleep(BETWEEN_LOOKS).await;
        let before = std::mem::replace(&mut known, sockets::clients(true));
        if !known.is_subset(&before) {
            until = until.max(Instant::now() + QUIET);
        }
    }
}

/// Stops etcd, letting it finish all calls but streams. Watches resume elsewhere.
pub async fn stop_etcd(run: &Run) {
    let grace = async {
        sleep(GOAWAY).await;
        let finished = async {
            while liveness::has_unary_calls().await.unwrap_or(false) {
                sleep(BETWEEN_LOOKS).await;
            }
        };
        let _ = timeout(LONGEST_CALL, finished).await;
        // A call counts as handled just before its answer is sent.
        sleep(BETWEEN_LOOKS).await;
    };
    run.process.stop_after(grace).await;
}

/// The pod is out of the Service until this is dropped.
pub struct Absence(Arc<Local>);

impl Drop for Absence {
    fn drop(&mut self) {
        self.0.service.send_replace(Service::In);
    }
}

impl Absence {
    /// Fails unless every other voter can serve in this one's place.
    pub async fn begin(local: &Arc<Local>) -> Result<Absence> {
        let since = match *local.service.borrow() {
            Service::In => Instant::now(),
            Service::AwaitsTurn(since) => since.into(),
            Service::Leaving | Service::Closed => bail!("it is out of the Service already"),
        };
        local.service.send_replace(Service::Leaving);
        let absence = Absence(local.clone());
        until_none_arrive((PROBE_LAG + SERVICE_LAG).saturating_sub(since.elapsed())).await;
        absence.check().await.map(|()| absence)
    }

    pub async fn check(&self) -> Result<()> {
        let (local, health) = (&self.0, self.0.health().await);
        ensure!(!health.leads(), "this member has become the leader");
        // A drain may have been let through before this pod turned unready.
        let list = health.list.context("the cluster has no quorum")?;
        let others = (list.voters()).filter(|voter| voter.pod != Some(local.names.me));
        let mut asked = others.clone().filter_map(|voter| voter.pod);
        let survey = local.peers.survey(asked.clone(), Wake::Nobody).await;
        let pods = survey.pods();
        ensure!(
            others.clone().all(|voter| list.is_healthy(voter, &pods))
                && !asked.any(|pod| survey.is_defragmenting(pod)),
            "another member is out of service"
        );
        Ok(())
    }

    /// Closes the gate, and stops etcd if it has clients and a quorum can spare it. True if it has;
    /// the supervisor then starts it again.
    pub async fn send_clients_away(&self, run: &Run) -> Result<bool> {
        self.0.service.send_replace(Service::Closed);
        let is_spared = run.api.members().await?.voters().count() >= 3;
        let stops = is_spared && !sockets::clients(false).is_empty();
        if stops {
            tracing::info!("restarting etcd, so that its clients move to other members");
            stop_etcd(run).await;
        }
        Ok(stops)
    }
}

/// A shrink is to remove this member after another, so the Service lets go of both at once.
pub async fn await_turn(local: Arc<Local>) -> Result<()> {
    if liveness::has_had_clients().await? && *local.service.borrow() == Service::In {
        let waiting = Service::AwaitsTurn(Instant::now().into_std());
        local.service.send_replace(waiting);
        tokio::spawn(async move {
            sleep(AWAITS_REMOVAL).await;
            if *local.service.borrow() == waiting {
                local.service.send_replace(Service::In);
            }
        });
    }
    Ok(())
}

/// The steward is about to remove this member, upon which etcd would fail the calls under way.
pub async fn leave(local: &Arc<Local>) -> Result<()> {
    let run = local.running().context("etcd is not running")?;
    if liveness::has_had_clients().await? {
        let absence = Absence::begin(local).await?;
        absence.send_clients_away(&run).await?;
        tokio::spawn(async move {
            sleep(AWAITS_REMOVAL).await;
            drop(absence);
        });
    }
    Ok(())
}

/// After a change of users. etcd checks each new watch against the token that its stream was opened
/// with, and a client opens a new stream only on a new connection.
pub async fn reconnect(local: &Local) {
    if let Some(gate) = &local.gate
        && liveness::has_watch_streams().await.unwrap_or(true)
    {
        tracing::info!("having the clients connect again, since their tokens are void");
        gate.disconnect_gently();
    }
}
