//! Finds, writes and deletes the users' Secrets, and only in namespaces that accept them.

use std::collections::BTreeMap;
use std::sync::Arc;

use api::names::{ACCEPT_LABEL, Names, USER_LABEL};
use api::{EtcdUser, UserReason as Reason};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::secret::{self, Data};
use super::status::Refusal;
use crate::runtime::cache::Cache;
use crate::runtime::calls::{Calls, Error};
use crate::runtime::store::Key;
use crate::runtime::{Outcome, Scope};

/// Those of one cluster's users, for one reconciliation.
pub struct Secrets<'a> {
    scope: Scope<'a>,
    /// By the user's name, and then by their own.
    all: BTreeMap<String, BTreeMap<Key, Arc<Secret>>>,
    namespaces: BTreeMap<String, Result<Arc<Cache>, Refusal>>,
}

fn failed(error: Error) -> Refusal {
    (Reason::RequestFailed, error.to_string())
}

impl<'a> Secrets<'a> {
    pub fn of(scope: Scope<'a>) -> Secrets<'a> {
        let (all, namespaces) = Default::default();
        let mut secrets = Secrets {
            scope,
            all,
            namespaces,
        };
        for cache in scope.context.caches.all() {
            let found =
                (cache.user_secrets).of_cluster(&scope.names.namespace, &scope.names.cluster);
            found.into_iter().for_each(|it| secrets.note(it));
        }
        secrets
    }

    fn note(&mut self, secret: Arc<Secret>) {
        let user = secret.labels().get(USER_LABEL).cloned().unwrap_or_default();
        let key = (secret.namespace().unwrap_or_default(), secret.name_any());
        self.all.entry(user).or_default().insert(key, secret);
    }

    fn at_target(&self, user: &EtcdUser) -> Option<&Arc<Secret>> {
        self.all.get(&user.name_any())?.get(&user.secret())
    }

    pub fn is_in_place(&self, user: &EtcdUser) -> bool {
        self.at_target(user)
            .is_some_and(|it| secret::has_credentials_of(it, user))
    }

    /// The one with its credentials, which may still be where an earlier spec wanted it. Anywhere else,
    /// anyone could have made one.
    pub fn held(&self, user: &EtcdUser) -> Option<Arc<Secret>> {
        let (all, places) = (
            self.all.get(&user.name_any())?,
            [Some(user.secret()), user.issued_secret()],
        );
        let mut found = places.iter().flatten().filter_map(|place| all.get(place));
        found
            .find(|it| secret::has_credentials_of(it, user))
            .cloned()
    }

    fn names_in(&self, namespace: &str) -> Names {
        Names {
            namespace: namespace.into(),
            ..self.scope.names.clone()
        }
    }

    /// The namespace's cache, if it accepts this cluster's Secrets.
    async fn accepting(&mut self, namespace: &str) -> Result<Arc<Cache>, Refusal> {
        if let Some(known) = self.namespaces.get(namespace) {
            return known.clone();
        }
        let home = &self.scope.names.namespace;
        let refused = |message| (Reason::NamespaceRefused, message);
        let cache = (self.scope.context.caches.all().into_iter()).find(|it| it.serves(namespace));
        let mut verdict = cache.ok_or_else(|| {
            refused(format!(
                "this controller is confined, and does not serve the namespace {namespace}"
            ))
        });
        if verdict.is_ok() && namespace != home {
            let found = self
                .scope
                .calls
                .namespace(namespace)
                .await
                .map_err(failed)?;
            if found.is_none_or(|it| it.labels().get(ACCEPT_LABEL) != Some(home)) {
                verdict = Err(refused(format!(
                    "the namespace {namespace} is missing or has not opted in; its owner can run `kubectl label namespace {namespace} {ACCEPT_LABEL}={home}`"
                )));
            }
        }
        self.namespaces.insert(namespace.into(), verdict.clone());
        verdict
    }

    /// Whether the user's Secret may be written. The cache may be behind, and holds only our own.
    pub async fn check(&mut self, user: &EtcdUser) -> Result<(), Refusal> {
        let (namespace, name) = user.secret();
        self.accepting(&namespace).await?;
        let names = &self.names_in(&namespace);
        let calls = Calls {
            names,
            ..self.scope.calls
        };
        match calls.get::<Secret>(&name).await.map_err(failed)? {
            Some(found) if secret::is_for(&found, user) => self.note(found.into()),
            Some(_) => {
                let message = format!(
                    "the Secret {namespace}/{name} is not this user's, and is left alone; give secret.name another name"
                );
                return Err((Reason::SecretTaken, message));
            }
            None => {}
        }
        Ok(())
    }

    /// Returns whether it had to be written.
    pub async fn write(&mut self, user: &EtcdUser, data: &Data) -> Result<bool, Refusal> {
        let live = self.at_target(user).map(Arc::as_ref);
        let wanted = secret::render(user, data, live);
        if live == Some(&wanted) {
            return Ok(false);
        }
        let (namespace, _) = user.secret();
        let (cache, names) = (
            self.accepting(&namespace).await?,
            &self.names_in(&namespace),
        );
        let calls = Calls {
            names,
            ..self.scope.calls
        };
        match calls.put(&cache.user_secrets, &wanted).await {
            Ok(()) => Ok(true),
            Err(Error::Stale(_) | Error::Foreign { .. }) => {
                Err((Reason::Applying, "its Secret has just changed".into()))
            }
            Err(error) => Err(failed(error)),
        }
    }

    /// Deletes those of users that are gone, and those that have moved.
    pub async fn sweep(&self, users: &[EtcdUser], out: &mut Outcome) {
        let users = BTreeMap::from_iter(users.iter().map(|it| (it.name_any(), it)));
        for (name, secrets) in &self.all {
            for (key, secret) in secrets
                .iter()
                .filter(|(_, it)| it.metadata.deletion_timestamp.is_none())
            {
                let is_wanted = users.get(name).is_some_and(|user| {
                    *key == user.secret()
                        || self.held(user).is_some_and(|it| Arc::ptr_eq(&it, secret))
                });
                if !is_wanted {
                    let names = &self.names_in(&key.0);
                    let calls = Calls {
                        names,
                        ..self.scope.calls
                    };
                    out.check_write(calls.delete_unchanged(&**secret).await);
                }
            }
        }
    }
}
