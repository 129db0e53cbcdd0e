//! Keeps the EtcdUsers of one cluster: lists them for the steward, and writes their Secrets.
//!
//! A first Secret is written only once the steward has made the user. Were the name that of a user
//! made by hand, a certificate would log in as that one.

mod list;
mod secret;
mod status;
mod target;

use std::collections::HashMap;
use std::time::Duration;

use api::{EtcdCluster, EtcdUser, UserLogin, UserReason as Reason};
use kube::ResourceExt;
use membership::users::{FILE, Users};
use serde_json::json;
use transport::log::Repeats;

use self::status::Refusal;
use self::target::Secrets;
use crate::observed::{Observed, View};
use crate::runtime::cache::Cache;
use crate::runtime::concurrency::Permit;
use crate::runtime::metrics::Kind;
use crate::runtime::store::Store;
use crate::runtime::{Event, Outcome, Scope};
use crate::tls::ClientCa;

/// Neither reports nor our own writes to the cluster's objects wake this loop.
const AT_REST: Duration = Duration::from_secs(10);
const SOONEST: Duration = Duration::from_millis(200);

/// What is carried from one reconciliation to the next. Losing it only delays a step.
#[derive(Default)]
pub struct Memory {
    /// By UID.
    users: HashMap<String, Draft>,
    wait: Duration,
    failures: Repeats,
}

#[derive(Default)]
struct Draft {
    /// With its hash. Until it is in a Secret, nobody has it.
    password: Option<(String, String)>,
    /// The generation whose Secret was found to be ours to write.
    checked: Option<i64>,
}

pub fn are_due(cache: &Cache, namespace: &str, cluster: &str) -> bool {
    let is_listed = || {
        let map = (cache.config_maps).get(
            namespace,
            &api::names::Names::new(cluster, namespace, "").roster(),
        )?;
        Some(
            !Users::parse(map.data.as_ref()?.get(FILE)?.as_bytes())
                .ok()?
                .users
                .is_empty(),
        )
    };
    cache.serves(namespace)
        && (cache.users.names(namespace, cluster)
            || cache.user_secrets.names(namespace, cluster)
            || is_listed() == Some(true))
}

/// Returns how long to wait before the next time, unless a watch shows a change sooner.
pub async fn reconcile(scope: Scope<'_>, permit: &Permit, memory: &mut Memory) -> Duration {
    let (namespace, name, out) = (
        &scope.names.namespace,
        &scope.names.cluster,
        &mut Outcome::default(),
    );
    let mut users = scope.cache.users.naming(namespace, name);
    users.sort_by_cached_key(|it| (it.creation_timestamp(), it.name_any()));
    (memory.users).retain(|uid, _| users.iter().any(|it| it.metadata.uid.as_ref() == Some(uid)));
    let found = scope.cache.clusters.get(namespace, name);
    let resource = (found.as_ref().and_then(|it| it.0.as_ref().ok()))
        .filter(|it| it.metadata.deletion_timestamp.is_none());
    let mut secrets = Secrets::of(scope);
    let is_settled = match resource {
        Some(resource) => keep(scope, permit, resource, &users, &mut secrets, memory, out).await,
        None => {
            for user in &users {
                let refusal = (
                    Reason::ClusterNotFound,
                    format!("there is no EtcdCluster {name} in this namespace"),
                );
                status::write(scope, user, Err(refusal), false, out).await;
            }
            true
        }
    };
    secrets.sweep(&users, out).await;
    scope.log_failures(Kind::Users, out, &mut memory.failures);
    memory.wait = match out.wrote {
        true => SOONEST,
        false if is_settled && !out.conflict => AT_REST,
        false => memory.wait.mul_f32(1.1).clamp(SOONEST, AT_REST),
    };
    memory.wait.min(out.requeue.unwrap_or(AT_REST))
}

/// Returns whether no user waits for something that passes by itself.
async fn keep(
    scope: Scope<'_>,
    permit: &Permit,
    resource: &EtcdCluster,
    users: &[EtcdUser],
    secrets: &mut Secrets<'_>,
    memory: &mut Memory,
    out: &mut Outcome,
) -> bool {
    let cluster = &mut Observed::new(scope.names, resource, View::of(scope.cache, scope.names));
    let before = cluster.view.users();
    let mut list = list::Next::after(before.clone());
    let mut refusals = Vec::new();
    for user in users {
        let draft = memory
            .users
            .entry(user.uid().unwrap_or_default())
            .or_default();
        let refusal = prepare(cluster, user, draft, secrets).await.err();
        let is_unknown = matches!(refusal, Some((Reason::Paused | Reason::RequestFailed, _)));
        let listed = if is_unknown {
            list.keep(user);
            Ok(())
        } else if refusal.is_none() || secrets.held(user).is_some() {
            list.add(user, draft.password.as_ref().map(|(_, hash)| hash.clone()))
        } else {
            Ok(())
        };
        refusals.push(refusal.or(listed.err()));
    }
    let list = list.finish(scope.now);
    if let Some(map) = cluster
        .view
        .roster_map()
        .filter(|_| before.as_ref() != Some(&list))
    {
        let patch = json!({"metadata": {"resourceVersion": map.resource_version()}, "data": {FILE: list.render()}});
        // It is kept out of the cache, so that the watch wakes the loop that has the pods mount it.
        if !out.check_write(
            scope
                .calls
                .patch(
                    &Store::<k8s_openapi::api::core::v1::ConfigMap>::default(),
                    &map.name_any(),
                    patch,
                )
                .await,
        ) {
            return false;
        }
    }

    cluster.reports = permit.await_pods(cluster.fetch_reports()).await;
    let ca =
        (cluster.view.ca_secret.as_deref()).and_then(|it| ClientCa::read(it, &cluster.spec.tls));
    let mut is_settled = true;
    for (user, refusal) in users.iter().zip(refusals) {
        let draft = memory
            .users
            .entry(user.uid().unwrap_or_default())
            .or_default();
        let outcome = match refusal {
            Some(refusal) => Err(refusal),
            None => {
                let login = status::login(cluster, &user.name_any(), &list);
                issue(
                    scope,
                    cluster,
                    user,
                    (login, ca.as_ref()),
                    draft,
                    secrets,
                    out,
                )
                .await
            }
        };
        is_settled &= !matches!(
            outcome,
            Err((
                Reason::Applying | Reason::ClusterUnavailable | Reason::RequestFailed,
                _
            ))
        );
        status::write(scope, user, outcome, secrets.is_in_place(user), out).await;
    }
    is_settled
}

/// Checks what can be checked before the user is listed, and gives it its password.
async fn prepare(
    cluster: &Observed<'_>,
    user: &EtcdUser,
    draft: &mut Draft,
    secrets: &mut Secrets<'_>,
) -> Result<(), Refusal> {
    status::obstacle(cluster, user)?;
    let mut checked = Ok(());
    if !secrets.is_in_place(user) && draft.checked != user.metadata.generation {
        // Deleting the Secret is the way to get a new password.
        draft.password = None;
        checked = secrets.check(user).await;
        draft.checked = user.metadata.generation.filter(|_| checked.is_ok());
    }
    if user.spec.login == UserLogin::Password && (checked.is_ok() || secrets.held(user).is_some()) {
        let held = secrets.held(user).and_then(|it| secret::password(&it));
        let known = draft.password.as_ref().map(|(password, _)| password);
        if known.is_none() || (held.is_some() && held.as_ref() != known) {
            draft.password = Some(secret::hashed(held, user)?);
        }
    }
    checked
}

/// Writes the Secret if it is due.
async fn issue(
    scope: Scope<'_>,
    cluster: &Observed<'_>,
    user: &EtcdUser,
    (login, ca): (Result<(), Refusal>, Option<&ClientCa>),
    draft: &mut Draft,
    secrets: &mut Secrets<'_>,
    out: &mut Outcome,
) -> Result<status::Issued, Refusal> {
    let held = secrets.held(user);
    // Certificates are renewed also while the cluster is down.
    if let Err(refusal) = &login
        && (held.is_none()
            || user.issued_secret().is_none()
            || matches!(refusal.0, Reason::AuthOff | Reason::NameTaken))
    {
        return Err(refusal.clone());
    }
    let ca = ca.ok_or((
        Reason::ClusterUnavailable,
        "waiting for the cluster's certificates".into(),
    ))?;
    let password = draft
        .password
        .as_ref()
        .map(|(password, _)| password.as_str());
    let contents = secret::contents(cluster, user, held.as_deref(), password, ca, scope.now)?;
    if let Some(wait) = contents
        .renew_at
        .and_then(|it| scope.now.duration_until(it).try_into().ok())
    {
        out.requeue_within(wait);
    }
    let written = secrets.write(user, &contents.data).await;
    // While the Secret is refused its password stays, since each new one would void all tokens.
    if !matches!(written, Err((Reason::RequestFailed, _))) {
        draft.checked = None;
    }
    if written? {
        let (namespace, name) = user.secret();
        let reason = if held.is_some() {
            "SecretRenewed"
        } else {
            "SecretIssued"
        };
        out.wrote = true;
        scope
            .publish(
                user,
                Event::normal(reason, format!("wrote the Secret {namespace}/{name}")),
                out,
            )
            .await;
    }
    login.map(|()| status::Issued::of(cluster, user, contents.expiry))
}
