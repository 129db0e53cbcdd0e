//! What status says of restores: of the last one, and of the one to apply when the quorum is lost.

use membership::{ClusterId, Restore, Roster, Source};

use super::Seen;
use crate::api::{LastRestore, SourceType};

pub fn origin(order: &Restore, seed: &str) -> String {
    match order.source {
        Source::Survivor => format!("the data of the survivor {seed}"),
        Source::Empty => "nothing".into(),
        Source::Backup | Source::Unknown => {
            (order.origin.as_ref()).map_or("a backup".into(), |name| format!("the backup {name}"))
        }
    }
}

/// `order` has switched.
pub fn last_restore(seen: &Seen<'_>, roster: &Roster, order: &Restore) -> LastRestore {
    let member = seen.names.pod(order.seed);
    let origin = origin(order, &member);
    let (source, loss) = match order.source {
        Source::Survivor => (
            SourceType::Survivor,
            "everything in the survivor's log is kept, and writes that never reached it are missing",
        ),
        Source::Empty => (SourceType::Empty, "it has no keys"),
        Source::Backup | Source::Unknown => {
            (SourceType::Backup, "what was written after that is missing")
        }
    };
    let auth = match source {
        _ if !order.auth => "",
        SourceType::Backup => "; auth is on, with the backup's users",
        SourceType::Survivor => "; auth is on, with the survivor's users",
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
        time: seen.time(),
    }
}

/// What to apply in order to go on from a survivor, or without one from a backup.
pub fn advice(seen: &Seen<'_>, pin: ClusterId, has_survivor: bool) -> String {
    let name = &seen.names.cluster;
    let (command, source) = match has_survivor {
        true => (format!("recover {name}"), "{type: Survivor}"),
        false => (
            format!("restore {name} --latest"),
            "{type: Backup, backup: {name: <an EtcdBackup>}}",
        ),
    };
    format!(
        "run `kubectl etcd {command}`, or apply an EtcdRestore with the spec \
         {{clusterName: {name}, replaces: \"{pin}\", source: {source}}}"
    )
}
