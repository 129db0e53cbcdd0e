//! Where backups are kept: S3, Google Cloud Storage, Azure Blob Storage or a directory.

mod client;
mod content_md5;
mod credentials;
mod explain;
mod location;
mod options;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};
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
        // The client repeats only reads and uploads when a connection breaks, as a reused one may at any time.
        let deletion = (|| self.objects.delete(path))
            .retry(ConstantBuilder::new().with_delay(Duration::from_millis(200)));
        match deletion.when(explain::is_interrupted).await {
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

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        store: StoreOptions,
    }

    #[tokio::test]
    async fn a_deletion_outlasts_a_connection_that_is_reset() {
        let (listener, credentials) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            tempfile::tempdir().unwrap(),
        );
        for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
            std::fs::write(credentials.path().join(name), "test").unwrap();
        }
        let flags = Flags::parse_from([
            "test".into(),
            format!("--endpoint=http://{}", listener.local_addr().unwrap()),
            format!("--credentials={}", credentials.path().display()),
        ]);
        let server = std::thread::spawn(move || {
            // Closing a socket with unread bytes resets it.
            listener.accept()?.0.read_exact(&mut [0])?;
            let (mut second, mut request) = (listener.accept()?.0, [0; 4096]);
            let length = second.read(&mut request)?;
            second.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
            std::io::Result::Ok(request[..length].starts_with(b"DELETE /bucket/old "))
        });
        let store = Store::open("s3://bucket", &flags.store).unwrap();
        store.delete(&store.child("old")).await.unwrap();
        assert!(server.join().unwrap().unwrap());
    }
}
