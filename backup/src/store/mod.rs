//! Where backups are kept: S3, Google Cloud Storage, Azure Blob Storage or a directory.

mod client;
mod content_md5;
mod credentials;
mod explain;
mod location;
mod options;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use crate::format::Key;
pub(crate) use explain::explain;
use location::{Kind, Location};
pub use options::{StoreOptions, parse_duration};

/// A directory or an object in a store, with the means to reach it.
pub struct Store {
    pub(crate) objects: Arc<dyn ObjectStore>,
    pub(crate) location: Location,
    pub(crate) key: Option<Key>,
}

impl Store {
    /// Checks the URL and the flags. It makes no request.
    pub fn open(url: &str, options: &StoreOptions) -> Result<Store> {
        let location = Location::parse(url)?;
        let key = (options.encryption_key.as_deref().map(Key::load)).transpose()?;
        let objects = client::open(&location, options)
            .with_context(|| format!("opening {}", location.url_of(&location.path)))?;
        Ok(Store {
            objects,
            location,
            key,
        })
    }

    pub fn url(&self) -> String {
        self.location.url_of(&self.location.path)
    }

    /// Where it is in this machine's file system, if it is there.
    pub(crate) fn local_path(&self) -> Option<PathBuf> {
        (self.location.kind == Kind::Files).then(|| format!("/{}", self.location.path).into())
    }

    /// Whether this object stays, as an old version, when it is deleted. Google gives every object a
    /// version, so there it cannot be told.
    pub(crate) fn keeps(&self, object: &ObjectMeta) -> bool {
        matches!(self.location.kind, Kind::S3 | Kind::Azure)
            && object.version.as_ref().is_some_and(|it| it != "null")
    }

    /// What is directly in this directory.
    pub(crate) async fn entries(&self) -> Result<ListResult> {
        let directory = Some(&self.location.path);
        (self.objects.list_with_delimiter(directory).await).map_err(explain)
    }

    /// It is no error if there is no such object.
    pub(crate) async fn delete(&self, path: &Path) -> Result<()> {
        match self.objects.delete(path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => {
                Err(explain(error).context(format!("deleting {}", self.location.url_of(path))))
            }
        }
    }

    /// Whether the key's file still has the key that this was opened with.
    pub fn has_key_of(&self, options: &StoreOptions) -> bool {
        let key = options.encryption_key.as_deref().map(Key::load).transpose();
        key.is_ok_and(|key| key.as_ref().map_or(0, Key::id) == self.key_id())
    }

    pub(crate) fn key_id(&self) -> u32 {
        self.key.as_ref().map_or(0, Key::id)
    }

    pub(crate) fn child(&self, file: &str) -> Path {
        self.location.path.clone().join(file)
    }
}
