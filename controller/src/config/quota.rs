//! Keeps a quota that is below the data from the members: they would refuse every write.

use std::collections::BTreeMap;

use membership::{Details, Ordinal, upkeep};

use super::{QUOTA, Refusal, refuse, value};

/// What etcd takes a quota of 0 to mean.
const ETCD_QUOTA: u64 = 2 << 30;

/// The flag's position, and the bytes that it allows.
fn find(flags: &[String]) -> Option<(usize, u64)> {
    flags.iter().enumerate().find_map(|(position, flag)| {
        let text = flag
            .strip_prefix("--")?
            .strip_prefix(QUOTA)?
            .strip_prefix('=')?;
        let bytes = match value::integer(text)? {
            0 => ETCD_QUOTA,
            bytes => u64::try_from(bytes).unwrap_or(u64::MAX),
        };
        Some((position, bytes))
    })
}

/// The flags to give a cluster that has data, and whose pod template has `live`. Only an edit that
/// lowers the quota is judged, so data that outgrows its quota holds nothing up.
pub fn judge(
    mut wanted: Vec<String>,
    live: &[String],
    members: &BTreeMap<Ordinal, Details>,
) -> Result<Vec<String>, Refusal> {
    let (old, new) = (find(live), find(&wanted));
    match (old, new) {
        (None, None) => return Ok(wanted),
        (Some((_, old)), Some((_, new))) if new >= old => return Ok(wanted),
        _ => {}
    }
    // A member that is being defragmented gives no size.
    let stores = (members.values())
        .filter_map(|member| Some((member.store.filter(|it| it.size > 0)?, member.data_bytes)));
    for (store, data_bytes) in stores.clone() {
        // The default follows the volume's size, of which a report gives the part that etcd can use.
        let default = upkeep::fitting_quota(store.disk_free.saturating_add(data_bytes));
        let before = old.map_or(store.quota, |(_, bytes)| bytes);
        let after = new.map_or(default, |(_, bytes)| bytes);
        if after < before && after <= store.size {
            let edit = if new.is_some() {
                "would lower the quota to"
            } else {
                "is unset, which would lower the quota to about"
            };
            let (size, in_use) = (store.size, store.in_use);
            return refuse(
                QUOTA,
                format!(
                    "{edit} {after} bytes, but a member's database has {size} bytes, {in_use} of them in use; give a larger quota, or first delete keys, compact and defragment"
                ),
            );
        }
    }
    // While no member gives its size, the quota stays and the rest of an edit goes on, since that
    // may be the repair. An etcd that keeps exiting may be failing on the quota itself.
    if stores.count() == 0 && members.values().all(|member| member.restarts == 0) {
        if let Some((position, _)) = new {
            wanted.remove(position);
        }
        if let Some((position, _)) = old {
            wanted.insert(position.min(wanted.len()), live[position].clone());
        }
    }
    Ok(wanted)
}
