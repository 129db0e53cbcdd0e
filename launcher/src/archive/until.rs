//! The flags that say how to read what `--from` names.

use anyhow::Result;
use api::Point;
use backup::{Moment, StoreOptions, Wanted};
use jiff::Timestamp;

#[derive(Debug, clap::Args)]
pub struct Until {
    /// Go by the recorded changes up to this time: RFC 3339, "2030-01-01 11:00 Europe/Berlin" or
    /// "10m ago" [default: a directory's last change, or the backup itself]
    #[arg(long, value_name = "TIME", value_parser = time)]
    to_time: Option<Timestamp>,

    /// The same, up to and including this revision.
    #[arg(long, value_name = "N", conflicts_with = "to_time", value_parser = clap::value_parser!(i64).range(1..))]
    to_revision: Option<i64>,

    /// The file is a copy of a stopped etcd's member/snap/db, which has no hash to check.
    #[arg(long, conflicts_with_all = ["to_time", "to_revision"])]
    bare_database: bool,
}

pub fn time(text: &str) -> Result<Timestamp, String> {
    api::parse_time(text, Timestamp::now())
}

impl Until {
    pub async fn find(&self, from: &str, store: &StoreOptions) -> Result<Moment> {
        let until = (self.to_time.map(Point::Time)).or(self.to_revision.map(Point::Revision));
        let cluster = None;
        let mut moment = Moment::find(
            Wanted {
                from,
                until,
                cluster,
            },
            store,
        )
        .await?;
        moment.may_be_bare = self.bare_database;
        if until.is_some() || moment.has_changes() {
            tracing::info!("chose {}", moment.describe());
        }
        Ok(moment)
    }
}
