//! `put-back`: writes some keys of a backup into a running cluster. It deletes none, and each write
//! holds only if its key has not changed since it was compared.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use backup::{KeyValue, Position, Sink, StoreOptions};
use etcd_client::{Compare, CompareOp, LeaseGrantOptions, PutOptions, Txn, TxnOp};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use serde_json::json;

use super::access::AccessOptions;
use super::answer::{Form, shown};
use super::selection::Selection;
use super::source::Search;
use super::{Limit, Until};
use crate::etcd::error::Kind;
use crate::etcd::session::Session;

const AT_ONCE: usize = 16;
const EXAMPLES: usize = 20;

#[derive(Debug, clap::Args)]
#[command(mut_group("selection", |group| group.required(true)))]
pub struct Options {
    /// A backup, or with a final / its directory.
    #[arg(long, value_name = "URL")]
    from: String,

    #[command(flatten)]
    selection: Selection,

    /// Also write the keys that exist with another value.
    #[arg(long)]
    overwrite: bool,

    /// Only show what would change.
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    until: Until,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    etcd: AccessOptions,

    #[command(flatten)]
    store: StoreOptions,
}

/// The selected keys, in a file.
struct Chosen<'a> {
    selection: &'a Selection,
    file: File,
    length: u64,
    /// Each key's revision of creation, and its place and length in the file.
    places: Vec<(i64, u64, usize)>,
}

impl Sink for Chosen<'_> {
    fn take(&mut self, _: Position, key: KeyValue) -> Result<()> {
        if self.selection.has(&key.key) {
            let bytes = key.encode_to_vec();
            self.file.write_all(&bytes)?;
            (self.places).push((key.create_revision, self.length, bytes.len()));
            self.length += bytes.len() as u64;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Fate {
    Created,
    Overwritten,
    Differs,
    Same,
}

/// For each [`Fate`], how many keys had it, and the first few.
type Tally = [(u64, Vec<String>); 4];

pub async fn run(options: Options) -> Result<String> {
    let (mut limit, mut tally) = (Limit::new(options.store.timeout)?, Tally::default());
    let search = Search::new(&options.etcd, options.store.idle_timeout)?;
    let work = async {
        let (scratch, selection) = (std::env::temp_dir(), &options.selection);
        let new = || {
            let file = tempfile::tempfile()?;
            Ok(Chosen {
                selection,
                file,
                length: 0,
                places: Vec::new(),
            })
        };
        let mut moment = options.until.find(&options.from, &options.store).await?;
        let (mut chosen, leases) = moment.keys(&scratch, new).await?;
        // Then an owner is back before what it owns.
        chosen.places.sort_unstable();
        let source = search.find(&[]).await?;
        let one = async |&(_, at, length): &(i64, u64, usize)| {
            let mut bytes = vec![0; length];
            chosen.file.read_exact_at(&mut bytes, at)?;
            let key = KeyValue::decode(&bytes[..])?;
            anyhow::Ok((
                compare(&source.session, &key, options.overwrite).await?,
                key,
            ))
        };
        let mut pages = futures::stream::iter(chosen.places.chunks(AT_ONCE))
            .then(|page| futures::future::try_join_all(page.iter().map(one)))
            .map_ok(|page| futures::stream::iter(page.into_iter().map(anyhow::Ok)))
            .try_flatten()
            .boxed_local();
        while let Some(((mut fate, revision), wanted)) = pages.try_next().await? {
            let key = shown(&wanted.key);
            if matches!(fate, Fate::Created | Fate::Overwritten) && !options.dry_run {
                let written = write(&source.session, &wanted, revision, &leases).await;
                if !written.with_context(|| format!("putting back {key}"))? {
                    fate = Fate::Differs;
                }
            }
            let (count, examples) = &mut tally[fate as usize];
            *count += 1;
            examples.extend((examples.len() < EXAMPLES).then_some(key));
        }
        Ok(moment)
    };
    let outcome = limit.guard("putting keys back", work).await;
    let [created, overwritten, differing, same] = tally.each_ref().map(|it| it.0);
    let moment = outcome.map_err(|error| match created + overwritten {
        written @ 1.. if !options.dry_run => error.context(format!(
            "at least {written} keys are back; repeat this for the rest"
        )),
        _ => error,
    })?;
    let text = format!(
        "From {}:\n{}",
        moment.describe(),
        describe(&tally, options.dry_run)
    );
    let details = json!({
        "url": moment.url, "revision": moment.has_changes().then(|| moment.revision()),
        "created": created, "overwritten": overwritten, "differing": differing, "same": same,
    });
    options.form.print(text, details)
}

/// With the revision at which the live key last changed, or 0.
async fn compare(session: &Session, wanted: &KeyValue, overwrite: bool) -> Result<(Fate, i64)> {
    Ok(match session.get(&wanted.key).await? {
        None => (Fate::Created, 0),
        Some(live) if live.value == wanted.value => (Fate::Same, live.mod_revision),
        Some(live) if overwrite => (Fate::Overwritten, live.mod_revision),
        Some(live) => (Fate::Differs, live.mod_revision),
    })
}

/// False if the live key is no longer at this revision.
async fn write(
    session: &Session,
    wanted: &KeyValue,
    revision: i64,
    leases: &HashMap<i64, i64>,
) -> Result<bool> {
    // Without its lease, a key that was meant to expire would stay for ever.
    if let Some(ttl) = leases.get(&wanted.lease) {
        let grant = || async {
            let id = LeaseGrantOptions::new().with_id(wanted.lease);
            session.client.lease_client().grant(*ttl, Some(id)).await
        };
        Kind::LeaseExists.ignore(session.call(grant).await)?;
    }
    let write = || async {
        let lease = PutOptions::new().with_lease(wanted.lease);
        let txn = Txn::new()
            .when([Compare::mod_revision(
                wanted.key.clone(),
                CompareOp::Equal,
                revision,
            )])
            .and_then([TxnOp::put(
                wanted.key.clone(),
                wanted.value.clone(),
                Some(lease),
            )]);
        session.client.kv_client().txn(txn).await
    };
    Ok(session.call(write).await?.succeeded())
}

fn describe(tally: &Tally, is_plan: bool) -> String {
    let were = if is_plan { "will be" } else { "were" };
    let titles = [
        format!("{were} created"),
        format!("{were} OVERWRITTEN"),
        "exist with another value, and stay as they are".into(),
    ];
    let mut text = String::new();
    for ((count, examples), title) in tally.iter().zip(titles).filter(|it| it.0.0 > 0) {
        let more = if *count > EXAMPLES as u64 {
            "\n  ..."
        } else {
            ""
        };
        text += &format!("{count} keys {title}:\n  {}{more}\n", examples.join("\n  "));
    }
    match tally[Fate::Same as usize].0 {
        0 if text.is_empty() => "It has no such keys.".into(),
        0 => text + "No key is deleted.",
        same => text + &format!("{same} keys are the same already. No key is deleted."),
    }
}
