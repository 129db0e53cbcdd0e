//! What continuous backup can restore, as the recorder reports it.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A point in a cluster's past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    Revision(i64),
    Time(Timestamp),
}

/// A stretch of one cluster's past in which every revision can be restored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    pub cluster_id: String,
    pub from: Timestamp,
    pub to: Timestamp,
    pub from_revision: i64,
    pub to_revision: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Recording {
    /// The store has been listed, so the other fields mean something.
    pub listed: bool,
    /// The latest.
    pub window: Option<Window>,
    /// What is missing before that window, if there is an earlier one.
    pub gap: Option<String>,
    /// What has been failing for a while.
    pub problem: Option<String>,
}

impl Recording {
    pub const ROUTE: &str = "/v1/recording";
    /// While nothing changes, the recorder says so this often.
    pub const HEARTBEAT: Duration = Duration::from_secs(30);
}

impl Point {
    /// As the launcher's commands take it.
    pub fn flag(self) -> String {
        match self {
            Point::Revision(revision) => format!("--to-revision={revision}"),
            Point::Time(time) => format!("--to-time={time}"),
        }
    }
}

impl Window {
    pub fn contains(&self, point: Point) -> bool {
        !self.begins_after(point) && !self.ends_before(point)
    }

    pub fn begins_after(&self, point: Point) -> bool {
        match point {
            Point::Revision(revision) => revision < self.from_revision,
            Point::Time(time) => time < self.from,
        }
    }

    pub fn ends_before(&self, point: Point) -> bool {
        match point {
            Point::Revision(revision) => revision > self.to_revision,
            Point::Time(time) => time > self.to,
        }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Point::Revision(revision) => write!(f, "revision {revision}"),
            Point::Time(time) => write!(f, "{time}"),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "from {} (revision {}) to {} (revision {})",
            self.from, self.from_revision, self.to, self.to_revision
        )
    }
}
