//! Whether a user's login works, and its status.

use api::conditions::{self, Update};
use api::{ClientGate, EtcdUser, EtcdUserStatus, Outlook, UserLogin, UserReason as Reason};
use jiff::Timestamp;
use membership::users::Users;

use crate::observed::Observed;
use crate::runtime::{Event, Outcome, Scope, brief, with_cause};

pub type Refusal = (Reason, String);

pub struct Issued {
    expiry: Option<Timestamp>,
    message: String,
}

impl Issued {
    pub fn of(cluster: &Observed<'_>, user: &EtcdUser, expiry: Option<Timestamp>) -> Issued {
        let (spec, mut message) = (cluster.spec, "the login works".to_owned());
        if user.spec.login == UserLogin::Password && spec.tls.client.requires_certificates() {
            if expiry.is_none() {
                message += "; the client also needs a certificate without a common name from the provided CA";
            }
            if spec.client_gate == ClientGate::Disabled {
                message += "; for a client to add watches after any user has changed, set the cluster's clientGate to Enabled";
            }
        }
        Issued { expiry, message }
    }
}

/// What the cluster's spec rules out.
pub fn obstacle(cluster: &Observed<'_>, user: &EtcdUser) -> Result<(), Refusal> {
    if cluster.spec.paused {
        return Err((
            Reason::Paused,
            "the cluster is paused, so its users are neither changed nor renewed".into(),
        ));
    }
    let tls = &cluster.spec.tls.client;
    if user.spec.login == UserLogin::Certificate && !tls.has_managed_logins() {
        let cause = match tls.requires_certificates() {
            true => "the controller does not have the key of a provided CA",
            false => "this cluster requires no client certificate, so etcd takes none for a login",
        };
        return Err((
            Reason::CannotSign,
            format!("{cause}; make this EtcdUser anew with login: Password"),
        ));
    }
    Ok(())
}

/// Whether etcd has auth on, and has the user as `list` does.
pub fn login(cluster: &Observed<'_>, name: &str, list: &Users) -> Result<(), Refusal> {
    let (reports, wish) = (
        &cluster.reports,
        cluster.spec.auth.as_ref().and_then(|it| it.enabled),
    );
    if wish.or(cluster.auth_enabled()) == Some(false) {
        let message = "the cluster's auth is off, so any client may do anything, and no Secret is issued; set auth.enabled: true in the EtcdCluster";
        return Err((Reason::AuthOff, message.into()));
    }
    let mut leaders = (reports.pods.iter())
        .filter(|(_, it)| it.leads() && it.serves() && it.volume.cluster() == cluster.pin());
    let Some(details) = leaders.next().and_then(|(pod, _)| reports.details.get(pod)) else {
        return Err((
            Reason::ClusterUnavailable,
            "waiting for the cluster to have a quorum".into(),
        ));
    };
    // Any of them may lead when the user is to be deleted.
    let all_keep_users = reports.details.values().all(|it| it.users.is_some());
    let Some(progress) = details.users.as_ref().filter(|_| all_keep_users) else {
        let message = "a pod runs a launcher that keeps no users; run `kubectl etcd restart`";
        return Err((Reason::OutdatedLauncher, message.into()));
    };
    if progress.applied.is_none() && progress.failure.is_none() {
        return Err((
            Reason::ClusterUnavailable,
            "waiting for the steward to look at the users".into(),
        ));
    }
    let is_applied = (list.users.get(name)).is_some_and(|it| progress.applied >= Some(it.since));
    if !is_applied || details.auth_enabled != Some(true) {
        let message = with_cause(
            "waiting for the steward to apply the user",
            progress.failure.as_deref(),
        );
        return Err((Reason::Applying, message));
    }
    if progress.taken.iter().any(|it| it == name) {
        let message = format!(
            "etcd has a user or a role {name} that no EtcdUser made, and it is left alone; delete both with etcdctl, or take another name"
        );
        return Err((Reason::NameTaken, message));
    }
    Ok(())
}

pub async fn write(
    scope: Scope<'_>,
    user: &EtcdUser,
    outcome: Result<Issued, Refusal>,
    has_secret: bool,
    out: &mut Outcome,
) {
    let mut status = user.status.clone().unwrap_or_default();
    let (reason, message) = match outcome {
        Ok(issued) => {
            let (namespace, name) = user.secret();
            status.secret = Some(format!("{namespace}/{name}"));
            status.expiry_time = issued.expiry.map(api::time);
            (Reason::Ready, issued.message)
        }
        // An election or a pause changes nothing for one that works.
        Err((Reason::ClusterUnavailable | Reason::Paused, _))
            if user.is_ready()
                && has_secret
                && status
                    .expiry_time
                    .as_ref()
                    .is_none_or(|it| it.0 > scope.now) =>
        {
            return;
        }
        Err(refusal) => refusal,
    };
    let update = Update {
        before: &status.conditions,
        generation: user.metadata.generation,
        now: scope.now,
    };
    let ready = update.condition(
        "Ready",
        Some(reason == Reason::Ready),
        reason.word(),
        brief(&message),
    );
    let is_news =
        conditions::find(&status.conditions, "Ready").is_none_or(|it| it.reason != ready.reason);
    let status = Some(EtcdUserStatus {
        observed_generation: user.metadata.generation,
        conditions: vec![ready],
        ..status
    });
    if status != user.status
        && out.check_write(
            scope
                .calls
                .write_status(
                    &scope.cache.users,
                    &EtcdUser {
                        status,
                        ..user.clone()
                    },
                )
                .await,
        )
        && is_news
        && reason.outlook() == Outlook::NeedsPerson
    {
        scope
            .publish(user, Event::warning(reason.word(), message), out)
            .await;
    }
}
