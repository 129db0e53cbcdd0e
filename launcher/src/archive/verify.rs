//! `verify`: a drill. It restores the latest that is stored, starts etcd on it, and compares the
//! keys with what the cluster itself gave at that revision.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use backup::{Digest, Moment, Rebuild, Store, StoreOptions, Wanted};
use serde_json::json;

use super::access::AccessOptions;
use super::restore::run_etcdutl;
use super::source::Search;
use super::{Limit, fetch};
use crate::etcd::error::Kind;
use crate::etcd::flags;
use crate::etcd::isolated::{Isolated, QUICK_ELECTION};
use crate::etcd::session::{Identity, Session};
use crate::secrets::TokenKey;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The directory with the cluster's backups.
    #[arg(long, value_name = "URL")]
    from: String,

    /// The etcd to start. etcdutl is beside it.
    #[arg(long = "etcd", value_name = "PATH", default_value = "etcd")]
    binary: PathBuf,

    #[command(flatten)]
    etcd: AccessOptions,

    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(options: Options) -> Result<String> {
    let mut limit = Limit::new(options.store.timeout)?;
    let scratch = tempfile::Builder::new().prefix("drill-").tempdir();
    let scratch = scratch.context("making a directory in TMPDIR")?;
    limit
        .guard("the drill", drill(&options, scratch.path()))
        .await
}

async fn drill(options: &Options, scratch: &Path) -> Result<String> {
    let from = &format!("{}/", options.from.trim_end_matches('/'));
    let store = Store::open(from, &options.store)?;
    let search = Search::new(&options.etcd, options.store.idle_timeout)?;
    let source = search.find(&[]).await?;
    let (until, cluster) = (None, Some(source.cluster));
    let mut moment = Moment::find(
        Wanted {
            from,
            until,
            cluster,
        },
        &options.store,
    )
    .await?;
    let revision = moment
        .revision()
        .context("the newest backup has no metadata")?;
    let stored = moment.metadata.as_ref().and_then(|it| it.digest.clone());
    // This comes first, since the revision may soon be compacted.
    let expected = match stored.filter(|_| !moment.has_changes()) {
        Some(digest) => digest,
        None => (source.session.digest(revision, Digest::new(&store)).await).map_err(|error| {
            let advice = match Kind::of(&error) {
                Some(Kind::Compacted) => ", for which no digest was stored",
                _ => "",
            };
            error.context(format!(
                "reading the cluster at revision {revision}{advice}"
            ))
        })?,
    };
    let found = restored_digest(options, &mut moment, &store, scratch).await?;
    ensure!(
        found == expected,
        "{} does not give the keys that the cluster had: {found}, in place of {expected}",
        moment.describe()
    );
    backup::mark_verified(&store, &moment.url).await?;
    Ok(json!({"url": moment.url, "revision": revision, "digest": found}).to_string())
}

async fn restored_digest(
    options: &Options,
    moment: &mut Moment,
    store: &Store,
    scratch: &Path,
) -> Result<String> {
    let (snapshot, data) = (scratch.join("snapshot"), scratch.join("data"));
    fetch::save(moment, &snapshot).await?;
    let rebuild = Rebuild {
        etcdutl: &options.binary.with_file_name("etcdutl"),
        snapshot: &snapshot,
        facts: &backup::inspect_database(&snapshot)?,
        data_dir: &data,
        name: "default",
        peer_url: "http://localhost:2380",
        served: Some(0),
    };
    let revision = run_etcdutl(&rebuild).await?;
    std::fs::remove_file(&snapshot)?;
    let (key, token) = (TokenKey::make(scratch)?, flags::auth_token(scratch, &[]));
    let etcd = Isolated::start(
        &options.binary,
        &data,
        &[&QUICK_ELECTION[..], &[&token]].concat(),
    )?;
    let deadline = options.store.idle_timeout;
    let session = Session::open(etcd.connection()?, Identity::Launcher(key), deadline).await?;
    let serves = || async { session.revision().await.is_ok() };
    etcd.wait_until("start on the restored data", serves)
        .await?;
    let digest = session.digest(revision, Digest::new(store)).await;
    etcd.stop().await;
    digest.context("reading the restored keys")
}
