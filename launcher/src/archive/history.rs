//! `history`: the recorded changes of some keys, to find the moment of a mistake.

use std::ops::ControlFlow;

use anyhow::{Context, Result};
use backup::{Change, Store, StoreOptions, Timeline};
use jiff::Timestamp;
use membership::ClusterId;
use serde::Serialize;
use serde_json::json;

use super::answer::{self, Form, shown};
use super::selection::Selection;
use super::{Limit, until};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The directory that `record` writes to.
    #[arg(long, value_name = "URL")]
    from: String,

    #[command(flatten)]
    selection: Selection,

    /// The earliest time to show.
    #[arg(long, value_name = "TIME", default_value = "24h ago", value_parser = until::time)]
    since: Timestamp,

    /// The latest time to show.
    #[arg(long, value_name = "TIME", value_parser = until::time)]
    to_time: Option<Timestamp>,

    /// How many of the latest revisions are shown.
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    limit: u16,

    /// Whose history [default: the cluster with the newest backup]
    #[arg(long, value_name = "HEX")]
    cluster_id: Option<ClusterId>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    store: StoreOptions,
}

/// What one revision did to the selected keys.
#[derive(Default, Serialize)]
struct Row {
    revision: i64,
    time: Timestamp,
    /// It was received later than it was made.
    late: bool,
    created: u64,
    updated: u64,
    deleted: u64,
    /// The first of them.
    key: String,
}

impl Row {
    fn add(&mut self, change: &Change) {
        *match (change.deleted, change.kv.version) {
            (true, _) => &mut self.deleted,
            (false, 1) => &mut self.created,
            (false, _) => &mut self.updated,
        } += 1;
        self.revision = change.kv.mod_revision;
        self.time = Timestamp::from_microsecond(change.received).unwrap_or_default();
        (self.late, self.key) = (change.late, shown(&change.kv.key));
    }

    fn cells(&self) -> Vec<String> {
        let counts = [
            ("created", self.created),
            ("updated", self.updated),
            ("DELETED", self.deleted),
        ];
        let done =
            (counts.iter().filter(|it| it.1 > 0)).map(|(verb, count)| format!("{verb} {count}"));
        let more = if counts.iter().map(|it| it.1).sum::<u64>() > 1 {
            " ..."
        } else {
            ""
        };
        vec![
            self.revision.to_string(),
            format!(
                "{:.3}{}",
                self.time,
                if self.late { " or earlier" } else { "" }
            ),
            Vec::from_iter(done).join(", "),
            format!("{}{more}", self.key),
        ]
    }
}

pub async fn run(options: Options) -> Result<String> {
    let store = Store::open(&options.from, &options.store)?;
    let (mut rows, mut is_cut) = (Vec::<Row>::new(), false);
    let until = options.to_time.unwrap_or(Timestamp::MAX);
    let each = |change: &Change| {
        if change.received > until.as_microsecond() || !options.selection.has(&change.kv.key) {
            return ControlFlow::Continue(());
        }
        if rows
            .last()
            .is_none_or(|it| it.revision != change.kv.mod_revision)
        {
            is_cut = rows.len() == usize::from(options.limit);
            if is_cut {
                return ControlFlow::Break(());
            }
            rows.push(Row::default());
        }
        rows.last_mut().into_iter().for_each(|row| row.add(change));
        ControlFlow::Continue(())
    };
    let read = async {
        let all = Timeline::read_all(&store, options.cluster_id).await?;
        let timeline = all.into_iter().find(|it| it.end().is_some());
        let timeline = timeline.with_context(|| {
            format!(
                "{} has no recorded changes; only continuous backup keeps them",
                store.url()
            )
        })?;
        timeline.look_back(&store, options.since, each).await?;
        Ok(timeline)
    };
    let timeline = (Limit::new(options.store.timeout)?.guard("reading", read)).await?;
    rows.reverse();

    let (windows, mut text) = (timeline.windows(), String::new());
    for window in &windows {
        text += &format!("Cluster {} is recorded {window}.\n", timeline.cluster);
    }
    text += &match (rows.is_empty(), is_cut) {
        (true, _) => format!(
            "No such key has changed since {:.0}; see --since.",
            options.since
        ),
        (false, true) => {
            "These are the latest changes; for others, see --limit and --to-time.\n".into()
        }
        (false, false) => format!("These are all changes since {:.0}.\n", options.since),
    };
    if !rows.is_empty() {
        let table = answer::table("REVISION TIME KEYS KEY", rows.iter().map(Row::cells));
        text += &format!("\n{table}\n\nTo undo a change, go back to the revision before it.");
    }
    options
        .form
        .print(text, json!({"windows": windows, "changes": rows}))
}
