//! What status advises when the quorum is lost.

use membership::ClusterId;

use super::Seen;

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
