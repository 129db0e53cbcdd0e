//! `keys`: what a backup holds, by prefix.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use backup::{KeyValue, Position, Sink, StoreOptions};
use serde_json::json;

use super::answer::{self, Form, shown};
use super::selection::Selection;
use super::{Limit, Until};

const MOST_PREFIXES: usize = 2_000_000;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A backup, or with a final / its directory.
    #[arg(long, value_name = "URL")]
    from: String,

    #[command(flatten)]
    selection: Selection,

    /// How many parts of a key, between slashes, count beyond the prefix.
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    depth: u8,

    /// How many of the largest prefixes are shown.
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    limit: u16,

    #[command(flatten)]
    until: Until,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    store: StoreOptions,
}

struct Counts<'a> {
    options: &'a Options,
    /// Keys and bytes.
    prefixes: BTreeMap<Vec<u8>, (u64, u64)>,
}

impl Sink for Counts<'_> {
    fn take(&mut self, _: Position, KeyValue { key, value, .. }: KeyValue) -> Result<()> {
        let Options {
            selection, depth, ..
        } = self.options;
        if selection.has(&key) {
            let mut slashes = (selection.root().len() + 1..key.len()).filter(|at| key[*at] == b'/');
            let end = (slashes.nth(usize::from(*depth) - 1)).map_or(key.len(), |at| at + 1);
            let (keys, bytes) = self.prefixes.entry(key[..end].into()).or_default();
            (*keys, *bytes) = (*keys + 1, *bytes + (key.len() + value.len()) as u64);
        }
        ensure!(
            self.prefixes.len() <= MOST_PREFIXES,
            "there are more than {MOST_PREFIXES} prefixes; lower --depth, or give a --prefix"
        );
        Ok(())
    }
}

pub async fn run(options: Options) -> Result<String> {
    let read = async {
        let mut moment = options.until.find(&options.from, &options.store).await?;
        let new = || {
            Ok(Counts {
                options: &options,
                prefixes: BTreeMap::new(),
            })
        };
        let (counts, _) = moment.keys(&std::env::temp_dir(), new).await?;
        Ok((moment, counts))
    };
    let (moment, counts) = (Limit::new(options.store.timeout)?.guard("reading", read)).await?;
    let mut all = Vec::from_iter(counts.prefixes);
    let (keys, bytes) = (all.iter()).fold((0, 0), |sum, (_, it)| (sum.0 + it.0, sum.1 + it.1));
    all.sort_by_key(|(_, (_, bytes))| Reverse(*bytes));
    let others = all.len().saturating_sub(options.limit.into());
    all.truncate(options.limit.into());

    let mut text = format!("{keys} keys, {bytes} bytes, in {}", moment.describe());
    if keys > 0 {
        let rows = all
            .iter()
            .map(|(key, it)| vec![it.0.to_string(), it.1.to_string(), shown(key)]);
        text += &format!("\n\n{}", answer::table("KEYS BYTES PREFIX", rows));
    }
    if others > 0 {
        text += &format!("\nand {others} smaller ones; raise --limit, or give a --prefix");
    }
    let rows = all
        .iter()
        .map(|(key, it)| json!({"prefix": shown(key), "keys": it.0, "bytes": it.1}));
    let details = json!({
        "url": moment.url, "revision": moment.revision(), "keys": keys, "bytes": bytes,
        "prefixes": Vec::from_iter(rows),
    });
    options.form.print(text, details)
}
