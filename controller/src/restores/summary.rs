//! What events and `status.lastRestore` say of where a cluster's data comes from.

use api::names::Names;
use api::{LastRestore, SourceType};
use jiff::Timestamp;
use membership::{Restore, Roster, Source};

pub fn origin(order: &Restore, seed: &str) -> String {
    match order.source {
        Source::Survivor => format!("the data of the survivor {seed}"),
        Source::Empty => "nothing".into(),
        Source::Copy | Source::Move => {
            (order.origin.as_ref()).map_or("another etcd".into(), |it| format!("the etcd {it}"))
        }
        Source::Backup | Source::Unknown => {
            (order.origin.as_ref()).map_or("a backup".into(), |name| format!("the backup {name}"))
        }
    }
}

/// `order` has switched. Unless `whole_log`, its seed has an older launcher.
pub fn last_restore(
    names: &Names,
    roster: &Roster,
    order: &Restore,
    whole_log: bool,
    now: Timestamp,
) -> LastRestore {
    let member = names.pod(order.seed);
    let origin = origin(order, &member);
    let (source, loss) = match order.source {
        Source::Survivor if !whole_log => (
            SourceType::Survivor,
            "writes that it did not know to be committed are missing",
        ),
        Source::Survivor => (
            SourceType::Survivor,
            "everything in the survivor's log is kept, and writes that never reached it are missing",
        ),
        Source::Empty => (SourceType::Empty, "it has no keys"),
        Source::Copy => (
            SourceType::Etcd,
            "what is written there from now on is missing",
        ),
        Source::Move => (
            SourceType::Etcd,
            "that is fenced, so no write is missing, and revisions carry on",
        ),
        Source::Backup | Source::Unknown => {
            (SourceType::Backup, "what was written after that is missing")
        }
    };
    let auth = match source {
        _ if !order.auth => "",
        SourceType::Backup => "; auth is on, with the backup's users",
        SourceType::Survivor => "; auth is on, with the survivor's users",
        SourceType::Etcd => "; auth is on, with the source's users",
        SourceType::Empty => "; auth is on, with root as the only user",
    };
    let cluster_id = roster
        .cluster_id
        .map(|id| id.to_string())
        .unwrap_or_default();
    let old = roster
        .replaced
        .last()
        .map(|old| format!(", in place of {old}"));
    LastRestore {
        message: format!(
            "cluster {cluster_id} starts from {origin}{}; {loss}{auth}",
            old.unwrap_or_default()
        ),
        source,
        member,
        cluster_id,
        time: api::time(now),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_last_restore_says_what_is_kept_and_that_auth_is_on() {
        let names = Names::new("demo", "apps", "corp.test");
        let message = |source, auth| {
            let order =
                json!({"id": "o", "request": "r", "source": source, "seed": 1, "auth": auth});
            let (roster, order) = (Roster::of_size(3), from_value(order).unwrap());
            last_restore(&names, &roster, &order, true, Timestamp::UNIX_EPOCH).message
        };
        let recovered = message("Survivor", false);
        assert!(recovered.contains("log is kept") && !recovered.contains("auth"));
        assert!(message("Backup", true).ends_with("auth is on, with the backup's users"));
    }
}
