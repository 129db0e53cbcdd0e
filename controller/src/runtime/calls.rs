//! Single calls to the API server, each with a deadline, and each write with a precondition.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Namespace, PersistentVolume, Pod};
use kube::api::{
    DeleteParams, EvictParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
};
use kube::core::DeserializeGuard;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::cache::Kind;
use super::patch;
use super::store::Store;
use super::stored::Stored;
use api::names::{CLUSTER_LABEL, Names};

const DEADLINE: Duration = Duration::from_secs(10);
pub const MANAGER: &str = "etcd-controller";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A precondition failed, so the reconciliation is worth repeating at once.
    #[error("{0}: it changed meanwhile")]
    Stale(String),
    #[error(
        "{kind} {name} exists without the label {CLUSTER_LABEL}={cluster}, so it is left untouched, since it may be in use; give the EtcdCluster another name or namespace. To take over the data of an etcd that has this name, see docs/moving-in.md"
    )]
    Foreign {
        kind: String,
        name: String,
        cluster: String,
    },
    #[error("{doing}: {cause}")]
    Throttled { doing: String, cause: String },
    /// The API server found the request invalid or forbidden.
    #[error("{doing}: {cause}")]
    Rejected { doing: String, cause: String },
    #[error("{doing}: {cause}")]
    Failed { doing: String, cause: String },
}

async fn call<T>(
    doing: String,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    let status = match tokio::time::timeout(DEADLINE, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) => status,
        Ok(Err(error)) => {
            let cause = format!("{:#}", anyhow::Error::from(error));
            return Err(Error::Failed { doing, cause });
        }
        Err(_) => {
            let cause = format!("the API server did not answer within {DEADLINE:?}");
            return Err(Error::Failed { doing, cause });
        }
    };
    let (code, mut cause) = (status.code, status.message);
    // Only these name the budget that refuses an eviction.
    let details = status.details.iter().flat_map(|it| &it.causes);
    for detail in details.filter(|it| it.reason == "DisruptionBudget") {
        cause = format!("{cause} {}", detail.message);
    }
    Err(match code {
        404 | 409 => Error::Stale(doing),
        // How a patch that names the UID fails on a successor of the same name.
        422 if cause.contains("metadata.uid") => Error::Stale(doing),
        400 | 403 | 422 => Error::Rejected { doing, cause },
        429 => Error::Throttled { doing, cause },
        _ => Error::Failed { doing, cause },
    })
}

fn post() -> PostParams {
    PostParams {
        field_manager: Some(MANAGER.into()),
        dry_run: false,
    }
}

fn patching() -> PatchParams {
    PatchParams {
        field_manager: Some(MANAGER.into()),
        ..Default::default()
    }
}

fn remember<K: Stored>(store: &Store<K>, mut written: K) -> Arc<K> {
    written.trim();
    let written = Arc::new(written);
    store.written(&written);
    written
}

fn remember_resource<K: Kind>(store: &Store<DeserializeGuard<K>>, written: K) -> K
where
    DeserializeGuard<K>: Stored,
{
    remember(store, DeserializeGuard(Ok(written.clone())));
    written
}

/// A Job would leave its pods behind by default.
fn only(uid: &str) -> DeleteParams {
    DeleteParams::background().preconditions(Preconditions {
        uid: Some(uid.into()),
        resource_version: None,
    })
}

/// Calls on behalf of one cluster.
#[derive(Clone, Copy)]
pub struct Calls<'a> {
    pub client: &'a Client,
    pub names: &'a Names,
}

impl Calls<'_> {
    fn api<K: Kind>(self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.names.namespace)
    }

    /// For what the cache does not hold, or may not hold yet.
    pub async fn get<K: Kind>(self, name: &str) -> Result<Option<K>, Error> {
        // The name becomes part of a URL, and no object has one with other characters.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(is_plain) {
            return Ok(None);
        }
        let doing = format!("reading {} {name}", K::kind(&()));
        call(doing, self.api::<K>().get_opt(name)).await
    }

    /// Takes into the cache those of these objects that are this cluster's, as they are now, ahead of the
    /// watch. For a list by label, the API server would go through the whole namespace.
    pub async fn catch_up<K: Kind + Stored>(
        self,
        store: &Store<K>,
        names: impl IntoIterator<Item = String>,
    ) -> Result<(), Error> {
        for name in names {
            if let Some(object) = self.get::<K>(&name).await?
                && self.names.owns(&object)
            {
                remember(store, object);
            }
        }
        Ok(())
    }

    /// Fails if an object of this name exists and is not ours.
    pub async fn check_name<K: Kind>(self, name: &str) -> Result<(), Error> {
        let (api, kind) = (self.api::<K>(), K::kind(&()));
        let doing = format!("looking for {kind} {name}");
        match call(doing, api.get_metadata_opt(name)).await? {
            Some(found) if !self.names.owns(&found) => Err(Error::Foreign {
                kind: kind.into(),
                name: name.into(),
                cluster: self.names.cluster.clone(),
            }),
            Some(_) | None => Ok(()),
        }
    }

    /// Creates `desired`, or mends `live` to match it. Nothing is written if it does already.
    pub async fn ensure<K: Kind + Stored>(
        self,
        store: &Store<K>,
        live: Option<&Arc<K>>,
        mut desired: Value,
        owner: Option<&Value>,
    ) -> Result<Arc<K>, Error> {
        let live_json = json!(live.map(Arc::as_ref));
        patch::stamp(&mut desired);
        desired["metadata"]["ownerReferences"] = patch::owners(&live_json, owner);
        let Some(live) = live else {
            return self.create(store, desired).await;
        };
        let Some(patch) = patch::between(&live_json, &desired) else {
            return Ok(live.clone());
        };
        // The API server drops some values of a user's template, such as false, so they always differ.
        let digest = transport::digest(patch.to_string().as_bytes());
        if store.is_futile(live, &digest) {
            return Ok(live.clone());
        }
        let patched = self.patch(store, &live.name_any(), patch).await?;
        if patched.resource_version() == live.resource_version() {
            store.mark_futile(live, digest);
        }
        Ok(patched)
    }

    pub async fn create<K: Kind + Stored>(
        self,
        store: &Store<K>,
        desired: Value,
    ) -> Result<Arc<K>, Error> {
        let object = serde_json::from_value(desired).map_err(|error| Error::Failed {
            doing: format!("making a {}", K::kind(&())),
            cause: error.to_string(),
        })?;
        Ok(remember(store, self.add(&object).await?))
    }

    /// As [`Self::create`], for one of our own kinds.
    pub async fn create_resource<K: Kind>(
        self,
        store: &Store<DeserializeGuard<K>>,
        object: &K,
    ) -> Result<K, Error>
    where
        DeserializeGuard<K>: Stored,
    {
        Ok(remember_resource(store, self.add(object).await?))
    }

    async fn add<K: Kind>(self, object: &K) -> Result<K, Error> {
        let (api, name) = (self.api::<K>(), object.name_any());
        let doing = format!("creating {} {name}", K::kind(&()));
        let created = call(doing, api.create(&post(), object)).await;
        if let Err(Error::Stale(_)) = created {
            self.check_name::<K>(&name).await?;
        }
        created
    }

    /// Creates an object or, if it has a resource version, replaces that revision.
    pub async fn put<K: Kind + Stored>(self, store: &Store<K>, object: &K) -> Result<(), Error> {
        let (api, name) = (self.api::<K>(), object.name_any());
        let written = match object.resource_version() {
            Some(_) => {
                let doing = format!("replacing {} {name}", K::kind(&()));
                call(doing, api.replace(&name, &post(), object)).await?
            }
            None => self.add(object).await?,
        };
        remember(store, written);
        Ok(())
    }

    /// `patch` carries its own precondition: a resource version or a UID.
    pub async fn patch<K: Kind + Stored>(
        self,
        store: &Store<K>,
        name: &str,
        patch: Value,
    ) -> Result<Arc<K>, Error> {
        let (api, params, patch) = (self.api::<K>(), patching(), Patch::Merge(patch));
        let doing = format!("updating {} {name}", K::kind(&()));
        let object = call(doing, api.patch(name, &params, &patch)).await?;
        Ok(remember(store, object))
    }

    /// Asks whether the API server would take this patch. Nothing is changed.
    pub async fn try_patch<K: Kind>(self, name: &str, patch: Value) -> Result<(), Error> {
        let (api, params, patch) = (self.api::<K>(), patching().dry_run(), Patch::Merge(patch));
        let doing = format!("updating {} {name}", K::kind(&()));
        call(doing, api.patch(name, &params, &patch))
            .await
            .map(drop)
    }

    pub async fn delete<K: Kind>(self, name: &str, uid: &str, force: bool) -> Result<(), Error> {
        let params = DeleteParams {
            grace_period_seconds: force.then_some(0),
            ..only(uid)
        };
        self.delete_with::<K>(name, params).await
    }

    async fn delete_with<K: Kind>(self, name: &str, params: DeleteParams) -> Result<(), Error> {
        let (api, doing) = (self.api::<K>(), format!("deleting {} {name}", K::kind(&())));
        call(doing, api.delete(name, &params)).await.map(drop)
    }

    /// Deletes this revision of an object, and leaves what it owns.
    pub async fn orphan<K: Kind>(self, object: &K) -> Result<(), Error> {
        self.delete_revision(object, DeleteParams::orphan()).await
    }

    pub async fn delete_unchanged<K: Kind>(self, object: &K) -> Result<(), Error> {
        self.delete_revision(object, DeleteParams::background())
            .await
    }

    async fn delete_revision<K: Kind>(self, object: &K, params: DeleteParams) -> Result<(), Error> {
        let params = params.preconditions(Preconditions {
            uid: object.uid(),
            resource_version: object.resource_version(),
        });
        self.delete_with::<K>(&object.name_any(), params).await
    }

    /// Asks whether this pod would be admitted, and returns it as admission has changed it. Nothing
    /// is created.
    pub async fn try_pod(self, pod: Value) -> Result<Pod, Error> {
        let doing = "trying out the pod template".to_owned();
        let pod: Pod = serde_json::from_value(pod).map_err(|error| Error::Rejected {
            doing: doing.clone(),
            cause: error.to_string(),
        })?;
        let params = PostParams {
            dry_run: true,
            ..post()
        };
        call(doing, self.api().create(&params, &pod)).await
    }

    /// Anyone's pod, in any namespace.
    pub async fn pod_in(self, namespace: &str, name: &str) -> Result<Option<Pod>, Error> {
        let api = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(call(format!("looking for pod {name}"), api.list(&named))
            .await?
            .items
            .pop())
    }

    pub async fn events_of(self, uid: &str) -> Result<Vec<Event>, Error> {
        let about = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
        Ok(call("listing events".into(), self.api().list(&about))
            .await?
            .items)
    }

    pub async fn evict(self, name: &str, uid: &str) -> Result<(), Error> {
        let params = EvictParams {
            delete_options: Some(only(uid)),
            post_options: post(),
        };
        let (api, doing) = (self.api::<Pod>(), format!("evicting pod {name}"));
        call(doing, api.evict(name, &params)).await.map(drop)
    }

    pub async fn namespace(self, name: &str) -> Result<Option<Namespace>, Error> {
        let doing = format!("reading the namespace {name}");
        call(doing, Api::all(self.client.clone()).get_opt(name)).await
    }

    pub async fn volume(self, name: &str) -> Result<Option<PersistentVolume>, Error> {
        let doing = format!("reading PersistentVolume {name}");
        call(doing, Api::all(self.client.clone()).get_opt(name)).await
    }

    /// Fails if the resource has changed since `object` was read.
    pub async fn write_status<K: Kind>(
        self,
        store: &Store<DeserializeGuard<K>>,
        object: &K,
    ) -> Result<K, Error>
    where
        DeserializeGuard<K>: Stored,
    {
        let (api, name, params) = (self.api::<K>(), object.name_any(), post());
        let doing = format!("writing the status of {} {name}", K::kind(&()));
        let written = call(doing, api.replace_status(&name, &params, object)).await?;
        Ok(remember_resource(store, written))
    }

    /// Fails if the resource has changed since `object` was read.
    pub async fn annotate<K: Kind>(
        self,
        store: &Store<DeserializeGuard<K>>,
        object: &K,
        key: &str,
        value: &str,
    ) -> Result<K, Error>
    where
        DeserializeGuard<K>: Stored,
    {
        self.mark(store, object, json!({"annotations": {key: value}}))
            .await
    }

    /// Merges into the metadata. Fails if the resource has changed since `object` was read.
    pub async fn mark<K: Kind>(
        self,
        store: &Store<DeserializeGuard<K>>,
        object: &K,
        mut metadata: Value,
    ) -> Result<K, Error>
    where
        DeserializeGuard<K>: Stored,
    {
        let (api, name, params) = (self.api::<K>(), object.name_any(), patching());
        metadata["resourceVersion"] = json!(object.resource_version());
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let doing = format!("annotating {} {name}", K::kind(&()));
        let written = call(doing, api.patch(&name, &params, &patch)).await?;
        Ok(remember_resource(store, written))
    }

    pub async fn publish(self, event: &Event) -> Result<(), Error> {
        let (api, doing) = (self.api(), "publishing an event".into());
        call(doing, api.create(&post(), event)).await.map(drop)
    }
}
